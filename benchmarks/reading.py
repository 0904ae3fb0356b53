"""Time and memory to read synthetic annotation files, one row for each vote.

python -m benchmarks.reading --out=FILE.json
"""

import csv
import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags

from benchmarks import timing
from benchmarks.processes import usage
from experiments.record import launch

ROWS = flags.DEFINE_list("rows", "100000,1000000", "The sizes to read.")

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
        if path.suffix == ".csv":
            writer = csv.DictWriter(file, ["id", "annotator", "text", "label"])
            writer.writeheader()
            writer.writerows(records)
        else:
            file.writelines(json.dumps(record) + "\n" for record in records)


def main() -> None:
    results: dict[str, Any] = {"csv": {}, "jsonl": {}}
    for suffix, own in results.items():
        for rows in ROWS.value:
            with tempfile.TemporaryDirectory() as folder:
                write_votes(path := Path(folder, f"votes.{suffix}"), int(rows))
                own[rows] = usage("-c", _READ, path)
    timing.report(results)


if __name__ == "__main__":
    launch(main)
