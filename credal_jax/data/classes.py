"""Finds a slot's classes among the labels as they are spelled, and applies declared classes."""

import collections
import re
import statistics
from collections.abc import Collection, Mapping, Sequence

from credal_jax.data import limits
from credal_jax.data.cells import label_of
from credal_jax.data.names import (
    class_key,
    class_name,
    class_order,
    column_key,
    flag,
    listed,
    quoted,
)
from credal_jax.data.options import Classes
from credal_jax.data.slot_columns import NoLabelError
from credal_jax.data.table import BINARY, LABEL, Slot, VoteTable, regroup_classes
from credal_jax.errors import CredalError

# The `classes` argument: those of the label, or those of each slot.
Declared = Classes | Mapping[str, Classes]
# What becomes of each label. None drops its votes.
Changes = dict[str, str | None]

# R, pandas and databases write these for a missing value. Among numbers, they are no votes.
MISSING = frozenset({"na", "nan", "<na>", "null", "\\n"})
# People write these for "no answer", but also for "does not apply".
_MAYBE_MISSING = frozenset({"n/a", "n.a.", "none", "nil", "missing", "-", "--", "?", "."})
_NUMBER = re.compile(r"-?\d*\.?\d+|true|false")
_DIGITS = {"false": "0", "true": "1"}
_TRUTH = dict.fromkeys(("0", "false", "f", "n"), "no")
_TRUTH |= dict.fromkeys(("1", "true", "t", "y"), "yes")


def find_classes(
    slot: str, spellings: Mapping[str, float], known: Sequence[str], n_votes: int, tidy: bool
) -> tuple[tuple[str, ...], Changes, list[str]]:
    """Names each class by its commonest spelling.

    Args:
      slot: The slot's name.
      spellings: The number of votes under each spelling.
      known: Classes that come first, in their order, whether or not they have votes.
      n_votes: The number of entries that the slot has.
      tidy: Whether to drop `NA` among numbers, and to merge `true` with `1`.

    Returns:
      The classes, the class of each spelling, and warnings.
    """
    names: Changes = {class_key(name): class_name(name) for name in known}
    for spelling in sorted(spellings, key=lambda name: (-spellings[name], name.swapcase())):
        names.setdefault(class_key(spelling), spelling)
    found, warnings = list(filter(None, names.values())), []
    is_wordy = len(found) > 10 and statistics.median(len(x.split()) for x in found) >= 4
    is_free_text = not known and (len(found) > 30 or is_wordy) and len(found) > n_votes / 2
    if is_free_text or len(found) > limits.CLASSES:
        raise NoLabelError(
            f"{slot} has {len(found)} different values in {n_votes} votes, such as "
            f"{listed(found[:2])}. That is free text, an id or a measurement, not classes (the "
            f"limit is {limits.CLASSES}). Choose another column with --label or --concepts."
        )
    if tidy and not known:
        written = Slot(slot, tuple(sorted(found, key=class_order)))
        certain, likely = _changes(written.classes)
        names |= {class_key(old): new for old, new in certain.items()}
        if certain:
            warnings.append(
                f"In {slot}, {_in_words(certain, 'was read as')}. To keep the classes as they are "
                f"written, pass {classes_flag(written, {})}."
            )
        if likely:
            warnings.append(
                f"In {slot}, {listed(likely)} stayed a class. If {_in_words(likely, 'means')}, "
                f"pass {classes_flag(written, certain | likely)}."
            )
    first = list(dict.fromkeys(map(class_name, known)))
    others = sorted(set(filter(None, names.values())).difference(first), key=class_order)
    return (*first, *others), {name: names[class_key(name)] for name in spellings}, warnings


def _changes(classes: Sequence[str]) -> tuple[Changes, Changes]:
    """Returns the changes of spelling that are certain, and those that are only likely."""
    names = {class_key(name): name for name in classes}
    answers = names.keys() - MISSING - _MAYBE_MISSING
    are_numbers = bool(answers) and all(map(_NUMBER.fullmatch, answers))
    certain: Changes = {x: None for key, x in names.items() if are_numbers and key in MISSING}
    if answers & {"0", "1"} and answers <= {"0", "1", *_DIGITS}:
        certain |= {names[word]: digit for word, digit in _DIGITS.items() if word in names}
    doubtful = _MAYBE_MISSING if are_numbers else {"nan", "<na>"}
    likely: Changes = {name: None for key, name in names.items() if key in doubtful}
    is_binary = len(answers - _TRUTH.keys() - set(BINARY)) <= 1
    by_meaning = collections.defaultdict[object, list[str]](list)
    for key, name in names.items():
        if name not in certain and name not in likely:
            words = re.sub(r"(?<=\w)[-_ ](?=\w)", " ", key).rstrip(".") or key
            meaning = float(key) if re.fullmatch(r"-?\d*\.?\d+", key) else words
            by_meaning[_TRUTH.get(key, meaning) if is_binary else meaning].append(name)
    return certain, likely | {name: first for first, *rest in by_meaning.values() for name in rest}


def _in_words(changes: Changes, verb: str) -> str:
    return " and ".join(
        f"{old!r} {verb} {'no vote' if new is None else repr(new)}" for old, new in changes.items()
    )


def classes_flag(slot: Slot, changes: Changes) -> str:
    """Returns the `--classes` that would keep the slot's classes, apart from these changes."""

    def escaped(name: str | None) -> str:
        return re.sub("([,=:])", r"\\\1", name or "")

    entries = ",".join(
        f"{escaped(name)}={escaped(changes[name])}" if name in changes else escaped(name)
        for name in slot.classes
    )
    return flag("classes", entries if slot.name == LABEL else f"{escaped(slot.name)}:{entries}")


def by_slot(classes: Declared, slots: Collection[str]) -> Mapping[str, Classes]:
    """Takes a list, or a mapping to single names that names no slot, to be about the label."""
    if not isinstance(classes, Mapping):
        return {LABEL: classes}
    nested = all(isinstance(value, list | tuple | Mapping) for value in classes.values())
    return classes if nested or classes.keys() & set(slots) else {LABEL: classes}


def declare_classes(table: VoteTable, declared: Declared) -> VoteTable:
    """Orders, merges, renames and drops classes. Every label in the file must be accounted for."""
    slots = {column_key(slot.name): slot for slot in table.slots}
    for name, classes in by_slot(declared, [slot.name for slot in table.slots]).items():
        slot = slots.get(column_key(name))
        if slot is None:
            known = listed(slot.name for slot in table.slots)
            raise CredalError(f"--classes: there is no slot {name!r}. The slots are {known}.")
        mapping = _mapping(classes)
        covered = {class_key(label) for label in mapping}
        if missed := [label for label in slot.classes if class_key(label) not in covered]:
            raise CredalError(
                f"--classes does not say what becomes of {listed(missed)} in {slot.name}. "
                "List each, merge it (LABEL=CLASS) or drop its votes (LABEL=). Put a backslash "
                "before a comma, = or : in a name."
            )
        names = tuple(dict.fromkeys(value for value in mapping.values() if value is not None))
        slots[column_key(name)] = Slot(
            slot.name, names, tuple(mapping.items()), slot.in_set and names == BINARY
        )
    return regroup_classes(table, list(slots.values()))


def _mapping(classes: Classes) -> dict[str, str | None]:
    if isinstance(classes, str):
        raise CredalError(
            f"classes takes a list or a mapping for each slot; got {quoted(classes)}."
        )
    pairs = classes.items() if isinstance(classes, Mapping) else zip(classes, classes, strict=True)
    mapping: dict[str, str | None] = {}
    spelled: dict[str, str] = {}
    for label, becomes in pairs:
        # A class may list its labels, as in {"low": [1, 2]}.
        grouped = isinstance(becomes, list | tuple | set)
        for raw, name in [(raw, label) for raw in becomes] if grouped else [(label, becomes)]:
            name = label_of(name)
            mapping[label_of(raw)] = spelled.setdefault(class_key(name), name) or None
    return mapping
