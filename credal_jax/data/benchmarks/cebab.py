"""CEBaB (Abraham et al., 2022): restaurant reviews with votes on the stars and four aspects."""

import json
import zipfile
from collections.abc import Iterator
from typing import Any

from credal_jax.data.benchmarks.files import expecting_its_schema, from_hub, local_file
from credal_jax.data.cells import unpacked
from credal_jax.data.options import ReadOptions
from credal_jax.data.read import read_table
from credal_jax.data.table import LABEL, VoteTable
from credal_jax.errors import CredalError

_ASPECTS = ("food", "service", "ambiance", "noise")
_TRAINING = ("inclusive", "exclusive", "observational")
_STARS = {"1": "negative", "2": "negative", "3": "neutral", "4": "positive", "5": "positive"}


def load(train: str, classes: str) -> VoteTable:
    train = train.removeprefix("train_")
    if train not in _TRAINING or classes not in ("3", "5"):
        raise CredalError(f"cebab takes train={'|'.join(_TRAINING)} and classes=3|5.")
    with expecting_its_schema("CEBaB"):
        rows = [_row(row, split) for split, row in _rows(f"train_{train}")]
    declared: dict[str, Any] = dict.fromkeys(_ASPECTS, ("negative", "unknown", "positive"))
    declared[LABEL] = _STARS if classes == "3" else tuple(_STARS)
    return read_table(rows, ReadOptions(), classes=declared, title=f"CEBaB (train_{train})")


def _rows(train: str) -> Iterator[tuple[str, dict[str, Any]]]:
    archive = local_file("cebab", "CEBaB-v1.1.zip")
    if archive is None:
        parts = from_hub("CEBaB/CEBaB", "CEBaB-v1.1.zip from github.com/CEBaBing/CEBaB")
    else:
        with expecting_its_schema(archive), zipfile.ZipFile(archive) as files:
            names = {train: train, "validation": "dev", "test": "test"}
            parts = {s: json.loads(files.read(f"CEBaB-v1.1/{n}.json")) for s, n in names.items()}
    for part, split in ((train, "train"), ("validation", "validation"), ("test", "test")):
        yield from ((split, row) for row in parts[part])


def _row(row: dict[str, Any], split: str) -> dict[str, Any]:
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
