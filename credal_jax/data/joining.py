"""Joins vote tables: their items one after another, and a queue's answers to the earlier rows."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from credal_jax.data.names import column_key, listed
from credal_jax.data.table import (
    BY_ITEM,
    LABEL,
    Slot,
    VoteTable,
    checked_label_type,
    has_label,
    identity,
    regroup_classes,
    slot_key,
)
from credal_jax.errors import CredalError


def in_feature_order(
    found: tuple[str, ...], wanted: Sequence[str], source: str, given: Sequence[str] = ()
) -> tuple[str, ...]:
    """Puts feature columns in the order of the `wanted` names, and refuses any that are missing.

    One column of vectors has no names to match, and neither has a model that stored a pattern.
    """
    if len(found) < 2 or len(wanted) < 2 or "*" in "".join(wanted):
        return found
    by_key = {column_key(name): name for name in found}
    missing = [name for name in wanted if column_key(name) not in by_key]
    if len(missing) == len(wanted) and tuple(given) == found:  # The user has listed new names.
        return found
    if missing:
        raise CredalError(f"{source} lacks the feature columns {listed(missing)}.")
    ordered = tuple(by_key.pop(column_key(name)) for name in wanted)
    if by_key:
        raise CredalError(f"{source} has further feature columns: {listed(by_key.values())}.")
    return ordered


def with_feature_order(table: VoteTable, wanted: Sequence[str]) -> VoteTable:
    """Puts the features in the order of the `wanted` columns, if both sides have names."""
    names = table.options.features
    if table.features is None or (order := in_feature_order(names, wanted, "The data")) == names:
        return table
    features = table.features[:, list(map(names.index, order))]
    options = dataclasses.replace(table.options, features=order)
    return dataclasses.replace(table, features=features, options=options)


def join_tables(tables: Sequence[VoteTable]) -> VoteTable:
    """Concatenates tables under the first one's slots and any further ones. Queues go last."""
    if len(tables) == 1:
        return tables[0]
    tables = sorted(tables, key=lambda table: table.is_queued.all())
    tables = [with_feature_order(table, tables[0].options.features) for table in tables]
    if len({None if t.features is None else t.features.shape[1] for t in tables}) > 1:
        raise CredalError("All parts of the data need texts, or features of one width.")
    named: dict[str, Slot] = {}
    for slot in (slot for table in tables for slot in table.slots):
        named.setdefault(slot_key(slot), slot)
    slots: Sequence[Slot] = sorted(named.values(), key=lambda slot: slot.name != LABEL)
    for table in tables:
        slots = regroup_classes(table, slots).slots
    parts = [
        dataclasses.replace(regroup_classes(table, slots), _queued=table.is_queued.tolist())
        for table in tables
    ]
    for part in parts:
        _refuse_ticks_alone(part)
    if any(part._predicted for part in parts):
        parts = [dataclasses.replace(t, _predicted=t._predicted or [None] * len(t)) for t in parts]
    joined: dict[str, Any] = {}
    for name in (*BY_ITEM, "votes", "exact"):
        columns = [getattr(part, name) for part in parts]
        if isinstance(columns[0], np.ndarray):
            joined[name] = np.concatenate(columns)
        elif columns[0] is not None:
            joined[name] = [value for column in columns for value in column]
    notes = tuple(note for table in tables for note in table.notes)
    first = next((t for t in tables if has_label(t.slots)), tables[0])
    label_type = checked_label_type(first._label_type, slots)
    table = dataclasses.replace(parts[0], notes=notes, _label_type=label_type, **joined)
    relabels = [part._relabels for part in tables for _ in part.ids]
    return _with_reviews_added(dataclasses.replace(table, _relabels=False), relabels)


def _refuse_ticks_alone(table: VoteTable) -> None:
    """Refuses a queue of sets of labels whose blanks may mean no, since they count as not asked."""
    members = [index for index, slot in enumerate(table.slots) if slot.in_set]
    votes = table.votes[table.is_queued][:, members]
    answered = votes.any(-1)
    noes = (votes[:, i, table.slots[s].classes.index("no")] for i, s in enumerate(members))
    if (answered.any(-1) & ~answered.all(-1)).any() and not any(map(np.any, noes)):
        raise CredalError(
            "The queue's answers are all 'yes', and a blank means that the label was not checked, "
            "so the model would learn that labels always apply. Type 'no' where one does not."
        )


def _with_reviews_added(table: VoteTable, relabels: Sequence[bool]) -> VoteTable:
    """Gives a queued row's votes to any earlier training row with the same text.

    A row that `relabels` replaces a single vote, with which it would otherwise tie.
    """
    if not (queued := table.is_queued).any():
        return table
    first: dict[bytes, int] = {}
    votes, kept = table.votes.copy(), np.ones(len(table), bool)
    annotators = list(table.annotators)
    for row, (content, split) in enumerate(zip(table.contents, table.splits, strict=True)):
        earlier = first.setdefault(identity(content), row) if split in ("", "train") else row
        # Votes cannot be added to given probabilities.
        if queued[row] and earlier < row and not table.exact[[earlier, row]].any():
            replaced = (votes[earlier].sum(-1) == 1) & votes[row].any(-1)
            replaced &= relabels[row] and not queued[earlier]
            votes[earlier] = votes[earlier] * ~replaced[:, None] + votes[row]
            queued[earlier] |= votes[row].any()
            before, added = annotators[earlier], annotators[row]
            gone = {column_key(table.slots[index].name) for index in np.flatnonzero(replaced)}
            before = {slot: cast for slot, cast in before.items() if column_key(slot) not in gone}
            annotators[earlier] = {
                slot: {**before.get(slot, {}), **added.get(slot, {})} for slot in (*before, *added)
            }
            kept[row] = False
    table = dataclasses.replace(table, votes=votes, annotators=annotators, _queued=queued.tolist())
    return table.take(kept)
