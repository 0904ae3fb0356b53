"""Reads the labels that a machine gave, which are kept apart from people's votes."""

import dataclasses
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Float

from credal_jax.data.cells import number_or_nan
from credal_jax.data.columns import matching
from credal_jax.data.names import column_key, is_blank, listed
from credal_jax.data.options import NONE, ReadOptions, Request
from credal_jax.data.raw import RawTable
from credal_jax.data.read import read_table
from credal_jax.data.table import LABEL, VoteTable, has_label, regroup_classes
from credal_jax.errors import CredalError, CredalWarning, warn


def with_machine_labels(table: VoteTable, options: ReadOptions | None = None) -> VoteTable:
    """Resolves the columns of `machine_label`, which the reader has put into each item's `meta`.

    A slot that only the machine has answered is added, with no votes.
    """
    entries = (options and options.machine_label) or table.options.machine_label
    if not entries:
        return table
    machine = _read(table, entries)
    own = {column_key(slot.name) for slot in table.slots}
    new = [slot for slot in machine.slots if column_key(slot.name) not in own]
    table = regroup_classes(table, sorted([*table.slots, *new], key=lambda x: x.name != LABEL))
    machine = regroup_classes(machine, table.slots)
    labels: list[dict[str, Any]] = [{} for _ in table.ids]
    for index, (slot, found) in enumerate(zip(table.slots, machine.slots, strict=True)):
        shares, others = np.split(machine.votes[:, index], [len(slot.classes)], -1)
        if others.any():
            fault = (
                f"The machine says {listed(found.classes[len(slot.classes) :], 5)} of "
                f"{others.any(-1).sum():,} items, and people's classes of {slot.name} are "
                f"{listed(slot.classes)}."
            )
            if not shares.any():
                raise CredalError(f"{fault} Use the same names, or map them with --classes.")
            warn(f"{fault} Those answers are not used.")
        for row in np.flatnonzero(shares.any(-1)).tolist():
            pairs = zip(slot.classes, shares[row].tolist(), strict=True)
            labels[row][slot.name] = {name: share for name, share in pairs if share}
    options = dataclasses.replace(table.options, machine_label=entries)
    return dataclasses.replace(table, _machine=labels, options=options)


def machine_votes(table: VoteTable) -> Float[np.ndarray, "items slots classes"]:
    """Returns the machine's shares under the table's slots; 0 where it gave no answer."""
    votes = np.zeros_like(table.votes)
    for row, labels in enumerate(table._machine or ()):
        for index, slot in enumerate(table.slots):
            if shares := labels.get(slot.name):
                votes[row, index, : len(slot.classes)] = [shares.get(x, 0) for x in slot.classes]
    return votes / np.maximum(votes.sum(-1, keepdims=True), 1e-9)


def _read(table: VoteTable, entries: tuple[str, ...]) -> VoteTable:
    """Reads the machine's cells as a file of votes would be read, with a row for each item."""
    meta = [x if isinstance(x, Mapping) else {} for x in table.meta]
    names = dict.fromkeys(name for cells in meta for name in cells)
    columns: dict[str, list[Any]] = {"id": list(range(len(table))), "text": ["x"] * len(table)}
    slots: dict[str, list[str]] = {}
    for entry in entries:
        slot, _, pattern = entry.rpartition("=")
        if not (found := matching(RawTable("", (), {x: [] for x in names}), pattern)):
            raise CredalError(
                f"The data has no column {pattern!r} of a machine's labels. If it was read before, "
                f"read it with machine_label={entry!r}."
            )
        columns |= {name: [cells.get(name) for cells in meta] for name in found}
        slots.setdefault(slot or LABEL, []).extend(found)
    label = tuple(slots.pop(LABEL, ()))
    cells = [x for name in label for x in columns[name] if not is_blank(x)]
    numbers = np.array(list(map(number_or_nan, cells)))
    role = "label"
    if not has_label(table.slots) and any(slot.in_set for slot in table.slots):
        role = "multi_label"
    elif label[1:] or any(isinstance(x, Mapping) for x in cells):
        role = "shares"
    elif (numbers % 1).any() and (numbers <= 1).all():
        raise CredalError(
            f"{label[0]!r} holds probabilities, and does not say of which class. Give a column for "
            "each class, or a mapping from each class to its probability."
        )
    roles: Any = {"label": (NONE,)} | ({role: label} if label else {})
    roles["concepts"] = tuple(f"{slot}={name}" for slot, names in slots.items() for name in names)
    options = ReadOptions(id="id", text="text", separator=table.options.separator, **roles)
    with warnings.catch_warnings(action="ignore", category=CredalWarning):
        return read_table(columns, Request(options), title="the machine's labels")
