"""What the launchers read of a model beyond its public results.

Output rows are rounded to seven digits, which ties scores that differ, and so would change a
ranking. These arrays are not rounded.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Shaped

import credal_jax as cj
from credal_jax.decisions.policy import ACTIONS, decide
from credal_jax.encoders.features import Features
from credal_jax.evaluation.alignment import Details, align
from credal_jax.evaluation.matching import read_predictions
from credal_jax.presets.outputs import HeadOutputs, Scores
from credal_jax.presets.scoring import BOUNDS, score_features


def slot_scores(predictions: cj.Predictions) -> Scores:
    return predictions._scores


def features_of(model: cj.Model, table: cj.VoteTable) -> Features:
    return model._features(table, "always")


def quick_scores(
    model: cj.Model, features: Features
) -> tuple[Scores, HeadOutputs, Shaped[np.ndarray, " items"]]:
    """Returns the scores without their costly bounds, the groups' raw outputs and the actions."""
    scores, raw = score_features(model._contents.preset, model._contents.state, features, BOUNDS)
    preset, flagged = model._contents.preset, np.array(list(map(bool, features.flags)))
    decided = decide(preset, model._contents.policy, scores.for_decisions(preset, flagged))
    return scores, raw, np.array(ACTIONS)[decided.action]


def aligned(
    predictions: object, table: cj.VoteTable, ordered: Sequence[str] = (), tolerance: float = 0.0
) -> Details:
    """Returns any predictions for all the table's items as arrays, beside their votes."""
    arrays = read_predictions(predictions, table, np.ones(len(table), bool))
    return align(arrays, table, ordered, tolerance)


def with_epistemic(
    model: cj.Model, scores: Scores, epistemic: Float[np.ndarray, " items"], unfamiliar: float
) -> Shaped[np.ndarray, " items"]:
    """Returns the actions that the model would take with another epistemic score and threshold."""
    preset, policy = model._contents.preset, model._contents.policy
    policy = dataclasses.replace(
        policy,
        thresholds=policy.thresholds._replace(epistemic=unfamiliar),
        accept=policy.accept._replace(epistemic=unfamiliar),
    )
    rows = scores._replace(row_epistemic=epistemic).for_decisions(
        preset, np.zeros(len(epistemic), bool)
    )
    return np.array(ACTIONS)[decide(preset, policy, rows).action]
