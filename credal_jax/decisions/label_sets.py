"""Split-conformal sets of labels."""

import math

import numpy as np
from jaxtyping import Bool, Float

# Probabilities differ by rounding from one batch or device to the next.
_ROUNDING = 1e-5


def rows_needed(coverage: float) -> int:
    """The fewest calibration rows with which a set can leave any class out."""
    return math.ceil(coverage / (1 - coverage) - 1e-9)


def probability_cuts(
    probabilities: Float[np.ndarray, "items classes"],
    leading: Bool[np.ndarray, "items classes"],
    coverage: float,
    *,
    per_class: bool,
) -> Float[np.ndarray, " classes"]:
    """The probability at which each class enters a set; 0 where the rows are too few to say.

    `leading` marks each row's majority, with all of a tie. Overall, a set covers a row if it holds
    any of them. Per class, each class is calibrated on the rows that it leads alone.
    """
    if per_class:
        alone = leading & (leading.sum(-1, keepdims=True) == 1)
        columns = zip(probabilities.T, alone.T, strict=True)
        return np.array([lowest_covered(p[own], coverage) for p, own in columns])
    best = (probabilities * leading).max(-1)[leading.any(-1)]
    return np.full(probabilities.shape[1], lowest_covered(best, coverage))


def lowest_covered(of_truth: Float[np.ndarray, " rows"], coverage: float) -> float:
    """A new row is as likely to take each of the n + 1 ranks, so this many may lie below it."""
    may_miss = math.floor((len(of_truth) + 1) * (1 - coverage) + 1e-9)
    return float(np.sort(of_truth)[may_miss - 1]) if may_miss else 0.0


def label_sets(
    probabilities: Float[np.ndarray, "items classes"], cuts: Float[np.ndarray, " classes"]
) -> Bool[np.ndarray, "items classes"]:
    """The classes that reach their cuts, and always the likeliest."""
    likeliest = probabilities == probabilities.max(-1, keepdims=True, initial=0)
    return likeliest | (probabilities >= cuts * (1 - _ROUNDING))
