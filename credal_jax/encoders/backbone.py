"""What all encoder families share: the `Backbone` base class, and the parts of a layer."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree
from safetensors import SafetensorError, safe_open

from credal_jax._core.arrays import ABSENT
from credal_jax.errors import CredalError

States = Float[Array, "rows length width"]
Heads = Float[Array, "rows length heads depth"]

# A task model's checkpoint keeps its encoder's tensors under one of these names.
_PREFIXES = ("distilbert", "bert", "roberta", "xlm-roberta", "mpnet", "model")
# In a longer row, attention is computed for a block of queries at a time, to bound its memory.
_LONG_ROW, _QUERY_BLOCK = 1024, 256


class PackedRows(NamedTuple):
    """Several texts to a row. Tokens attend within their segment; padding is segment -1."""

    ids: Int[Array, "rows length"]
    types: Int[Array, "rows length"]
    positions: Int[Array, "rows length"]
    segments: Int[Array, "rows length"]


class Dropout(NamedTuple):
    """Dropout on the output of each attention and feed-forward block."""

    rate: float
    key: Array


@dataclasses.dataclass(frozen=True, kw_only=True)
class Backbone:
    """An encoder's architecture, without its weights. Compiled code takes it as a static argument.

    `precision` is that of the factors of the matrix products. Everything else is float32.
    """

    vocabulary: int
    width: int
    layers: int
    heads: int
    feed_forward: int
    max_length: int
    epsilon: float
    activation: str
    precision: str

    def module(self) -> nn.Module:
        """Returns the network, which takes rows, states or None, layer numbers and a `Dropout`."""
        raise NotImplementedError

    def checkpoint_name(self, module: Sequence[str]) -> str:
        """Maps the path of one of the network's modules to its name in Transformers."""
        raise NotImplementedError

    def apply(
        self,
        weights: PyTree,
        rows: PackedRows,
        states: States | None = None,
        *,
        start: int = 0,
        stop: int | None = None,
        dropout: Dropout | None = None,
    ) -> States:
        """Computes the states after `stop` layers, or after the last.

        It starts from the embeddings of `rows`, or from `states`: those after `start` layers.
        """
        stop = self.layers if stop is None else stop
        if not 0 <= start <= stop <= self.layers or (start and states is None):
            raise ValueError(f"Cannot run layers {start} to {stop} of {self.layers} from there.")
        return jnp.asarray(self.module().apply(weights, rows, states, range(start, stop), dropout))

    def load(self, files: Sequence[Path], name: str) -> PyTree:
        """Reads the weights in safetensors files as NumPy arrays. `name` is for messages."""
        tensors, last = _read_tensors(files, name), self.layers - 1

        def init(ids: Array) -> PyTree:  # The layers between these two have the last one's shapes.
            rows = PackedRows(*[ids] * 4)
            return self.module().init(jax.random.key(0), rows, None, sorted({0, last}))["params"]

        def fetch(path: jax.tree_util.KeyPath, expected: jax.ShapeDtypeStruct) -> np.ndarray:
            *module, leaf = (step.key for step in path)
            key = f"{self.checkpoint_name(module)}.{'bias' if leaf == 'bias' else 'weight'}"
            tensor = tensors.pop(key, None)
            if tensor is not None and leaf == "kernel":
                tensor = tensor.T
            if tensor is None or tensor.shape != expected.shape:
                raise CredalError(
                    f"The weights of encoder {name} do not match its config.json: "
                    f"{key} is missing or has another shape."
                )
            return np.asarray(tensor, jnp.dtype(self.precision if leaf == "kernel" else "float32"))

        shapes = jax.eval_shape(init, jax.ShapeDtypeStruct((1, 1), jnp.int32))
        shapes |= {f"layer_{index}": shapes[f"layer_{last}"] for index in range(1, last)}
        return {"params": jax.tree.map_with_path(fetch, shapes)}


def _read_tensors(files: Sequence[Path], name: str) -> dict[str, np.ndarray]:
    """Reads a checkpoint, without a task model's prefix or TensorFlow's names for layer norms."""
    tensors = {}
    try:
        for file in files:
            with safe_open(file, framework="numpy") as stored:
                for key in stored.keys():  # noqa: SIM118 (not a mapping)
                    prefix, _, rest = key.partition(".")
                    plain = rest if prefix in _PREFIXES else key
                    plain = plain.replace(".gamma", ".weight").replace(".beta", ".bias")
                    tensors[plain] = stored.get_tensor(key)
    except (SafetensorError, OSError) as error:
        raise CredalError(
            f"The weights of encoder {name} are damaged ({error}). Download them again."
        ) from error
    return tensors


def split_weights(weights: PyTree, layer: int) -> tuple[PyTree, PyTree]:
    """Returns the weights that run the first `layer` layers, and those that run the others.

    Every family names its layers `layer_0` and so on. What all layers share is in both parts.
    """
    params = weights["params"]
    above = {name for name in params if name.startswith("layer_") and int(name[6:]) >= layer}
    shared = params.keys() & {"relative_bias", "final_norm"}
    return (
        {"params": {name: params[name] for name in params if name not in above}},
        {"params": {name: params[name] for name in sorted(above | shared)}},
    )


# These two are compiled apart so that the ONNX export finds them by name. XLA inlines them.
@jax.jit
def exact_gelu(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    return 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5))


@jax.jit
def attention_weights(scores: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    return jax.nn.softmax(scores)


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu": exact_gelu,
    "gelu_new": functools.partial(jax.nn.gelu, approximate=True),
    "gelu_pytorch_tanh": functools.partial(jax.nn.gelu, approximate=True),
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
}


class Dense(nn.Module):
    """A linear layer whose factors are rounded to `precision`."""

    outputs: int
    precision: str
    use_bias: bool = True

    @nn.compact
    def __call__(
        self, x: Float[Array, "rows length inputs"]
    ) -> Float[Array, "rows length outputs"]:
        kernel = self.param("kernel", nn.initializers.zeros, (x.shape[-1], self.outputs))
        y = _product("ti,io->to", x.reshape(-1, x.shape[-1]), kernel, self.precision)
        if self.use_bias:
            y += self.param("bias", nn.initializers.zeros, (self.outputs,))[None]
        return y.reshape(*x.shape[:2], self.outputs)


def attend(
    query: Heads,
    key: Heads,
    value: Float[Array, "rows length heads _depth"],
    rows: PackedRows,
    precision: str,
    bias: Float[Array, "1 heads length length"] | None = None,
    reach: int | None = None,
) -> States:
    """Computes attention within each text, or within `reach` positions, and joins the heads."""

    def mix(query: Array, own: PackedRows, bias: Array | None) -> Array:
        visible = jnp.equal(own.segments[:, None, :, None], rows.segments[:, None, None])
        if reach is not None:
            apart = own.positions[:, None, :, None] - rows.positions[:, None, None]
            visible &= jnp.abs(apart) <= reach
        scores = _product("rqhd,rkhd->rhqk", query / query.shape[-1] ** 0.5, key, precision)
        scores = scores if bias is None else scores + bias
        weights = attention_weights(jnp.where(visible, scores, ABSENT))
        return _product("rhqk,rkhd->rqhd", weights, value, precision).reshape(*query.shape[:2], -1)

    def mix_one(at: Array) -> Array:
        one, own = jax.tree.map(lambda x: jnp.asarray(x)[:, at, None], (query, rows))
        return mix(one, own, None if bias is None else bias[:, :, at, None])[:, 0]

    length = query.shape[1]
    if jax.export.is_symbolic_dim(length) or length <= _LONG_ROW:
        return mix(query, rows, bias)
    mixed = jax.lax.map(jax.checkpoint(mix_one), jnp.arange(length), batch_size=_QUERY_BLOCK)
    return mixed.swapaxes(0, 1)


def dropped(x: States, dropout: Dropout | None, site: int) -> States:
    """Applies dropout. The mask is a hash of positions, far cheaper on a CPU than Threefry."""
    if dropout is None:
        return x
    seed = jax.random.key_data(dropout.key)
    bits = jnp.arange(math.prod(x.shape), dtype=jnp.uint32).reshape(x.shape) + seed[0]
    bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B)  # MurmurHash3's finaliser.
    bits += seed[-1] + jnp.uint32(site * 0x9E3779B9 % 2**32)
    bits = (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
    kept = bits ^ (bits >> 16) >= jnp.uint32(dropout.rate * 2**32)
    return jnp.where(kept, x * (1 / (1 - dropout.rate)), 0)


def _product(subscripts: str, a: Array, b: Array, precision: str) -> Array:
    """Multiplies, and sums in float32. By default an accelerator would round float32 factors."""
    return jnp.einsum(
        subscripts,
        a.astype(precision),
        b.astype(precision),
        precision="highest" if precision == "float32" else "default",
        preferred_element_type=jnp.float32,
    )
