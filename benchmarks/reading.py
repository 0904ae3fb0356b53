"""Time and memory to read synthetic annotation files, one row for each vote.

python -m benchmarks.reading --out=FILE.json
"""

import csv
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from absl import flags

from experiments.record import launch, write_result

ROWS = flags.DEFINE_list("rows", "100000,1000000", "The sizes to read.")
OUT = flags.DEFINE_string("out", None, "The result file.")

# A new process for each file, so that its peak memory is the reader's alone. Linux's own count
# is used because getrusage starts from the parent's.
_READ = """
import json, re, sys, time
import credal_jax as cj
start = time.perf_counter()
table = cj.read_votes(sys.argv[1])
summary = str(table)
seconds = time.perf_counter() - start
peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 2**20
print(json.dumps({"votes": int(table.votes.sum()), "seconds": seconds, "gigabytes": peak}))
"""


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
    runs = []
    for suffix in ("csv", "jsonl"):
        for rows in map(int, ROWS.value):
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, f"votes.{suffix}")
                write_votes(path, rows)
                output = subprocess.check_output([sys.executable, "-c", _READ, path])
            runs.append({"format": suffix, "rows": rows, **json.loads(output)})
            print(runs[-1], flush=True)
    if OUT.value:
        write_result(Path(OUT.value), {"runs": runs})


if __name__ == "__main__":
    launch(main)
