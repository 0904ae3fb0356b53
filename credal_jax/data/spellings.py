"""Classes that are probably a missing value, or another spelling of another class."""

import collections
import dataclasses
import re
import unicodedata
from collections.abc import Collection, Mapping

from credal_jax.data.names import class_key, column_key, flag, listed
from credal_jax.data.table import LABEL, Slot, VoteTable, regroup_classes

# What R, pandas and databases write for a missing value. Among numbers, these are no votes.
MISSING = frozenset({"na", "nan", "<na>", "null", "\\n"})
# People write these for "no answer", but also for "does not apply".
_MAYBE_MISSING = frozenset({"n/a", "n.a.", "none", "nil", "missing", "-", "--", "?", "."})
_NUMBER = re.compile(r"-?\d*\.?\d+|true|false")
_DIGITS = {"false": "0", "true": "1"}
_TRUTH = dict.fromkeys(("0", "false", "f", "no", "n"), False) | dict.fromkeys(
    ("1", "true", "t", "yes", "y"), True
)

# What becomes of each label; None drops its votes.
Changes = dict[str, str | None]


def tidy_classes(table: VoteTable, declared: Collection[str]) -> tuple[VoteTable, list[str]]:
    """Drops `NA` among numbers and merges `true` with `1`, except in the `declared` slots.

    Returns:
      The table, and a warning for each change and for each further change that may be wanted.
    """
    changes, warnings = {}, []
    for slot in table.slots:
        if column_key(slot.name) in map(column_key, declared):
            continue
        if found := _certain_changes(slot):
            changes[slot.name] = found
            warnings.append(
                f"In {slot.name}, {_in_words(found, 'was read as')}. To keep the classes as they "
                f"are written, pass {classes_flag(slot, {})}."
            )
        if likely := _likely_changes(slot, found):
            warnings.append(
                f"In {slot.name}, {listed(likely)} stayed a class. If "
                f"{_in_words(likely, 'means')}, pass {classes_flag(slot, found | likely)}."
            )
    return _changed(table, changes) if changes else table, warnings


def _in_words(changes: Changes, verb: str) -> str:
    return " and ".join(
        f"{old!r} {verb} {'no vote' if new is None else repr(new)}" for old, new in changes.items()
    )


def _are_numbers(slot: Slot) -> bool:
    others = set(map(class_key, slot.classes)) - MISSING - _MAYBE_MISSING
    return bool(others) and all(map(_NUMBER.fullmatch, others))


def _certain_changes(slot: Slot) -> Changes:
    if not _are_numbers(slot):
        return {}
    keys = {class_key(name): name for name in slot.classes}
    changes: Changes = {name: None for key, name in keys.items() if key in MISSING}
    others = keys.keys() - MISSING - _MAYBE_MISSING
    if others & {"0", "1"} and others <= {"0", "1", *_DIGITS}:
        changes |= {keys[word]: digit for word, digit in _DIGITS.items() if word in keys}
    return changes


def _likely_changes(slot: Slot, made: Changes) -> Changes:
    keys = {class_key(name): name for name in slot.classes if name not in made}
    doubtful = _MAYBE_MISSING if _are_numbers(slot) else {"nan", "<na>"}
    changes: Changes = {name: None for key, name in keys.items() if key in doubtful}
    is_binary = len(keys.keys() - _TRUTH.keys()) <= 1
    by_meaning: dict[object, list[str]] = collections.defaultdict(list)
    for key, name in keys.items():
        if key in _TRUTH and is_binary:
            by_meaning[str(_TRUTH[key])].append(name)
        elif _NUMBER.fullmatch(key):
            by_meaning[float(_DIGITS.get(key, key))].append(name)
        elif key not in doubtful:  # `Very good.`, `very_good` and full-width letters.
            words = re.sub(r"(?<=\w)[-_ ](?=\w)", " ", unicodedata.normalize("NFKC", key))
            by_meaning[words.rstrip(".") or key,].append(name)
    return changes | {name: first for first, *rest in by_meaning.values() for name in rest}


def classes_flag(slot: Slot, changes: Changes) -> str:
    def escaped(name: str | None) -> str:
        return re.sub("([,=:])", r"\\\1", name or "")

    entries = ",".join(
        f"{escaped(name)}={escaped(changes[name])}" if name in changes else escaped(name)
        for name in slot.classes
    )
    return flag("classes", entries if slot.name == LABEL else f"{escaped(slot.name)}:{entries}")


def _changed(table: VoteTable, changes: Mapping[str, Changes]) -> VoteTable:
    """Returns the table that a file without these spellings would have given."""
    mapped = []
    for slot in table.slots:
        if slot.name in changes:
            mapping = {name: changes[slot.name].get(name, name) for name in slot.classes}
            names = list(dict.fromkeys(filter(None, mapping.values())))
            order = sorted(names) if {"0", "1"} <= set(names[:3]) else names
            slot = Slot(slot.name, tuple(order), tuple(mapping.items()))
        mapped.append(slot)
    table = regroup_classes(table, mapped)
    by_key = {s: {class_key(old): new for old, new in c.items()} for s, c in changes.items()}

    def respelled(slot: str, votes: Mapping[str, str]) -> dict[str, str]:
        pairs = ((who, by_key.get(slot, {}).get(class_key(v), v)) for who, v in votes.items())
        return {who: vote for who, vote in pairs if vote is not None}

    return dataclasses.replace(
        table,
        slots=tuple(dataclasses.replace(slot, mapping=()) for slot in table.slots),
        annotators=[
            {slot: kept for slot, votes in item.items() if (kept := respelled(slot, votes))}
            for item in table.annotators
        ],
    )
