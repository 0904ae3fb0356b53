"""From the concepts' probabilities to the label."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from credal_jax._core.arrays import ABSENT


class TaskHead(nn.Module):
    """One linear layer on probabilities, so that a person's correction can overwrite them.

    `gain` scales its output, which lets the large weights that it needs grow in few steps.
    """

    gain: float = 1.0

    @nn.compact
    def __call__(
        self, concepts: Float[Array, "*batch concepts classes"]
    ) -> Float[Array, "*batch classes"]:
        count, classes = concepts.shape[-2:]
        kernel = self.param("kernel", nn.initializers.normal(0.01), (count, classes, classes))
        bias = self.param("bias", nn.initializers.zeros, (classes,))
        through = jnp.einsum("...ck,ckj->...j", concepts, kernel)
        return self.gain * (through + jnp.broadcast_to(bias, through.shape))


def label_bounds(
    kernel: Float[Array, "concepts classes labels"],
    bias: Float[Array, " labels"],
    lower: Float[Array, "concepts classes"],
    upper: Float[Array, "concepts classes"],
    mask: Bool[Array, " labels"],
) -> tuple[Float[Array, " labels"], Float[Array, " labels"]]:
    """Outer bounds on one item's label probabilities, given intervals for its concepts'.

    The lead of one label's logit over another's is linear in each concept's probabilities. So its
    largest value starts from the lower bounds, and gives what is left to the best classes first.
    """

    def largest(gains: Array, low: Array, high: Array) -> Float[Array, ""]:
        order = jnp.argsort(-gains)
        room = (high - low)[order]
        given = jnp.clip(1 - low.sum() - (room.cumsum() - room), 0, room)
        return jnp.sum(gains * low) + jnp.sum(gains[order] * given)

    def leads_over(k: Array) -> Float[Array, " labels"]:
        gains = kernel - kernel[..., k][..., None]
        by_label = jax.vmap(largest, in_axes=(1, None, None))
        return jax.vmap(by_label)(gains, lower, upper).sum(0) + bias - bias[k]

    lead = jax.lax.map(leads_over, jnp.arange(len(bias)))
    least, most = (
        jnp.exp(-jax.nn.logsumexp(jnp.where(mask[None], rivals, ABSENT), axis=-1))
        for rivals in (lead, -lead.T)
    )
    return jnp.where(mask, least, 0), jnp.where(mask, most, 0)
