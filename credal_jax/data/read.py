"""`read_votes`: sheets, then columns, then items, then counts."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from credal_jax.data.cells import unpacked
from credal_jax.data.checks import cautions
from credal_jax.data.columns import Roles, find_roles, is_inside, matching
from credal_jax.data.counting import count_votes, declare_classes
from credal_jax.data.formats.sheet import Sheet, unnest
from credal_jax.data.formats.sources import read_sheets
from credal_jax.data.items import Gatherer
from credal_jax.data.layout import Question, family, find_questions
from credal_jax.data.names import listed
from credal_jax.data.options import Classes, ReadOptions
from credal_jax.data.table import LABEL, VoteTable
from credal_jax.data.tools import from_tool
from credal_jax.errors import CredalError, warn


def read_votes(
    source: Any, *, classes: Classes | Mapping[str, Classes] | None = None, **columns: Any
) -> VoteTable:
    """Reads annotators' votes. Print the result to see how they were understood.

    Args:
      source: A path or a list of them, a folder, a hub id, a pandas DataFrame, a
        `datasets.Dataset`, a list of dicts, or a mapping from splits to any of these.
      classes: For each slot, its classes in order, or a mapping from each label in the file to
        its class (None drops those votes). A plain list is for the label.
      **columns: Where detection is not enough, the options in `docs/data.md`, such as `text=`,
        `label=` and `concepts=`.

    >>> table = read_votes([{"text": "Fine.", "label": ["good", "bad", "good"]}])
    >>> table.slots[0].classes, table.votes.tolist()
    (('bad', 'good'), [[[1.0, 2.0]]])
    """
    table = read_table(source, ReadOptions.of(**columns), classes=classes)
    for caution in cautions(table):
        warn(caution)
    return table


def read_table(
    source: Any,
    options: ReadOptions,
    *,
    classes: Classes | Mapping[str, Classes] | None = None,
    remembered: ReadOptions | None = None,
    votes: bool = True,
    title: str | None = None,
) -> VoteTable:
    """`remembered` options apply where their columns exist. `votes=False` reads the items alone."""
    sheets = read_sheets(source, options)
    gatherer, notes = Gatherer(votes=votes), []
    for raw in sheets:
        raw.name = title or raw.name
        if not len(raw):
            raise CredalError(f"{raw.name} has no rows of data.")
        for name in matching(raw, "concepts"):  # A table saved as CSV holds them as text.
            raw.columns[name] = [unpacked(cell) for cell in raw.columns[name]]
        sheet = from_tool(raw)
        unnest(sheet)
        chosen = _fill_in(sheet, _fill_in(sheet, options, remembered), sheet.hints)
        roles = find_roles(sheet, chosen)
        questions = find_questions(sheet, roles, chosen) if votes else []
        gatherer.add(sheet, roles, questions, chosen.separator)
        notes += [f"{sheet.name}: {len(raw)} rows", *_understood(sheet, roles, questions)]
    notes += gatherer.notes()
    if not gatherer.items:
        raise CredalError(f"No rows are left: {'; '.join(gatherer.notes())}. See --split_column.")
    table = count_votes(gatherer.items, gatherer.slots.values())
    if classes:
        table = declare_classes(table, _by_slot(classes, table))
    return dataclasses.replace(table, options=options, notes=tuple(notes))


def _by_slot(classes: Any, table: VoteTable) -> Mapping[str, Classes]:
    """A list, or a mapping that names no slot and maps to single names, is about the label."""
    if not isinstance(classes, Mapping):
        return {LABEL: classes}
    nested = all(isinstance(value, list | tuple | Mapping) for value in classes.values())
    names = {slot.name for slot in table.slots}
    return classes if nested or names & classes.keys() else {LABEL: classes}


def _fill_in(sheet: Sheet, options: ReadOptions, fallback: ReadOptions | None) -> ReadOptions:
    def exists(entry: str) -> bool:
        pattern = entry.rpartition("=")[2]
        return bool(matching(sheet, pattern) or family(sheet, pattern)) or entry == "none"

    found: dict[str, Any] = {}
    for name, value in fallback.given().items() if fallback else ():
        if name in ("label", "counts", "shares", "multi_label") and options.names_slots:
            continue
        if name in ("text", "features") and (options.text or options.features):
            continue
        if name == "concepts" and options.label and fallback is sheet.hints:
            continue
        if isinstance(value, tuple):
            found[name] = tuple(filter(exists, value))
        elif name == "separator" or exists(value):
            found[name] = value
    return ReadOptions(**found | options.given())


def _understood(sheet: Sheet, roles: Roles, questions: list[Question]) -> list[str]:
    used = roles.columns() | {column for question in questions for column in question.columns}
    unused = [
        name
        for name in sheet.columns
        if name not in used
        and not is_inside(name, sheet.columns)
        and not any(is_inside(column, [name]) for column in used)
    ]
    parts = [
        f"{role.removesuffix('_column')} from {listed([x] if isinstance(x, str) else x, 4)}"
        for role, x in vars(roles).items()
        if x
    ]
    lines = [*sheet.notes, "; ".join(parts), *map(str, questions)]
    if sheet.split:
        lines.append(f"rows that name no split are {sheet.split}")
    if unused:
        lines.append(f"not used: {listed(unused)} (see --concepts and --meta)")
    return [f"  {line}" for line in lines]
