"""The post-norm Transformer that BERT, DistilBERT, RoBERTa and MPNet share, over packed rows."""

import dataclasses
import functools
from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from credal_jax.encoders import backbone
from credal_jax.encoders.backbone import Backbone, Dropout, PackedRows, States, dropped

# What Transformers calls each module. Within a layer, BERT, DistilBERT and MPNet have a name each.
_LAYOUTS = ("bert", "distilbert", "mpnet")
_STACK = ("encoder.layer", "transformer.layer", "encoder.layer")
_IN_A_LAYER = {
    "query": ("attention.self.query", "attention.q_lin", "attention.attn.q"),
    "key": ("attention.self.key", "attention.k_lin", "attention.attn.k"),
    "value": ("attention.self.value", "attention.v_lin", "attention.attn.v"),
    "attention_out": ("attention.output.dense", "attention.out_lin", "attention.attn.o"),
    "attention_norm": ("attention.output.LayerNorm", "sa_layer_norm", "attention.LayerNorm"),
    "expand": ("intermediate.dense", "ffn.lin1", "intermediate.dense"),
    "contract": ("output.dense", "ffn.lin2", "output.dense"),
    "output_norm": ("output.LayerNorm", "output_layer_norm", "output.LayerNorm"),
}
_EMBEDDINGS = {
    "words": "embeddings.word_embeddings",
    "positions": "embeddings.position_embeddings",
    "types": "embeddings.token_type_embeddings",
    "norm": "embeddings.LayerNorm",
    "relative_bias": "encoder.relative_attention_bias",
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Transformer(Backbone):
    """`buckets` counts the relative distances that each have a learned bias on attention."""

    layout: str = "bert"
    token_types: int = 0
    first_position: int = 0
    buckets: int = 0

    def module(self) -> nn.Module:
        return _Network(self, parent=None)

    def checkpoint_name(self, module: Sequence[str]) -> str:
        if len(module) == 1:
            return _EMBEDDINGS[module[0]]
        column, index = _LAYOUTS.index(self.layout), module[0].removeprefix("layer_")
        return f"{_STACK[column]}.{index}.{_IN_A_LAYER[module[1]][column]}"


class _Layer(nn.Module):
    shape: Transformer
    index: int

    @nn.compact
    def __call__(
        self,
        x: States,
        rows: PackedRows,
        bias: Float[Array, "1 heads length length"] | None,
        dropout: Dropout | None,
    ) -> States:
        shape = self.shape
        dense = functools.partial(backbone.Dense, precision=shape.precision)
        norm = functools.partial(nn.LayerNorm, epsilon=shape.epsilon, use_fast_variance=False)
        query, key, value = (
            dense(shape.width, name=name)(x).reshape(*x.shape[:2], shape.heads, -1)
            for name in ("query", "key", "value")
        )
        mixed = backbone.attend(query, key, value, rows, shape.precision, bias)
        update = dense(shape.width, name="attention_out")(mixed)
        x = norm(name="attention_norm")(x + dropped(update, dropout, 2 * self.index))
        hidden = backbone.ACTIVATIONS[shape.activation](dense(shape.feed_forward, name="expand")(x))
        update = dense(shape.width, name="contract")(hidden)
        return norm(name="output_norm")(x + dropped(update, dropout, 2 * self.index + 1))


class _Network(nn.Module):
    shape: Transformer

    @nn.compact
    def __call__(
        self,
        rows: PackedRows,
        x: States | None,
        layers: Sequence[int],
        dropout: Dropout | None = None,
    ) -> States:
        shape, bias = self.shape, None
        if x is None:
            x = nn.Embed(shape.vocabulary, shape.width, name="words")(rows.ids)
            if shape.token_types:
                types = jnp.minimum(rows.types, shape.token_types - 1)
                x += nn.Embed(shape.token_types, shape.width, name="types")(types)
            table = nn.Embed(shape.first_position + shape.max_length, shape.width, name="positions")
            x += table(rows.positions + shape.first_position)
            x = nn.LayerNorm(epsilon=shape.epsilon, use_fast_variance=False, name="norm")(x)
        if shape.buckets:
            buckets = _distance_buckets(x.shape[1], shape.buckets)
            bias = nn.Embed(shape.buckets, shape.heads, name="relative_bias")(buckets)
            bias = bias.transpose(2, 0, 1)[None]
        for index in layers:
            x = _Layer(shape, index, name=f"layer_{index}")(x, rows, bias, dropout)
        return x


def _distance_buckets(length: int, count: int, farthest: int = 128) -> Int[Array, "queries keys"]:
    """Computes T5's buckets: half for each direction, exact when near and logarithmic when far."""
    half, exact, distances = count // 2, count // 4, np.arange(farthest + 1)
    scaled = np.log2(np.maximum(distances, 1) / exact) / np.log2(farthest / exact) * (half - exact)
    table = np.where(distances < exact, distances, np.minimum(exact + scaled.astype(int), half - 1))
    ahead = jnp.arange(length)[None] - jnp.arange(length)[:, None]
    return jnp.asarray(table)[jnp.minimum(jnp.abs(ahead), farthest)] + half * (ahead > 0)
