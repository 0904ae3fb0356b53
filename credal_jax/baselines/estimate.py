"""A baseline's predictions, and the targets that they are scored against."""

import contextlib
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import special

from credal_jax.data.table import VoteTable, has_label, leading
from credal_jax.evaluation import metrics
from credal_jax.evaluation.metrics import errors_of, observed_entropy


class Estimate(NamedTuple):
    """A method's predictions for some rows. A score that it does not have is NaN.

    A row's overall scores are the label's, or with no label the mean over the concepts.

    Attributes:
      probabilities: Each slot's distribution, padded with zeros: (rows, slots, classes).
      epistemic: How much the method lacks knowledge: (rows, slots). Only the order matters.
      aleatoric: How much annotators would disagree: (rows, slots). Only the order matters.
      risk: Each row's score for finding errors; None stands for `1 - max probability`.
    """

    probabilities: Float[np.ndarray, "rows slots classes"]
    epistemic: Float[np.ndarray, "rows slots"]
    aleatoric: Float[np.ndarray, "rows slots"]
    risk: Float[np.ndarray, " rows"] | None = None


def entropy(p: Float[np.ndarray, "*batch classes"]) -> Float[np.ndarray, "*batch"]:
    return np.asarray(special.entr(p).sum(-1))


class GroundTruth(NamedTuple):
    """The answers that count as right, and each slot's vote entropy: NaN with one vote or none.

    Multi-label data has no label, so there the answer is the likeliest concept.
    """

    right: Bool[np.ndarray, "rows answers"]
    entropy: Float[np.ndarray, "rows slots"]
    has_label: bool

    @classmethod
    def of(cls, table: VoteTable, *, any_voted: bool = False) -> "GroundTruth":
        """With `any_voted`, every answer with a vote is right, and not only the leading ones."""
        labelled = has_label(table.slots)
        votes = _by_answer(table.votes, labelled)
        observed = observed_entropy(table.votes, table.exact)
        return cls(votes > 0 if any_voted else leading(votes), observed, labelled)

    def take(self, rows: Int[np.ndarray, " chosen"]) -> "GroundTruth":
        return GroundTruth(self.right[rows], self.entropy[rows], self.has_label)

    def answers(
        self, probabilities: Float[np.ndarray, "rows slots classes"]
    ) -> Float[np.ndarray, "rows answers"]:
        return _by_answer(probabilities, self.has_label)

    def errors(
        self, probabilities: Float[np.ndarray, "rows slots classes"]
    ) -> Float[np.ndarray, " rows"]:
        """Returns 1 where the likeliest answer is wrong; NaN where no answer is known."""
        return errors_of(self.answers(probabilities).argmax(-1), self.right)

    def of_row(self, by_slot: Float[np.ndarray, "rows slots"]) -> Float[np.ndarray, " rows"]:
        return by_slot[:, 0] if self.has_label else by_slot.mean(-1)

    def tuning_score(self, estimate: Estimate) -> float:
        """Returns accuracy + rho(aleatoric, H) + the error AUROC of epistemic."""
        errors, observed = self.errors(estimate.probabilities), self.of_row(self.entropy)
        known, counted = np.isfinite(errors), np.isfinite(observed)
        total = 1 - metrics.mean(errors[known])
        with contextlib.suppress(metrics.UndefinedError):
            total += metrics.spearman(self.of_row(estimate.aleatoric)[counted], observed[counted])
        with contextlib.suppress(metrics.UndefinedError):
            total += metrics.auroc(self.of_row(estimate.epistemic)[known], errors[known] > 0)
        return total


def _by_answer(
    values: Float[np.ndarray, "rows slots classes"], labelled: bool
) -> Float[np.ndarray, "rows answers"]:
    return values[:, 0] if labelled else values[..., 1]
