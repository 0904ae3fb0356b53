"""The losses of a Credal Concept Bottleneck Model (Mukherjee et al., 2026), and their reductions.

A loss takes any leading batch shape and returns one value per example. Leading axes broadcast, and
the class axis does not. `where` masks padded classes. An example with no votes has a loss of zero.
"""

import functools
from collections.abc import Hashable
from typing import Literal

import jax
import jax.numpy as jnp
from jax.scipy.special import betaln
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Real

from credal_jax._core.arrays import (
    Mask,
    as_float,
    centre,
    check_broadcast,
    check_last_axis,
    check_votes,
    divide,
    log_softmax,
    masked,
    masked_logits,
    replicated,
    safe_sqrt,
    softmax,
)
from credal_jax._core.geometry import (
    SIGMA_RANGE,
    Ellipsoid,
    each_ellipsoid,
    farthest_point,
    matmul,
    target_width,
)
from credal_jax.ellipsoid import HalfAxes, Logits, ScaleTril, log_volume
from credal_jax.errors import CredalError
from credal_jax.votes import Votes, majority, vote_shares

__all__ = [
    "aleatoric_loss",
    "area_under_risk_coverage",
    "concept_loss",
    "decorrelation_loss",
    "dirichlet_multinomial_loss",
    "epistemic_loss",
    "error_loss",
    "hausdorff_kl",
    "masked_mean",
    "orthogonality_loss",
    "task_loss",
]


def masked_mean(
    values: ArrayLike, *, where: Mask | None = None, axis_name: Hashable | None = None
) -> Float[Array, ""]:
    """Averages the unmasked values, `sum(where * values) / sum(where)`.

    Args:
      values: Any array, such as a loss for each example. Masked entries may be NaN.
      where: Which values count.
      axis_name: The device axis of `pmap` or `shard_map`, over which both sums then run. The
        `pmean` of the gradients is then the single-device gradient, however uneven the masks.

    Returns:
      The mean, or 0 if no value counts.

    Examples:
      >>> float(masked_mean(jnp.array([1.0, 3.0, jnp.nan]), where=jnp.array([True, True, False])))
      2.0
    """
    check_broadcast(values=values, where=where)
    kept, mask = masked(values, where)
    sums = kept.sum(), mask.sum()
    return divide(*(sums if axis_name is None else jax.lax.psum(sums, axis_name)))


def concept_loss(
    logits: Logits, votes: Votes, *, where: Mask | None = None, hard: bool = False
) -> Float[Array, "*batch"]:
    """Computes the cross-entropy against the vote shares q, `-sum_k q_k log softmax(logits)_k`.

    The true probabilities minimise its expectation. A logit of `-inf` rules its class out: that
    costs nothing if the class has no votes, and makes the loss infinite if it has.

    Args:
      logits: Unnormalised log-probabilities, of shape (..., K).
      votes: A count for each class, of shape (..., K); not integer labels.
      where: A class mask, False for padding.
      hard: Whether q is the one-hot majority label, in which case a tie has a loss of 0.

    Returns:
      The loss of each example, of shape (...).

    Examples:
      >>> round(float(concept_loss(jnp.array([1.0, 0.0, -1.0]), jnp.array([3.0, 2.0, 0.0]))), 3)
      0.808
    """
    check_votes(votes, where, logits=logits)
    target = (majority if hard else vote_shares)(votes, where=where)
    logits, mask = masked(logits, target.any(-1, keepdims=True))
    target, _ = masked(target, mask)
    loss = -jnp.sum(target * log_softmax(logits, where), axis=-1)
    return loss + jnp.where((jnp.isneginf(logits) & (target > 0)).any(-1), jnp.inf, 0)


def task_loss(
    logits: Logits, votes: Votes, *, where: Mask | None = None, hard: bool = False
) -> Float[Array, "*batch"]:
    """Computes the task label's cross-entropy, `-sum_k q_k log softmax(logits)_k`.

    It is the same function as `concept_loss`.

    Args:
      logits: Unnormalised log-probabilities, of shape (..., K).
      votes: A count for each class, of shape (..., K), whose shares are q; not integer labels.
      where: A class mask, False for padding.
      hard: Whether q is the one-hot majority label, in which case a tie has a loss of 0.

    Returns:
      The loss of each example, of shape (...).

    Examples:
      >>> round(float(task_loss(jnp.array([1.0, 0, -1]), jnp.array([3.0, 2, 0]), hard=True)), 3)
      0.408
    """
    return concept_loss(logits, votes, where=where, hard=hard)


def dirichlet_multinomial_loss(
    concentration: Real[ArrayLike, "*#batch classes"], votes: Votes, *, where: Mask | None = None
) -> Float[Array, "*batch"]:
    """Computes the negative log-likelihood of the votes under a Dirichlet-multinomial.

    With counts `n_k` that sum to n, concentrations `a_k` that sum to a, and the beta function B,
    the likelihood is `n B(a, n) / prod_k n_k B(a_k, n_k)`, over the classes that have votes. Unlike
    cross-entropy against the shares, it gives more weight to an item with more votes.

    Args:
      concentration: The Dirichlet's positive parameters, of shape (..., K).
      votes: A count for each class, of shape (..., K).
      where: A class mask, False for padding.

    Returns:
      The loss of each example, of shape (...).

    Examples:
      >>> round(float(dirichlet_multinomial_loss(jnp.ones(2), jnp.array([3, 1]))), 3)  # log 5
      1.609
    """
    check_votes(votes, where, concentration=concentration)
    counts, class_mask = masked(votes, where)
    alpha, class_mask = masked(concentration, class_mask & counts.any(-1, keepdims=True))
    counts, _ = masked(counts, class_mask)

    def log_term(a: Float[Array, "*shape"], n: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        # A difference of log-gamma functions would cancel at large concentrations.
        a, safe_n = jnp.where(n > 0, a, 1), jnp.where(n > 0, n, 1)
        return jnp.where(n > 0, jnp.log(safe_n) + betaln(a, safe_n), 0)

    return log_term(alpha, counts).sum(-1) - log_term(alpha.sum(-1), counts.sum(-1))


def aleatoric_loss(
    predicted: Real[ArrayLike, "*#batch"],
    entropy: Real[ArrayLike, "*#batch"],
    *,
    where: Mask | None = None,
) -> Float[Array, "*batch"]:
    """Computes the squared error of a predicted entropy, `(predicted - entropy)^2`.

    This is Eq. 9 of Mukherjee et al. (2026).

    Args:
      predicted: The aleatoric score of each example.
      entropy: The entropy of its votes, in nats.
      where: Which examples count. Mask those that have fewer than two votes.

    Returns:
      The loss of each example, with 0 where it is masked.

    Examples:
      >>> round(float(aleatoric_loss(0.4, 0.673012)), 4)
      0.0745
    """
    check_broadcast(predicted=predicted, entropy=entropy, where=where)
    predicted, entropy = jnp.broadcast_arrays(as_float(predicted), as_float(entropy))
    return masked(predicted - entropy, where)[0] ** 2


@functools.partial(jax.jit, static_argnames="method")
def hausdorff_kl(
    mu: Logits,
    sigma: HalfAxes | None = None,
    *,
    scale_tril: ScaleTril | None = None,
    prior_scale: ArrayLike = 1.0,
    method: Literal["exact", "box"] = "exact",
    where: Mask | None = None,
) -> Float[Array, "*batch"]:
    """Computes the largest `KL(N(m, Sigma) || N(0, s^2 I))` over the points m of an ellipsoid.

    It is `((M + tr Sigma) / s^2 - K - logdet Sigma + 2 K log s) / 2`, where M is the largest
    `|m|^2`. `mu` is not centred, and has no stop-gradient. A class whose logit is `-inf` counts as
    padding. With `"exact"`, second derivatives are not valid.

    Args:
      mu: The ellipsoid's centre, in logits of shape (..., K).
      sigma: Its half-axes, for a diagonal covariance.
      scale_tril: In place of `sigma`, the Cholesky factor of its covariance, (..., K, K).
      prior_scale: The prior's standard deviation s.
      method: `"exact"`, or `"box"` for the upper bound at a corner of the bounding box (Proposition
        D.1 of Mukherjee et al., 2026).
      where: A class mask, False for padding.

    Returns:
      The divergence of each example, of shape (...).

    Examples:
      >>> mu, sigma = jnp.array([1.0, -2.0, 0.5]), jnp.array([0.5, 0.3, 1.0])
      >>> [round(float(hausdorff_kl(mu, sigma, method=m)), 3) for m in ("exact", "box")]
      [4.912, 5.962]
    """
    if method not in ("exact", "box"):
        raise CredalError(f"method must be 'exact' or 'box'; got {method!r}.")

    def moments(ellipsoid: Ellipsoid) -> tuple[Float[Array, ""], Bool[Array, " classes"]]:
        if method == "exact":
            farthest = farthest_point(ellipsoid)
        else:
            farthest = jnp.abs(ellipsoid.mu) + safe_sqrt(ellipsoid.variances)
        return jnp.sum(farthest**2 + ellipsoid.variances), ellipsoid.class_mask

    check_last_axis("classes", where, mu=mu)
    _, support = masked_logits(mu, where)
    second_moment, support = each_ellipsoid(moments, mu, sigma, scale_tril, support)
    check_broadcast(prior_scale=prior_scale, **{"the batch": second_moment})
    volume = log_volume(sigma, scale_tril=scale_tril, where=support)
    prior, classes = as_float(prior_scale), as_float(support.sum(-1))
    return (second_moment / prior**2 + classes * (2 * jnp.log(prior) - 1) - volume) / 2


def error_loss(
    mu: Logits,
    sigma: HalfAxes | None,
    votes: Votes,
    *,
    scale_tril: ScaleTril | None = None,
    sigma_range: tuple[float, float] = SIGMA_RANGE,
    where: Mask | None = None,
) -> Float[Array, "*batch"]:
    """Computes the mean squared difference between each class's half-width and its scaled error.

    This is Eq. 10 of Mukherjee et al. (2026): `mean_k (sigma_k - phi(|p_k - y_k|))^2`, where p is
    `softmax(mu)`, y is the majority label, and phi maps [0, 1] onto `sigma_range`. No gradient
    reaches `mu`.

    Args:
      mu: The ellipsoid's centre, in logits of shape (..., K).
      sigma: Its half-axes, or None with `scale_tril`.
      votes: A count for each class, of shape (..., K).
      scale_tril: The Cholesky factor of its covariance, whose row norms are the half-widths.
      sigma_range: The target half-widths for errors of 0 and of 1.
      where: A class mask, False for padding.

    Returns:
      The loss of each example, of shape (...), with 0 for a tie.

    Examples:
      >>> mu, sigma = jnp.array([1.0, 0.0, -1.0]), jnp.array([0.5, 0.3, 1.0])
      >>> round(float(error_loss(mu, sigma, jnp.array([3.0, 2.0, 0.0]))), 3)
      0.228
    """
    check_votes(votes, where, mu=mu)
    label = majority(votes, where=where)
    _, class_mask = masked(mu, masked(label, where)[1] & label.any(-1, keepdims=True))
    label, _ = masked(label, class_mask)
    error = jnp.abs(softmax(jax.lax.stop_gradient(as_float(mu)), class_mask) - label)
    widths = each_ellipsoid(lambda e: safe_sqrt(e.variances), label, sigma, scale_tril, class_mask)
    widths, targets = jnp.broadcast_arrays(widths, target_width(error, sigma_range))
    residuals, class_mask = masked(widths - targets, class_mask)
    return divide(jnp.sum(residuals**2, axis=-1), class_mask.sum(-1))


def epistemic_loss(
    mu: Logits,
    sigma: HalfAxes | None,
    votes: Votes,
    *,
    scale_tril: ScaleTril | None = None,
    beta: ArrayLike = 0.001,
    prior_scale: ArrayLike = 1.0,
    method: Literal["exact", "box"] = "exact",
    where: Mask | None = None,
) -> Float[Array, "*batch"]:
    """Computes the loss that trains an ellipsoid's size, `error_loss + beta * hausdorff_kl`.

    `mu` is centred over the classes, and no gradient reaches it.

    Args:
      mu: The ellipsoid's centre, in logits of shape (..., K).
      sigma: Its half-axes, or None with `scale_tril`.
      votes: A count for each class, of shape (..., K).
      scale_tril: The Cholesky factor of its covariance, whose row norms are the half-widths.
      beta: The weight of the KL divergence.
      prior_scale: As in `hausdorff_kl`.
      method: As in `hausdorff_kl`.
      where: A class mask, False for padding.

    Returns:
      The loss of each example, of shape (...).

    Examples:
      >>> mu, sigma = jnp.array([1.0, 0.0, -1.0]), jnp.array([0.5, 0.3, 1.0])
      >>> round(float(epistemic_loss(mu, sigma, jnp.array([3.0, 2.0, 0.0]), beta=0.1)), 3)
      0.592
    """
    error = error_loss(mu, sigma, votes, scale_tril=scale_tril, where=where)
    check_broadcast(beta=beta, **{"the batch": error})
    counts, class_mask = masked(votes, where)
    mu, support = masked_logits(mu, class_mask & counts.any(-1, keepdims=True))
    mu = centre(jax.lax.stop_gradient(mu), support)
    divergence = hausdorff_kl(
        mu, sigma, scale_tril=scale_tril, prior_scale=prior_scale, method=method, where=support
    )
    return error + as_float(beta) * divergence


def orthogonality_loss(
    first: Real[ArrayLike, "*#batch rows width"],
    second: Real[ArrayLike, "*#batch other_rows width"],
    *,
    orthonormal: bool = False,
) -> Float[Array, "*batch"]:
    """Computes `|A B^T|^2`, which is zero when two projections read orthogonal subspaces.

    The published `|A^T B|^2` is the same for all subspaces, so it only shrinks the weights.

    Args:
      first: The matrix A, with a row for each output.
      second: The matrix B, with as many columns as A.
      orthonormal: Whether to add `|W W^T - I|^2` for each, which keeps trained projections from 0.

    Returns:
      The squared Frobenius norm, for each pair of matrices.

    Examples:
      >>> float(orthogonality_loss(jnp.array([[1.0, 0.0]]), jnp.array([[0.5, 2.0]])))
      0.25
    """
    a, b = replicated(as_float(first), -2), replicated(as_float(second), -2)
    terms = [matmul(a, b.mT)]
    if orthonormal:
        terms += [
            jnp.subtract(*jnp.broadcast_arrays(matmul(w, w.mT), jnp.eye(w.shape[-2])))
            for w in (a, b)
        ]
    return sum((jnp.sum(term**2, axis=(-2, -1)) for term in terms), jnp.zeros(()))


def decorrelation_loss(
    epistemic: Real[ArrayLike, "*#batch items"],
    aleatoric: Real[ArrayLike, "*#batch items"],
    *,
    where: Mask | None = None,
) -> Float[Array, "*batch"]:
    """Computes the squared Pearson correlation of two scores, `cov(e, a)^2 / (var(e) var(a))`.

    Its gradient reaches both scores, so it couples the parameter groups that give them.

    Args:
      epistemic: The scores e, with the items on the last axis.
      aleatoric: The scores a, for the same items.
      where: Which items count.

    Returns:
      The squared correlations, of shape (...), with 0 for fewer than three items.

    Examples:
      >>> round(float(decorrelation_loss(jnp.array([1.0, 2, 3, 4]), jnp.array([1.0, 3, 2, 5]))), 3)
      0.691
    """
    check_last_axis("items", where, epistemic=epistemic, aleatoric=aleatoric)
    _, mask = masked(aleatoric, masked(epistemic, where)[1])
    e, a, count = centre(epistemic, mask), centre(aleatoric, mask), mask.sum(-1)
    covariance, var_e, var_a = (divide(jnp.sum(x, axis=-1), count) for x in (e * a, e * e, a * a))
    return jnp.where(count < 3, 0, covariance**2 / (var_e * var_a + 1e-12))


@jax.jit
def area_under_risk_coverage(
    scores: Real[ArrayLike, "*#batch items"],
    errors: Real[ArrayLike, "*#batch items"] | Bool[ArrayLike, "*#batch items"],
    *,
    where: Mask | None = None,
) -> Float[Array, "*batch"]:
    """Computes the area under the risk-coverage curve (AURC) of an uncertainty score.

    It is the mean, over k from 1 to N, of the mean error among the k lowest scores. Tied scores
    give the expectation over their orders. Lower is better.

    Args:
      scores: Each item's uncertainty, on the last axis. The highest are rejected first.
      errors: Whether each item's prediction is wrong, or any finite loss.
      where: Which items count.

    Returns:
      The areas, of shape (...): 0 if no item counts, and NaN if a score is NaN.

    Examples:
      >>> scores, wrong = jnp.array([0.1, 0.2, 0.7, 0.9]), jnp.array([False, False, True, True])
      >>> round(float(area_under_risk_coverage(scores, wrong)), 3)  # (0 + 0 + 1/3 + 2/4) / 4
      0.208
    """
    check_last_axis("items", where, scores=scores, errors=errors)
    errors, mask = masked(errors, masked(scores, where)[1])
    scores, _ = masked(scores, mask)
    if not mask.ndim:
        raise CredalError("scores need a last axis of items; got a scalar.")
    axis, items = mask.ndim - 1, mask.shape[-1]
    columns = tuple(replicated(x, -1) for x in (~mask, jax.lax.stop_gradient(scores), errors))
    ignored, ranked, errors = jax.lax.sort(columns, num_keys=2)
    # The cumulative error is linear from the first to the last of each run of tied scores.
    rank = jnp.broadcast_to(jnp.arange(items), ranked.shape)
    changes = (ranked != jnp.roll(ranked, 1, axis)) | (ignored != jnp.roll(ignored, 1, axis))
    first = jax.lax.cummax(jnp.where(changes, rank, 0), axis)
    ends = jnp.where(jnp.roll(changes, -1, axis), rank, items - 1)
    last = jax.lax.cummin(ends, axis, reverse=True)
    cumulative = jnp.cumsum(errors, axis)
    before = jnp.take_along_axis(cumulative - errors, first, axis)
    after = jnp.take_along_axis(cumulative, last, axis)
    risk = divide(before + (after - before) * divide(rank - first + 1, last - first + 1), rank + 1)
    area = divide(jnp.where(ignored, 0, risk).sum(-1), mask.sum(-1))
    return jnp.where(jnp.isnan(scores).any(-1), jnp.nan, area)
