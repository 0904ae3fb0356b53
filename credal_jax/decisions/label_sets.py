"""Split-conformal prediction sets, calibrated on units of evidence."""

import math

import numpy as np
from jaxtyping import Bool, Float, Int

from credal_jax.decisions.units import typical_unit_size

# Probabilities differ by rounding from one batch or device to the next.
ROUNDING = 1e-5


def rows_needed(coverage: float) -> int:
    """Returns the fewest independent calibration rows with which a set can leave a class out."""
    return math.ceil(coverage / (1 - coverage) - 1e-9)


def probability_cuts(
    probabilities: Float[np.ndarray, "items classes"],
    plurality: Float[np.ndarray, "items classes"],
    units: Int[np.ndarray, " items"],
    coverage: float,
    *,
    per_class: bool,
) -> Float[np.ndarray, " classes"]:
    """Returns the probability at which each class enters a set; 0 where the rows are too few.

    `plurality` is 1 for a row's leading class, and 1/k for each of k tied ones.
    """
    if per_class:
        columns = zip(probabilities.T, plurality.T, strict=True)
        return np.array([conformal_cut(p, share, units, coverage) for p, share in columns])
    cut = conformal_cut(probabilities, plurality, units, coverage)
    return np.full(probabilities.shape[1], cut)


def allowed_misses(
    weights: Float[np.ndarray, " rows"], units: Int[np.ndarray, " rows"], coverage: float
) -> float:
    """Returns how many calibration rows may fall below the cut; negative if the rows are too few.

    It is the largest k with `(k + m) / (n + m) <= 1 - coverage`, as if a new unit of the typical
    size m were missed whole. With m = 1 this gives the usual rank `floor((n + 1) (1 - coverage))`.
    """
    size = typical_unit_size(units[weights > 0])
    return (weights.sum(dtype=float) + size) * (1 - coverage) - size + 1e-4


def conformal_cut(
    probabilities: Float[np.ndarray, "rows *classes"],
    truth: Float[np.ndarray, "rows *classes"],
    units: Int[np.ndarray, " rows"],
    coverage: float,
) -> float:
    """Returns the probability that a new row's true class reaches at the rate `coverage`."""
    misses = allowed_misses(truth.reshape(len(units), -1).sum(-1), units, coverage)
    if misses < 0:
        return 0.0
    values, weights = probabilities[truth > 0], truth[truth > 0]
    order = np.argsort(values, kind="stable")
    return float(values[order][np.searchsorted(weights[order].cumsum(dtype=float), misses)])


def unimodal(values: Float[np.ndarray, "items classes"]) -> Float[np.ndarray, "items classes"]:
    """Fills each row's valleys, so that the classes that reach any cut form a range.

    >>> unimodal(np.array([[0.3, 0.1, 0.4, 0.2]])).tolist()
    [[0.3, 0.3, 0.4, 0.2]]
    """
    before = np.tri(values.shape[1], dtype=np.float32)
    left, right = ((values[:, None] * side[None]).max(-1) for side in (before, before.T))
    return values.__array_namespace__().minimum(left, right)


def label_ranges(
    probabilities: Float[np.ndarray, "items classes"], cuts: Float[np.ndarray, " classes"]
) -> Bool[np.ndarray, "items classes"]:
    """Marks a range of ordered classes. `cuts` must be fitted to the `unimodal` probabilities.

    With one cut for all classes the set is a range already. Each class's own cut may leave gaps,
    and filling them only adds coverage.
    """
    return unimodal(label_sets(unimodal(probabilities), cuts).astype(np.float32)) > 0


def label_sets(
    probabilities: Float[np.ndarray, "items classes"], cuts: Float[np.ndarray, " classes"]
) -> Bool[np.ndarray, "items classes"]:
    """Marks the classes that reach their cuts, and always the likeliest."""
    likeliest = probabilities == probabilities.max(-1, keepdims=True)
    return likeliest | (probabilities >= np.float32(cuts[None] * (1 - ROUNDING)))
