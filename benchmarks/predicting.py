"""What `predict` adds to the encoder, and how soon a new process answers.

python -m benchmarks.predicting --out=FILE.json
"""

import functools
import os
import shutil
import subprocess
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags

import credal_jax as cj
from benchmarks import timing
from credal_jax.config import DEFAULT_ENCODER
from credal_jax.data.given import as_table
from credal_jax.encoders.encoder import Encoder
from experiments.record import launch

DATA = flags.DEFINE_string("data", "cebab", "A benchmark or a file.")
TEXTS = flags.DEFINE_integer("texts", 512, "How many of its texts to predict.")
ENCODER = flags.DEFINE_string("encoder", DEFAULT_ENCODER, "A hub id or a folder.")


def beside_the_encoder(saved: Path, texts: list[str], features: Path) -> dict[str, Any]:
    model = cj.load(saved)
    encoder = Encoder.of(model.config)

    def rows() -> object:
        return [row.to_dict() for row in model.predict(texts)]

    def uncached(work: Any) -> None:
        shutil.rmtree(features, ignore_errors=True)
        work()

    return timing.race(
        {
            "encoder": functools.partial(uncached, lambda: encoder.encode(texts, show=False)),
            "predict": functools.partial(uncached, rows),
            "predict, features cached": rows,
        }
    )


def in_new_processes(saved: Path) -> dict[str, Any]:
    (one := saved.with_name("one.csv")).write_text("text\nGreat pasta but we waited an hour.\n")
    # This process has an accelerator's memory in use as well.
    environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}

    def command(*arguments: object) -> Any:
        words = [sys.executable, "-m", "credal_jax", *map(str, arguments)]
        return lambda: subprocess.run(words, check=True, capture_output=True, env=environment).args

    predict = command("predict", saved, one, f"--out={saved.with_name('one.jsonl')}")
    first = {"one text, nothing compiled": timing.timed(predict)}
    return first | timing.race({"one text": predict, "help": command("--help")})


def main() -> None:
    timing.compile_afresh()
    warnings.simplefilter("ignore", cj.CredalWarning)
    table = as_table(DATA.value)
    # The time does not depend on how well the model has learned.
    model = cj.fit(table, encoder=ENCODER.value, epochs=1, min_steps=0)
    drawn = np.random.default_rng(0).permutation(len(table))[: TEXTS.value]
    with timing.empty_cache() as folder:
        model.save(saved := folder / "model")
        texts = [table.contents[i] for i in drawn]
        results = {"many": beside_the_encoder(saved, texts, folder / "features-v1")}
        timing.report(results | {"start": in_new_processes(saved)})


if __name__ == "__main__":
    launch(main)
