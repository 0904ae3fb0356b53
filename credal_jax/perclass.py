"""Which classes carry the epistemic uncertainty, from samples of any Bayesian classifier.

`samples` are probabilities of shape `(S, ..., K)`, with S >= 2. With `m_k` and `v_k` the mean and
the variance (ddof 0) of class k, its contribution is `C_k = v_k / (2 m_k)`: the second-order term
of mutual information. Where values can be checked, which is outside `jit`, `vmap` and `grad`,
samples that are not probabilities are refused. `where` masks padded classes, and `critical` is a
list of class indices or a mask over the classes.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Integer, Real

from credal_jax._core import moments
from credal_jax._core.arrays import Mask, as_float, divide, replicated
from credal_jax._core.moments import Critical, PerClass, checked_labels, checked_probabilities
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

Samples = Real[ArrayLike, "samples *#batch classes"]
PerInput = Float[Array, "*batch"]

SKEWNESS_THRESHOLD = 0.3


class Decomposition(NamedTuple):
    """The result of `decompose`. All but `mutual_information` end in an axis of classes.

    Attributes:
      contribution: `C_k = v_k / (2 m_k)`. Their sum approximates the mutual information.
      skewness: `rho_k = |m3_k| / (3 m_k v_k)`, where `m3_k` is the third central moment: the size
        of the next Taylor term, relative to `C_k`.
      mutual_information: `H(mean) - mean H`, exactly.
      information: Its exact per-class terms, `mean(p_k log(p_k / m_k))`.
      mean: `m_k`, each class's mean probability over the samples.
      variance: `v_k`, its variance.
    """

    contribution: PerClass
    skewness: PerClass
    mutual_information: PerInput
    information: PerClass
    mean: PerClass
    variance: PerClass

    @property
    def skewed(self) -> Bool[Array, "*batch"]:
        """The paper's flag: whether any class's skewness reaches 0.3, however small its `C_k`."""
        return self.skewness.max(-1) >= SKEWNESS_THRESHOLD

    @property
    def weighted_skewness(self) -> PerInput:
        """`sum_k C_k rho_k / sum_k C_k`, or 0 if the samples do not vary.

        At ddof 0, the sum of `C_k` is at most `1 + weighted_skewness` times the mutual information.
        """
        return divide(jnp.sum(self.contribution * self.skewness, -1), self.contribution.sum(-1))

    @property
    def weighted_skewed(self) -> Bool[Array, "*batch"]:
        """Whether `weighted_skewness` reaches 0.3, so that `information` is the safer guide."""
        return self.weighted_skewness >= SKEWNESS_THRESHOLD


def decompose(samples: Samples, *, where: Mask | None = None, ddof: int = 0) -> Decomposition:
    """Splits epistemic uncertainty by class, as `C_k = v_k / (2 m_k)`.

    `m_k` and `v_k` are the mean and the variance of class k's probability.

    Args:
      samples: Probabilities from at least two posterior draws, of shape (S, ..., K).
      where: A class mask, False for padding.
      ddof: 1 scales `contribution` and `variance` by `S / (S - 1)`, which breaks the bound `C_k <=
        (1 - m_k) / 2`.

    Returns:
      A `Decomposition`. A class whose samples do not vary contributes 0.

    Examples:
      >>> result = decompose(jnp.array([[1.0, 0.0, 0.0], [0.0, 1.0, 0.0]]))
      >>> result.contribution.tolist(), round(float(result.mutual_information), 3)
      ([0.25, 0.25, 0.0], 0.693)
    """
    if ddof not in (0, 1):
        raise CredalError(f"ddof must be 0 or 1; got {ddof}.")
    p = checked_probabilities(samples, where)
    mean, relative_variance, skewness, information = moments.class_moments(p)
    correction = len(p) / (len(p) - ddof)
    return Decomposition(
        contribution=correction * (mean * relative_variance / 2),
        skewness=skewness,
        mutual_information=information.sum(-1),
        information=information,
        mean=mean,
        variance=correction * (mean**2 * relative_variance),
    )


def _keep_critical(values: PerClass, critical: Critical) -> PerClass:
    return jnp.where(moments.critical_mask(critical, values.shape), values, 0)


def critical_max(samples: Samples, critical: Critical, *, where: Mask | None = None) -> PerInput:
    """Computes the largest contribution among the critical classes, `max_k C_k`.

    Args:
      samples: Probabilities from at least two posterior draws, of shape (S, ..., K).
      critical: The critical classes' indices, or a mask over the classes.
      where: A class mask, False for padding.

    Returns:
      The score of each input, of shape (...).

    Examples:
      >>> float(critical_max(jnp.array([[1.0, 0.0, 0.0], [0.0, 1.0, 0.0]]), [1, 2]))
      0.25
    """
    return _keep_critical(decompose(samples, where=where).contribution, critical).max(-1)


def critical_sum(samples: Samples, critical: Critical, *, where: Mask | None = None) -> PerInput:
    """Sums the contributions of the critical classes, `sum_k C_k`.

    Args:
      samples: Probabilities from at least two posterior draws, of shape (S, ..., K).
      critical: The critical classes' indices, or a mask over the classes.
      where: A class mask, False for padding.

    Returns:
      The score of each input, of shape (...).

    Examples:
      >>> float(critical_sum(jnp.array([[1.0, 0.0, 0.0], [0.0, 1.0, 0.0]]), [0, 1]))
      0.5
    """
    return _keep_critical(decompose(samples, where=where).contribution, critical).sum(-1)


def critical_variance(
    samples: Samples, critical: Critical, *, where: Mask | None = None
) -> PerInput:
    """Sums the critical classes' variances, `sum_k v_k`: a baseline that misses rare classes.

    Args:
      samples: Probabilities from at least two posterior draws, of shape (S, ..., K).
      critical: The critical classes' indices, or a mask over the classes.
      where: A class mask, False for padding.

    Returns:
      The score of each input, of shape (...).

    Examples:
      >>> float(critical_variance(jnp.array([[1.0, 0.0], [0.5, 0.5]]), [1]))
      0.0625
    """
    return _keep_critical(decompose(samples, where=where).variance, critical).sum(-1)


def one_vs_all_information(
    samples: Samples, critical: Critical, *, where: Mask | None = None
) -> PerInput:
    """Sums the mutual information of "k or not k" over the critical classes, as a baseline.

    With h the binary entropy, it is `sum_k h(m_k) - mean h(p_k)`.

    Args:
      samples: Probabilities from at least two posterior draws, of shape (S, ..., K).
      critical: The critical classes' indices, or a mask over the classes.
      where: A class mask, False for padding.

    Returns:
      The score of each input in nats, of shape (...).

    Examples:
      >>> round(float(one_vs_all_information(jnp.array([[1.0, 0.0], [0.0, 1.0]]), [1])), 3)
      0.693
    """
    p = checked_probabilities(samples, where)
    *_, information = moments.class_moments(jnp.stack([p, jnp.maximum(1 - p, 0)], axis=-1))
    return _keep_critical(information.sum(-1), critical).sum(-1)


def cbec(
    samples: Samples,
    critical: Critical,
    *,
    weights: Real[ArrayLike, "..."] = 1.0,
    where: Mask | None = None,
) -> PerInput:
    """Computes the cross-boundary epistemic confusion between the safe and the critical classes.

    It is the sum, over safe i and critical j, of `w_ij sqrt(C_i C_j) max(0, -corr(p_i, p_j))`.

    Args:
      samples: Probabilities from at least two posterior draws, of shape (S, ..., K).
      critical: The critical classes' indices, or a mask over the classes.
      weights: `w_ij`: one number, or one for each pair of classes, (K, K).
      where: A class mask, False for padding.

    Returns:
      The score of each input, of shape (...).

    Examples:
      >>> round(float(cbec(jnp.array([[1.0, 0.0, 0.0], [0.0, 1.0, 0.0]]), [1, 2])), 3)
      0.25
    """
    pairs = moments.pairwise_confusion(checked_probabilities(samples, where))
    is_critical = moments.critical_mask(critical, pairs.shape[:-1])
    crossing = jnp.where(~is_critical[..., :, None] & is_critical[..., None, :], pairs, 0)
    return jnp.sum(crossing * jnp.broadcast_to(as_float(weights), pairs.shape), axis=(-2, -1))


def confusion_matrix(
    samples: Samples, *, where: Mask | None = None
) -> Float[Array, "classes classes"]:
    """Averages `sqrt(C_i C_j) max(0, -corr(p_i, p_j))` over the inputs, for all pairs of classes.

    Args:
      samples: Probabilities from at least two posterior draws, of shape (S, ..., K).
      where: A class mask, False for padding.

    Returns:
      The epistemic confusion matrix: symmetric, of shape (K, K), with zeros on its diagonal.

    Examples:
      >>> confusion_matrix(jnp.array([[1.0, 0.0], [0.0, 1.0]])).round(3).tolist()
      [[0.0, 0.25], [0.25, 0.0]]
    """
    pairs = moments.pairwise_confusion(checked_probabilities(samples, where))
    return pairs.mean(tuple(range(pairs.ndim - 2)))


def truncated_sum(samples: Samples, top: int, *, where: Mask | None = None) -> PerInput:
    """Sums `C_k` over the `top` likeliest classes, for when very many rare ones would add up.

    Args:
      samples: Probabilities from at least two posterior draws, of shape (S, ..., K).
      top: How many classes to count for each input.
      where: A class mask, False for padding.

    Returns:
      The score of each input, of shape (...).

    Examples:
      >>> round(float(truncated_sum(jnp.array([[1.0, 0.0], [0.6, 0.4]]), top=1)), 3)
      0.025
    """
    if top < 1:
        raise CredalError(f"top must be at least 1; got {top}.")
    result = decompose(samples, where=where)
    likeliest = jnp.argsort(-replicated(result.mean, -1), axis=-1)[..., :top]
    return jnp.take_along_axis(replicated(result.contribution, -1), likeliest, axis=-1).sum(-1)


def weighted_sum(samples: Samples, *, where: Mask | None = None) -> PerInput:
    """Sums the contributions weighted by the means, `sum_k m_k C_k`: half the total variance.

    Args:
      samples: Probabilities from at least two posterior draws, of shape (S, ..., K).
      where: A class mask, False for padding.

    Returns:
      The score of each input, of shape (...).

    Examples:
      >>> float(weighted_sum(jnp.array([[1.0, 0.0], [0.0, 1.0]])))
      0.25
    """
    return decompose(samples, where=where).variance.sum(-1) / 2


def profiles(
    contribution: Real[ArrayLike, "*batch classes"],
    labels: Integer[ArrayLike, "*batch"],
    *,
    normalise: bool = False,
) -> Float[Array, "classes classes"]:
    """Averages the contributions by true class, `E[C_k | y]`.

    Args:
      contribution: `C_k` from `decompose`, of shape (..., K).
      labels: Each input's true class, as an index.
      normalise: Whether to average `C_k / sum C`, over the inputs whose sum is positive.

    Returns:
      An array of shape (K, K), with a row for each true class; NaN for a class with no inputs.

    Examples:
      >>> profiles(jnp.array([[0.5, 0.0], [0.0, 0.25]]), jnp.array([0, 0]))[0].tolist()
      [0.25, 0.125]
    """
    values = as_float(contribution)
    rows = checked_labels("labels", labels, values.shape)
    if normalise:
        total = values.sum(-1)
        values, rows = divide(values, total[..., None]), jnp.where(total > 0, rows, -1)
    return moments.segment_means(values, rows, values.shape[-1])


def error_signatures(
    contribution: Real[ArrayLike, "*batch classes"],
    labels: Integer[ArrayLike, "*batch"],
    predictions: Integer[ArrayLike, "*batch"],
) -> Float[Array, "classes classes classes"]:
    """Averages the contributions by true and predicted class, `E[C_k | y, prediction]`.

    Args:
      contribution: `C_k` from `decompose`, of shape (..., K).
      labels: Each input's true class, as an index.
      predictions: Each input's predicted class, as an index.

    Returns:
      An array of shape (K, K, K), by true class, predicted class and k; NaN for an unseen pair.

    Examples:
      >>> error_signatures(jnp.array([[0.5, 0.25]]), jnp.array([0]), jnp.array([1]))[0, 1].tolist()
      [0.5, 0.25]
    """
    values = as_float(contribution)
    classes = values.shape[-1]
    pairs = checked_labels("labels", labels, values.shape) * classes
    pairs += checked_labels("predictions", predictions, values.shape)
    return moments.segment_means(values, pairs, classes**2).reshape(classes, classes, classes)
