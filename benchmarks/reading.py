"""Time and memory to read a synthetic CSV file, one row for each vote.

python -m benchmarks.reading --out=FILE.json

An earlier commit takes turns with this code on the same files. Processor time is recorded beside
wall time, since other work on the machine changes it far less.
"""

import csv
import functools
import tempfile
from pathlib import Path

import numpy as np
from absl import flags

from benchmarks import timing
from benchmarks.processes import ROOT, unpack_commit, usage
from experiments.record import launch

ROWS = flags.DEFINE_integer("rows", 1_000_000, "The votes to read.")
BASELINE = flags.DEFINE_string("baseline", "9947207", "The commit to compare with: release 0.2.0.")

_READ = "import sys, credal_jax as cj; print(cj.read_votes(sys.argv[1]))"


def write_votes(path: Path, rows: int) -> None:
    """Five votes on each text of 25 words, from 500 annotators, in a shuffled order."""
    generator = np.random.default_rng(0)
    texts = [
        " ".join(f"w{w}" for w in words) for words in generator.integers(9999, size=(rows // 5, 25))
    ]
    labels = generator.choice(["negative", "neutral", "positive"], rows)
    records = (
        {
            "id": f"item{i // 5}",
            "annotator": f"a{i % 500}",
            "text": texts[i // 5],
            "label": labels[i],
        }
        for i in generator.permutation(5 * len(texts)).tolist()
    )
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, ["id", "annotator", "text", "label"])
        writer.writeheader()
        writer.writerows(records)


def measure(path: Path, code: Path) -> dict[str, float]:
    """Reads the file in a new process, with the package that lies in `code`."""
    used = usage("-c", _READ, path, code=code)
    return {"seconds": used.seconds, "cpu_seconds": used.cpu_seconds, "gigabytes": used.gigabytes}


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        versions = {"baseline": unpack_commit(BASELINE.value, Path(folder)), "current": ROOT}
        write_votes(path := Path(folder, "votes.csv"), ROWS.value)
        timing.report(timing.medians_in_turns(functools.partial(measure, path), versions))


if __name__ == "__main__":
    launch(main)
