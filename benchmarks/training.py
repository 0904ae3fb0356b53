"""An epoch of all of a preset's trained heads, beside the same in PyTorch.

python -m benchmarks.training --out=FILE.json
"""

import dataclasses
import functools
import math
from typing import Any

import numpy as np
from absl import flags

from benchmarks import timing
from benchmarks.peers.training import Trainer
from credal_jax.config import DEFAULT_ENCODER, Config
from credal_jax.data.given import as_table
from credal_jax.data.table import VoteTable
from credal_jax.encoders.encoder import Encoder
from credal_jax.encoders.features import Features, Indices
from credal_jax.errors import CredalError
from credal_jax.presets import BY_NAME
from credal_jax.training import loop
from credal_jax.training.batches import cut
from credal_jax.training.splits import Splits
from credal_jax.training.stages import (
    LossWeights,
    RoutedLosses,
    TrainingRun,
    Variables,
    initial_variables,
    targets_of,
)
from experiments.record import launch

DATA = flags.DEFINE_string("data", "cebab", "A benchmark or a file.")
ROWS = flags.DEFINE_integer("rows", None, "How many of its training rows. Default: all.")
ENCODER = flags.DEFINE_string("encoder", DEFAULT_ENCODER, "A hub id or a folder.")
PRESETS = flags.DEFINE_list("presets", "paper,default", "Which to time.")

# Enough that starting a stage is a small part, as it is in a real fit.
_EPOCHS = {"paper": 4, "default": 1}


def our_losses(
    preset: Any, config: Config, start: Variables, material: loop.TrainData, rows: Indices
) -> dict[str, float]:
    if "epistemic" in start:
        given = {**material.given, "mean": preset.centres(material, start["mean"])}
        material = dataclasses.replace(material, given=given)
    fixed, found = (loop.constants_of(start), LossWeights.of(config)), {}
    for name, group in preset.routing.routes.items():
        objective, params = RoutedLosses(preset, **{name: group}), {group: start[group]["params"]}
        found[group] = loop.total_loss(objective, params, material, rows, *fixed) / len(rows)
    return found


def measure(preset: str, table: VoteTable, features: Features) -> dict[str, Any]:
    config = Config.of(preset, epochs=_EPOCHS[preset], min_steps=0, patience=0)
    method: Any = BY_NAME[preset].of(config, table)
    rows, targets = np.arange(len(table)), targets_of(table)
    if not (method.has_bottleneck and method.class_mask.all()):
        raise CredalError("The PyTorch heads need a label and concepts, all of as many classes.")
    views = method.training_data(features, Splits(rows, rows[:0], rows[:0]), config.batch_size)
    material = dataclasses.replace(views[method.views[0]], given=targets)
    if preset == "paper":
        start = method.initial_variables(config.seed, material.tokens.width, *method.networks)
    else:
        start = initial_variables(method.networks, config.seed, material.tokens.width)
    kinds = {"PyTorch": False} if preset == "paper" else {}
    kinds["PyTorch, tuned"] = True
    peers = {name: Trainer(material, start, tuned) for name, tuned in kinds.items()}

    def rivals(some: Indices) -> dict[str, Any]:
        train = method.fit if preset == "paper" else method.fit_networks
        ours = functools.partial(train, TrainingRun(config, views, targets, some, some[:0]))
        return {"ours": ours} | {
            n: functools.partial(p.train, config, some) for n, p in peers.items()
        }

    timings = timing.race(rivals(rows), rivals(rows[:256]))
    first = cut(material.tokens.lengths, rows, material.shape)[0]
    ours = our_losses(method, config, start, material, first)
    undropped = dataclasses.replace(config, dropout=0, feature_dropout=0)
    theirs = peers["PyTorch, tuned"].losses(undropped, first)
    if not all(math.isclose(ours[group], theirs[group], rel_tol=1e-4) for group in ours):
        raise RuntimeError(f"The two do not compute the same losses: {ours} and {theirs}.")
    return {"rows": len(rows), "epochs": config.epochs, **timings}


def main() -> None:
    timing.compile_afresh()
    table = as_table(DATA.value).split("train")
    table = table.take(np.arange(len(table))[: ROWS.value])
    if table.texts is None:
        features = Features.of_vectors(np.asarray(table.features))
    else:
        features = Encoder.of(Config(encoder=ENCODER.value)).encode(table.texts)
    timing.report({preset: measure(preset, table, features) for preset in PRESETS.value})


if __name__ == "__main__":
    launch(main)
