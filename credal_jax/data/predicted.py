"""Turns the predictions of the user's own model into logits, in the order of the classes."""

import dataclasses
import re
from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Bool, Float

from credal_jax.data.cells import Cell, as_float, label_of
from credal_jax.data.names import class_key, listed, quoted
from credal_jax.data.table import Slot, VoteTable
from credal_jax.errors import CredalError, warn

# A lone number is the probability of the second of these.
_BINARY = (("0", "1"), ("-1", "1"), ("no", "yes"), ("false", "true"))
_NUMBER = re.compile(r"(?i)[-+]?(\d*[.,]?\d+\.?(e[-+]?\d+)?\s?%?|inf|nan)")
# Sums this close to 1 are rounded probabilities.
_ROUNDING = 0.03
# Log-probabilities below this are compressed, so that one confident mistake has a finite cost.
_FLOOR = -9.0
# The likeliest class leads by at least this, which rounding cannot undo.
_LEAST_LEAD = 1e-4


@dataclasses.dataclass(frozen=True)
class Given:
    """The numbers as they were written, with NaN for a class that a row leaves out.

    `first` is the position of each row's own answer: the first of its largest numbers. In a
    `ranked` row, the classes that are left out scored lower than that answer, as after a top-k.
    """

    values: Float[np.ndarray, "items classes"]
    first: Sequence[int]
    ranked: Bool[np.ndarray, " items"]

    @property
    def present(self) -> Bool[np.ndarray, " items"]:
        return np.asarray(~np.isnan(self.values).all(-1))

    @property
    def are_logits(self) -> bool:
        return bool((self.values < 0).any())

    @property
    def sums(self) -> Float[np.ndarray, " present"]:
        return np.asarray(np.nansum(self.values[self.present], -1))


def named_classes(table: VoteTable) -> list[str]:
    """Returns the classes that the rows' predictions name, in the order of their first mention."""
    cells = map(_as_mapping, table._predicted or ())
    names = dict.fromkeys(name for cell in cells if isinstance(cell, Mapping) for name in cell)
    return list({class_key(label_of(name)): label_of(name) for name in names}.values())


def class_positions_of(label: Slot) -> dict[str, int | None]:
    """Returns each class's position by its key, and that of each label that was mapped to one."""
    mapped = {class_key(raw): name and label.classes.index(name) for raw, name in label.mapping}
    own = {class_key(name): position for position, name in enumerate(label.classes)}
    return mapped | own  # type: ignore[return-value]


def read_predicted(table: VoteTable, label: Slot) -> Given:
    """Checks each row's `predicted`, and puts it in the order of the label's classes."""
    if not table._predicted or all(cell is None for cell in table._predicted):
        raise CredalError(
            "The external preset needs your model's probabilities in each row: a column "
            "`predicted` that maps each class to its probability, or a column for each class, "
            "named with --predicted."
        )
    positions, values = class_positions_of(label), np.full((len(table), len(label.classes)), np.nan)
    first, ranked = [0] * len(table), np.zeros(len(table), bool)
    for item, cell in enumerate(table._predicted):
        if cell is None:
            continue
        try:
            found = _by_position(cell, label.classes, positions)
        except CredalError as error:
            raise CredalError(f"Item {quoted(table.ids[item])}: {error}") from None
        values[item, list(found)] = list(found.values())
        first[item] = max(found, key=found.__getitem__)
        # A single class that a plain mapping leaves out is the one that has the remainder.
        ranked[item] = _as_mapping(cell) is not cell or len(found) < len(label.classes) - 1
    return Given(values, first, ranked)


def _as_mapping(cell: Cell) -> Cell:
    """Converts a class's name, or the output of a Transformers pipeline, to scores by class."""
    if isinstance(cell, bool) or (isinstance(cell, str) and not _NUMBER.fullmatch(cell.strip())):
        return {cell: 1.0}
    parts = cell if isinstance(cell, list) else [cell]
    parts = parts[0] if len(parts) == 1 and isinstance(parts[0], list) else parts
    if not parts or not all(isinstance(part, Mapping) for part in parts):
        return cell
    if all({"label", "score"} <= part.keys() for part in parts):
        return {label_of(part["label"]): part["score"] for part in parts}
    if len(parts) == 1 and all(isinstance(parts[0].get(key), list) for key in ("labels", "scores")):
        return dict(zip(map(label_of, parts[0]["labels"]), parts[0]["scores"], strict=False))
    return cell


def _by_position(
    cell: Cell, classes: Sequence[str], positions: Mapping[str, int | None]
) -> dict[int, float]:
    if isinstance(cell := _as_mapping(cell), list):
        if len(cell) != len(classes):
            raise CredalError(
                f"predicted has {len(cell)} numbers, and the classes are {listed(classes)}. Name "
                "the class of each number, or list your model's classes in order with --classes."
            )
        return dict(enumerate(map(_number, cell)))
    if not isinstance(cell, Mapping):
        keys = tuple(sorted(map(class_key, classes)))
        is_class = class_key(label_of(cell)) in positions
        if keys not in _BINARY and not is_class:
            raise CredalError(
                f"predicted is {quoted(cell)}, which names no class. For two classes, say whose "
                "probability it is with --predicted=CLASS=COLUMN. For more, give one for each."
            )
        cell = {cell: 1.0} if is_class and keys != ("0", "1") else {keys[1]: cell}
    found: dict[int, float] = {}
    for name, value in cell.items():
        if (key := class_key(label_of(name))) not in positions:
            raise CredalError(
                f"predicted has the class {quoted(name)}, and the label's are {listed(classes)}. "
                "Use the same names, or fit again on predictions that have this class."
            )
        if value is None or value == "" or (position := positions[key]) is None:
            continue
        if position in found and _number(value) < 0:
            raise CredalError("logits cannot be added where classes merge. Give probabilities.")
        found[position] = found.get(position, 0) + _number(value)
    if not found or max(found.values()) == -np.inf:
        raise CredalError(f"predicted is {quoted(cell)}, which gives no class a probability.")
    return found


def _number(cell: Cell) -> float:
    if not (number := as_float(cell)) < np.inf:
        raise CredalError(f"predicted holds {quoted(cell)}, which is no probability and no logit.")
    return number


def as_logits(given: Given, logits: bool) -> Float[np.ndarray, "items classes"]:
    """Returns log-probabilities whose largest is each row's own answer; 0 for a row with none.

    `logits` says what the numbers are. Classes that a row leaves out share what probability is
    left, though none passes the answer of a ranked row. A lone logit is that of one class against
    the other.
    """
    values, absent = given.values, np.isnan(given.values)
    lone = (absent.sum(-1, keepdims=True) == 1) & (values.shape[1] == 2)
    if logits:
        values = np.where(absent, np.where(lone | ~given.present[:, None], 0, -np.inf), values)
        weights = np.exp(values - values.max(-1, keepdims=True))
    else:
        left = np.maximum(1 - np.nansum(values, -1, keepdims=True), 0)
        weights = np.where(absent, left / np.maximum(absent.sum(-1, keepdims=True), 1), values)
    items, first = np.arange(len(weights)), np.array(given.first, int)
    ceiling = np.where(given.ranked, weights[items, first], np.inf)
    weights = np.minimum(weights, ceiling[:, None]) + 1e-300
    found = np.log(weights / weights.sum(-1, keepdims=True))
    found = np.where(found < _FLOOR, _FLOOR - np.log1p(np.abs(found - _FLOOR)), found)
    answer = np.where(weights[items, first] < weights.max(-1), weights.argmax(-1), first)
    rivals = np.where(np.arange(found.shape[1]) == answer[:, None], -np.inf, found).max(-1)
    found[items, answer] = np.maximum(found[items, answer], rivals + _LEAST_LEAD)
    return np.asarray(found, np.float32)


def scale_note(given: Given) -> str | None:
    """Says how the numbers were read, if they are not plainly probabilities or percentages."""
    if given.are_logits:
        return "`predicted` has negative numbers, so they were read as logits."
    sums, partial = given.sums, np.isnan(given.values[given.present]).any(-1)
    whole = (np.abs(sums - 1) <= _ROUNDING) | (np.abs(sums / 100 - 1) <= _ROUNDING)
    if (odd := ~whole & ~(partial & (sums < 1))).any():
        return (
            f"In {odd.sum()} rows, `predicted` does not sum to 1, and was divided by its sum. If "
            "these are logits, apply a softmax first."
        )
    return None


def logits_to_score(
    table: VoteTable, label: Slot, logits: bool
) -> Float[np.ndarray, "items classes"]:
    """Returns `as_logits` for a fitted model, whose rows must all have the kind that it knows."""
    given = read_predicted(table, label)
    if missing := [table.ids[item] for item in np.flatnonzero(~given.present).tolist()]:
        raise CredalError(f"These items have no `predicted`: {listed(missing, 5)}.")
    if given.are_logits and not logits:
        raise CredalError(
            "`predicted` has negative numbers, and the model was fitted on probabilities. If "
            "these are logits, apply a softmax first."
        )
    if logits and not given.are_logits and np.allclose(given.sums, 1, atol=1e-3):
        raise CredalError(
            "`predicted` holds probabilities, and the model was fitted on logits. Give logits, or "
            "the logarithms of these."
        )
    if not logits and (note := scale_note(given)):
        warn(note)
    return as_logits(given, logits)
