"""Loads public data sets by name."""

import os
from collections.abc import Callable

from credal_jax.data.benchmarks import loaders
from credal_jax.data.examples import example_votes
from credal_jax.data.names import listed
from credal_jax.data.table import VoteTable
from credal_jax.errors import CredalError

_LOADERS: dict[str, tuple[Callable[..., VoteTable], dict[str, str]]] = {
    "cebab": (loaders.cebab, {"train": "inclusive", "classes": "3"}),
    "hatexplain": (loaders.hatexplain, {}),
    "goemotions": (loaders.goemotions, {}),
    "banking77": (loaders.banking77, {}),
    "politeness": (loaders.politeness, {"domain": "wikipedia"}),
    "synthetic_reviews": (example_votes, {}),
}


def load_benchmark(name: str, **options: str | int) -> VoteTable:
    """Loads a public data set from the folder that `CREDAL_JAX_DATA` names, or else from the hub.

    Args:
      name: `"cebab"`, `"hatexplain"`, `"goemotions"`, `"banking77"` or `"politeness"`. Options
        may follow it, as in `"cebab:classes=5"`. `"synthetic_reviews"` is generated, and needs no
        download.
      **options: For CEBaB, `train` (`"inclusive"`, `"exclusive"` or `"observational"`) and
        `classes` (3 or 5). For politeness, `domain` (`"wikipedia"` or `"stack_exchange"`).

    Returns:
      A `VoteTable` with the data set's votes, and its official splits where it has some.
      For example, the label of `load_benchmark("cebab", classes=5)` has the classes 1 to 5.
    """
    name, *written = name.split(":")
    if name.casefold() not in _LOADERS:
        raise CredalError(f"There is no benchmark {name!r}. Choose from {listed(_LOADERS)}.")
    load, defaults = _LOADERS[name.casefold()]
    options = dict(option.partition("=")[::2] for option in written) | options
    if unknown := options.keys() - defaults.keys():
        known = listed(defaults) or "none"
        raise CredalError(f"{name} has no option {listed(unknown)}. Its options: {known}.")
    return load(**defaults | {key: str(value) for key, value in options.items()})


def is_benchmark(name: object) -> bool:
    """Tells whether a name is a benchmark's. A file of that name comes first."""
    if not isinstance(name, str) or os.path.isfile(name):
        return False
    return name.partition(":")[0].casefold() in _LOADERS
