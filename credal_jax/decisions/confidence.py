"""Confidence bounds on a rate whose observations come in independent units."""

from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Float, Int, Shaped


class RateCounts(NamedTuple):
    """Sums over units of `e`, `t`, `e^2`, `e t` and `t^2`, for `e` events in a unit's `t` trials.

    Each holds one value for each of a sequence of candidate thresholds.
    """

    events: Float[np.ndarray, " steps"]
    trials: Float[np.ndarray, " steps"]
    events_squared: Float[np.ndarray, " steps"]
    events_by_trials: Float[np.ndarray, " steps"]
    trials_squared: Float[np.ndarray, " steps"]

    @classmethod
    def total(
        cls,
        events: Shaped[np.ndarray, " rows"],
        trials: Shaped[np.ndarray, " rows"],
        units: Int[np.ndarray, " rows"],
    ) -> "RateCounts":
        """Counts all rows, as a single step."""
        e, t = (np.bincount(units, x).astype(float) for x in (events, trials))
        return cls(*np.array([[e.sum()], [t.sum()], [e @ e], [e @ t], [t @ t]]))

    @classmethod
    def cumulative(
        cls,
        events: Shaped[np.ndarray, " rows"],
        trials: Shaped[np.ndarray, " rows"],
        units: Int[np.ndarray, " rows"],
    ) -> "RateCounts":
        """Counts the first row, then the first two, and so on."""
        de, dt = events.astype(float), trials.astype(float)
        e, t = _earlier_in_unit(de, units), _earlier_in_unit(dt, units)
        increments = de, dt, de * (2 * e + de), e * dt + de * (t + dt), dt * (2 * t + dt)
        return cls(*np.cumsum(increments, axis=1))

    def take(self, steps: Shaped[np.ndarray, " _steps"] | slice) -> "RateCounts":
        return RateCounts(*(sums[steps] for sums in self))

    def scaled(self, factor: float) -> "RateCounts":
        """Returns the counts of `factor` times as many units like these."""
        return RateCounts(*(factor * sums for sums in self))

    @property
    def unit_size(self) -> Float[np.ndarray, " steps"]:
        """The mean number of trials in a random trial's unit."""
        return np.maximum(self.trials_squared / np.maximum(self.trials, 1e-9), 1)

    def upper_bound(self, confidence: float) -> Float[np.ndarray, " steps"]:
        """Returns a one-sided bound; Clopper and Pearson's if the units are single trials.

        >>> copies = RateCounts.total(np.zeros(590), np.ones(590), np.arange(590) // 10)
        >>> copies.upper_bound(0.95).round(4).tolist()  # As for 59 independent trials.
        [0.0495]
        """
        bound = scipy.stats.beta.ppf(confidence, *self._beta_shapes())
        return np.where(self.events < self.trials, bound, 1.0)

    def p_value(self, limit: float) -> Float[np.ndarray, " steps"]:
        """Tests the hypothesis that the rate is `limit` or more."""
        return np.asarray(scipy.stats.beta.sf(limit, *self._beta_shapes()))

    def _beta_shapes(self) -> tuple[Float[np.ndarray, " steps"], Float[np.ndarray, " steps"]]:
        """Generalises Clopper and Pearson's `Beta(events + 1, trials - events)` to units.

        Their added event becomes a whole unit of events, which allows for a bad unit that has not
        been seen. Both shapes are then divided by the design effect: the cluster-robust variance
        of the rate, with that unit, over the binomial variance. It is taken to be at least 1.
        """
        added = self.unit_size
        events, others = self.events + added, np.maximum(self.trials - self.events, 1e-9)
        rate = events / (events + others)
        clustered = (
            self.events_squared
            - 2 * rate * self.events_by_trials
            + rate**2 * self.trials_squared
            + (added * (1 - rate)) ** 2
        )
        # Rounded so that independent trials have exactly 1.
        design_effect = np.maximum((clustered / (rate * others)).round(6), 1)
        return events / design_effect, others / design_effect


def _earlier_in_unit(
    values: Float[np.ndarray, " rows"], units: Int[np.ndarray, " rows"]
) -> Float[np.ndarray, " rows"]:
    """Sums, for each row, the values of the rows before it in its unit."""
    order, result = np.argsort(units, kind="stable"), np.empty(len(values))
    before = values[order].cumsum() - values[order]
    result[order] = before - before[np.searchsorted(units[order], units[order])]
    return result


def rate_interval(
    events: Shaped[np.ndarray, " rows"],
    trials: Shaped[np.ndarray, " rows"],
    units: Int[np.ndarray, " rows"],
) -> tuple[float, float]:
    """Returns the two-sided 95% interval of `sum(events) / sum(trials)`."""
    high, high_of_others = (
        RateCounts.total(counted, trials, units).upper_bound(0.975).item()
        for counted in (events, trials.astype(float) - events)
    )
    return 1 - high_of_others, high


def fewest_trials(limit: float, confidence: float) -> int:
    """Returns how many independent trials with no event show that a rate is under `limit`."""
    return int(np.ceil(np.log1p(-confidence) / np.log1p(-limit)))


def growing_events(
    order: Int[np.ndarray, " candidates"],
    trials: Float[np.ndarray, " rows"],
    units: Int[np.ndarray, " rows"],
) -> RateCounts:
    """Counts every row's trials. At step k, those of the first k rows of `order` are events."""
    is_event = np.r_[np.zeros(len(units) + 1), trials[order]]
    is_trial = np.r_[0, trials, np.zeros(len(order))]
    counts = RateCounts.cumulative(is_event, is_trial, np.r_[0, units, units[order]])
    return counts.take(slice(len(units), None))


def last_step_within(counts: RateCounts, limit: float, confidence: float) -> int:
    """Returns the step before the first whose bound exceeds `limit`, for a rate that only grows."""
    return int(np.logical_and.accumulate(counts.upper_bound(confidence) <= limit).sum()) - 1


def last_safe_step(counts: RateCounts, limit: float, confidence: float) -> int:
    """Returns the largest of some nested sets whose rate is shown to be within `limit`, or -1.

    Taking any set whose bound passes would be multiple testing. This is Wiens' fallback procedure:
    the sets are tested in order, and a failure forfeits the significance level accumulated so far.
    An equal part of the level is added each time the size doubles, so that an early
    failure does not end the search. That schedule does not depend on the events.
    """
    if not len(counts.trials):
        return -1
    sizes = counts.trials / counts.unit_size
    # The first part comes where a set with no events could pass at a quarter of the level.
    least = min(fewest_trials(limit, 1 - (1 - confidence) / 4), sizes.max())
    first = np.argmax(sizes >= least)
    doubled = least * counts.unit_size[first] * 2.0 ** np.arange(1, 40)
    starts = np.unique(np.r_[first, np.searchsorted(counts.trials, doubled)])
    starts = starts[(first <= starts) & (starts < len(sizes))]
    p_values = counts.p_value(limit)
    best, level = -1, 0.0
    for start, end in zip(starts, [*starts[1:], len(sizes)], strict=True):
        level += (1 - confidence) / len(starts)
        passed = int(np.logical_and.accumulate(p_values[start:end] <= level).sum())
        best = start + passed - 1 if passed else best
        level = level if passed == end - start else 0.0
    return int(best)
