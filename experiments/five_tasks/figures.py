"""Figures that are computed from the votes alone, apart from the library's own evaluation."""

from typing import Any

import numpy as np
from jaxtyping import Float, Shaped

import credal_jax as cj


def chance_right(
    labels: Shaped[np.ndarray, " items"], table: cj.VoteTable
) -> Float[np.ndarray, " items"]:
    """Returns 1 for the class with the most votes, and 1/k for one of k tied classes."""
    classes = np.array(table.slots[0].classes)
    votes = table.votes[:, 0, : len(classes)]
    top = votes == votes.max(-1, keepdims=True)
    return np.asarray((top & (labels.astype(str)[:, None] == classes)).sum(-1) / top.sum(-1))


def reducible_figures(found: cj.Predictions, table: cj.VoteTable) -> dict[str, Any]:
    """Returns `reducible` beside the votes' unbiased estimate of it, overall and by its fifths."""
    if found.reducible is None:
        return {}
    classes, votes = table.slots[0].classes, table.votes[:, 0].astype(float)
    p = np.array([[(row.probabilities or {}).get(name, 0) for name in classes] for row in found])
    count = votes.sum(-1)
    shares = votes[:, : len(classes)] / count[:, None]
    disagreement = (1 - np.sum(shares**2, -1)) * count / np.maximum(count - 1, 1)
    measured = np.sum((p - shares) ** 2, -1) - disagreement / count
    fifths = np.array_split(np.argsort(found.reducible), 5)
    return {
        "disagreement": disagreement.mean(),
        "reducible": found.reducible.mean(),
        "measured": measured.mean(),
        "reducible_by_fifths": [found.reducible[rows].mean() for rows in fifths],
        "measured_by_fifths": [measured[rows].mean() for rows in fifths],
    }
