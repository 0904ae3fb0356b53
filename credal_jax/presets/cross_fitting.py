"""Fitting a preset, with scores for held-out rows that their own votes have not shaped."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool

from credal_jax._runtime import hosts
from credal_jax._runtime.progress import progress
from credal_jax.encoders.features import Features, Indices
from credal_jax.heads import Inputs
from credal_jax.presets.base import Preset
from credal_jax.presets.credal_sets import ball_points
from credal_jax.presets.outputs import Groups, HeadOutputs, Scores, State
from credal_jax.presets.scoring import BOUNDS, over_items, score_outputs
from credal_jax.training.splits import FOLDS, Splits
from credal_jax.training.stages import Targets, TrainingRun


class Fitted(NamedTuple):
    """`scores` are those of all held-out rows. Only the `calibrating` ones may calibrate."""

    preset: Preset
    state: State
    scores: Scores
    calibrating: Bool[np.ndarray, " held_out"]


def cross_fit(
    preset: Preset,
    run: TrainingRun,
    features: Features,
    splits: Splits,
    targets_for: Callable[[Indices], Targets],
) -> Fitted:
    """Trains on the run's rows, or without each fold in turn if the splits have folds.

    `targets_for(rows)` are the targets for a fit on `rows`, which no other row's votes have shaped.
    """
    scalers = {view: data.scaler for view, data in run.data.items() if data.scaler}
    state = State(Groups(), scalers, preset.supervised(run.targets, run.rows), ball_points(preset))

    def outputs_of(preset: Preset, groups: Groups, rows: Indices) -> HeadOutputs:
        return over_items(_apply_heads, preset, state._replace(groups=groups), features.take(rows))

    # Train. A fold trains for as many epochs as the whole would, and so for fewer steps.
    lean, folds = preset.for_folds, []
    shorter = run.with_settings(min_steps=run.config.min_steps * (FOLDS - 1) // FOLDS)
    slow = run.show and run.pretrained is not None  # Such a fold shows its own progress.
    plan = list(splits.each_fold())
    with progress(
        "Cross-fitting, folds", len(plan), show=run.show and len(plan) > 0 and not slow
    ) as advance:
        for number, rows, left_out in plan:
            name, targets = f"fold {number} of {FOLDS}", targets_for(rows)
            fold = dataclasses.replace(shorter, rows=rows, targets=targets, name=name, show=slow)
            folds.append((lean.fit(fold), left_out))
            advance(1)
    preset, groups = preset.join(run, [x for x, _ in folds]) if folds else (preset, preset.fit(run))

    # Score the held-out rows. A training row among them is scored by the fold that left it out.
    unseen = ~np.isin(splits.held_out, splits.train)
    parts = [(lean, *fold) for fold in folds] + [(preset, groups, unseen)] * int(unseen.any())
    outputs = [outputs_of(own, heads, splits.held_out[rows]) for own, heads, rows in parts]
    order = np.argsort(np.concatenate([np.flatnonzero(rows) for *_, rows in parts]))
    held_out = jax.tree.map(lambda *xs: np.concatenate(xs)[order], *outputs)
    preset, groups, held_out = preset.stack(run, groups, held_out, splits)
    state = state._replace(groups=groups, scalers={view: scalers[view] for view in preset.views})

    def rescaled_on(rows: Bool[np.ndarray, " held_out"]) -> State:
        votes, entropy = (run.targets[name][splits.held_out] for name in ("votes", "entropy"))
        shown = {
            "votes": votes * rows[:, None, None],
            "entropy": np.where(rows[:, None], entropy, -1),
        }
        return state._replace(groups=hosts.from_first(preset.rescale(state, held_out, shown)))

    tuning = np.isin(splits.held_out, splits.tuning)
    final = rescaled_on(tuning)
    scores = score_outputs(preset, final, held_out, skip=BOUNDS)
    if not folds:
        return Fitted(preset, final, scores, ~tuning)
    # Small data cannot spare its tuning rows. They calibrate too, on scales from the other rows.
    swapped = score_outputs(preset, rescaled_on(~tuning), held_out, skip=BOUNDS)
    scores = jax.tree.map(lambda a, b: np.where(tuning, b.T, a.T).T, scores, swapped)
    final = final if unseen.any() else rescaled_on(~unseen)
    return Fitted(preset, final, scores, np.ones_like(tuning))


def _apply_heads(preset: Preset, state: State, inputs: Mapping[str, Inputs]) -> HeadOutputs:
    """Averages over the members, of which a fold may have fewer than the final heads."""
    outputs = preset.apply_heads(state, inputs)
    mean = outputs.mean._replace(members=outputs.mean.logits[:, None])
    aleatoric = jax.tree.map(lambda x: x.mean(1, keepdims=True), outputs.aleatoric)
    return outputs._replace(mean=mean, aleatoric=aleatoric)
