"""One ellipsoid in logit space, `{mu + L u : |u| <= 1}`, and how to map over a batch of them."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float

from credal_jax._core.arrays import (
    as_float,
    check_broadcast,
    check_last_axis,
    masked,
    masked_logits,
    replicated,
)
from credal_jax.errors import CredalError

Result = TypeVar("Result")

_MAX_UNROLLED_SUM = 8

# The half-widths that Eq. 10 asks of a class with no error, and of one with the largest.
SIGMA_RANGE = (0.05, 1.5)


class Ellipsoid(NamedTuple):
    """`scale` is L or its diagonal. Its rows and `mu` are zero where `class_mask` is False."""

    mu: Float[Array, " classes"]
    scale: Float[Array, "classes classes"] | Float[Array, " classes"]
    class_mask: Bool[Array, " classes"]

    @property
    def is_diagonal(self) -> bool:
        return self.scale.ndim == 1

    @property
    def matrix(self) -> Float[Array, "classes classes"]:
        return jnp.diag(self.scale) if self.is_diagonal else self.scale

    @property
    def diagonal(self) -> Float[Array, " classes"]:
        """The diagonal of L."""
        return self.scale if self.is_diagonal else jnp.diagonal(self.scale)

    @property
    def variances(self) -> Float[Array, " classes"]:
        return self.scale**2 if self.is_diagonal else jnp.sum(self.scale**2, axis=-1)

    @property
    def gap_variances(self) -> Float[Array, "classes classes"]:
        """The squared half-width of each difference between two logits."""
        if self.is_diagonal:
            off_diagonal = 1 - jnp.eye(len(self.mu), dtype=self.mu.dtype)
            return (self.variances[:, None] + self.variances[None]) * off_diagonal
        return jnp.sum((self.scale[:, None] - self.scale[None]) ** 2, axis=-1)

    def offset(self, u: Float[Array, " classes"]) -> Float[Array, " classes"]:
        """Computes `L u`, which maps the unit ball to logits."""
        return self.scale * u if self.is_diagonal else matmul(self.scale, u)

    def pull_back(self, gradient: Float[Array, " classes"]) -> Float[Array, " classes"]:
        """Computes `L^T gradient`, which maps a gradient in logits to one in the unit ball."""
        return self.scale * gradient if self.is_diagonal else matmul(gradient, self.scale)


def target_width(
    error: Float[Array, "*shape"], sigma_range: tuple[float, float] = SIGMA_RANGE
) -> Float[Array, "*shape"]:
    """Scales an error from [0, 1] onto `sigma_range`."""
    smallest, largest = sigma_range
    return smallest + (largest - smallest) * error


def matmul(a: Float[Array, "..."], b: Float[Array, "..."]) -> Float[Array, "..."]:
    """Multiplies in full precision. By default an accelerator would round the factors."""
    return jnp.matmul(a, b, precision="highest")


def normalise(v: Float[Array, "*batch classes"]) -> Float[Array, "*batch classes"]:
    """Scales `v` to length 1, or leaves it at 0, without underflow for a tiny gradient."""
    largest = jnp.abs(v).max(-1, keepdims=True)
    # No tiny floors: the compiler may multiply the two divisors, and their product would be 0.
    return project_to_ball(v / jnp.where(largest > 1e-30, largest, 1))


def project_to_ball(v: Float[Array, "*batch classes"]) -> Float[Array, "*batch classes"]:
    return v / jnp.maximum(jnp.linalg.norm(v, axis=-1, keepdims=True), 1)


def each_ellipsoid(
    function: Callable[[Ellipsoid], Result],
    mu: ArrayLike,
    sigma: ArrayLike | None,
    scale_tril: ArrayLike | None,
    where: ArrayLike | None,
) -> Result:
    """Checks and broadcasts the public arguments, and maps `function` over their leading axes.

    A padded class loses its row and its column of L. A class with a logit of minus infinity loses
    only its row, since the other logits still move along its column.
    """
    if sigma is not None and scale_tril is None:
        scale = per_class = as_float(sigma)
        if scale.shape[-1:] != (1,):  # One half-axis for all classes is a ball.
            check_last_axis("classes", where, mu=mu, sigma=sigma)
        check_broadcast(mu=mu, sigma=sigma, where=where)
    elif scale_tril is not None and sigma is None:
        scale, classes = as_float(scale_tril), masked(mu, where)[0].shape[-1:]
        if scale.shape[-2:] != classes * 2:
            raise CredalError(f"scale_tril must end in the shape {classes * 2}; got {scale.shape}.")
        per_class = scale.sum(-1)  # Only its shape and its sharding are used.
        check_broadcast(mu=mu, where=where, **{"each row of scale_tril": per_class})
    else:
        raise CredalError("Give either sigma (diagonal) or scale_tril (full), and not both.")
    check_last_axis("classes", where, mu=mu)
    # Masking each by the other gives all three one shape and one sharding, as `vmap` requires.
    mu, class_mask = masked(mu, masked(per_class, where)[1])
    if mu.ndim == 0:
        raise CredalError("mu needs a last axis of classes; got a scalar.")
    mu, support = masked_logits(mu, class_mask)
    batch_axes, dtype = mu.ndim - 1, jnp.result_type(mu, scale)
    if sigma is not None:
        scale, _ = masked(scale, support)
    else:
        columns = replicated(class_mask, batch_axes)[..., None, :]
        lower_triangle = jnp.tri(mu.shape[-1], dtype=bool).reshape((1,) * batch_axes + classes * 2)
        scale, _ = masked(scale, support[..., :, None] & columns & lower_triangle)
    for _ in range(batch_axes):
        function = jax.vmap(function)
    sharding = jax.typeof(support).sharding
    if any(sharding.spec):  # On an explicit mesh, the compiler shards what is inside `function`.
        by_batch = sharding.update(spec=PartitionSpec(*sharding.spec[:-1]))
        function = jax.sharding.auto_axes(function, out_sharding=by_batch)
    return function(Ellipsoid(mu.astype(dtype), scale.astype(dtype), support))


def farthest_point(ellipsoid: Ellipsoid) -> Float[Array, " classes"]:
    """Finds the point farthest from the origin.

    The search sees no gradient. At the maximiser that loses nothing (the envelope theorem), so
    first derivatives of the point's norm are exact. Second derivatives are not.
    """
    fixed = jax.lax.stop_gradient(ellipsoid)
    linear = fixed.pull_back(fixed.mu)
    if fixed.is_diagonal:
        u = _maximise_on_sphere(fixed.variances, linear)
    else:
        eigenvalues, eigenvectors = jnp.linalg.eigh(matmul(fixed.scale.T, fixed.scale))
        u = matmul(eigenvectors, _maximise_on_sphere(eigenvalues, matmul(linear, eigenvectors)))
    return ellipsoid.mu + ellipsoid.offset(u)


def _maximise_on_sphere(
    eigenvalues: Float[Array, " classes"], linear: Float[Array, " classes"]
) -> Float[Array, " classes"]:
    """Maximises `sum(eigenvalues * u^2 + 2 * linear * u)` on the unit sphere.

    This is a trust-region subproblem. Its solution is `linear / (t + gap)`, where `gap` is each
    eigenvalue's distance below the largest, and t >= 0 makes the norm 1. That norm falls as t
    grows, so log t is found by bisection.
    """
    floor, steps = (1e-24, 64) if eigenvalues.dtype == jnp.float64 else (1e-12, 32)
    top = jnp.arange(len(linear)) == jnp.argmax(eigenvalues)
    magnitude = jnp.maximum(jnp.maximum(eigenvalues, jnp.abs(linear)).max(), 1e-30)
    # Under jit, max - eigenvalue can miss zero by a rounding error, which is as large as t.
    gap = jnp.where(top, 0, jnp.maximum(eigenvalues.max() - eigenvalues, 0)) / magnitude
    linear = linear / magnitude
    # The hard case: with no linear term on the top eigenvector, t would be 0. A tiny one puts the
    # remaining norm there.
    hard_case = top & (jnp.abs(linear) < floor)
    linear = jnp.where(hard_case, jnp.where(linear < 0, -floor, floor), linear)

    def bisect(_: ArrayLike, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bracket
        middle = jnp.sqrt(low * high)
        squares = (linear / (middle + gap)) ** 2
        # A CPU vectorises a short sum over the batch only if it is written out.
        too_long = (sum(squares) if len(squares) <= _MAX_UNROLLED_SUM else squares.sum()) > 1
        return jnp.where(too_long, middle, low), jnp.where(too_long, high, middle)

    bracket = jnp.sum(jnp.where(top, jnp.abs(linear), 0)), jnp.linalg.norm(linear)
    _, t = jax.lax.fori_loop(0, steps, bisect, bracket)
    return normalise(linear / (t + gap))
