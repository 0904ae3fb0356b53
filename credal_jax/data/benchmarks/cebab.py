"""Public data sets by name."""

import json
import os
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from credal_jax.data.cells import unpacked
from credal_jax.data.formats.sources import load_from_hub
from credal_jax.data.names import listed
from credal_jax.data.options import ReadOptions
from credal_jax.data.read import read_table
from credal_jax.data.table import LABEL, VoteTable
from credal_jax.errors import CredalError

_ASPECTS = ("food", "service", "ambiance", "noise")
_CEBAB_TRAINING = ("inclusive", "exclusive", "observational")
_STARS = {"1": "negative", "2": "negative", "3": "neutral", "4": "positive", "5": "positive"}


def load_benchmark(name: str, **options: Any) -> VoteTable:
    """A public data set, from the folder that `CREDAL_JAX_DATA` names, or else from the hub.

    Args:
      name: `"cebab"` or `"hatexplain"`. Options may follow it, as in `"cebab:classes=5"`.
      **options: For CEBaB, `train` (`"inclusive"`, `"exclusive"` or `"observational"`) and
        `classes` (3 or 5).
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


def is_benchmark(name: Any) -> bool:
    """A file of that name comes first."""
    if not isinstance(name, str) or os.path.isfile(name):
        return False
    return name.partition(":")[0].casefold() in _LOADERS


def local_file(benchmark: str, filename: str) -> Path | None:
    """A benchmark's file under `CREDAL_JAX_DATA`, if it is there."""
    root = os.environ.get("CREDAL_JAX_DATA")
    places = [Path(root, benchmark, filename), Path(root, filename)] if root else []
    return next((path for path in places if path.is_file()), None)


def _cebab(train: str, classes: str) -> VoteTable:
    train = train.removeprefix("train_")
    if train not in _CEBAB_TRAINING or classes not in ("3", "5"):
        raise CredalError(f"cebab takes train={'|'.join(_CEBAB_TRAINING)} and classes=3|5.")
    rows = [_cebab_row(row, split) for split, row in _cebab_rows(f"train_{train}")]
    declared: dict[str, Any] = dict.fromkeys(_ASPECTS, ("negative", "unknown", "positive"))
    declared[LABEL] = _STARS if classes == "3" else tuple(_STARS)
    return read_table(rows, ReadOptions(), classes=declared, title=f"CEBaB (train_{train})")


def _cebab_rows(train: str) -> Iterator[tuple[str, dict[str, Any]]]:
    archive = local_file("cebab", "CEBaB-v1.1.zip")
    if archive is None:
        try:
            parts = load_from_hub("CEBaB/CEBaB")
        except CredalError as error:
            raise CredalError(
                f"{error} Or put CEBaB-v1.1.zip from github.com/CEBaBing/CEBaB into a folder, "
                "and name that folder in CREDAL_JAX_DATA."
            ) from error
    else:
        try:
            with zipfile.ZipFile(archive) as files:
                names = {train: train, "validation": "dev", "test": "test"}
                parts = {
                    s: json.loads(files.read(f"CEBaB-v1.1/{n}.json")) for s, n in names.items()
                }
        except (zipfile.BadZipFile, KeyError, ValueError) as error:
            raise CredalError(f"{archive} is damaged ({error}). Download it again.") from None
    for part, split in ((train, "train"), ("validation", "validation"), ("test", "test")):
        yield from ((split, row) for row in parts[part])


def _cebab_row(row: dict[str, Any], split: str) -> dict[str, Any]:
    def votes(field: str) -> Any:
        # An aspect that nobody was asked about is "". The hub stores each mapping as text.
        return unpacked(row[f"{field}_label_distribution"]) or None

    return {
        "id": row["id"],
        "group": row["original_id"],
        "split": split,
        "text": row["description"],
        "label": votes("review"),
        "concepts": {aspect: votes(f"{aspect}_aspect") for aspect in _ASPECTS},
    }


def _hatexplain() -> VoteTable:
    flat = local_file("hatexplain", "votes.csv.gz")
    if flat is None:
        raise CredalError(
            "HateXplain is read from hatexplain/votes.csv.gz in the folder that CREDAL_JAX_DATA "
            "names, and that file is not there. docs/data.md gives its columns."
        )
    targets = ("race", "religion", "gender", "sexual_orientation", "other_target")
    return read_table(flat, ReadOptions(concepts=targets))


_LOADERS: dict[str, tuple[Callable[..., VoteTable], dict[str, str]]] = {
    "cebab": (_cebab, {"train": "inclusive", "classes": "3"}),
    "hatexplain": (_hatexplain, {}),
}
