"""Time and memory of `credal-jax audit` on synthetic votes with no text, in a new process.

python -m benchmarks.auditing --out=FILE.json

It includes starting Python, reading the CSV file, compiling, and writing the three files.
"""

import csv
import os
import statistics
import tempfile
from pathlib import Path

import numpy as np
from absl import flags

from benchmarks import timing
from benchmarks.processes import usage
from experiments.record import launch

VOTES = flags.DEFINE_integer("votes", 1_000_000, "Five on each item.", lower_bound=5)
ANNOTATORS = flags.DEFINE_integer("annotators", 5000, "A fifth of them guess.", lower_bound=5)
CLASSES = flags.DEFINE_integer("classes", 3, "Equally common.", lower_bound=2)


def write_votes(path: Path) -> None:
    generator, n_items, n = np.random.default_rng(0), VOTES.value // 5, ANNOTATORS.value
    items = np.arange(n_items).repeat(5)
    steps = generator.integers(1, n // 5 + 1, (n_items, 5)).cumsum(-1)
    who = ((generator.integers(n, size=(n_items, 1)) + steps) % n).ravel()
    care = generator.uniform(0.5, 0.95, n) * (np.arange(n) % 5 > 0)
    truth, guess = (generator.integers(CLASSES.value, size=size) for size in (n_items, len(items)))
    labels = np.where(generator.random(len(items)) < care[who], truth[items], guess)
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "annotator", "label"])
        votes = generator.permutation(np.c_[items, who, labels]).tolist()
        writer.writerows((f"item{i}", f"a{a}", f"class{k}") for i, a, k in votes)


def main() -> None:
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "0"
    with tempfile.TemporaryDirectory() as folder:
        write_votes(path := Path(folder, "votes.csv"))
        command = "-m", "credal_jax", "audit", path, f"--out={folder}/audit", "--overwrite"
        runs = [usage(*command) for _ in range(timing.ROUNDS.value)]
    seconds = statistics.median(run.seconds for run in runs)
    gigabytes = statistics.median(run.gigabytes for run in runs)
    timing.report({"seconds": seconds, "gigabytes": gigabytes})


if __name__ == "__main__":
    launch(main)
