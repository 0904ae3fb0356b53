"""How often `lower` and `upper` hold a true share that is known, or known from 95 other votes."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy

import credal_jax as cj
from credal_jax.data.synthetic import shuffled_splits, synthetic_reviews
from credal_jax.data.table import group_draws
from experiments.chaosnli import PARTS, chaos_rows
from experiments.internals import slot_scores

# Input rows. Each one's `meta` holds its true shares, in the order of its label's classes.
Rows = list[dict[str, Any]]

_VOTES = 5
_SPLITS = {"train": 1800, "validation": 600, "test": 1500}


def _linear(seed: int, noise: float) -> Rows:
    """Synthetic: logits that are linear in eight features, plus noise that they do not show."""
    generator = np.random.default_rng(seed)
    splits = [name for name, count in _SPLITS.items() for _ in range(count)]
    x = generator.normal(size=(len(splits), 8))
    logits = x @ generator.normal(size=(8, 3)) / 2**0.5
    truth = scipy.special.softmax(logits + noise * generator.normal(size=logits.shape), -1)
    return [
        {
            "features": vector.tolist(),
            "split": split,
            "label": dict(zip("abc", generator.multinomial(_VOTES, p).tolist(), strict=True)),
            "meta": p.tolist(),
        }
        for vector, split, p in zip(x, splits, truth, strict=True)
    ]


def _reviews(seed: int) -> Rows:
    rows = synthetic_reviews({"train": 800, "validation": 600, "test": 400}, seed)
    return [
        row | {"meta": row["meta"]["true_probabilities"]} for row in shuffled_splits(rows, seed)
    ]


def _chaosnli(seed: int) -> Rows:
    generator, items = np.random.default_rng(seed), [x for part in PARTS for x in chaos_rows(part)]
    draws = group_draws([item["example"]["premise"] for item in items], "split")
    rows = []
    for item, draw in zip(items, draws, strict=True):
        counts = np.array(item["label_count"])
        drawn = generator.multivariate_hypergeometric(counts, _VOTES)
        rows.append(
            {
                "text": item["example"]["premise"],
                "text_pair": item["example"]["hypothesis"],
                "split": "test" if draw < 0.25 else "validation" if draw < 0.45 else "train",
                "label": dict(zip("abc", drawn.tolist(), strict=True)),
                "meta": ((counts - drawn) / (counts - drawn).sum()).tolist(),
            }
        )
    return rows


DATA: dict[str, Callable[[int], Rows]] = {
    "chaosnli": _chaosnli,
    "reviews": _reviews,
    "linear": functools.partial(_linear, noise=0.0),
    "hidden_noise": functools.partial(_linear, noise=0.7),
}


def coverage(name: str, split: str, seed: int, settings: dict[str, Any]) -> dict[str, float]:
    table = cj.read_votes(DATA[name](seed))
    model, scored = cj.fit(table, seed=seed, **settings), table.split(split)
    predictions, truth = model.predict(scored), np.array(scored.meta)
    assert list(model.slots[0].classes) == sorted(model.slots[0].classes)
    lower, upper = slot_scores(predictions).lower[:, 0], slot_scores(predictions).upper[:, 0]
    estimated = cj.evaluate(predictions, scored, resamples=0)["bound_coverage"].value
    assert estimated is not None
    return {
        "coverage": float(np.mean((lower <= truth) & (truth <= upper))),
        "estimated": estimated,
        "width": float(np.mean(upper - lower)),
        "familiar_unfamiliar": float(np.isin(predictions.action, ("data", "abstain")).mean()),
    }
