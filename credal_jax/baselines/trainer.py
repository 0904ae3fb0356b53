"""Tuning, training and running the networks that baselines share."""

import dataclasses
import functools
import hashlib
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from credal_jax.baselines.estimate import Estimate
from credal_jax.baselines.families import Family, FamilyObjective, Outputs, Trial
from credal_jax.baselines.networks import PooledNetwork, TokenNetwork
from credal_jax.baselines.tuning import Tuner
from credal_jax.config import Config
from credal_jax.data.table import VoteTable, class_mask
from credal_jax.encoders.features import Features, Indices
from credal_jax.heads import Inputs
from credal_jax.training.batches import BatchShape
from credal_jax.training.checkpoints import Checkpoint
from credal_jax.training.inference import run_network
from credal_jax.training.loop import TrainData
from credal_jax.training.scaler import Scaler
from credal_jax.training.stages import initialise, targets_of, train_stage


def config_at(level: str, settings: dict[str, Any]) -> Config:
    """Returns the preset whose networks read what `level` names."""
    return Config.of("default" if level == "tokens" else "paper", **settings)


class Trainer:
    """Trains each network once, and keeps its checkpoint in `folder` if there is one."""

    def __init__(
        self,
        table: VoteTable,
        features: Features,
        train: Indices,
        tuner: Tuner,
        level: str,
        settings: dict[str, Any],
        folder: Path | None = None,
    ) -> None:
        self.table, self.features, self.train, self.tuner = table, features, train, tuner
        self.level, self.settings, self.folder = level, settings, folder
        self.config, self.class_mask = config_at(level, settings), class_mask(table.slots)

    @functools.cached_property
    def train_data(self) -> TrainData:
        tokens = self.features.pooled if self.level == "pooled" else self.features.tokens
        shape = BatchShape.of(tokens.lengths, self.config.batch_size)
        return TrainData(tokens, Scaler.of(tokens, self.train), shape, targets_of(self.table))

    def estimate(self, family: Family, seed: int, rows: Indices) -> Estimate:
        return family.read(self.outputs(family, seed, rows), self.class_mask)

    def outputs(
        self,
        family: Family,
        seed: int,
        rows: Indices,
        *,
        train: Int[np.ndarray, " train"] | None = None,
        dropout: tuple[float, Array] | None = None,
    ) -> Outputs:
        """Runs the family's tuned network. `dropout` is a rate to leave on, and its key."""

        def run(trial: Trial, rows: Indices) -> Estimate:
            variables = self._trained(family, trial, 0, self.train)
            return family.read(self.apply(self.network(family), variables, rows), self.class_mask)

        trial = self.tuner.best(family.name, family.trials(self.config.weight_decay), run)
        variables = self._trained(family, trial, seed, self.train if train is None else train)
        if dropout is None:
            return self.apply(self.network(family), variables, rows)
        rates: dict[str, Any] = {"dropout": dropout[0]} | (
            {"feature_dropout": 0.0} if self.level == "tokens" else {}
        )
        return self.apply(self.network(family).clone(**rates), variables, rows, dropout[1])

    def network(self, family: Family) -> nn.Module:
        config, classes = self.config, tuple(self.class_mask.sum(-1).tolist())
        size = classes, config.hidden
        if self.level == "tokens":
            rates = config.dropout, config.feature_dropout
            return TokenNetwork(*size, config.members, *rates, per_class=family.per_class)
        return PooledNetwork(*size, config.dropout, "none", per_class=family.per_class)

    def answer_features(
        self, rows: Indices, answers: Float[np.ndarray, "rows answers"]
    ) -> Float[np.ndarray, "rows width"]:
        """Encodes each row's likeliest answer, for a probe to read."""
        return np.eye(answers.shape[-1], dtype=np.float32)[answers.argmax(-1)]

    def apply(
        self, network: nn.Module, variables: PyTree, rows: Indices, key: Array | None = None
    ) -> Outputs:
        data = self.train_data
        arguments = network, variables, data.scaler, data.tokens, rows
        return np.asarray(run_network(*arguments, shape=data.shape, key=key).mean(1))

    def fit(
        self, family: Family, config: Config, data: TrainData, train: Indices, title: str
    ) -> PyTree:
        """Trains a network afresh. `config.beta` is the multiple of the family's penalty."""
        objective = FamilyObjective(family, self.network(family))
        start, rows = {"mean": self._start(family, config)}, (train, self.tuner.validation)
        return train_stage(objective, config, start, data, *rows, f"{title}, epochs")["mean"]

    def _start(self, family: Family, config: Config) -> PyTree:
        first = self.train_data.tokens[0].astype(np.float32)
        example: list[Any] = [first, np.zeros(len(first), np.int32), np.array([len(first)])]
        return initialise(self.network(family), jax.random.key(config.seed), Inputs(*example))

    def _trained(self, family: Family, trial: Trial, seed: int, train: Indices) -> PyTree:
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
                kept.save(variables := self.fit(family, config, self.train_data, train, title))
            return variables

        return self.tuner.shared(name, make)
