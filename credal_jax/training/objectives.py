"""The losses that the routing tables name, as functions of `(params, batch)`."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PyTree

from credal_jax import losses
from credal_jax.config import Config
from credal_jax.data.table import VoteTable
from credal_jax.ellipsoid import log_volume
from credal_jax.heads import Ambiguity, Centre, Inputs
from credal_jax.routing import Loss, Params, Routes
from credal_jax.training.recipe import GROUPS, Recipe
from credal_jax.votes import majority, vote_entropy

Scalar = Float[Array, ""]

# The entropy's squared error is small beside the likelihood that shares its network.
_ENTROPY_WEIGHT = 4.0


class Weights(NamedTuple):
    concept: Scalar | float
    epistemic: Scalar | float
    aleatoric: Scalar | float
    beta: Scalar | float
    decorrelation: Scalar | float

    @classmethod
    def of(cls, config: Config) -> "Weights":
        lambdas = config.concept_weight, config.epistemic_weight, config.aleatoric_weight
        return cls(*lambdas, config.beta, config.decorrelation)


class Batch(NamedTuple):
    """`given` holds only what the stage has declared: targets, and frozen groups' outputs.

    `"votes"` are counts, and `"entropy"` is negative where it is unknown. With no `key` there is
    no dropout. The presets' losses take `Weights` as `weights`.
    """

    inputs: Inputs
    given: Mapping[str, PyTree]
    constants: Mapping[str, PyTree]
    weights: Any
    key: Array | None


def targets_of(table: VoteTable) -> dict[str, Float[np.ndarray, "items slots *classes"]]:
    """What stages can declare that they read. One vote says nothing about entropy."""
    entropy = np.where(table.shows_ambiguity, jax.jit(vote_entropy)(table.votes), np.float32(-1))
    return {"votes": table.votes, "entropy": entropy}


def output(recipe: Recipe, group: str, params: Params, batch: Batch) -> Any:
    """A group's output: computed if it is being trained, and looked up if it is frozen."""
    if group not in params:
        return batch.given[group]
    variables = {"params": params[group], "constants": batch.constants.get(group, {})}
    rngs = (
        {} if batch.key is None else {"dropout": jax.random.fold_in(batch.key, GROUPS.index(group))}
    )
    return recipe.networks[group].apply(variables, batch.inputs, rngs=rngs)


def scale_keywords(recipe: Recipe, scale: Array) -> dict[str, Any]:
    """The epistemic head's output, as the pure functions take it."""
    full = recipe.config.covariance == "full"
    return {"sigma": None, "scale_tril": scale} if full else {"sigma": scale}


def named_losses(recipe: Recipe, names: Mapping[str, Any]) -> dict[str, Loss]:
    return {name: functools.partial(_LOSSES[name], recipe) for name in names}


@dataclasses.dataclass(frozen=True)
class StageObjective:
    """What the recipe's routing table says of the stage that fits `group`."""

    recipe: Recipe
    group: str

    @property
    def routes(self) -> Routes:
        return self.recipe.routing.stage_of(self.group).routes

    @property
    def losses(self) -> Mapping[str, Loss]:
        return named_losses(self.recipe, self.routes)


def _present(batch: Batch) -> Bool[Array, "items 1"]:
    return batch.inputs.lengths[:, None] > 0


def _voted(recipe: Recipe, batch: Batch) -> Bool[Array, "items slots"]:
    votes = batch.given["votes"]
    return _present(batch) & (majority(votes) if recipe.config.hard_labels else votes).any(-1)


def _cross_entropy(
    recipe: Recipe, logits: Float[Array, "items members slots classes"], batch: Batch
) -> Scalar:
    """The task loss plus the concept loss."""
    votes, hard = batch.given["votes"][:, None], recipe.config.hard_labels
    values = losses.concept_loss(logits, votes, where=recipe.real, hard=hard).mean(1)
    task, concept = (
        losses.masked_mean(values, where=_voted(recipe, batch) & slots[None])
        for slots in (~recipe.is_concept, recipe.is_concept)
    )
    # The default preset weighs all slots alike; the paper weighs the label as all the concepts.
    count = 1 if recipe.paper else int(recipe.is_concept.sum())
    return (task + batch.weights.concept * count * concept) / (
        1 if recipe.paper else len(recipe.classes)
    )


def _likelihood(recipe: Recipe, params: Params, batch: Batch) -> Scalar:
    centre: Centre = output(recipe, "mean", params, batch)
    loss = _cross_entropy(recipe, centre.members, batch)
    if recipe.paper or not recipe.has_bottleneck:
        return loss
    # The path through the concepts learns to predict the label without the direct path's help.
    votes, hard = batch.given["votes"][:, 0], recipe.config.hard_labels
    alone = losses.task_loss(centre.through_concepts, votes, where=recipe.real[0], hard=hard)
    return loss + losses.masked_mean(alone, where=_voted(recipe, batch)[:, 0]) / len(recipe.classes)


def _entropy_error(predicted: Ambiguity, batch: Batch) -> Scalar:
    entropy = batch.given["entropy"][:, None]
    known = _present(batch)[..., None] & (entropy >= 0)
    errors = losses.aleatoric_loss(predicted.entropy, entropy, where=known)
    return batch.weights.aleatoric * losses.masked_mean(errors, where=known)


def _aleatoric(recipe: Recipe, params: Params, batch: Batch) -> Scalar:
    return _entropy_error(output(recipe, "aleatoric", params, batch), batch)


def _ambiguity(recipe: Recipe, params: Params, batch: Batch) -> Scalar:
    predicted = output(recipe, "aleatoric", params, batch)
    return _ENTROPY_WEIGHT * _entropy_error(predicted, batch) + _cross_entropy(
        recipe, predicted.logits, batch
    )


def _epistemic(recipe: Recipe, params: Params, batch: Batch) -> Scalar:
    votes = batch.given["votes"]
    values = losses.epistemic_loss(
        output(recipe, "mean", params, batch._replace(key=None)).logits,
        votes=votes,
        beta=batch.weights.beta,
        method="box" if recipe.config.kl == "box" else "exact",
        where=recipe.real,
        **scale_keywords(recipe, output(recipe, "epistemic", params, batch)),
    )
    voted = _present(batch) & votes.any(-1) & recipe.has_ellipsoid[None]
    return batch.weights.epistemic * losses.masked_mean(values, where=voted)


def _decorrelation(recipe: Recipe, params: Params, batch: Batch) -> Scalar:
    scale = scale_keywords(recipe, output(recipe, "epistemic", params, batch))
    epistemic = log_volume(**scale, where=recipe.real)
    aleatoric = output(recipe, "aleatoric", params, batch).entropy.mean(1)
    scores = (x[:, recipe.has_ellipsoid].mean(-1) for x in (epistemic, aleatoric))
    return batch.weights.decorrelation * losses.decorrelation_loss(
        *scores, where=_present(batch)[:, 0]
    )


def _orthogonality(_: Recipe, params: Params, __: Batch) -> Scalar:
    first, second = (params[group].get("projection") for group in ("epistemic", "aleatoric"))
    if first is None:  # One feature has no halves.
        return jnp.zeros(())
    return losses.orthogonality_loss(first, second, orthonormal=True) / len(first)


_LOSSES = {
    "likelihood": _likelihood,
    "aleatoric": _aleatoric,
    "ambiguity": _ambiguity,
    "epistemic": _epistemic,
    "decorrelation": _decorrelation,
    "orthogonality": _orthogonality,
}
