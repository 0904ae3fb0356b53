"""BANKING77 from a few examples of each intent, and with most intents unknown.

python -m experiments.intents --split=test --out=experiments/results/intents.json
"""

import csv
import gzip
import os
import warnings
from pathlib import Path

import numpy as np
from absl import flags
from sklearn.metrics import f1_score

import credal_jax as cj
from credal_jax.config import SENTENCE_ENCODER
from experiments.causes.tasks import Intents
from experiments.record import launch, over_seeds, write_result

SPLIT = flags.DEFINE_enum("split", "validation", ["validation", "test"], "Choose on validation.")
SEEDS = flags.DEFINE_integer("seeds", 3, "Each draws its own known intents.", lower_bound=1)
OUT = flags.DEFINE_string("out", None, "The result file.")


def few_shot(data: Intents, shots: int) -> float:
    """Fits on a published split. The kernel head has no seed, so one fit is the result."""
    file = Path(os.environ.get("CREDAL_JAX_DATA", "."), "banking77", f"train_{shots}.csv.gz")
    with gzip.open(file, "rt", encoding="utf-8", newline="") as lines:
        rows = [{"text": x["text"], "label": x["category"]} for x in csv.DictReader(lines)]
    scored = (data.parts == "scored") & ~np.isin(data.table.contents, [x["text"] for x in rows])
    labels = cj.fit(rows).predict(data.table.take(scored)).labels
    return float(np.mean(labels == data.intents[scored]))


def open_intents(data: Intents, share: float, draw: int) -> float:
    """Returns the macro-F1 over the known intents and one unknown class, for the untrusted rows."""
    known, scored = data.drawn(round(77 * share), draw), data.parts == "scored"
    rows = [
        {"text": data.table.contents[i], "label": data.intents[i], "split": data.parts[i]}
        for i in np.flatnonzero(np.isin(data.parts, ("train", "validation")) & known).tolist()
    ]
    found = cj.fit(rows, seed=draw).predict(data.table.take(scored))
    predicted = np.where(found.action == "trust", found.labels, "unknown")
    return float(
        f1_score(np.where(known, data.intents, "unknown")[scored], predicted, average="macro")
    )


def main() -> None:
    warnings.simplefilter("ignore", cj.CredalWarning)
    data = Intents.of(SPLIT.value)
    cj.embed(data.table.take(data.parts == "scored").contents, SENTENCE_ENCODER, states="pooled")
    draws = np.arange(SEEDS.value) + 1 if SPLIT.value == "test" else 100 * np.arange(SEEDS.value)
    results = {
        "few_shot": {shots: few_shot(data, shots) for shots in (5, 10)},
        "open": {
            share: over_seeds(open_intents(data, share, draw) for draw in draws.tolist())
            for share in (0.25, 0.75)
        },
    }
    print(results)
    if OUT.value:
        write_result(Path(OUT.value), results)


if __name__ == "__main__":
    launch(main)
