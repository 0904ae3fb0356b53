"""Ordered scales: which slots have one, where their classes lie on it, and how votes spread."""

import dataclasses
import math
import re
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float

from credal_jax.data.classes import MISSING, Changes, classes_flag
from credal_jax.data.names import class_key, column_key, flag, listed
from credal_jax.data.table import BINARY, Slot, VoteTable, regroup_classes
from credal_jax.errors import CredalError, printable, warn

# Each class's value, rising. It is empty for a slot that has no order.
Scale = tuple[float, ...]

_NUMBER = re.compile(r"[-+]?(\d{1,15}(\.\d+)?|\.\d+)(e-\d+)?")
_NO_ANSWER = MISSING | {"n/a", "n.a."}
_RISING_PAIRS = (BINARY, ("false", "true"))
# What questionnaires write for "no answer", beyond the scale's ends.
_CODE = re.compile(r"-1|-?(9+[78]?|77+|88+)")


def number_of(name: str) -> float:
    """Returns the number that a class is named by; NaN for a word."""
    return float(name) if _NUMBER.fullmatch(name) else math.nan


def values_on(order: Sequence[str], classes: Sequence[str]) -> Scale:
    """Places `classes` on the scale of `order`: numbers by value, and words by position from 0.

    >>> values_on(["1", "5"], ["2.5", "n/a"]), values_on(["low", "high"], ["High", "n/a"])
    ((2.5, nan), (1.0, nan))
    """
    if not any(map(_is_word, order)):
        return tuple(map(number_of, classes))
    positions = {class_key(name): float(k) for k, name in enumerate(order)}
    return tuple(positions.get(class_key(name), math.nan) for name in classes)


def named_slots(slots: Sequence[Slot], names: Sequence[str]) -> list[Slot]:
    """Returns the slots that `--ordered` names."""
    known = {column_key(slot.name) for slot in slots}
    if unknown := [name for name in names if column_key(name) not in known]:
        raise CredalError(
            f"--ordered: there is no slot {listed(unknown)} with votes for two classes. Choose "
            f"from {listed(slot.name for slot in slots)}."
        )
    return [slot for slot in slots if column_key(slot.name) in map(column_key, names)]


def scales_of(slots: Sequence[Slot], names: Sequence[str]) -> tuple[Scale, ...]:
    """Returns each slot's scale, after `in_order`; nothing if no slot is named."""
    ordered = named_slots(slots, names)
    scales = (values_on(s.classes, s.classes) if s in ordered else () for s in slots)
    return tuple(scales) if ordered else ()


def in_order(table: VoteTable, names: Sequence[str]) -> VoteTable:
    """Returns the table with the named slots' classes from lowest to highest, and without `n/a`."""
    if not (ordered := named_slots(table.slots, names)):
        return table
    return regroup_classes(table, [_rising(s) if s in ordered else s for s in table.slots])


def _is_word(name: str) -> bool:
    return math.isnan(number_of(name))


def has_own_order(classes: Sequence[str]) -> bool:
    """Tells whether classes need no declared order: they are numbers, or "no" and "yes"."""
    return not any(map(_is_word, classes)) or tuple(map(class_key, classes)) in _RISING_PAIRS


def _rising(slot: Slot) -> Slot:
    blank: Changes = dict.fromkeys(name for name in slot.classes if class_key(name) in _NO_ANSWER)
    if blank and slot.mapping:
        raise CredalError(
            f"In {slot.name}, {listed(blank)} has no place on a scale. Drop those votes in "
            "--classes, by writing LABEL= with no class after it."
        )
    classes = [name for name in slot.classes if name not in blank]
    words = list(filter(_is_word, classes))
    declared = {name for _, name in slot.mapping}.issuperset(classes)
    if not words:
        classes.sort(key=number_of)
        first: dict[float, str] = {}
        if twins := {c: same for c in classes if (same := first.setdefault(number_of(c), c)) != c}:
            raise CredalError(
                f"In {slot.name}, {listed(twins)} has the value of another class. To merge them, "
                f"pass {classes_flag(slot, blank | twins)}."
            )
        if not declared and (codes := _likely_codes(classes)):
            warn(
                f"In {slot.name}, {listed(codes)} counts as a rating. If it means no answer, pass "
                f"{classes_flag(slot, blank | dict.fromkeys(codes))}."
            )
    elif not (declared or has_own_order(classes)):
        if len(classes) > 2 * len(words):
            raise CredalError(
                f"In {slot.name}, {listed(words)} has no place among the numbers. To leave those "
                f"votes out, pass {classes_flag(slot, blank | dict.fromkeys(words))}."
            )
        raise CredalError(
            f"The order of {slot.name} is not known, since its classes are words. List them from "
            f"lowest to highest, by rearranging {classes_flag(slot, blank)} (in Python, the "
            "`classes` of read_votes, or an ordered categorical)."
        )
    if not blank:
        return dataclasses.replace(slot, classes=tuple(classes))
    warn(f"In {slot.name}, {listed(blank)} is not on the scale, so those votes are left out.")
    mapping = tuple((name, blank.get(name, name)) for name in slot.classes)
    return dataclasses.replace(slot, classes=tuple(classes), mapping=mapping)


def _likely_codes(rising: Sequence[str]) -> list[str]:
    """Returns the ends that look like a code for "no answer": a lone negative, or a far 99."""
    if len(rising) < 4:
        return []
    values = np.array(list(map(number_of, rising)))
    gaps = np.diff(values)
    low = values[0] < 0 <= values[1] and values[0] != -values[-1]
    high = gaps[-1] > 2 * gaps[1:-1].max()
    ends = (rising[0], low), (rising[-1], high)
    return [name for name, apart in ends if apart and _CODE.fullmatch(name)]


def describe_scales(slots: Sequence[Slot], names: Sequence[str]) -> list[str]:
    """Shows each named slot's order; with none named, suggests those whose classes are numbers."""
    lines = [f"{s.name} is ordered: {' < '.join(s.classes)}" for s in named_slots(slots, names)]
    if not lines and (numeric := [slot.name for slot in slots if _looks_rated(slot)]):
        lines.append(
            f"The classes of {listed(numeric)} are numbers. If they are ratings on a scale, pass "
            f"{flag('ordered', numeric)}."
        )
    return list(map(printable, lines))


def _looks_rated(slot: Slot) -> bool:
    answers = [c for c in slot.classes if slot.mapping or class_key(c) not in _NO_ANSWER]
    distinct = len(set(map(number_of, answers))) == len(answers) > 2
    return distinct and not any(map(_is_word, answers)) and "," not in slot.name


def within(values: Sequence[float], tolerance: float) -> Bool[np.ndarray, "classes classes"]:
    """Marks the pairs of classes that are at most `tolerance` apart."""
    near = np.abs(np.subtract.outer(values, values)) <= tolerance * (1 + 1e-9)
    return np.asarray(near | np.eye(len(values), dtype=bool))


def shares_below(
    weights: Float[np.ndarray, "*batch classes"], values: Sequence[float]
) -> tuple[Float[np.ndarray, "*batch cuts"], Float[np.ndarray, " cuts"]]:
    """Returns the share of the weight below each cut between neighbouring values, and its width.

    A class whose value is NaN is left out. The shares are NaN where no weight remains.
    """
    order = np.argsort(values)[: np.isfinite(values).sum()]
    running = np.cumsum(weights[..., order], -1, float)
    below = running[..., :-1] / np.where(running[..., -1:] > 0, running[..., -1:], np.nan)
    return below, np.diff(np.array(values)[order])


def spread(
    votes: Float[np.ndarray, "*batch classes"], values: Sequence[float]
) -> Float[np.ndarray, "*batch"]:
    """Returns the entropy, in nats, of a vote's side of a cut drawn evenly along the scale.

    It is the cumulative paired entropy over the scale's range, and the entropy for two classes.

    >>> spread(np.array([[1.0, 0, 0, 0, 1], [0, 0, 1, 1, 0]]), [1, 2, 3, 4, 5]).round(3).tolist()
    [0.693, 0.173]
    """
    below, widths = shares_below(votes, values)
    entropy = -sum(side * np.log(np.maximum(side, 1e-30)) for side in (below, 1 - below))
    return np.asarray(entropy @ widths / max(widths.sum(), 1e-30) + 0.0)
