"""The tables about speed. Each folder of `benchmarks/results/` is a device, and gets a column."""

from collections.abc import Callable
from typing import Any

from experiments.tables.cells import ROOT, TableRows, Tables, result_of

_RESULTS = ROOT / "benchmarks/results"
_DEVICES = sorted(folder.name for folder in _RESULTS.iterdir())
_HEADINGS = [device.upper() for device in _DEVICES]
_TUNED = "PyTorch, tuned"

Reading = Callable[[Any], str]


def _cells(name: str, read: Reading) -> list[str]:
    return [
        read(result_of(f"{device}/{name}", "benchmarks"))
        if (_RESULTS / device / f"{name}.json").exists()
        else "not run"
        for device in _DEVICES
    ]


def _seconds_of(timings: Any, word: str) -> float:
    """The fastest of the rivals that have `word` in their name."""
    return float(min(own["seconds"] for name, own in timings.items() if word in name))


def _lead(timings: Any, rival: str, ours: str = "ours", scale: float = 1) -> str:
    ratio = scale * timings[rival]["seconds"] / timings[ours]["seconds"]
    return f"{ratio:,.0f}x" if ratio >= 20 else f"{ratio:.2f}x"


def _sorted_lead(runtime: str) -> Reading:
    def read(result: Any) -> str:
        rival, ours = (_seconds_of(result["timings"], w) for w in (f"{runtime}, sorted", "ours"))
        return f"{rival / ours:.2f}x"

    return read


def _share_of_product(result: Any) -> str:
    ours, product = (result["timings"][name]["seconds"] for name in ("ours", "product"))
    return f"{result['operations'] / ours * product / result['product_operations']:.0%}"


def _solver_lead(name: str) -> Reading:
    return lambda r: _lead(r[name], "SciPy", scale=r["flags"]["sets"] / r["flags"]["sample"])


def _beside_encoder(result: Any) -> str:
    return f"{1 - result['warm']['encoder']['seconds'] / result['warm']['predict']['seconds']:.0%}"


# fmt: off
_LEADS: tuple[tuple[str, str, str, Reading], ...] = (
    ("`embed` on new texts", "Transformers on PyTorch, batches of 32",
     "encoding", lambda r: _lead(r["timings"], "PyTorch, 32")),
    ("", "length-sorted PyTorch", "encoding", _sorted_lead("PyTorch")),
    ("", "length-sorted ONNX Runtime", "encoding", _sorted_lead("ONNX Runtime")),
    ("", "the rate of a large matrix product", "encoding", _share_of_product),
    ("One text, with every field", "Transformers' pipeline",
     "predicting", lambda r: _lead(r["warm"], "Transformers", "predict")),
    ("", "the share spent outside the encoder", "predicting", _beside_encoder),
    ("Scoring 15 classes", "150 classes",
     "classes", lambda r: _lead(r, "150 classes", "15 classes")),
    ("Scoring 100 classes and 28 concepts", "our encoder",
     "classes", lambda r: _lead(r, "encoder", "100 classes, 28 concepts")),
    ("An epoch of `default`", "PyTorch with fused AdamW",
     "training", lambda r: _lead(r["default"], _TUNED)),
    ("An epoch of `paper`", "plain PyTorch",
     "training", lambda r: _lead(r["paper"], "PyTorch")),
    ("", "with fused AdamW, and projections applied once",
     "training", lambda r: _lead(r["paper"], _TUNED)),
    ("A step of `tuned`", "Transformers on PyTorch",
     "tuning", lambda r: _lead(r, "Transformers")),
    ("", "with batches grouped by length",
     "tuning", lambda r: _lead(r, "Transformers, grouped by length")),
    ("Five seeds of `paper` together", "five separate fits",
     "seeds", lambda r: _lead(r, "separate", "together")),
    ("The exact Hausdorff KL of 100,000 sets", "SciPy's `brentq`",
     "solvers", _solver_lead("hausdorff_kl")),
    ("Their probability bounds", "SciPy's SLSQP",
     "solvers", _solver_lead("probability_bounds")),
)

_TIMES: tuple[tuple[str, str, Callable[[Any], float]], ...] = (
    ("Encoding 1,000 CEBaB texts", "encoding",
     lambda r: 1e3 * r["timings"]["ours"]["seconds"] / r["texts"]),
    ("`credal-jax --help`", "predicting", lambda r: r["start"]["help"]["seconds"]),
    ("One text, in a new process", "predicting", lambda r: r["start"]["one text"]["seconds"]),
    ("The same, with no compiled code stored", "predicting",
     lambda r: r["start"]["one text, nothing compiled"]["seconds"]),
    ("One text, in a warm process", "predicting",
     lambda r: r["warm"]["predict"]["seconds"] / r["flags"]["texts"]),
    ("Choosing 100 of 100,000 cached texts, with 77 classes", "selecting",
     lambda r: r["select"]["seconds"]),
    ("Auditing a million synthetic votes by 5,000 annotators", "auditing", lambda r: r["seconds"]),
)
# fmt: on


def _speed() -> TableRows:
    yield "Work", "Against", *_HEADINGS
    for work, rival, name, read in _LEADS:
        yield work, rival, *_cells(name, read)


def _seconds() -> TableRows:
    def rounded(read: Callable[[Any], float]) -> Reading:
        return lambda result: f"{float(f'{read(result):.2g}'):g}"

    yield "Seconds", *_HEADINGS
    for work, name, read in _TIMES:
        yield work, *_cells(name, rounded(read))
    yield "That audit's memory, GB", *_cells("auditing", rounded(lambda r: r["gigabytes"]))


def _hardware() -> TableRows:
    yield "", "Hardware", "Versions"
    machines = _cells("encoding", lambda r: r["hardware"].removesuffix("; 1 x cpu"))
    versions = _cells("encoding", lambda r: ", ".join(map(" ".join, r["versions"].items())))
    yield from zip(_HEADINGS, machines, versions, strict=True)


def _throughput() -> TableRows:
    result = result_of("cpu/throughput", "benchmarks")
    rates, quality = result["texts_per_second"], result["quality"]
    rival = max(rate for name, rate in rates.items() if name not in quality)
    headline = [key for key in quality["predict"] if not key.startswith(("same_", "most_"))]
    yield "", "Texts a second", "Lead", "Same action", "Most that a headline figure moves"
    for name, own in quality.items():
        moved = max(abs(own[key] - quality["predict"][key]) for key in headline)
        speed = f"{rates[name]:.0f}", f"{rates[name] / rival:.1f}x"
        yield name, *speed, f"{own['same_action']:.1%}", f"{moved:.4f}"


def _scaling() -> TableRows:
    yield "Rows", "Cache, GB", "`fit`, seconds", "GB", "`predict`, seconds", "GB"
    result = result_of("cpu/scaling", "benchmarks")
    for rows in result["flags"]["rows"]:
        run = result[rows]
        used = (run[command] for command in ("fit", "predict"))
        cells = (x for own in used for x in (f"{own['seconds']:.0f}", f"{own['gigabytes']:.1f}"))
        yield f"{int(rows):,}", f"{run['cache_gigabytes']:.1f}", *cells


def _serving() -> TableRows:
    yield "Load test", *_HEADINGS

    def both(form: str) -> Reading:
        return lambda r: "; ".join(form.format(**r[run]) for run in ("alone", "together"))

    def memory(result: Any) -> str:
        return ", ".join(f"{size:.0f}" for size in result["together"]["megabytes"])

    for title, read in (
        ("Clients", both("{clients}")),
        ("Texts a second", both("{texts_per_second:.0f}")),
        ("Median latency, ms", both("{median_ms:.0f}")),
        ("99th percentile, ms", both("{p99_ms:.0f}")),
        ("Wrong and lost answers", both("{wrong} and {lost} of {requests:,}")),
        ("The server's memory after each quarter of the second run, MB", memory),
        ("Seconds from the start until healthy", lambda r: f"{r['seconds_to_ready']:.0f}"),
    ):
        yield title, *_cells("serving", read)


TABLES: Tables = {
    "serving": _serving,
    "speed": _speed,
    "seconds": _seconds,
    "hardware": _hardware,
    "throughput": _throughput,
    "scaling": _scaling,
}
