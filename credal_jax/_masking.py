"""Class masks and guarded arithmetic for the pure functions.

Inputs are cleaned before they are used. Masking a result afterwards would hide a NaN from the
value and leave it in the gradient.
"""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float

# Stands in for minus infinity, which turns into NaN when a whole row is masked.
ABSENT = -1e30


def as_float(x: ArrayLike) -> Float[Array, "..."]:
    """`x` as an array of at least single precision."""
    x = jnp.asarray(x)
    return x.astype(jnp.float64 if x.dtype == jnp.float64 else jnp.float32)


def masked(
    x: ArrayLike, where: ArrayLike | None
) -> tuple[Float[Array, "*shape"], Bool[Array, "*shape"]]:
    """`x` with zeros where it is masked, and the mask at the same shape."""
    x, mask = jnp.broadcast_arrays(as_float(x), jnp.asarray(True if where is None else where, bool))
    return jnp.where(mask, x, 0), mask


def divide(top: ArrayLike, bottom: ArrayLike) -> Float[Array, "..."]:
    """`top / bottom`, and 0 where `bottom` is not positive."""
    empty = jnp.asarray(bottom) <= 0
    return jnp.where(empty, 0, top / jnp.where(empty, 1, bottom))


def root(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """A square root whose gradient at 0 is 0."""
    return jnp.where(x <= 0, 0, jnp.sqrt(jnp.where(x <= 0, 1, x)))


def entropy(p: Float[Array, "*batch classes"]) -> Float[Array, "*batch"]:
    return jnp.sum(p * -jnp.log(jnp.where(p > 0, p, 1)), axis=-1) + 0.0


def log_softmax(logits: ArrayLike, where: ArrayLike | None) -> Float[Array, "*batch classes"]:
    """Log-probabilities, with 0 in the place of masked classes."""
    logits, mask = masked(logits, where)
    return jnp.where(mask, jax.nn.log_softmax(jnp.where(mask, logits, ABSENT)), 0)


def softmax(logits: ArrayLike, where: ArrayLike | None) -> Float[Array, "*batch classes"]:
    """Probabilities, with 0 for masked classes."""
    return masked(jnp.exp(log_softmax(logits, where)), where)[0]


def centre(x: ArrayLike, where: ArrayLike | None) -> Float[Array, "*batch classes"]:
    """`x` less its mean over the real classes."""
    x, mask = masked(x, where)
    mean = divide(x.sum(-1, keepdims=True), mask.sum(-1, keepdims=True))
    return jnp.where(mask, x - mean, 0)
