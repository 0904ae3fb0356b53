"""`select` and `monitor` on a large pool of cached texts, and `explain`, each in a new process.

python -m benchmarks.pools --out=FILE.json

The model knows 30 of BANKING77's intents, and the pool repeats the texts of all 77.
"""

import itertools
import json
import tempfile
import warnings
from pathlib import Path

import numpy as np
from absl import flags

import credal_jax as cj
from benchmarks import timing
from benchmarks.processes import usage
from credal_jax.config import SENTENCE_ENCODER
from experiments.record import launch

CANDIDATES = flags.DEFINE_integer("candidates", 100_000, "The texts in the pool.")


def main() -> None:
    warnings.simplefilter("ignore", cj.CredalWarning)
    table = cj.load_benchmark("banking77").split("train")
    cj.embed(table.contents, SENTENCE_ENCODER, states="pooled")
    intents = table.votes[:, 0].argmax(-1)
    known = np.flatnonzero(intents < 30)[::4]
    model = cj.fit({"text": [table.contents[i] for i in known], "label": intents[known]})
    texts = itertools.islice(itertools.cycle(table.contents), CANDIDATES.value)
    with tempfile.TemporaryDirectory() as name:
        model.save(saved := Path(name, "model"))
        pool = Path(name, "pool.jsonl")
        pool.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
        arguments = {
            "select": (pool, "--for=data", "--count=100", f"--out={name}/queue.csv"),
            "monitor": (pool, f"--out={name}/week"),
            "explain": (" ".join(" ".join(map(str, table.contents[:20])).split()[:50]),),
        }
        runs = {n: usage("-m", "credal_jax", n, saved, *rest) for n, rest in arguments.items()}
    timing.report({n: {"seconds": x.seconds, "gigabytes": x.gigabytes} for n, x in runs.items()})


if __name__ == "__main__":
    launch(main)
