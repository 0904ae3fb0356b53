"""Converts annotation tools' exports to one row per annotation, without the rejected work."""

import collections
import dataclasses
import re
from collections.abc import Callable, Iterator
from pathlib import PurePath

from credal_jax.data.cells import Cell, unpacked
from credal_jax.data.names import as_text, column_key, is_blank, listed
from credal_jax.data.raw import RawTable, table_of_records
from credal_jax.data.table import BINARY
from credal_jax.errors import CredalError

Record = dict[str, Cell]

FLAT_LABEL_STUDIO = "Label Studio (flat)"


@dataclasses.dataclass
class Annotation:
    """One annotator's answers to one item. `left_out` names the kind of work, if it is no vote."""

    item: Record
    annotator: Cell = None
    answers: Record = dataclasses.field(default_factory=dict)
    left_out: str = ""


def from_tool(table: RawTable) -> RawTable:
    """Converts the export of a known tool, and returns any other table as it is."""
    for convert in (_label_studio, _prodigy, _mturk, _argilla, _doccano, _crowdflower, _qualtrics):
        if (converted := convert(table)) is not None:
            return converted
    return table


def _of_annotations(
    table: RawTable,
    tool: str,
    annotations_of: Callable[[Record], Iterator[Annotation]],
    unanswered: str | None = None,
) -> RawTable:
    """Makes a row for each annotation. A question that one lacks gets the cell `unanswered`."""
    rows, questions, left_out = [], dict[str, Cell](), collections.Counter[str]()
    for row, number in enumerate(table.row_numbers):
        try:
            found = list(annotations_of({n: cells[row] for n, cells in table.columns.items()}))
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            cause = error if isinstance(error, CredalError) else f"unexpected form ({error!r})."
            raise CredalError(f"{table.locate(row)} of this {tool} export: {cause}") from None
        for annotation in found:
            if annotation.left_out:
                left_out[annotation.left_out] += 1
                annotation = Annotation(annotation.item)
            questions |= dict.fromkeys(annotation.answers, unanswered)
            rows.append((number, annotation))
    # An imported field may share a question's name, and is then not an annotator's vote.
    taken = {"annotator", *map(column_key, questions)}

    def record(annotation: Annotation) -> Record:
        item = {n: cell for n, cell in annotation.item.items() if column_key(n) not in taken}
        return {**item, "annotator": annotation.annotator, **questions, **annotation.answers}

    result = table_of_records(table.name, ((n, record(a)) for n, a in rows), table.unit)
    table.notes += [f"left out {count} {kind}" for kind, count in left_out.items()]
    table.columns, table.row_numbers = result.columns, result.row_numbers
    return dataclasses.replace(table, tool=tool, answers=tuple(questions))


def _label_studio(table: RawTable) -> RawTable | None:
    """The interface shows every question, so one with no result was asked and left empty."""
    names = table.columns.keys()
    if "data" in names and names & {"annotations", "completions", "predictions"}:
        cells = table.filled("annotations") if "annotations" in names else []
        found = [x for cell in cells if isinstance(cell, list) for x in cell]
        if not found or any(isinstance(x, dict) and "result" in x for x in found):
            return _of_annotations(table, "Label Studio", _task_annotations, "")
    if {"task", "result", "completed_by"} <= names:  # Cloud storage has a file per annotation.
        return _of_annotations(
            table, "Label Studio", lambda x: _task_annotations(x["task"] | {"annotations": [x]}), ""
        )
    if {"annotation_id", "annotator", "lead_time"} <= names:  # CSV, TSV and JSON-MIN
        columns = {name: list(map(_flat_answer, cells)) for name, cells in table.columns.items()}
        return dataclasses.replace(table, columns=columns, tool=FLAT_LABEL_STUDIO)
    return None


def _task_annotations(task: Record) -> Iterator[Annotation]:
    item = {"id": task.get("id"), "meta": task.get("meta") or None, **task["data"]}
    yield Annotation(item)
    for _ in task.get("predictions") or ():
        yield Annotation(item, left_out="model predictions")
    for record in task.get("annotations") or task.get("completions") or ():
        who = record.get("completed_by")
        found = Annotation(item, who.get("id", who.get("email")) if isinstance(who, dict) else who)
        if record.get("was_cancelled") or record.get("skipped"):
            found.left_out = "cancelled annotations"
        elif record.get("last_action") == "rejected":
            found.left_out = "rejected annotations"
        for result in record.get("result") or ():
            if (answer := _result_answer(result.get("value") or {})) is not None:
                found.answers[result["from_name"]] = answer
        yield found


def _result_answer(value: Record) -> Cell:
    """Returns the vote in one of Label Studio's results, or None if it is about a span."""
    if "start" in value:
        return None
    if not isinstance(chosen := value.get("choices", value.get("taxonomy")), list):
        return value.get("rating", chosen)
    return ["/".join(map(str, path)) if isinstance(path, list) else path for path in chosen]


def _flat_answer(cell: Cell) -> Cell:
    """Unwraps an answer in a flat export. JSON-MIN omits a key where CSV has an empty cell."""
    value = unpacked(cell)
    value = value[0] if isinstance(value, list) and len(value) == 1 else value
    found = _result_answer(value) if isinstance(value, dict) and len(value) == 1 else None
    return "" if cell is None else cell if found is None else found


def _prodigy(table: RawTable) -> RawTable | None:
    names = table.columns.keys()
    asks = "answer" in names and names & {"label", "accept", "spans", "_input_hash", "_task_hash"}
    if not asks or set(map(as_text, table.filled("answer"))) - {"accept", "reject", "ignore"}:
        return None
    configs = [cell for cell in table.columns.get("config", ()) if isinstance(cell, dict)]
    table = _of_annotations(table, "Prodigy", _prodigy_annotations)
    if "accept" not in table.answers:
        table.implied["concepts"] = table.answers
    elif any(config.get("choice_style") == "multiple" for config in configs):
        table.implied["multi_label"] = ("accept",)
    elif n_empty := table.columns["accept"].count([]):
        table.notes.append(f"{n_empty} tasks chose nothing, which counts only with --multi_label")
    return table


def _prodigy_annotations(task: Record) -> Iterator[Annotation]:
    own = ("label", "answer", "accept", "options", "spans", "tokens", "config", "score")
    item = {name: x for name, x in task.items() if name not in own and not name.startswith("_")}
    who, label = task.get("_annotator_id") or task.get("_session_id"), as_text(task.get("label"))
    # Beside a label for the whole text, a span only highlights what a pattern matched.
    is_span_view = re.match("ner|spans|pos|rel|dep", task.get("_view_id") or "")
    is_choice = task.get("accept") is not None
    if task.get("spans") and not (is_choice or task.get("options")) and (is_span_view or not label):
        raise CredalError("it marks spans. Only labels and choices for whole texts are read.")
    if task["answer"] in (None, "ignore"):
        yield Annotation(item, left_out="ignored tasks" if task["answer"] else "")
    elif is_choice:
        left_out = "rejected choice tasks" if task["answer"] == "reject" else ""
        yield Annotation(item, who, {"accept": task["accept"]}, left_out)
    elif label:
        yield Annotation(item, who, {label: BINARY[task["answer"] == "accept"]})
    else:
        raise CredalError("it has neither a `label` nor a list under `accept`.")


def _mturk(table: RawTable) -> RawTable | None:
    """Tells HITs apart by their inputs, so one that was posted again stays one item."""
    keys = set(map(column_key, table.columns))
    if not ({"hitid", "worker_id"} <= keys and any(key.startswith("answer.") for key in keys)):
        return None
    inputs = tuple(_fields(table.columns, "input."))
    table = _of_annotations(table, "MTurk", _assignment)
    table.item_columns = tuple(x for x in inputs if x in table.columns and x not in table.answers)
    return table


def _fields(row: Record, prefix: str) -> Record:
    return {n[len(prefix) :]: x for n, x in row.items() if n.casefold().startswith(prefix)}


def _assignment(row: Record) -> Iterator[Annotation]:
    item, answers = _fields(row, "input."), _fields(row, "answer.")
    # Crowd elements may put all their answers into one JSON cell.
    for form in unpacked(answers.pop("taskAnswers", None)) or ():
        for name, value in form.items():
            if not isinstance(value, dict):
                answers[name] = value
            elif value.keys() == {"on"}:
                answers[f"{name}.on"] = value["on"]
            else:
                chosen = [label for label, state in value.items() if state is True]
                answers[name] = value.get("label", value.get("labels", chosen))
    # The radio buttons of one question are `Good.on, Bad.on` or `mood.good, mood.bad`.
    questions = collections.defaultdict[str, dict[str, str]](dict)
    for name, state in answers.items():
        stem, _, last = name.rpartition(".")
        if stem and _word(state) in ("true", "false", ""):
            questions["answer" if last == "on" else stem][name] = stem if last == "on" else last
    for question, buttons in questions.items():
        if len(buttons) > 1:  # Each button stays a column, which a user may name as a concept.
            item |= {name: answers.pop(name) for name in buttons}
            answers[question] = [x for name, x in buttons.items() if _word(item[name]) == "true"]
    cell = {column_key(name): value for name, value in row.items()}
    rejected = _word(cell.get("assignment_status")) == "rejected" or _word(cell.get("reject"))
    yield Annotation(item, cell["worker_id"], answers, "rejected assignments" if rejected else "")


def _word(cell: Cell) -> str:
    return as_text(cell).strip().casefold()


def _argilla(table: RawTable) -> RawTable | None:
    names = table.columns.keys()
    if any(name.endswith(".responses") for name in names):
        return _of_annotations(table, "Argilla", _responses)
    is_older = "annotation_agent" in names or any(n.endswith("-suggestion-metadata") for n in names)
    if is_older or {"fields", "responses"} <= names:
        raise CredalError(
            f"{table.name} is from Argilla 1, or is a nested export, which does not say which "
            "responses were submitted. Export from Argilla 2 with `records.to_list(flatten=True)`."
        )
    return None


def _responses(record: Record) -> Iterator[Annotation]:
    item = {n: x for n, x in record.items() if ".responses" not in n and ".suggestion" not in n}
    yield Annotation(item)
    for name in record:
        if name.endswith(".responses") and (values := unpacked(record[name])):
            users, states = (unpacked(record[f"{name}.{part}"]) for part in ("users", "status"))
            for value, user, state in zip(values, users, states, strict=True):
                left_out = "" if state in ("submitted", None) else f"{state} responses"
                yield Annotation(item, user, {name.removesuffix(".responses"): value}, left_out)


def _doccano(table: RawTable) -> RawTable | None:
    """Each annotator has a file, and a project with shared annotations has the one file `all`."""
    names, is_csv = table.columns.keys(), table.delimiter is not None
    is_older = names == {"id", "data", "label"} and not is_csv
    if not ({"id", "text", "label", "Comments"} <= names or is_older):
        return None
    labels = table.columns["label"]
    if is_csv:
        labels = [x.split("#") if "#" in as_text(x).strip("# ") else x or [] for x in labels]
    elif not all(isinstance(x, list) and len(set(map(str, x))) == len(x) for x in labels):
        return None
    table.columns["label"], table.tool, table.answers = labels, "doccano", ("label",)
    table.implied = {"text": "data"} if is_older else {}
    if any(isinstance(cell, list) and len(cell) > 1 for cell in labels):
        table.implied["multi_label"] = ("label",)
    user = re.fullmatch(r"(?!all\.)(.+)\.(jsonl?|csv)(\.gz)?", PurePath(table.name).name)
    if user and len(set(map(str, table.columns["id"]))) == len(table):
        table.annotator = user[1]
    return table


def _crowdflower(table: RawTable) -> RawTable | None:
    """Reads the full report of CrowdFlower, Figure Eight or Appen, whose `_id` is a judgment's."""
    if not {"_unit_id", "_worker_id"} <= table.columns.keys():
        return None
    marks = table.columns.get("_tainted", ())
    if tainted := [row for row, mark in enumerate(marks) if _word(mark) in ("true", "1")]:
        table.drop_rows(tainted)
        table.notes.append(f"left out {len(tainted)} tainted judgments")
    table.tool, table.implied = "CrowdFlower", {"id": "_unit_id", "annotator": "_worker_id"}
    return table


def _qualtrics(table: RawTable) -> RawTable | None:
    """Drops the rows under the header that give each question's wording and its import id."""
    first = list(map(as_text, next(iter(table.columns.values()), [])[:2]))
    marked = [row for row, cell in enumerate(first) if cell.startswith('{"ImportId"')]
    # An Excel export has only the wording.
    if not marked and first[:1] != ["Start Date"]:
        return None
    table.drop_rows(range(max(marked, default=0) + 1))
    table.tool = "Qualtrics"
    return table


def imported_votes(table: RawTable, columns: list[str]) -> Iterator[str]:
    """Warns of the answers in a flat Label Studio export that may really be imported fields."""
    if table.tool != FLAT_LABEL_STUDIO:
        return
    rows = [row for row, who in enumerate(table.columns["annotator"]) if not is_blank(who)]
    if full := [x for x in columns if not any(is_blank(table.columns[x][row]) for row in rows)]:
        yield (
            f"if the tasks were imported with a field {listed(full)}, this flat export shows "
            "it as the answer of anyone who submitted none. Export as JSON to keep them apart."
        )
