"""All that is fitted to the calibration rows, and the decisions that follow from it."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Shaped

from credal_jax.decisions.actions import Thresholds
from credal_jax.decisions.label_sets import label_sets, lowest_covered, probability_cuts
from credal_jax.decisions.risk import RiskCurve


class Evidence(NamedTuple):
    """What decisions are made from. The slots are the label, or with no label the concepts."""

    probabilities: Float[np.ndarray, "items slots classes"]
    by_class: Float[np.ndarray, "items slots classes"]
    contest: Float[np.ndarray, "items slots"]
    epistemic: Float[np.ndarray, " items"]
    aleatoric: Float[np.ndarray, " items"]


class Outcomes(NamedTuple):
    """`leading` marks each slot's majority. It is empty where an unknown class leads."""

    leading: Bool[np.ndarray, "items slots classes"]
    voted: Bool[np.ndarray, "items slots"]


class Decisions(NamedTuple):
    risk: Float[np.ndarray, " items"]
    label_set: Bool[np.ndarray, "items classes"]
    action: Shaped[np.ndarray, " items"]


class Guard(NamedTuple):
    """Holds back a row that is predicted safe while its critical classes reach `probability`."""

    classes: Sequence[int]
    probability: float
    doubt: float


@dataclasses.dataclass(frozen=True)
class Policy:
    thresholds: Thresholds
    risk: RiskCurve
    cuts: Sequence[float]
    guard: Guard | None

    @classmethod
    def fit(
        cls,
        evidence: Evidence,
        outcomes: Outcomes,
        coverage: float,
        per_class: bool,
        critical: Sequence[int],
    ) -> "Policy":
        predicted = evidence.probabilities.argmax(-1)[..., None]
        wrong = ~np.take_along_axis(outcomes.leading, predicted, -1)[..., 0]
        p, leading = evidence.probabilities[:, 0], outcomes.leading[:, 0]
        # A class that the model lacks has probability 0, and counts against the coverage.
        unknown = outcomes.voted[:, 0] & ~leading.any(-1)
        cuts = probability_cuts(
            np.c_[p, np.zeros(len(p))], np.c_[leading, unknown], coverage, per_class=per_class
        )
        guard = None
        if critical := list(critical):
            truly = is_critical(leading, critical)
            guard = Guard(
                critical,
                lowest_covered(p[truly][:, critical].sum(-1), coverage),
                float(np.median(evidence.by_class[:, 0, critical].max(-1))),
            )
        return cls(
            Thresholds.at_medians(evidence.epistemic, evidence.aleatoric),
            RiskCurve.fit(evidence.contest[outcomes.voted], wrong[outcomes.voted]),
            cuts[:-1].tolist(),
            guard,
        )

    def decide(self, evidence: Evidence, flagged: Bool[np.ndarray, " items"]) -> Decisions:
        p, scores = evidence.probabilities[:, 0], (evidence.epistemic, evidence.aleatoric)
        action = self.thresholds.actions(*scores, unknown=flagged)
        if self.guard:
            critical = list(self.guard.classes)
            plausible = p[:, critical].sum(-1) >= self.guard.probability
            held = (action == "trust") & plausible & ~np.isin(p.argmax(-1), critical)
            unsure = evidence.by_class[:, 0, critical].max(-1) > self.guard.doubt
            action = np.where(held, np.where(unsure, "data", "review"), action)
        return Decisions(
            self.risk(evidence.contest).mean(-1), label_sets(p, np.array(self.cuts)), action
        )


def is_critical(
    leading: Bool[np.ndarray, "items classes"], critical: Sequence[int]
) -> Bool[np.ndarray, " items"]:
    """The items for which every right answer is a critical class."""
    return np.asarray(leading.any(-1) & ~np.delete(leading, list(critical), axis=-1).any(-1))
