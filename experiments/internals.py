"""What the launchers read of a model beyond its public results.

Output rows are rounded to seven digits, which ties scores that differ, and so would change a
ranking. These arrays are not rounded.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Shaped

import credal_jax as cj
from credal_jax.encoders.features import Features
from credal_jax.evaluation.alignment import Details, align
from credal_jax.evaluation.matching import read_predictions
from credal_jax.methods.forward import BOUNDS, score_features
from credal_jax.methods.scores import Scores
from credal_jax.training.groups import Given


def slot_scores(predictions: cj.Predictions) -> Scores:
    return predictions._scores


def features_of(model: cj.Model, table: cj.VoteTable) -> Features:
    return model._features(table, "always", pooled=True)


def quick_scores(
    model: cj.Model, features: Features
) -> tuple[Scores, Given, Shaped[np.ndarray, " items"]]:
    """Returns the scores without their costly bounds, the groups' raw outputs and the actions."""
    scores, raw = score_features(model._contents.method, model._contents.state, features, BOUNDS)
    return scores, raw, model._decided(scores, features.flags).decisions.action


def aligned(
    predictions: object, table: cj.VoteTable, ordered: Sequence[str] = (), tolerance: float = 0.0
) -> Details:
    """Returns any predictions for all the table's items as arrays, beside their votes."""
    arrays = read_predictions(predictions, table, np.ones(len(table), bool))
    return align(arrays, table, ordered, tolerance)


def item_details(model: cj.Model, table: cj.VoteTable) -> Details:
    return model.evaluate(table, resamples=0)._details


def reads_texts(model: cj.Model) -> bool:
    return model._contents.encoder is not None
