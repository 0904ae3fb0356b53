"""Prediction-powered inference for a class's share: few true labels correct many predictions.

The estimator is PPI++ (Angelopoulos, Duchi and Zrnic, 2023). These functions are pure.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import stats

_Z = float(stats.norm.ppf(0.975))
# The variance allows for this many more errors of the predictor, which a small sample may lack.
_UNSEEN_ERRORS = 1.5


class Estimate(NamedTuple):
    """`weight` is that of the predictions: 0 ignores them, and 1 only corrects their mean."""

    value: float
    variance: float
    weight: float


def prediction_powered_mean(
    truth: Float[np.ndarray, " labelled"],
    predicted: Float[np.ndarray, " labelled"],
    unlabelled: Float[np.ndarray, " unlabelled"],
) -> Estimate:
    """Estimates the mean of `y` as `mean(y - w f) + w mean(f')`, with the w of least variance.

    Args:
      truth: The true values `y` of a random sample.
      predicted: The predictions `f` for that sample.
      unlabelled: The predictions `f'` for the other items.

    Returns:
      The estimate, which is unbiased for large samples however bad the predictions are.

    Examples:
      >>> y, f = np.array([1.0, 0, 1, 0]), np.array([1.0, 0, 1, 1])
      >>> round(prediction_powered_mean(y, f, np.array([1.0, 0, 1, 0] * 100)).value, 3)
      0.377
    """
    if not len(unlabelled):
        return Estimate(float(truth.mean()), float(truth.var() / len(truth)), 0.0)
    covariance = np.mean((truth - truth.mean()) * predicted)
    spread = (1 + len(truth) / len(unlabelled)) * np.r_[predicted, unlabelled].var(ddof=1)
    weight = float(np.clip(covariance / max(spread, 1e-12), 0, 1))
    residuals = truth - weight * predicted
    variance = residuals.var() / len(truth) + weight**2 * unlabelled.var() / len(unlabelled)
    return Estimate(float(residuals.mean() + weight * unlabelled.mean()), float(variance), weight)


def share_with_worth(
    truth: Float[np.ndarray, " labelled"],
    predicted: Float[np.ndarray, " labelled"],
    unlabelled: Float[np.ndarray, " unlabelled"],
) -> tuple[float, float]:
    """Returns a class's share, and how many true labels alone would be as precise.

    Where the predictions do not clearly help, these are the sample's own share and size.
    """
    value, variance, weight = prediction_powered_mean(truth, predicted, unlabelled)
    count, value = len(truth), float(np.clip(value, 0, 1))
    variance += weight * _UNSEEN_ERRORS / count**2
    # A sample may hold more or less of the class than the pile does, so the lesser spread counts.
    spread = min(value * (1 - value), truth.var())
    worth = min(spread / max(variance, 1e-12), count + len(unlabelled))
    return (value, float(worth)) if worth > count else (float(truth.mean()), float(count))


def share_interval(share: float, worth: float) -> tuple[float, float]:
    """Returns Agresti and Coull's 95% interval for a share of `worth` independent labels."""
    size = worth + _Z**2
    centre = (share * worth + _Z**2 / 2) / size
    margin = _Z * np.sqrt(centre * (1 - centre) / size)
    return float(max(centre - margin, 0)), float(min(centre + margin, 1))


def labels_for_width(share: float, gain: float, width: float) -> int:
    """Returns how many labels give an interval this wide, if each counts `gain` times."""
    return int(np.ceil((2 * _Z / width) ** 2 * share * (1 - share) / gain))
