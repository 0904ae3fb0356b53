"""Generates restaurant reviews with simulated votes, and files on which to try every command."""

import csv
from pathlib import Path
from typing import Any

import numpy as np

from credal_jax._runtime.atomic import check_output, replacing
from credal_jax.data.read import read_votes
from credal_jax.data.table import VoteTable

_CLASSES = ("negative", "unknown", "positive")
_LABELS = ("negative", "neutral", "positive")
_SUBJECTS = {
    "food": ("pasta", "soup", "steak", "dessert", "pizza", "fish", "curry", "salad", "bread"),
    "service": ("waiter", "waitress", "staff", "host", "service", "manager", "bartender"),
}
# How simulated annotators vote on each kind of remark: negative, unknown, positive.
_REMARKS = {
    (0.01, 0.01, 0.98): ("wonderful", "excellent", "perfect", "superb", "lovely", "outstanding"),
    (0.98, 0.01, 0.01): ("awful", "terrible", "dreadful", "horrible", "appalling", "a disgrace"),
    (0.30, 0.30, 0.40): ("okay", "interesting", "unusual", "different", "as expected", "average"),
}
_UNMENTIONED = (0.01, 0.98, 0.01)
_ASIDES = ("", "", "", "We came for lunch.", "Booked for two.", "Second visit.", "Sat outside.")
_OTHER_SUBJECTS = ("hotel room", "car park", "delivery app", "swimming pool", "gift voucher")
_OTHER_REMARKS = ("spotless", "filthy", "broken", "a bargain", "a rip-off", "flawless")

_SIZES = {"train": 800, "validation": 600, "test": 300, "new": 200}


def synthetic_reviews(sizes: dict[str, int], seed: int = 0, votes: int = 5) -> list[dict[str, Any]]:
    """Returns rows with distinct texts. `meta` has the probabilities behind the label's votes."""
    generator = np.random.default_rng(seed)
    splits = [split for split, size in sizes.items() for _ in range(size)]
    rows: dict[str, dict[str, Any]] = {}

    def pick(options: Any) -> Any:
        return list(options)[generator.integers(len(options))]

    def drawn(classes: tuple[str, ...], p: Any) -> dict[str, int]:
        return dict(zip(classes, generator.multinomial(votes, p).tolist(), strict=True))

    while len(rows) < len(splits):
        truth = {
            a: pick(_REMARKS) if generator.random() < 0.85 else _UNMENTIONED for a in _SUBJECTS
        }
        sentences = [
            f"The {pick(_SUBJECTS[aspect])} was {pick(_REMARKS[p])}."
            for aspect, p in truth.items()
            if p != _UNMENTIONED
        ]
        text = (
            " ".join(generator.permutation([*sentences, pick(_ASIDES)])).replace("  ", " ").strip()
        )
        if not sentences or text in rows:
            continue
        # An annotator adds up her own readings of the aspects, and reports the sign.
        total = np.convolve(np.array(truth["food"]), np.array(truth["service"]))
        label = np.array([total[:2].sum(), total[2], total[3:].sum()])
        rows[text] = {
            "id": f"synthetic-{len(rows)}",
            "split": splits[len(rows)],
            "text": text,
            "label": drawn(_LABELS, label / label.sum()),
            "concepts": {aspect: drawn(_CLASSES, p) for aspect, p in truth.items()},
            "meta": {"true_probabilities": label.round(6).tolist()},
        }
    return list(rows.values())


def shuffled_splits(rows: list[dict[str, Any]], seed: int = 0) -> list[dict[str, Any]]:
    """Deals the rows' splits again. Texts are distinct, so the later ones are of rarer kinds."""
    splits = np.random.default_rng(seed).permutation([row["split"] for row in rows]).tolist()
    return [row | {"split": split} for row, split in zip(rows, splits, strict=True)]


def unfamiliar_texts() -> list[str]:
    """Returns synthetic remarks that are clear, on topics and in words that no review has."""
    return [f"Their {x} is {remark}!" for x in _OTHER_SUBJECTS for remark in _OTHER_REMARKS]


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
