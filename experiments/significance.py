"""Means over seeds with intervals over items, and paired tests between methods."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import stats

from credal_jax.evaluation.intervals import Figure, Measure, estimate, resample, with_interval


class Sampled(NamedTuple):
    """A mean over seeds with its interval over items, and each seed's value on each resample."""

    figure: Figure
    by_seed: Float[np.ndarray, " seeds"]
    draws: Float[np.ndarray, "seeds resamples"]

    @property
    def reach(self) -> float | None:
        """Half the width of a 95% interval that covers the seeds as well as the items."""
        if self.figure.low is None:
            return None
        error, freedom = _error(self.draws.mean(0), self.by_seed)
        return float(error * stats.t.ppf(0.975, freedom))


class Difference(NamedTuple):
    """A method less the reference. `p` is corrected for all the comparisons of its table."""

    value: float
    error: float
    p: float


def seed_means(
    runs: Sequence[Mapping[str, Measure]], groups: Sequence[str], resamples: int
) -> dict[str, Sampled]:
    """The resamples depend on `groups` alone, so all seeds and all methods share them."""
    measures = {(name, seed): run[name] for seed, run in enumerate(runs) for name in run}
    points = estimate(measures, groups, 0)
    draws = resample({k: m for k, m in measures.items() if points[k].n}, groups, resamples)
    found = {}
    for name in runs[0]:
        keys = [(name, seed) for seed in range(len(runs))]
        if undefined := [points[key] for key in keys if points[key].value is None]:
            found[name] = Sampled(undefined[0], np.zeros(0), np.zeros(0))
            continue
        by_seed = np.array([points[key].value for key in keys])
        figure = Figure(float(by_seed.mean()), n=round(np.mean([points[key].n for key in keys])))
        own = np.array([draws.get(key, ()) for key in keys])
        found[name] = Sampled(with_interval(figure, own.mean(0)) if draws else figure, by_seed, own)
    return found


def paired_tests(
    methods: Mapping[str, Mapping[str, Sampled]], reference: str, names: Sequence[str]
) -> dict[str, dict[str, Difference]]:
    """Two-sided t tests of each method against `reference`, with Holm's correction."""
    raw = {}
    for method, figures in methods.items():
        for name in names:
            ours, theirs = figures.get(name), methods[reference].get(name)
            if method == reference or not (ours and theirs and ours.draws.size * theirs.draws.size):
                continue
            raw[method, name] = _difference(ours, theirs)
    found: dict[str, dict[str, Difference]] = {}
    for (method, name), p in zip(raw, holm(np.array([d.p for d in raw.values()])), strict=True):
        found.setdefault(method, {})[name] = raw[method, name]._replace(p=p)
    return found


def _difference(ours: Sampled, theirs: Sampled) -> Difference:
    """On the seeds that both have, since methods may share a seed's networks."""
    if (shared := min(len(ours.by_seed), len(theirs.by_seed))) > 1:
        by_seed = ours.by_seed[:shared] - theirs.by_seed[:shared]
        value = by_seed.mean()
        error, freedom = _error((ours.draws[:shared] - theirs.draws[:shared]).mean(0), by_seed)
    else:  # A single run is taken to vary as the other method's runs do.
        runs = max(ours.by_seed, theirs.by_seed, key=len)
        value = ours.by_seed.mean() - theirs.by_seed.mean()
        draws = ours.draws.mean(0) - theirs.draws.mean(0)
        error, freedom = _error(draws, runs * np.sqrt(len(runs) + 1))
    return Difference(value, error, 2 * stats.t.sf(abs(value) / max(error, 1e-9), freedom))


def _error(
    draws: Float[np.ndarray, " resamples"], by_seed: Float[np.ndarray, " seeds"]
) -> tuple[float, float]:
    """A mean's standard error from the items and the seeds, and Satterthwaite's freedom."""
    items, count = np.nanvar(draws, ddof=1), len(by_seed)
    seeds = by_seed.var(ddof=1) / count if count > 1 else 0.0
    freedom = (count - 1) * ((items + seeds) / seeds) ** 2 if seeds > 1e-20 else np.inf
    return float(np.sqrt(items + seeds)), float(freedom)


def holm(p: Float[np.ndarray, " tests"]) -> Float[np.ndarray, " tests"]:
    """Adjusted p-values, which bound the chance of any false finding among the tests."""
    order, adjusted = np.argsort(p), np.empty(len(p))
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
    return np.minimum(adjusted, 1)
