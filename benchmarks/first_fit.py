"""A fit with cached features and no compiled code, then new texts, beside release 0.2.0.

python -m benchmarks.first_fit --out=FILE.json
"""

import functools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from absl import flags

import credal_jax as cj
from benchmarks import timing
from benchmarks.processes import ROOT, unpack_commit
from credal_jax.config import SENTENCE_ENCODER
from experiments.record import launch

CACHED = flags.DEFINE_bool("cached", True, "Whether the features are in the cache already.")
BASELINE = flags.DEFINE_string("baseline", "9947207", "The commit to compare with: release 0.2.0.")

_FIT = """
import json, sys, time
sys.path.insert(0, sys.argv[1])
import numpy as np, credal_jax as cj
assert cj.__file__.startswith(sys.argv[1])
table = cj.load_benchmark(sys.argv[2]).split("train").take(np.array(json.loads(sys.argv[3])))
fit, start = cj.fit, time.perf_counter()
model = fit(table)
found = {"seconds": time.perf_counter() - start}
if sys.argv[2] == "banking77":
    texts = cj.load_benchmark("banking77").split("test").contents
    for part in (0, 1):  # The first compiles. No cache holds these texts.
        start = time.perf_counter()
        list(model.predict([f"{text} {time.time_ns() % 997}" for text in texts[part::4]]))
    found["texts_per_second"] = len(texts[1::4]) / (time.perf_counter() - start)
print(json.dumps(found))
"""


def measure(task: str, rows: list[int], code: Path) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as empty:
        environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
        environment |= {} if CACHED.value else {"CREDAL_JAX_CACHE": empty}
        command = [sys.executable, "-c", _FIT, str(code), task, json.dumps(rows)]
        out = subprocess.run(command, env=environment, check=True, capture_output=True).stdout
        return dict(json.loads(out))


def main() -> None:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        versions = {"baseline": unpack_commit(BASELINE.value, Path(folder)), "current": ROOT}
        for task in ("cebab", "banking77"):
            table, rows = cj.load_benchmark(task).split("train"), list(range(800))
            if task == "banking77":  # Five examples of each intent.
                rows = [i for x in table.votes[:, 0].T for i in np.flatnonzero(x)[:5].tolist()]
            if CACHED.value:
                cj.embed(texts := [table.contents[row] for row in rows])
                cj.embed(texts, SENTENCE_ENCODER, states="pooled")
            run = functools.partial(measure, task, rows)
            results[task] = timing.medians_in_turns(run, versions)
    timing.report(results)


if __name__ == "__main__":
    launch(main)
