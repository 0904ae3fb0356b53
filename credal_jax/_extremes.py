"""The extreme probabilities and entropies of one ellipsoid.

Each search runs on a frozen copy, and only its answer is evaluated on the real ellipsoid, so
gradients are those of the envelope theorem and never pass through a loop.
"""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from credal_jax._geometry import Ellipsoid, into_ball, unit
from credal_jax._masking import ABSENT, centre, entropy, log_softmax, root, softmax

Pair = tuple[Array, Array]

_RIVAL_STARTS = 8


def probability_range(ellipsoid: Ellipsoid, certified: bool) -> Pair:
    classes = jnp.arange(len(ellipsoid.mu))
    most, least = (
        jax.vmap(functools.partial(search, ellipsoid, certified))(classes)
        for search in (_most_against, _least_against)
    )
    return jax.nn.sigmoid(-most) * ellipsoid.real, jax.nn.sigmoid(-least) * ellipsoid.real


def _over_rivals(ellipsoid: Ellipsoid, k: Int[Array, ""], shift: Array) -> Float[Array, " classes"]:
    rivals = ellipsoid.real & (jnp.arange(len(shift)) != k)
    return jnp.where(rivals, ellipsoid.mu - ellipsoid.mu[k] + shift, ABSENT)


def _against(ellipsoid: Ellipsoid, k: Int[Array, ""], u: Array) -> Float[Array, ""]:
    """The log-odds against class k at the point u. It is convex in u."""
    offset = ellipsoid.offset(u)
    return jax.nn.logsumexp(_over_rivals(ellipsoid, k, offset - offset[k]))


def _slope(ellipsoid: Ellipsoid, k: Int[Array, ""], u: Array) -> Float[Array, " classes"]:
    weights = jax.nn.softmax(_over_rivals(ellipsoid, k, ellipsoid.offset(u)))
    return ellipsoid.pull_back(weights - (jnp.arange(len(u)) == k))


def _least_against(ellipsoid: Ellipsoid, certified: bool, k: Int[Array, ""]) -> Float[Array, ""]:
    """A convex problem: accelerated projected gradient, certified by the Frank-Wolfe gap."""
    fixed = ellipsoid.frozen()
    slope = functools.partial(_slope, fixed, k)
    rivals = fixed.real & (jnp.arange(len(fixed.mu)) != k)
    spread = jnp.where(rivals[:, None] & rivals[None], fixed.gap_variances, 0).max()
    smoothness = jnp.maximum(spread / 4, 1e-6)

    def descend(step: Array, points: Pair) -> Pair:
        previous, ahead = points
        point = into_ball(ahead - slope(ahead) / smoothness)
        return point, point + (point - previous) * step / (step + 3)

    start = -unit(slope(jnp.zeros_like(fixed.mu)))
    u, _ = jax.lax.fori_loop(0, 100, descend, (start, start))
    gap = jnp.maximum(jnp.sum(slope(u) * u) + jnp.linalg.norm(slope(u)), 0) if certified else 0
    return _against(ellipsoid, k, u) - gap


def _most_against(ellipsoid: Ellipsoid, certified: bool, k: Int[Array, ""]) -> Float[Array, ""]:
    """Maximising a convex function has local optima, so climb towards each strong rival too."""
    reach = _over_rivals(ellipsoid, k, root(ellipsoid.gap_variances[k]))
    if certified:
        return jax.nn.logsumexp(reach)
    fixed = ellipsoid.frozen()
    slope = functools.partial(_slope, fixed, k)
    strongest = jnp.argsort(-jax.lax.stop_gradient(reach))[: min(len(reach) - 1, _RIVAL_STARTS)]
    towards = fixed.matrix[strongest] - fixed.matrix[k][None]
    starts = unit(jnp.concatenate([slope(jnp.zeros_like(fixed.mu))[None], towards]))
    ends = jax.lax.fori_loop(0, 50, lambda _, u: unit(jax.vmap(slope)(u)), starts)
    best = jnp.argmax(jax.vmap(functools.partial(_against, fixed, k))(ends))
    return _against(ellipsoid, k, ends[best])


def entropy_range(ellipsoid: Ellipsoid, certified: bool) -> Pair:
    if certified:
        return _entropy_over_intervals(*probability_range(ellipsoid, certified=True))
    lowest, highest = (_entropy_climb(ellipsoid.frozen(), sign) for sign in (-1.0, 1.0))
    return _entropy_at(ellipsoid, lowest), _entropy_at(ellipsoid, highest)


def _entropy_at(ellipsoid: Ellipsoid, u: Array) -> Float[Array, ""]:
    logits = ellipsoid.mu + ellipsoid.offset(u)
    return -jnp.sum(softmax(logits, ellipsoid.real) * log_softmax(logits, ellipsoid.real))


def _entropy_climb(ellipsoid: Ellipsoid, sign: float) -> Float[Array, " classes"]:
    """The best point of several ascents of `sign * entropy`. Neither extreme is convex."""
    height = jax.value_and_grad(lambda u: sign * _entropy_at(ellipsoid, u))

    def try_step(_: int, state: tuple[Array, ...]) -> tuple[Array, ...]:
        u, stride, value, slope = state
        moved = into_ball(u + stride * unit(slope))
        new_value, new_slope = height(moved)
        onward = moved, jnp.minimum(1.5 * stride, 4), new_value, new_slope
        stay = u, stride / 2, value, slope
        return tuple(jnp.where(new_value > value, a, b) for a, b in zip(onward, stay, strict=True))

    def climb(u: Array) -> tuple[Array, ...]:
        return tuple(jax.lax.fori_loop(0, 100, try_step, (u, jnp.ones((), u.dtype), *height(u))))

    corners = unit(centre(ellipsoid.matrix.T, ellipsoid.real).T)
    middle = jnp.stack([_nearest_uniform(ellipsoid), jnp.zeros_like(ellipsoid.mu)])
    ends, _, values, _ = jax.vmap(climb)(jnp.concatenate([middle, corners, -corners]))
    return ends[jnp.argmax(values)]


def _nearest_uniform(ellipsoid: Ellipsoid) -> Float[Array, " classes"]:
    """The shortest u that makes all logits equal, drawn back into the ball."""
    matrix = ellipsoid.matrix + jnp.diag(jnp.where(ellipsoid.pivots == 0, 1e-6, 0))
    both = jnp.stack([ellipsoid.mu, ellipsoid.real.astype(matrix.dtype)], axis=1)
    to_origin, along_ones = jax.scipy.linalg.solve_triangular(matrix, both, lower=True).T
    u = unit(along_ones) * jnp.sum(unit(along_ones) * to_origin) - to_origin
    return jnp.nan_to_num(into_ball(u))


def _entropy_over_intervals(lower: Array, upper: Array) -> Pair:
    def halve(_: int, bracket: Pair) -> Pair:
        low, high = bracket
        level = (low + high) / 2
        over = jnp.clip(level, *jax.lax.stop_gradient((lower, upper))).sum() > 1
        return jnp.where(over, low, level), jnp.where(over, level, high)

    # The flattest distribution has one level wherever the intervals allow it.
    level, _ = jax.lax.fori_loop(0, 40, halve, tuple(jnp.array([0, 1], lower.dtype)))
    flattest = jnp.clip(level, lower, upper)
    free = (lower < level) & (level < upper)
    flattest += free * (1 - flattest.sum()) / jnp.maximum(free.sum(), 1)
    # The sharpest gives the largest allowed share to as many classes as it can.
    cap = upper.max()
    sharpest = jnp.clip(1 - cap * jnp.arange(len(upper)), 0, cap)
    return entropy(sharpest), entropy(flattest)
