"""The two correlations on the validation rows after each epoch, with all heads trained at once."""

import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from credal_jax.baselines import Bench
from credal_jax.evaluation.intervals import estimate
from experiments import plots
from experiments.paper.figures import measures_of
from experiments.paper.parts import Setup
from experiments.paper.variants import all_at_once
from experiments.record import curve_over_seeds

Curves = dict[str, list[float | None]]

_FOLLOWED = {
    "rho_epistemic_aleatoric": "rho(epistemic, aleatoric)",
    "concept_rho_aleatoric_entropy": "rho(aleatoric, H) per concept",
}


def _curves(bench: Bench, seed: int, *, shared: bool = False, **settings: Any) -> Curves:
    setup = Setup.of(bench, seed, epochs=25, patience=0, **settings)
    rows, curves = bench.validation, {name: list[float | None]() for name in _FOLLOWED}
    joined, start = (
        setup.shared_heads() if shared else (None, setup.untrained(*setup.method.networks))
    )

    def watch(variables: Any) -> None:
        found = setup.estimate(variables, rows, joined.network if joined else None)
        measures = measures_of(found, bench.table.take(rows), bench._truth.take(rows))
        groups = np.arange(len(rows)).astype(str).tolist()
        for name, figure in estimate({name: measures[name] for name in curves}, groups, 0).items():
            curves[name].append(figure.value)

    watch(start)
    setup.in_one_stage(joined or all_at_once(setup.method), start, watch)
    return curves


CURVES: dict[str, Callable[[Bench, int], Curves]] = {
    "unchanged": _curves,
    "decorrelation_5": functools.partial(_curves, decorrelation=5.0),
    "shared_heads": functools.partial(_curves, shared=True),
}


def draw_curves(variants: Mapping[str, list[Any]], path: Path) -> None:
    panels = {
        title: {
            name: curve_over_seeds(np.array(run[key], float) for run in runs)
            for name, runs in variants.items()
        }
        for key, title in _FOLLOWED.items()
    }
    epochs = len(next(iter(variants.values()))[0]["rho_epistemic_aleatoric"])
    plots.curves(panels, range(epochs), ("epoch", "on the validation rows"), path)
