"""Risk against coverage, and whether stated needs hold on rows that did not calibrate them.

python -m experiments.needs --model=FOLDER --need=max_error=0.05 --out=FILE.json
"""

import dataclasses
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags

import credal_jax as cj
from credal_jax.cli.flags import parse
from credal_jax.config import DECIDING
from credal_jax.data.given import as_table
from credal_jax.evaluation.metrics import error_at_coverage
from experiments import plots
from experiments.foreign import foreign_texts
from experiments.internals import item_details, reads_texts
from experiments.record import curve_over_seeds, launch, write_result

MODEL = flags.DEFINE_multi_string("model", None, "One for each seed.", required=True)
DATA = flags.DEFINE_string("data", "cebab", "A benchmark or a file.")
SPLIT = flags.DEFINE_enum("split", "validation", ["validation", "test"], "Choose on validation.")
NEED = flags.DEFINE_multi_string("need", [], "Settings as NAME=VALUE, joined by +.")
FOREIGN = flags.DEFINE_bool("foreign", False, "Also count the foreign texts that are trusted.")
OUT = flags.DEFINE_string("out", None, "The result file. Its plot goes beside it.")

_COVERAGE = np.linspace(0.1, 1, 19)
_KEPT = ("trusted_share", "trusted_error", "critical_missed_and_trusted")


def _outcome(model: cj.Model, table: cj.VoteTable, foreign: list[str]) -> dict[str, Any]:
    result = model.evaluate(table, resamples=0)
    found = {name: result[name].value for name in _KEPT if name in result.figures}
    if foreign:
        found["foreign_trusted"] = np.mean(model.predict(foreign).action == "trust")
    return found | {"met": all(promise.met for promise in model.promises)}


def _errors(model: cj.Model, table: cj.VoteTable) -> dict[str, np.ndarray]:
    details = item_details(model, table)
    label, judged = details.label, np.isfinite(details.error)
    scores = {
        "risk": label.risk,
        "max-probability": -label.confidence,
        "epistemic": label.epistemic,
        "aleatoric": label.aleatoric,
    }
    return {
        name: error_at_coverage(score[judged], details.error[judged], _COVERAGE)
        for name, score in scores.items()
    }


def main() -> None:
    warnings.simplefilter("ignore", cj.CredalWarning)
    table, models = as_table(DATA.value).split(SPLIT.value), list(map(cj.load, MODEL.value))
    if table.texts is not None and not reads_texts(models[0]):  # Fitted on pooled vectors.
        table = dataclasses.replace(table, texts=None, features=cj.embed(table.texts))
    foreign, needs = foreign_texts() if FOREIGN.value else [], {}
    for need in ["", *NEED.value]:
        settings = parse(DECIDING, [f"--{one}" for one in need.split("+") if one])[1]
        needs[need] = [_outcome(model.calibrate(**settings), table, foreign) for model in models]
        print(need or "the medians", *needs[need], sep="\n  ")
    runs = [_errors(model, table) for model in models]
    curves = {name: curve_over_seeds(run[name] for run in runs) for name in runs[0]}
    if OUT.value:
        write_result(Path(OUT.value), {"needs": needs, "steps": _COVERAGE, "curves": curves})
        labels = "share accepted, lowest score first", "errors among them"
        plots.curves({"": curves}, _COVERAGE.tolist(), labels, Path(OUT.value).with_suffix(".png"))


if __name__ == "__main__":
    launch(main)
