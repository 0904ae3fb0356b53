"""Draws the report's plots. Each takes an `Evaluation` and a Matplotlib `ax`, and returns it.

With no `ax` it makes a new figure. If the predictions lack what a plot needs, the axes say so.

Examples:
  >>> import credal_jax as cj
  >>> from matplotlib.figure import Figure
  >>> data = [{"text": "Superb", "label": "good"}, {"text": "Cold soup", "label": "bad"}]
  >>> result = cj.evaluate([[0.9, 0.1], [0.6, 0.4]], data, classes=["good", "bad"])
  >>> risk_coverage(result, ax=Figure().subplots()).get_ylabel()
  'errors among them'
"""

from credal_jax.report.plots import (
    class_doubt,
    confusion_matrix,
    credal_sets,
    disagreement,
    per_class,
    per_concept,
    reliability,
    risk_coverage,
    uncertainty_map,
)

__all__ = [
    "class_doubt",
    "confusion_matrix",
    "credal_sets",
    "disagreement",
    "per_class",
    "per_concept",
    "reliability",
    "risk_coverage",
    "uncertainty_map",
]
