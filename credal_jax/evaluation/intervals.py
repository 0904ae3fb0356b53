"""Computes point estimates with 95% confidence intervals that count units of evidence."""

import dataclasses
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from jaxtyping import Float, Int
from scipy import stats

from credal_jax.decisions.confidence import rate_interval
from credal_jax.evaluation.metrics import UndefinedError

# A bootstrap interval would be too narrow with fewer units than this, or if the figure were
# defined in a smaller share of the resamples.
_FEWEST_UNITS, _LEAST_DEFINED = 10, 0.9

Key = TypeVar("Key", bound=Hashable)
Rows = Int[np.ndarray, " _rows"]
# Each item's unit of evidence, as a name or a number.
Units = Sequence[str] | Int[np.ndarray, " items"]
# From the positions of some items to a value and the number of observations behind it.
Measure = Callable[[Rows], tuple[float, int]]


class Figure(NamedTuple):
    """A `value`, its 95% interval from `low` to `high`, and the `n` observations behind it.

    Where the value is None, `reason` says why.
    """

    value: float | None
    low: float | None = None
    high: float | None = None
    n: int = 0
    reason: str | None = None

    def __str__(self) -> str:
        if self.value is None:
            return f"undefined: {self.reason}"
        interval = "" if self.low is None else f" [{self.low:.3f}, {self.high:.3f}]"
        return f"{self.value:.3f}{interval}"


@dataclasses.dataclass(frozen=True, eq=False)
class Rate:
    """A measure that is `sum(events) / sum(trials)`, and so has an exact interval."""

    events: Float[np.ndarray, " items"]
    trials: Float[np.ndarray, " items"]
    reason: str = "no items"

    def __call__(self, rows: Rows) -> tuple[float, int]:
        if not (trials := self.trials[rows].sum()):
            raise UndefinedError(self.reason)
        return float(self.events[rows].sum() / trials), math.ceil(trials - 1e-6)


@dataclasses.dataclass(frozen=True, eq=False)
class Distance:
    """A measure that is a norm in [0, 1], which sampling noise biases upwards.

    `deviation` is the same norm of a resample's difference from the whole sample. By the triangle
    inequality its 95th percentile bounds the estimate's error, even where the true distance is 0.
    """

    measure: Measure
    deviation: Measure

    def __call__(self, rows: Rows) -> tuple[float, int]:
        return self.measure(rows)


def paired_difference(first: Rate, second: Rate, units: Int[np.ndarray, " items"]) -> Figure:
    """Returns the second rate less the first, on the same items, with a cluster-robust interval.

    As in Agresti and Min's interval, the variance allows for one more item on which they differ.
    """
    values, influence, variance = [], np.zeros(len(units)), 0.0
    for sign, rate in ((-1, first), (1, second)):
        if not (trials := rate.trials.sum()):
            return Figure(None, reason=rate.reason)
        values.append(rate.events.sum() / trials)
        influence += sign * (rate.events - values[-1] * rate.trials) / trials
        variance += 0.5 / trials**2
    counted = first.trials + second.trials > 0
    freedom = max(len(np.unique(units[counted])) - 1, 1)
    variance += np.sum(np.bincount(units, influence) ** 2)
    value, margin = values[1] - values[0], stats.t.ppf(0.975, freedom) * np.sqrt(variance)
    low, high = np.clip([value - margin, value + margin], -1, 1).tolist()
    return Figure(float(value), low, high, int(counted.sum()))


def fisher_interval(correlation: float, count: float) -> tuple[float, float] | tuple[None, None]:
    """Returns Fisher's z interval for `count` independent observations."""
    if count <= 3:
        return None, None
    z = np.arctanh(np.clip(correlation, -1 + 1e-12, 1 - 1e-12))
    margin = stats.norm.ppf(0.975) / np.sqrt(count - 3)
    return float(np.tanh(z - margin)), float(np.tanh(z + margin))


def estimate(measures: Mapping[Key, Measure], units: Units, resamples: int) -> dict[Key, Figure]:
    """Computes each measure on all items, with an interval unless `resamples` is under 2."""
    figures = {key: _figure(measure, np.arange(len(units))) for key, measure in measures.items()}
    unit_of, resampled = np.unique(units, return_inverse=True)[1], {}
    for key, measure in measures.items():
        if figures[key].value is None or resamples < 2:
            continue
        if isinstance(measure, Rate):
            ends = rate_interval(measure.events, measure.trials, unit_of)
            figures[key] = _holding_estimate(figures[key], *ends)
        elif unit_of.max() + 1 >= _FEWEST_UNITS:
            resampled[key] = measure.deviation if isinstance(measure, Distance) else measure
    for key, draws in resample(resampled, units, resamples).items():
        if isinstance(measures[key], Distance):
            margin = np.percentile(draws, 95)
            ends = np.clip(figures[key].value + np.array([-margin, margin]), 0, 1)
            figures[key] = _holding_estimate(figures[key], *ends)
        else:
            figures[key] = with_interval(figures[key], draws)
    return figures


def _figure(measure: Measure, rows: Rows) -> Figure:
    try:
        value, count = measure(rows)
    except UndefinedError as reason:
        return Figure(None, reason=str(reason))
    return Figure(value, n=count)


def with_interval(figure: Figure, draws: Float[np.ndarray, " resamples"]) -> Figure:
    """Adds the percentile interval of bootstrap draws."""
    if np.isfinite(draws).mean() < _LEAST_DEFINED:
        return figure
    return _holding_estimate(figure, *np.nanpercentile(draws, [2.5, 97.5]))


def _holding_estimate(figure: Figure, low: float, high: float) -> Figure:
    ends = [x for x in (low, figure.value, high) if x is not None]
    return figure._replace(low=float(min(ends)), high=float(max(ends)))


def resample(
    measures: Mapping[Key, Measure], units: Units, resamples: int
) -> dict[Key, Float[np.ndarray, " resamples"]]:
    """Computes each measure on the same cluster bootstrap, with NaN where it is undefined."""
    names, unit_of = np.unique(units, return_inverse=True)
    if resamples < 2 or len(names) < 2 or not measures:
        return {}
    generator, draws = np.random.default_rng(0), []
    for _ in range(resamples):
        drawn = np.bincount(generator.integers(len(names), size=len(names)), minlength=len(names))
        rows = np.repeat(np.arange(len(unit_of)), drawn[unit_of])
        draws.append([_figure(measure, rows).value for measure in measures.values()])
    return dict(zip(measures, np.array(draws, float).T, strict=True))
