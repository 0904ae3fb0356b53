"""One model's figures on one data set, averaged over seeds.

python -m experiments.headline --data=cebab --foreign --out=experiments/results/cebab.json
"""

import resource
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from absl import flags

import credal_jax as cj
from credal_jax.cli.flags import SETTINGS, parse
from credal_jax.data.given import as_table
from credal_jax.data.table import group_draws
from credal_jax.encoders.features import Indices
from credal_jax.evaluation import measures, metrics
from credal_jax.evaluation.ceiling import noise_ceiling
from credal_jax.evaluation.intervals import Figure, Measure, estimate
from experiments.foreign import foreign_texts
from experiments.internals import aligned, features_of
from experiments.record import launch, over_seeds, write_result
from experiments.significance import seed_means

DATA = flags.DEFINE_string("data", "cebab", "A benchmark or a file.")
SPLIT = flags.DEFINE_enum("split", "validation", ["validation", "test"], "Choose on validation.")
SEEDS = flags.DEFINE_integer("seeds", 3, "How many seeds to average.")
SET = flags.DEFINE_multi_string("set", [], "A setting of fit, as NAME=VALUE.")
SHARE = flags.DEFINE_float("share", 1.0, "The share of the training groups to use.")
FOREIGN = flags.DEFINE_bool("foreign", False, "Also score GoEmotions and ChaosNLI texts.")
RESAMPLES = flags.DEFINE_integer("resamples", 400, "Bootstrap resamples.")
SAVE = flags.DEFINE_string("save", None, "Saves each model under this name and its seed.")
CHECKPOINTS = flags.DEFINE_string("checkpoints", None, "A folder from which killed fits resume.")
OUT = flags.DEFINE_string("out", None, "The result file.")


def run_measures(predictions: cj.Predictions, table: cj.VoteTable) -> dict[str, Measure]:
    details = aligned(predictions, table)
    found, label = measures.overall_measures(details), details.label
    found["mean_epistemic"] = measures.measure_of(metrics.mean, epistemic=label.epistemic)
    unfamiliar = np.isin(predictions.action, ("data", "abstain")).astype(float)
    found["unfamiliar"] = measures.measure_of(metrics.mean, action=unfamiliar)
    risk, plain = found["auroc_risk"], found["auroc_max_probability"]
    found["auroc_risk_gain"] = lambda some: (risk(some)[0] - plain(some)[0], len(some))
    return found


def foreign_measures(own: cj.Predictions, other: cj.Predictions) -> dict[str, Measure]:
    """Over the data set's items followed by the foreign ones."""
    rows = [*own, *other]
    foreign = np.arange(len(rows)) >= len(own)
    epistemic = np.r_[own.epistemic, other.epistemic]
    width = np.array([np.mean([r["upper"][k] - r["lower"][k] for k in r["upper"]]) for r in rows])
    doubt = np.array([-max(row["probabilities"].values()) for row in rows])

    def detects(scores: np.ndarray) -> Measure:
        return lambda some: (metrics.auroc(scores[some], foreign[some]), len(some))

    def ratio(some: Indices) -> tuple[float, int]:
        return width[some][foreign[some]].mean() / width[some][~foreign[some]].mean(), len(some)

    return {
        "foreign_auroc": detects(epistemic),
        "foreign_auroc_max_probability": detects(doubt),
        "foreign_width_ratio": ratio,
    }


def seed_mean(runs: Sequence[dict[str, Measure]], groups: Sequence[str]) -> dict[str, Figure]:
    """The mean over the seeds, with each bootstrap resample shared by all of them."""

    return {name: x.figure for name, x in seed_means(runs, groups, RESAMPLES.value).items()}


def main() -> None:
    settings = parse(SETTINGS, [f"--{setting}" for setting in SET.value])[1]
    table = as_table(DATA.value)
    scored, others = table.split(SPLIT.value), foreign_texts() if FOREIGN.value else []
    runs, foreign_runs, seconds, cpu_seconds, coverages = [], [], [], [], []
    for seed in range(SEEDS.value):
        # Each seed draws its own groups, and a smaller share lies within a larger one.
        drawn = group_draws(table.groups, f"share {seed}") < SHARE.value
        start, cpu_start = time.perf_counter(), time.process_time()
        rows = table.take(drawn | (np.array(table.splits) != "train"))
        model = cj.fit(rows, seed=seed, checkpoints=CHECKPOINTS.value, **settings)
        seconds.append(time.perf_counter() - start)
        cpu_seconds.append(time.process_time() - cpu_start)
        if SAVE.value:
            model.save(f"{SAVE.value}{seed}", overwrite=True)
        features_of(model, scored)  # Caches them, which `predict` does not.
        predictions = model.predict(scored)
        runs.append(run_measures(predictions, scored))
        coverages.append(
            cj.evaluate(predictions, scored, split="all", resamples=0)["bound_coverage"].value
        )
        if others:
            foreign_runs.append(foreign_measures(predictions, model.predict(others)))
    figures = seed_mean(runs, scored.groups)
    if estimates := [value for value in coverages if value is not None]:
        figures["bound_coverage"] = over_seeds(estimates)
    if others:
        figures |= seed_mean(foreign_runs, [*scored.groups, *others])
    for name, figure in figures.items():
        print(f"{name:32}{figure}")
    print(f"Seconds for each fit: {np.round(seconds)}")
    if OUT.value:
        train = table.split("train").votes
        results = {
            "figures": figures,
            "by_seed": [
                {name: f.value for name, f in estimate(run, scored.groups, 0).items()}
                for run in runs
            ],
            "training_ceilings": {
                "label": noise_ceiling(train[:, 0]),
                "concepts": noise_ceiling(train[:, 1:].reshape(-1, train.shape[-1])),
            },
            "fit_seconds": seconds,
            "fit_cpu_seconds": cpu_seconds,
            "peak_gigabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20,
        }
        write_result(Path(OUT.value), results)


if __name__ == "__main__":
    launch(main)
