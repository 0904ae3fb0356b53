"""Reads a source as a vote table: cells, roles, items, the long table, and then counts."""

import collections
import contextlib
import dataclasses
import gc
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from credal_jax.data.cells import Cell
from credal_jax.data.classes import MISSING, Declared, by_slot, declare_classes
from credal_jax.data.columns import unnest, with_samples
from credal_jax.data.items import ItemCollector, tidy_rows
from credal_jax.data.joining import join_tables
from credal_jax.data.long_table import LongTable, count_votes, name_file_annotators
from credal_jax.data.names import class_key, column_key, flag, is_blank, listed, quoted
from credal_jax.data.options import Classes, ReadOptions, Request
from credal_jax.data.queue_files import (
    QUEUED,
    RELABEL,
    SAMPLE,
    is_queue,
    queue_options,
    with_topic_labels,
    without_advice,
)
from credal_jax.data.raw import RawTable
from credal_jax.data.roles import Files, Roles, decide_roles, resolved_options, unused_columns
from credal_jax.data.sources import read_raw
from credal_jax.data.table import LABEL, VoteTable, checked_label_type, content_digest
from credal_jax.data.tools import from_tool, imported_votes
from credal_jax.errors import CredalError, warn


def read_votes(
    source: Any, *, classes: Classes | Mapping[str, Classes] | None = None, **columns: Any
) -> VoteTable:
    """Reads annotators' votes from files or from data in memory.

    Each column's role follows from its name, and a sole remaining column is the label. Print the
    result to see how it was read, and which columns were not used.

    Args:
      source: A path or a list of them, a folder, an open file, a hub id, a data frame (pandas,
        polars or any other that narwhals knows), an Arrow table, a `datasets.Dataset`, a list of
        dicts, a dict of arrays such as `{"features": X, "label": y}`, or a mapping from splits to
        any of these.
      classes: For each slot, its classes in order, or a mapping from each label in the file to
        its class (None drops those votes). A plain list is for the label.
      **columns: For columns with other names. `text`, `text_pair`, `id`, `group`,
        `split_column`, `annotator`, `vote_count` and `slot_column` each name a column. `label`,
        `concepts`, `counts`, `shares`, `multi_label`, `features`, `predicted`, `machine_label` and
        `meta` name one or several, or a pattern such as `"label_*"`. `separator`, `sheet`,
        `delimiter` and `encoding` describe the file. They are the flags of `credal-jax inspect`.

    Returns:
      A `VoteTable`, whose `votes` has the shape (items, slots, classes).

    Raises:
      CredalError: If the data is damaged, or a column's role is unclear.

    Examples:
      >>> table = read_votes([{"text": "Fine.", "label": ["good", "bad", "good"]}])
      >>> table.slots[0].classes, table.votes.tolist()
      (('bad', 'good'), [[[1.0, 2.0]]])
    """
    return checked(read_table(source, Request(ReadOptions.of(**columns)), classes))


@contextlib.contextmanager
def _without_full_collections() -> Iterator[None]:
    """Puts off the garbage collections that would walk millions of cells, and find nothing."""
    before = gc.get_threshold()
    gc.set_threshold(before[0], 2**30)
    try:
        yield
    finally:
        gc.set_threshold(*before)


@_without_full_collections()
def read_table(
    source: Any, request: Request, classes: Declared | None = None, title: str = ""
) -> VoteTable:
    """Reads a vote table. Work queues are read apart, and then joined to the other files.

    `source` and `classes` are as for `read_votes`, and `title` names the source in messages.
    """
    if request.given.machine_label or request.remembered.machine_label:
        request = dataclasses.replace(request, partly_labelled=True)
    raw = (dataclasses.replace(t, name=title or t.name) for t in read_raw(source, request.given))
    tables = [prepared(table, request) for table in raw]
    parts = [_read_queue(table, request, classes) for table in tables if is_queue(table)]
    if others := [table for table in tables if not is_queue(table)]:
        parts.insert(0, _vote_table(others, request, classes))
    if classes:
        parts[0] = declare_classes(parts[0], classes)
    return join_tables(parts)


def prepared(table: RawTable, request: Request) -> RawTable:
    """Converts a tool's export, and opens nested objects."""
    if not len(table) or not len(table := from_tool(table)):
        raise CredalError(f"{table.name} has no rows of data.")
    unnest(table, request.given, request.remembered)
    return table


def _vote_table(tables: list[RawTable], request: Request, classes: Declared | None) -> VoteTable:
    """Reads the votes of raw tables, which share their columns' roles and their items."""
    files = decide_roles(tables, request)

    # Gather the rows into items.
    items = ItemCollector(skip_other_splits=request.votes)
    for table, roles in files if request.votes else ():
        tidy_rows(table, roles)
    indices = [items.add_table(table, roles) for table, roles in files]
    if not items.items:
        raise CredalError(f"No rows are left: {items.warnings()[0]}")

    # List every vote.
    name_file_annotators(files, indices)
    long = LongTable()
    n_answers = [long.add_table(*file, rows) for file, rows in zip(files, indices, strict=True)]
    for (table, _), rows, count in zip(files, indices, n_answers, strict=True):
        is_trained_on = (row >= 0 and items.items[row].split != "test" for row in rows)
        if any(n_answers) and not (count or request.partly_labelled) and any(is_trained_on):
            raise CredalError(
                f"{table.name} gives no votes, though other files do. Name its label with --label, "
                f"or leave it out. It has {with_samples(table, table.columns)}."
            )

    # Count them, and say how the files were read.
    declared = list(by_slot(classes, [x.name for x in long.slots.values()])) if classes else []
    result, about_spelling = count_votes(items.items, long, declared)
    for table, roles in files:
        table.warnings += imported_votes(table, [x for slot in roles.slots for x in slot.columns])
        table.warnings += _repeated_inputs(table, roles, result)
    warnings = [*long.warnings(), *items.warnings(), *about_spelling]
    for message in [f"{table.name}: {x}" for table, _ in files for x in table.warnings] + warnings:
        warn(message)
    notes = [line for table, roles in files for line in _described(table, roles)]
    return dataclasses.replace(
        result,
        options=resolved_options(request.given, files),
        notes=(*notes, *long.notes(), *warnings),
        _label_type=checked_label_type(_label_type(files), result.slots),
    )


def _read_queue(queue: RawTable, request: Request, classes: Declared | None) -> VoteTable:
    """Reads a work queue by its own columns, and marks the items whose answers cannot calibrate."""
    purposes, given, votes = queue.columns[QUEUED], request.given, request.votes
    queue = without_advice(with_topic_labels(queue, given) if votes else queue)
    own = Request(queue_options(queue, given), votes=votes, keep=request.keep)
    table = _vote_table([queue], own, classes)
    answered = f"  {table.annotated.any(-1).sum()} of its {len(table)} items have answers"
    is_biased = votes and any(purpose != SAMPLE for purpose in purposes)
    return dataclasses.replace(
        table,
        notes=(*table.notes, answered) if votes else table.notes,
        options=given,
        _queued=[is_biased] * len(table),
        _relabels=RELABEL in purposes,
    )


def _repeated_inputs(table: RawTable, roles: Roles, result: VoteTable) -> Iterator[str]:
    """Warns if many rows have the same text or prediction, and so may be votes on one item."""
    inputs = list(filter(None, (roles.text, roles.text_pair))) or list(roles.predicted)
    if not (inputs and roles.slots) or roles.options.id or roles.group:
        return
    if result.shows_ambiguity.any():
        return
    rows = list(map(str, zip(*(table.columns[name] for name in inputs), strict=True)))
    if (n_distinct := len(set(rows))) >= 0.8 * min(len(rows), len(result)):
        return

    def is_their_id(column: str) -> bool:
        cells = list(map(str, table.columns[column]))
        return len(set(zip(cells, rows, strict=True))) == len(set(cells)) == n_distinct

    # Any other column may be what tells such rows apart, unless it is an id for each text.
    others = unused_columns(table, roles)
    ids = [name for name in others if column_key(name).endswith("id") and is_their_id(name)]
    if roles.text and not (others or roles.text_pair):
        ids = [roles.text]
    n_repeats, said = len(rows) - n_distinct, "text" if roles.text else "prediction"
    fact = f"{n_repeats} rows repeat an earlier {said}, and were read as items of their own."
    if ids:
        yield f"{fact} If they are votes on one item, pass {flag('id', ids[0])}."
    elif roles.text:
        yield f"{fact} The columns are {with_samples(table, table.columns)}."


def _described(table: RawTable, roles: Roles) -> list[str]:
    """Returns the lines that say how one raw table was read."""
    voters = [name for slot in roles.slots for name in slot.voters if name]
    found = roles.by_role() | ({"annotator": list(dict.fromkeys(voters))} if voters else {})
    parts = [f"{role.removesuffix('_column')} from {listed(x, 4)}" for role, x in found.items()]
    unused = unused_columns(table, roles)
    lines = [
        table.tool and f"read as an export of {table.tool}",
        "; ".join(parts),
        *map(str, roles.slots),
        table.annotator and roles.slots and f"its votes are those of {table.annotator!r}",
        table.split and f"rows that name no split are {table.split}",
        unused and f"not used: {listed(unused)} (see --concepts and --meta)",
        *table.notes,
        *table.warnings,
    ]
    n_rows = len(set(table.row_numbers)) if table.tool else len(table)  # A task may give several.
    return [f"{table.name}: {n_rows} rows", *(f"  {line}" for line in lines if line)]


def _label_type(files: Files) -> str:
    """Returns the name of the Python type that the label's values had.

    CSV cells and the names of counts have no type, and are taken for integers if they can be.
    """

    def types(cell: Cell) -> set[type]:
        if isinstance(cell, list | np.ndarray):
            return set().union(*map(types, cell if isinstance(cell, list) else cell.tolist()))
        if isinstance(cell, dict):  # Numbers in a mapping are counts.
            return {type(value) for value in cell.values()} & {str, bool}
        is_no_label = type(cell) is str and (class_key(cell) in MISSING or re.search("[,;|]", cell))
        return set() if is_blank(cell) or is_no_label else {type(cell)}

    labels = [(t, x) for t, roles in files for x in roles.slots if x.slot == LABEL]
    typed = [(t, x.columns) for t, x in labels if x.form == "votes" and not t.delimiter]
    found = types([table.filled(name, 1000) for table, names in typed for name in names])
    if found == {bool}:
        return "bool"
    return "str" if str in found else "float" if float in found else "int"


def checked(table: VoteTable) -> VoteTable:
    """Warns of nearly empty classes, and of texts or groups that are in two splits."""
    for index, slot in enumerate(table.slots):
        counts = np.count_nonzero(table.votes[:, index], axis=0)[: len(slot.classes)]
        few = max(2, min(0.002 * counts.sum(), 20))
        rare = {name: n for name, n in zip(slot.classes, counts, strict=True) if 0 < n <= few}
        if rare and counts.max() >= 10 * min(rare.values()):
            shown = [f"{quoted(name)} on {count}" for name, count in rare.items()][:8]
            warn(
                f"{slot.name} has nearly empty classes: {', '.join(shown)} of {len(table)} items. "
                "Mend them in the file, or merge or drop them with --classes."
            )
    if len(set(table.splits)) < 2 or not any(table.texts or [True]):
        return table
    digests = [content_digest(content) for content in table.contents]
    named = [g if g != digest else "" for g, digest in zip(table.groups, digests, strict=True)]
    for what, keys in (("texts", digests), ("groups", named)):
        by_split = collections.defaultdict(set)
        for key, split in zip(keys, table.splits, strict=True):
            by_split[split or "train"].add(key)
        for held_out in ("validation", "test"):
            if shared := by_split["train"] & by_split[held_out] - {""}:
                ids = [i for i, key in zip(table.ids, keys, strict=True) if key in shared]
                warn(
                    f"{len(shared)} {what} are in both train and {held_out} (ids {listed(ids, 4)})."
                    f" That flatters figures on {held_out}, so keep each in one split."
                )
    return table
