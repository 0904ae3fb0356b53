"""An ordered fit beside the unordered one, and beside ridge regression on the same encoder.

python -m experiments.ordered --data=politeness --split=test --out=FILE.json
"""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags
from scipy import special
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler

import credal_jax as cj
from credal_jax.cli.flags import SETTINGS, parse
from credal_jax.data.given import as_table
from credal_jax.data.prediction_files import Row
from credal_jax.data.scales import in_order, values_on
from credal_jax.data.table import LABEL, regroup_classes
from credal_jax.decisions.label_sets import unimodal
from credal_jax.evaluation import measures
from credal_jax.evaluation.intervals import Measure
from credal_jax.presets.rescaling import stack_weights
from experiments.internals import aligned
from experiments.record import launch, write_result
from experiments.significance import paired_tests, seed_means

DATA = flags.DEFINE_string("data", "politeness", "A benchmark or a file. Concepts are left out.")
SPLIT = flags.DEFINE_enum("split", "validation", ["validation", "test"], "Choose on validation.")
SEEDS = flags.DEFINE_integer("seeds", 3, "How many seeds to average.", lower_bound=1)
TOLERANCE = flags.DEFINE_float("tolerance", 1.0, "How far off counts as right.")
SET = flags.DEFINE_multi_string("set", [], "A setting of fit, as NAME=VALUE.")
RESAMPLES = flags.DEFINE_integer("resamples", 400, "Bootstrap resamples.")
OUT = flags.DEFINE_string("out", None, "The result file.")

_COMPARED = ("wasserstein_distance", "mean_absolute_error", "rank_correlation")
_KEPT = (
    *("accuracy", "exact_accuracy", "brier", "rho_aleatoric_entropy"),
    *("auroc_risk", "risk_calibration_error", "label_set_coverage", "label_set_size"),
)


def measured(rows: list[Row], table: cj.VoteTable) -> dict[str, Measure]:
    """Every method is scored on the same scale, with the same tolerance."""
    details = aligned(rows, table, [LABEL], TOLERANCE.value)
    label, overall = details.label, measures.overall_measures(details)
    found = {k: m for k, m in overall.items() if k in _KEPT}
    gaps = (unimodal(label.label_set) - label.label_set).max(-1)
    return (
        measures.rating_measures(label)
        | found
        | {"sets_with_gaps": measures.rate_of(label_set=gaps)}
    )


def likeliest_rows(model: cj.Model, validation: cj.VoteTable, scored: cj.VoteTable) -> list[Row]:
    """The model's probabilities, at the temperature that the likelihood alone would choose."""
    known, new = (
        np.log(model.predict(part).probabilities + 1e-30) for part in (validation, scored)
    )
    votes = regroup_classes(validation, model.slots).votes[..., : known.shape[1]]
    (temperature,), _ = stack_weights(known[:, None], None, votes, np.ones(votes.shape[1:], bool))
    rescaled = special.softmax(new / temperature, -1).tolist()
    return [{"probabilities": dict(zip(model.slots[0].classes, p, strict=True))} for p in rescaled]


def ridge_ratings(vectors: np.ndarray, table: cj.VoteTable) -> np.ndarray:
    """Regresses the mean vote, with the penalty that errs least on the validation rows."""
    classes, votes = table.slots[0].classes, table.votes[:, 0]
    target = votes @ values_on(classes, classes) / votes.sum(-1)
    train, validation = (np.array(table.splits) == name for name in ("train", "validation"))
    x = StandardScaler().fit(vectors[train]).transform(vectors).astype(float)
    penalties = np.logspace(-1, 5, 25)
    each = np.tile(target[train, None], len(penalties))
    ratings = Ridge(penalties, solver="svd").fit(x[train], each).predict(x)
    ratings = ratings.clip(target[train].min(), target[train].max())
    return ratings[:, np.abs(ratings - target[:, None])[validation].mean(0).argmin()]


def main() -> None:
    warnings.simplefilter("ignore", cj.CredalWarning)
    settings = parse(SETTINGS, [f"--{setting}" for setting in SET.value])[1]
    table = in_order(as_table(DATA.value), [LABEL])
    table = regroup_classes(table, table.slots[:1])
    table = table.take(table.annotated[:, 0])
    scored, runs = table.split(SPLIT.value), {}
    orders: dict[str, dict[str, Any]] = {
        "ordered": {"ordered": True, "tolerance": TOLERANCE.value},
        "unordered": {},
    }
    for name, order in orders.items():
        models = cj.fit_seeds(table, seeds=range(SEEDS.value), **settings, **order)
        runs[name] = [measured(list(model.predict(scored)), scored) for model in models]
        if order:
            rows = (likeliest_rows(model, table.split("validation"), scored) for model in models)
            runs["ordered_by_likelihood"] = [measured(one, scored) for one in rows]
    features = models[0]._features(table)
    for name, view in (
        ("ridge_last_layer", features.pooled),
        ("ridge_same_layer", features.tokens),
    ):
        ratings = ridge_ratings(view.means(), table)[np.array(table.splits) == SPLIT.value]
        runs[name] = [measured([{"rating": rating} for rating in ratings], scored)]

    sampled = {name: seed_means(own, scored.groups, RESAMPLES.value) for name, own in runs.items()}
    differences = paired_tests(sampled, "ordered", _COMPARED)
    figures = {
        method: {name: one.figure for name, one in own.items() if one.figure.value is not None}
        for method, own in sampled.items()
    }
    for method, own in figures.items():
        for name, figure in own.items():
            lead = differences.get(method, {}).get(name)
            ending = f"  {lead.value:+.4f} (p {lead.p:.2g})" if lead else ""
            print(f"{method:24}{name:24}{figure}{ending}")
    if OUT.value:
        write_result(Path(OUT.value), {"figures": figures, "less_ordered": differences})


if __name__ == "__main__":
    launch(main)
