"""Statistics that say why they are undefined, where they are."""

import numpy as np
from jaxtyping import Bool, Float
from scipy import stats

Values = Float[np.ndarray, " items"]
Events = Bool[np.ndarray, " items"]


class UndefinedError(Exception):
    """A figure has no value on these rows. The message is the reason."""


def mean(values: Values | Events) -> float:
    if not len(values):
        raise UndefinedError("no items")
    return float(np.mean(values))


def spearman(a: Values | Events, b: Values | Events) -> float:
    """Rank correlation, with mid-ranks for ties."""
    if len(a) < 3:
        raise UndefinedError("fewer than three items")
    if a.min() == a.max() or b.min() == b.max():
        raise UndefinedError("one side is constant")
    # `spearmanr` spends most of its time on a p-value, which a bootstrap does not need.
    return float(np.corrcoef(stats.rankdata(a), stats.rankdata(b))[0, 1])


def auroc(scores: Values, events: Events) -> float:
    """The chance that an item with the event scores above one without; ties count half."""
    if not len(events):
        raise UndefinedError("no items")
    if events.all() or not events.any():
        raise UndefinedError(f"{'every' if events.any() else 'no'} prediction is wrong")
    # Mann-Whitney's U counts the same pairs, and is several times quicker in a bootstrap.
    test = stats.mannwhitneyu(scores[events], scores[~events], method="asymptotic")
    return float(test.statistic / (events.sum() * (~events).sum()))


def calibration_error(probabilities: Values, events: Events, bins: int = 10) -> float:
    """The mean gap between stated and observed rates, over bins of equal count.

    Equal probabilities stay in one bin, so the order of the rows does not matter.
    """
    if len(events) < bins:
        raise UndefinedError(f"fewer than {bins} items")
    bin_of = (stats.rankdata(probabilities, method="min") - 1) * bins // len(events)
    return float(
        np.abs(np.bincount(bin_of.astype(int), probabilities - events)).sum() / len(events)
    )


def balance(counts: Float[np.ndarray, " cells"]) -> float:
    """`1 - sd / mean` of the counts: 1 when they are equal, and -1 when one of four has all."""
    if not counts.any():
        raise UndefinedError("no items")
    return float(1 - counts.std(ddof=1) / counts.mean())


def among_lowest(
    scores: Values, events: Values | Events, counts: Float[np.ndarray, " levels"]
) -> Float[np.ndarray, " levels"]:
    """The events among each count of the lowest scores. Equal scores are taken in equal parts."""
    _, tier = np.unique(scores, return_inverse=True)
    items, found = (np.r_[0, np.bincount(tier, weights).cumsum()] for weights in (None, events))
    return np.asarray(np.interp(counts, items, found))


def error_at_coverage(
    scores: Values, errors: Values, coverage: Float[np.ndarray, " levels"]
) -> Float[np.ndarray, " levels"]:
    """The error rate within each share of the items, taken from the lowest score up."""
    counts = coverage * len(scores)
    return among_lowest(scores, errors, counts) / counts
