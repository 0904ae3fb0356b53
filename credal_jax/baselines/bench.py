"""What every method is given: the same features and splits, and the networks that they share."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import flax.linen as nn
import jax
import numpy as np
from jaxtyping import Array, Float, PyTree

from credal_jax.baselines.estimate import Estimate, Truth
from credal_jax.baselines.families import Family, FamilyObjective, Outputs, Trial
from credal_jax.baselines.networks import CandidateNetwork, PooledNetwork, TokenNetwork
from credal_jax.config import Config
from credal_jax.data.table import VoteTable, class_mask
from credal_jax.encoders.features import Features, Rows
from credal_jax.errors import CredalError
from credal_jax.heads import Inputs
from credal_jax.training.batches import Shape
from credal_jax.training.checkpoints import Checkpoint
from credal_jax.training.course import train_stage
from credal_jax.training.loop import Material
from credal_jax.training.objectives import targets_of
from credal_jax.training.running import run_networks
from credal_jax.training.stages import initialise
from credal_jax.training.statistics import MeanTokens, Statistics

Result = TypeVar("Result")

LEVELS = ("tokens", "pooled", "candidates")


class Bench:
    """One data set, ready for any method. Only training and validation rows keep their votes.

    Args:
      table: All rows, those to be scored too.
      features: The frozen encoder's output for each row.
      level: What the networks read: `"tokens"`, as in the default preset, `"pooled"` vectors, as
        in the paper's, or a question and its `"candidates"`.
      folder: Where to keep trained networks, for a run that starts again.
      **settings: Changes to the preset's settings, for every network.

    Attributes:
      train: The positions of the rows to train on.
      validation: Those of the rows to tune and stop on.
      vectors: Each row's pooled vector, standardised by the training rows.
    """

    def __init__(
        self,
        table: VoteTable,
        features: Features,
        level: str = "pooled",
        folder: Path | None = None,
        **settings: Any,
    ) -> None:
        if level not in LEVELS:
            raise CredalError(f"level must be one of {LEVELS}; got {level!r}.")
        splits = np.where(table.annotated.any(-1), table.splits, "")
        self.train, self.validation = (np.flatnonzero(splits == s) for s in ("train", "validation"))
        if not (len(self.train) and len(self.validation)):
            raise CredalError("A comparison needs rows with votes in train and in validation.")
        shown = np.isin(splits, ("train", "validation"))[:, None]
        self.table = dataclasses.replace(
            table, votes=table.votes * shown[..., None], exact=table.exact & shown
        )
        self.features, self.level, self.folder, self.settings = features, level, folder, settings
        self.config = Config.of("default" if level == "tokens" else "paper", **settings)
        self.real = class_mask(table.slots)
        self.truth = Truth.of(self.table, any_voted=level == "candidates")
        self._shared: dict[Hashable, Any] = {}

    @functools.cached_property
    def vectors(self) -> Float[np.ndarray, "items width"]:
        pooled = self.features.pooled
        return MeanTokens(pooled, Statistics.of(pooled, self.train))[:]

    @functools.cached_property
    def material(self) -> Material:
        tokens = self.features.pooled if self.level == "pooled" else self.features.tokens
        shape = Shape.of(tokens.lengths, self.config.batch_size)
        return Material(tokens, Statistics.of(tokens, self.train), shape, targets_of(self.table))

    def shared(self, key: Hashable, make: Callable[[], Result]) -> Result:
        """`make()`, computed once for all the methods that ask with this key."""
        if key not in self._shared:
            self._shared[key] = make()
        result: Result = self._shared[key]
        return result

    def best(
        self, key: Hashable, trials: Sequence[Result], run: Callable[[Result, Rows], Estimate]
    ) -> Result:
        """The trial for which `run(trial, rows)` does best on the validation rows."""
        truth = self.truth.take(self.validation)
        return self.shared(
            ("best", key), lambda: max(trials, key=lambda t: truth.merit(run(t, self.validation)))
        )

    def estimate(self, family: Family, seed: int, rows: Rows) -> Estimate:
        return family.read(self.outputs(family, seed, rows), self.real)

    def outputs(
        self,
        family: Family,
        seed: int,
        rows: Rows,
        *,
        train: Rows | None = None,
        dropout: tuple[float, Array] | None = None,
    ) -> Outputs:
        """Runs the family's tuned network. `dropout` is a rate to leave on, and its key."""

        def run(trial: Trial, rows: Rows) -> Estimate:
            variables = self._trained(family, trial, 0, self.train)
            return family.read(self.apply(self.network(family), variables, rows), self.real)

        trial = self.best(family.name, family.trials(self.config.weight_decay), run)
        variables = self._trained(family, trial, seed, self.train if train is None else train)
        if dropout is None:
            return self.apply(self.network(family), variables, rows)
        rates: dict[str, Any] = {"dropout": dropout[0]} | (
            {"feature_dropout": 0.0} if self.level == "tokens" else {}
        )
        return self.apply(self.network(family).clone(**rates), variables, rows, dropout[1])

    def network(self, family: Family) -> nn.Module:
        config, classes = self.config, tuple(self.real.sum(-1).tolist())
        size = classes, config.hidden
        if self.level == "tokens":
            rates = config.dropout, config.feature_dropout
            return TokenNetwork(*size, config.members, *rates, per_class=family.per_class)
        if self.level == "pooled":
            return PooledNetwork(*size, config.dropout, "none", per_class=family.per_class)
        return CandidateNetwork(*size, config.dropout, family.per_class)

    def apply(
        self, network: nn.Module, variables: PyTree, rows: Rows, key: Array | None = None
    ) -> Outputs:
        own, name = self.material, "network"
        arguments = {name: network}, {name: variables}, own.statistics, own.tokens, rows
        return np.asarray(run_networks(*arguments, shape=own.shape, key=key)[name].mean(1))

    def fit(
        self, family: Family, config: Config, material: Material, train: Rows, title: str
    ) -> PyTree:
        """Trains a network afresh. `config.beta` is the multiple of the family's penalty."""
        objective = FamilyObjective(family, self.network(family))
        start, rows = {"mean": self._start(family, config)}, (train, self.validation)
        return train_stage(objective, config, start, material, *rows, f"{title}, epochs")["mean"]

    def _start(self, family: Family, config: Config) -> PyTree:
        first = self.material.tokens[0].astype(np.float32)
        example: list[Any] = [first, np.zeros(len(first), np.int32), np.array([len(first)])]
        return initialise(self.network(family), jax.random.key(config.seed), Inputs(*example))

    def _trained(self, family: Family, trial: Trial, seed: int, train: Rows) -> PyTree:
        config = dataclasses.replace(
            self.config,
            seed=seed,
            learning_rate=trial.rate * self.config.learning_rate,
            weight_decay=self.config.weight_decay if trial.decay is None else trial.decay,
            beta=trial.penalty,
        )
        fingerprint = hashlib.sha256(repr(config).encode() + train.tobytes()).hexdigest()
        name = f"{family.name}-{fingerprint[:20]}"

        def make() -> PyTree:
            kept = Checkpoint(self.folder / name if self.folder else None)
            fresh = self._start(family, config)
            if (variables := kept.restore(fresh)) is fresh:
                title = f"Training a {family.name} (seed {seed})"
                kept.save(variables := self.fit(family, config, self.material, train, title))
            return variables

        return self.shared(name, make)
