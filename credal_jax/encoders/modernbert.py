"""ModernBERT: pre-norm layers, rotary positions, sliding windows and gated feed-forward blocks."""

import dataclasses
import functools
from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from credal_jax.encoders import backbone
from credal_jax.encoders.backbone import Backbone, Dropout, Heads, PackedRows, States, dropped

_NAMES = {
    "words": "embeddings.tok_embeddings",
    "norm": "embeddings.norm",
    "final_norm": "final_norm",
    "attention_norm": "attn_norm",
    "query_key_value": "attn.Wqkv",
    "attention_out": "attn.Wo",
    "feed_forward_norm": "mlp_norm",
    "expand": "mlp.Wi",
    "contract": "mlp.Wo",
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModernBert(Backbone):
    """In a `sliding` layer, a token sees `reach` tokens each way."""

    sliding: tuple[bool, ...]
    reach: int
    # The rotary embeddings' base in a global layer, and in a sliding one.
    thetas: tuple[float, ...]
    norm_bias: bool
    attention_bias: bool
    feed_forward_bias: bool

    def module(self) -> nn.Module:
        return _Network(self, parent=None)

    def checkpoint_name(self, module: Sequence[str]) -> str:
        layer = f"layers.{module[0].removeprefix('layer_')}." if len(module) > 1 else ""
        return layer + _NAMES[module[-1]]


def _norm(shape: ModernBert, name: str) -> nn.LayerNorm:
    return nn.LayerNorm(shape.epsilon, use_bias=shape.norm_bias, use_fast_variance=False, name=name)


def _rotated(x: Heads, positions: Int[Array, "rows length"], theta: float) -> Heads:
    frequencies = (theta ** -(np.arange(0, x.shape[-1], 2) / x.shape[-1])).astype(np.float32)
    angles = positions[..., None, None].astype(jnp.float32) * frequencies[None, None, None]
    (first, second), cos, sin = jnp.split(x, 2, -1), jnp.cos(angles), jnp.sin(angles)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], -1)


class _Layer(nn.Module):
    shape: ModernBert
    index: int

    @nn.compact
    def __call__(self, x: States, rows: PackedRows, dropout: Dropout | None) -> States:
        shape, sliding = self.shape, self.shape.sliding[self.index]
        dense = functools.partial(
            backbone.Dense, precision=shape.precision, use_bias=shape.attention_bias
        )
        normed = _norm(shape, "attention_norm")(x) if self.index else x
        joint = dense(3 * shape.width, name="query_key_value")(normed)
        query, key, value = jnp.split(joint.reshape(*x.shape[:2], 3 * shape.heads, -1), 3, axis=2)
        query, key = (_rotated(y, rows.positions, shape.thetas[sliding]) for y in (query, key))
        reach = shape.reach if sliding else None
        mixed = backbone.attend(query, key, value, rows, shape.precision, reach=reach)
        update = dense(shape.width, name="attention_out")(mixed)
        x += dropped(update, dropout, 2 * self.index)
        dense = functools.partial(dense, use_bias=shape.feed_forward_bias)
        hidden = dense(2 * shape.feed_forward, name="expand")(_norm(shape, "feed_forward_norm")(x))
        hidden, gate = jnp.split(hidden, 2, -1)
        hidden = backbone.ACTIVATIONS[shape.activation](hidden) * gate
        update = dense(shape.width, name="contract")(hidden)
        return x + dropped(update, dropout, 2 * self.index + 1)


class _Network(nn.Module):
    shape: ModernBert

    @nn.compact
    def __call__(
        self,
        rows: PackedRows,
        x: States | None,
        layers: Sequence[int],
        dropout: Dropout | None = None,
    ) -> States:
        shape = self.shape
        if x is None:
            words = nn.Embed(shape.vocabulary, shape.width, name="words")
            x = _norm(shape, "norm")(words(rows.ids))
        for index in layers:
            x = _Layer(shape, index, name=f"layer_{index}")(x, rows, dropout)
        return _norm(shape, "final_norm")(x) if shape.layers - 1 in layers else x
