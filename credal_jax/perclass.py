"""Which classes carry the epistemic uncertainty, from samples of any Bayesian classifier.

`samples` are probabilities of shape `(S, ..., K)`, with S >= 2. With `m_k` and `v_k` the mean and
the variance (ddof 0) of class k, its contribution is `C_k = v_k / (2 m_k)`: the second-order term
of mutual information. Where values can be checked, which is outside `jit`, `vmap` and `grad`,
samples that are not probabilities are refused. `where` masks padded classes, and `critical` is a
list of class indices or a mask over the classes.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int

from credal_jax._masking import as_float, divide, masked
from credal_jax.errors import CredalError

__all__ = [
    "Decomposition",
    "cbec",
    "confusion_matrix",
    "critical_max",
    "critical_sum",
    "critical_variance",
    "decompose",
    "error_signatures",
    "one_vs_all_information",
    "profiles",
    "truncated_sum",
    "weighted_sum",
]

Samples = Float[ArrayLike, "samples *batch classes"]
Critical = Sequence[int] | ArrayLike

_SKEWNESS_LIMIT = 0.3
# Squares of the reciprocal of a smaller mean would overflow in a gradient.
_LEAST_MEAN = 1e-18


class Decomposition(NamedTuple):
    """The result of `decompose`. All but `mutual_information` end in an axis of classes.

    Attributes:
      contribution: `C_k = v_k / (2 m_k)`. Their sum approximates the mutual information.
      skewness: `|m3_k| / (3 m_k v_k)`, where `m3_k` is the third central moment: the size of the
        next term, relative to `C_k`.
      mutual_information: `H(mean) - mean H`, exactly.
      information: Its exact per-class terms, `mean(p_k log(p_k / m_k))`.
      mean: `m_k`, each class's mean probability over the samples.
      variance: `v_k`, its variance.
    """

    contribution: Float[Array, "*batch classes"]
    skewness: Float[Array, "*batch classes"]
    mutual_information: Float[Array, "*batch"]
    information: Float[Array, "*batch classes"]
    mean: Float[Array, "*batch classes"]
    variance: Float[Array, "*batch classes"]

    @property
    def skewed(self) -> Bool[Array, "*batch"]:
        """Whether any class's skewness reaches 0.3, so that `information` is the safer guide."""
        return self.skewness.max(-1) >= _SKEWNESS_LIMIT


def decompose(samples: Samples, *, where: ArrayLike | None = None, ddof: int = 0) -> Decomposition:
    """Splits epistemic uncertainty by class, as `C_k = v_k / (2 m_k)`.

    `m_k` and `v_k` are the mean and variance of class k's probability. A class whose samples do
    not vary gets zeros.

    Args:
      samples: Probabilities from at least two draws, in the shape (S, ..., K).
      where: Which classes are real; the others are padding.
      ddof: 1 scales `contribution` and `variance` by `S / (S - 1)`, which breaks the bound `C_k <=
        (1 - m_k) / 2`.

    >>> result = decompose(jnp.array([[1.0, 0.0, 0.0], [0.0, 1.0, 0.0]]))
    >>> result.contribution.tolist(), round(float(result.mutual_information), 3)
    ([0.25, 0.25, 0.0], 0.693)
    """
    if ddof not in (0, 1):
        raise CredalError(f"ddof must be 0 or 1; got {ddof}.")
    p = _probabilities(samples, where)
    result = _moments(p)
    factor = len(p) / (len(p) - ddof)
    return result._replace(
        contribution=factor * result.contribution, variance=factor * result.variance
    )


def _probabilities(
    samples: Samples, where: ArrayLike | None
) -> Float[Array, "samples *batch classes"]:
    given = jnp.asarray(samples)
    if given.ndim < 2 or len(given) < 2:
        raise CredalError(
            f"samples must have the shape (S, ..., K) with at least two samples; got {given.shape}."
        )
    p, real = masked(given, where)
    if not isinstance(p, jax.core.Tracer) and p.size:
        values = np.asarray(p)
        if not np.isfinite(values).all():
            raise CredalError("samples hold NaN or infinity. Mask padded classes with where=.")
        if values.min() < -1e-6 or values.max() > 1 + 1e-3:
            raise CredalError(
                "samples lie outside [0, 1]. If they are logits, apply softmax first."
            )
        totals = values.sum(-1)[np.asarray(real.any(-1))]
        if np.abs(totals - 1).max(initial=0) > (1e-3 if given.dtype.itemsize >= 4 else 2e-2):
            raise CredalError(
                f"samples must sum to 1 over the last axis; one sums to "
                f"{totals[np.abs(totals - 1).argmax()]:.4g}. The shape is (samples, ..., classes)."
            )
    return jnp.maximum(p, 0)


def _relative(
    p: Array,
) -> tuple[Float[Array, "*batch classes"], Float[Array, "samples *batch classes"]]:
    """The mean, and `(p - mean) / mean`. Moments of this ratio do not underflow."""
    shifted = p - p[:1]  # Exactly zero where the samples are equal.
    centre = shifted.mean(0, keepdims=True)
    mean = p[:1] + centre
    return mean[0], divide(shifted - centre, jnp.where(mean > _LEAST_MEAN, mean, 0))


@jax.jit
def _moments(p: Float[Array, "samples *batch classes"]) -> Decomposition:
    mean, x = _relative(p)
    second, third = jnp.mean(x**2, axis=0), jnp.mean(x**3, axis=0)
    second = jnp.where(second < 1e-12, 0, second)
    # (1 + x) log(1 + x) - x cancels near 0, where its series is exact enough, and is 1 at -1.
    closed = (1 + x) * jnp.log1p(jnp.where(x > -1, x, 0)) - x
    series = x**2 * (1 / 2 - x / 6 + x**2 / 12 - x**3 / 20)
    terms = jnp.where(jnp.abs(x) < 0.03, series, closed)
    information = jnp.where(second > 0, mean * terms.mean(0), 0)
    skewness = divide(jnp.abs(third), 3 * second)
    return Decomposition(
        mean * second / 2, skewness, information.sum(-1), information, mean, mean**2 * second
    )


def _class_mask(critical: Critical, values: Array) -> Bool[Array, "*batch classes"]:
    chosen, count = jnp.asarray(critical), values.shape[-1]
    if chosen.dtype == bool:
        return jnp.broadcast_to(chosen, values.shape)
    known = not isinstance(critical, jax.core.Tracer) and not isinstance(chosen, jax.core.Tracer)
    if not chosen.size or (known and not set(np.ravel(chosen).tolist()) <= set(range(count))):
        raise CredalError(f"critical must name classes from 0 to {count - 1}; got {critical}.")
    return jnp.broadcast_to(jnp.isin(jnp.arange(count), chosen), values.shape)


def _of_critical(values: Array, critical: Critical) -> Float[Array, "*batch classes"]:
    return jnp.where(_class_mask(critical, values), values, 0)


def critical_max(
    samples: Samples, critical: Critical, *, where: ArrayLike | None = None
) -> Float[Array, "*batch"]:
    """The largest contribution `C_k` (see `decompose`) among the critical classes.

    Args:
      samples: Probabilities from at least two draws, in the shape (S, ..., K).
      critical: The critical classes' indices, or a mask over the classes.
      where: Which classes are real; the others are padding.

    >>> float(critical_max(jnp.array([[1.0, 0.0, 0.0], [0.0, 1.0, 0.0]]), [1, 2]))
    0.25
    """
    return _of_critical(decompose(samples, where=where).contribution, critical).max(-1)


def critical_sum(
    samples: Samples, critical: Critical, *, where: ArrayLike | None = None
) -> Float[Array, "*batch"]:
    """The sum of the contributions `C_k` (see `decompose`) over the critical classes.

    Args:
      samples: Probabilities from at least two draws, in the shape (S, ..., K).
      critical: The critical classes' indices, or a mask over the classes.
      where: Which classes are real; the others are padding.
    """
    return _of_critical(decompose(samples, where=where).contribution, critical).sum(-1)


def critical_variance(
    samples: Samples, critical: Critical, *, where: ArrayLike | None = None
) -> Float[Array, "*batch"]:
    """A baseline: the critical classes' summed variance, which vanishes for a rare class.

    Args:
      samples: Probabilities from at least two draws, in the shape (S, ..., K).
      critical: The critical classes' indices, or a mask over the classes.
      where: Which classes are real; the others are padding.
    """
    return _of_critical(decompose(samples, where=where).variance, critical).sum(-1)


def one_vs_all_information(
    samples: Samples, critical: Critical, *, where: ArrayLike | None = None
) -> Float[Array, "*batch"]:
    """A baseline: the sum over the critical classes of the mutual information of "k or not k".

    Args:
      samples: Probabilities from at least two draws, in the shape (S, ..., K).
      critical: The critical classes' indices, or a mask over the classes.
      where: Which classes are real; the others are padding.
    """
    p = _probabilities(samples, where)
    binary = _moments(jnp.stack([p, jnp.maximum(1 - p, 0)], axis=-1))
    return _of_critical(binary.mutual_information, critical).sum(-1)


def _trade_offs(p: Array) -> Float[Array, "*batch classes classes"]:
    """`sqrt(C_i C_j) max(0, -corr(p_i, p_j))`, in a form with no 0/0 at zero variance."""
    mean, x = _relative(p)
    scaled = x * jnp.sqrt(jnp.maximum(mean, _LEAST_MEAN))[None]
    products = jnp.einsum("s...i,s...j->...ij", scaled, scaled, precision="highest")
    return jnp.maximum(-products, 0) / (2 * len(p))


def cbec(
    samples: Samples,
    critical: Critical,
    *,
    weights: Float[ArrayLike, "classes classes"] = 1.0,
    where: ArrayLike | None = None,
) -> Float[Array, "*batch"]:
    """Cross-boundary epistemic confusion: doubt that moves between a safe and a critical class.

    It is the sum, over safe i and critical j, of `w_ij sqrt(C_i C_j) max(0, -corr(p_i, p_j))`.

    Args:
      samples: Probabilities from at least two draws, in the shape (S, ..., K).
      critical: The critical classes' indices, or a mask over the classes.
      weights: `w_ij`: one number, or one for each pair of classes, (K, K).
      where: Which classes are real; the others are padding.

    >>> round(float(cbec(jnp.array([[1.0, 0.0, 0.0], [0.0, 1.0, 0.0]]), [1, 2])), 3)
    0.25
    """
    p = _probabilities(samples, where)
    mask, pairs = _class_mask(critical, p[0]), _trade_offs(p)
    crossing = ~mask[..., :, None] & mask[..., None, :]
    return jnp.sum(
        pairs * crossing * jnp.broadcast_to(as_float(weights), pairs.shape), axis=(-2, -1)
    )


def confusion_matrix(
    samples: Samples, *, where: ArrayLike | None = None
) -> Float[Array, "classes classes"]:
    """The term of `cbec` for every pair of classes, averaged over the inputs.

    Args:
      samples: Probabilities from at least two draws, in the shape (S, ..., K).
      where: Which classes are real; the others are padding.
    """
    pairs = _trade_offs(_probabilities(samples, where))
    return pairs.reshape(-1, *pairs.shape[-2:]).mean(0)


def truncated_sum(
    samples: Samples, top: int, *, where: ArrayLike | None = None
) -> Float[Array, "*batch"]:
    """The sum of `C_k` over the `top` likeliest classes, for when very many rare ones add up.

    Args:
      samples: Probabilities from at least two draws, in the shape (S, ..., K).
      top: How many classes to count for each input.
      where: Which classes are real; the others are padding.
    """
    if top < 1:
        raise CredalError(f"top must be at least 1; got {top}.")
    result = decompose(samples, where=where)
    likeliest = jnp.argsort(-result.mean, axis=-1)[..., :top]
    return jnp.take_along_axis(result.contribution, likeliest, axis=-1).sum(-1)


def weighted_sum(samples: Samples, *, where: ArrayLike | None = None) -> Float[Array, "*batch"]:
    """The sum of the contributions `C_k`, each times its class's mean: half the total variance.

    Args:
      samples: Probabilities from at least two draws, in the shape (S, ..., K).
      where: Which classes are real; the others are padding.
    """
    return decompose(samples, where=where).variance.sum(-1) / 2


def profiles(
    contribution: Float[ArrayLike, "*batch classes"],
    labels: Int[ArrayLike, "*batch"],
    *,
    normalise: bool = False,
) -> Float[Array, "true_classes classes"]:
    """Row y is the mean `C_k` of the inputs whose true class is y; NaN if there are none.

    Args:
      contribution: `C_k` from `decompose`, in the shape (..., K).
      labels: Each input's true class, as an index.
      normalise: Takes the mean of `C_k / sum C`, over the inputs that have any doubt.

    >>> profiles(jnp.array([[0.5, 0.0], [0.0, 0.25]]), jnp.array([0, 0]))[0].tolist()
    [0.25, 0.125]
    """
    values = as_float(contribution)
    cells = _class_indices(labels, values)
    if normalise:
        total = values.sum(-1, keepdims=True)
        values, cells = divide(values, total), jnp.where(total[..., 0] > 0, cells, -1)
    return _cell_means(values, cells, values.shape[-1])


def error_signatures(
    contribution: Float[ArrayLike, "*batch classes"],
    labels: Int[ArrayLike, "*batch"],
    predictions: Int[ArrayLike, "*batch"],
) -> Float[Array, "true_classes predicted_classes classes"]:
    """The mean `C_k` for each pair of a true and a predicted class; NaN for a pair never seen.

    Args:
      contribution: `C_k` from `decompose`, in the shape (..., K).
      labels: Each input's true class, as an index.
      predictions: Each input's predicted class.
    """
    values = as_float(contribution)
    count = values.shape[-1]
    cells = _class_indices(labels, values) * count + _class_indices(predictions, values)
    return _cell_means(values, cells, count**2).reshape(count, count, count)


def _class_indices(labels: ArrayLike, values: Array) -> Int[Array, "*batch"]:
    labels, count = jnp.asarray(labels), values.shape[-1]
    sound = labels.shape == values.shape[:-1] and jnp.issubdtype(labels.dtype, jnp.integer)
    if not sound or (
        not isinstance(labels, jax.core.Tracer) and ((labels < 0) | (labels >= count)).any()
    ):
        raise CredalError(
            f"Expected classes from 0 to {count - 1} in the shape {values.shape[:-1]}."
        )
    return labels.astype(jnp.int32)


def _cell_means(values: Array, cells: Array, count: int) -> Float[Array, "cells classes"]:
    flat = values.reshape(-1, values.shape[-1])
    totals, sizes = (
        jax.ops.segment_sum(x, cells.ravel(), count) for x in (flat, jnp.ones_like(flat))
    )
    return jnp.where(sizes > 0, divide(totals, sizes), jnp.nan)
