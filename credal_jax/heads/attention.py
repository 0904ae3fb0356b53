"""The default preset's trained heads, in which each slot attends to the tokens that concern it."""

import dataclasses
from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from credal_jax._core.arrays import softmax
from credal_jax.heads.bottleneck import TaskHead
from credal_jax.heads.signals import Ambiguity, Centre, Inputs
from credal_jax.task import class_mask_of


@dataclasses.dataclass(frozen=True)
class AttentionSizes:
    """The sizes that are not settings. A saved model records them."""

    queries: int = 2
    values: int = 16
    readout: int = 64
    # Inputs narrower than this get less feature dropout: a few measurements are not redundant.
    redundant_width: int = 512
    task_gain: float = 4.0
    # At full weight the direct path must cancel the concepts' mistakes, which costs accuracy.
    open_concept_weight: float = 0.3


class Attention(nn.Module):
    """`members` small attention-pooling networks, which share only their input."""

    classes: tuple[int, ...]
    hidden: int = 128
    members: int = 2
    dropout: float = 0.15
    feature_dropout: float = 0.45
    sizes: AttentionSizes = dataclasses.field(default=AttentionSizes(), kw_only=True)

    def _read(self, inputs: Inputs, outputs: int) -> Float[Array, "items members slots outputs"]:
        members, slots, width = self.members, len(self.classes), inputs.tokens.shape[-1]
        queries, values = self.sizes.queries, self.sizes.values
        rate = self.feature_dropout * min(1, width / self.sizes.redundant_width)
        x = self._drop(inputs, inputs.tokens, rate)
        x = self._drop(inputs, nn.relu(nn.Dense(members * self.hidden)(x)), self.dropout)
        # Values are made narrow before they are pooled, which costs far less than after.
        each = slots * queries * (1 + values)
        kernel = self._kernel("attend", (members, self.hidden, each), 0.5)
        parts = [h @ k for h, k in zip(jnp.split(x, members, axis=-1), kernel, strict=True)]
        x = jnp.stack(parts, 1).reshape(-1, members, slots, queries, 1 + values)
        weights = inputs.softmax_weights(x[..., :1])
        pooled = inputs.total(weights * x[..., 1:]) / jnp.maximum(inputs.total(weights), 1e-6)
        pooled = pooled.reshape(-1, members, slots, queries * values)

        def dense(name: str, x: Array, size: int, scale: float) -> Array:
            kernel = self._kernel(name, (members, slots, x.shape[-1], size), scale)
            return jnp.einsum("bmsi,msio->bmso", x, kernel)

        deep = dense(
            "deep_out", nn.gelu(dense("deep_in", pooled, self.sizes.readout, 1.0)), outputs, 0.5
        )
        bias = self.param("bias", nn.initializers.zeros, (members, slots, outputs))
        return deep + dense("linear", pooled, outputs, 0.5) + bias[None]

    def _kernel(self, name: str, shape: tuple[int, ...], scale: float) -> Float[Array, "..."]:
        return self.param(name, nn.initializers.normal(scale / shape[-2] ** 0.5), shape)

    def _drop(
        self, inputs: Inputs, x: Float[Array, "tokens width"], rate: float
    ) -> Float[Array, "tokens width"]:
        """One mask for all of an item's tokens: pooling would average separate masks away."""
        if not (rate and self.has_rng("dropout")):
            return x
        shape = len(inputs.lengths), x.shape[-1]
        kept = jax.random.bernoulli(self.make_rng("dropout"), 1 - rate, shape) / (1 - rate)
        return x * (kept if inputs.owners is None else kept[inputs.owners])


def joined_members(heads: Sequence[PyTree]) -> PyTree:
    """Returns the variables of one head whose members are those of all the given heads."""

    def joined(path: PyTree, *parts: Float[np.ndarray, "..."]) -> Float[np.ndarray, "..."]:
        module = path[1].key
        if module == "task":  # The members share this linear layer.
            return np.mean(parts, 0)
        return np.concatenate(parts, -1 if module == "Dense_0" else 0)

    return jax.tree.map_with_path(joined, *heads)


class AttentionMean(Attention):
    """Returns the `Centre` of each slot's ellipsoid.

    With `bottleneck`, slot 0 is a label whose logits are a linear function of the other slots'
    probabilities. Unless `strict`, they get a part of that, plus a direct path from the tokens.
    The label's loss does not reach the concepts' probabilities, so it cannot bend them into
    carrying something else.
    """

    bottleneck: bool = False
    strict: bool = False

    @nn.compact
    def __call__(self, inputs: Inputs) -> Centre:
        members = self._read(inputs, max(self.classes))
        through = jnp.zeros_like(members[:, 0, 0])
        if self.bottleneck:
            concepts = softmax(members[:, :, 1:].mean(1), class_mask_of(self.classes)[1:])
            task = TaskHead(self.sizes.task_gain, name="task")
            through = task(jax.lax.stop_gradient(concepts))
            label = jax.lax.stop_gradient(through)[:, None]
            if not self.strict:
                label = self.sizes.open_concept_weight * label + members[:, :, 0]
            members = members.at[:, :, 0].set(label)
        return Centre(members.mean(1), members, through)


class AttentionAleatoric(Attention):
    """Returns each slot's expected vote entropy, as an `Ambiguity`.

    It also predicts the vote shares. That teaches its attention where to look, which the noisy
    entropy alone does poorly, and gives a second opinion beside the mean head's.
    """

    @nn.compact
    def __call__(self, inputs: Inputs) -> Ambiguity:
        outputs = self._read(inputs, max(self.classes) + 1)
        return Ambiguity(outputs[..., -1] + 0.3, outputs[..., :-1])
