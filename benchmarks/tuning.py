"""Steps of fine-tuning, beside Transformers on PyTorch with the same encoder and texts.

python -m benchmarks.tuning --out=FILE.json
"""

import functools
from typing import Any

import numpy as np
from absl import flags

import credal_jax as cj
from benchmarks import timing
from benchmarks.peers.tuning import FineTuner
from credal_jax.data.given import as_table
from credal_jax.presets import Tuned
from credal_jax.training.splits import Splits
from credal_jax.training.stages import TrainingRun, targets_of
from experiments.record import launch

DATA = flags.DEFINE_string("data", "cebab", "A benchmark or a file.")
TEXTS = flags.DEFINE_integer("texts", 512, "How many to train on in each round.")
ENCODER = flags.DEFINE_string("encoder", cj.Config.of("tuned").encoder, "A hub id or a folder.")
PRECISION = flags.DEFINE_enum("precision", "float32", ["float32", "bfloat16"], "Of both sides.")


def main() -> None:
    timing.compile_afresh()
    table = as_table(DATA.value).split("train")
    table = table.take(np.random.default_rng(0).permutation(len(table))[: TEXTS.value])
    settings: Any = {"encoder": ENCODER.value, "precision": PRECISION.value}
    config = cj.Config.of("tuned", epochs=1, min_steps=0, learning_rate=1e-4, **settings)
    rows = np.arange(len(table))
    splits = Splits(rows, rows[:0], rows[:0])
    start = Tuned.of(config, table).encode(config, (), table, splits)
    preset: Any = start.preset
    data = preset.training_data(start.features, splits, config.batch_size)
    peer = FineTuner(config, table)

    def rivals(some: np.ndarray) -> dict[str, Any]:
        run = TrainingRun(
            config, data, targets_of(table), some, some[:0], pretrained=start.pretrained
        )
        return {
            "ours": functools.partial(preset.fit_mean, run),
            "Transformers": functools.partial(peer.train, some, by_length=False),
            "Transformers, grouped by length": functools.partial(peer.train, some, by_length=True),
        }

    timing.report(timing.race(rivals(rows), rivals(rows[:64])))


if __name__ == "__main__":
    launch(main)
