"""Pairs of texts: the default method with and without their separate vectors, beside the cosine.

python -m experiments.pairs --split=test --out=experiments/results/pairs.json

The pairs are synthetic. Two of BANKING77's questions have the same intent, or two whose names share
a word. The scored pairs are of intents that no fitted pair has.
"""

from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from absl import flags

import credal_jax as cj
from credal_jax.evaluation.metrics import auroc
from credal_jax.presets.default import Default
from experiments.causes.tasks import Intents
from experiments.record import launch, write_result

SPLIT = flags.DEFINE_enum("split", "validation", ["validation", "test"], "Choose on validation.")
ENCODER = flags.DEFINE_string("encoder", cj.Config.of("tuned").encoder, "A sentence encoder.")
OUT = flags.DEFINE_string("out", None, "The result file.")

_PAIRS = {"train": 1200, "validation": 500, "scored": 600}


def pairs(data: Intents, part: str) -> list[dict[str, Any]]:
    generator = np.random.default_rng(0)
    pool = (data.parts == part) & (data.drawn(25, SPLIT.value == "test") == (part == "scored"))
    names, counts = np.unique(data.intents[pool], return_counts=True)
    words = {name: set(name.split("_")) for name in names[counts > 1].tolist()}
    rows: dict[Any, dict[str, Any]] = {}
    while len(rows) < _PAIRS[part]:
        first, same = str(generator.choice(list(words))), len(rows) % 2 == 0
        related = [name for name in words if name != first and words[name] & words[first]]
        if not related:
            continue
        a, b = (
            data.table.contents[generator.choice(np.flatnonzero(pool & (data.intents == name)))]
            for name in (first, first if same else generator.choice(related))
        )
        if a != b:
            split = "test" if part == "scored" else part
            rows[a, b] = {
                "text": a,
                "text_pair": b,
                "label": "yes" if same else "no",
                "split": split,
            }
    return list(rows.values())


def main() -> None:
    data = Intents.of(SPLIT.value)
    table = cj.read_votes([row for part in _PAIRS for row in pairs(data, part)])
    scored = table.split("test")
    u, v = (
        cj.embed(side, ENCODER.value, states="pooled")
        for side in zip(*scored.contents, strict=True)
    )
    scores = {"cosine": np.sum(u * v, -1) / np.linalg.norm(u, axis=-1) / np.linalg.norm(v, axis=-1)}
    for name, compares in (("joint", False), ("joint and separate", True)):
        with mock.patch.object(Default, "compares_pairs", compares):
            rows = cj.fit(table, encoder=ENCODER.value).predict(scored)
        scores[name] = np.array([row["probabilities"]["yes"] for row in rows])
    same = scored.votes[:, 0, scored.slots[0].classes.index("yes")] > 0
    print(results := {name: auroc(x, same) for name, x in scores.items()})
    if OUT.value:
        write_result(Path(OUT.value), {"auroc": results})


if __name__ == "__main__":
    launch(main)
