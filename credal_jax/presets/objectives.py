"""Loss terms that the presets share, for unordered and ordered classes."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PyTree

from credal_jax import losses
from credal_jax._core.arrays import divide, softmax
from credal_jax.heads import Ambiguity
from credal_jax.task import Task
from credal_jax.training.step import Batch
from credal_jax.votes import majority, vote_shares

Scalar = Float[Array, ""]
# On an ordered slot, these together pull about as hard as an unordered slot's cross-entropy.
_WEIGHT, _PLAIN_WEIGHT = 2.0, 0.25


def present(batch: Batch) -> Bool[Array, "items 1"]:
    """Returns which of a batch's rows are not padding."""
    return batch.inputs.lengths[:, None] > 0


def voted(batch: Batch, hard: bool) -> Bool[Array, "items slots"]:
    """Returns where there is a target. A tie has no `hard` one."""
    votes = batch.given["votes"]
    return present(batch) & (majority(votes) if hard else votes).any(-1)


def mean_over_votes(
    values: Float[Array, "*rows"], votes: Float[Array, "*rows classes"], where: Bool[Array, "*rows"]
) -> Scalar:
    """Averages a loss. Less than a whole vote, as a machine's label is, counts in proportion."""
    weights = jnp.minimum(votes.sum(-1), 1)
    total, count = (losses.masked_mean(x, where=where) for x in (weights * values, weights))
    return divide(total, count)


def cross_entropies(
    task: Task, logits: Float[Array, "items members slots classes"], batch: Batch, hard: bool
) -> tuple[Scalar, Scalar]:
    """Returns the label's mean cross-entropy, and the concepts' times its weight."""
    votes = batch.given["votes"][:, None]
    values = losses.concept_loss(logits, votes, where=task.class_mask, hard=hard)
    if task.cut_weights.any():
        values = ordinal_loss(task, values, logits, votes, hard)
    values = values.mean(1)
    label, concepts = (
        mean_over_votes(values, batch.given["votes"], voted(batch, hard) & slots[None])
        for slots in (~task.is_concept, task.is_concept)
    )
    return label, batch.weights.concept * concepts


def entropy_error(task: Task, predicted: Ambiguity, batch: Batch) -> Scalar:
    """Returns the weighted squared error of the predicted vote entropy."""
    entropy = aleatoric_target(task, batch.given)[:, None]
    known = present(batch)[..., None] & (entropy >= 0)
    errors = losses.aleatoric_loss(predicted.entropy, entropy, where=known)
    return batch.weights.aleatoric * losses.masked_mean(errors, where=known)


def cumulative_cross_entropy(
    task: Task,
    probabilities: Float[Array, "*#batch slots classes"],
    shares: Float[Array, "*#batch slots classes"],
) -> Float[Array, "*batch slots"]:
    """Returns the cross-entropy of a vote's side of a cut drawn evenly along the scale.

    A far miss is on the wrong side of more cuts than a near one. The loss is least where the
    probabilities equal the shares, and is then their `spread`. It is 0 for a slot with no order.
    """

    def sides(x: Array) -> Array:
        # Each side is summed from its own end, since 1 less the other would cancel.
        above = jnp.cumsum(x[..., :0:-1], -1)[..., ::-1]
        return jnp.stack([jnp.cumsum(x[..., :-1], -1), above], -1)

    by_cut = -jnp.sum(sides(shares) * jnp.log(sides(probabilities) + 1e-12), -1)
    return jnp.einsum("...sk,sk->...s", jnp.maximum(by_cut, 0), task.cut_weights)


def ordinal_loss(
    task: Task,
    cross_entropy: Float[Array, "*#batch #slots"],
    logits: Float[Array, "*#batch #slots classes"],
    votes: Float[Array, "*#batch slots classes"],
    hard: bool,
) -> Float[Array, "*batch slots"]:
    """Returns `cross_entropy`, mixed for an ordered slot with the cumulative cross-entropy."""
    p, shares = softmax(logits, task.class_mask), (majority if hard else vote_shares)(votes)
    cumulative = cumulative_cross_entropy(task, p, shares)
    plain = np.where(task.cut_weights.any(-1), _PLAIN_WEIGHT, np.float32(1))
    return jnp.broadcast_to(plain, cumulative.shape) * cross_entropy + _WEIGHT * cumulative


def aleatoric_target(task: Task, given: PyTree) -> PyTree:
    """Returns the votes' entropy, or an ordered slot's spread; negative where it is not known."""
    if not task.cut_weights.any():
        return given["entropy"]
    shares = vote_shares(given["votes"])
    ordered = task.cut_weights[None].any(-1) & (given["entropy"] >= 0)
    return jnp.where(ordered, cumulative_cross_entropy(task, shares, shares), given["entropy"])
