"""Evaluates uncertainty scores by selective prediction of critical classes, and by label noise."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Shaped
from numpy.typing import ArrayLike

from credal_jax.errors import CredalError
from credal_jax.evaluation.intervals import Figure, Measure, Rows, estimate
from credal_jax.evaluation.metrics import among_lowest

__all__ = [
    "Comparison",
    "SelectiveCurve",
    "compare_policies",
    "relative_response",
    "selective_curve",
]

_COVERAGES = np.linspace(0.05, 1, 200)


class SelectiveCurve(NamedTuple):
    """What happens as the items with the highest scores are deferred.

    Attributes:
      coverage: The share of all items that is kept.
      false_negative_rate: Of the kept critical items, the share predicted safe; 0 if none is kept.
      critical_deferred: The share of the critical items that is not kept.
    """

    coverage: Float[np.ndarray, " levels"]
    false_negative_rate: Float[np.ndarray, " levels"]
    critical_deferred: Float[np.ndarray, " levels"]

    @property
    def area(self) -> float:
        """The area under `false_negative_rate` (AUSC), not normalised; lower is better."""
        return float(np.trapezoid(self.false_negative_rate, self.coverage))


def selective_curve(
    scores: ArrayLike,
    critical: ArrayLike,
    predicted_critical: ArrayLike,
    *,
    coverage: ArrayLike | None = None,
) -> SelectiveCurve:
    """Computes the false-negative rate of critical items as the highest scores are deferred.

    Of N items it keeps the `ceil(coverage N)` lowest scores, and equal scores in equal parts. The
    rate is `kept critical items predicted safe / kept critical items`.

    Args:
      scores: Each item's uncertainty.
      critical: Whether its true class is critical.
      predicted_critical: Whether its predicted class is.
      coverage: The shares of the items to keep, rising. By default, 200 levels from 0.05 to 1.

    Returns:
      The curve. Read its `area` beside its `critical_deferred`.

    Examples:
      >>> curve = selective_curve([1, 2, 3, 4], [1, 0, 1, 1], [1, 0, 1, 0], coverage=[0.5, 1])
      >>> curve.false_negative_rate.round(2).tolist()
      [0.0, 0.33]
    """
    values = np.asarray(scores, float)
    levels = np.array(_COVERAGES if coverage is None else coverage, float)
    actual, predicted = (_events(x, values.shape) for x in (critical, predicted_critical))
    if values.ndim != 1 or not len(values) or np.isnan(values).any():
        raise CredalError(
            f"scores must be one number for each item, and no NaN; got {values.shape}."
        )
    if levels.ndim != 1 or not ((levels >= 0) & (levels <= 1)).all():
        raise CredalError("coverage must be a list of shares from 0 to 1.")
    return weighted_curve(values, actual, actual & ~predicted, levels)


def weighted_curve(
    scores: Float[np.ndarray, " items"],
    critical: Shaped[np.ndarray, " items"],
    missed: Shaped[np.ndarray, " items"],
    levels: Float[np.ndarray, " levels"] = _COVERAGES,
) -> SelectiveCurve:
    """Computes `selective_curve` from how far each item is critical, and how far it is missed."""
    kept, total = np.ceil(levels * len(scores) - 1e-9), critical.sum()
    at_risk, missed = (among_lowest(scores, x, kept) for x in (critical, missed))
    rate = np.divide(missed, at_risk, out=np.zeros_like(missed), where=at_risk > 0)
    return SelectiveCurve(levels, rate, (total - at_risk) / (total or 1))


def _events(events: ArrayLike, shape: tuple[int, ...]) -> Bool[np.ndarray, " items"]:
    events = np.asarray(events)
    if events.shape != shape or not ((events == 0) | (events == 1)).all():
        raise CredalError(f"Expected True or False for each of {shape} items, not class indices.")
    return events.astype(bool)


class Comparison(NamedTuple):
    """How one policy fared in `compare_policies`.

    Attributes:
      ausc: The `Figure` for the area under its selective curve; lower is better.
      difference: The `Figure` for that area less the reference's, on the same resamples.
    """

    ausc: Figure
    difference: Figure


def compare_policies(
    policies: Mapping[str, ArrayLike],
    critical: ArrayLike,
    predicted_critical: ArrayLike,
    *,
    reference: str,
    groups: Sequence[str] | None = None,
    resamples: int = 200,
) -> dict[str, Comparison]:
    """Compares deferral policies by the area under their selective curves (AUSC).

    A policy's difference is `AUSC(policy) - AUSC(reference)`, with a paired bootstrap interval.

    Args:
      policies: For each name, the items' scores; the highest are deferred first. With a leading
        axis of seeds, AUSC is averaged over them.
      critical: Whether each item's true class is critical.
      predicted_critical: Whether its predicted class is, in the shape of the scores.
      reference: The policy that the others are compared with.
      groups: Each item's group. Whole groups are resampled, or else single items.
      resamples: How many resamples all policies share; 0 for no intervals.

    Returns:
      Each policy's `Comparison`, by name.

    Examples:
      >>> policies = {"good": [1, 2, 3, 4], "bad": [4, 3, 2, 1]}
      >>> found = compare_policies(policies, [1] * 4, [1, 1, 1, 0], reference="bad", resamples=0)
      >>> round(found["good"].difference.value, 2)
      -0.41
    """
    if reference not in policies:
        raise CredalError(f"The reference {reference!r} is not among {list(policies)}.")
    actual, predicted = np.asarray(critical), np.atleast_2d(predicted_critical)
    scores = {name: np.atleast_2d(values) for name, values in policies.items()}
    # Resampling by position would silently leave out the end of a longer array.
    shapes = {x.shape for x in (predicted, *scores.values())}
    if shapes != {(len(predicted), actual.size)} or actual.ndim != 1:
        raise CredalError(
            f"Scores and predicted_critical need one shape, which ends in the {actual.size} items "
            f"of critical; got {sorted(shapes)}."
        )
    if groups is not None and len(groups) != len(actual):
        raise CredalError(
            f"groups must name one for each of {len(actual)} items; got {len(groups)}."
        )

    def area(name: str, rows: Rows) -> float:
        runs = zip(scores[name][:, rows], predicted[:, rows], strict=True)
        return float(np.mean([selective_curve(s, actual[rows], p).area for s, p in runs]))

    def measure(name: str, less: str | None) -> Measure:
        return lambda rows: (area(name, rows) - (area(less, rows) if less else 0), len(rows))

    measures = {(name, less): measure(name, less) for name in scores for less in (None, reference)}
    found = estimate(measures, np.arange(len(actual)) if groups is None else groups, resamples)
    return {name: Comparison(found[name, None], found[name, reference]) for name in policies}


def relative_response(
    *,
    clean_epistemic: ArrayLike | float,
    noisy_epistemic: ArrayLike | float,
    clean_aleatoric: ArrayLike | float,
    noisy_aleatoric: ArrayLike | float,
) -> float:
    """Computes how much label noise moves the epistemic score, relative to the aleatoric one.

    `R_rel = (noisy_epistemic / clean_epistemic - 1) / (noisy_aleatoric / clean_aleatoric - 1)`, of
    the means. Near 0, the two are disentangled.

    Args:
      clean_epistemic: The epistemic scores of a model trained on clean labels, or their mean.
      noisy_epistemic: Those of one trained on noisy labels.
      clean_aleatoric: The first model's aleatoric scores.
      noisy_aleatoric: The second's.

    Returns:
      R_rel, or NaN if a clean mean is 0 or the aleatoric mean did not move.

    Examples:
      >>> ratio = relative_response(
      ...     clean_epistemic=0.1, noisy_epistemic=0.11, clean_aleatoric=0.2, noisy_aleatoric=0.6
      ... )
      >>> round(ratio, 2)
      0.05
    """
    scores = clean_epistemic, noisy_epistemic, clean_aleatoric, noisy_aleatoric
    e0, e1, a0, a1 = (float(np.mean(np.asarray(x, float))) for x in scores)
    return (e1 / e0 - 1) / (a1 / a0 - 1) if e0 and a0 and a1 != a0 else np.nan
