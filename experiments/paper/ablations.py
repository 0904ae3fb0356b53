"""Each ablation of the `paper` preset, as a method."""

import dataclasses
import functools
from typing import Any

import numpy as np

from credal_jax.baselines import Bench, Estimate
from credal_jax.baselines.bench import Baseline
from credal_jax.data.table import leading
from credal_jax.encoders.features import Indices
from credal_jax.errors import CredalError
from credal_jax.presets.paper import Paper
from credal_jax.training.stages import RoutedLosses, Variables
from experiments.paper.parts import Setup
from experiments.paper.variants import KLAlone, PureELBO, ResidualTarget, UnprojectedMean

_BOTH = ("mean", "aleatoric")


def unchanged(bench: Bench, seed: int) -> Variables:
    return bench.shared(("paper", seed), Setup.of(bench, seed).in_stages)


def _changed(
    bench: Bench,
    seed: int,
    rows: Indices,
    kept: tuple[str, ...] = _BOTH,
    variant: type[Paper] = Paper,
    **settings: Any,
) -> Estimate:
    """The change cannot reach the `kept` groups, so they are not trained again."""
    setup = Setup.of(bench, seed, **settings)
    setup = dataclasses.replace(setup, method=variant(**vars(setup.method)))
    trained = {group: unchanged(bench, seed)[group] for group in kept}
    return setup.estimate(setup.in_stages(trained), rows)


def _unsupervised(bench: Bench, seed: int, rows: Indices) -> Estimate:
    """With lambda_a = 0 the aleatoric head has no gradient, and stays as it started."""
    setup = Setup.of(bench, seed)
    return setup.estimate(unchanged(bench, seed) | setup.untrained("aleatoric"), rows)


def _shared_heads(bench: Bench, seed: int, rows: Indices) -> Estimate:
    setup = Setup.of(bench, seed)
    objective, start = setup.shared_heads()
    return setup.estimate(setup.in_one_stage(objective, start), rows, objective.network)


def _pure_elbo(bench: Bench, seed: int, rows: Indices) -> Estimate:
    setup = Setup.of(bench, seed)
    objective = RoutedLosses(
        PureELBO(**vars(setup.method)), epistemic=("mean", "epistemic"), task="mean"
    )
    trained = setup.in_one_stage(objective, setup.untrained("mean", "epistemic"))
    return setup.estimate(trained | setup.untrained("aleatoric"), rows)


def _binary_concepts(
    bench: Bench, seed: int, rows: Indices, variant: type[Paper] = Paper, **settings: Any
) -> Estimate:
    """A concept that is mostly `unknown` teaches neither the mean nor the epistemic head."""
    setup, slots = Setup.of(bench, seed, **settings), bench.table.slots
    known = [[k for k, name in enumerate(slot.classes) if name != "unknown"] for slot in slots]
    if all(len(own) == len(slot.classes) for own, slot in zip(known, slots, strict=True)):
        raise CredalError("Binary concepts need a class named unknown.")
    method = dataclasses.replace(variant(**vars(setup.method)), classes=tuple(map(len, known)))
    whole = bench.table.votes
    votes = np.zeros((len(whole), *method.class_mask.shape), np.float32)
    for s, own in enumerate(known):
        votes[:, s, : len(own)] = whole[:, s, own] * leading(whole[:, s])[:, own].any(
            -1, keepdims=True
        )
    material = dataclasses.replace(setup.material, given={**setup.material.given, "votes": votes})
    setup = dataclasses.replace(setup, method=method, material=material)
    found = setup.estimate(
        setup.in_stages(trained={"aleatoric": unchanged(bench, seed)["aleatoric"]}), rows
    )
    p = np.zeros((len(rows), *bench.real.shape))
    for s, own in enumerate(known):
        p[:, s, own] = found.probabilities[:, s, : len(own)]
    return found._replace(probabilities=p)


def _with(kept: tuple[str, ...] = _BOTH, **changes: Any) -> Baseline:
    return functools.partial(_changed, kept=kept, **changes)


ABLATIONS: dict[str, Baseline] = {
    "unchanged": _with((*_BOTH, "epistemic")),
    "shared_heads": _shared_heads,
    "no_aleatoric_supervision": _unsupervised,
    "decorrelation_0.1": _with(("mean",), decorrelation=0.1),
    "decorrelation_5": _with(("mean",), decorrelation=5.0),
    "error_alone": _with(beta=0.0),
    "kl_alone": _with(variant=KLAlone),
    "pure_elbo": _pure_elbo,
    "residual_target": _with(variant=ResidualTarget),
    "binary_concepts": _binary_concepts,
    "authors_choices": functools.partial(
        _binary_concepts, variant=UnprojectedMean, hard_labels=True
    ),
    "box_kl": _with(kl="box"),
    "learned_projections": _with((), projection="learned"),
    **{f"beta_{beta:g}": _with(beta=beta) for beta in (0.01, 0.1, 0.5, 5.0)},
    "full_covariance": _with(covariance="full"),
    "table_9": _with(
        (),
        learning_rate=2e-5,
        batch_size=16,
        epochs=100,
        epistemic_weight=1.5,
        aleatoric_weight=2.0,
        decorrelation=5.0,
    ),
    "table_13": _with(("mean",), beta=0.1, decorrelation=0.1),
}
