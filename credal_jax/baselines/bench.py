"""Gives every baseline the same features, splits, tuning rule and trained networks."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import flax.linen as nn
import jax
import numpy as np
from jaxtyping import Array, Bool, Float, PyTree

from credal_jax.baselines import networks
from credal_jax.baselines.estimate import Estimate, GroundTruth
from credal_jax.baselines.networks import Family, MeanOutput
from credal_jax.config import Config
from credal_jax.data.given import as_table
from credal_jax.data.table import VoteTable, class_mask
from credal_jax.encoders.encoder import Encoder
from credal_jax.encoders.features import Features, Indices
from credal_jax.errors import CredalError
from credal_jax.heads import Inputs
from credal_jax.training.batches import BatchShape
from credal_jax.training.checkpoints import Checkpoint
from credal_jax.training.inference import run_network
from credal_jax.training.loop import TrainData
from credal_jax.training.scaler import MeanTokens, Scaler
from credal_jax.training.stages import initialise, targets_of, train_stage

Result = TypeVar("Result")


class Bench:
    """One data set, encoded once and ready for any method.

    Args:
      data: A vote table, a benchmark's name, or anything that `read_votes` takes. It holds the
        rows to be scored too, and needs votes in train and in validation.
      level: What the built-in methods' networks read: `"pooled"` vectors, as in the paper preset,
        or `"tokens"`, as in the default one.
      **settings: Fields of `Config`, for the encoder and for every network.

    Attributes:
      table: All rows. Only training and validation rows keep their votes.
      train: The positions of the rows to train on.
      validation: The positions of the rows to tune and stop on.
      real: The class mask: which entries of the padded class axis exist, as (slots, classes).
      level: As given.

    Examples:
      >>> splits = ["train", "train", "validation", "test"]
      >>> rows = [{"features": [i, 1], "label": i % 2, "split": s} for i, s in enumerate(splits)]
      >>> bench = Bench(rows)
      >>> bench.train.tolist(), bench.vectors.shape
      ([0, 1], (4, 2))
    """

    table: VoteTable
    train: Indices
    validation: Indices
    real: Bool[np.ndarray, "slots classes"]
    level: str

    def __init__(self, data: object, *, level: str = "pooled", **settings: Any) -> None:
        if level not in ("pooled", "tokens"):
            raise CredalError(f"level must be 'pooled' or 'tokens'; got {level!r}.")
        self._prepare(as_table(data), level, settings)
        if self.table.features is None:
            features = Encoder.of(self._config).encode(self.table.contents, "always")
        else:
            features = Features.of_vectors(self.table.features)
        self._trainer = Trainer(self, features, settings)

    def _prepare(self, table: VoteTable, level: str, settings: dict[str, Any]) -> None:
        """Finds the training and validation rows, and hides the votes of all others."""
        splits = np.where(table.annotated.any(-1), table.splits, "")
        self.train, self.validation = (np.flatnonzero(splits == s) for s in ("train", "validation"))
        if not (len(self.train) and len(self.validation)):
            raise CredalError("A comparison needs rows with votes in train and in validation.")
        shown = np.isin(splits, ("train", "validation"))[:, None]
        votes, exact = table.votes * shown[..., None], table.exact & shown
        self.table = dataclasses.replace(table, votes=votes, exact=exact)
        self.level, self.real = level, class_mask(table.slots)
        self._config = Config.of("default" if level == "tokens" else "paper", **settings)
        self._truth = GroundTruth.of(self.table, any_voted=level == "candidates")
        self._results: dict[Hashable, Any] = {}

    @functools.cached_property
    def vectors(self) -> Float[np.ndarray, "items width"]:
        """Each row's pooled vector, standardised by the training rows."""
        pooled = self._trainer.features.pooled
        return MeanTokens(pooled, Scaler.of(pooled, self.train))[:]

    def shared(self, key: Hashable, make: Callable[[], Result]) -> Result:
        """Returns `make()`, which is computed once for all calls on this bench with this `key`."""
        if key not in self._results:
            self._results[key] = make()
        return self._results[key]

    def best(
        self, key: Hashable, trials: Sequence[Result], run: Callable[[Result, Indices], Estimate]
    ) -> Result:
        """Selects a hyperparameter on the validation rows, by the rule that tunes every method.

        It maximises the sum of the accuracy, the rank correlation of `aleatoric` with the votes'
        entropy, and the AUROC of `epistemic` for errors.

        Args:
          key: Names the choice, which is made once.
          trials: The settings to choose among.
          run: Gives the `Estimate` of one trial for the rows at the given positions.

        Returns:
          The best of `trials`.
        """

        def score(trial: Result) -> float:
            return self._truth.take(self.validation).tuning_score(run(trial, self.validation))

        return self.shared(("best", key), lambda: max(trials, key=score))


# A method maps a bench, a seed and positions in `bench.table` to the predictions for those rows.
Baseline = Callable[[Bench, int, Indices], Estimate]


class Trainer:
    """Tunes and trains each of a bench's networks once. A `folder` keeps them between runs."""

    def __init__(
        self, bench: Bench, features: Features, settings: dict[str, Any], folder: Path | None = None
    ) -> None:
        self.bench, self.config, self.settings = bench, bench._config, settings
        self.features, self.folder = features, folder

    @functools.cached_property
    def train_data(self) -> TrainData:
        tokens = self.features.pooled if self.bench.level == "pooled" else self.features.tokens
        shape = BatchShape.of(tokens.lengths, self.config.batch_size)
        scaler = Scaler.of(tokens, self.bench.train)
        return TrainData(tokens, scaler, shape, targets_of(self.bench.table))

    def network(self, family: Family) -> nn.Module:
        config, classes = self.config, tuple(self.bench.real.sum(-1).tolist())
        size: PyTree = {"classes": classes, "hidden": config.hidden, "per_class": family.per_class}
        if self.bench.level == "pooled":
            return networks.PooledNetwork(dropout=config.dropout, projection="none", **size)
        rates: PyTree = {"dropout": config.dropout, "feature_dropout": config.feature_dropout}
        return networks.TokenNetwork(members=config.members, **rates, **size)

    def estimate(self, family: Family, seed: int, rows: Indices) -> Estimate:
        return family.read(self.outputs(family, seed, rows), self.bench.real)

    def outputs(self, family: Family, seed: int, rows: Indices) -> MeanOutput:
        return self.apply(self.network(family), self.tuned(family, seed, self.bench.train), rows)

    def apply(
        self, network: nn.Module, variables: PyTree, rows: Indices, key: Array | None = None
    ) -> MeanOutput:
        """Runs a network on these rows. A `key` leaves dropout on."""
        data = self.train_data
        arguments = network, variables, data.scaler, data.tokens, rows
        return np.asarray(run_network(*arguments, shape=data.shape, key=key).mean(1))

    def tuned(self, family: Family, seed: int, train: Indices) -> PyTree:
        """Returns the variables of a network trained on `train` with the best of four trials.

        The trials cross two learning rates with two penalties, or else with two weight decays.
        """
        base = dataclasses.replace(self.config, seed=0, beta=1.0)
        other_decay = {"weight_decay": 0.01 if base.weight_decay > 0.1 else 0.3}
        changes: Any = ({}, {"beta": 0.1} if family.penalised else other_decay)
        rates = (base.learning_rate, base.learning_rate * (1 / 3))
        trials = [dataclasses.replace(base, learning_rate=r, **c) for r in rates for c in changes]

        def run(trial: Config, rows: Indices) -> Estimate:
            variables = self._trained(family, trial, self.bench.train)
            return family.read(self.apply(self.network(family), variables, rows), self.bench.real)

        best = self.bench.best(family.name, trials, run)
        return self._trained(family, dataclasses.replace(best, seed=seed), train)

    def fit(self, family: Family, config: Config, data: TrainData, train: Indices) -> PyTree:
        """Trains a network from new variables, and stops early on the validation rows."""
        objective = networks.FamilyObjective(family, self.network(family))
        start, rows = {"mean": self._initial(family, config)}, (train, self.bench.validation)
        title = f"Training a {family.name} network (seed {config.seed}), epochs"
        return train_stage(objective, config, start, data, *rows, title)["mean"]

    def _initial(self, family: Family, config: Config) -> PyTree:
        first = self.train_data.tokens[0].astype(np.float32)
        example: list[Any] = [first, np.zeros(len(first), np.int32), np.array([len(first)])]
        return initialise(self.network(family), jax.random.key(config.seed), Inputs(*example))

    def _trained(self, family: Family, config: Config, train: Indices) -> PyTree:
        fingerprint = hashlib.sha256(repr(config).encode() + train.tobytes()).hexdigest()
        name = f"{family.name}-{fingerprint[:20]}"

        def restore_or_fit() -> PyTree:
            kept = Checkpoint(self.folder and self.folder / name)
            if (variables := kept.restore(initial := self._initial(family, config))) is initial:
                kept.save(variables := self.fit(family, config, self.train_data, train))
            return variables

        return self.bench.shared(name, restore_or_fit)
