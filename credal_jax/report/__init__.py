"""The report's plots. Each takes an `Evaluation` and a Matplotlib `ax`, and returns that `ax`.

With no `ax` it makes a new figure. If the predictions lack what a plot needs, the axes say so.
"""

from credal_jax.report.by_name import class_doubt, per_class, per_concept
from credal_jax.report.scores import disagreement, reliability, risk_coverage, uncertainty_map
from credal_jax.report.simplex import credal_sets

__all__ = [
    "class_doubt",
    "credal_sets",
    "disagreement",
    "per_class",
    "per_concept",
    "reliability",
    "risk_coverage",
    "uncertainty_map",
]
