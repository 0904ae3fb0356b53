"""How far a threshold may go while a rate stays under its limit, with a stated confidence."""

import numpy as np
import scipy
from jaxtyping import Float
from numpy.typing import ArrayLike

Counts = Float[np.ndarray, " steps"]


def upper_bound(events: ArrayLike, trials: ArrayLike, confidence: ArrayLike) -> np.ndarray:
    """The exact one-sided bound of Clopper and Pearson.

    >>> round(float(upper_bound(0, 59, 0.95)), 4)
    0.0495
    """
    events, rest = np.asarray(events, float), np.subtract(trials, events)
    return np.where(
        rest > 0, scipy.stats.beta.ppf(confidence, events + 1, np.maximum(rest, 1e-9)), 1.0
    )


def fewest_trials(limit: float, confidence: float) -> int:
    """With fewer, not even a clean record shows that the rate is under `limit`."""
    return int(np.ceil(np.log1p(-confidence) / np.log1p(-limit)))


def most_events(trials: int, limit: float, confidence: float) -> int:
    """The largest count whose bound is within `limit`; -1 if there is none."""
    return int(np.sum(upper_bound(np.arange(trials + 1), trials, confidence) <= limit)) - 1


def last_safe_step(events: Counts, trials: Counts, limit: float, confidence: float) -> int:
    """The largest of some growing sets that is shown to have a rate within `limit`; or -1.

    Taking any set whose own bound passes would let luck choose. So the sets are tested in order,
    and a failure forfeits the allowance for error. That allowance is handed out in equal parts
    each time the size doubles, so that an early slip does not end the search (Wiens' fallback).
    """
    if not len(trials):
        return -1
    # The first part comes where a clean record could pass with a quarter of the allowance.
    first = min(fewest_trials(limit, 1 - (1 - confidence) / 4), trials[-1])
    grants = np.unique(np.searchsorted(trials, first * 2.0 ** np.arange(40)))
    grants = grants[grants < len(trials)]
    chances = scipy.stats.beta.sf(limit, events + 1, np.maximum(trials - events, 1e-9))
    best, allowance = -1, 0.0
    for start, end in zip(grants, [*grants[1:], len(trials)], strict=True):
        allowance += (1 - confidence) / len(grants)
        passed = int(np.logical_and.accumulate(chances[start:end] <= allowance).sum())
        best = start + passed - 1 if passed else best
        allowance *= passed == end - start
    return int(best)
