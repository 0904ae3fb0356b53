"""One text in a warm process, beside Transformers' pipeline, and how soon a new process answers.

python -m benchmarks.predicting --out=FILE.json
"""

import dataclasses
import functools
import os
import subprocess
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import transformers
from absl import flags

import credal_jax as cj
from benchmarks import timing
from benchmarks.peers.encoders import DEVICE
from credal_jax.config import DEFAULT_ENCODER
from credal_jax.data.given import as_table
from credal_jax.encoders.encoder import Encoder
from experiments.record import launch

DATA = flags.DEFINE_string("data", "cebab", "A benchmark or a file.")
TEXTS = flags.DEFINE_integer("texts", 64, "How many of its texts to predict.")
ENCODER = flags.DEFINE_string("encoder", DEFAULT_ENCODER, "A hub id or a folder.")


def one_at_a_time(saved: Path, texts: list[str]) -> dict[str, Any]:
    """New texts in a warm process, each in a call of its own. A lone text is never cached."""
    model = cj.load(saved)
    encoder = Encoder.of(model.config)
    device = 0 if DEVICE == "cuda" else -1
    pipeline = transformers.pipeline(
        "text-classification", ENCODER.value, top_k=None, device=device
    )
    ways: dict[str, Callable[[str], object]] = {
        "predict": lambda text: model.predict([text])[0].to_dict(),
        "encoder": lambda text: encoder.encode([text], "never", pooled=False),
        "Transformers": pipeline,
    }
    first = timing.timed(functools.partial(ways["predict"], texts[0]))
    rivals = {name: lambda way=way: list(map(way, texts)) for name, way in ways.items()}
    return {"first call": first, **timing.race(rivals)}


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
    # The time depends on the model's sizes and not on what it has learned, so two words will do.
    stubs = dataclasses.replace(table, texts=[" ".join(t.split()[:2]) for t in table.contents])
    model = cj.fit(stubs, encoder=ENCODER.value, epochs=1, min_steps=0)
    drawn = np.random.default_rng(0).permutation(len(table))[: TEXTS.value]
    with timing.empty_cache() as folder:
        model.save(saved := folder / "model")
        texts = [table.contents[i] for i in drawn]
        timing.report({"warm": one_at_a_time(saved, texts), "start": in_new_processes(saved)})


if __name__ == "__main__":
    launch(main)
