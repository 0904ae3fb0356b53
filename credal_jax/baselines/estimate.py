"""Defines a baseline's predictions, and the ground truth that they are scored against."""

import contextlib
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import special

from credal_jax.data.table import VoteTable, has_label, leading
from credal_jax.evaluation import metrics

Probabilities = Float[np.ndarray, "rows slots classes"]


class Estimate(NamedTuple):
    """A method's predictions for some rows. A score that it does not have is NaN.

    A row's overall scores are the label's, or with no label the mean over the concepts.

    Attributes:
      probabilities: Each slot's distribution, padded with zeros: (rows, slots, classes).
      epistemic: How much the method lacks knowledge: (rows, slots). Only the order matters.
      aleatoric: How much annotators would disagree: (rows, slots). Only the order matters.
      risk: Each row's score for finding errors; None stands for `1 - max probability`.
    """

    probabilities: Probabilities
    epistemic: Float[np.ndarray, "rows slots"]
    aleatoric: Float[np.ndarray, "rows slots"]
    risk: Float[np.ndarray, " rows"] | None = None


def entropy(p: Float[np.ndarray, "*batch classes"]) -> Float[np.ndarray, "*batch"]:
    return np.asarray(special.entr(p).sum(-1))


class GroundTruth(NamedTuple):
    """How right each answer is, from 0 to 1, and each slot's vote entropy. Unknowns are NaN.

    An answer is a class of the label, or with no label a concept.
    """

    credit: Float[np.ndarray, "rows answers"]
    entropy: Float[np.ndarray, "rows slots"]
    has_label: bool

    @classmethod
    def of(cls, table: VoteTable, *, any_voted: bool = False) -> "GroundTruth":
        """Divides the credit among tied classes. With `any_voted`, each voted answer is right."""
        labelled = has_label(table.slots)
        votes = table.votes[:, 0] if labelled else table.votes[..., 1]
        credit = metrics.normalised(votes > 0 if any_voted else leading(votes))
        if any_voted or not labelled:  # These answers do not exclude each other.
            credit = np.ceil(credit)
        return cls(credit, metrics.observed_entropy(table.votes, table.exact), labelled)

    def take(self, rows: Int[np.ndarray, " chosen"]) -> "GroundTruth":
        return GroundTruth(self.credit[rows], self.entropy[rows], self.has_label)

    def answers(self, probabilities: Probabilities) -> Float[np.ndarray, "rows answers"]:
        return probabilities[:, 0] if self.has_label else probabilities[..., 1]

    def errors(self, probabilities: Probabilities) -> Float[np.ndarray, " rows"]:
        """Returns 1 less the credit of each row's likeliest answer."""
        return 1 - self.credit[np.arange(len(self.credit)), self.answers(probabilities).argmax(-1)]

    def of_row(self, by_slot: Float[np.ndarray, "rows slots"]) -> Float[np.ndarray, " rows"]:
        return by_slot[:, 0] if self.has_label else by_slot.mean(-1)

    def tuning_score(self, estimate: Estimate) -> float:
        """Returns the score that `Bench.best` maximises, without any term that is undefined."""
        errors, observed = self.errors(estimate.probabilities), self.of_row(self.entropy)
        known, counted = np.isfinite(errors), np.isfinite(observed)
        total = 1 - metrics.mean(errors[known])
        with contextlib.suppress(metrics.UndefinedError):
            total += metrics.spearman(self.of_row(estimate.aleatoric)[counted], observed[counted])
        with contextlib.suppress(metrics.UndefinedError):
            total += metrics.auroc(self.of_row(estimate.epistemic)[known], errors[known])
        return total
