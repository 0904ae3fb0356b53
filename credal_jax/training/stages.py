"""One stage of gradient training: its start, its losses, and the schedule that a `Config` gives."""

import dataclasses
import functools
import math
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import flax.linen as nn
import jax
import numpy as np
from jaxtyping import Array, Float, PyTree

from credal_jax._runtime.devices import compiled_with
from credal_jax.config import Config
from credal_jax.data.table import VoteTable
from credal_jax.encoders.features import Indices
from credal_jax.heads import Inputs
from credal_jax.routing import Loss, Params, Routes
from credal_jax.training import loop
from credal_jax.training.batches import cut
from credal_jax.training.checkpoints import Checkpoint
from credal_jax.training.loop import Epoch, LoopConfig, TrainData, Watcher
from credal_jax.training.splits import stopping_rows
from credal_jax.training.step import Batch, Number, Objective, Optimiser

# Flax variables, by the name of their group.
Variables = dict[str, PyTree]
Targets = Mapping[str, Float[np.ndarray, "items slots ..."]]

# Each group draws its own random numbers, so that a change in one cannot reach another.
_STREAMS = {"mean": 0, "epistemic": 1, "aleatoric": 2}
_STEPS_BETWEEN_SAVES = 192
# Threads that share an initialiser would both compile it.
_INITIALISING = threading.Lock()


class LossWeights(NamedTuple):
    concept: Number
    epistemic: Number
    aleatoric: Number
    beta: Number
    decorrelation: Number

    @classmethod
    def of(cls, config: Config) -> "LossWeights":
        lambdas = config.concept_weight, config.epistemic_weight, config.aleatoric_weight
        return cls(*lambdas, config.beta, config.decorrelation)


class RoutedLosses:
    """Some of `owner`'s loss methods by name, each with the group or groups that it trains.

    Equal ones share their compiled code, which bound methods would not.
    """

    def __init__(self, owner: Hashable, **routes: str | tuple[str, ...]) -> None:
        self.routes: Routes = routes
        self.losses: Mapping[str, Loss] = {name: getattr(owner, f"{name}_loss") for name in routes}
        self._key = owner, *routes.items()

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RoutedLosses) and self._key == other._key


def targets_of(table: VoteTable) -> Targets:
    """Returns the vote counts, and their entropy, which is -1 where an item has a single vote."""
    shares = table.votes / np.maximum(table.votes.sum(-1, keepdims=True), 1e-30)
    entropy = -np.sum(shares * np.log(np.where(shares > 0, shares, 1)), -1) + 0.0
    return {
        "votes": table.votes,
        "entropy": np.where(table.shows_ambiguity, entropy, np.float32(-1)),
    }


def initial_variables(networks: Mapping[str, nn.Module], seed: int, width: int) -> Variables:
    """Initialises each group's network for inputs of that width, in one compiled call."""
    with _INITIALISING:
        return dict(_initialised(tuple(networks.items()), width, np.int32(seed)))


@compiled_with(static=2, run_once=True)
def _initialised(networks: Sequence[tuple[str, nn.Module]], width: int, seed: Array) -> Variables:
    example, key = Inputs.of_vectors(np.zeros((1, width), np.float32)), jax.random.key(seed)
    return {name: x.init(jax.random.fold_in(key, _STREAMS[name]), example) for name, x in networks}


def apply_in_loss(apply: Callable[..., PyTree], group: str, params: Params, batch: Batch) -> PyTree:
    """Calls a group's `apply` on the batch, with the group's own variables and dropout key."""
    variables = {"params": params[group], "constants": batch.constants.get(group, {})}
    rngs = {} if batch.key is None else {"dropout": jax.random.fold_in(batch.key, _STREAMS[group])}
    return apply(variables, batch.inputs, rngs=rngs)


@dataclasses.dataclass(frozen=True, eq=False)
class TrainingRun:
    """The rows that one set of heads is trained on: all the training rows, or a fold's.

    Attributes:
      config: The seed and the schedule.
      data: All rows' features, by view.
      targets: All rows' votes and vote entropy.
      rows: The rows to train on.
      stop: The rows for early stopping. If None and it has a patience, it takes some of `rows`.
      groups: Each row's group.
      name: Names a fold, in progress bars and checkpoints.
      checkpoints: A folder in which each stage keeps its progress.
      show: Whether to show progress.
      pretrained: The weights of the encoder's layers above the features, if they are fine-tuned.
      class_names: The pooled vectors of the label's class names, if they are words.
    """

    config: Config
    data: Mapping[str, TrainData]
    targets: Targets
    rows: Indices
    stop: Indices | None
    groups: Sequence[str] = ()
    name: str = ""
    checkpoints: Path | None = None
    show: bool = False
    pretrained: PyTree = None
    class_names: Float[np.ndarray, "classes width"] | None = None

    def reading(self, view: str, *targets: str, **frozen: PyTree) -> TrainData:
        """Returns a view with these targets and frozen outputs, so a loss can read no others."""
        given = {name: self.targets[name] for name in targets} | frozen
        return dataclasses.replace(self.data[view], given=given)

    def with_settings(self, **settings: PyTree) -> "TrainingRun":
        return dataclasses.replace(self, config=dataclasses.replace(self.config, **settings))

    def split(self) -> tuple[Indices, Indices]:
        """Returns the rows to take steps on, and those to stop on."""
        if self.stop is not None:
            return self.rows, self.stop
        if self.config.patience:
            return stopping_rows(self.groups, self.rows)
        return self.rows, self.rows[:0]

    def train(
        self, objective: Objective, start: Variables, data: TrainData, **options: PyTree
    ) -> Variables:
        """Trains the groups in `start`. The options are those of `train_stage`."""
        name = " and ".join(start) + (f" ({self.name})" if self.name else "")
        title = f"Training {name}, epochs" if self.show else ""
        kept = Checkpoint(self.checkpoints and self.checkpoints / name.replace(" ", "-"))
        found = train_stage(
            objective, self.config, start, data, *self.split(), title, kept, **options
        )
        return dict(jax.tree.map(np.asarray, found))


def epochs_of(config: Config, rows: int) -> int:
    return max(config.epochs, math.ceil(config.min_steps / math.ceil(rows / config.batch_size)))


def train_stage(
    objective: Objective,
    config: Config,
    variables: Mapping[str, PyTree],
    data: TrainData,
    train: Indices,
    stop: Indices,
    title: str,
    checkpoint: Checkpoint | None = None,
    watch: Watcher | None = None,
    pretrained_rate: float | None = None,
) -> dict[str, PyTree]:
    """Trains the groups in `variables`, and keeps the epoch with the least loss on `stop`.

    With no rows to stop on, the last epoch is kept. With a `pretrained_rate`, an encoder is tuned.
    An epoch may then take hours, so the loop runs and saves it in parts.
    """
    group, weights = next(iter(variables)), LossWeights.of(config)
    fixed = loop.constants_of(variables), weights
    epochs, parts, factor = epochs_of(config, len(train)), 1, None
    if pretrained_rate is not None:
        factor = pretrained_rate / config.learning_rate
        parts = math.ceil(len(train) / config.batch_size / _STEPS_BETWEEN_SAVES)

    @functools.lru_cache(1)
    def epoch(number: int) -> Epoch:
        order = np.random.default_rng([config.seed, _STREAMS[group], number])
        batches = cut(data.tokens.lengths, order.permutation(train), data.shape)
        steps = np.arange(len(batches))
        keys = order.integers(2**32, size=(len(batches), 2), dtype=np.uint32)
        rates = _warm_up_and_cosine((number + (steps + 0.5) / len(batches)) / epochs)
        return Epoch(batches, keys, np.float32(config.learning_rate) * rates, weights)

    def part(number: int) -> Epoch:
        whole = epoch(number // parts)
        own = slice(*(len(whole.batches) * (number % parts + i) // parts for i in (0, 1)))
        return Epoch(whole.batches[own], whole.keys[own], whole.rates[own], weights)

    def held_out_loss(params: Params, number: int) -> float:
        if (number + 1) % parts:
            return math.inf
        return loop.total_loss(objective, params, data, stop, *fixed)

    loop_config = LoopConfig(
        epochs=epochs * parts,
        epoch=part,
        held_out_loss=held_out_loss,
        optimiser=Optimiser(config.weight_decay, clip=1.0, pretrained_factor=factor),
        diverged=f"The loss of the {group} head diverged in epoch {{}}. Lower --learning_rate "
        f"(now {pretrained_rate or config.learning_rate:g}) or the losses' weights.",
        patience=config.patience * parts,
        title=title if parts == 1 else title.replace("epochs", f"epochs in {parts} parts"),
    )
    return loop.train(objective, loop_config, variables, data, checkpoint, watch)


def _warm_up_and_cosine(done: Float[np.ndarray, " steps"]) -> Float[np.ndarray, " steps"]:
    """Rises to 1 over the first tenth and falls to 0, as `done` goes from 0 to 1."""
    falling = (1 + np.cos(np.pi * (done - 0.1) / 0.9)) / 2
    return np.where(done < 0.1, 10 * done, falling).astype(np.float32)


@compiled_with(static=1, run_once=True)
def initialise(network: nn.Module, key: Array, example: Inputs) -> PyTree:
    return network.init(key, example)
