"""The extreme probabilities and entropies of one ellipsoid.

Each search runs behind a stop-gradient, and only its solution is evaluated on the differentiable
ellipsoid. Gradients are therefore those of the envelope theorem, and never pass through a loop.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int

from credal_jax._core.arrays import ABSENT, centre, entropy, log_softmax, safe_sqrt, softmax
from credal_jax._core.geometry import Ellipsoid, normalise, project_to_ball

Scalar = Float[Array, ""]
Vector = Float[Array, " classes"]
ClassIndex = Int[Array, ""]
Moves = Float[Array, "moves classes"]

# With more classes than this, a diagonal ellipsoid's classes share one search.
FEW_CLASSES = 8
_SEARCHED_ALONE, _LEADERS = 3, 2
_LOWERING_ANGLES, _RAISING_ANGLES = 48, 12
_NEWTON_STEPS, _ASCENT_STEPS = 6, 12


def probability_range(ellipsoid: Ellipsoid, certified: bool) -> tuple[Vector, Vector]:
    """Computes the lowest and the highest probability of each class, from its log-odds."""
    classes = jnp.arange(len(ellipsoid.mu))
    if len(classes) == 2:
        reach = safe_sqrt(ellipsoid.gap_variances[0, 1])
        most, least = (
            jnp.where(ellipsoid.class_mask[::-1], ellipsoid.mu[::-1] - ellipsoid.mu + x, ABSENT)
            for x in (reach, -reach)
        )
    elif len(classes) > FEW_CLASSES and ellipsoid.is_diagonal and not certified:
        most, least = _log_odds_of_many(ellipsoid)
    else:
        most, least = (
            jax.vmap(functools.partial(search, ellipsoid, certified))(classes)
            for search in (_max_log_odds, _min_log_odds)
        )
    lower, upper = (jnp.where(ellipsoid.class_mask, jax.nn.sigmoid(-x), 0) for x in (most, least))
    return lower, upper


def _log_odds_of_many(ellipsoid: Ellipsoid) -> tuple[Vector, Vector]:
    """Finds the extreme log-odds of all classes of a diagonal ellipsoid, in linear time.

    Class k spends `sin a` of the unit ball's radius on moving its rivals, and the rest on moving
    its own logit. How the rivals are best moved hardly depends on k, unless k is a leading class.
    So the leading classes get their own searches, and one search over a grid of angles `a` serves
    all others. Every point that is tried lies in the ellipsoid.
    """
    fixed = jax.lax.stop_gradient(ellipsoid)
    lowering = _lowering_moves(fixed)
    most = _log_odds_after(ellipsoid, _raising_moves(fixed), 1).max(0)
    least = _log_odds_after(ellipsoid, lowering, -1).min(0)
    likeliest = jax.lax.top_k(jnp.where(fixed.class_mask, -most, ABSENT), _SEARCHED_ALONE)[1]
    moved_most = jax.lax.top_k(-lowering[-1] - lowering[len(lowering) // 4], _SEARCHED_ALONE)[1]
    highest = jax.vmap(lambda k: _max_log_odds(ellipsoid, False, k, effort=(3, 25)))(likeliest)
    lowest = jax.vmap(lambda k: _min_log_odds(ellipsoid, False, k))(moved_most)
    return most.at[likeliest].max(highest), least.at[moved_most].min(lowest)


def _log_odds_after(ellipsoid: Ellipsoid, moves: Moves, sign: float) -> Moves:
    """Returns the log-odds against each class, when it moves by `-sign` and its rivals as given."""
    mu, sigma, class_mask = (x[None] for x in ellipsoid)
    logits = jnp.where(class_mask, mu + jnp.abs(sigma) * moves, ABSENT)
    # Taking the largest term from the sum would cancel, so the sum without it is made apart.
    top = jnp.arange(moves.shape[1])[None] == logits.argmax(-1)[:, None]
    lesser = jax.nn.logsumexp(jnp.where(top, ABSENT, logits), -1, keepdims=True)
    total = jnp.logaddexp(lesser, logits.max(-1, keepdims=True))
    shares = jnp.where(top, 0, jnp.minimum(jnp.exp(logits - total), 0.5))
    rivals = jnp.where(top, lesser, total + jnp.log1p(-shares))
    own = jnp.sqrt(jnp.maximum(1 - jnp.sum(moves**2, -1, keepdims=True) + moves**2, 0))
    return rivals - mu + sign * jnp.abs(sigma) * own


def _lowering_moves(ellipsoid: Ellipsoid) -> Moves:
    """Minimises the sum of `exp(logit)` for each radius; the last radius is 1.

    At a minimum, each logit has fallen by `W(t sigma^2 exp(mu))`, where W is Lambert's function.
    Newton's method finds the multiplier t that gives each radius.
    """
    mu, sigma = _shifted(ellipsoid)
    radii, offsets = _radii(_LOWERING_ANGLES, mu), mu + 2 * jnp.log(sigma)

    def moved(log_t: Array) -> tuple[Moves, Moves]:
        x = jnp.maximum(log_t + offsets, -80)
        soft = jax.nn.softplus(x)
        fall = soft * (1 - jnp.log1p(soft) / (2 + soft))  # Winitzki's approximation, then Newton.
        fall *= (1 + x - jnp.log(fall)) / (1 + fall)
        return fall, fall / sigma

    def newton(_: Array, log_t: Array) -> Array:
        fall, moves = moved(log_t)
        square = jnp.sum(moves**2, -1, keepdims=True) + 1e-30
        slope = jnp.sum(moves**2 / (1 + fall), -1, keepdims=True) / square
        return log_t + jnp.log(radii / jnp.sqrt(square)) / jnp.maximum(slope, 1e-3)

    linear = jnp.log(radii) - jax.nn.logsumexp(2 * (mu + jnp.log(sigma))) / 2
    return -radii * normalise(moved(jax.lax.fori_loop(0, _NEWTON_STEPS, newton, linear))[1])


def _raising_moves(ellipsoid: Ellipsoid) -> Moves:
    """Maximises that sum for each radius: from the centre, and from the strongest classes' axes."""
    mu, sigma = _shifted(ellipsoid)
    radii = _radii(_RAISING_ANGLES, mu)
    leaders = jax.lax.top_k(mu + radii * sigma, _LEADERS)[1].T
    axes = radii[None] * jax.nn.one_hot(leaders, mu.shape[1], dtype=mu.dtype)
    starts = jnp.concatenate([0 * axes[:1], axes]).reshape(-1, mu.shape[1])
    radii = jnp.tile(radii, (_LEADERS + 1, 1))

    def ascend(_: Array, moves: Moves) -> Moves:
        logits = mu + sigma * moves
        return radii * normalise(sigma * jnp.exp(logits - logits.max(-1, keepdims=True)))

    return jnp.asarray(jax.lax.fori_loop(0, _ASCENT_STEPS, ascend, starts))


def _shifted(ellipsoid: Ellipsoid) -> tuple[Float[Array, "1 classes"], Float[Array, "1 classes"]]:
    mu = jnp.where(ellipsoid.class_mask, ellipsoid.mu, -1e9)
    return (mu - mu.max())[None], jnp.maximum(jnp.abs(ellipsoid.scale), 1e-8)[None]


def _radii(count: int, like: Array) -> Float[Array, "moves 1"]:
    angles = (np.arange(count)[:, None] + 0.5) / (count - 0.5) * np.pi / 2
    return jnp.asarray(np.sin(angles), like.dtype)


def _other_classes(ellipsoid: Ellipsoid, k: ClassIndex) -> Bool[Array, " classes"]:
    return ellipsoid.class_mask & (jnp.arange(len(ellipsoid.mu)) != k)


def _margins(ellipsoid: Ellipsoid, k: ClassIndex, shift: Vector) -> Vector:
    """Returns how far each other class's shifted logit lies above that of class k."""
    return jnp.where(_other_classes(ellipsoid, k), ellipsoid.mu - ellipsoid.mu[k] + shift, ABSENT)


def _log_odds(ellipsoid: Ellipsoid, k: ClassIndex, u: Vector) -> Scalar:
    """Computes the log-odds against class k at the point u. It is convex in u."""
    offset = ellipsoid.offset(u)
    return jax.nn.logsumexp(_margins(ellipsoid, k, offset - offset[k]))


def _log_odds_gradient(ellipsoid: Ellipsoid, k: ClassIndex, u: Vector) -> Vector:
    weights = jax.nn.softmax(_margins(ellipsoid, k, ellipsoid.offset(u)))
    return ellipsoid.pull_back(weights - (jnp.arange(len(u)) == k).astype(u.dtype))


def _min_log_odds(ellipsoid: Ellipsoid, certified: bool, k: ClassIndex) -> Scalar:
    """Solves a convex problem by accelerated projected gradient; Frank-Wolfe's gap certifies it."""
    fixed = jax.lax.stop_gradient(ellipsoid)
    gradient = functools.partial(_log_odds_gradient, fixed, k)
    others = _other_classes(fixed, k)
    spread = jnp.where(others[:, None] & others[None], fixed.gap_variances, 0).max()
    lipschitz = jnp.maximum(spread / 4, 1e-6)

    def descend(step: ArrayLike, points: tuple[Vector, Vector]) -> tuple[Vector, Vector]:
        previous, lookahead = points
        point = project_to_ball(lookahead - gradient(lookahead) / lipschitz)
        count = jnp.asarray(step, point.dtype)
        return point, point + (point - previous) * count / (count + 3)

    start = -normalise(gradient(jnp.zeros_like(fixed.mu)))
    u, _ = jax.lax.fori_loop(0, 100, descend, (start, start))
    if not certified:
        return _log_odds(ellipsoid, k, u)
    duality_gap = jnp.maximum(jnp.sum(gradient(u) * u) + jnp.linalg.norm(gradient(u)), 0)
    return _log_odds(ellipsoid, k, u) - duality_gap


def _max_log_odds(
    ellipsoid: Ellipsoid, certified: bool, k: ClassIndex, effort: tuple[int, int] = (8, 50)
) -> Scalar:
    """Maximises a convex function. It has local optima, so each strong class gets a restart.

    `effort` is the most restarts, and the steps of each.
    """
    max_margins = _margins(ellipsoid, k, safe_sqrt(ellipsoid.gap_variances[k]))
    if certified:
        return jax.nn.logsumexp(max_margins)
    fixed = jax.lax.stop_gradient(ellipsoid)
    gradient = functools.partial(_log_odds_gradient, fixed, k)
    restarts = min(len(max_margins) - 1, effort[0])
    strongest = jnp.argsort(-jax.lax.stop_gradient(max_margins))[:restarts]
    directions = fixed.matrix[strongest] - fixed.matrix[k][None]
    starts = normalise(jnp.concatenate([gradient(jnp.zeros_like(fixed.mu))[None], directions]))
    ends = jax.lax.fori_loop(0, effort[1], lambda _, u: normalise(jax.vmap(gradient)(u)), starts)
    best = jnp.argmax(jax.vmap(functools.partial(_log_odds, fixed, k))(ends))
    return _log_odds(ellipsoid, k, ends[best])


def entropy_range(ellipsoid: Ellipsoid, certified: bool) -> tuple[Scalar, Scalar]:
    """Computes the lowest and the highest entropy."""
    if certified:
        return _entropy_over_intervals(*probability_range(ellipsoid, certified=True))
    fixed = jax.lax.stop_gradient(ellipsoid)
    lowest, highest = (_entropy_ascent(fixed, sign) for sign in (-1.0, 1.0))
    return _entropy_at(ellipsoid, lowest), _entropy_at(ellipsoid, highest)


def _entropy_at(ellipsoid: Ellipsoid, u: Vector) -> Scalar:
    logits, class_mask = ellipsoid.mu + ellipsoid.offset(u), ellipsoid.class_mask
    return -jnp.sum(softmax(logits, class_mask) * log_softmax(logits, class_mask))


def _entropy_ascent(ellipsoid: Ellipsoid, sign: float) -> Vector:
    """Returns the best point of several ascents of `sign * entropy`. Neither problem is convex."""
    objective = jax.value_and_grad(lambda u: sign * _entropy_at(ellipsoid, u))

    def try_step(_: ArrayLike, state: tuple[Array, ...]) -> tuple[Array, ...]:
        u, step_size, value, gradient = state
        proposal = project_to_ball(u + step_size * normalise(gradient))
        new_value, new_gradient = objective(proposal)
        accepted = proposal, jnp.minimum(1.5 * step_size, 4), new_value, new_gradient
        rejected = u, step_size / 2, value, gradient
        pairs = zip(accepted, rejected, strict=True)
        return tuple(jnp.where(new_value > value, a, b) for a, b in pairs)

    def ascend(u: Vector) -> tuple[Array, ...]:
        value, gradient = objective(u)
        # Under `shard_map`, `ones_like` varies over the same devices as the loop's result does.
        start = u, jnp.ones_like(value), value, gradient
        return tuple(jax.lax.fori_loop(0, 100, try_step, start))

    corners = normalise(centre(ellipsoid.matrix.T, ellipsoid.class_mask).T)
    interior = jnp.stack([_nearest_uniform(ellipsoid), jnp.zeros_like(ellipsoid.mu)])
    ends, _, values, _ = jax.vmap(ascend)(jnp.concatenate([interior, corners, -corners]))
    return ends[jnp.argmax(values)]


def _nearest_uniform(ellipsoid: Ellipsoid) -> Vector:
    """Finds the shortest u that makes all logits equal, and projects it onto the ball."""
    matrix = ellipsoid.matrix + jnp.diag(jnp.where(ellipsoid.diagonal == 0, 1e-6, 0))
    both = jnp.stack([ellipsoid.mu, ellipsoid.class_mask.astype(matrix.dtype)], axis=1)
    to_origin, along_ones = jax.scipy.linalg.solve_triangular(matrix, both, lower=True).T
    u = normalise(along_ones) * jnp.sum(normalise(along_ones) * to_origin) - to_origin
    return jnp.nan_to_num(project_to_ball(u))


def _entropy_over_intervals(lower: Vector, upper: Vector) -> tuple[Scalar, Scalar]:
    """Bounds the entropy of any distribution whose probabilities lie in these intervals."""

    def bisect(_: ArrayLike, bracket: tuple[Scalar, Scalar]) -> tuple[Scalar, Scalar]:
        low, high = bracket
        level = (low + high) / 2
        too_high = jnp.clip(level, *jax.lax.stop_gradient((lower, upper))).sum() > 1
        return jnp.where(too_high, low, level), jnp.where(too_high, level, high)

    # The flattest distribution has one level wherever the intervals allow it.
    cap = upper.max()
    level, _ = jax.lax.fori_loop(0, 40, bisect, (jnp.zeros_like(cap), jnp.ones_like(cap)))
    flattest = jnp.clip(level, lower, upper)
    free = ((lower < level) & (level < upper)).astype(lower.dtype)
    flattest += free * (1 - flattest.sum()) / jnp.maximum(free.sum(), 1)
    # The sharpest gives the largest allowed probability to as many classes as it can.
    sharpest = jnp.clip(1 - cap * jnp.arange(len(upper), dtype=cap.dtype), 0, cap)
    return entropy(sharpest), entropy(flattest)
