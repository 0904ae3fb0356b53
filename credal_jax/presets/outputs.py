"""The arrays of a fitted preset, and the values that it computes from them."""

from collections.abc import Mapping
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from credal_jax.decisions.risk import RowScores
from credal_jax.heads import Ambiguity, Centre
from credal_jax.heads.neighbours import Distances
from credal_jax.task import Task
from credal_jax.training.scaler import Scaler

Logits = Float[Array, "items slots classes"]
BySlot = Float[Array, "items slots"]
# The class that a person has set, or -1.
Corrections = Int[Array, "items slots"]


class Groups(NamedTuple):
    """The variables of the three parameter groups; None for a group that has none."""

    mean: PyTree = None
    aleatoric: PyTree = None
    epistemic: PyTree = None


class State(NamedTuple):
    """All the arrays that scoring reads.

    Attributes:
      groups: The parameters.
      scalers: Standardises each view of the features.
      supervised: Which slots had several votes on enough training rows to learn `aleatoric`.
      points: Fixed points in each slot's unit ball, from which the per-class scores are computed.
      radius: Multiplies each slot's ellipsoids for the bounds, once it is calibrated.
      without_bounds: Set within a trace that drops `lower` and `upper`, as they are slow to trace.
    """

    groups: Groups
    scalers: Mapping[str, Scaler]
    supervised: Bool[np.ndarray, " slots"]
    points: Float[np.ndarray, "draws slots classes"]
    radius: Float[np.ndarray, " slots"] | None = None
    without_bounds: bool | None = None


class KernelScores(NamedTuple):
    """The kernel head's predicted vote shares, its variance, and the nearest of its anchors."""

    shares: Float[Array, "items slots classes"]
    variance: Float[Array, " items"]
    nearest: Int[Array, "items similar"]


class HeadOutputs(NamedTuple):
    """What each group's head gives for a batch, before temperatures and corrections."""

    mean: Centre
    aleatoric: Ambiguity | None = None
    epistemic: Distances | Float[Array, "items ..."] | None = None
    kernel: KernelScores | None = None


class Scores(NamedTuple):
    """A batch's scores: JAX arrays in compiled code, and NumPy arrays once it has run.

    `choices` are the predicted classes, and `raw_risk` their uncalibrated chance of being wrong.
    `sigma` and `auxiliary`, the aleatoric head's probabilities, calibrate the bounds. The other
    fields are those of `Prediction` and `SlotPrediction`.
    """

    probabilities: Float[np.ndarray, "items slots classes"]
    choices: Int[np.ndarray, "items slots"]
    lower: Float[np.ndarray, "items slots classes"]
    upper: Float[np.ndarray, "items slots classes"]
    by_class: Float[np.ndarray, "items slots classes"]
    skewed: Bool[np.ndarray, "items slots"]
    epistemic: Float[np.ndarray, "items slots"]
    aleatoric: Float[np.ndarray, "items slots"]
    raw_risk: Float[np.ndarray, "items slots"]
    row_epistemic: Float[np.ndarray, " items"]
    row_aleatoric: Float[np.ndarray, " items"]
    through_concepts: Float[np.ndarray, "items classes"]
    concept_share: Float[np.ndarray, " items"]
    contribution: Float[np.ndarray, "items slots"]
    influence: Float[np.ndarray, "items slots"]
    corrected: Bool[np.ndarray, "items slots"]
    novelty: Float[np.ndarray, " items"] | None = None
    nearest: Int[np.ndarray, "items similar"] | None = None
    sigma: Float[np.ndarray, "items slots classes"] | None = None
    auxiliary: Float[np.ndarray, "items slots classes"] | None = None

    def for_decisions(self, task: Task, flagged: Bool[np.ndarray, " items"]) -> RowScores:
        by_slot = self.probabilities, self.choices, self.by_class, self.raw_risk
        p, choices, by_class, raw_risk = (x[:, task.primary_slots] for x in by_slot)
        return RowScores(
            p, choices, by_class, raw_risk, self.row_epistemic, self.row_aleatoric, flagged
        )


def choose_classes(
    task: Task, probabilities: Float[Array, "items slots classes"]
) -> Int[Array, "items slots"]:
    """Returns the likeliest classes. A set that may not be empty keeps its likeliest label."""
    choices = probabilities.argmax(-1)
    if not task.nonempty_set:
        return choices
    slots = np.arange(len(task.classes))[None]
    members = np.isin(slots, task.nonempty_set)
    yes = probabilities[..., 1] * members
    empty = ~(members & (choices == 1)).any(-1, keepdims=True)
    return jnp.where(empty & (slots == yes.argmax(-1)[:, None]) & (yes > 0), 1, choices)


def margin_risk(
    probabilities: Float[Array, "items slots classes"], choices: Int[Array, "items slots"]
) -> BySlot:
    """Returns 0 where the chosen class has no rival, rising through 1/2 at a tie."""
    rivals = probabilities * (np.arange(probabilities.shape[-1])[None, None] != choices[..., None])
    return (rivals.sum(-1) + rivals.max(-1)) / 2
