"""The losses of a Credal Concept Bottleneck Model (Mukherjee et al., 2026).

They take any leading batch shape and return one value per example; `masked_mean` reduces them.
`where` masks padded classes. A row with no votes has a loss of zero.
"""

import functools
from typing import Literal

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from credal_jax._geometry import (
    SIGMA_RANGE,
    Ellipsoid,
    each_ellipsoid,
    farthest_point,
    product,
    target_width,
)
from credal_jax._masking import as_float, centre, divide, log_softmax, masked, root, softmax
from credal_jax.ellipsoid import log_volume
from credal_jax.votes import majority, vote_shares

__all__ = [
    "aleatoric_loss",
    "concept_loss",
    "decorrelation_loss",
    "epistemic_loss",
    "error_loss",
    "hausdorff_kl",
    "masked_mean",
    "orthogonality_loss",
    "task_loss",
]


def masked_mean(values: ArrayLike, *, where: ArrayLike | None = None) -> Float[Array, ""]:
    """The mean of the values at which `where` holds; 0 if there are none.

    >>> float(masked_mean(jnp.array([1.0, 3.0, jnp.nan]), where=jnp.array([True, True, False])))
    2.0
    """
    kept, mask = masked(values, where)
    return divide(kept.sum(), mask.sum())


def concept_loss(
    logits: Float[ArrayLike, "*batch classes"],
    votes: Float[ArrayLike, "*batch classes"],
    *,
    where: ArrayLike | None = None,
    hard: bool = False,
) -> Float[Array, "*batch"]:
    """Cross-entropy against the vote shares, which the true probabilities minimise.

    Args:
      logits: In the shape (..., K).
      votes: A count for each class. A row with none has a loss of 0.
      where: Which classes are real; the others are padding.
      hard: Whether the target is the majority, in which case a tied row has a loss of 0.

    >>> round(float(concept_loss(jnp.array([1.0, 0.0, -1.0]), jnp.array([3.0, 2.0, 0.0]))), 3)
    0.808
    """
    target = (majority if hard else vote_shares)(votes, where=where)
    logits, _ = masked(logits, target.any(-1, keepdims=True))
    return -jnp.sum(target * log_softmax(logits, where), axis=-1)


def task_loss(
    logits: Float[ArrayLike, "*batch classes"],
    votes: Float[ArrayLike, "*batch classes"],
    *,
    where: ArrayLike | None = None,
    hard: bool = False,
) -> Float[Array, "*batch"]:
    """Cross-entropy of the task label against its vote shares; the same as `concept_loss`.

    Args:
      logits: In the shape (..., K).
      votes: A count for each class. A row with none has a loss of 0.
      where: Which classes are real; the others are padding.
      hard: Whether the target is the majority, in which case a tied row has a loss of 0.

    >>> round(float(task_loss(jnp.array([1.0, 0, -1]), jnp.array([3.0, 2, 0]), hard=True)), 3)
    0.408
    """
    return concept_loss(logits, votes, where=where, hard=hard)


def aleatoric_loss(
    predicted: Float[ArrayLike, "*batch"],
    entropy: Float[ArrayLike, "*batch"],
    *,
    where: ArrayLike | None = None,
) -> Float[Array, "*batch"]:
    """`(predicted - entropy)^2`, with the votes' entropy in nats as the target.

    This is Eq. 9 of Mukherjee et al. (2026). There is no class axis, so `where` masks examples.
    Mask those with fewer than two votes.

    >>> round(float(aleatoric_loss(0.4, 0.673012)), 4)
    0.0745
    """
    return masked(as_float(predicted) - as_float(entropy), where)[0] ** 2


@functools.partial(jax.jit, static_argnames="method")
def hausdorff_kl(
    mu: Float[ArrayLike, "*batch classes"],
    sigma: ArrayLike | None = None,
    *,
    scale_tril: ArrayLike | None = None,
    prior_scale: ArrayLike = 1.0,
    method: Literal["exact", "box"] = "exact",
    where: ArrayLike | None = None,
) -> Float[Array, "*batch"]:
    """The largest `KL(N(m, Sigma) || N(0, s^2 I))` over the points m of the ellipsoid.

    It is `((M + tr Sigma) / s^2 - K - logdet Sigma + 2 K log s) / 2`, where M is the largest
    `|m|^2`. `mu` is neither centred nor cut off from the gradient. With `"exact"`, second
    derivatives are not valid.

    Args:
      mu: The ellipsoid's centre, in logits of shape (..., K).
      sigma: Its half-axes, if they lie along the classes.
      scale_tril: In place of `sigma`, a lower-triangular factor of its covariance, (..., K, K).
      prior_scale: The prior's standard deviation s.
      method: `"exact"`, or `"box"` for the upper bound at a corner of the bounding box (Proposition
        D.1 of Mukherjee et al., 2026).
      where: Which classes are real; the others are padding.

    >>> mu, sigma = jnp.array([1.0, -2.0, 0.5]), jnp.array([0.5, 0.3, 1.0])
    >>> [round(float(hausdorff_kl(mu, sigma, method=m)), 3) for m in ("exact", "box")]
    [4.912, 5.962]
    """
    if method not in ("exact", "box"):
        raise ValueError(f"method must be 'exact' or 'box'; got {method!r}.")

    def moments(ellipsoid: Ellipsoid) -> tuple[Array, Array]:
        if method == "exact":
            far = farthest_point(ellipsoid)
        else:
            far = jnp.abs(ellipsoid.mu) + root(ellipsoid.variances)
        return jnp.sum(far**2 + ellipsoid.variances), ellipsoid.real

    energy, real = each_ellipsoid(moments, mu, sigma, scale_tril, where)
    volume = log_volume(sigma, scale_tril=scale_tril, where=real)
    prior = as_float(prior_scale)
    return (energy / prior**2 + real.sum(-1) * (2 * jnp.log(prior) - 1) - volume) / 2


def error_loss(
    mu: Float[ArrayLike, "*batch classes"],
    sigma: ArrayLike | None,
    votes: Float[ArrayLike, "*batch classes"],
    *,
    scale_tril: ArrayLike | None = None,
    sigma_range: tuple[float, float] = SIGMA_RANGE,
    where: ArrayLike | None = None,
) -> Float[Array, "*batch"]:
    """The mean squared gap between each class's half-width and its scaled error.

    This is Eq. 10 of Mukherjee et al. (2026). The error is `|softmax(mu) - majority|`, and no
    gradient reaches `mu`. A row with a tie or no votes has a loss of 0.

    Args:
      mu: The ellipsoid's centre, in logits of shape (..., K).
      sigma: Its half-axes, or None with `scale_tril`.
      votes: A count for each class.
      scale_tril: A lower-triangular factor of its covariance, whose row norms are the half-widths.
      sigma_range: The half-widths that errors of 0 and of 1 ask for.
      where: Which classes are real; the others are padding.

    >>> mu, sigma = jnp.array([1.0, 0.0, -1.0]), jnp.array([0.5, 0.3, 1.0])
    >>> round(float(error_loss(mu, sigma, jnp.array([3.0, 2.0, 0.0]))), 3)
    0.228
    """
    truth = majority(votes, where=where)
    _, real = masked(truth, where)
    real &= truth.any(-1, keepdims=True)
    error = jnp.abs(softmax(jax.lax.stop_gradient(mu), real) - truth)
    widths = each_ellipsoid(lambda e: root(e.variances), truth, sigma, scale_tril, real)
    miss, _ = masked(widths - target_width(error, sigma_range), real)
    return divide(jnp.sum(miss**2, axis=-1), real.sum(-1))


def epistemic_loss(
    mu: Float[ArrayLike, "*batch classes"],
    sigma: ArrayLike | None,
    votes: Float[ArrayLike, "*batch classes"],
    *,
    scale_tril: ArrayLike | None = None,
    beta: ArrayLike = 0.001,
    prior_scale: ArrayLike = 1.0,
    method: Literal["exact", "box"] = "exact",
    where: ArrayLike | None = None,
) -> Float[Array, "*batch"]:
    """`error_loss + beta * hausdorff_kl`, with `mu` centred and cut off from the gradient.

    Args:
      mu: The ellipsoid's centre, in logits of shape (..., K).
      sigma: Its half-axes, or None with `scale_tril`.
      votes: A count for each class.
      scale_tril: A lower-triangular factor of its covariance, whose row norms are the half-widths.
      beta: The weight of the KL.
      prior_scale: As in `hausdorff_kl`.
      method: As in `hausdorff_kl`.
      where: Which classes are real; the others are padding.

    >>> mu, sigma = jnp.array([1.0, 0.0, -1.0]), jnp.array([0.5, 0.3, 1.0])
    >>> round(float(epistemic_loss(mu, sigma, jnp.array([3.0, 2.0, 0.0]), beta=0.1)), 3)
    0.592
    """
    counts, real = masked(votes, where)
    real &= counts.any(-1, keepdims=True)
    mu = centre(jax.lax.stop_gradient(mu), real)
    divergence = hausdorff_kl(
        mu, sigma, scale_tril=scale_tril, prior_scale=prior_scale, method=method, where=real
    )
    return error_loss(mu, sigma, votes, scale_tril=scale_tril, where=real) + beta * divergence


def orthogonality_loss(
    first: Float[ArrayLike, "*batch rows width"],
    second: Float[ArrayLike, "*batch other_rows width"],
    *,
    orthonormal: bool = False,
) -> Float[Array, "*batch"]:
    """`|A B^T|^2`, which is zero when two projections read orthogonal subspaces.

    `A` is `first` and `B` is `second`, each with a row for each output.

    The published `|A^T B|^2` is the same for all subspaces, so it only shrinks the weights. For
    trained projections, `orthonormal=True` adds `|W W^T - I|^2` for each, to keep them from 0.

    >>> float(orthogonality_loss(jnp.array([[1.0, 0.0]]), jnp.array([[0.5, 2.0]])))
    0.25
    """
    a, b = as_float(first), as_float(second)
    terms = [product(a, b.mT)]
    if orthonormal:
        terms += [
            jnp.subtract(*jnp.broadcast_arrays(product(w, w.mT), jnp.eye(w.shape[-2])))
            for w in (a, b)
        ]
    return sum((jnp.sum(term**2, axis=(-2, -1)) for term in terms), jnp.zeros(()))


def decorrelation_loss(
    epistemic: Float[ArrayLike, "*batch items"],
    aleatoric: Float[ArrayLike, "*batch items"],
    *,
    where: ArrayLike | None = None,
) -> Float[Array, "*batch"]:
    """The squared Pearson correlation along the last axis; 0 for fewer than three items.

    `where` masks items. Its gradient reaches both scores, so it couples the groups that give them.

    >>> round(float(decorrelation_loss(jnp.array([1.0, 2, 3, 4]), jnp.array([1.0, 3, 2, 5]))), 3)
    0.691
    """
    a, b = centre(epistemic, where), centre(aleatoric, where)
    count = masked(epistemic, where)[1].sum(-1)
    shared, first, second = (divide(jnp.sum(x, axis=-1), count) for x in (a * b, a * a, b * b))
    return jnp.where(count < 3, 0, shared**2 / (first * second + 1e-12))
