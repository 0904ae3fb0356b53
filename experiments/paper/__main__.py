"""Runs methods on one data set, and compares them. Each flag file is one table of the paper.

python -m experiments.paper --flagfile=experiments/paper/flags/cebab.flags
"""

import functools
import json
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags

from credal_jax._runtime.atomic import check_writable
from credal_jax.baselines import Estimate
from credal_jax.cli.flags import SETTINGS, parse
from credal_jax.config import DEFAULT_ENCODER
from credal_jax.data.prediction_files import write_rows
from credal_jax.data.table import VoteTable, group_draws
from credal_jax.encoders.features import Indices
from credal_jax.errors import CredalError
from credal_jax.evaluation.ceiling import Ceiling, noise_ceiling
from experiments.foreign import foreign_texts
from experiments.paper.curves import CURVES, draw_curves
from experiments.paper.figures import ambiguity_edges, measures_of
from experiments.paper.generative import Generative
from experiments.paper.methods import GENERATIVE, Entry, find_methods
from experiments.paper.predictions import estimate_of_rows, read_estimate, write_estimate
from experiments.paper.questions import QUESTION_SETS
from experiments.paper.tasks import Task, load_table
from experiments.record import launch, write_result
from experiments.runs import RUNS, files_digest, once
from experiments.significance import paired_tests, seed_means

DATA = flags.DEFINE_string("data", "cebab", f"A benchmark, a file, or one of {QUESTION_SETS}.")
METHOD = flags.DEFINE_multi_string(
    "method",
    [],
    "NAME or FILE.py, then :SEEDS if it has its own number. The first is the reference.",
)
OUTSIDE = flags.DEFINE_multi_string("outside", [], "A file of another model's output rows.")
CURVE = flags.DEFINE_multi_enum("curve", [], list(CURVES), "Record this variant's training curves.")
SPLIT = flags.DEFINE_enum("split", "validation", ["validation", "test"], "Choose on validation.")
LEVEL = flags.DEFINE_enum("level", "pooled", ["pooled", "tokens"], "What the networks read.")
ENCODER = flags.DEFINE_multi_string("encoder", [DEFAULT_ENCODER], "Each method runs on each one.")
SEEDS = flags.DEFINE_integer("seeds", 3, "How many seeds to average.", lower_bound=1)
SET = flags.DEFINE_multi_string("set", [], "A setting for every method, as NAME=VALUE.")
ROWS = flags.DEFINE_integer("rows", None, "Train on at most this many.", lower_bound=1)
VALIDATION_ROWS = flags.DEFINE_integer("validation_rows", None, "Tune on so many.", lower_bound=1)
FOREIGN = flags.DEFINE_bool("foreign", False, "Also score GoEmotions and ChaosNLI texts.")
QUESTIONS = flags.DEFINE_integer("questions", None, "Compare on only this many.", lower_bound=1)
GENERATOR = flags.DEFINE_string("generator", Generative.model, "For the generative methods.")
ENTAILMENT = flags.DEFINE_string("entailment", Generative.entailment, "For semantic_entropy.")
RESAMPLES = flags.DEFINE_integer("resamples", 200, "Bootstrap resamples.")
OUT = flags.DEFINE_string("out", None, "The result file.")

_TESTED = (
    *("accuracy", "rho_aleatoric_entropy", "concept_rho_aleatoric_entropy"),
    *("rho_epistemic_aleatoric", "rho_epistemic_entropy", "rho_epistemic_error"),
    *("auroc_epistemic", "auroc_risk", "foreign_auroc"),
)


def _run(task: Task, entry: Entry, seed: int, wanted: Indices) -> tuple[Estimate, dict[str, Any]]:
    """Only generation is slow enough to be worth a run of its own on fewer rows."""
    rows = wanted if entry.name in GENERATIVE else task.scored
    own = {"method": entry.name, "seed": seed, "rows": len(rows)}
    table = task.table.take(rows)
    file, record = once(
        task.folder,
        f"{entry.name}-seed{seed}.parquet",
        task.configuration | own,
        entry.code,
        lambda path: write_estimate(task.run(entry.method, seed, rows), table, path),
    )
    kept = np.searchsorted(rows, wanted)
    found: list[Any] = [None if x is None else x[kept] for x in read_estimate(file, table)]
    return Estimate(*found), {"file": file.name, "commit": record["commit"]}


def _curves(task: Task, name: str, seed: int) -> Any:
    def write(path: Path) -> None:
        path.write_text(json.dumps(CURVES[name](task.benches[0], seed)), encoding="utf-8")

    code = files_digest(
        Path(__file__).with_stem(n) for n in ("curves", "figures", "parts", "variants")
    )
    own = task.configuration | {"curves": name, "seed": seed}
    file, _ = once(task.folder, f"curves-{name}-seed{seed}.json", own, code, write)
    return json.loads(file.read_text(encoding="utf-8"))


def _ceilings(table: VoteTable, labelled: bool) -> dict[str, Ceiling]:
    """From the training rows, since CEBaB filters the others by agreement."""
    train = table.split("train")
    votes = train.votes * ~train.exact[..., None]
    parts = {"label": votes[:, : int(labelled)], "concepts": votes[:, int(labelled) :]}
    return {name: noise_ceiling(x.reshape(-1, votes.shape[-1])) for name, x in parts.items()}


def _tasks() -> list[Task]:
    most = {"train": ROWS.value, "validation": VALIDATION_ROWS.value}
    foreign = foreign_texts(comments=DATA.value != "goemotions") if FOREIGN.value else []
    table = load_table(DATA.value, {split: n for split, n in most.items() if n}, foreign)
    level = "candidates" if DATA.value in QUESTION_SETS else LEVEL.value
    settings = parse(set(SETTINGS) - {"preset", "seed", "encoder"}, [f"--{s}" for s in SET.value])[
        1
    ]
    folder = Path(RUNS.value, Path(DATA.value).stem.replace(":", "-"))
    return [Task(table, SPLIT.value, level, name, settings, folder) for name in ENCODER.value]


def main() -> None:
    if not (METHOD.value or OUTSIDE.value or CURVE.value):
        raise CredalError("Name a --method, or a --flagfile from experiments/paper/flags.")
    check_writable(Path(OUT.value or RUNS.value))
    entries = find_methods(METHOD.value, SEEDS.value, Generative(GENERATOR.value, ENTAILMENT.value))
    tasks = _tasks()
    task = tasks[0]
    order = np.argsort(group_draws(task.table.take(task.scored).groups, "sample"), kind="stable")
    rows = np.sort(task.scored[order[: QUESTIONS.value]])
    table, truth = task.table.take(rows), task.truth(rows)
    whole = task.table.take(task.scored)
    asked = zip(whole.ids, whole.texts or [""] * len(whole), whole.meta, strict=True)
    items = ({"id": name, "text": text, "meta": meta} for name, text, meta in asked)
    write_rows(items, task.folder / f"items-{SPLIT.value}.jsonl")

    outside = {Path(f).stem: [(estimate_of_rows(f, table), {"file": f})] for f in OUTSIDE.value}
    runs = {}
    for one in tasks:
        for entry in (
            entries if one is task else [e for e in entries if e.name != "trainable_encoder"]
        ):
            name = entry.name + f" on {one.encoder}" * (one is not task)
            runs[name] = [_run(one, entry, seed, rows) for seed in range(entry.seeds)]
    runs |= {f"{name} (outside)": run for name, run in outside.items()}

    summarise = functools.partial(seed_means, groups=table.groups, resamples=RESAMPLES.value)
    found = {
        n: summarise([measures_of(e, table, truth) for e, _ in own]) for n, own in runs.items()
    }
    tests = paired_tests(found, next(iter(found), ""), _TESTED)
    for name, figures in found.items():
        print(name)
        for key in (key for key in _TESTED if key in figures and figures[key].figure.n):
            test = tests.get(name, {}).get(key)
            versus = f"  difference {test.value:+.3f}, p = {test.p:.3f}" if test else ""
            print(f"  {key:32}{figures[key].figure}{versus}")
    methods = {
        name: {
            "runs": [record for _, record in runs[name]],
            "figures": {k: x.figure._asdict() | {"reach": x.reach} for k, x in figures.items()},
            "by_seed": {key: figures[key].by_seed for key in _TESTED if key in figures},
            "differences": tests.get(name, {}),
        }
        for name, figures in found.items()
    }
    results: dict[str, Any] = {
        "ceilings": _ceilings(task.table, truth.has_label),
        "ambiguity_edges": ambiguity_edges(table, truth),
        "methods": methods,
        "curves": {n: [_curves(task, n, seed) for seed in range(SEEDS.value)] for n in CURVE.value},
    }
    if OUT.value:
        write_result(Path(OUT.value), results)
        if CURVE.value:
            draw_curves(results["curves"], Path(OUT.value).with_suffix(".png"))


if __name__ == "__main__":
    launch(main)
