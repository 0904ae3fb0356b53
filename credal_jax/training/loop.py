"""The training loop: epochs on the host, each a few compiled runs of steps over chunks."""

import dataclasses
import math
import operator
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree, UInt32

from credal_jax._runtime import devices, hosts
from credal_jax._runtime.devices import compiled_with
from credal_jax._runtime.progress import progress
from credal_jax._runtime.threads import prefetched, stop_if_abandoned
from credal_jax.encoders.features import Indices, Ragged
from credal_jax.errors import CredalError
from credal_jax.routing import Params
from credal_jax.training.batches import BatchShape, batch_at, chunks, cut, on_devices
from credal_jax.training.checkpoints import Checkpoint
from credal_jax.training.scaler import Scaler, prepared
from credal_jax.training.step import Batch, Objective, Optimiser, TrainState, initial_state, step

CHUNK = 16
_SHARE_OF_DEVICE = 0.25
# A CPU reads the cache's mapped files nearly as fast, and they take no memory.
_MOST_BYTES_ON_CPU = 2**28

Watcher = Callable[[Mapping[str, PyTree]], None]


class Resident(NamedTuple):
    """Features that stay on the devices, so that an epoch sends only their positions.

    `positions` has one column: each token's row in `states`. Row 0 is zero, and pads.
    """

    states: Float[Array, "rows width"]
    positions: Ragged


_KEPT: weakref.WeakKeyDictionary[Ragged, Resident | None] = weakref.WeakKeyDictionary()
_LOCK = threading.Lock()


def resident(tokens: Ragged) -> Resident | None:
    """Returns the one copy of `tokens` on the devices, or None if they are too large."""
    with _LOCK:
        if tokens not in _KEPT:
            _KEPT[tokens] = _placed(tokens)
        return _KEPT[tokens]


def _placed(tokens: Ragged) -> Resident | None:
    lengths, count, dtype = tokens.lengths, int(tokens.lengths.sum()), tokens.blocks[0].dtype
    # A power of two, so that data of similar size share their compiled code.
    rows, stats = max(2**12, 1 << count.bit_length()), jax.local_devices()[0].memory_stats()
    budget = _SHARE_OF_DEVICE * stats["bytes_limit"] if stats else _MOST_BYTES_ON_CPU
    if hosts.anywhere(rows * tokens.width * dtype.itemsize > budget):
        return None
    states = np.zeros((rows, tokens.width), dtype)
    tokens.joined(states[1 : count + 1])
    numbers = np.arange(1, count + 1, dtype=np.int32)[:, None]
    positions = Ragged([numbers], 0 * lengths, lengths.cumsum() - lengths, lengths)
    return Resident(devices.place(states), positions)


class Source(NamedTuple):
    """With `states`, a chunk's tokens are positions in them."""

    scaler: Scaler | None = None
    states: Float[Array, "rows width"] | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class TrainData:
    """All rows' features, and under `given` what the losses may read about each row."""

    tokens: Ragged
    scaler: Scaler | None
    shape: BatchShape
    given: Mapping[str, PyTree]

    @property
    def source(self) -> "Source":
        kept = resident(self.tokens)
        return Source(self.scaler, kept and kept.states)

    def chunks(
        self, batches: Sequence[Indices], constants: PyTree, weights: PyTree
    ) -> Iterator[Batch]:
        """Yields chunks of batches, prefetched to the devices, to be read through `source`."""
        tokens = kept.positions if (kept := resident(self.tokens)) else self.tokens

        def made() -> Iterator[Batch]:
            for inputs, places in chunks(tokens, batches, self.shape, CHUNK):
                given = jax.tree.map(operator.itemgetter(places), self.given)
                yield Batch(on_devices(inputs), given, constants, weights, None)

        return prefetched(made())


class Epoch(NamedTuple):
    """Each step's rows, random key and learning rate; and the weights that the losses read."""

    batches: Sequence[Indices]
    keys: UInt32[np.ndarray, "steps 2"]
    rates: Float[np.ndarray, " steps"]
    weights: PyTree


@dataclasses.dataclass(frozen=True, kw_only=True)
class LoopConfig:
    """How to train. `epoch` must follow from its number alone, so that a run can resume.

    The epoch with the least `held_out_loss` is kept, and the last one among equals. With a `title`
    there is a progress bar. `diverged` is the error's message, in which `{}` is the epoch.
    """

    epochs: int
    epoch: Callable[[int], Epoch]
    held_out_loss: Callable[[Params, int], float]
    optimiser: Optimiser
    diverged: str
    patience: int = 0
    title: str = ""


class _Progress(NamedTuple):
    state: TrainState
    best: Params
    best_loss: Float[np.ndarray, ""]
    best_epoch: Float[np.ndarray, ""]
    epoch: Float[np.ndarray, ""]


def train(
    objective: Objective,
    loop_config: LoopConfig,
    variables: Mapping[str, PyTree],
    data: TrainData,
    checkpoint: Checkpoint | None = None,
    watch: Watcher | None = None,
) -> dict[str, PyTree]:
    """Trains the groups in `variables`. `watch` is shown them after each epoch."""
    checkpoint, constants = checkpoint or Checkpoint(None), constants_of(variables)
    params = {name: group_variables["params"] for name, group_variables in variables.items()}
    start = _Progress(initial_state(params), params, *np.array([np.inf, 0, 0], np.float32))
    now = checkpoint.restore(jax.device_get(start))

    def with_params(params: Params) -> dict[str, PyTree]:
        return {
            name: {**group_variables, "params": params[name]}
            for name, group_variables in variables.items()
        }

    state = devices.place(now.state)
    source, optimiser = devices.place((data.source, loop_config.optimiser))
    with progress(
        loop_config.title, loop_config.epochs, done=int(now.epoch), show=bool(loop_config.title)
    ) as tick:
        while (
            now.epoch < loop_config.epochs
            and not 0 < loop_config.patience <= now.epoch - now.best_epoch
        ):
            batches, keys, rates, weights = loop_config.epoch(int(now.epoch))
            for index, chunk in enumerate(data.chunks(batches, constants, weights)):
                steps = np.minimum(index * CHUNK + np.arange(CHUNK), len(batches) - 1)
                if source.states is None:  # Waiting bounds how many chunks are in memory.
                    jax.block_until_ready(state)
                stop_if_abandoned()
                count = steps[-1] - steps[0] + 1
                state = train_chunk(
                    objective, state, source, optimiser, chunk, keys[steps], rates[steps], count
                )
            loss = np.array(loop_config.held_out_loss(state.params, int(now.epoch)), np.float32)
            now = now._replace(state=jax.device_get(state), epoch=now.epoch + 1)
            if np.isnan(loss) or not all(np.isfinite(x).all() for x in jax.tree.leaves(now.state)):
                raise CredalError(loop_config.diverged.format(int(now.epoch)))
            if loss <= now.best_loss:
                now = now._replace(best=now.state.params, best_loss=loss, best_epoch=now.epoch)
            checkpoint.save(now)
            if watch:
                watch(with_params(now.state.params))
            tick(1)
    return with_params(now.best)


def constants_of(variables: Mapping[str, PyTree]) -> PyTree:
    return devices.place(
        {name: group_variables.get("constants", {}) for name, group_variables in variables.items()}
    )


@compiled_with(static=1)
def train_chunk(
    objective: Objective,
    state: TrainState,
    source: Source,
    optimiser: Optimiser,
    chunk: Batch,
    keys: UInt32[Array, "steps 2"],
    rates: Float[Array, " steps"],
    count: Int[Array, ""],
) -> TrainState:
    """Runs the first `count` steps of a chunk."""

    def one(index: Array, state: TrainState) -> TrainState:
        key = jax.random.wrap_key_data(keys[index], impl="threefry2x32")
        batch = _batch(chunk, index, source)._replace(key=key)
        return TrainState(*devices.gathered(step(objective, state, batch, optimiser, rates[index])))

    with jax.default_matmul_precision("highest"):
        return TrainState(*jax.lax.fori_loop(0, count, one, state))


def total_loss(
    objective: Objective, params: Params, data: TrainData, rows: Indices, *fixed: PyTree
) -> float:
    """Returns the sum over `rows` without dropout, or NaN. `fixed` is the constants and weights."""
    batches = cut(data.tokens.lengths, rows, data.shape)
    source = devices.place(data.source)
    loss = sum(
        float(_chunk_loss(objective, params, source, chunk))
        for chunk in data.chunks(batches, *fixed)
    )
    return loss if math.isfinite(loss) else math.nan


@compiled_with(static=1)
def _chunk_loss(
    objective: Objective, params: Params, source: Source, chunk: Batch
) -> Float[Array, ""]:
    def add(index: Array, total: Array) -> Float[Array, ""]:
        batch = _batch(chunk, index, source)
        losses = sum(loss(params, batch) for loss in objective.losses.values())
        return total + jnp.count_nonzero(batch.inputs.lengths) * losses

    with jax.default_matmul_precision("highest"):
        count = chunk.inputs.lengths.any(-1).sum()
        return jnp.asarray(devices.gathered(jax.lax.fori_loop(0, count, add, jnp.zeros(()))))


def _batch(chunk: Batch, index: Array, source: Source) -> Batch:
    inputs, given = batch_at((chunk.inputs, chunk.given), index)
    if source.states is not None:
        inputs = inputs._replace(tokens=source.states.at[inputs.tokens[:, 0]].get(mode="clip"))
    return chunk._replace(inputs=prepared(inputs, source.scaler), given=given)
