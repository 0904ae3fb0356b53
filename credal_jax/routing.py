"""Explicit gradient routing: which loss trains which group, and what each stage may read."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from credal_jax._core.arrays import as_float
from credal_jax.errors import CredalError

__all__ = ["RoutingTable", "Stage", "check_separation", "routed_grad", "routed_value_and_grad"]

Params = Mapping[str, PyTree]
Loss = Callable[[Params, PyTree], Float[Array, ""]]
Routes = Mapping[str, str | Sequence[str]]
# Takes the parameters and any further arguments. With `has_aux` it returns a pair.
GeneralLoss = Callable[..., PyTree]
ParamsT = TypeVar("ParamsT", bound=Params)


def _names(groups: str | Sequence[str]) -> tuple[str, ...]:
    return (groups,) if isinstance(groups, str) else tuple(groups)


@dataclasses.dataclass(frozen=True)
class Stage:
    """Parameter groups or calibrators that are fitted together, and then frozen.

    Attributes:
      fits: The parameter groups or calibrators that the stage fits. Two groups in one stage are
        coupled.
      reads: The targets, and the products of earlier stages, that it may use.
      routes: For each of its losses, the groups that the loss trains. A calibrator has none.

    Examples:
      >>> Stage(("mean",), reads=("votes",), routes={"likelihood": "mean"}).fits
      ('mean',)
    """

    fits: tuple[str, ...]
    reads: tuple[str, ...] = ()
    routes: Routes = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class RoutingTable:
    """Stages in the order in which they are fitted. Dependencies can only run one way.

    Attributes:
      stages: Each may read only targets and what earlier ones have fitted.

    Examples:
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
            raise CredalError(f"Each group and each loss has one stage; got {fitted} and {losses}.")
        pending = set(fitted)
        for stage in self.stages:
            if early := pending.intersection(stage.reads):
                raise CredalError(f"{stage.fits} reads {sorted(early)} before that is frozen.")
            for loss, groups in stage.routes.items():
                if not set(_names(groups)) <= set(stage.fits):
                    raise CredalError(f"Loss {loss!r} trains {groups}, outside {stage.fits}.")
            pending -= set(stage.fits)

    @property
    def routes(self) -> Routes:
        """For each loss of any stage, the group or groups that it trains."""
        return {loss: groups for stage in self.stages for loss, groups in stage.routes.items()}

    def stage_of(self, name: str) -> Stage:
        """Returns the stage that fits the group or calibrator `name`."""
        for stage in self.stages:
            if name in stage.fits:
                return stage
        raise CredalError(f"No stage fits {name!r}.")

    def depends_on(self, name: str) -> frozenset[str]:
        """Returns the targets, groups and calibrators that can change `name`, directly or not."""
        stage = self.stage_of(name)
        found = {*stage.reads, *stage.fits} - {name}
        for earlier in self.stages:
            for read in set(earlier.fits) & set(stage.reads):
                found |= self.depends_on(read)
        return frozenset(found)


def routed_value_and_grad(
    losses: Mapping[str, GeneralLoss], routes: Routes | RoutingTable, *, has_aux: bool = False
) -> Callable[..., tuple[PyTree, PyTree]]:
    """Creates a function that evaluates each loss once, and gives it only its groups' gradients.

    The gradient of group g is `sum_l d loss_l / d params[g]`, over the losses l that are routed to
    g. To a loss, every other group is a constant.

    Args:
      losses: Named functions `(params, *args, **kwargs) -> scalar`. `params` maps each group's name
        to its pytree, in a `dict`, `FrozenDict` or `nnx.State`. A loss may read any group.
      routes: For each loss, the group or groups that it trains, or `()` to only evaluate it; or a
        `RoutingTable`.
      has_aux: Whether every loss returns a pair `(scalar, aux)`, such as new batch statistics.

    Returns:
      A function of `(params, *args, **kwargs)` that returns `(values, gradients)`, or with
      `has_aux`, `((values, aux), gradients)`. `values` and `aux` are dicts by loss name.
      `gradients` has the type and the structure of `params`, with zeros for an untrained group.

    Examples:
      >>> losses = {"fit": lambda p, x: (p["mean"] - x) ** 2,
      ...           "spread": lambda p, x: (p["scale"] - abs(p["mean"] - x)) ** 2}
      >>> step = routed_value_and_grad(losses, {"fit": "mean", "spread": "scale"})
      >>> jax.tree.map(float, step({"mean": 3.0, "scale": 0.5}, 1.0))
      ({'fit': 4.0, 'spread': 2.25}, {'mean': 4.0, 'scale': -3.0})
    """
    targets = _targets(losses, routes)
    trained_names = {group for names in targets.values() for group in names}

    def value_and_grad(params: ParamsT, *args: object, **kwargs: object) -> tuple[PyTree, ParamsT]:
        groups, rebuild = _split(params, trained_names)

        def total(trained: dict[str, PyTree]) -> tuple[Float[Array, ""], PyTree]:
            values, aux = {}, {}
            for name, names in targets.items():
                current = rebuild(groups | {group: trained[group] for group in names})
                output = losses[name](current, *args, **kwargs)
                values[name], aux[name] = _scalar_and_aux(name, output, has_aux)
            objective = sum((as_float(values[name]) for name in targets if targets[name]), 0.0)
            return jnp.asarray(objective), (values, aux) if has_aux else values

        trained = {name: group for name, group in groups.items() if name in trained_names}
        gradients, outputs = jax.grad(total, has_aux=True)(trained)
        for name in groups.keys() - trained_names:
            gradients[name] = jax.tree.map(jnp.zeros_like, groups[name])
        return outputs, rebuild(gradients)

    return value_and_grad


def routed_grad(
    losses: Mapping[str, Loss], routes: Routes | RoutingTable
) -> Callable[[ParamsT, PyTree], ParamsT]:
    """Creates a gradient function in which each loss reaches only the groups it is routed to.

    The gradient of group g is `sum_l d loss_l / d params[g]`, over the losses l that are routed to
    g. `routed_value_and_grad` also returns the losses' values, and takes further arguments.

    Args:
      losses: Named functions `(params, batch) -> scalar`, where `params` maps each group's name to
        its pytree. A loss may read any group.
      routes: For each loss, the group or groups that it trains; or a `RoutingTable`.

    Returns:
      A function of `(params, batch)` that returns gradients with the type and the structure of
      `params`, and zeros for an untrained group.

    Examples:
      >>> losses = {"fit": lambda p, x: (p["mean"] - x) ** 2,
      ...           "spread": lambda p, x: (p["scale"] - abs(p["mean"] - x)) ** 2}
      >>> gradient = routed_grad(losses, {"fit": "mean", "spread": "scale"})
      >>> jax.tree.map(float, gradient({"mean": 3.0, "scale": 0.5}, 1.0))
      {'mean': 4.0, 'scale': -3.0}
    """
    targets = {name: names for name, names in _targets(losses, routes).items() if names}
    value_and_grad = routed_value_and_grad({name: losses[name] for name in targets}, targets)
    return lambda params, batch: value_and_grad(params, batch)[1]


def check_separation(
    losses: Mapping[str, GeneralLoss],
    routes: Routes | RoutingTable,
    params: Params,
    batch: PyTree,
    *args: object,
    has_aux: bool = False,
    **kwargs: object,
) -> dict[str, dict[str, float]]:
    """Finds the gradients that routing would discard: which loss leaks into which group.

    Loss l leaks into group g when `d loss_l / d params[g]` is not zero and l is not routed to g.
    The check is of these parameters and this batch, so a layer that is initialised to zero hides
    the leaks behind it until it has been trained for a step. Call it outside `jit`.

    Args:
      losses: As in `routed_value_and_grad`.
      routes: As in `routed_value_and_grad`.
      params: The parameters, by group.
      batch: The losses' second argument.
      *args: Their further arguments.
      has_aux: Whether every loss returns a pair `(scalar, aux)`.
      **kwargs: Their keyword arguments.

    Returns:
      `{loss: {group: largest absolute gradient}}` for each leak, and `{}` if there is none. A
      gradient that is NaN counts as a leak.

    Examples:
      >>> losses = {"fit": lambda p, x: (p["mean"] - x) ** 2,
      ...           "spread": lambda p, x: (p["scale"] - abs(p["mean"] - x)) ** 2}
      >>> table = {"fit": "mean", "spread": "scale"}
      >>> check_separation(losses, table, {"mean": 3., "scale": .5}, 1.)
      {'spread': {'mean': 3.0}}
    """
    targets = _targets(losses, routes)
    groups, rebuild = _split(params, (group for names in targets.values() for group in names))

    def value(others: dict[str, PyTree], name: str) -> Float[Array, ""]:
        output = losses[name](rebuild(groups | others), batch, *args, **kwargs)
        return as_float(_scalar_and_aux(name, output, has_aux)[0])

    leaks: dict[str, dict[str, float]] = {}
    for name, names in targets.items():
        others = {group: tree for group, tree in groups.items() if group not in names}
        for group, gradient in jax.grad(value, allow_int=True)(others, name).items():
            leaves = [x for x in jax.tree.leaves(gradient) if x.dtype != jax.dtypes.float0]
            largest = [as_float(jnp.abs(x).max(initial=0)) for x in leaves]
            if (size := float(jnp.array(largest).max(initial=0))) != 0:
                leaks.setdefault(name, {})[group] = size
    return leaks


def _targets(
    losses: Mapping[str, GeneralLoss], routes: Routes | RoutingTable
) -> dict[str, tuple[str, ...]]:
    """Returns the groups that each loss trains."""
    table = routes.routes if isinstance(routes, RoutingTable) else routes
    if set(table) != set(losses):
        raise CredalError(
            "routes must map each loss's name to the groups that it trains, or to (). "
            f"The losses are {sorted(losses)}, and the routes are for {sorted(table)}."
        )
    return {name: _names(groups) for name, groups in table.items()}


def _split(
    params: Params, required: Iterable[str]
) -> tuple[dict[str, PyTree], Callable[[dict[str, PyTree]], PyTree]]:
    """Returns the groups by name, and a function that rebuilds the type of `params` from them."""
    if not isinstance(params, Iterable):
        raise CredalError(
            f"params must map each group's name to its parameters; got a {type(params).__name__}. "
            "For an NNX module, pass nnx.state(model, nnx.Param)."
        )
    if unknown := set(required) - set(params):
        raise CredalError(f"Routes lead to {sorted(unknown)}, but params has {sorted(params)}.")
    # JAX would sort a dict's keys, and cannot rebuild a mapping that is not a pytree.
    if type(params) is dict or jax.tree_util.all_leaves([params]):
        return dict(params), lambda groups: {name: groups[name] for name in params}
    children, structure = jax.tree.flatten_with_path(params, is_leaf=lambda x: x is not params)
    by_name = {path[0].key: child for path, child in children}
    return by_name, lambda groups: jax.tree.unflatten(structure, [groups[name] for name in by_name])


def _scalar_and_aux(name: str, output: PyTree, has_aux: bool) -> tuple[PyTree, PyTree]:
    is_sequence = isinstance(output, tuple | list)
    if has_aux and not (is_sequence and len(output) == 2):
        raise CredalError(f"With has_aux=True, loss {name!r} must return a pair (scalar, aux).")
    if is_sequence and not has_aux:
        raise CredalError(
            f"Loss {name!r} returns several values. Use routed_value_and_grad with has_aux=True."
        )
    value, aux = output if has_aux else (output, None)
    if jnp.shape(value) != ():
        raise CredalError(
            f"Loss {name!r} must return a scalar; got the shape {jnp.shape(value)}. "
            "Reduce it, for example with masked_mean."
        )
    return value, aux
