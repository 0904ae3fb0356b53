"""One optimiser step, with each group's clipping and moments kept apart."""

from typing import NamedTuple

import jax
import optax
from jaxtyping import Array, Float, PyTree

from credal_jax.routing import Params

_CLIP = 1.0


class State(NamedTuple):
    """Both are by group."""

    params: dict[str, PyTree]
    moments: dict[str, optax.OptState]


def _optimiser(rate: Float[Array, ""] | float, decay: float) -> optax.GradientTransformation:
    return optax.chain(optax.clip_by_global_norm(_CLIP), optax.adamw(rate, weight_decay=decay))


def initial_state(params: Params) -> State:
    return State(dict(params), {g: _optimiser(0.0, 0.0).init(own) for g, own in params.items()})


def descend(state: State, gradients: Params, rate: Float[Array, ""] | float, decay: float) -> State:
    """Clipped AdamW on each group alone. One clip over all groups would couple them."""
    params, moments = {}, {}
    for group, own in state.params.items():
        updates, moments[group] = _optimiser(rate, decay).update(
            gradients[group], state.moments[group], own
        )
        params[group] = optax.apply_updates(own, updates)
    return State(params, moments)


def scheduled_rate(peak: float, progress: Float[Array, ""]) -> Float[Array, ""]:
    """A warm-up over the first tenth, then a cosine, as `progress` goes from 0 to 1."""
    schedule = optax.warmup_cosine_decay_schedule(0.0, 1.0, 100, 1000)
    return peak * jax.numpy.asarray(schedule(1000 * progress))
