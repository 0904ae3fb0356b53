"""One pure optimiser step, with each group's clipping and moments kept apart."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import jax
import optax
from jaxtyping import Array, Float, PyTree

from credal_jax.routing import Loss, Params, Routes, routed_grad

Number = Float[Array, ""] | float


class Objective(Protocol):
    """Losses and the groups that they train. Equal objectives share their compiled code."""

    def __hash__(self) -> int: ...

    @property
    def routes(self) -> Routes: ...

    @property
    def losses(self) -> Mapping[str, Loss]: ...


class State(NamedTuple):
    """Both are by group."""

    params: dict[str, PyTree]
    moments: dict[str, optax.OptState]


class Optimiser(NamedTuple):
    """AdamW, after the gradient's norm is clipped."""

    decay: Number = 0.0
    clip: Number = math.inf

    def at(self, rate: Number) -> optax.GradientTransformation:
        return optax.chain(
            optax.clip_by_global_norm(self.clip), optax.adamw(rate, weight_decay=self.decay)
        )


@jax.jit
def initial_state(params: Params) -> State:
    return State(dict(params), {g: Optimiser().at(0.0).init(own) for g, own in params.items()})


def descend(state: State, gradients: Params, optimiser: Optimiser, rate: Number) -> State:
    """Each group alone. One clip over all groups would couple them."""
    params, moments = {}, {}
    for group, own in state.params.items():
        updates, moments[group] = optimiser.at(rate).update(
            gradients[group], state.moments[group], own
        )
        params[group] = optax.apply_updates(own, updates)
    return State(params, moments)


def step(
    objective: Objective,
    state: State,
    batch: Any,
    optimiser: Optimiser,
    rate: Number,
    axis_name: str | None = None,
) -> State:
    """Under `jax.pmap`, `axis_name` averages the devices' gradients. Under `jit` none is needed."""
    gradients = routed_grad(objective.losses, objective.routes)(state.params, batch)
    if axis_name:
        gradients = jax.lax.pmean(gradients, axis_name)
    return descend(state, gradients, optimiser, rate)
