"""How often each cause of doubt gets its action, and how well `epistemic` finds unseen items."""

from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, Shaped

import credal_jax as cj
from credal_jax.data.table import leading
from credal_jax.decisions.calibrators import unfamiliar_threshold
from credal_jax.evaluation.metrics import auroc
from experiments.causes import rivals
from experiments.causes.tasks import Task
from experiments.internals import features_of, quick_scores, with_epistemic

_RIGHT_ACTIONS = {"clear": "trust", "ambiguous": "review", "unseen": "data"}


def measure(
    task: Task, seed: int, checkpoints: Path, settings: dict[str, Any]
) -> dict[str, dict[str, float]]:
    """Returns the figures of each method. A rival gets the default's other scores and its rules."""
    model = cj.fit(task.fitted, seed=seed, checkpoints=checkpoints, **settings)
    train, validation = (task.fitted.split(name) for name in ("train", "validation"))
    known, held_out, items = (features_of(model, x) for x in (train, validation, task.scored))
    scores, raw, actions = quick_scores(model, items)
    preset = model.config.preset
    found = {preset: _figures(task, scores.row_epistemic, actions)}
    predicted = np.array(model.slots[0].classes)[scores.probabilities[:, 0].argmax(-1)]
    truth = np.array(task.scored.slots[0].classes)
    right = (leading(task.scored.votes[:, 0]) & (predicted[:, None] == truth)).any(-1)
    found[preset]["accuracy"] = float(right[task.kinds != "unseen"].mean())
    if preset != "default" or not raw.aleatoric:
        return found

    reference, theirs = (
        rivals.from_networks(model, *outputs) | rivals.from_features(known, train.votes[:, 0], x)
        for x, outputs in ((held_out, quick_scores(model, held_out)[:2]), (items, (scores, raw)))
    )
    for name, epistemic in theirs.items():
        unfamiliar = unfamiliar_threshold(reference[name], model.config.unfamiliar_share)
        actions = with_epistemic(model, scores, epistemic, unfamiliar)
        found[name] = _figures(task, epistemic, actions)
    return found


def _figures(
    task: Task, epistemic: Float[np.ndarray, " items"], actions: Shaped[np.ndarray, " items"]
) -> dict[str, float]:
    unseen, found = task.kinds == "unseen", {}
    for kind in np.unique(task.kinds).tolist():
        rows = task.kinds == kind
        if kind in _RIGHT_ACTIONS:
            found[f"right_{kind}"] = np.mean(actions[rows] == _RIGHT_ACTIONS[kind])
        if kind != "unseen":
            found[f"auroc_{kind}"] = auroc(epistemic[rows | unseen], unseen[rows | unseen])
    if "ambiguous" in task.kinds:
        found["right_mean"] = np.mean([found[f"right_{kind}"] for kind in _RIGHT_ACTIONS])
    unfamiliar = np.isin(actions, ("data", "abstain"))
    found |= {
        "unseen_reviewed": np.mean(actions[unseen] == "review"),
        "unseen_unfamiliar": unfamiliar[unseen].mean(),
        "familiar_unfamiliar": unfamiliar[~unseen].mean(),
    }
    return {name: float(value) for name, value in found.items()}
