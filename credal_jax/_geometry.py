"""One ellipsoid in logit space, `{mu + L u : |u| <= 1}`, and how to map over a batch of them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float

from credal_jax._masking import as_float, masked

# Accelerators round matrix products to fewer bits unless told otherwise.
_PRECISION = jax.lax.Precision.HIGHEST
_SHORT_SUM = 8

# The half-widths that Eq. 10 asks of a class with no error, and of one with the largest.
SIGMA_RANGE = (0.05, 1.5)


class Ellipsoid(NamedTuple):
    """`scale` is L or its diagonal. It and `mu` are zero at the classes that are not `real`."""

    mu: Float[Array, " classes"]
    scale: Float[Array, "classes *classes"]
    real: Bool[Array, " classes"]

    @property
    def diagonal(self) -> bool:
        return self.scale.ndim == 1

    @property
    def matrix(self) -> Float[Array, "classes classes"]:
        return jnp.diag(self.scale) if self.diagonal else self.scale

    @property
    def pivots(self) -> Float[Array, " classes"]:
        """The diagonal of L."""
        return self.scale if self.diagonal else jnp.diagonal(self.scale)

    @property
    def variances(self) -> Float[Array, " classes"]:
        return self.scale**2 if self.diagonal else jnp.sum(self.scale**2, axis=-1)

    @property
    def gap_variances(self) -> Float[Array, "classes classes"]:
        """The squared half-width of each difference between two logits."""
        if self.diagonal:
            return (self.variances[:, None] + self.variances[None]) * (1 - jnp.eye(len(self.mu)))
        return jnp.sum((self.scale[:, None] - self.scale[None]) ** 2, axis=-1)

    def offset(self, u: Float[Array, " classes"]) -> Float[Array, " classes"]:
        """`L u`: from the unit ball to logits."""
        return self.scale * u if self.diagonal else product(self.scale, u)

    def pull_back(self, slope: Float[Array, " classes"]) -> Float[Array, " classes"]:
        """`L^T slope`: a gradient in logits as a gradient in the unit ball."""
        return self.scale * slope if self.diagonal else product(slope, self.scale)

    def frozen(self) -> "Ellipsoid":
        return Ellipsoid(*jax.lax.stop_gradient(tuple(self)))


def target_width(
    error: Float[Array, "*shape"], sigma_range: tuple[float, float] = SIGMA_RANGE
) -> Float[Array, "*shape"]:
    """An error from 0 to 1, scaled onto `sigma_range`."""
    least, most = sigma_range
    return least + (most - least) * error


def product(a: Float[Array, "..."], b: Float[Array, "..."]) -> Float[Array, "..."]:
    return jnp.matmul(a, b, precision=_PRECISION)


def unit(v: Float[Array, "*batch classes"]) -> Float[Array, "*batch classes"]:
    """`v` at length 1, or 0. Scaled first, since the square of a tiny slope underflows."""
    largest = jnp.abs(v).max(-1, keepdims=True)
    # No tiny floors: the compiler may multiply the two divisors, and their product would be 0.
    v = v / jnp.where(largest > 1e-30, largest, 1)
    return v / jnp.maximum(jnp.linalg.norm(v, axis=-1, keepdims=True), 1)


def into_ball(v: Float[Array, "*batch classes"]) -> Float[Array, "*batch classes"]:
    return v / jnp.maximum(jnp.linalg.norm(v, axis=-1, keepdims=True), 1)


def each_ellipsoid(
    function: Callable[[Ellipsoid], Any],
    mu: ArrayLike,
    sigma: ArrayLike | None,
    scale_tril: ArrayLike | None,
    where: ArrayLike | None,
) -> Any:
    """Broadcasts the public arguments, and applies `function` along their leading axes."""
    if sigma is not None and scale_tril is None:
        scale, real = masked(sigma, where)
        centre, real = masked(mu, real)
        scale, _ = masked(scale, real)
    elif scale_tril is not None and sigma is None:
        scale = as_float(scale_tril)
        centre, real = masked(mu, where)
        if scale.shape[-2:] != centre.shape[-1:] * 2:
            raise ValueError(f"scale_tril must end in {centre.shape[-1:] * 2}; got {scale.shape}.")
        centre, real, _ = jnp.broadcast_arrays(centre, real, scale[..., 0])
        scale = jnp.tril(masked(scale, real[..., :, None] & real[..., None, :])[0])
    else:
        raise ValueError("Give either sigma (diagonal) or scale_tril (full), and not both.")
    if centre.ndim == 0:
        raise ValueError("mu needs a last axis of classes; got a scalar.")
    dtype = jnp.result_type(centre, scale)
    for _ in centre.shape[:-1]:
        function = jax.vmap(function)
    return function(Ellipsoid(centre.astype(dtype), scale.astype(dtype), real))


def farthest_point(ellipsoid: Ellipsoid) -> Float[Array, " classes"]:
    """The point farthest from the origin.

    The search sees no gradient. At the maximiser that loses nothing (the envelope theorem), so
    first derivatives of the point's norm are exact. Second derivatives are not.
    """
    fixed = ellipsoid.frozen()
    pull = fixed.pull_back(fixed.mu)
    if fixed.diagonal:
        u = _sphere_maximiser(fixed.variances, pull)
    else:
        curvature, axes = jnp.linalg.eigh(product(fixed.scale.T, fixed.scale))
        u = product(axes, _sphere_maximiser(curvature, product(pull, axes)))
    return ellipsoid.mu + ellipsoid.offset(u)


def _sphere_maximiser(
    curvature: Float[Array, " classes"], pull: Float[Array, " classes"]
) -> Float[Array, " classes"]:
    """Maximises `sum(curvature * u^2 + 2 * pull * u)` on the unit sphere.

    The answer is `pull / (t + gap)`, where `gap` is each axis's curvature below the largest and
    t >= 0 makes its length 1. That length falls as t grows, so log t is found by bisection.
    """
    least, steps = (1e-24, 64) if curvature.dtype == jnp.float64 else (1e-12, 32)
    longest = jnp.arange(len(pull)) == jnp.argmax(curvature)
    size = jnp.maximum(jnp.maximum(curvature, jnp.abs(pull)).max(), 1e-30)
    # Under jit, max - curvature can miss zero by a rounding error, which is as large as t.
    gap = jnp.where(longest, 0, jnp.maximum(curvature.max() - curvature, 0)) / size
    pull = pull / size
    # With no pull along the longest axis t would be 0; a trace of one sends the spare length there.
    pull = jnp.where(longest & (jnp.abs(pull) < least), jnp.where(pull < 0, -least, least), pull)

    def halve(_: int, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bracket
        middle = jnp.sqrt(low * high)
        squares = (pull / (middle + gap)) ** 2
        # A CPU vectorises a short sum over the batch only if it is written out.
        too_long = (sum(squares) if len(squares) <= _SHORT_SUM else squares.sum()) > 1
        return jnp.where(too_long, middle, low), jnp.where(too_long, high, middle)

    bracket = jnp.sum(jnp.abs(pull) * longest), jnp.linalg.norm(pull)
    _, t = jax.lax.fori_loop(0, steps, halve, bracket)
    return unit(pull / (t + gap))
