"""The tables about speed, from `benchmarks/results/`."""

from collections.abc import Iterator
from typing import Any

from experiments.tables.cells import Rows, Tables, result_of

_DATA = {"cebab": "CEBaB", "hatexplain": "HateXplain"}


def _result(device: str, name: str) -> Any:
    return result_of(f"{device}/{name}", "benchmarks")


def _times(ratio: float) -> str:
    return f"{ratio:,.0f}x" if ratio >= 20 else f"{ratio:.2f}x"


def _least(timings: Any, word: str) -> float:
    return float(min(own["seconds"] for name, own in timings.items() if word in name))


def _encoding_leads(device: str) -> Iterator[str]:
    runs = [_result(device, "encoding")[name] for name in _DATA]
    ours = [run["ours, float32"]["seconds"] for run in runs]
    for rival in ("PyTorch, 32", "sorted"):
        yield ", ".join(
            _times(_least(run, rival) / own) for run, own in zip(runs, ours, strict=True)
        )
    yield ", ".join(
        f"{run['operations'] / own * _least(run, 'product, ') / run['product_operations']:.0%}"
        for run, own in zip(runs, ours, strict=True)
    )


def _leads(device: str) -> Iterator[str]:
    yield from _encoding_leads(device)
    training = _result(device, "training")
    tuned = "PyTorch, tuned"
    for preset, rival in (("paper", "PyTorch"), ("paper", tuned), ("default", tuned)):
        yield _times(training[preset][rival]["seconds"] / training[preset]["ours"]["seconds"])
    seeds = _result(device, "seeds")
    yield _times(seeds["separate"]["seconds"] / seeds["together"]["seconds"])
    solvers = _result(device, "solvers")
    share = solvers["flags"]["sample"] / solvers["flags"]["sets"]
    for own in (solvers["hausdorff_kl"], solvers["probability_bounds"]):
        yield _times(own["SciPy"]["seconds"] / share / own["ours"]["seconds"])
    many, start = (_result(device, "predicting")[part] for part in ("many", "start"))
    yield f"{many['predict']['seconds'] / many['encoder']['seconds'] - 1:+.0%}"
    yield f"{start['help']['seconds']:.2f} s"
    yield f"{start['one text']['seconds']:.1f} s"


_GOALS = (
    ("Encoding CEBaB, HateXplain", "Transformers on PyTorch, batches of 32", "1.7x"),
    ("", "the fastest of length-sorted PyTorch and ONNX Runtime", "1.1x"),
    ("", "the rate of a large matrix product", "80%"),
    ("An epoch of `paper`", "plain PyTorch", "4x"),
    ("", "with fused AdamW, and projections applied once", "2x"),
    ("An epoch of `default`", "PyTorch with fused AdamW", "1.5x"),
    ("Five seeds of `paper` together", "five separate fits", "1.5x"),
    ("The exact Hausdorff KL of 100,000 sets", "SciPy's `brentq`", "100x"),
    ("Their probability bounds", "SciPy's SLSQP", "100x"),
    ("`predict`, with all bounds and scores", "the time of our encoder alone", "+15%"),
    ("`credal-jax --help`", "", "0.5 s"),
    ("One text from a saved model", "", "6 s"),
)


def _speed() -> Rows:
    yield "Work", "Against", "Goal on CPU", "CPU", "GPU"
    for goal, *measured in zip(_GOALS, _leads("cpu"), _leads("gpu"), strict=True):
        yield *goal, *measured


def _own_times(device: str) -> Iterator[tuple[Any, float]]:
    """Our timings, each with the number of epochs or the like that it covers."""
    encoding, training = _result(device, "encoding"), _result(device, "training")
    yield encoding["cebab"]["ours, float32"], encoding["flags"]["texts"] / 1000
    for preset in ("paper", "default"):
        yield training[preset]["ours"], training[preset]["epochs"]
    yield _result(device, "seeds")["together"], 1
    for solver in ("hausdorff_kl", "probability_bounds"):
        yield _result(device, "solvers")[solver]["ours"], 1


def _seconds() -> Rows:
    yield "Our seconds", "CPU", "compiling", "GPU", "compiling"
    titles = (
        *("Encoding 1,000 CEBaB texts", "An epoch of `paper`", "An epoch of `default`"),
        *("Five seeds, with compilation", "100,000 KLs", "100,000 sets' bounds"),
    )
    for title, *devices in zip(titles, _own_times("cpu"), _own_times("gpu"), strict=True):
        cells = ((f"{t['seconds'] / n:.3g}", f"{t['compile_seconds']:.1f}") for t, n in devices)
        yield title, *(cell for pair in cells for cell in pair)


def _hardware() -> Rows:
    yield "", "Hardware", "Versions"
    for device in ("cpu", "gpu"):
        run = _result(device, "encoding")
        versions = ", ".join(f"{name} {version}" for name, version in run["versions"].items())
        yield device.upper(), run["hardware"].removesuffix("; 1 x cpu"), versions


def _precisions() -> Rows:
    yield "Encoding CEBaB", "Speed on CPU", "on GPU", "Relative error of the mean vectors"
    runs = [_result(device, "encoding")["cebab"] for device in ("cpu", "gpu")]
    for precision in ("float32", "bfloat16", "int8"):
        name = f"ours, {precision}"
        speeds = (
            _times(run["ours, float32"]["seconds"] / run[name]["seconds"]) if name in run else ""
            for run in runs
        )
        yield precision, *speeds, f"{runs[0]['relative_error'][name]:.1e}"


def _scaling() -> Rows:
    yield "Rows", "Cache, GB", "`fit`, seconds", "GB", "`predict`, seconds", "GB"
    result = _result("cpu", "scaling")
    for rows in result["flags"]["rows"]:
        run = result[rows]
        used = (run[command] for command in ("fit", "predict"))
        cells = (x for own in used for x in (f"{own['seconds']:.0f}", f"{own['gigabytes']:.1f}"))
        yield f"{int(rows):,}", f"{run['cache_gigabytes']:.1f}", *cells


TABLES: Tables = {
    "speed": _speed,
    "seconds": _seconds,
    "hardware": _hardware,
    "precisions": _precisions,
    "scaling": _scaling,
}
