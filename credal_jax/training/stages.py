"""Training a recipe's networks in the order of its routing table, and running them."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from credal_jax.heads import Inputs
from credal_jax.training.batches import Rows, Shape, Statistics, TokenStates, chunks, cut
from credal_jax.training.checkpoints import Checkpoint
from credal_jax.training.loop import Material, Objective, train_stage
from credal_jax.training.objectives import StageObjective
from credal_jax.training.recipe import GROUPS, Recipe

Variables = dict[str, PyTree]


def initial_variables(recipe: Recipe, group: str, width: int) -> PyTree:
    key = jax.random.fold_in(jax.random.key(recipe.config.seed), GROUPS.index(group))
    return initialise(recipe.networks[group], key, Inputs.of_vectors(jnp.zeros((1, width))))


@functools.partial(jax.jit, static_argnums=0)
def initialise(network: nn.Module, key: jax.Array, example: Inputs) -> PyTree:
    return network.init(key, example)


def train_networks(
    recipe: Recipe,
    material: Material,
    train: Rows,
    stop: Rows,
    checkpoints: Path | None,
    run: str = "",
    *,
    trained: Mapping[str, PyTree] | None = None,
    objective: Callable[[Recipe, str], Objective] = StageObjective,
) -> Variables:
    """Each stage is handed what it declares and nothing else, so it cannot read more.

    The keywords serve ablations: groups that need no training again, and other losses.
    """
    variables = dict(trained or {})
    for stage in recipe.routing.stages:
        if not stage.routes or variables.keys() >= set(stage.fits):
            continue
        everything = np.arange(len(material.tokens))
        frozen = {group: variables[group] for group in stage.reads if group in variables}
        given = {name: material.given[name] for name in stage.reads if name not in frozen}
        given |= run_networks(recipe, frozen, material.statistics, material.tokens, everything)
        width = len(material.statistics.mean)
        # Errors on training rows shrink as the mean head overfits; held-out ones do not.
        held_out = "epistemic" in stage.fits and recipe.config.errors == "held_out" and len(stop)
        name = " and ".join(stage.fits)
        variables |= train_stage(
            objective(recipe.structure, stage.fits[0]),
            recipe.config,
            {group: initial_variables(recipe, group, width) for group in stage.fits},
            dataclasses.replace(material, given=given),
            *((stop, stop[:0]) if held_out else (train, stop)),
            Checkpoint(
                checkpoints / f"{name} {run}".strip().replace(" ", "-") if checkpoints else None
            ),
            f"Training {name}{f' ({run})' if run else ''}, epochs",
        )
    return dict(jax.tree.map(np.asarray, variables))


def run_networks(
    recipe: Recipe,
    variables: Mapping[str, PyTree],
    statistics: Statistics,
    tokens: TokenStates,
    rows: Rows,
) -> dict[str, PyTree]:
    """The output, for `rows`, of each network that is in `variables`."""
    networks = tuple(pair for pair in recipe.structure.networks.items() if pair[0] in variables)
    if not networks:
        return {}
    own = jax.device_put({group: variables[group] for group, _ in networks})
    apply = functools.partial(_apply, networks, own, statistics)
    return dict(map_rows(apply, tokens, rows, Shape.for_inference(tokens)))


def map_rows(
    function: Callable[[Inputs], PyTree], tokens: TokenStates, rows: Rows, shape: Shape
) -> PyTree:
    """Applies a compiled function to `rows`, in batches of one shape."""
    parts = []
    for chunk, _ in chunks(tokens, cut(tokens, rows, shape), shape, 1):
        inputs = Inputs(*(x[0] for x in chunk))
        count = np.count_nonzero(inputs.lengths)
        parts.append(jax.tree.map(lambda x, count=count: np.asarray(x)[:count], function(inputs)))
    return jax.tree.map(lambda *xs: np.concatenate(xs), *parts)


@functools.partial(jax.jit, static_argnums=0)
def _apply(
    networks: tuple[tuple[str, nn.Module], ...],
    variables: Variables,
    statistics: Statistics,
    batch: Inputs,
) -> dict[str, PyTree]:
    inputs = statistics.standardise(batch)
    return {group: network.apply(variables[group], inputs) for group, network in networks}
