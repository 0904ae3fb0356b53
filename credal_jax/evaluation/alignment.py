"""Sets the predicted arrays beside the votes, and works out how right each answer is."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from credal_jax.data.names import class_key, column_key, listed
from credal_jax.data.scales import Scale, in_order, named_slots, spread, values_on, within
from credal_jax.data.table import BINARY, LABEL, Slot, VoteTable, leading, shows_ambiguity
from credal_jax.decisions.policy import ACTIONS
from credal_jax.decisions.units import evidence_units
from credal_jax.errors import CredalError, warn
from credal_jax.evaluation.matching import BY_CLASS, CHOICES, SCORES, SlotArrays
from credal_jax.evaluation.metrics import normalised, observed_entropy

PerItem = Float[np.ndarray, " items"]
PerClass = Float[np.ndarray, "items classes"]

_MOST_UNFAMILIAR = 2000


@dataclasses.dataclass(frozen=True, eq=False)
class SlotEval:
    """One slot's votes, and the fields of the output rows as arrays: NaN where none is stated.

    `label` and `label_from_concepts` are one-hot. `scale` has each class's value if the slot is
    ordered, with NaN for a class that is off the scale.
    """

    classes: tuple[str, ...]
    in_set: bool
    scale: Scale
    tolerance: float
    votes: PerClass
    exact: Bool[np.ndarray, " items"]
    label: PerClass
    label_from_concepts: PerClass
    probabilities: PerClass
    lower: PerClass
    upper: PerClass
    epistemic_by_class: PerClass
    label_set: PerClass
    epistemic: PerItem
    aleatoric: PerItem
    risk: PerItem
    reducible: PerItem
    concept_share: PerItem
    rating: PerItem

    @functools.cached_property
    def truth(self) -> PerClass:
        """1/k for each of the k classes with the most votes; NaN for an item with no votes."""
        return normalised(leading(self.votes))

    def accepted(self, answers: PerClass) -> PerClass:
        """Marks the true classes for which one-hot `answers` count as right."""
        return answers @ within(self.scale, self.tolerance) if self.scale else answers

    @functools.cached_property
    def error(self) -> PerItem:
        """How wrong the label is: 0, 1, or 1 - 1/k if it is one of k tied classes."""
        return np.asarray(1 - (self.truth * self.accepted(self.label)).sum(-1)).round(12)

    @functools.cached_property
    def tallies(self) -> Float[np.ndarray, "4 items classes"]:
        """Each item's part in the numerators and denominators of recall and of precision."""
        recall = self.truth * self.accepted(self.label), self.truth
        precision = self.label * (1 - self.error[:, None]), self.label
        return np.where(np.isfinite(self.error)[:, None], [*recall, *precision], 0.0)

    @functools.cached_property
    def confusion(self) -> Float[np.ndarray, "classes classes"]:
        """The items by true and predicted class. A tied item is divided among its classes."""
        return np.asarray(self.tallies[1].T @ self.tallies[3])

    @functools.cached_property
    def entropy(self) -> PerItem:
        """What `aleatoric` predicts: the votes' entropy, or on a scale their spread."""
        if not self.scale:
            return observed_entropy(self.votes, self.exact)
        several = shows_ambiguity(self.votes * np.isfinite(self.scale), self.exact)
        return np.where(several, spread(self.votes, self.scale).round(6), np.nan)

    @functools.cached_property
    def brier_parts(self) -> Float[np.ndarray, "2 items"]:
        """The Brier score against a vote, as the sum of two unbiased estimates.

        They are the squared distance of `probabilities` from the annotators' true shares, and the
        chance that two annotators disagree. With a single vote, all of it counts as distance.
        """
        shares, count = normalised(self.votes), self.votes.sum(-1)
        impurity = 1 - (shares**2).sum(-1)
        disagreement = impurity * np.where(self.exact, 1, count / (count - 1).clip(1))
        brier = ((self.probabilities - shares) ** 2).sum(-1) + impurity
        return np.array([brier - disagreement, disagreement + 0 * brier])

    @property
    def confidence(self) -> PerItem:
        return np.asarray((self.probabilities * self.label).sum(-1))

    @property
    def width(self) -> PerItem:
        """The mean of `upper - lower` over the classes that the model has."""
        return np.asarray((self.upper - self.lower).sum(-1) / (self.upper > 0).any(0).sum().clip(1))

    def mean_value(self, weights: PerClass) -> PerItem:
        """Returns the weighted mean of the classes' values; NaN with no weight on the scale."""
        values = np.array(self.scale or [np.nan] * weights.shape[1])
        return np.asarray(normalised(weights * np.isfinite(values)) @ np.nan_to_num(values))

    @functools.cached_property
    def predicted_rating(self) -> PerItem:
        """The stated `rating`, or else the probabilities' mean, or else the label's value."""
        weights = np.where(np.isnan(self.probabilities), self.label, self.probabilities)
        return np.where(np.isnan(self.rating), self.mean_value(weights), self.rating)


def row_error(slots: Sequence[SlotEval]) -> PerItem:
    """Returns how wrong each row is, if it is right only when all its slots with votes are."""
    right = np.ma.masked_invalid([1 - slot.error for slot in slots])
    return np.asarray(1 - right.prod(0).filled(np.nan))


class Details(NamedTuple):
    """The per-item arrays behind an evaluation, and what a model adds to them.

    Attributes:
      units: Each item's unit of evidence: its group, joined with any copies of its text.
      label: The label's arrays, which also hold the scores of the whole row.
      answers: The slots that must be right for a row to be: the label, or with none every concept.
      entropy: The mean vote entropy of those slots.
      thresholds: Where `epistemic` and `aleatoric` begin to count as high.
      promises: The model's error targets, as they fared on its calibration rows.
      cautions: Warnings about these figures.
      notes: Warnings about the model's fit.
      vectors: The model's own vectors for the items at `unfamiliar`.
      explain: `Model.explain`, if the model can explain a text.
    """

    table: VoteTable
    units: Int[np.ndarray, " items"]
    label: SlotEval
    concepts: Mapping[str, SlotEval]
    answers: Mapping[str, SlotEval]
    error: PerItem
    entropy: PerItem
    action: Shaped[np.ndarray, " items"]
    thresholds: Sequence[float | None] | None
    promises: Sequence[Any] = ()
    cautions: Sequence[str] = ()
    notes: Sequence[str] = ()
    vectors: Float[np.ndarray, "unfamiliar width"] | None = None
    explain: Callable[..., Any] | None = None

    @property
    def trusted(self) -> PerItem:
        """1 or 0 for each item; NaN if it has no action."""
        return np.where(np.isin(self.action, ACTIONS), self.action == "trust", np.nan)

    @property
    def brier_parts(self) -> Float[np.ndarray, "2 items"]:
        """`SlotEval.brier_parts`, summed over the `answers` that have probabilities."""
        parts = [s.brier_parts for s in self.answers.values() if np.isfinite(s.brier_parts).any()]
        return np.asarray(np.sum(parts or [self.label.brier_parts], 0))

    @property
    def unfamiliar(self) -> Int[np.ndarray, " unfamiliar"]:
        """The items that lack data; of very many, those with the highest `epistemic`."""
        rows = np.flatnonzero(np.isin(self.action, ("data", "abstain")))
        return np.sort(rows[np.argsort(-self.label.epistemic[rows])[:_MOST_UNFAMILIAR]])


def align(
    predicted: Mapping[str, SlotArrays],
    table: VoteTable,
    ordered: Sequence[str] = (),
    tolerance: float = 0.0,
) -> Details:
    """Joins the arrays of `read_predictions` to the votes of the same items."""
    pairs = _paired(predicted, table.slots)
    ordered = [slot.name for slot in named_slots(table.slots, ordered)]
    table = in_order(table, [name for name in ordered if not pairs[name].ordered])
    # As in `risk`, the tolerance is about the concepts only where there is no label.
    has_label = LABEL in [slot.name for slot in table.slots] or bool(pairs[LABEL].classes)
    concepts = {
        name: _slot(name, arrays, table, name in ordered, 0.0 if has_label else tolerance)
        for name, arrays in pairs.items()
        if name != LABEL
    }
    label = _slot(LABEL, pairs[LABEL], table, LABEL in ordered, tolerance)
    if tolerance and not any(s.scale and s.tolerance for s in (label, *concepts.values())):
        raise CredalError("--tolerance is a distance on an ordered scale. Name it with --ordered.")
    answers = {LABEL: label} if label.votes.any() else concepts
    entropy = np.ma.masked_invalid([s.entropy for s in answers.values()]).mean(0).filled(np.nan)
    action, medians = pairs[LABEL].fields.get("action", np.full(len(table), "")), None
    if not np.isin(action, ACTIONS).any() and np.isfinite(label.epistemic + label.aleatoric).all():
        medians = float(np.median(label.epistemic)), float(np.median(label.aleatoric))
        quadrant = (label.epistemic > medians[0]) + 2 * (label.aleatoric > medians[1])
        action = np.array(ACTIONS)[quadrant]
    error, units = row_error(list(answers.values())), evidence_units(table)
    return Details(table, units, label, concepts, answers, error, entropy, action, medians)


def _paired(predicted: Mapping[str, SlotArrays], slots: Sequence[Slot]) -> dict[str, SlotArrays]:
    """Finds each slot's arrays. A set has every label that the data or the predictions name."""
    pairs, unused = {LABEL: predicted[LABEL]}, dict(predicted)
    predicts_sets = any(arrays.in_set for arrays in predicted.values())
    for slot in slots:
        key = class_key if slot.in_set else column_key
        name = next((name for name in predicted if key(name) == key(slot.name)), slot.name)
        never_chosen = SlotArrays(BINARY, {"label": np.array([[1.0, 0.0]])})
        absent = never_chosen if slot.in_set and predicts_sets else SlotArrays((), {})
        pairs[slot.name] = unused.pop(name, absent)
    has_sets = any(slot.in_set for slot in slots)
    return pairs | {name: unused[name] for name in sorted(unused) if has_sets & unused[name].in_set}


def _slot(
    name: str, arrays: SlotArrays, table: VoteTable, ordered: bool, tolerance: float
) -> SlotEval:
    """Puts the predictions in the data's order of classes, followed by any that only they have."""
    index = next((i for i, slot in enumerate(table.slots) if slot.name == name), None)
    in_set = arrays.in_set if index is None else table.slots[index].in_set
    known = list(BINARY if in_set else () if index is None else table.slots[index].classes)
    own, voted = set(map(class_key, arrays.classes)), set(map(class_key, known))
    if own and voted and not own & voted:
        raise CredalError(
            f"The predictions for {name} are {listed(sorted(arrays.classes))}, but its classes are "
            f"{listed(known)}. Use the same names, or map the data's with `classes`."
        )
    classes = known + sorted(x for x in arrays.classes if class_key(x) not in voted)
    keys, shape = list(map(class_key, classes)), (len(table), max(len(classes), 1))
    fields = {field: np.full(len(table), np.nan) for field in SCORES}
    fields |= {field: np.full(shape, np.nan) for field in BY_CLASS + CHOICES}
    for field in fields.keys() & arrays.fields.keys():
        if (values := arrays.fields[field]).ndim == 1:
            fields[field][:] = values
        elif values.shape[1]:
            fields[field][:] = 0 * values.sum(-1, keepdims=True)  # A row of NaN stays so.
            columns = [keys.index(class_key(x)) for x in arrays.classes[: values.shape[1]]]
            fields[field][:, columns] = values
    p = fields["probabilities"]
    if (odd := np.flatnonzero((np.abs(p.sum(-1) - 1) > 0.02) | (p < 0).any(-1))).size:
        raise CredalError(f"Prediction {odd[0] + 1}: the probabilities of {name} do not sum to 1.")
    if np.isfinite(p).any() and (lacking := [x for x in known if class_key(x) not in own]):
        warn(
            f"The predictions for {name} have no class {listed(lacking)}, so those votes count as "
            "errors. If the model merged classes, merge the data's with --classes."
        )
    likeliest = np.eye(shape[1])[p.argmax(-1)] + 0 * p
    fields["label"] = np.where(np.isnan(fields["label"]), likeliest, fields["label"])
    votes, exact = np.zeros(shape), np.zeros(len(table), bool)
    if index is not None:
        votes[:, : len(known)], exact = table.votes[:, index, : len(known)], table.exact[:, index]
    if in_set and not votes.any():  # Everyone who gave a set left this label out of it.
        votes[:, 0] = table.votes[:, [slot.in_set for slot in table.slots]].sum(-1).max(-1)
    order = arrays.classes if arrays.ordered else known if ordered else ()
    scale = values_on(order, classes) if order else ()
    return SlotEval(tuple(classes), in_set, scale, tolerance, votes, exact, **fields)
