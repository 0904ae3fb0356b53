"""The networks under the rival methods: the presets' own, with a plain output layer.

Each gives `per_class` numbers for every class, or with `per_class=0` one number for the slot.
"""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from credal_jax.heads import Inputs
from credal_jax.heads.attention import Attention
from credal_jax.heads.pooled import Pooled

Raw = Float[Array, "items members slots numbers classes"]


def _sizes(classes: tuple[int, ...], per_class: int) -> tuple[int, int]:
    return (per_class, max(classes)) if per_class else (1, 1)


class TokenNetwork(Attention):
    per_class: int = 1

    @nn.compact
    def __call__(self, inputs: Inputs) -> Raw:
        numbers, classes = _sizes(self.classes, self.per_class)
        outputs = self._read(inputs, numbers * classes)
        return outputs.reshape(*outputs.shape[:-1], numbers, classes)


class PooledNetwork(Pooled):
    per_class: int = 1

    @nn.compact
    def __call__(self, inputs: Inputs) -> Raw:
        return self._mlp(inputs, *_sizes(self.classes, self.per_class))[:, None]


class CandidateNetwork(nn.Module):
    """An item's tokens are its question's vector, then each candidate's.

    One scorer serves all candidates. A number for the whole item comes from the question alone,
    since the candidates would give the number of valid answers away.
    """

    classes: tuple[int, ...]
    hidden: int = 64
    dropout: float = 0.2
    per_class: int = 1

    @nn.compact
    def __call__(self, inputs: Inputs) -> Raw:
        vectors = inputs.tokens.reshape(len(inputs.lengths), 1 + self.classes[0], -1)
        x, answers = vectors[:, :1], vectors[:, 1:]
        if self.per_class:
            x = jnp.concatenate([jnp.broadcast_to(x, answers.shape), answers, x * answers], -1)
        x = nn.gelu(nn.LayerNorm()(nn.Dense(self.hidden)(x)))
        x = nn.Dropout(self.dropout)(x, deterministic=not self.has_rng("dropout"))
        return nn.Dense(max(self.per_class, 1))(x).mT[:, None, None]
