"""Accuracy as a person corrects one concept after another, by the order in which they are asked.

python -m experiments.corrections --model=FOLDER [--model=FOLDER ...] --out=FILE.json
"""

import collections
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags
from jaxtyping import Float

import credal_jax as cj
from credal_jax.baselines.estimate import GroundTruth
from credal_jax.data.given import as_table
from credal_jax.data.table import has_label, regroup_classes
from credal_jax.presets.outputs import Scores
from experiments import plots
from experiments.internals import slot_scores
from experiments.record import curve_over_seeds, gains, launch, write_result

MODEL = flags.DEFINE_multi_string("model", None, "One for each seed and bottleneck.", required=True)
DATA = flags.DEFINE_string("data", "cebab", "A benchmark or a file.")
SPLIT = flags.DEFINE_enum("split", "validation", ["validation", "test"], "Choose on validation.")
OUT = flags.DEFINE_string("out", None, "The result file. Its plot goes beside it.")

Policy = Callable[[Scores, np.random.Generator], Float[np.ndarray, "items slots"]]

POLICIES: dict[str, Policy] = {
    "ask_about": lambda scores, _: scores.influence,
    "epistemic": lambda scores, _: scores.epistemic,
    "aleatoric": lambda scores, _: scores.aleatoric,
    "max-probability": lambda scores, _: -scores.probabilities.max(-1),
    "random": lambda scores, generator: generator.random(scores.epistemic.shape),
}


def accuracies(first: cj.Predictions, table: cj.VoteTable, policy: Policy, seed: int) -> list[Any]:
    """The person answers with the annotators' majority. Only concepts with votes can be asked."""
    generator, truth, rounds = np.random.default_rng(seed), GroundTruth.of(table), [first]
    majority = (table.votes + 0.5 * generator.random(table.votes.shape) * (table.votes > 0)).argmax(
        -1
    )
    for _ in table.slots[1:]:
        scores = slot_scores(rounds[-1])
        askable = table.annotated & ~scores.corrected
        asked = 1 + np.where(askable, policy(scores, generator), -np.inf)[:, 1:].argmax(-1)
        answers = {
            slot.name: np.where(
                (asked == s) & askable[:, s], np.array(slot.classes)[majority[:, s]], ""
            )
            for s, slot in list(enumerate(table.slots))[1:]
        }
        rounds.append(rounds[-1].correct(answers))
    return [1 - np.nanmean(truth.errors(slot_scores(one).probabilities)) for one in rounds]


def main() -> None:
    data = as_table(DATA.value).split(SPLIT.value)
    runs: dict[str, dict[str, list[Any]]] = collections.defaultdict(
        lambda: {n: [] for n in POLICIES}
    )
    for model in map(cj.load, MODEL.value):
        if not has_label(model.slots) or len(model.slots) < 2:
            raise cj.CredalError("--model: corrections need a label and concepts.")
        table = regroup_classes(data, model.slots)
        first = model.predict(table)
        for name, policy in POLICIES.items():
            found = accuracies(first, table, policy, model.config.seed)
            runs[model.config.bottleneck][name].append(found)
    curves = {t: {n: curve_over_seeds(x) for n, x in own.items()} for t, own in runs.items()}
    for title, lines in curves.items():
        for name, line in lines.items():
            print(f"{title:8}{name:16}" + " ".join(f"{figure.value:.3f}" for figure in line))
    if OUT.value:
        steps = list(range(len(table.slots)))
        leads = {title: gains(own) for title, own in runs.items()}
        write_result(Path(OUT.value), {"steps": steps, "curves": curves, "gains": leads})
        labels = "concepts corrected", "accuracy of the label"
        plots.curves(curves, steps, labels, Path(OUT.value).with_suffix(".png"))


if __name__ == "__main__":
    launch(main)
