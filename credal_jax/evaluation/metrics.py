"""Computes statistics of arrays. One that is undefined raises an error that says why."""

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped
from scipy import special, stats

from credal_jax.data.table import shows_ambiguity


class UndefinedError(Exception):
    """A figure has no value on these rows. The message is the reason."""


def mean(values: Shaped[np.ndarray, " items"]) -> float:
    if not len(values):
        raise UndefinedError("no items")
    return float(np.mean(values))


def normalised(
    weights: Shaped[np.ndarray, "*batch classes"],
) -> Float[np.ndarray, "*batch classes"]:
    """Returns each class's share of the weight, in double precision; NaN where there is none."""
    totals = weights.sum(-1, keepdims=True, dtype=float)
    return np.asarray(weights / np.where(totals > 0, totals, np.nan))


def observed_entropy(
    votes: Float[np.ndarray, "*batch classes"], exact: Bool[np.ndarray, "*batch"]
) -> Float[np.ndarray, "*batch"]:
    """Returns the votes' entropy, or NaN under two votes. Rounding makes equal patterns tie."""
    entropy = special.entr(normalised(votes)).sum(-1).round(6)
    return np.where(shows_ambiguity(votes, exact), entropy, np.nan)


def spearman(a: Shaped[np.ndarray, " items"], b: Shaped[np.ndarray, " items"]) -> float:
    """Returns the rank correlation, with mid-ranks for ties."""
    if len(a) < 3:
        raise UndefinedError("fewer than three items")
    if a.min() == a.max() or b.min() == b.max():
        raise UndefinedError("one side is constant")
    # `spearmanr` spends most of its time on a p-value, which a bootstrap does not need.
    return float(np.corrcoef(stats.rankdata(a), stats.rankdata(b))[0, 1])


def auroc(scores: Shaped[np.ndarray, " items"], events: Shaped[np.ndarray, " items"]) -> float:
    """Returns the probability that a positive item outscores a negative one; ties count half.

    An event of 0.5 makes its item half positive and half negative.
    """
    if (rate := mean(events)) in (0, 1):
        raise UndefinedError(f"{'every' if rate else 'no'} prediction is wrong")
    # Mann-Whitney's U, which is several times quicker than a ROC curve in a bootstrap.
    positives = rate * len(events)
    pairs = (stats.rankdata(scores) - 0.5) @ events - positives**2 / 2
    return float(pairs / (positives * (len(events) - positives)))


def calibration_error(
    probabilities: Float[np.ndarray, " items"], events: Shaped[np.ndarray, " items"], bins: int = 10
) -> float:
    """Returns the expected calibration error over equal-mass bins."""
    if len(events) < bins:
        raise UndefinedError(f"fewer than {bins} items")
    gaps = np.bincount(equal_mass_bins(probabilities, bins), probabilities - events)
    return float(np.abs(gaps).sum() / len(events))


def equal_mass_bins(
    values: Float[np.ndarray, " items"], bins: int = 10
) -> Int[np.ndarray, " items"]:
    """Numbers each value's bin, with -1 for NaN. Ties share a bin, whatever the rows' order."""
    ranks = stats.rankdata(values, method="min", nan_policy="omit") - 1
    return np.nan_to_num(ranks * bins // np.isfinite(values).sum().clip(1), nan=-1).astype(int)


def balance(counts: Shaped[np.ndarray, " cells"]) -> float:
    """Returns `1 - sd / mean` of the counts: 1 if they are equal, -1 if one of four has all."""
    if not counts.any():
        raise UndefinedError("no items")
    return float(1 - counts.std(ddof=1) / counts.mean())


def among_lowest(
    scores: Float[np.ndarray, " items"],
    events: Shaped[np.ndarray, " items"],
    counts: Float[np.ndarray, " levels"],
) -> Float[np.ndarray, " levels"]:
    """Counts the events among each number of the lowest scores. Ties are taken in equal parts."""
    _, rank = np.unique(scores, return_inverse=True)
    items, found = (np.r_[0, np.bincount(rank, weights).cumsum()] for weights in (None, events))
    return np.asarray(np.interp(counts, items, found))


def error_at_coverage(
    scores: Float[np.ndarray, " items"],
    errors: Float[np.ndarray, " items"],
    coverage: Float[np.ndarray, " levels"],
) -> Float[np.ndarray, " levels"]:
    """Returns the error rate at each coverage, accepting items from the lowest score up."""
    counts = coverage * len(scores)
    return among_lowest(scores, errors, counts) / counts
