"""Lists who voted for what, as arrays from which a model of the annotators can be fitted."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from credal_jax.data.names import class_key, column_key
from credal_jax.data.table import BINARY, LABEL, Slot, VoteTable


class AnnotatorVotes(NamedTuple):
    """One entry for each vote whose annotator is known. `annotators` index into `names`."""

    items: Int[np.ndarray, " votes"]
    annotators: Int[np.ndarray, " votes"]
    classes: Int[np.ndarray, " votes"]
    names: tuple[str, ...]


def annotator_votes(table: VoteTable, slot: Slot) -> AnnotatorVotes:
    """Returns a slot's named votes, under its final classes. Dropped votes are left out."""
    sources, class_of = _sources(table, slot)
    class_of = functools.cache(class_of)
    names: dict[str, int] = {}
    entries = [
        (item, names.setdefault(who, len(names)), index)
        for item, by_slot in enumerate(table.annotators)
        for source in sources & by_slot.keys()
        for who, vote in by_slot[source].items()
        if (index := class_of(vote)) is not None
    ]
    items, annotators, classes = np.array(entries, int).reshape(-1, 3).T
    return AnnotatorVotes(items, annotators, classes, tuple(names))


def _sources(table: VoteTable, slot: Slot) -> tuple[set[str], Callable[[str], int | None]]:
    """Returns the keys of `table.annotators` that hold the slot's votes, and how to read one."""
    index = {class_key(name): k for k, name in enumerate(slot.classes)}
    index |= {class_key(raw): index.get(class_key(name or "")) for raw, name in slot.mapping}  # type: ignore[misc]
    keys = {key for by_slot in table.annotators for key in by_slot}
    if direct := {key for key in keys if column_key(key) == column_key(slot.name)}:
        return direct, lambda vote: index.get(class_key(vote))
    # A concept that is one label of a multi-label column has its votes under that column's name.
    label = LABEL if slot.name.casefold().endswith(f".{LABEL}") else class_key(slot.name)

    @functools.cache
    def holds(vote: str) -> bool:
        return f",{label}," in f",{class_key(vote)},"

    keys -= {other.name for other in table.slots}
    sources = {
        key
        for key in keys
        if any(
            holds(vote) for by_slot in table.annotators for vote in by_slot.get(key, {}).values()
        )
    }
    return sources, lambda vote: index.get(BINARY[holds(vote)])
