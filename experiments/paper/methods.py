"""From the words of `--method` to something that runs."""

import importlib.util
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from credal_jax.baselines import METHODS
from credal_jax.baselines.bench import Baseline
from credal_jax.data.names import listed
from credal_jax.errors import CredalError
from experiments.paper import presets
from experiments.paper.ablations import ABLATIONS
from experiments.paper.fine_tuning import trainable_encoder
from experiments.paper.generative import Generative
from experiments.runs import files_digest

GENERATIVE = ("semantic_entropy", "p_true")

_OWN_CODE = (
    *("ablations", "fine_tuning", "generative", "parts", "predictions"),
    *("presets", "ranking", "tasks", "variants"),
)


class Entry(NamedTuple):
    """`code` names what defines the method, beyond the package."""

    name: str
    method: Baseline
    seeds: int
    code: str


def find_methods(words: Sequence[str], seeds: int, generative: Generative) -> list[Entry]:
    """Each word is `NAME` or `FILE.py`, with `:SEEDS` after it if it has its own number."""
    known: dict[str, Baseline] = {"paper": presets.paper, **METHODS}
    known |= {name: getattr(generative, name) for name in GENERATIVE}
    known |= ABLATIONS | {"trainable_encoder": trainable_encoder}
    own_code = files_digest(Path(__file__).with_stem(name) for name in _OWN_CODE)
    entries = {}
    for word in words:
        name, _, count = word.rpartition(":")
        name, count = (name, count) if count.isdigit() else (word, str(seeds))
        if name.endswith(".py"):
            method, code = _from_file(Path(name)), files_digest([Path(name)])
            name = Path(name).stem
            if name in known:
                raise CredalError(f"--method: {name} is a built-in name. Rename the file.")
        elif name in known:
            method, code = known[name], own_code + f" {generative}" * (name in GENERATIVE)
        else:
            raise CredalError(f"--method: there is no {name!r}. Choose from {listed(known, 99)}.")
        entries[name] = Entry(name, method, int(count), code)
    return [entry for entry in entries.values() if entry.seeds]


def _from_file(path: Path) -> Baseline:
    spec = importlib.util.spec_from_file_location(path.stem, path)
    if not (path.is_file() and spec and spec.loader):
        raise CredalError(f"--method: there is no file {path}.")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    if not callable(getattr(module, "method", None)):
        raise CredalError(f"--method: {path} must define method(bench, seed, rows).")
    method: Baseline = module.method
    return method
