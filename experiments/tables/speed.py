"""The tables of `docs/results/speed.md`."""

from typing import Any

from experiments.tables.cells import TableRows, Tables, result_of


def _result(name: str) -> Any:
    return result_of(f"cpu/{name}", "benchmarks")


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 20 else f"{value:.1f}" if value >= 2 else f"{value:.2f}"


def _lead(timings: Any, rival: str, scale: float = 1) -> str:
    """Compares our time with the fastest of the rivals whose names begin with `rival`."""
    best = min(own["seconds"] for name, own in timings.items() if name.startswith(rival))
    return f"{_rounded(scale * best / timings['ours']['seconds'])}x"


def _hardware() -> TableRows:
    result = _result("encoding")
    yield "Hardware", "Versions"
    versions = ", ".join(map(" ".join, result["versions"].items()))
    yield result["hardware"].removesuffix("; 1 x cpu"), versions


def _releases() -> TableRows:
    result, reading = _result("releases"), _result("reading")
    yield "Seconds, unless stated", "Release 0.2.0", "Now"
    for title, runs, figure in (
        ("`fit` on 800 CEBaB rows, with cached features", result["cebab"], "fit"),
        ("The same on 5 examples of BANKING77's intents", result["banking77"], "fit"),
        ("Texts a second from that model", result["banking77"], "texts_per_second"),
        ("One text in a new process, from that model", result["banking77"], "one_text"),
        ("One text in a new process, from CEBaB's", result["cebab"], "one_text"),
        ("The same, with no compiled code stored", result["cebab"], "one_text_first"),
        ("A server's first start, until it is healthy", result["cebab"], "server"),
        ("`predict` on 100,000 rows of 64 `features`", result["features"], "seconds"),
        ("Reading a million votes from CSV", reading, "seconds"),
    ):
        yield title, *(_rounded(runs[version][figure]) for version in ("baseline", "current"))


def _sizes() -> TableRows:
    releases, pools = _result("releases"), _result("pools")
    yield "Command", "Seconds", "Memory, GB"
    for title, run in (
        ("`predict` on 100,000 rows of `features`", releases["features"]["current"]),
        ("The same on a million", {"gigabytes": releases["gigabytes_for_ten_times"]}),
        ("`select` among 100,000 cached texts", pools["select"]),
        ("`monitor` on them", pools["monitor"]),
        ("`explain` on a text of 50 words", pools["explain"]),
        ("`audit` of a million votes by 5,000 annotators", _result("auditing")),
    ):
        yield title, _rounded(run["seconds"]) if "seconds" in run else "", f"{run['gigabytes']:.2f}"


def _rivals() -> TableRows:
    encoding, training = _result("encoding")["timings"], _result("training")
    solvers, tuning = _result("solvers"), _result("tuning")
    scale = solvers["flags"]["sets"] / solvers["flags"]["sample"]
    yield "Work", "Against", "Our lead"
    yield "`embed`", "Length-sorted PyTorch", _lead(encoding, "PyTorch, sorted")
    yield "", "Length-sorted ONNX Runtime", _lead(encoding, "ONNX Runtime, sorted")
    for preset in ("default", "paper"):
        yield f"An epoch of `{preset}`", "Tuned PyTorch", _lead(training[preset], "PyTorch")
    yield "A step of `tuned`", "Transformers, grouped by length", _lead(tuning, "Transformers")
    yield "The exact Hausdorff KL", "SciPy", _lead(solvers["hausdorff_kl"], "SciPy", scale)
    yield "Probability bounds", "SciPy", _lead(solvers["probability_bounds"], "SciPy", scale)


def _throughput() -> TableRows:
    result = _result("throughput")
    rates, quality = result["texts_per_second"], result["quality"]
    rival = max(rate for name, rate in rates.items() if name not in quality)
    yield "", "Texts a second", "Lead", "Same action", "Accuracy"
    for name, own in quality.items():
        speed = f"{rates[name]:.0f}", f"{rates[name] / rival:.1f}x"
        yield name, *speed, f"{own['same_action']:.1%}", f"{own['accuracy']:.3f}"


def _serving() -> TableRows:
    result = _result("serving")
    yield "Clients", "Texts a second", "Median ms", "99th percentile", "Wrong or lost"
    for run in (result["alone"], result["together"]):
        figures = (f"{run[name]:.0f}" for name in ("texts_per_second", "median_ms", "p99_ms"))
        yield str(run["clients"]), *figures, f"{run['wrong'] + run['lost']} of {run['requests']}"
    yield "`predict` in bulk", f"{result['bulk_texts_per_second']:.0f}", "", "", ""


TABLES: Tables = {
    "hardware": _hardware,
    "releases": _releases,
    "sizes": _sizes,
    "rivals": _rivals,
    "throughput": _throughput,
    "serving": _serving,
}
