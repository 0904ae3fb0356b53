"""Accuracy as a person corrects one concept after another, by the order in which they are asked.

python -m experiments.corrections --set=preset=paper --out=FILE.json
"""

import collections
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags
from jaxtyping import Float, Int
from sklearn.linear_model import LogisticRegression

import credal_jax as cj
from credal_jax.baselines.estimate import GroundTruth
from credal_jax.cli.flags import SETTINGS, parse
from credal_jax.data.given import as_table
from credal_jax.data.table import has_label, regroup_classes
from credal_jax.presets.outputs import Scores
from experiments import plots
from experiments.internals import slot_scores
from experiments.record import curve_over_seeds, gains, launch, over_seeds, write_result

DATA = flags.DEFINE_string("data", "cebab", "A benchmark or a file.")
SPLIT = flags.DEFINE_enum("split", "validation", ["validation", "test"], "Choose on validation.")
SEEDS = flags.DEFINE_integer("seeds", 3, "How many seeds to average.", lower_bound=1)
SET = flags.DEFINE_multi_string("set", [], "A setting of fit, as NAME=VALUE.")
MODEL = flags.DEFINE_multi_string("model", [], "A saved model for each seed, in place of fitting.")
OUT = flags.DEFINE_string("out", None, "The result file. Its plot goes beside it.")

Policy = Callable[[Scores, np.random.Generator], Float[np.ndarray, "items slots"]]

POLICIES: dict[str, Policy] = {
    "ask_about": lambda scores, _: scores.influence,
    "epistemic": lambda scores, _: scores.epistemic,
    "aleatoric": lambda scores, _: scores.aleatoric,
    "max-probability": lambda scores, _: -scores.probabilities.max(-1),
    "random": lambda scores, generator: generator.random(scores.epistemic.shape),
}


def _majority(
    table: cj.VoteTable, generator: np.random.Generator
) -> Int[np.ndarray, "items slots"]:
    """Breaks ties at random."""
    noise = 0.5 * generator.random(table.votes.shape) * (table.votes > 0)
    return np.asarray((table.votes + noise).argmax(-1))


def oracle(train: cj.VoteTable, scored: cj.VoteTable, seed: int) -> float:
    """The accuracy of a linear layer that is trained and scored on the true concepts alone."""

    def concepts(table: cj.VoteTable) -> Float[np.ndarray, "items answers"]:
        answers = np.eye(table.votes.shape[-1])[_majority(table, np.random.default_rng(seed))]
        return np.reshape((answers * table.annotated[..., None])[:, 1:], (len(table), -1))

    votes = train.votes[:, 0]
    items, classes = np.nonzero(votes)
    shares = votes[items, classes] / votes[items].sum(-1)
    layer = LogisticRegression(max_iter=1000).fit(concepts(train)[items], classes, shares)
    p = np.zeros(scored.votes.shape)
    p[:, 0, layer.classes_] = layer.predict_proba(concepts(scored))
    return float(1 - np.nanmean(GroundTruth.of(scored).errors(p)))


def accuracies(first: cj.Predictions, table: cj.VoteTable, policy: Policy, seed: int) -> list[Any]:
    """The person answers with the annotators' majority. Only concepts with votes can be asked."""
    generator, truth, rounds = np.random.default_rng(seed), GroundTruth.of(table), [first]
    majority = _majority(table, generator)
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


def _models(data: cj.VoteTable) -> Iterator[cj.Model]:
    if MODEL.value and SET.value:
        raise cj.CredalError("--set is for fitting, and --model is fitted already. Give only one.")
    settings = parse(set(SETTINGS) - {"seed"}, [f"--{setting}" for setting in SET.value])[1]
    fitted = (cj.fit(data, seed=seed, **settings) for seed in range(SEEDS.value))
    return map(cj.load, MODEL.value) if MODEL.value else fitted


def main() -> None:
    data, oracles = as_table(DATA.value), []
    runs: dict[str, dict[str, list[Any]]] = collections.defaultdict(
        lambda: {n: [] for n in POLICIES}
    )
    for model in _models(data):
        if not has_label(model.slots) or len(model.slots) < 2:
            raise cj.CredalError("Corrections need a label and concepts.")
        train, table = (regroup_classes(data.split(s), model.slots) for s in ("train", SPLIT.value))
        oracles.append(oracle(train, table, model.config.seed))
        first = model.predict(table)
        for name, policy in POLICIES.items():
            found = accuracies(first, table, policy, model.config.seed)
            runs[model.config.bottleneck][name].append(found)
    curves = {t: {n: curve_over_seeds(x) for n, x in own.items()} for t, own in runs.items()}
    for title, lines in curves.items():
        for name, line in lines.items():
            print(f"{title:8}{name:16}" + " ".join(f"{figure.value:.3f}" for figure in line))
    print(f"The label from the true concepts alone: {np.mean(oracles):.3f}")
    if OUT.value:
        steps = list(range(len(table.slots)))
        leads = {title: gains(own) for title, own in runs.items()}
        results = {"steps": steps, "curves": curves, "gains": leads, "oracle": over_seeds(oracles)}
        write_result(Path(OUT.value), results)
        labels = "concepts corrected", "accuracy of the label"
        plots.curves(curves, steps, labels, Path(OUT.value).with_suffix(".png"))


if __name__ == "__main__":
    launch(main)
