"""The tables about the two presets, and the lists of flags."""

from collections.abc import Iterable, Mapping

from credal_jax.cli import flags
from credal_jax.evaluation.result import TITLES
from experiments.tables.cells import TableRows, Tables, cell, result_of

_TITLES = TITLES | {
    "foreign_auroc": "Foreign-text AUROC of epistemic",
}
_ALL = (
    *("accuracy", "majority_baseline", "concept_accuracy", "rho_aleatoric_entropy"),
    *("concept_rho_aleatoric_entropy", "rho_epistemic_aleatoric", "foreign_auroc"),
    *("auroc_epistemic_unanimous", "auroc_risk", "risk_calibration_error"),
    *("label_set_coverage", "label_set_size", "bound_coverage", "bound_width"),
)


def _side_by_side(heading: str, names: Iterable[str], runs: Mapping[str, str]) -> list[list[str]]:
    figures = [result_of(run)["figures"] for run in runs.values()]
    return [
        [heading, *runs],
        *([_TITLES[n], *(cell(f[n]) if n in f else "" for f in figures)] for n in names),
    ]


def _ceiling() -> TableRows:
    yield "ChaosNLI", "Estimate from 5 votes", "From two panels of 5", "The other 95 as a predictor"
    for part, figures in result_of("ceiling_check")["parts"].items():
        yield part, *map(cell, figures.values())


def _reading() -> TableRows:
    yield "Format", "Rows", "Version", "Processor seconds", "Wall seconds", "Peak memory, GB"
    for suffix in ("csv", "jsonl"):
        for rows, runs in result_of("cpu/reading", "benchmarks")[suffix].items():
            for name, run in (("0.1.0", runs["baseline"]), ("this one", runs["current"])):
                seconds = (f"{run[key]:.1f}" for key in ("cpu_seconds", "seconds"))
                yield suffix, f"{int(rows):,}", name, *seconds, f"{run['gigabytes']:.2f}"


def _flags(names: Iterable[str]) -> TableRows:
    return [("Flag", "Meaning"), *((f"`--{name}`", flags.describe(name)[1]) for name in names)]


TABLES: Tables = {
    "cebab": lambda: _side_by_side(
        "CEBaB test",
        _ALL,
        {"`default`": "cebab", "`tuned`": "cebab_tuned", "`paper`": "cebab_paper"},
    ),
    "hatexplain": lambda: _side_by_side(
        "HateXplain test",
        (name for name in _ALL if not name.startswith(("foreign", "concept"))),
        {"`default`": "hatexplain"},
    ),
    "ceiling": _ceiling,
    "reading": _reading,
    "settings": lambda: _flags(flags.SETTINGS),
    "columns": lambda: _flags(flags.COLUMNS),
}
