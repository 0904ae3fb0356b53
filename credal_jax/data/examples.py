"""Writes synthetic files on which to try every command."""

import csv
from pathlib import Path
from typing import Any

from credal_jax._runtime.atomic import check_output, replacing
from credal_jax.data.read import read_votes
from credal_jax.data.synthetic import shuffled_splits, synthetic_reviews
from credal_jax.data.table import VoteTable

_SIZES = {"train": 800, "validation": 600, "test": 300, "new": 200}


def example_votes() -> VoteTable:
    """Returns the items of `votes.csv`."""
    return read_votes([_with_votes(row) for row in _reviews() if row["split"] != "new"])


def write_examples(folder: Path, overwrite: bool = False) -> list[Path]:
    """Writes `votes.csv`, with five votes on a label and two concepts, and `new.csv`, with none."""
    rows = _reviews()
    files = {
        folder / "votes.csv": [_with_votes(row) for row in rows if row["split"] != "new"],
        folder / "new.csv": [
            {"id": row["id"], "text": row["text"]} for row in rows if row["split"] == "new"
        ],
    }
    for file in files:
        check_output(file, overwrite)
    for file, records in files.items():
        with replacing(file) as draft, draft.open("w", newline="", encoding="utf-8") as handle:
            writer = csv.DictWriter(handle, list(records[0]))
            writer.writeheader()
            writer.writerows(records)
    return list(files)


def _reviews() -> list[dict[str, Any]]:
    return shuffled_splits(synthetic_reviews(_SIZES))


def _with_votes(row: dict[str, Any]) -> dict[str, str]:
    slots = {"label": row["label"]} | {f"concepts.{n}": v for n, v in row["concepts"].items()}
    return {name: row[name] for name in ("id", "split", "text")} | {
        column: ";".join(name for name, count in votes.items() for _ in range(count))
        for column, votes in slots.items()
    }
