"""Class masks, guarded arithmetic, shape checks and sharding for the pure functions.

Inputs are masked before they are used. Masking a result afterwards would hide a NaN from the
value and leave it in the gradient. The checks read shapes alone, so they also run under `jit`.
"""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Real, Shaped

from credal_jax.errors import CredalError

Mask = Bool[ArrayLike, "..."]

# Stands in for minus infinity, which turns into NaN when a whole row is masked.
ABSENT = -1e30


def as_float(x: ArrayLike) -> Float[Array, "..."]:
    """Converts `x` to an array of at least single precision."""
    x = jnp.asarray(x)
    return x.astype(jnp.float64 if x.dtype == jnp.float64 else jnp.float32)


def masked(
    x: ArrayLike, where: ArrayLike | None
) -> tuple[Float[Array, "*shape"], Bool[Array, "*shape"]]:
    """Returns `x` with zeros where it is masked, and the mask with the same shape and sharding."""
    x, mask = jnp.broadcast_arrays(as_float(x), jnp.asarray(True if where is None else where, bool))
    mask &= jnp.isfinite(x) | True  # Takes on the sharding of x. The compiler removes it.
    return jnp.where(mask, x, 0), mask


def masked_logits(
    logits: ArrayLike, where: ArrayLike | None
) -> tuple[Float[Array, "*shape"], Bool[Array, "*shape"]]:
    """Masks as `masked` does, and also masks the classes whose logit is minus infinity."""
    logits, class_mask = masked(logits, where)
    return masked(logits, class_mask & ~jnp.isneginf(logits))


def divide(
    numerator: Real[ArrayLike, "*#shape"], denominator: Real[ArrayLike, "*#shape"]
) -> Float[Array, "*shape"]:
    """Divides, and returns 0 where the denominator is not positive."""
    numerator, denominator = as_float(numerator), as_float(denominator)
    empty = denominator <= 0
    return jnp.where(empty, 0, numerator / jnp.where(empty, 1, denominator))


def safe_sqrt(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Takes a square root whose gradient at 0 is 0."""
    return jnp.where(x <= 0, 0, jnp.sqrt(jnp.where(x <= 0, 1, x)))


def entropy(p: Float[ArrayLike, "*batch classes"]) -> Float[Array, "*batch"]:
    """Computes the entropy of probabilities in nats, with `0 log 0 = 0`."""
    return jnp.sum(p * -jnp.log(jnp.where(jnp.greater(p, 0), p, 1)), axis=-1) + 0.0


def log_softmax(logits: ArrayLike, where: ArrayLike | None) -> Float[Array, "*batch classes"]:
    """Computes log-probabilities, with 0 for masked classes and for logits of minus infinity."""
    logits, support = masked_logits(logits, where)
    return jnp.where(support, jax.nn.log_softmax(jnp.where(support, logits, ABSENT)), 0)


def softmax(logits: ArrayLike, where: ArrayLike | None) -> Float[Array, "*batch classes"]:
    """Computes probabilities, with 0 for masked classes."""
    _, support = masked_logits(logits, where)
    return jnp.where(support, jnp.exp(log_softmax(logits, where)), 0)


def centre(x: ArrayLike, where: ArrayLike | None) -> Float[Array, "*batch classes"]:
    """Subtracts from `x` its mean over the unmasked entries of the last axis."""
    x, mask = masked(x, where)
    mean = divide(x.sum(-1, keepdims=True), mask.sum(-1, keepdims=True))
    return jnp.where(mask, x - mean, 0)


def shape_of(x: ArrayLike) -> tuple[int, ...]:
    return jax.eval_shape(jnp.asarray, x).shape if isinstance(x, list | tuple) else np.shape(x)


def check_broadcast(**arrays: ArrayLike | None) -> None:
    """Refuses shapes that do not broadcast, or that would pair every example with every other.

    The second happens to `(N, 1)` with `(N,)`: the same examples, with a stray axis of size 1.
    """
    shapes = [(name, shape_of(x)) for name, x in arrays.items() if x is not None]
    for (name, shape), (other_name, other) in itertools.combinations(shapes, 2):
        given = f"{name} has shape {shape} and {other_name} has shape {other}"
        try:
            result = np.broadcast_shapes(shape, other)
        except ValueError:
            raise CredalError(f"{given}, which do not broadcast.") from None
        same_examples = [n for n in shape if n != 1] == [n for n in other if n != 1]
        if same_examples and len(shape) != len(other) and math.prod(result) > math.prod(shape):
            raise CredalError(
                f"{given}, which would broadcast to {result} and pair every example with every "
                "other. Give both the same number of axes."
            )


def check_last_axis(axis: str, where: ArrayLike | None, **arrays: ArrayLike | None) -> None:
    """Refuses arrays whose last axis would be broadcast. That of the mask `where` may be."""
    shapes = {name: shape_of(x) for name, x in arrays.items() if x is not None}
    if where is not None and shape_of(where)[-1:] not in ((), (1,)):
        shapes["where"] = shape_of(where)
    if len({shape[-1] for shape in shapes.values() if shape}) > 1:
        given = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
        advice = " Votes are counts per class: convert integer labels with jax.nn.one_hot."
        raise CredalError(
            f"The last axis holds the {axis} and must have one size; got the shapes {given}."
            + (advice if "votes" in shapes and len(arrays) > 1 else "")
        )
    check_broadcast(**arrays, where=where)


def check_votes(votes: ArrayLike, where: ArrayLike | None, **predictions: ArrayLike) -> None:
    """Refuses votes that lack the class axis of the predictions."""
    if not shape_of(votes):
        raise CredalError(
            "votes must have the shape (..., classes); got a scalar. "
            "Convert an integer label with jax.nn.one_hot."
        )
    check_last_axis("classes", where, **predictions, votes=votes)


def replicated(
    x: Shaped[Array, "*shape"], start: int = 0, stop: int | None = None
) -> Shaped[Array, "*shape"]:
    """On an explicit mesh, gathers the axes `start:stop`, so that they can be sorted or indexed.

    Anywhere else the compiler does this itself, and `x` is returned as it is.
    """
    sharding = jax.typeof(x).sharding
    spec = list(sharding.spec)
    if not any(spec[start:stop]):
        return x
    spec[start:stop] = [None] * len(spec[start:stop])
    return jax.sharding.reshard(x, sharding.update(spec=PartitionSpec(*spec)))
