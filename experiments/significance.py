"""Means over seeds with intervals over items, and paired tests between methods."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import stats

from credal_jax.evaluation.intervals import Figure, Measure, estimate, resample, with_interval


class Sampled(NamedTuple):
    """A mean over seeds, each seed's value, and the mean on each resample of the groups."""

    figure: Figure
    by_seed: Float[np.ndarray, " seeds"]
    draws: Float[np.ndarray, " resamples"]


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
        mean = np.mean([draws[key] for key in keys], 0) if draws else np.zeros(0)
        found[name] = Sampled(with_interval(figure, mean) if draws else figure, by_seed, mean)
    return found


def paired_tests(
    methods: Mapping[str, Mapping[str, Sampled]], reference: str, names: Sequence[str]
) -> dict[str, dict[str, Difference]]:
    """Two-sided z tests of each method against `reference`, with Holm's correction.

    A difference varies with the items, which the shared resamples measure, and with the seeds.
    """
    raw = {}
    for method, figures in methods.items():
        for name in names:
            ours, theirs = figures.get(name), methods[reference].get(name)
            if method == reference or not (ours and theirs and ours.draws.size * theirs.draws.size):
                continue
            seeds = [x.by_seed for x in (ours, theirs) if len(x.by_seed) > 1]
            variance = np.nanvar(ours.draws - theirs.draws, ddof=1)
            error = np.sqrt(variance + sum(x.var(ddof=1) / len(x) for x in seeds))
            value = ours.by_seed.mean() - theirs.by_seed.mean()
            raw[method, name] = Difference(
                value, error, 2 * stats.norm.sf(abs(value) / max(error, 1e-9))
            )
    found: dict[str, dict[str, Difference]] = {}
    for (method, name), p in zip(raw, holm(np.array([d.p for d in raw.values()])), strict=True):
        found.setdefault(method, {})[name] = raw[method, name]._replace(p=p)
    return found


def holm(p: Float[np.ndarray, " tests"]) -> Float[np.ndarray, " tests"]:
    """Adjusted p-values, which bound the chance of any false finding among the tests."""
    order, adjusted = np.argsort(p), np.empty(len(p))
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
    return np.minimum(adjusted, 1)
