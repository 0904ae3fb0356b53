"""The tables of `docs/results/baselines.md`."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any

from credal_jax.decisions.policy import ACTIONS
from credal_jax.evaluation.ceiling import Ceiling
from experiments.tables.cells import TableRows, Tables, result_of

_HEADINGS = {
    "accuracy": "Accuracy",
    "rho_aleatoric_entropy": "rho(AU, H)",
    "concept_rho_aleatoric_entropy": "per concept",
    "rho_epistemic_aleatoric": "rho(EU, AU)",
    "rho_epistemic_entropy": "rho(EU, H)",
    "auroc_epistemic": "AUROC of EU",
    "auroc_risk": "of risk",
    "foreign_auroc": "Foreign AUROC",
    "kl_divergence": "KL",
}
_ABLATED = {
    "accuracy": "Accuracy",
    "concept_rho_aleatoric_entropy": "rho(AU, H) per concept",
    "rho_epistemic_aleatoric": "rho(EU, AU)",
    "rho_epistemic_error": "rho(EU, error)",
    "auroc_epistemic": "AUROC of EU",
    "concept_auroc_epistemic": "per concept",
    "foreign_auroc": "Foreign AUROC",
    "epistemic_sd": "sd of EU",
}
_CEILINGS = {"rho_aleatoric_entropy": "label", "concept_rho_aleatoric_entropy": "concepts"}
_SHOWN = ("default", "paper", "max_probability", "ensemble", "mc_dropout", "probe", "creinn")


def _cell(method: Mapping[str, Any], name: str) -> str:
    """The value, half its interval's width, and an arrow if it differs from the first line's."""
    figure, test = method["figures"].get(name, {}), method["differences"].get(name)
    if figure.get("value") is None:
        return ""
    reach = "" if figure["reach"] is None else f" ±{figure['reach']:.3f}"
    arrow = (" ↑" if test["value"] > 0 else " ↓") if test and test["p"] < 0.05 else ""
    return f"{figure['value']:.3f}{reach}{arrow}"


def _methods(run: str, headings: Mapping[str, str]) -> TableRows:
    result = result_of(f"paper_{run}")
    first = next(iter(result["methods"].values()))
    names = [name for name in headings if _cell(first, name)]
    yield "Method (seeds)", *(headings[name] for name in names)
    for title, method in result["methods"].items():
        yield f"`{title}` ({len(method['runs'])})", *(_cell(method, name) for name in names)
    yield "*n*", *(f"{first['figures'][name]['n']:,}" for name in names)
    ceilings = {name: Ceiling(**result["ceilings"][slots]) for name, slots in _CEILINGS.items()}
    words = [str(ceilings[n]) if n in ceilings and ceilings[n].value else "" for n in names]
    if any(words):
        yield "*Noise ceiling*", *(word.partition(" (")[0].partition(" with")[0] for word in words)


def _chosen(runs: Mapping[str, str]) -> Iterable[tuple[str, Any, dict[str, Any]]]:
    for title, run in runs.items():
        result = result_of(f"paper_{run}")
        wanted = ("semantic_entropy", "p_true", *_SHOWN[:2]) if run == "generative" else _SHOWN
        yield title, result, {n: m for n, m in result["methods"].items() if n in wanted}


_STRATIFIED = {"CEBaB": "cebab", "ProtoQA": "protoqa", "ProtoQA, subset": "generative"}


def _ambiguity() -> TableRows:
    names = [f"auroc_{part}" for part in ("low", "medium", "high")]
    yield "Error AUROC of EU", "Low H", "Medium", "High"
    for title, result, methods in _chosen(_STRATIFIED | {"HateXplain": "hatexplain"}):
        edges = " and ".join(f"{edge:.2f}" for edge in result["ambiguity_edges"])
        counts = (methods["default"]["figures"][name]["n"] for name in names)
        yield f"**{title}**, cut at {edges}", *(f"n = {n}" if n else "none" for n in counts)
        yield from ((f"`{n}`", *(_cell(m, name) for name in names)) for n, m in methods.items())


def _quadrants() -> TableRows:
    yield "Accuracy (items)", *ACTIONS, "Balance"
    for title, _, methods in _chosen(_STRATIFIED):
        yield f"**{title}**", *[""] * 5
        for name, method in methods.items():
            figures = [method["figures"][f"accuracy_{action}"] for action in ACTIONS]
            cells = (f"{f['value']:.2f} ({f['n']})" if f["n"] else "empty" for f in figures)
            yield f"`{name}`", *cells, _cell(method, "quadrant_balance")


TABLES: Tables = {
    **{
        f"paper_{run}": functools.partial(_methods, run, _HEADINGS)
        for run in ("cebab", "hatexplain", "goemotions", "protoqa", "generative")
    },
    **{f"paper_{r}": functools.partial(_methods, r, _ABLATED) for r in ("ablations", "encoders")},
    "paper_ambiguity": _ambiguity,
    "paper_quadrants": _quadrants,
}
