"""Writes a work queue as a file to label, and reads that file back."""

import dataclasses
import json
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from xml.etree import ElementTree

from credal_jax._runtime.atomic import check_output, replacing
from credal_jax.data.columns import matching
from credal_jax.data.formats import read_file
from credal_jax.data.names import column_key, is_blank, listed
from credal_jax.data.options import NONE, ReadOptions
from credal_jax.data.prediction_files import Row, check_suffix, unguarded_columns, write_rows
from credal_jax.data.raw import RawTable
from credal_jax.data.table import LABEL, Slot
from credal_jax.data.tools import FLAT_LABEL_STUDIO
from credal_jax.errors import CredalError, printable

# The column that marks a queue.
QUEUED = "queued_for"
# What a queue may be for. The answers to a random sample, unlike the others, can calibrate.
RELABEL, SAMPLE = "relabel", "sample"
# The column that groups a queue's items, and the file beside the queue that labels each group.
TOPIC, TOPICS_FILE = "topic", "topics.csv"
SUFFIXES = (".csv", ".json", ".jsonl", ".parquet")

# What the model said. None of it may be read back as a vote.
_ADVICE = (
    *("rank", "reason", "doubt_about", "doubt_between", "predicted", "epistemic", "aleatoric"),
    *("votes_so_far", "consensus", "p_wrong", "similar", "similar_votes", "similar_texts"),
)

# These keep Label Studio from finding its own syntax in a name. The joiner is invisible.
_AT, _JOINER = "\N{FULLWIDTH COMMERCIAL AT}", "\N{WORD JOINER}"


def check_queue_target(path: str | os.PathLike[str], overwrite: bool) -> None:
    """Refuses to replace an earlier queue, which may have been filled in since."""
    check_suffix(path, SUFFIXES)
    check_output(path, overwrite)


def write_queue(rows: Sequence[Row], slots: Sequence[Slot], path: str | os.PathLike[str]) -> None:
    """Writes tasks for Label Studio to `.json`, and else rows with an empty column per slot."""
    if check_suffix(path, SUFFIXES) == ".json":
        with replacing(Path(path).expanduser()) as draft:
            draft.write_text(json.dumps(_tasks(rows), indent=1), encoding="utf-8")
        return
    write_rows(with_blanks(rows, slots), path)


def with_blanks(rows: Iterable[Row], slots: Sequence[Slot]) -> list[Row]:
    """Adds an empty field for each slot, right after what a person reads."""
    blanks: dict[str, object] = {LABEL: None} if slots[0].name == LABEL else {}
    if concepts := {slot.name: None for slot in slots if slot.name != LABEL}:
        blanks["concepts"] = concepts
    first = ("id", "text", "text_pair")
    return [{**{k: row[k] for k in first if k in row}, **blanks, **row} for row in rows]


def _tasks(rows: Sequence[Row]) -> list[Row]:
    """Gives each task every field that the interface shows, or Label Studio refuses the file."""
    second = {"text_pair": ""} if any("text_pair" in row for row in rows) else {}
    return [{"data": {"text": f"Item {row['id']}", **second, **row}} for row in rows]


def label_config(slots: Sequence[Slot], pairs: bool) -> str:
    """Returns Label Studio's labelling interface for a queue."""
    view = ElementTree.Element("View")
    for field in ("text", "text_pair", "reason") if pairs else ("text", "reason"):
        ElementTree.SubElement(view, "Text", name=f"shown_{field}", value=f"${field}")
    for slot in slots:
        ElementTree.SubElement(view, "Header", value=_literal(slot.name))
        question = question_name(slot.name)
        choices = ElementTree.SubElement(view, "Choices", name=question, toName="shown_text")
        for name in slot.classes:
            choice = ElementTree.SubElement(choices, "Choice", value=_literal(name))
            if _literal(name) != printable(name):
                choice.set("alias", printable(name))  # It is exported in place of the value.
    ElementTree.indent(view)
    return ElementTree.tostring(view, encoding="unicode") + "\n"


def question_name(name: str) -> str:
    """Spells a name for Label Studio, which cuts it at an @ and refuses numbers and booleans."""
    if re.fullmatch(r"true|false|[-+]?\.?\d[-+\d._e]*", name, re.IGNORECASE):
        return name + _JOINER
    return printable(name).replace("@", _AT)


def _literal(words: str) -> str:
    """Keeps Label Studio from taking the `$5` in "under $5" for a field of the task."""
    return re.sub(r"\$(?=[\w\[\].{}])", f"${_JOINER}", printable(words))


def is_queue(table: RawTable) -> bool:
    if f"data.{QUEUED}" in table.columns:
        raise CredalError(
            f"{table.name} holds tasks with no annotations. Label them in Label Studio, and give "
            "its JSON export."
        )
    if QUEUED in table.columns and table.tool == FLAT_LABEL_STUDIO:
        raise CredalError(
            f"{table.name} is a flat export of a queue, which does not say which columns are "
            "answers. Export it from Label Studio as JSON, not as CSV or JSON-MIN."
        )
    return QUEUED in table.columns


def with_topic_labels(table: RawTable, options: ReadOptions) -> RawTable:
    """Gives each row that has no label the one that was typed beside its topic."""
    if not any(re.fullmatch(r"topic-\d+", str(cell)) for cell in table.columns.get(TOPIC, ())):
        return table
    rows = list(zip(table.columns.get(LABEL, ()), table.columns[TOPIC], strict=False))
    path = Path(table.name.rsplit(" [", 1)[0] if table.delimiter == "" else table.name)
    if not (path.is_file() and (file := path.with_name(TOPICS_FILE)).is_file()):
        if n_waiting := sum(is_blank(own) and not is_blank(topic) for own, topic in rows):
            raise CredalError(
                f"{table.name}: {n_waiting} rows take their labels from {TOPICS_FILE}, which is "
                "not beside it. Give the path of a file in the same folder as that one, or delete "
                f"the column {TOPIC!r} to use only the rows' own labels."
            )
        return table
    (topics,) = read_file(file, str(file), ReadOptions(encoding=options.encoding))
    if not {TOPIC, LABEL} <= topics.columns.keys():
        raise CredalError(f"{file} must keep its columns {TOPIC!r} and {LABEL!r}.")
    labels = dict(zip(topics.columns[TOPIC], topics.columns[LABEL], strict=True))
    if unknown := set(table.filled(TOPIC)) - labels.keys():
        raise CredalError(
            f"{table.name} has the topic {listed(sorted(unknown), 3)}, and {file} does not. Leave "
            f"the topics' names as they are, and type each one's class under {LABEL!r}."
        )
    if rows:
        table.columns[LABEL] = [labels.get(x, own) if is_blank(own) else own for own, x in rows]
    elif topics.filled(LABEL):
        raise CredalError(f"{file}: this model has no label. Answer in {table.name} itself.")
    return table


def without_advice(table: RawTable) -> RawTable:
    """Drops the model's advice, and the apostrophes that kept a spreadsheet from running a text."""
    columns = {
        name: cells
        for name, cells in unguarded_columns(table).items()
        if name in table.answers or not (name in (*_ADVICE, QUEUED) or name.startswith("meta."))
    }
    if table.answers and "features" in columns:
        columns.pop("text", None)  # It only named the item for the annotator.
    answers = {x: x.replace(_AT, "@").removesuffix(_JOINER) for x in table.answers}
    columns = {answers.get(name, name): cells for name, cells in columns.items()}
    return dataclasses.replace(table, columns=columns, answers=tuple(answers.values()))


def queue_options(table: RawTable, given: ReadOptions) -> ReadOptions:
    """Returns a queue's options. It has our own columns, so most given ones are for other files.

    A question that was added in a tool may be named as their label is, or take several choices.
    """
    sets = tuple(
        name
        for entry in given.multi_label
        for name in matching(table, entry)
        if name in table.answers or not (table.answers or name.startswith("concepts."))
    )
    label = tuple(
        name
        for name in table.answers or table.columns
        if re.fullmatch(r"label(_?\d+|\.\d+)?", column_key(name))
        or (table.answers and name in given.label)
    )
    return ReadOptions(
        label=label or (NONE,),
        concepts=tuple(name for name in table.answers if name not in label),
        multi_label=sets,
        separator=None if table.answers else ";",
    )
