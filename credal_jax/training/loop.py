"""Training one stage: a host loop over epochs, each a few compiled scans over chunks of batches."""

import dataclasses
import functools
import math
import operator
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from credal_jax._progress import progress
from credal_jax.errors import CredalError
from credal_jax.routing import Params, routed_grad
from credal_jax.training.batches import Rows, Shape, Statistics, TokenStates, chunks, cut
from credal_jax.training.checkpoints import Checkpoint
from credal_jax.training.objectives import Batch, Weights, named_losses
from credal_jax.training.recipe import GROUPS, Recipe
from credal_jax.training.step import State, descend, initial_state, scheduled_rate

_CHUNK = 16


@dataclasses.dataclass(frozen=True, eq=False)
class Material:
    """All rows' features, and what the stage at hand may read about each."""

    tokens: TokenStates
    statistics: Statistics
    shape: Shape
    given: Mapping[str, PyTree]


class _Progress(NamedTuple):
    state: State
    best: Params
    best_loss: Float[np.ndarray, ""]
    best_epoch: Float[np.ndarray, ""]
    epoch: Float[np.ndarray, ""]


def train_stage(
    recipe: Recipe,
    variables: Mapping[str, PyTree],
    material: Material,
    train: Rows,
    stop: Rows,
    checkpoint: Checkpoint,
    title: str,
) -> dict[str, PyTree]:
    """Trains the groups in `variables`, and keeps the epoch with the least loss on `stop`.

    An epoch's order and dropout follow from the seed and its number, so a run that resumes from
    a checkpoint ends on the same bits.
    """
    config, group = recipe.config, next(iter(variables))
    constants = {name: own.get("constants", {}) for name, own in variables.items()}
    params = {name: own["params"] for name, own in variables.items()}
    epochs = max(
        config.epochs, math.ceil(config.min_steps / math.ceil(len(train) / config.batch_size))
    )
    now = checkpoint.restore(_Progress(initial_state(params), params, *np.array([np.inf, 0, 0])))

    def batches(rows: list[Rows]) -> Iterator[Batch]:
        for inputs, places in chunks(material.tokens, rows, material.shape, _CHUNK):
            given = jax.tree.map(operator.itemgetter(places), material.given)
            yield Batch(inputs, given, constants, Weights.of(config), None)

    with progress(title, epochs, done=int(now.epoch)) as advance:
        while now.epoch < epochs and not 0 < config.patience <= now.epoch - now.best_epoch:
            epoch, state = int(now.epoch), now.state
            order = np.random.default_rng([config.seed, GROUPS.index(group), epoch])
            steps = cut(material.tokens, order.permutation(train), material.shape)
            for index, batch in enumerate(batches(steps)):
                done = (epoch + (index * _CHUNK + np.arange(_CHUNK) + 0.5) / len(steps)) / epochs
                seed = np.uint32(order.integers(2**32))
                # Waiting for the chunk before this one keeps only two in memory.
                jax.block_until_ready(state)
                state = _train_chunk(recipe, group, state, material.statistics, batch, seed, done)
            held_out = batches(cut(material.tokens, stop, material.shape))
            loss = sum(
                float(_chunk_loss(recipe, group, state.params, material.statistics, b))
                for b in held_out
            )
            if not (
                math.isfinite(loss) and all(np.isfinite(x).all() for x in jax.tree.leaves(state))
            ):
                raise CredalError(
                    f"The loss of the {group} head diverged in epoch {epoch + 1}. Lower "
                    f"--learning_rate (now {config.learning_rate:g}) or the losses' weights."
                )
            now = now._replace(state=state, epoch=now.epoch + 1)
            # With no rows to stop on the loss is always 0, and the last epoch is kept.
            if loss <= now.best_loss:
                now = now._replace(
                    best=state.params, best_loss=np.array(loss), best_epoch=now.epoch
                )
            checkpoint.save(now)
            advance(1)
    return {name: {**own, "params": now.best[name]} for name, own in variables.items()}


@functools.partial(jax.jit, static_argnums=(0, 1))
def _train_chunk(
    recipe: Recipe,
    group: str,
    state: State,
    statistics: Statistics,
    chunk: Batch,
    seed: Array,
    done: Float[Array, " steps"],
) -> State:
    routes, config = recipe.routing.stage_of(group).routes, recipe.config
    gradient = routed_grad(named_losses(recipe, routes), routes)

    def step(state: State, step_inputs: tuple[PyTree, ...]) -> tuple[State, None]:
        inputs, given, key, progress = step_inputs

        def update(state: State) -> State:
            batch = chunk._replace(inputs=statistics.standardise(inputs), given=given, key=key)
            rate = scheduled_rate(config.learning_rate, progress)
            return descend(state, gradient(state.params, batch), rate, config.weight_decay)

        return jax.lax.cond(inputs.lengths.any(), update, lambda state: state, state), None

    keys = jax.random.split(jax.random.key(seed), len(done))
    return jax.lax.scan(step, state, (chunk.inputs, chunk.given, keys, done))[0]


@functools.partial(jax.jit, static_argnums=(0, 1))
def _chunk_loss(
    recipe: Recipe, group: str, params: Params, statistics: Statistics, chunk: Batch
) -> Float[Array, ""]:
    """The stage's losses on each batch, weighted by its number of items."""
    losses = named_losses(recipe, recipe.routing.stage_of(group).routes)

    def one(step_inputs: tuple[PyTree, ...]) -> Float[Array, ""]:
        inputs, given = step_inputs
        batch = chunk._replace(inputs=statistics.standardise(inputs), given=given)
        return jnp.count_nonzero(inputs.lengths) * sum(
            loss(params, batch) for loss in losses.values()
        )

    return jax.lax.map(one, (chunk.inputs, chunk.given)).sum()
