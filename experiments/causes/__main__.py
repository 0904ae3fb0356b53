"""Whether the model names the right cause of its doubt, holds the truth, and saves labels.

python -m experiments.causes --part=two_requests --split=test --out=FILE.json
"""

import functools
import json
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags

import credal_jax as cj
from credal_jax.cli.flags import SETTINGS, parse
from experiments import plots
from experiments.causes import actions, bounds, labelling
from experiments.causes.tasks import TASKS
from experiments.record import curve_over_seeds, gains, launch, over_seeds, write_result
from experiments.runs import RUNS, files_digest, once

PART = flags.DEFINE_enum("part", None, [*TASKS, "bounds", "queue"], "What to run.", required=True)
SPLIT = flags.DEFINE_enum("split", "validation", ["validation", "test"], "Choose on validation.")
SEEDS = flags.DEFINE_integer("seeds", 3, "Each has its own draw of the data.", lower_bound=1)
DATA = flags.DEFINE_list("data", [], "For bounds and queue: the data sets to run. Default: all.")
ROUNDS = flags.DEFINE_integer("rounds", 8, "For queue: batches to label.", lower_bound=1)
SET = flags.DEFINE_multi_string("set", [], "A setting of fit, as NAME=VALUE.")
OUT = flags.DEFINE_string("out", None, "The result file. The queue's plot goes beside it.")

Settings = dict[str, Any]


def _each_seed(name: str, run: Callable[[int], Any]) -> list[Any]:
    """Validation has the seeds 0, 100, 200 and test 1, 2, 3, so that their draws differ."""
    seeds = np.arange(SEEDS.value) + 1 if SPLIT.value == "test" else 100 * np.arange(SEEDS.value)
    code, found = files_digest(Path(__file__).parent.glob("*.py")), []
    for seed in seeds.tolist():

        def write(path: Path, seed: int = seed) -> None:
            path.write_text(json.dumps(run(seed)), encoding="utf-8")

        same = {"split": SPLIT.value, "set": SET.value, "rounds": ROUNDS.value}
        file, _ = once(Path(RUNS.value, "causes"), f"{name}-seed{seed}.json", same, code, write)
        found.append(json.loads(file.read_text(encoding="utf-8")))
    return found


def _summary(title: str, runs: list[dict[str, float]]) -> dict[str, Any]:
    by_seed = {name: [run[name] for run in runs] for name in runs[0]}
    print(f"{title:24}" + "  ".join(f"{name} {np.mean(x):.3f}" for name, x in by_seed.items()))
    return {name: {**over_seeds(x)._asdict(), "by_seed": x} for name, x in by_seed.items()}


def _actions(settings: Settings) -> dict[str, Any]:
    def run(seed: int) -> dict[str, dict[str, float]]:
        task = TASKS[PART.value](SPLIT.value, seed)
        return actions.measure(task, seed, Path(RUNS.value, "causes", "progress"), settings)

    runs = _each_seed(PART.value, run)
    return {"methods": {name: _summary(name, [run[name] for run in runs]) for name in runs[0]}}


def _bounds(settings: Settings) -> dict[str, Any]:
    found = {}
    for name in DATA.value or bounds.DATA:
        run = functools.partial(bounds.coverage, name, SPLIT.value, settings=settings)
        found[name] = _summary(name, _each_seed(f"bounds-{name}", run))
    return {"data": found}


def _queue(settings: Settings) -> dict[str, Any]:
    def run(name: str, seed: int) -> dict[str, list[float]]:
        pool = labelling.POOLS[name](SPLIT.value, seed)
        return labelling.curves(pool, seed, ROUNDS.value, settings)

    steps = (labelling.START + labelling.BATCH * np.arange(ROUNDS.value + 1)).tolist()
    found: dict[str, Any] = {"steps": steps, "curves": {}, "gains": {}, "labels_to_match": {}}
    for name in DATA.value or labelling.POOLS:
        runs = _each_seed(f"queue-{name}", functools.partial(run, name))
        by_policy = {policy: np.array([run[policy] for run in runs]) for policy in runs[0]}
        target = by_policy["random"][:, -1].mean()
        found["curves"][name] = {policy: curve_over_seeds(x) for policy, x in by_policy.items()}
        found["gains"][name] = gains(by_policy)
        found["labels_to_match"][name] = {
            policy: labelling.labels_to_match(x.mean(0).tolist(), target)
            for policy, x in by_policy.items()
        }
        for policy, x in by_policy.items():
            lead, needed = found["gains"][name][policy], found["labels_to_match"][name][policy]
            print(f"{name:16}{policy:16}{x.mean(0).round(3)} lead {lead}; labels {needed}")
    if OUT.value:
        file = Path(OUT.value).with_suffix(".png")
        plots.curves(found["curves"], steps, ("labelled items", "accuracy"), file)
    return found


def main() -> None:
    warnings.simplefilter("ignore", cj.CredalWarning)
    settings = parse(set(SETTINGS) - {"seed"}, [f"--{setting}" for setting in SET.value])[1]
    known = {"bounds": list(bounds.DATA), "queue": list(labelling.POOLS)}.get(PART.value, [])
    if unknown := set(DATA.value) - set(known):
        raise cj.CredalError(f"--data: {PART.value} has no {sorted(unknown)}; it has {known}.")
    results = {"bounds": _bounds, "queue": _queue}.get(PART.value, _actions)(settings)
    if OUT.value:
        write_result(Path(OUT.value), results)


if __name__ == "__main__":
    launch(main)
