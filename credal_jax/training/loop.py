"""Training one stage: a host loop over epochs, each a few compiled scans over chunks of batches."""

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from credal_jax._progress import progress
from credal_jax.config import Config
from credal_jax.errors import CredalError
from credal_jax.routing import Loss, Params, Routes, routed_grad
from credal_jax.training.batches import Rows, Shape, Statistics, TokenStates, chunks, cut
from credal_jax.training.checkpoints import Checkpoint
from credal_jax.training.objectives import Batch, Weights
from credal_jax.training.recipe import GROUPS
from credal_jax.training.step import State, descend, initial_state, scheduled_rate

_CHUNK = 16

Watcher = Callable[[Mapping[str, PyTree]], None]


class Objective(Protocol):
    """Losses and the groups that they train. Equal objectives share their compiled code."""

    def __hash__(self) -> int: ...

    @property
    def routes(self) -> Routes: ...

    @property
    def losses(self) -> Mapping[str, Loss]: ...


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
    objective: Objective,
    config: Config,
    variables: Mapping[str, PyTree],
    material: Material,
    train: Rows,
    stop: Rows,
    checkpoint: Checkpoint,
    title: str,
    watch: Watcher | None = None,
) -> dict[str, PyTree]:
    """Trains the groups in `variables`, and keeps the epoch with the least loss on `stop`.

    An epoch's order and dropout follow from the seed and its number, so a run that resumes from
    a checkpoint ends on the same bits. `watch` is shown the variables after each epoch.
    """
    group, rates = next(iter(variables)), (config.learning_rate, config.weight_decay)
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

    def holding(params: Params) -> dict[str, PyTree]:
        return {name: {**own, "params": params[name]} for name, own in variables.items()}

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
                state = _train_chunk(
                    objective, state, material.statistics, batch, seed, done, *rates
                )
            held_out = batches(cut(material.tokens, stop, material.shape))
            loss = sum(
                float(_chunk_loss(objective, state.params, material.statistics, b))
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
            if watch:
                watch(holding(state.params))
            advance(1)
    return holding(now.best)


@functools.partial(jax.jit, static_argnums=0)
def _train_chunk(
    objective: Objective,
    state: State,
    statistics: Statistics,
    chunk: Batch,
    seed: Array,
    done: Float[Array, " steps"],
    peak_rate: float,
    decay: float,
) -> State:
    gradient = routed_grad(objective.losses, objective.routes)

    def step(state: State, step_inputs: tuple[PyTree, ...]) -> tuple[State, None]:
        inputs, given, key, progress = step_inputs

        def update(state: State) -> State:
            batch = chunk._replace(inputs=statistics.standardise(inputs), given=given, key=key)
            rate = scheduled_rate(peak_rate, progress)
            return descend(state, gradient(state.params, batch), rate, decay)

        return jax.lax.cond(inputs.lengths.any(), update, lambda state: state, state), None

    keys = jax.random.split(jax.random.key(seed), len(done))
    return jax.lax.scan(step, state, (chunk.inputs, chunk.given, keys, done))[0]


@functools.partial(jax.jit, static_argnums=0)
def _chunk_loss(
    objective: Objective, params: Params, statistics: Statistics, chunk: Batch
) -> Float[Array, ""]:
    """The stage's losses on each batch, weighted by its number of items."""

    def one(step_inputs: tuple[PyTree, ...]) -> Float[Array, ""]:
        inputs, given = step_inputs
        batch = chunk._replace(inputs=statistics.standardise(inputs), given=given)
        return jnp.count_nonzero(inputs.lengths) * sum(
            loss(params, batch) for loss in objective.losses.values()
        )

    return jax.lax.map(one, (chunk.inputs, chunk.given)).sum()
