"""A work queue as a file to label, and that file on its way back in."""

import dataclasses
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from credal_jax._atomic import replacing
from credal_jax.data.columns import matching
from credal_jax.data.formats.sheet import Sheet
from credal_jax.data.names import column_key
from credal_jax.data.options import ReadOptions
from credal_jax.data.prediction_files import check_suffix, unguarded, write_rows
from credal_jax.data.table import LABEL, Slot
from credal_jax.data.vocabulary import QUEUED

SUFFIXES = (".csv", ".json", ".jsonl", ".parquet")

# What the model said. None of it may be read back as a vote.
_ADVICE = ("rank", "reason", "doubt_about", "doubt_between", "predicted", "epistemic", "aleatoric")


def write_queue(
    rows: Sequence[Mapping[str, Any]], slots: Sequence[Slot], path: str | os.PathLike[str]
) -> None:
    """`.json` holds tasks for Label Studio. The others have an empty column for each slot."""
    if check_suffix(path, SUFFIXES) == ".json":
        with replacing(Path(path).expanduser()) as draft:
            draft.write_text(
                json.dumps([{"data": row} for row in rows], indent=1), encoding="utf-8"
            )
        return
    blanks: dict[str, Any] = {LABEL: None} if slots[0].name == LABEL else {}
    if concepts := {slot.name: None for slot in slots if slot.name != LABEL}:
        blanks["concepts"] = concepts
    first = ("id", "text", "text_pair")
    write_rows(({**{k: r[k] for k in first if k in r}, **blanks, **r} for r in rows), path)


def label_config(slots: Sequence[Slot], pairs: bool) -> str:
    """Label Studio's labelling interface for a queue."""
    view = ElementTree.Element("View")
    for field in ("text", *["text_pair"] * pairs, "reason"):
        ElementTree.SubElement(view, "Text", name=f"shown_{field}", value=f"${field}")
    for slot in slots:
        ElementTree.SubElement(view, "Header", value=slot.name)
        choices = ElementTree.SubElement(view, "Choices", name=slot.name, toName="shown_text")
        for name in slot.classes:
            ElementTree.SubElement(choices, "Choice", value=name)
    ElementTree.indent(view)
    return ElementTree.tostring(view, encoding="unicode") + "\n"


def is_queue(sheet: Sheet) -> bool:
    return bool(matching(sheet, QUEUED))


def strip_advice(sheet: Sheet) -> None:
    """Also takes off the apostrophes that kept a spreadsheet from running a text."""
    sheet.columns = {
        name: [unguarded(cell) for cell in cells]
        for name, cells in sheet.columns.items()
        if name not in _ADVICE or name in sheet.questions
    }


def with_queue_slots(sheet: Sheet, options: ReadOptions) -> ReadOptions:
    """In a tool's export of a queue, every question beside the label is a concept."""
    if options.concepts or len(sheet.questions) < 2:
        return options
    label = {LABEL, *map(column_key, options.label)}
    others = tuple(name for name in sheet.questions if column_key(name) not in label)
    return dataclasses.replace(options, concepts=others)
