"""The decisions of a calibrated model. They run on NumPy in `predict`, and on JAX in an export."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
from jaxtyping import Bool, Float, Int

from credal_jax.decisions.label_sets import label_ranges, label_sets
from credal_jax.decisions.risk import (
    ReducibleCurve,
    RiskCurve,
    RowScores,
    error_sizes,
    row_risk,
)
from credal_jax.decisions.targets import AcceptRule, Promise
from credal_jax.task import Task

ACTIONS = ("trust", "data", "review", "abstain")
TRUST, DATA, REVIEW, ABSTAIN = range(4)
# `reducible` is large above both of these shares: of the constant answer's, and of the chance that
# a guess is wrong. The first is for up to three classes, and for very many. Like the next, they
# were chosen on validation rows.
_OF_CONSTANT, _OF_GUESS = (0.38, 0.5), 0.16
# The disagreement that is large, with two classes and with very many.
_LARGE_DISAGREEMENT = (0.3, 0.4)


class Thresholds(NamedTuple):
    """A row is unfamiliar if its `epistemic` is above the first, and ambiguous above the second."""

    epistemic: float
    aleatoric: float | None

    @classmethod
    def at_medians(
        cls, epistemic: Float[np.ndarray, " items"], aleatoric: Float[np.ndarray, " items"]
    ) -> "Thresholds":
        return cls(float(np.median(epistemic)), float(np.median(aleatoric)))

    def quadrants(
        self, epistemic: Float[np.ndarray, " items"], aleatoric: Float[np.ndarray, " items"]
    ) -> Int[np.ndarray, " items"]:
        """Returns the action that these two scores alone call for, as a position in `ACTIONS`."""
        ambiguous = aleatoric > (np.inf if self.aleatoric is None else self.aleatoric)
        return DATA * (epistemic > self.epistemic) + REVIEW * ambiguous


class CriticalClassRule(NamedTuple):
    """Holds back a row that is predicted safe, if its critical classes reach `probability`.

    `doubt` is the typical epistemic uncertainty about those classes on the calibration rows.
    """

    classes: Sequence[int]
    probability: float
    doubt: float

    def holds_back(self, rows: RowScores) -> Bool[np.ndarray, " items"]:
        p = rows.probabilities[:, 0]
        classes = np.arange(p.shape[-1])[None]
        critical = np.isin(classes, self.classes)
        predicted: Bool[np.ndarray, " items"] = (critical & (classes == rows.choices[:, :1])).any(
            -1
        )
        held = ((p * critical).sum(-1) >= self.probability) & ~predicted
        return cast(np.ndarray, held)

    def in_doubt(self, rows: RowScores) -> Bool[np.ndarray, " items"]:
        critical = np.isin(np.arange(rows.by_class.shape[-1])[None], self.classes)
        return cast(np.ndarray, (critical & (rows.by_class[:, 0] > self.doubt)).any(-1))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Policy:
    """Everything that is fitted on the calibration rows.

    Attributes:
      thresholds: Where `epistemic` and `aleatoric` count as high.
      risk: Calibrates the probability of an error.
      reducible: Calibrates the model's part of the error. None if the model does not predict it.
      cuts: The probability at which each class enters the label set.
      radius: Multiplies each slot's ellipsoids for the bounds. None leaves them as they are.
      tolerance: How far off on an ordered scale still counts as right.
      accept: Which rows are trusted.
      critical: Which of those are held back all the same.
      uncalibrated: Classes of the label that are never trusted, since an error target is set and
        no calibration row is of them.
      held_back: Without `reducible`, the action of an untrusted row whose scores are both low.
      promises: How each error target fared.
    """

    thresholds: Thresholds
    risk: RiskCurve
    reducible: ReducibleCurve | None
    cuts: Sequence[float]
    radius: Sequence[float] | None
    tolerance: float
    accept: AcceptRule
    critical: CriticalClassRule | None
    held_back: int
    promises: Sequence[Promise]
    uncalibrated: Sequence[int] = ()


class Decisions(NamedTuple):
    """`action` is a position in `ACTIONS`, and `label_set` is about the first slot."""

    risk: Float[np.ndarray, " items"]
    reducible: Float[np.ndarray, " items"] | None
    label_set: Bool[np.ndarray, "items classes"]
    action: Int[np.ndarray, " items"]


def decide(task: Task, policy: Policy, rows: RowScores) -> Decisions:
    """Decides each row on its own. A flagged row was not read whole, so nothing is claimed."""
    xp = rows.epistemic.__array_namespace__()
    risk = row_risk(task, policy.risk, policy.tolerance, rows)
    trusted = policy.accept.accepts(risk, rows.epistemic, rows.aleatoric)
    reducible, cause = None, policy.thresholds.quadrants(rows.epistemic, rows.aleatoric)
    fallback = policy.held_back
    if policy.reducible:
        reducible, disagreement = error_sizes(policy.reducible, rows)
        cause = _cause_by_size(task, policy.reducible.of_constant, cause, reducible, disagreement)
    if policy.critical:
        held = policy.critical.holds_back(rows)
        trusted &= ~held
        fallback = xp.where(held & policy.critical.in_doubt(rows), DATA, fallback)
    if policy.uncalibrated:
        unproven = (rows.choices[:, :1] == np.array([policy.uncalibrated])).any(-1)
        trusted, cause = trusted & ~unproven, xp.where(unproven & trusted, DATA, cause)
    action = xp.where(trusted, TRUST, xp.where(cause == TRUST, fallback, cause))

    count = task.classes[0]
    sets = label_ranges if any(task.scales[:1]) else label_sets
    label_set = sets(rows.probabilities[:, 0, :count], np.array(policy.cuts[:count]))
    return Decisions(
        risk=risk,
        reducible=reducible,
        label_set=label_set | rows.flagged[:, None],
        action=xp.where(rows.flagged, ABSTAIN, action),
    )


def _cause_by_size(
    task: Task,
    of_constant: float,
    quadrant: Int[np.ndarray, " items"],
    reducible: Float[np.ndarray, " items"],
    disagreement: Float[np.ndarray, " items"],
) -> Int[np.ndarray, " items"]:
    """Names the large parts of a row's expected error, or else the larger part."""
    xp = reducible.__array_namespace__()
    chance = float(np.mean(1 - 1 / np.array(task.classes)[task.primary_slots]))
    large = max(
        float(np.interp(chance, (2 / 3, 1), _OF_CONSTANT)) * of_constant, _OF_GUESS * chance
    )
    lacks_knowledge = (quadrant % 2 == DATA) | (reducible > large)
    ambiguous = (quadrant >= REVIEW) | (
        disagreement > float(np.interp(chance, (0.5, 1), _LARGE_DISAGREEMENT))
    )
    larger = xp.where(reducible >= disagreement, DATA, REVIEW)
    return xp.where(
        lacks_knowledge | ambiguous, DATA * lacks_knowledge + REVIEW * ambiguous, larger
    )
