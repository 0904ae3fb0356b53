"""The expected error of a prediction: how likely it is wrong, and how much more data would mend."""

from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Bool, Float, Int

from credal_jax.data.scales import within
from credal_jax.task import Task

_LEAST_SLOPE, _AMBIGUITY_PRIOR = 0.05, 0.5
# Of the softplus that keeps `reducible` positive.
_SHARPNESS = 50.0
# A row's estimate of `reducible` errs by about 0.3, and the weights by about 0.5 without any rows.
_PRIOR_WEIGHT = 0.6


class RowScores(NamedTuple):
    """The scores that decisions are made from. The slots are the task's primary slots."""

    probabilities: Float[np.ndarray, "items slots classes"]
    choices: Int[np.ndarray, "items slots"]
    by_class: Float[np.ndarray, "items slots classes"]
    raw_risk: Float[np.ndarray, "items slots"]
    epistemic: Float[np.ndarray, " items"]
    aleatoric: Float[np.ndarray, " items"]
    flagged: Bool[np.ndarray, " items"]


def right_classes(
    task: Task, tolerance: float, choices: Int[np.ndarray, "items slots"]
) -> Bool[np.ndarray, "items slots classes"]:
    """Marks the classes for which a choice counts as right: itself, and those within tolerance."""
    classes = np.arange(max(task.classes))
    chosen = choices[..., None] == classes[None, None]
    if not (tolerance and task.primary_scales):
        return chosen
    near = np.tile(classes[:, None] == classes, (len(task.primary_scales), 1, 1))
    for pairs, scale in zip(near, task.primary_scales, strict=True):
        pairs[: len(scale), : len(scale)] = within(scale, tolerance)
    return (chosen[..., None] & near[None]).any(-2)


def raw_row_risk(task: Task, tolerance: float, rows: RowScores) -> Float[np.ndarray, " items"]:
    """Returns the uncalibrated chance that any slot is wrong, if slots err independently."""
    xp = rows.raw_risk.__array_namespace__()
    raw = xp.asarray(rows.raw_risk, dtype=float)
    if tolerance and task.primary_scales:
        rivals = rows.probabilities * ~right_classes(task, tolerance, rows.choices)
        ordered = np.array([list(map(bool, task.primary_scales))])
        raw = xp.where(ordered, (rivals.sum(-1) + rivals.max(-1)) / 2, raw)
    if raw.shape[1] == 1:
        return raw[:, 0]
    return 1 - xp.exp(xp.log(xp.maximum(1 - raw, 1e-7)).sum(-1))


class RiskCurve(NamedTuple):
    """Platt scaling of a raw score in [0, 1]. The risk rises with it, and with `aleatoric`."""

    slope: float
    intercept: float
    of_aleatoric: float = 0.0

    def __call__(
        self, raw: Float[np.ndarray, " items"], aleatoric: Float[np.ndarray, " items"] | None = None
    ) -> Float[np.ndarray, " items"]:
        xp, log_odds = raw.__array_namespace__(), self.slope * _log_odds(raw) + self.intercept
        if self.of_aleatoric and aleatoric is not None:
            log_odds = log_odds + self.of_aleatoric * _log_ambiguity(aleatoric)
        return 1 / (1 + xp.exp(xp.minimum(-log_odds, 80)))


def fit_risk_curve(
    raw: Float[np.ndarray, " rows"],
    wrong: Float[np.ndarray, " rows"],
    aleatoric: Float[np.ndarray, " rows"] | None = None,
) -> RiskCurve:
    """Fits a logistic regression of `wrong`, which is fractional where the votes are tied."""
    varies = aleatoric is not None and len(aleatoric) > 1 and np.ptp(aleatoric) > 0
    ambiguity = _log_ambiguity(aleatoric) if aleatoric is not None and varies else 0 * raw
    centre = float(ambiguity.mean()) if varies else 0.0
    # Four pseudo-observations, on which the score is calibrated, are a prior for small samples.
    y, prior = np.r_[wrong, 0.1, 0.1, 0.5, 0.5], np.array([0, 0, _AMBIGUITY_PRIOR])
    x = np.c_[_log_odds(np.r_[raw, y[-4:]]), np.ones(len(y)), np.pad(ambiguity - centre, (0, 4))]

    def cost(weights: np.ndarray) -> tuple[float, np.ndarray]:
        z = x @ weights
        total = np.sum(np.logaddexp(0, z) - y * z) + prior @ weights**2
        return total, (scipy.special.expit(z) - y) @ x + 2 * prior * weights

    bounds = (_LEAST_SLOPE, None), (None, None), (0, None)
    slope, intercept, third = scipy.optimize.minimize(
        cost, (1, 0, 0), jac=True, bounds=bounds
    ).x.tolist()
    return RiskCurve(slope, intercept - third * centre, third)


def row_risk(
    task: Task, curve: RiskCurve, tolerance: float, rows: RowScores
) -> Float[np.ndarray, " items"]:
    """Returns the probability that a row is wrong. A flagged row has at least a guess's risk."""
    xp = rows.raw_risk.__array_namespace__()
    risk = curve(raw_row_risk(task, tolerance, rows), rows.aleatoric)
    classes = np.array(task.classes, np.float32)[None, task.primary_slots]
    right = xp.where(right_classes(task, tolerance, rows.choices), 1.0, 0.0).sum(-1)
    guess = 1 - xp.exp(xp.log(right / classes).sum(-1))
    return xp.where(rows.flagged, xp.maximum(risk, guess), risk)


def _log_ambiguity(aleatoric: Float[np.ndarray, " items"]) -> Float[np.ndarray, " items"]:
    return aleatoric.__array_namespace__().log(aleatoric + 0.05)


def _log_odds(p: Float[np.ndarray, " items"]) -> Float[np.ndarray, " items"]:
    xp = p.__array_namespace__()
    p = xp.clip(p, 1e-7, 1 - 1e-7)
    return xp.log(p / (1 - p))


class ReducibleCurve(NamedTuple):
    """Splits a row's expected Brier score into the model's part and the annotators'.

    For true shares `p*`, the Brier score of `p` against a vote is `|p - p*|^2 + D`, where D is the
    chance that two annotators differ. D is predicted by a line on `aleatoric`. A calibrated model
    expects a Brier score of `1 - |p|^2`, so the first term starts as that less D, and `weights`
    then correct it on the calibration rows. `of_constant` is the first term for a model that knows
    only how common each class is.
    """

    disagreement_line: tuple[float, float]
    weights: tuple[float, float, float]
    of_constant: float = 0.0


def error_sizes(
    curve: ReducibleCurve, rows: RowScores
) -> tuple[Float[np.ndarray, " items"], Float[np.ndarray, " items"]]:
    """Returns each row's `reducible` and its expected disagreement, summed over the slots."""
    xp = rows.aleatoric.__array_namespace__()
    (slope, intercept), (level, of_doubt, of_disagreement), _ = curve
    disagreement = xp.maximum(slope * rows.aleatoric + intercept, 0)
    doubt = (1 - (rows.probabilities**2).sum(-1)).sum(-1)
    distance = _SHARPNESS * (level + of_doubt * doubt + of_disagreement * disagreement)
    softplus = xp.maximum(distance, 0) + xp.log(1 + xp.exp(-xp.abs(distance)))
    return softplus / _SHARPNESS, disagreement


def fit_reducible_curve(
    rows: RowScores, brier: Float[np.ndarray, " items"], disagreement: Float[np.ndarray, " items"]
) -> ReducibleCurve:
    """Fits both parts by least squares. `disagreement` is NaN for a row with a single vote."""
    several, line = np.isfinite(disagreement), (0.0, 0.0)
    if rows.aleatoric.any():
        # The entropy of a few votes is about 1.3 times their disagreement, which is the prior.
        x = np.r_[rows.aleatoric[several], [0.0, 0.65] * 3]
        line = tuple(np.polyfit(x, np.r_[disagreement[several], [0.0, 0.5] * 3], 1).tolist())
    expected = np.maximum(line[0] * rows.aleatoric + line[1], 0)
    distance = brier - np.where(several & rows.aleatoric.any(), disagreement, expected)
    calibrated = np.array([0.0, 1.0, -1.0])

    def residuals(weights: Float[np.ndarray, " 3"]) -> Float[np.ndarray, " _residuals"]:
        predicted, _ = error_sizes(ReducibleCurve(line, weights), rows)  # type: ignore[arg-type]
        return np.r_[predicted - distance, _PRIOR_WEIGHT * (weights - calibrated)]

    return ReducibleCurve(
        line, tuple(scipy.optimize.least_squares(residuals, calibrated).x.tolist())
    )
