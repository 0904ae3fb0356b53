"""GPT-4o's labels of politeness beside a few human ones: class shares, and training on both.

python -m experiments.machine_labels --part=shares --out=FILE.json
"""

import csv
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags
from jaxtyping import Float

import credal_jax as cj
from credal_jax.data.benchmarks import lines_of, local_file
from credal_jax.data.table import group_draws, leading
from credal_jax.evaluation.prevalence import share_interval, share_with_worth
from experiments.five_tasks.samples import sample
from experiments.internals import features_of
from experiments.record import launch, over_seeds, write_result

PART = flags.DEFINE_enum("part", None, ["shares", "fit"], "What to run.", required=True)
SPLIT = flags.DEFINE_enum("split", "validation", ["validation", "test"], "Where fits are scored.")
SEEDS = flags.DEFINE_integer("seeds", 3, "Each draws its own human labels.", lower_bound=1)
OUT = flags.DEFINE_string("out", None, "The result file.")

_DRAWS, _HUMAN, _PILE, _SCORED, _TARGET = 500, 300, 2000, 800, 0.2


def _rows() -> list[dict[str, str]]:
    if (file := local_file("llm_politeness", "labels.csv")) is None:
        raise cj.CredalError("There is no llm_politeness/labels.csv under CREDAL_JAX_DATA.")
    return list(csv.DictReader(lines_of(file)))


def _draws(
    truth: Float[np.ndarray, " pile"], predicted: Float[np.ndarray, " pile"]
) -> dict[int, Any]:
    generator, found = np.random.default_rng(0), {}
    for labels in (100, 300):
        runs = []
        for _ in range(_DRAWS):
            own, rest = np.split(generator.permutation(len(truth)), [labels])
            value, worth = share_with_worth(truth[own], predicted[own], predicted[rest])
            (low, high), alone = (
                share_interval(value, worth),
                share_interval(truth[own].mean(), labels),
            )
            runs.append((low <= truth.mean() <= high, high - low, np.ptp(alone), worth / labels))
        names = "coverage", "width", "width_alone", "worth"
        found[labels] = {"share": truth.mean(), "naive": np.mean(predicted > 0.5)}
        found[labels] |= zip(names, np.mean(runs, 0), strict=True)
    return found


def shares() -> dict[str, Any]:
    rows, generator = _rows(), np.random.default_rng(0)
    truth, said = (
        np.array([1.0 * (x[name] == "polite") for x in rows]) for name in ("human", "llm")
    )
    rare = (truth == 0) | (generator.random(len(rows)) < 0.05 / 0.95)
    model, pile = cj.fit(sample("cebab", 2000, 0).train), cj.load_benchmark("cebab")
    pile = pile.take(np.array(pile.splits) != "train")
    features_of(model, pile)
    k, top = pile.slots[0].classes.index("positive"), leading(pile.votes[:, 0])
    return {
        "Polite, by GPT-4o": _draws(truth, said),
        "The same, thinned to 5%": _draws(truth[rare], said[rare]),
        "The same, by shuffled labels": _draws(truth, generator.permutation(said)),
        "CEBaB's positive, by our model": _draws(
            top[:, k] / top.sum(-1).clip(1), model.predict(pile).probabilities[:, k]
        ),
    }


def fit() -> dict[str, Any]:
    """Fits on 2,000 requests, of which 300 keep their human label, and scores 800 others."""
    rows = _rows()
    rows = [rows[i] for i in np.argsort(group_draws([x["text"] for x in rows], "machine"))]
    pile, scored = rows[:_PILE], rows[_PILE + _SCORED * (SPLIT.value == "test") :][:_SCORED]
    table = cj.read_votes([{"text": x["text"]} for x in scored], label="none")
    truth, runs = np.array([x["human"] for x in scored]), []
    for seed in range(SEEDS.value):
        checked = set(np.random.default_rng(seed).permutation(_PILE)[:_HUMAN].tolist())
        both = [
            {"text": x["text"], "llm": x["llm"], "label": x["human"] if i in checked else None}
            for i, x in enumerate(pile)
        ]
        fits: dict[str, Any] = {
            "people alone": (both, {}),
            "the machine alone": ([{"text": x["text"], "label": x["llm"]} for x in pile], {}),
            "both": (both, {"machine_label": "llm"}),
        }
        run = {}
        for name, (data, options) in fits.items():
            model = cj.fit(data, seed=seed, max_error=_TARGET, **options)
            features_of(model, table)
            found = model.predict(table)
            trusted, wrong = found.action == "trust", found.labels != truth
            run[name] = {
                "accuracy": 1 - wrong.mean(),
                "polite": np.mean(found.labels == "polite"),
                "trusted": trusted.mean(),
                "trusted_errors": wrong[trusted].sum() / max(trusted.sum(), 1),
            }
        runs.append(run)
    return {
        name: {key: over_seeds(run[name][key] for run in runs) for key in figures}
        for name, figures in runs[0].items()
    }


def main() -> None:
    warnings.simplefilter("ignore", cj.CredalWarning)
    results = {"shares": shares, "fit": fit}[PART.value]()
    for name, figures in results.items():
        print(name, figures)
    if OUT.value:
        write_result(Path(OUT.value), {"figures": results})


if __name__ == "__main__":
    launch(main)
