"""GoEmotions (Demszky et al., 2020): Reddit comments, with 28 emotions as binary concepts.

The official splits list the emotions that two raters or more chose. Several emotions on a comment
are no disagreement, so such a row counts as one vote. Raters' own votes replace it where they are.
"""

import collections
import csv
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from credal_jax.data.benchmarks.files import (
    expecting_its_schema,
    from_hub,
    json_lines,
    lines_of,
    local_file,
)
from credal_jax.data.counting import content_digest
from credal_jax.data.table import BINARY, Slot, VoteTable

# In the order of the official indices.
EMOTIONS = (
    *("admiration", "amusement", "anger", "annoyance", "approval", "caring", "confusion"),
    *("curiosity", "desire", "disappointment", "disapproval", "disgust", "embarrassment"),
    *("excitement", "fear", "gratitude", "grief", "joy", "love", "nervousness", "optimism"),
    *("pride", "realization", "relief", "remorse", "sadness", "surprise", "neutral"),
)

_HUB = "google-research-datasets/go_emotions"
_FILES = "train.tsv, dev.tsv and test.tsv from GoEmotions"
_SPLITS = {"train": "train", "validation": "dev", "test": "test"}

# A comment's id, the rater's, and the emotions that she chose.
Rating = tuple[str, str, list[int]]


def load() -> VoteTable:
    files = {split: local_file("goemotions", f"{name}.tsv") for split, name in _SPLITS.items()}
    comments: list[tuple[str, str, str, list[int]]] = []
    with expecting_its_schema("GoEmotions"):
        if all(files.values()):
            for split, path in files.items():
                lines = csv.reader(lines_of(path), delimiter="\t") if path else ()
                comments += [(i, split, t, list(map(int, x.split(",")))) for t, x, i in lines]
            ratings = _local_ratings()
        else:
            parts = from_hub(f"{_HUB}:simplified", _FILES)
            comments += [(r["id"], s, r["text"], r["labels"]) for s in _SPLITS for r in parts[s]]
            ratings = _raw_ratings(from_hub(f"{_HUB}:raw", _FILES)["train"])
        return _table(comments, ratings)


def _local_ratings() -> Iterator[Rating]:
    raw = [path for n in (1, 2, 3) if (path := local_file("goemotions", f"goemotions_{n}.csv"))]
    for path in raw:
        yield from _raw_ratings(csv.DictReader(lines_of(path)))
    if not raw and (subset := local_file("goemotions", "per_rater_subset.jsonl")):
        for row in json_lines(subset):
            raters = row.get("rater_id") or [""] * len(row["rater_labels"])
            for rater, chosen in zip(raters, row["rater_labels"], strict=True):
                yield row["id"], str(rater), chosen


def _raw_ratings(rows: Iterable[Mapping[str, Any]]) -> Iterator[Rating]:
    for row in rows:
        chosen = [k for k, emotion in enumerate(EMOTIONS) if int(row[emotion])]
        yield row["id"], str(row.get("rater_id", "")), chosen


def _table(comments: list[tuple[str, str, str, list[int]]], ratings: Iterable[Rating]) -> VoteTable:
    raters = collections.defaultdict(list)
    named: dict[str, dict[str, dict[str, str]]] = collections.defaultdict(lambda: {"emotions": {}})
    for name, rater, chosen in ratings:
        if chosen:  # A rater who found the comment unclear chose nothing, and has no vote.
            raters[name].append(chosen)
        if chosen and rater:
            named[name]["emotions"][rater] = ",".join(sorted(EMOTIONS[k] for k in chosen))
    votes = np.zeros((len(comments), len(EMOTIONS), 2), np.float32)
    for row, (name, _, _, agreed) in zip(votes, comments, strict=True):
        panel = raters.get(name, [agreed])
        for chosen in panel:
            row[chosen, 1] += 1
        row[:, 0] = len(panel) - row[:, 1]
    ids, splits, texts, _ = map(list, zip(*comments, strict=True))
    return VoteTable(
        ids=ids,
        texts=texts,
        features=None,
        groups=list(map(content_digest, texts)),
        splits=splits,
        meta=[None] * len(ids),
        annotators=[named.get(name, {}) for name in ids],
        slots=tuple(Slot(emotion, BINARY, in_set=True) for emotion in EMOTIONS),
        votes=votes,
        exact=np.zeros(votes.shape[:2], bool),
        notes=(f"GoEmotions: {len(raters.keys() & ids)} of {len(ids)} rows have raters' votes",),
    )
