"""The tables of `docs/results/baselines.md`, and those of corrections."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any

from credal_jax.decisions.policy import ACTIONS
from credal_jax.evaluation.ceiling import Ceiling
from experiments.tables.cells import TableRows, Tables, result_of

_TABLE_2 = {
    "accuracy": "Accuracy",
    "rho_epistemic_aleatoric": "rho(EU, AU)",
    "rho_epistemic_error": "rho(EU, error)",
    "rho_aleatoric_entropy": "rho(AU, H)",
    "concept_rho_aleatoric_entropy": "per concept",
    "auroc_epistemic": "AUROC",
}
_TABLE_11 = {
    "accuracy": "Accuracy",
    "rho_epistemic_aleatoric": "rho(EU, AU)",
    "rho_aleatoric_entropy": "rho(AU, H)",
    "auroc_epistemic": "AUROC",
}
_ABLATED = {
    "accuracy": "Accuracy",
    "rho_epistemic_aleatoric": "rho(EU, AU)",
    "concept_rho_aleatoric_entropy": "rho(AU, H) per concept",
    "auroc_epistemic": "AUROC",
}
_CEILINGS = {"rho_aleatoric_entropy": "label", "concept_rho_aleatoric_entropy": "concepts"}
_DATA = {
    "cebab": "CEBaB",
    "hatexplain": "HateXplain",
    "goemotions": "GoEmotions",
    "protoqa": "ProtoQA",
    "generative": "ProtoQA, subset",
}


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


def _chosen(runs: str, methods: str) -> Iterable[tuple[str, Any, dict[str, Any]]]:
    for run in runs.split():
        result = result_of(f"paper_{run}")
        wanted = "paper semantic_entropy p_true" if run == "generative" else methods
        yield (
            _DATA[run],
            result,
            {n: m for n, m in result["methods"].items() if n in wanted.split()},
        )


def _other_data() -> TableRows:
    yield "Method", *_TABLE_11.values()
    shown = "paper max_probability tfidf ensemble mc_dropout creinn cbdl"
    for title, _, methods in _chosen("hatexplain goemotions protoqa generative", shown):
        by_name = [[method["figures"][name] for method in methods.values()] for name in _TABLE_11]
        yield f"**{title}**", *(f"±{max(x['reach'] for x in own):.2f}" for own in by_name)
        for name, *figures in zip(methods, *by_name, strict=True):
            yield f"`{name}`", *(f"{figure['value']:.2f}" for figure in figures)


def _ambiguity() -> TableRows:
    names = [f"auroc_{part}" for part in ("low", "medium", "high")]
    yield "Error AUROC of EU", "Low H", "Medium", "High"
    for title, result, methods in _chosen("cebab protoqa", "paper max_probability ensemble"):
        edges = " and ".join(f"{edge:.2f}" for edge in result["ambiguity_edges"])
        counts = (methods["paper"]["figures"][name]["n"] for name in names)
        yield f"**{title}**, cut at {edges}", *(f"{n} items" for n in counts)
        yield from ((f"`{n}`", *(_cell(m, name) for name in names)) for n, m in methods.items())


def _quadrants() -> TableRows:
    yield "Accuracy (items)", *ACTIONS, "Balance"
    for title, _, methods in _chosen("cebab protoqa", "paper ensemble"):
        yield f"**{title}**", *[""] * 5
        for name, method in methods.items():
            figures = [method["figures"][f"accuracy_{action}"] for action in ACTIONS]
            cells = (f"{f['value']:.2f} ({f['n']})" if f["n"] else "empty" for f in figures)
            yield f"`{name}`", *cells, _cell(method, "quadrant_balance")


def _corrections() -> TableRows:
    results = {"default": result_of("corrections"), "paper": result_of("paper_corrections")}
    steps = results["paper"]["steps"]
    yield "Concepts corrected", *map(str, steps)
    for preset, result in results.items():
        (curves,) = result["curves"].values()
        for policy, order in (("ask_about", "`ask_about` first"), ("random", "in random order")):
            yield f"`{preset}`, {order}", *(f"{x['value']:.3f}" for x in curves[policy])
    oracle = results["paper"]["oracle"]["value"]
    yield "*Oracle: true concepts alone*", *[""] * steps[-1], f"{oracle:.3f}"


def _authors_rerun() -> TableRows:
    methods = result_of("paper_cebab")["methods"]
    ours = ("paper", "authors_choices")
    yield "CEBaB", "Published", "Their rerun", *(f"`{name}`" for name in ours)
    for name, title, *theirs in (
        ("accuracy", "Accuracy", "0.823", "0.778"),
        ("concept_rho_aleatoric_entropy", "rho(AU, H); ours is per concept", "0.74", "0.22"),
        ("rho_epistemic_error", "rho(EU, error)", "0.35", "0.32"),
        ("auroc_epistemic", "Error AUROC of EU", "0.76", "0.72"),
    ):
        yield title, *theirs, *(f"{methods[x]['figures'][name]['value']:.3f}" for x in ours)


TABLES: Tables = {
    "paper_cebab": functools.partial(_methods, "cebab", _TABLE_2),
    "paper_other_data": _other_data,
    **{f"paper_{r}": functools.partial(_methods, r, _ABLATED) for r in ("ablations", "encoders")},
    "paper_ambiguity": _ambiguity,
    "paper_quadrants": _quadrants,
    "corrections": _corrections,
    "authors_rerun": _authors_rerun,
}
