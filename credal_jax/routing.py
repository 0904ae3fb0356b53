"""Explicit gradient routing: which loss trains which group, and what each stage may read."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

__all__ = ["RoutingTable", "Stage", "routed_grad"]

Params = Mapping[str, PyTree]
Loss = Callable[[Params, Any], Float[Array, ""]]
Routes = Mapping[str, str | Sequence[str]]


def _names(groups: str | Sequence[str]) -> tuple[str, ...]:
    return (groups,) if isinstance(groups, str) else tuple(groups)


def routed_grad(
    losses: Mapping[str, Loss], routes: "Routes | RoutingTable"
) -> Callable[[Params, Any], dict[str, PyTree]]:
    """Like `jax.grad`, but each loss is differentiated only by the groups that it is routed to.

    Args:
      losses: Named functions `(params, batch) -> scalar`, where `params` maps each group's name to
        its pytree. A loss may read any group.
      routes: For each loss, the group or groups that it trains; or a `RoutingTable`.

    Returns:
      A function of `(params, batch)` that gives gradients in the shape of `params`. A group's
      gradient is that of the sum of its losses, and zeros if it has none.

    >>> losses = {"fit": lambda p, x: (p["mean"] - x) ** 2,
    ...           "spread": lambda p, x: (p["scale"] - abs(p["mean"] - x)) ** 2}
    >>> gradient = routed_grad(losses, {"fit": "mean", "spread": "scale"})
    >>> jax.tree.map(float, gradient({"mean": 3.0, "scale": 0.5}, 1.0))
    {'mean': 4.0, 'scale': -3.0}
    """
    table = routes.routes if isinstance(routes, RoutingTable) else routes
    trains = {loss: _names(groups) for loss, groups in table.items()}
    if set(trains) != set(losses):
        raise ValueError(
            "routes must map each loss's name to the groups that it trains, or to (). "
            f"The losses are {sorted(losses)}, and the routes are for {sorted(trains)}."
        )

    def group_gradient(group: str, params: Params, batch: Any) -> PyTree:
        def objective(own: PyTree) -> Float[Array, ""]:
            current = {**params, group: own}
            terms = [losses[name](current, batch) for name in trains if group in trains[name]]
            return sum(terms, jnp.zeros(()))

        if any(group in groups for groups in trains.values()):
            return jax.grad(objective)(params[group])
        return jax.tree.map(jnp.zeros_like, params[group])

    def gradient(params: Params, batch: Any) -> dict[str, PyTree]:
        if unknown := {group for groups in trains.values() for group in groups} - set(params):
            raise ValueError(f"Routes lead to {sorted(unknown)}, but params has {sorted(params)}.")
        return {group: group_gradient(group, params, batch) for group in params}

    return gradient


@dataclasses.dataclass(frozen=True)
class Stage:
    """Things that are fitted together, and then frozen.

    Attributes:
      fits: The parameter groups or calibrators that the stage fits. Two groups in one stage are
        coupled.
      reads: The targets, and the products of earlier stages, that it may use.
      routes: For each of its losses, the groups that the loss trains. A calibrator has none.
    """

    fits: tuple[str, ...]
    reads: tuple[str, ...] = ()
    routes: Routes = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class RoutingTable:
    """Stages in the order in which they are fitted. Dependencies can only run one way.

    Attributes:
      stages: Each may read only targets and what earlier ones have fitted.

    >>> table = RoutingTable((
    ...     Stage(("mean",), reads=("votes",), routes={"likelihood": "mean"}),
    ...     Stage(("aleatoric",), reads=("entropy",), routes={"aleatoric": "aleatoric"}),
    ...     Stage(("epistemic",), reads=("mean",), routes={"epistemic": "epistemic"}),
    ... ))
    >>> sorted(table.depends_on("epistemic"))
    ['mean', 'votes']
    """

    stages: tuple[Stage, ...]

    def __post_init__(self) -> None:
        fitted = [name for stage in self.stages for name in stage.fits]
        losses = [name for stage in self.stages for name in stage.routes]
        if len(set(fitted)) < len(fitted) or len(set(losses)) < len(losses):
            raise ValueError(f"Each group and each loss has one stage; got {fitted} and {losses}.")
        pending = set(fitted)
        for stage in self.stages:
            if early := pending.intersection(stage.reads):
                raise ValueError(f"{stage.fits} reads {sorted(early)} before that is frozen.")
            for loss, groups in stage.routes.items():
                if not set(_names(groups)) <= set(stage.fits):
                    raise ValueError(f"Loss {loss!r} trains {groups}, outside {stage.fits}.")
            pending -= set(stage.fits)

    @property
    def routes(self) -> Routes:
        """For each loss of any stage, the group or groups that it trains."""
        return {loss: groups for stage in self.stages for loss, groups in stage.routes.items()}

    def stage_of(self, name: str) -> Stage:
        """The stage that fits the group or calibrator `name`."""
        for stage in self.stages:
            if name in stage.fits:
                return stage
        raise ValueError(f"No stage fits {name!r}.")

    def depends_on(self, name: str) -> frozenset[str]:
        """The targets, groups and calibrators that can change `name`, directly or not."""
        stage = self.stage_of(name)
        found = {*stage.reads, *stage.fits} - {name}
        for earlier in self.stages:
            for read in set(earlier.fits) & set(stage.reads):
                found |= self.depends_on(read)
        return frozenset(found)
