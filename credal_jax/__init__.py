"""Classifiers that say why they are unsure: for lack of knowledge, or because an item is ambiguous.

Names load on first use, so importing a pure module such as `credal_jax.losses` loads JAX alone.
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"

if TYPE_CHECKING:
    from credal_jax.auditing.audit import Audit, audit
    from credal_jax.config import Config
    from credal_jax.data.benchmarks import load_benchmark
    from credal_jax.data.read import read_votes
    from credal_jax.data.table import Slot, VoteTable
    from credal_jax.decisions.targets import Promise
    from credal_jax.encoders.encoder import embed
    from credal_jax.errors import CredalError, CredalWarning
    from credal_jax.evaluation.evaluate import evaluate
    from credal_jax.evaluation.intervals import Figure
    from credal_jax.evaluation.result import Evaluation
    from credal_jax.model.comparison import Comparison, compare
    from credal_jax.model.explanation import Explanation
    from credal_jax.model.fitting import fit, fit_seeds
    from credal_jax.model.model import Model, load
    from credal_jax.model.monitoring import Monitoring
    from credal_jax.model.predictions import Prediction, Predictions, SlotPrediction
    from credal_jax.model.queues import Queue
    from credal_jax.model.shares import ClassShares, class_shares
    from credal_jax.report.page import write_report

__all__ = [
    "Audit",
    "ClassShares",
    "Comparison",
    "Config",
    "CredalError",
    "CredalWarning",
    "Evaluation",
    "Explanation",
    "Figure",
    "Model",
    "Monitoring",
    "Prediction",
    "Predictions",
    "Promise",
    "Queue",
    "Slot",
    "SlotPrediction",
    "VoteTable",
    "audit",
    "class_shares",
    "compare",
    "embed",
    "evaluate",
    "fit",
    "fit_seeds",
    "load",
    "load_benchmark",
    "read_votes",
    "write_report",
]

_HOMES = {
    "config": ("Config",),
    "data.benchmarks": ("load_benchmark",),
    "data.read": ("read_votes",),
    "data.table": ("Slot", "VoteTable"),
    "decisions.targets": ("Promise",),
    "encoders.encoder": ("embed",),
    "errors": ("CredalError", "CredalWarning"),
    "evaluation.evaluate": ("evaluate",),
    "evaluation.intervals": ("Figure",),
    "evaluation.result": ("Evaluation",),
    "model.comparison": ("Comparison", "compare"),
    "model.explanation": ("Explanation",),
    "model.monitoring": ("Monitoring",),
    "model.shares": ("ClassShares", "class_shares"),
    "model.fitting": ("fit", "fit_seeds"),
    "model.model": ("Model", "load"),
    "model.predictions": ("Prediction", "Predictions", "SlotPrediction"),
    "model.queues": ("Queue",),
    "auditing.audit": ("Audit", "audit"),
    "report.page": ("write_report",),
}
_PUBLIC_MODULES = (
    *("ellipsoid", "losses", "perclass", "routing", "votes"),
    *("baselines", "heads", "posteriors", "report", "sklearn"),
)


def __getattr__(name: str) -> Any:
    if name in _PUBLIC_MODULES:
        return importlib.import_module(f"{__name__}.{name}")
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*__all__, *_PUBLIC_MODULES])
