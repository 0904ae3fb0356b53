"""Fitting, predicting and starting up, each in a new process, beside release 0.2.0.

python -m benchmarks.releases --out=FILE.json

Each version fits its own models, and starts with no compiled code.
"""

import functools
import json
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags

import credal_jax as cj
from benchmarks import timing
from benchmarks.processes import ROOT, serving, unpack_commit, usage
from credal_jax._runtime.caches import cache_root
from credal_jax.config import SENTENCE_ENCODER
from experiments.record import launch

BASELINE = flags.DEFINE_string("baseline", "9947207", "The commit to compare with: release 0.2.0.")
TEXTS = flags.DEFINE_integer("texts", 800, "CEBaB rows to fit on, and texts to predict.")
ROWS = flags.DEFINE_integer("rows", 100_000, "Rows of features. We also predict ten times as many.")

_FIT = """
import json, sys, time
import numpy as np, credal_jax as cj
table = cj.load_benchmark(sys.argv[1]).split("train").take(np.array(json.loads(sys.argv[2])))
fit, start = cj.fit, time.perf_counter()
model = fit(table)
print(time.perf_counter() - start)
model.save(sys.argv[3], overwrite=True)
"""
_PREDICT = """
import sys, time, credal_jax as cj
model, count = cj.load(sys.argv[1]), int(sys.argv[2])
texts = cj.load_benchmark("banking77").split("test").contents
for part in (0, 1):  # The first compiles. No cache holds these texts.
    some, start = texts[part::3][:count], time.perf_counter()
    list(model.predict([f"{text} {time.time_ns() % 997}" for text in some]))
print(len(some) / (time.perf_counter() - start))
"""
_COMMAND = "-m", "credal_jax"
_WIDTH = 64


def without_compiled_code() -> None:
    for name in ("compiled", "traced"):
        shutil.rmtree(cache_root() / name, ignore_errors=True)


def of_texts(task: str, rows: list[int], folder: Path, code: Path) -> dict[str, float]:
    """Times a fit with cached features, and then the use of its model."""
    model, one = folder / "model", folder / "one.csv"
    one.write_text("text\nGreat pasta but we waited an hour.\n")
    without_compiled_code()
    found = {"fit": float(usage("-c", _FIT, task, json.dumps(rows), model, code=code).printed)}
    without_compiled_code()
    for name in ("one_text_first", "one_text"):
        out = folder / "one.jsonl"
        found[name] = usage(*_COMMAND, "predict", model, one, f"--out={out}", code=code).seconds
        out.unlink()
    if task == "banking77":
        rate = usage("-c", _PREDICT, model, TEXTS.value, code=code).printed
        return found | {"texts_per_second": float(rate)}
    without_compiled_code()
    start = time.perf_counter()
    with serving(model, code):
        return found | {"server": time.perf_counter() - start}


def write_features(path: Path, rows: int, labelled: bool = False) -> Path:
    """Writes synthetic vectors, with three votes that follow their first coordinates."""
    generator = np.random.default_rng(0)
    stock = generator.normal(size=(1000, _WIDTH)).round(4)
    votes = (stock[:, None, :3] + generator.normal(size=(1000, 3, 3))).argmax(-1)
    cells = [
        json.dumps({"features": x.tolist()} | ({"label": list(map(str, v))} if labelled else {}))
        for x, v in zip(stock, np.array(list("abc"))[votes], strict=True)
    ]
    with path.open("w") as file:
        file.writelines(f'{{"id": "r{i}", {cells[i % 1000][1:]}\n' for i in range(rows))
    return path


def of_features(rows: int, folder: Path, code: Path) -> dict[str, float]:
    """Times the `predict` command, from a file of JSON Lines to another."""
    model, out = folder / f"features-{code.name}", folder / "out.jsonl"
    if not model.exists():
        train = write_features(folder / "train.jsonl", 1000, labelled=True)
        usage(*_COMMAND, "fit", train, f"--out={model}", code=code)
    items = write_features(folder / "items.jsonl", rows)
    used = usage(*_COMMAND, "predict", model, items, f"--out={out}", code=code)
    out.unlink()
    return {"seconds": used.seconds, "cpu_seconds": used.cpu_seconds, "gigabytes": used.gigabytes}


def main() -> None:
    results: dict[str, Any] = {}
    with timing.empty_cache() as folder, tempfile.TemporaryDirectory() as old:
        versions = {"baseline": unpack_commit(BASELINE.value, Path(old)), "current": ROOT}
        parts: dict[str, Callable[[Path], dict[str, float]]] = {}
        for task in ("cebab", "banking77"):
            table, rows = cj.load_benchmark(task).split("train"), list(range(TEXTS.value))
            if task == "banking77":  # Five examples of each intent.
                rows = [i for x in table.votes[:, 0].T for i in np.flatnonzero(x)[:5].tolist()]
            cj.embed(texts := [table.contents[row] for row in rows])
            cj.embed(texts, SENTENCE_ENCODER, states="pooled")
            parts[task] = functools.partial(of_texts, task, rows, folder)
        parts["features"] = functools.partial(of_features, ROWS.value, folder)
        results = {name: timing.medians_in_turns(part, versions) for name, part in parts.items()}
        results["gigabytes_for_ten_times"] = of_features(10 * ROWS.value, folder, ROOT)["gigabytes"]
    timing.report(results)


if __name__ == "__main__":
    launch(main)
