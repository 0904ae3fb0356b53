"""Turns a person's corrections, given by name or in a file, into class indices."""

import collections
import os
from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Int

from credal_jax.data.cells import label_of
from credal_jax.data.names import as_text, class_key, column_key, is_blank, listed, quoted
from credal_jax.data.prediction_files import read_rows
from credal_jax.data.table import LABEL, Slot
from credal_jax.errors import CredalError, warn

Indices = Int[np.ndarray, "items slots"]


def correction_indices(given: object, ids: Sequence[str], slots: Sequence[Slot]) -> Indices:
    """Returns each item's class for each slot, or -1.

    `given` maps a concept to one class or to one for each item, or is a file of rows with an `id`.
    """
    if not (places := {column_key(s.name): i for i, s in enumerate(slots) if s.name != LABEL}):
        raise CredalError("This model has no concepts, so there is none to correct.")
    indices = np.full((len(ids), len(slots)), -1)
    if isinstance(given, str | os.PathLike):
        _from_file(given, ids, slots, places, indices)
        return indices
    if not isinstance(given, Mapping):
        raise CredalError(
            f"Corrections are a mapping from concepts, or a file; got {quoted(given)}."
        )
    for name, value in given.items():
        if (place := places.get(column_key(str(name)))) is None:
            concepts = listed(slots[i].name for i in places.values())
            raise CredalError(f"There is no concept {name!r}. Choose from {concepts}.")
        values = list(value) if np.ndim(value) else [value] * len(ids)
        if len(values) != len(ids):
            raise CredalError(f"{name} has {len(values)} corrections for {len(ids)} items.")
        indices[:, place] = [_index(slots[place], one) for one in values]
    return indices


def _from_file(
    path: str | os.PathLike[str],
    ids: Sequence[str],
    slots: Sequence[Slot],
    places: Mapping[str, int],
    indices: Indices,
) -> None:
    items, columns = collections.defaultdict(list), set[str]()
    for position, name in enumerate(ids):
        items[name].append(position)
    for number, row in enumerate(read_rows(path), 1):
        nested = row["concepts"] if isinstance(row.get("concepts"), Mapping) else {}
        cells = {column_key(k).removeprefix("concepts."): x for k, x in {**row, **nested}.items()}
        columns |= cells.keys()
        try:
            if (name := as_text(cells.get("id")).strip()) not in items:
                raise CredalError(f"no item has the id {name!r}. Each row needs its item's id.")
            for key in cells.keys() & places.keys():
                if not is_blank(cells[key]):
                    indices[items[name], places[key]] = _index(slots[places[key]], cells[key])
        except CredalError as error:
            raise CredalError(f"{path}, row {number}: {error}") from None
    concepts = listed(slots[i].name for i in places.values())
    if not columns & places.keys():
        raise CredalError(f"{path} has no column for a concept. The concepts are {concepts}.")
    if unused := sorted(columns - places.keys() - {"id", "text", "concepts"}):
        warn(f"{path}: the columns {listed(unused)} were not used. The concepts are {concepts}.")


def _index(slot: Slot, value: object) -> int:
    if is_blank(value):
        return -1
    if isinstance(value, Mapping | list | tuple):
        raise CredalError(f"A correction of {slot.name} is one class; got {quoted(value)}.")
    known = {class_key(raw): name for raw, name in slot.mapping if name is not None}
    known |= {class_key(name): name for name in slot.classes}
    if (name := known.get(class_key(label_of(value)))) is None:
        raise CredalError(
            f"{slot.name} has no class {quoted(value)}. Choose from {listed(slot.classes)}."
        )
    return slot.classes.index(name)
