"""Input checks and numerically stable moments of sampled probabilities, for `perclass`."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int

from credal_jax._core.arrays import Mask, check_last_axis, divide, masked, replicated
from credal_jax.errors import CredalError

Critical = Sequence[ArrayLike] | ArrayLike
Probabilities = Float[Array, "samples *batch classes"]
PerClass = Float[Array, "*batch classes"]

# Squares of the reciprocal of a smaller mean would overflow in a gradient.
_MIN_MEAN = 1e-18


def checked_probabilities(samples: ArrayLike, where: Mask | None) -> Probabilities:
    """Masks the samples. Outside JAX's transformations, it refuses what are not probabilities."""
    given = jnp.asarray(samples)
    if given.ndim < 2 or len(given) < 2:
        raise CredalError(
            f"samples must have the shape (S, ..., K) with at least two samples; got {given.shape}."
        )
    check_last_axis("classes", where, samples=given)
    p, class_mask = masked(given, where)
    if not isinstance(p, jax.core.Tracer) and p.size:
        values = np.asarray(p)
        if not np.isfinite(values).all():
            raise CredalError("samples hold NaN or infinity. Mask padded classes with where=.")
        if values.min() < -1e-6 or values.max() > 1 + 1e-3:
            raise CredalError(
                "samples lie outside [0, 1]. If they are logits, apply softmax first."
            )
        totals = values.sum(-1)[np.asarray(class_mask.any(-1))]
        if np.abs(totals - 1).max(initial=0) > (1e-3 if given.dtype.itemsize >= 4 else 2e-2):
            raise CredalError(
                f"samples must sum to 1 over the last axis; one sums to "
                f"{totals[np.abs(totals - 1).argmax()]:.4g}. The shape is (samples, ..., classes)."
            )
    return jnp.maximum(p, 0)


def _relative_deviations(p: Probabilities) -> tuple[PerClass, Probabilities]:
    """Returns the mean, and `(p - mean) / mean`. Moments of this ratio do not underflow."""
    p = replicated(p, 0, 1)
    shifted = p - p[:1]  # Exactly zero where the samples are equal.
    mean_shift = shifted.mean(0, keepdims=True)
    mean = p[:1] + mean_shift
    return mean[0], divide(shifted - mean_shift, jnp.where(mean > _MIN_MEAN, mean, 0))


@jax.jit
def class_moments(p: Probabilities) -> tuple[PerClass, PerClass, PerClass, PerClass]:
    """Returns each class's mean, `variance / mean^2`, skewness ratio and exact information term."""
    mean, x = _relative_deviations(p)
    second, third = jnp.mean(x**2, axis=0), jnp.mean(x**3, axis=0)
    second = jnp.where(second < 1e-12, 0, second)
    # (1 + x) log(1 + x) - x cancels near 0, where its series is exact enough, and is 1 at -1.
    closed_form = (1 + x) * jnp.log1p(jnp.where(x > -1, x, 0)) - x
    series = x**2 * (1 / 2 - x / 6 + x**2 / 12 - x**3 / 20)
    terms = jnp.where(jnp.abs(x) < 0.03, series, closed_form)
    information = jnp.where(second > 0, mean * terms.mean(0), 0)
    return mean, second, divide(jnp.abs(third), 3 * second), information


@jax.jit
def pairwise_confusion(p: Probabilities) -> Float[Array, "*batch classes classes"]:
    """Computes `sqrt(C_i C_j) max(0, -corr(p_i, p_j))`, in a form with no 0/0 at zero variance."""
    mean, x = _relative_deviations(replicated(p, -1))
    scaled = x * jnp.sqrt(jnp.maximum(mean, _MIN_MEAN))[None]
    products = jnp.einsum("s...i,s...j->...ij", scaled, scaled, precision="highest")
    return jnp.maximum(-products, 0) / (2 * len(p))


def critical_mask(critical: Critical, shape: tuple[int, ...]) -> Bool[Array, "*batch classes"]:
    """Converts class indices or a class mask to a mask of this shape."""
    chosen, classes = jnp.asarray(critical), shape[-1]
    if chosen.dtype == bool:
        if chosen.shape[-1:] not in ((), (classes,)):
            raise CredalError(f"A critical mask needs {classes} classes; got {chosen.shape}.")
        return jnp.broadcast_to(chosen, shape)
    traced = any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(critical))
    if not chosen.size or not (traced or np.isin(np.asarray(critical), range(classes)).all()):
        raise CredalError(f"critical must name classes from 0 to {classes - 1}; got {critical}.")
    return jnp.broadcast_to(jnp.isin(jnp.arange(classes), chosen.astype(int)), shape)


def checked_labels(name: str, labels: ArrayLike, shape: tuple[int, ...]) -> Int[Array, "*batch"]:
    """Refuses labels that are not a class index for each row of an array of this shape."""
    labels, classes = jnp.asarray(labels), shape[-1]
    valid = labels.shape == shape[:-1] and jnp.issubdtype(labels.dtype, jnp.integer)
    if valid and not isinstance(labels, jax.core.Tracer):
        valid = not ((np.asarray(labels) < 0) | (np.asarray(labels) >= classes)).any()
    if not valid:
        raise CredalError(
            f"{name} must be integers from 0 to {classes - 1}, in the shape {shape[:-1]}."
        )
    return labels.astype(jnp.int32)


@functools.partial(jax.jit, static_argnames="segments")
def segment_means(
    values: PerClass, segment_ids: Int[Array, "*batch"], segments: int
) -> Float[Array, "{segments} classes"]:
    """Averages the rows of each segment. An empty one is NaN, and an id of -1 is left out."""
    rows, ids = replicated(values).reshape(-1, values.shape[-1]), replicated(segment_ids).ravel()
    totals, sizes = (jax.ops.segment_sum(x, ids, segments) for x in (rows, jnp.ones_like(rows)))
    return jnp.where(sizes > 0, divide(totals, sizes), jnp.nan)
