"""Reads any model's predictions into arrays, with one row for each item that is evaluated."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike

from credal_jax.data.cells import label_of, unpacked
from credal_jax.data.names import as_text, class_key, column_key, is_blank, listed, quoted
from credal_jax.data.prediction_files import Row, read_rows, split_labels
from credal_jax.data.table import BINARY, LABEL, VoteTable, has_label, identity
from credal_jax.errors import CredalError

# The fields of an output row that are read. Each is an attribute of `SlotEval`.
SCORES = ("epistemic", "aleatoric", "risk", "reducible", "concept_share", "rating")
BY_CLASS = ("probabilities", "lower", "upper", "epistemic_by_class", "label_set")
CHOICES = ("label", "label_from_concepts")

Wanted = Bool[np.ndarray, " items"]


class SlotArrays(NamedTuple):
    """What was predicted for one slot. A field is NaN in the rows that do not state it.

    Attributes:
      classes: The names of the columns of the `BY_CLASS` fields and of the one-hot `CHOICES`.
      fields: An array for each field. The label's also hold the scores and action of the whole row.
      ordered: Whether the model has the classes on a scale, lowest first.
      in_set: Whether the slot is one label of a set of labels.
    """

    classes: Sequence[str]
    fields: dict[str, np.ndarray]
    ordered: bool = False
    in_set: bool = False


def read_predictions(
    predictions: Any,
    table: VoteTable,
    wanted: Wanted,
    classes: Iterable[object] | None = None,
    scores: Mapping[str, ArrayLike] | None = None,
) -> dict[str, SlotArrays]:
    """Returns the arrays of each slot by name, for the `wanted` items of the table."""
    if _is_matrix(predictions, table):
        return {LABEL: _from_matrix(predictions, table, wanted, classes, scores or {})}
    if scores or classes is not None:
        raise CredalError(
            f"{next(iter(scores or ['classes']))}= goes with a matrix of probabilities. Output "
            "rows name their classes, and hold their scores as fields."
        )
    if isinstance(getattr(predictions, "items", None), VoteTable):
        return _from_model(predictions, table.take(wanted))
    return _from_rows(_matched_rows(predictions, table, wanted), table)


def _from_model(predictions: Any, table: VoteTable) -> dict[str, SlotArrays]:
    """Matches a model's `Predictions` by their texts, which unlike ids cannot collide."""
    places = {identity(content): i for i, content in enumerate(predictions.items.contents)}
    rows = np.array(_looked_up(places, list(map(identity, table.contents)), table.ids))
    scores, contents = predictions._scores, predictions._contents
    choices = predictions._choices
    ordered, slots = set(map(column_key, contents.config.ordered)), {LABEL: SlotArrays((), {})}
    for index, slot in enumerate(contents.slots):
        size = len(slot.classes)
        fields = {
            "label": np.eye(size)[choices[rows, index]],
            "probabilities": scores.probabilities[rows, index, :size],
            "lower": scores.lower[rows, index, :size],
            "upper": scores.upper[rows, index, :size],
            "epistemic_by_class": scores.by_class[rows, index, :size],
            "epistemic": scores.epistemic[rows, index],
            "aleatoric": scores.aleatoric[rows, index],
        }
        if slot.name == LABEL:
            fields["label_set"] = predictions._decisions.label_set[rows, :size]
        if slot.name == LABEL and len(contents.slots) > 1:
            fields["label_from_concepts"] = np.eye(size)[scores.through_concepts[rows].argmax(-1)]
            fields["concept_share"] = scores.concept_share[rows]
        is_ordered = column_key(slot.name) in ordered
        slots[slot.name] = SlotArrays(slot.classes, fields, is_ordered, slot.in_set)
    for name in ("action", *SCORES):
        if (values := getattr(predictions, name, None)) is not None:
            slots[LABEL].fields[name] = values[rows]
    return slots


def _looked_up(found: Mapping[Any, Any], keys: Sequence[object], ids: Sequence[str]) -> list[Any]:
    if missing := [name for name, key in zip(ids, keys, strict=True) if key not in found]:
        raise CredalError(f"There is no prediction for the ids {listed(missing, 5)}.")
    return [found[key] for key in keys]


def _matched_rows(predictions: Any, table: VoteTable, wanted: Wanted) -> list[Row]:
    """Returns one output row for each wanted item: by id, or else by position."""
    if isinstance(predictions, str | os.PathLike):
        predictions = read_rows(predictions)
    elif hasattr(predictions, "iloc"):
        predictions = predictions.to_dict("records")
    rows = list(predictions) if isinstance(predictions, Iterable) else [predictions]
    if not all(isinstance(row, Mapping) for row in rows):
        raise CredalError(
            "predictions must be output rows as mappings, a file of them, or a matrix of "
            "probabilities."
        )
    ids, chosen = [as_text(row.get("id")).strip() for row in rows], np.flatnonzero(wanted).tolist()
    by_id, chosen_ids = dict(zip(ids, rows, strict=True)), [table.ids[i] for i in chosen]
    # Rows that are merely numbered from 0 go by position, unless those numbers are the items' ids.
    numbered = ids == [str(i) for i in range(len(rows))] and not by_id.keys() >= set(chosen_ids)
    in_order = numbered or not any(ids) or ids in (chosen_ids, list(table.ids))
    if in_order and len(rows) in (len(table), len(chosen)):
        return rows if len(rows) == len(chosen) else [rows[i] for i in chosen]
    if not any(ids) or len(by_id) < len(rows) or len(set(chosen_ids)) < len(chosen):
        raise CredalError(
            f"Cannot match {len(rows)} predictions to {len(chosen)} items, since ids are missing "
            "or repeat. Give each row its item's id, or one row for each item, in order."
        )
    return _looked_up(by_id, chosen_ids, chosen_ids)


def _from_rows(rows: Sequence[Row], table: VoteTable) -> dict[str, SlotArrays]:
    """Parses output rows. A concept is a mapping of fields, or only the name of its class."""
    concepts: dict[str, list[Row]] = {}
    for i, row in enumerate(rows):
        for name, part in row["concepts"].items() if isinstance(row.get("concepts"), dict) else ():
            if name not in concepts:
                concepts[name] = [{}] * len(rows)
            concepts[name][i] = part if isinstance(part, Mapping) else {"label": part}
    is_ours = not is_blank(rows[0].get("model_id"))
    slots = {name: _parsed(parts, is_ours) for name, parts in (concepts | {LABEL: rows}).items()}
    slots[LABEL].fields["action"] = np.array([as_text(row.get("action")) for row in rows])
    in_sets = [slot.name for slot in table.slots if slot.in_set]
    if in_sets and not all(is_blank(row.get("labels")) for row in rows):
        sets = [split_labels(row.get("labels")) for row in rows]
        keys = [set(map(class_key, labels)) for labels in sets]
        names = {class_key(name): name for group in (*sets, in_sets, slots) for name in group}
        for key in set(map(class_key, in_sets)).union(*keys):
            slot = slots.get(names[key], SlotArrays(BINARY, {}))
            classes = list(dict.fromkeys([*slot.classes, *BINARY]))
            chosen = np.array([BINARY[key in own] for own in keys])[:, None] == np.array(classes)
            fields = slot.fields | {"label": chosen.astype(float)}
            slots[names[key]] = SlotArrays(classes, fields, in_set=True)
    return slots


def _parsed(parts: Sequence[Row], is_ours: bool) -> SlotArrays:
    """Parses one slot's fields. Only our own rows that have a rating list a scale's classes."""
    cells = {name: [_by_class(x.get(name), name) for x in parts] for name in BY_CLASS + CHOICES}
    written = dict.fromkeys(x for column in cells.values() for cell in column for x in cell or ())
    names = {class_key(label_of(x)): label_of(x) for x in written}
    columns = {x: list(names).index(class_key(label_of(x))) for x in written}
    fields = {}
    for name, column in cells.items():
        fields[name] = np.full((len(parts), len(names)), np.nan)
        for i, cell in enumerate(column):
            if cell is not None:
                fields[name][i] = 0
                for label, value in cell.items():
                    fields[name][i, columns[label]] = _number(value, name, i)
    for name in SCORES:
        fields[name] = np.array([_number(part.get(name), name, i) for i, part in enumerate(parts)])
    return SlotArrays(list(names.values()), fields, is_ours and np.isfinite(fields["rating"][0]))


def _by_class(cell: object, field: str) -> Mapping[object, object] | None:
    """Returns a number for each class that the cell names; None if it states nothing."""
    if is_blank(cell):
        return None
    if field in CHOICES:
        return {label_of(cell): 1}
    cell = unpacked(cell)
    if field == "label_set" and isinstance(cell, list | tuple):
        return dict.fromkeys(cell, 1)
    if not isinstance(cell, Mapping):
        raise CredalError(f"{field} must name its classes; got {quoted(cell)}.")
    return cell or None


def _number(cell: Any, field: str, row: int) -> float:
    try:
        if np.isfinite(number := float(cell)):
            return number
    except (TypeError, ValueError):
        pass
    if is_blank(cell):
        return np.nan
    raise CredalError(f"Prediction {row + 1}: {field} is {quoted(cell)}, not a finite number.")


def _is_matrix(predictions: Any, table: VoteTable) -> bool:
    """Tells an array, nested lists or a data frame of probabilities from output rows."""
    if hasattr(predictions, "columns"):
        columns = list(predictions.columns)
        return columns == list(range(len(columns))) or _names_classes(columns, table)
    rows = np.asarray(predictions).ravel() if hasattr(predictions, "__array__") else predictions
    is_sequence = isinstance(rows, list | tuple | np.ndarray)
    return is_sequence and len(rows) > 0 and not isinstance(rows[0], Mapping)


def _names_classes(columns: Sequence[object], table: VoteTable) -> bool:
    """Tells whether the columns include every class of the label, and no field of an output row."""
    keys = {class_key(label_of(column)) for column in columns}
    classes = set(map(class_key, table.slots[0].classes))
    return keys >= classes and not (keys - classes) & {"label", "probabilities"}


def _from_matrix(
    matrix: object,
    table: VoteTable,
    wanted: Wanted,
    classes: Iterable[object] | None,
    scores: Mapping[str, ArrayLike],
) -> SlotArrays:
    """Checks a matrix of probabilities and its scores, which cover the wanted items or all."""
    if not has_label(table.slots):
        raise CredalError(
            "A matrix holds the probabilities of a label, and this data has only concepts. Give "
            'output rows with a "concepts" field, or for sets of labels a "labels" field.'
        )
    if classes is None:
        columns = list(getattr(matrix, "columns", ()))
        classes = columns if _names_classes(columns, table) else table.slots[0].classes
    names = list(map(label_of, classes.split(",") if isinstance(classes, str) else classes))
    if len(set(map(class_key, names))) < len(names):
        raise CredalError(f"classes must name each column's class once; got {listed(names)}.")
    fields = {name: _numbers(x, name) for name, x in {"probabilities": matrix, **scores}.items()}
    p, count = fields["probabilities"], int(wanted.sum())
    if p.shape not in (shapes := dict.fromkeys((n, len(names)) for n in (count, len(table)))):
        raise CredalError(
            f"The probabilities must have the shape {' or '.join(map(str, shapes))}: a row for "
            f"each item, and a column for each of {listed(names)}. Got {p.shape}. Name other "
            "columns with classes=."
        )
    kept = np.flatnonzero(wanted) if len(p) > count else np.arange(count)
    for name, values in (fields | {"probabilities": p.sum(-1)}).items():
        if values.shape != (len(p),):
            raise CredalError(
                f"{name} must have the shape ({len(p)},), a score for each row of the "
                f"probabilities. Got {values.shape}."
            )
        if (bad := kept[~np.isfinite(values[kept])]).size:
            raise CredalError(f"Prediction {bad[0] + 1}: {name} holds NaN or an infinity.")
    return SlotArrays(names, {name: values[kept] for name, values in fields.items()})


def _numbers(values: object, name: str) -> Float[np.ndarray, "..."]:
    try:
        return np.asarray(values, float)
    except (TypeError, ValueError) as error:
        raise CredalError(f"{name} must be an array of numbers: {error}") from None
