"""The tables about other encoders and text pairs."""

from credal_jax.evaluation.result import TITLES
from experiments.tables.cells import TableRows, Tables, cell, result_of


def _few_shot() -> TableRows:
    yield "Examples of each class", "`tuned`", "SetFit", "Our lead"
    for shots, run in result_of("few_shot")["accuracy"].items():
        yield (
            shots,
            *(f"{run[name]['value']:.3f}" for name in ("tuned", "SetFit")),
            cell(run["lead"]),
        )


def _afrisenti() -> TableRows:
    methods = result_of("afrisenti")["methods"]
    yield "AfriSenti test", "`default`, multilingual MiniLM", "TF-IDF"
    for name in methods["default"]:
        yield TITLES[name], *(cell(figures[name]) for figures in methods.values())


def _pairs() -> TableRows:
    found = result_of("pairs")["auroc"]
    yield "", "The cosine", "`default`, joint states only", "`default`"
    yield "AUROC of the same intent", *(f"{value:.3f}" for value in found.values())


TABLES: Tables = {
    "few_shot": _few_shot,
    "afrisenti": _afrisenti,
    "pairs": _pairs,
}
