"""Inference over a credal set: the distributions `softmax(mu + L u)` with `|u| <= 1`.

Every function takes the centre `mu` of shape `(..., K)`, and either the half-axes `sigma` of a
diagonal L or a full lower-triangular `scale_tril` of shape `(..., K, K)`. Classes at which `where`
is False are padding, and are left out with their rows and columns of L. A class whose logit is
`-inf` has probability 0 throughout the set.
"""

import functools

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Real

from credal_jax._core import extremes
from credal_jax._core.arrays import Mask, masked, replicated, safe_sqrt, shape_of
from credal_jax._core.geometry import Ellipsoid, each_ellipsoid

__all__ = ["dominance", "entropy_bounds", "log_volume", "maximal_classes", "probability_bounds"]

Logits = Real[ArrayLike, "*#batch classes"]
HalfAxes = Real[ArrayLike, "*#batch #classes"] | Real[ArrayLike, ""]
ScaleTril = Real[ArrayLike, "*#batch classes classes"]


@functools.partial(jax.jit, static_argnames="certified")
def probability_bounds(
    mu: Logits,
    sigma: HalfAxes | None = None,
    *,
    scale_tril: ScaleTril | None = None,
    where: Mask | None = None,
    certified: bool = False,
) -> tuple[Float[Array, "*batch classes"], Float[Array, "*batch classes"]]:
    """Computes the lowest and the highest probability of each class in a credal set.

    They are the minimum and the maximum of `softmax(mu + L u)_k` over `|u| <= 1`. Members of the
    set attain both values. The lower one comes from a multi-start search, which is no proof. With
    `sigma` and over eight classes, the cost is linear in K, and the error is within about 1e-3.

    Args:
      mu: The ellipsoid's centre, in logits of shape (..., K).
      sigma: Its half-axes, for a diagonal covariance.
      scale_tril: In place of `sigma`, the Cholesky factor of its covariance, (..., K, K).
      where: A class mask, False for padding.
      certified: Whether to return slightly wider bounds that provably hold.

    Returns:
      The lower and the upper bounds, each of shape (..., K), with 0 for a masked class.

    Examples:
      >>> lower, upper = probability_bounds(jnp.array([2.0, -1.0]), jnp.array([0.6, 0.8]))
      >>> round(float(lower[0]), 3), round(float(upper[0]), 3)
      (0.881, 0.982)
    """
    bounds = functools.partial(extremes.probability_range, certified=certified)
    return each_ellipsoid(bounds, mu, sigma, scale_tril, where)


@functools.partial(jax.jit, static_argnames="certified")
def entropy_bounds(
    mu: Logits,
    sigma: HalfAxes | None = None,
    *,
    scale_tril: ScaleTril | None = None,
    where: Mask | None = None,
    certified: bool = False,
) -> tuple[Float[Array, "*batch"], Float[Array, "*batch"]]:
    """Computes the lowest and the highest entropy that members of a credal set attain.

    They are the minimum and the maximum of `H(softmax(mu + L u))` over `|u| <= 1`. The set need
    not be convex, and its convex hull can hold a higher entropy.

    Args:
      mu: The ellipsoid's centre, in logits of shape (..., K).
      sigma: Its half-axes, for a diagonal covariance.
      scale_tril: In place of `sigma`, the Cholesky factor of its covariance, (..., K, K).
      where: A class mask, False for padding.
      certified: Whether to return wider bounds that provably hold.

    Returns:
      The lower and the upper entropy in nats, each of shape (...).

    Examples:
      >>> low, high = entropy_bounds(jnp.array([2.0, -1.0]), jnp.array([0.6, 0.8]))
      >>> round(float(low), 3), round(float(high), 3)
      (0.09, 0.365)
    """
    bounds = functools.partial(extremes.entropy_range, certified=certified)
    return each_ellipsoid(bounds, mu, sigma, scale_tril, where)


@jax.jit
def dominance(
    mu: Logits,
    sigma: HalfAxes | None = None,
    *,
    scale_tril: ScaleTril | None = None,
    where: Mask | None = None,
) -> Bool[Array, "*batch classes classes"]:
    """Tests, for each pair of classes, whether one is likelier throughout a credal set.

    Class i dominates class j exactly when `mu_i - mu_j > |L_i - L_j|`, where `L_i` is row i of
    `diag(sigma)` or of `scale_tril`.

    Args:
      mu: The ellipsoid's centre, in logits of shape (..., K).
      sigma: Its half-axes, for a diagonal covariance.
      scale_tril: In place of `sigma`, the Cholesky factor of its covariance, (..., K, K).
      where: A class mask, False for padding.

    Returns:
      Booleans of shape (..., K, K), whose entry `[i, j]` says whether i dominates j.

    Examples:
      >>> dominance(jnp.array([2.0, -1.0]), jnp.array([0.6, 0.8])).tolist()
      [[False, True], [False, False]]
    """
    dominates, support = each_ellipsoid(
        lambda e: (_dominates(e), e.class_mask), mu, sigma, scale_tril, where
    )
    impossible = jnp.broadcast_to(jnp.isneginf(masked(mu, where)[0]), support.shape)
    return dominates | (support[..., :, None] & replicated(impossible, -1)[..., None, :])


@jax.jit
def maximal_classes(
    mu: Logits,
    sigma: HalfAxes | None = None,
    *,
    scale_tril: ScaleTril | None = None,
    where: Mask | None = None,
) -> Bool[Array, "*batch classes"]:
    """Finds the classes that no other class dominates. They carry no coverage guarantee.

    Class j is maximal when `mu_i - mu_j <= |L_i - L_j|` for every i; see `dominance`.

    Args:
      mu: The ellipsoid's centre, in logits of shape (..., K).
      sigma: Its half-axes, for a diagonal covariance.
      scale_tril: In place of `sigma`, the Cholesky factor of its covariance, (..., K, K).
      where: A class mask, False for padding.

    Returns:
      Booleans of shape (..., K), True for the maximal classes.

    Examples:
      >>> maximal_classes(jnp.array([1.0, 0.5, -1.0]), jnp.array([0.5, 0.3, 1.0])).tolist()
      [True, True, False]
    """
    return each_ellipsoid(
        lambda e: e.class_mask & ~_dominates(e).any(axis=0), mu, sigma, scale_tril, where
    )


def _dominates(ellipsoid: Ellipsoid) -> Bool[Array, "classes classes"]:
    mu, _, class_mask = ellipsoid
    separated = mu[:, None] - mu[None] > safe_sqrt(ellipsoid.gap_variances)
    return separated & class_mask[:, None] & class_mask[None]


@functools.partial(jax.jit, static_argnames="shift_invariant")
def log_volume(
    sigma: HalfAxes | None = None,
    *,
    scale_tril: ScaleTril | None = None,
    where: Mask | None = None,
    shift_invariant: bool = False,
) -> Float[Array, "*batch"]:
    """Computes an ellipsoid's log-volume: the epistemic score of Mukherjee et al. (2026), Eq. 3.

    It is `logdet Sigma = 2 sum_k log L_kk`. Softmax ignores a shift of all logits, but this score
    does not, and it diverges when one axis shrinks although the credal set stays large.

    Args:
      sigma: The half-axes, of shape (..., K), for a diagonal covariance.
      scale_tril: In place of `sigma`, the Cholesky factor of the covariance, (..., K, K).
      where: A class mask, False for padding.
      shift_invariant: Whether to measure Sigma in the plane of logits that sum to zero.

    Returns:
      The log-determinants, of shape (...).

    Examples:
      >>> round(float(log_volume(jnp.array([0.5, 0.3, 1.0]))), 3)
      -3.794
    """

    def log_determinant(ellipsoid: Ellipsoid) -> Float[Array, ""]:
        class_mask = ellipsoid.class_mask
        diagonal = jnp.where(class_mask, jnp.maximum(jnp.abs(ellipsoid.diagonal), 1e-18), 1)
        volume = 2 * jnp.log(diagonal).sum()
        if not shift_invariant:
            return volume
        matrix = jnp.tril(ellipsoid.matrix, -1) + jnp.diag(diagonal)
        ones = class_mask.astype(matrix.dtype)
        whitened = jax.scipy.linalg.solve_triangular(matrix, ones, lower=True)
        mean_square = jnp.sum(whitened**2) / jnp.maximum(ones.sum(), 1)
        return volume + jnp.log(jnp.where(class_mask.any(), mean_square, 1))

    origin = jnp.zeros(() if scale_tril is None else shape_of(scale_tril)[-1:])
    return each_ellipsoid(log_determinant, origin, sigma, scale_tril, where)
