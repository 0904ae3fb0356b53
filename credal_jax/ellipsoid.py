"""Inference over a credal set: the distributions `softmax(mu + L u)` with `|u| <= 1`.

Every function takes the centre `mu` of shape `(..., K)`, and either the half-axes `sigma` of a
diagonal L or a full lower-triangular `scale_tril` of shape `(..., K, K)`. Classes at which `where`
is False are treated as absent, with their rows and columns of L.
"""

import functools

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float

from credal_jax import _extremes
from credal_jax._geometry import Ellipsoid, each_ellipsoid
from credal_jax._masking import root

__all__ = ["dominance", "entropy_bounds", "log_volume", "maximal_classes", "probability_bounds"]


@functools.partial(jax.jit, static_argnames="certified")
def probability_bounds(
    mu: Float[ArrayLike, "*batch classes"],
    sigma: ArrayLike | None = None,
    *,
    scale_tril: ArrayLike | None = None,
    where: ArrayLike | None = None,
    certified: bool = False,
) -> tuple[Float[Array, "*batch classes"], Float[Array, "*batch classes"]]:
    """The lowest and highest probability of each class in a credal set; 0 for a masked class.

    The values are attained by members of the set. The lower one comes from a search with several
    starts, which is no proof.

    Args:
      mu: The ellipsoid's centre, in logits of shape (..., K).
      sigma: Its half-axes, if they lie along the classes.
      scale_tril: In place of `sigma`, a lower-triangular factor of its covariance, (..., K, K).
      where: Which classes are real; the others are padding.
      certified: Gives slightly wider bounds that provably hold.

    >>> lower, upper = probability_bounds(jnp.array([2.0, -1.0]), jnp.array([0.6, 0.8]))
    >>> round(float(lower[0]), 3), round(float(upper[0]), 3)
    (0.881, 0.982)
    """
    bounds = functools.partial(_extremes.probability_range, certified=certified)
    return each_ellipsoid(bounds, mu, sigma, scale_tril, where)


@functools.partial(jax.jit, static_argnames="certified")
def entropy_bounds(
    mu: Float[ArrayLike, "*batch classes"],
    sigma: ArrayLike | None = None,
    *,
    scale_tril: ArrayLike | None = None,
    where: ArrayLike | None = None,
    certified: bool = False,
) -> tuple[Float[Array, "*batch"], Float[Array, "*batch"]]:
    """The lowest and highest entropy that members of a credal set attain, in nats.

    The set need not be convex, and its convex hull can hold a higher entropy.

    Args:
      mu: The ellipsoid's centre, in logits of shape (..., K).
      sigma: Its half-axes, if they lie along the classes.
      scale_tril: In place of `sigma`, a lower-triangular factor of its covariance, (..., K, K).
      where: Which classes are real; the others are padding.
      certified: Gives wider bounds that provably hold.

    >>> low, high = entropy_bounds(jnp.array([2.0, -1.0]), jnp.array([0.6, 0.8]))
    >>> round(float(low), 3), round(float(high), 3)
    (0.09, 0.365)
    """
    bounds = functools.partial(_extremes.entropy_range, certified=certified)
    return each_ellipsoid(bounds, mu, sigma, scale_tril, where)


def dominance(
    mu: Float[ArrayLike, "*batch classes"],
    sigma: ArrayLike | None = None,
    *,
    scale_tril: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> Bool[Array, "*batch classes classes"]:
    """Entry `[i, j]` says whether class i is likelier than class j throughout the set.

    That is so exactly when `mu_i - mu_j > |L_i - L_j|`, where L is `diag(sigma)` or `scale_tril`.

    Args:
      mu: The ellipsoid's centre, in logits of shape (..., K).
      sigma: Its half-axes, if they lie along the classes.
      scale_tril: In place of `sigma`, a lower-triangular factor of its covariance, (..., K, K).
      where: Which classes are real; the others are padding.

    >>> dominance(jnp.array([2.0, -1.0]), jnp.array([0.6, 0.8])).tolist()
    [[False, True], [False, False]]
    """
    return each_ellipsoid(_beats, mu, sigma, scale_tril, where)


def maximal_classes(
    mu: Float[ArrayLike, "*batch classes"],
    sigma: ArrayLike | None = None,
    *,
    scale_tril: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> Bool[Array, "*batch classes"]:
    """The classes that no one class beats throughout the set. They carry no coverage guarantee.

    Args:
      mu: The ellipsoid's centre, in logits of shape (..., K).
      sigma: Its half-axes, if they lie along the classes.
      scale_tril: In place of `sigma`, a lower-triangular factor of its covariance, (..., K, K).
      where: Which classes are real; the others are padding.

    >>> maximal_classes(jnp.array([1.0, 0.5, -1.0]), jnp.array([0.5, 0.3, 1.0])).tolist()
    [True, True, False]
    """
    return each_ellipsoid(lambda e: e.real & ~_beats(e).any(axis=0), mu, sigma, scale_tril, where)


def _beats(ellipsoid: Ellipsoid) -> Bool[Array, "classes classes"]:
    mu, _, real = ellipsoid
    return (mu[:, None] - mu[None] > root(ellipsoid.gap_variances)) & real[:, None] & real[None]


def log_volume(
    sigma: ArrayLike | None = None,
    *,
    scale_tril: ArrayLike | None = None,
    where: ArrayLike | None = None,
    shift_invariant: bool = False,
) -> Float[Array, "*batch"]:
    """`logdet Sigma` of an ellipsoid: the epistemic score of Mukherjee et al. (2026), Eq. 3.

    Softmax ignores a shift of all logits, but this score does not, and it diverges when one axis
    shrinks although the credal set stays large.

    Args:
      sigma: Its half-axes, if they lie along the classes.
      scale_tril: In place of `sigma`, a lower-triangular factor of its covariance, (..., K, K).
      where: Which classes are real; the others are padding.
      shift_invariant: Measures Sigma in the plane of logits that sum to zero.

    >>> round(float(log_volume(jnp.array([0.5, 0.3, 1.0]))), 3)
    -3.794
    """

    def one(ellipsoid: Ellipsoid) -> Float[Array, ""]:
        real = ellipsoid.real
        pivots = jnp.where(real, jnp.maximum(jnp.abs(ellipsoid.pivots), 1e-18), 1)
        volume = 2 * jnp.log(pivots).sum()
        if not shift_invariant:
            return volume
        matrix = jnp.fill_diagonal(ellipsoid.matrix, pivots, inplace=False)
        ones = jax.scipy.linalg.solve_triangular(matrix, real.astype(matrix.dtype), lower=True)
        mean_square = jnp.sum(ones**2) / jnp.maximum(real.sum(), 1)
        return volume + jnp.log(jnp.where(real.any(), mean_square, 1))

    origin = jnp.zeros(() if scale_tril is None else jnp.shape(scale_tril)[-1:])
    return each_ellipsoid(one, origin, sigma, scale_tril, where)
