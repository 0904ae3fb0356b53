"""The `paper` preset on a bench, in parts that an ablation can exchange."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from jaxtyping import PyTree

from credal_jax._core.arrays import softmax
from credal_jax.baselines import Bench, Estimate
from credal_jax.config import Config
from credal_jax.data.names import listed
from credal_jax.ellipsoid import log_volume
from credal_jax.encoders.features import Indices
from credal_jax.errors import CredalError
from credal_jax.heads import Inputs
from credal_jax.presets.credal_sets import scale_keywords
from credal_jax.presets.paper import Paper
from credal_jax.training.inference import map_batches, run_network
from credal_jax.training.loop import TrainData, Watcher
from credal_jax.training.scaler import prepared
from credal_jax.training.splits import make_splits
from credal_jax.training.stages import TrainingRun, Variables, initialise, train_stage
from credal_jax.training.step import Objective
from experiments.paper.variants import SharedHeads, Summed

# `--set` may overrule these in every ablation, for a quicker run.
_SCHEDULE = {"epochs", "patience", "batch_size", "learning_rate"}


@dataclasses.dataclass(frozen=True, eq=False)
class Setup:
    method: Paper
    config: Config
    material: TrainData
    train: Indices
    stop: Indices

    @classmethod
    def of(cls, bench: Bench, seed: int, **settings: Any) -> "Setup":
        """It stops on the rows that `fit` would tune on, so that both give one model."""
        trainer = bench._trainer
        if bench.level != "pooled":
            raise CredalError("Ablations change the paper preset, so they need --level=pooled.")
        if clash := settings.keys() & trainer.settings.keys() - _SCHEDULE:
            raise CredalError(f"--set: {listed(clash)} is what this ablation changes.")
        config = Config.of("paper", seed=seed, **settings | trainer.settings)
        used = np.union1d(bench.train, bench.validation)
        plan = make_splits([bench.table.groups[i] for i in used], np.isin(used, bench.validation))
        stop = np.intersect1d(used[plan.tuning], bench.validation)
        shape = trainer.train_data.shape._replace(tokens=config.batch_size, items=config.batch_size)
        material = dataclasses.replace(trainer.train_data, shape=shape)
        method = Paper.of(config, bench.table)
        return cls(method, config, material, bench.train, stop if len(stop) else bench.validation)

    def untrained(self, *groups: str) -> Variables:
        return self.method.initial_variables(self.config.seed, self.material.tokens.width, *groups)

    def in_stages(self, trained: Variables | None = None) -> Variables:
        """Trains the groups that are not `trained` already, as `fit` would."""
        method, data, trained = self.method, self.material, dict(trained or {})
        run = TrainingRun(
            self.config, {"pooled": data}, data.given, self.train, self.stop, show=True
        )
        if "mean" not in trained:
            trained |= method.fit_stage(run, run.reading("pooled", "votes"), likelihood="mean")
        if "aleatoric" not in trained:
            trained |= method.fit_uncertainty(run, trained["mean"])
        if "epistemic" not in trained:
            errors = run.reading("pooled", "votes", mean=method.centres(data, trained["mean"]))
            trained |= method.fit_stage(run, errors, epistemic="epistemic")
        return trained

    def in_one_stage(
        self, objective: Objective, start: Variables, watch: Watcher | None = None
    ) -> Variables:
        rows, title = (self.train, self.stop), f"Training {' and '.join(start)}, epochs"
        return train_stage(objective, self.config, start, self.material, *rows, title, watch=watch)

    def shared_heads(self) -> tuple[Summed, Variables]:
        method, config = self.method, self.config
        network = SharedHeads(
            method.classes,
            config.hidden,
            config.dropout,
            seed=config.seed,
            bottleneck=method.has_bottleneck,
        )
        example = Inputs.of_vectors(self.material.tokens[0])
        start = initialise(network, jax.random.key(config.seed), example)
        return Summed(method, network), {"mean": start}

    def estimate(
        self, variables: Variables, rows: Indices, joined: nn.Module | None = None
    ) -> Estimate:
        """`joined` is the one network that gives all outputs, if there is such a thing."""
        method, data = self.method, self.material
        if joined is None:
            fixed = variables, data.scaler
            outputs = map_batches(_outputs, method, fixed, {"pooled": data.tokens}, rows)
        else:
            arguments = joined, variables["mean"], data.scaler, data.tokens, rows
            outputs = run_network(*arguments, shape=data.shape)
        p, epistemic, aleatoric = map(np.array, _scores(method, outputs))
        for scores in (epistemic, aleatoric) if method.has_bottleneck else ():
            scores[:, 0] = scores[:, 1:].mean(-1)
        return Estimate(p, epistemic, aleatoric)


def _outputs(method: Paper, variables: Variables, scaler: Any, inputs: Any) -> dict[str, PyTree]:
    pooled = prepared(inputs["pooled"], scaler)
    return {group: method.apply_head(group, own, pooled) for group, own in variables.items()}


@functools.partial(jax.jit, static_argnums=0)
def _scores(method: Paper, outputs: Mapping[str, PyTree]) -> tuple[Any, ...]:
    volume = log_volume(**scale_keywords(outputs["epistemic"]), where=method.class_mask)
    return (
        softmax(outputs["mean"].logits, method.class_mask),
        volume,
        outputs["aleatoric"].entropy[:, 0],
    )
