"""Accuracy, trust and `reducible` on five tasks with little data, beside logistic regression.

python -m experiments.five_tasks --out=experiments/results/five_tasks.json
"""

import json
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

import credal_jax as cj
from credal_jax.cli.flags import SETTINGS, parse
from credal_jax.config import SENTENCE_ENCODER
from credal_jax.decisions.policy import ACTIONS
from experiments.five_tasks.figures import chance_right, reducible_figures
from experiments.five_tasks.samples import TASKS, Sample, sample
from experiments.internals import features_of
from experiments.record import launch, write_result
from experiments.runs import RUNS, files_digest, once

DATA = flags.DEFINE_list("data", list(TASKS), "The tasks to run. There is also dices.")
ROWS = flags.DEFINE_list("rows", "300,2000", "The numbers of training rows.")
SEEDS = flags.DEFINE_integer("seeds", 3, "Each draws its own training rows.", lower_bound=1)
SET = flags.DEFINE_multi_string("set", [], "A setting of fit, as NAME=VALUE.")
SAVE = flags.DEFINE_string("save", None, "A folder to save the models in.")
OUT = flags.DEFINE_string("out", None, "The result file.")

_ERROR_LIMIT = 0.1


def logistic_regression(rows: Sample) -> float:
    """Returns the accuracy of scikit-learn, with C = 10, on the sentence encoder's unit vectors."""
    train, scored = (
        normalize(cj.embed(x.contents, SENTENCE_ENCODER, states="pooled")) for x in rows
    )
    votes = rows.train.votes[:, 0]
    item, label = np.nonzero(votes)
    weights = votes[item, label] / votes.sum(-1)[item]
    fitted = LogisticRegression(C=10, max_iter=1000).fit(train[item], label, weights)
    labels = np.array(rows.train.slots[0].classes)[fitted.predict(scored)]
    return float(chance_right(labels, rows.scored).mean())


def measure(task: str, size: int, seed: int) -> dict[str, Any]:
    rows = sample(task, size, seed)
    model = cj.fit(rows.train, seed=seed, **parse(SETTINGS, [f"--{x}" for x in SET.value])[1])
    if SAVE.value:
        model.save(Path(SAVE.value, f"{task}-{size}-{seed}"), overwrite=True)
    features_of(model, rows.scored)  # Caches them, which `predict` does not.
    found = model.predict(rows.scored)
    right, trusted = chance_right(found.labels, rows.scored), found.action == "trust"
    errors = np.cumsum(1 - right[np.argsort(found.risk)]) / np.arange(1, len(right) + 1)
    best = np.flatnonzero(np.r_[True, errors <= _ERROR_LIMIT])[-1]
    figures = {
        "accuracy": right.mean(),
        "logistic_regression": logistic_regression(rows),
        **{action: np.mean(found.action == action) for action in ACTIONS},
        "trusted_errors": np.sum(1 - right[trusted]) / len(right),
        "of_best_cut": min(trusted.sum() / best, 1.0) if best else 1.0,
        **reducible_figures(found, rows.scored),
    }
    return {
        "figures": figures,
        "right": right,
        "action": found.action,
        "heads": model._contents.preset.name,
    }


def summary(runs: list[dict[str, Any]]) -> dict[str, Any]:
    """Averages over the seeds. The errors are pooled over all their trusted rows."""
    found = {k: np.mean([run["figures"][k] for run in runs], 0) for k in runs[0]["figures"]}
    found["trusted_errors"] = found["trusted_errors"] / found["trust"] if found["trust"] else None
    return found | {"heads": [run["heads"] for run in runs]}


def mended(few: list[dict[str, Any]], many: list[dict[str, Any]]) -> float:
    """Returns the share that asked for data, of the errors that the larger training set mends."""
    before, after, actions = (
        np.concatenate([run[name] for run in runs])
        for runs, name in ((few, "right"), (many, "right"), (few, "action"))
    )
    return float(np.isin(actions[(before == 0) & (after == 1)], ("data", "abstain")).mean())


def main() -> None:
    warnings.simplefilter("ignore", cj.CredalWarning)
    code, results = files_digest(Path(__file__).parent.glob("*.py")), dict[str, Any]()

    def run(task: str, size: int, seed: int) -> dict[str, Any]:
        def write(path: Path) -> None:
            path.write_text(json.dumps(measure(task, size, seed), default=lambda x: x.tolist()))

        name = f"{task}-{size}-seed{seed}.json"
        file, _ = once(Path(RUNS.value, "five_tasks"), name, {"set": SET.value}, code, write)
        return dict(json.loads(file.read_bytes()))

    for task in DATA.value:
        runs = {n: [run(task, int(n), seed) for seed in range(SEEDS.value)] for n in ROWS.value}
        results[task] = {size: summary(own) for size, own in runs.items()}
        if len(runs) > 1:
            results[task][ROWS.value[0]]["mended"] = mended(*(runs[ROWS.value[i]] for i in (0, -1)))
        for size, figures in results[task].items():
            shown = (
                f"{k} {np.round(x, 3) if k != 'heads' and x is not None else x}"
                for k, x in figures.items()
            )
            print(task, size, *shown, sep="  ", flush=True)
    if OUT.value:
        write_result(Path(OUT.value), {"tasks": results})


if __name__ == "__main__":
    launch(main)
