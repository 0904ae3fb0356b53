"""The `fit` and `predict` commands on more and more rows, with synthetic features in the cache.

python -m benchmarks.scaling --out=FILE.json
"""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags

from benchmarks import timing
from benchmarks.processes import usage
from credal_jax.config import DEFAULT_ENCODER, Config
from credal_jax.encoders.cache import KEY, Cache, Shard
from credal_jax.encoders.encoder import Encoder
from experiments.record import launch

ROWS = flags.DEFINE_list("rows", "100000,1000000", "The sizes to run. A row takes 12 kB of disk.")
ENCODER = flags.DEFINE_string("encoder", DEFAULT_ENCODER, "For its tokenizer and its width.")

_SMALL_HEADS = ("--epochs=1", "--min_steps=0", "--hidden=32", "--members=1", "--batch_size=128")
_SHARD = 10_000


def write_data(path: Path, rows: int) -> None:
    """Texts of two words, with three votes that follow their features. The encoder never runs."""
    encoder, generator = Encoder.of(Config(encoder=ENCODER.value)), np.random.default_rng(0)
    spec, vocabulary = encoder.spec, json.loads(encoder.tokenizer)["model"]["vocab"]
    words = sorted(word for word in vocabulary if word.isalpha() and word.isascii())
    cache, count = Cache(spec.revision, spec.layer, spec.precision), len(words)
    stock = generator.normal(size=(_SHARD, spec.width)).astype(np.float32)
    halves = stock.astype(np.float16)
    with path.open("w") as file:
        for start in range(0, rows, _SHARD):
            numbers = range(start, min(start + _SHARD, rows))
            texts = [f"{words[i % count]} {words[i // count % count]}" for i in numbers]
            tokens, own = encoder.tokenize(texts), generator.integers(_SHARD, size=len(texts))
            lengths = np.array([len(text.ids) for text in tokens], np.int32)
            keys = np.array([text.key() for text in tokens], KEY)
            cache.put(Shard(keys, lengths, stock[own.repeat(2)], halves[own.repeat(lengths)]))
            votes = (stock[own, None, :3] + generator.normal(size=(len(own), 3, 3))).argmax(-1)
            for text, cast in zip(texts, np.array(list("abc"))[votes].tolist(), strict=True):
                file.write(json.dumps({"text": text, "label": cast}) + "\n")


def measure(rows: int) -> dict[str, Any]:
    with timing.empty_cache() as folder:
        data, model, out = (folder / name for name in ("votes.jsonl", "model", "out.jsonl"))
        write_data(data, rows)
        size = sum(file.stat().st_size for file in folder.rglob("*.np?"))
        command, encoder = ("-m", "credal_jax"), f"--encoder={ENCODER.value}"
        fit = usage(*command, "fit", data, f"--out={model}", encoder, *_SMALL_HEADS)
        predict = usage(*command, "predict", model, data, f"--out={out}")
        with out.open() as file:
            written = sum(1 for _ in file)
    return {"cache_gigabytes": size / 1e9, "fit": fit, "predict": predict, "written": written}


def main() -> None:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    timing.report({rows: measure(int(rows)) for rows in ROWS.value})


if __name__ == "__main__":
    launch(main)
