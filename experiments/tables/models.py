"""The tables about whole data sets, and the lists of flags."""

from collections.abc import Iterable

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


def _full_data() -> TableRows:
    figures = result_of("cebab")["figures"]
    yield "CEBaB test", "`default`"
    yield from ((_TITLES[name], cell(figures[name])) for name in _ALL)


def _ceiling() -> TableRows:
    yield "ChaosNLI", "Estimate from 5 votes", "From two panels of 5", "The other 95 as a predictor"
    for part, figures in result_of("ceiling_check")["parts"].items():
        yield part, *map(cell, figures.values())


def _flags(names: Iterable[str]) -> TableRows:
    return [("Flag", "Meaning"), *((f"`--{name}`", flags.describe(name)[1]) for name in names)]


TABLES: Tables = {
    "full_data": _full_data,
    "ceiling": _ceiling,
    "settings": lambda: _flags(flags.SETTINGS),
    "columns": lambda: _flags(flags.COLUMNS),
}
