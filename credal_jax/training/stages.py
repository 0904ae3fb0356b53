"""Training a recipe's networks in the order of its routing table, and running them."""

import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from credal_jax.heads import Inputs
from credal_jax.training.batches import Rows, Shape, Statistics, TokenStates, chunks, cut
from credal_jax.training.checkpoints import Checkpoint
from credal_jax.training.loop import Material, train_stage
from credal_jax.training.recipe import GROUPS, Recipe

Variables = dict[str, PyTree]


def initial_variables(recipe: Recipe, group: str, width: int) -> PyTree:
    key = jax.random.fold_in(jax.random.key(recipe.config.seed), GROUPS.index(group))
    return _init(recipe.networks[group], width, key)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _init(network: nn.Module, width: int, key: jax.Array) -> PyTree:
    return network.init(key, Inputs.of_vectors(jnp.zeros((1, width))))


def train_networks(
    recipe: Recipe,
    material: Material,
    train: Rows,
    stop: Rows,
    checkpoints: Path | None,
    run: str = "",
) -> Variables:
    """Each stage is handed what it declares and nothing else, so it cannot read more."""
    variables: Variables = {}
    for stage in recipe.routing.stages:
        if not stage.routes:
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
            recipe,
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
    own = jax.device_put({g: variables[g] for g in recipe.networks if g in variables})
    if not own:
        return {}
    shape = Shape.for_inference(tokens)
    parts = []
    for inputs, _ in chunks(tokens, cut(tokens, rows, shape), shape, 1):
        outputs = _apply(tuple(recipe.networks.items()), own, statistics, inputs)
        count = np.count_nonzero(inputs.lengths)
        parts.append(jax.tree.map(lambda x, count=count: np.asarray(x)[:count], outputs))
    return dict(jax.tree.map(lambda *xs: np.concatenate(xs), *parts))


@functools.partial(jax.jit, static_argnums=0)
def _apply(
    networks: tuple[tuple[str, nn.Module], ...],
    variables: Variables,
    statistics: Statistics,
    chunk: Inputs,
) -> dict[str, PyTree]:
    inputs = statistics.standardise(Inputs(*(x[0] for x in chunk)))
    return {g: network.apply(variables[g], inputs) for g, network in networks if g in variables}
