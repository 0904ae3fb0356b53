"""Rewrites the docs' tables from the committed results.

python -m experiments.tables

A table stands between `<!-- table: NAME -->` and `<!-- end -->`.
"""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from credal_jax.cli import flags
from credal_jax.evaluation.result import TITLES

ROOT = Path(__file__).parent.parent

Rows = Iterable[Sequence[str]]

_TITLES = TITLES | {
    "auroc_risk_gain": "The same, less max-probability's",
    "foreign_auroc": "Foreign-text AUROC of epistemic",
    "foreign_auroc_max_probability": "Foreign-text AUROC of max-probability",
    "foreign_width_ratio": "upper - lower on foreign text, as a multiple",
    "mean_epistemic": "Mean ellipsoid size in logits",
}
_GOALS = {
    "accuracy": "≥ 0.845",
    "majority_baseline": "",
    "concept_accuracy": "≥ 0.88",
    "rho_aleatoric_entropy": "≥ 0.48",
    "concept_rho_aleatoric_entropy": "≥ 0.36",
    "rho_epistemic_aleatoric": "within ±0.10",
    "rho_epistemic_entropy": "",
    "foreign_auroc": "≥ 0.95",
    "foreign_auroc_max_probability": "",
    "foreign_width_ratio": "≥ 1.5",
    "auroc_epistemic": "",
    "auroc_epistemic_unanimous": "≥ 0.70",
    "auroc_risk": "≥ 0.83",
    "auroc_risk_gain": "≥ 0",
    "risk_calibration_error": "≤ 0.04",
    "label_set_coverage": "0.88 to 0.93",
    "label_set_size": "≤ 1.35",
}
_HEADLINE = (
    "accuracy",
    "concept_accuracy",
    "rho_aleatoric_entropy",
    "concept_rho_aleatoric_entropy",
    "rho_epistemic_aleatoric",
    "foreign_auroc",
    "auroc_risk",
    "label_set_coverage",
)


def _result(name: str, folder: str = "experiments") -> Any:
    return json.loads((ROOT / folder / "results" / f"{name}.json").read_text(encoding="utf-8"))


def _cell(figure: Mapping[str, Any]) -> str:
    interval = "" if figure["low"] is None else f" [{figure['low']:.3f}, {figure['high']:.3f}]"
    return f"{figure['value']:.3f}{interval}"


def _side_by_side(heading: str, names: Iterable[str], runs: Mapping[str, str]) -> list[list[str]]:
    figures = [_result(run)["figures"] for run in runs.values()]
    return [[heading, *runs], *([_TITLES[n], *(_cell(f[n]) for f in figures)] for n in names)]


def _cebab() -> Rows:
    rows = _side_by_side("CEBaB test", _GOALS, {"`default`": "cebab", "`paper`": "cebab_paper"})
    return [
        [*row, goal]
        for row, goal in zip(rows, ["Goal for `default`", *_GOALS.values()], strict=True)
    ]


def _fits() -> Rows:
    yield "Fit", "Seconds for each seed", "Peak memory, GB", "Noise ceiling: label", "concepts"
    for title, name in {"`default`": "cebab", "`paper`": "cebab_paper"}.items():
        result = _result(name)
        seconds = ", ".join(f"{x:.0f}" for x in result["fit_seconds"])
        yield (
            title,
            seconds,
            f"{result['peak_gigabytes']:.1f}",
            *map(_cell, result["training_ceilings"].values()),
        )


def _ceiling() -> Rows:
    yield "ChaosNLI", "Estimate from 5 votes", "From two panels of 5", "The other 95 as a predictor"
    for part, figures in _result("ceiling_check")["parts"].items():
        yield part, *map(_cell, figures.values())


def _selective(name: str) -> Rows:
    found = _result(name)["posteriors"]
    yield "AUSC (critical items deferred)", *found
    for policy in next(iter(found.values()))["policies"]:
        own = [posterior["policies"][policy] for posterior in found.values()]
        yield policy, *(f"{_cell(x['ausc'])} ({x['critical_deferred_at_half']:.0%})" for x in own)
    differences = (x["policies"]["C critical max"]["difference"] for x in found.values())
    yield "*C critical max less MI, paired*", *map(_cell, differences)
    yield "*Accuracy*", *(f"{x['accuracy']:.3f}" for x in found.values())
    yield "*Flagged as skewed*", *(f"{x['skewed']:.0%}" for x in found.values())


def _out_of_distribution() -> Rows:
    found = _result("out_of_distribution")["posteriors"]
    published = {
        "AUROC sum of C": 0.735,
        "AUROC mutual information": 0.724,
        "AUROC variance": 0.710,
    }
    published |= {"AUROC max-probability": 0.665, "Pearson": 0.988, "Spearman": 0.998}
    yield "", *found, "Published"
    for key in next(iter(found.values()))["figures"]:
        cells = (_cell(posterior["figures"][key]) for posterior in found.values())
        yield key, *cells, f"{published[key]:.3f}" if key in published else ""


def _label_noise() -> Rows:
    published = {"low-rank BNN": "0.011", "full BNN": "0.111", "MC dropout": "0.100"}
    yield (
        "Mean absolute R_rel",
        "Sum of C",
        "Mutual information",
        "Published",
        "Accuracy: clean, noisiest",
    )
    for setting, found in _result("label_noise")["settings"].items():
        for name, own in found.items():
            cells = (
                _cell(own[score]["mean_absolute"]) for score in ("sum of C", "mutual information")
            )
            clean, *_, noisy = own["means"]["accuracy"]
            theirs = published[name] if setting == "end to end" else ""
            yield f"{name}, {setting}", *cells, theirs, f"{clean:.3f}, {noisy:.3f}"


def _reading() -> Rows:
    yield "Format", "Rows", "Seconds", "Peak memory, GB"
    for run in _result("reading", "benchmarks")["runs"]:
        yield run["format"], f"{run['rows']:,}", f"{run['seconds']:.1f}", f"{run['gigabytes']:.2f}"


def _flags(names: Iterable[str]) -> Rows:
    return [("Flag", "Meaning"), *((f"`--{name}`", flags.describe(name)[1]) for name in names)]


_TABLES: dict[str, Callable[[], Rows]] = {
    "headline": lambda: _side_by_side(
        "CEBaB test", _HEADLINE, {"`default`": "cebab", "`paper`": "cebab_paper"}
    ),
    "cebab": _cebab,
    "fits": _fits,
    "shares": lambda: _side_by_side(
        "Share of the training groups",
        ("mean_epistemic", "bound_width", "accuracy"),
        {"10%": "cebab_share_10", "30%": "cebab_share_30", "100%": "cebab"},
    ),
    "bottleneck": lambda: _side_by_side(
        "CEBaB test",
        ("accuracy", "concept_path_accuracy", "concept_share", "concept_accuracy"),
        {"open": "cebab", "strict": "cebab_strict"},
    ),
    "hatexplain": lambda: _side_by_side(
        "HateXplain test",
        (name for name in _GOALS if not name.startswith(("foreign", "concept"))),
        {"`default`": "hatexplain"},
    ),
    "ceiling": _ceiling,
    "retinamnist_selective": lambda: _selective("selective_retinamnist"),
    "hatexplain_selective": lambda: _selective("selective_hatexplain"),
    "out_of_distribution": _out_of_distribution,
    "label_noise": _label_noise,
    "reading": _reading,
    "settings": lambda: _flags(flags.SETTINGS),
    "columns": lambda: _flags(flags.COLUMNS),
}


def pages() -> list[Path]:
    return [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def with_tables(page: str) -> str:
    def fill(match: re.Match[str]) -> str:
        heading, *rows = (f"| {' | '.join(row)} |" for row in _TABLES[match[1]]())
        rule = "|---" * (heading.count(" | ") + 1) + "|"
        return "\n".join([f"<!-- table: {match[1]} -->", heading, rule, *rows, "<!-- end -->"])

    return re.sub(r"<!-- table: (\w+) -->.*?<!-- end -->", fill, page, flags=re.DOTALL)


if __name__ == "__main__":
    for path in pages():
        path.write_text(with_tables(path.read_text(encoding="utf-8")), encoding="utf-8")
