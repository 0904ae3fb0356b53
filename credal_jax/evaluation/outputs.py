"""Any model's output rows, lined up with the votes that they are to be judged by."""

import dataclasses
import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import special

from credal_jax.data.cells import label_of, unpacked
from credal_jax.data.names import as_text, class_key, column_key, is_blank, listed, quoted
from credal_jax.data.prediction_files import read_rows
from credal_jax.data.rows import identity
from credal_jax.data.table import LABEL, VoteTable, leading
from credal_jax.errors import CredalError, warn

Row = Mapping[str, Any]


@dataclasses.dataclass(frozen=True, eq=False)
class Judged:
    """One slot's votes beside what was predicted. What a row does not state is NaN, or -1."""

    classes: tuple[str, ...]
    votes: Float[np.ndarray, "items classes"]
    exact: Bool[np.ndarray, " items"]
    choice: Int[np.ndarray, " items"]
    probabilities: Float[np.ndarray, "items classes"]
    label_set: Float[np.ndarray, "items classes"]
    lower: Float[np.ndarray, "items classes"]
    upper: Float[np.ndarray, "items classes"]
    width: Float[np.ndarray, " items"]
    epistemic: Float[np.ndarray, " items"]
    aleatoric: Float[np.ndarray, " items"]
    risk: Float[np.ndarray, " items"]
    by_class: Float[np.ndarray, "items classes"]
    concept_choice: Int[np.ndarray, " items"]
    concept_share: Float[np.ndarray, " items"]

    @functools.cached_property
    def shares(self) -> Float[np.ndarray, "items classes"]:
        """NaN where there are no votes."""
        totals = self.votes.sum(-1, keepdims=True)
        return self.votes / np.where(totals > 0, totals, np.nan)

    @functools.cached_property
    def leading(self) -> Bool[np.ndarray, "items classes"]:
        return leading(self.votes)

    @functools.cached_property
    def error(self) -> Float[np.ndarray, " items"]:
        return self.error_of(self.choice)

    def error_of(self, choice: Int[np.ndarray, " items"]) -> Float[np.ndarray, " items"]:
        right = self.leading[np.arange(len(choice)), choice]
        return np.where((choice >= 0) & self.leading.any(-1), ~right, np.nan)

    @functools.cached_property
    def entropy(self) -> Float[np.ndarray, " items"]:
        """NaN with fewer than two votes. Rounded, so that equal patterns tie in a ranking."""
        entropy = special.entr(self.shares).sum(-1).round(6)
        return np.where(self.exact | (self.votes.sum(-1) > 1.5), entropy, np.nan)

    @functools.cached_property
    def confidence(self) -> Float[np.ndarray, " items"]:
        return self.probabilities[np.arange(len(self.choice)), self.choice]


def match_rows(predictions: Any, table: VoteTable, wanted: Bool[np.ndarray, " items"]) -> list[Row]:
    """One output row for each wanted item: by id, or else by position."""
    rows = _as_rows(predictions)
    if isinstance(items := getattr(predictions, "items", None), VoteTable):
        return _match_contents(
            dict(zip(map(identity, items.contents), rows, strict=True)), table.take(wanted)
        )
    ids = [as_text(row.get("id")).strip() for row in rows]
    chosen = np.flatnonzero(wanted).tolist()
    chosen_ids = [table.ids[i] for i in chosen]
    if ids == chosen_ids:
        return rows
    if ids == list(table.ids):
        return [rows[i] for i in chosen]
    by_id = dict(zip(ids, rows, strict=True))
    # Rows that are merely numbered from 0 go by position, unless those numbers are the items' ids.
    numbered = ids == [str(i) for i in range(len(rows))] and not by_id.keys() >= set(chosen_ids)
    if (numbered or not any(ids)) and len(rows) in (len(table), len(chosen)):
        return rows if len(rows) == len(chosen) else [rows[i] for i in chosen]
    if not any(ids) or len(by_id) < len(rows) or len(set(chosen_ids)) < len(chosen):
        raise CredalError(
            f"Cannot match {len(rows)} predictions to {len(chosen)} items, since ids are missing "
            "or repeat. Give each row its item's id, or one row for each item, in order."
        )
    if missing := [name for name in chosen_ids if name not in by_id]:
        raise CredalError(f"There is no prediction for the ids {listed(missing, 5)}.")
    return [by_id[name] for name in chosen_ids]


def _match_contents(rows: Mapping[bytes, Row], table: VoteTable) -> list[Row]:
    """Our own predictions know their texts, which cannot be mistaken as ids can."""
    found = [rows.get(identity(content)) for content in table.contents]
    if missing := [name for name, row in zip(table.ids, found, strict=True) if row is None]:
        raise CredalError(f"There is no prediction for the ids {listed(missing, 5)}.")
    return [row for row in found if row is not None]


def _as_rows(predictions: Any) -> list[Row]:
    if isinstance(predictions, str | os.PathLike):
        return list(read_rows(predictions))
    if hasattr(predictions, "iloc"):
        predictions = predictions.to_dict("records")
    rows = list(predictions) if isinstance(predictions, Iterable) else [predictions]
    if not all(isinstance(row, Mapping) for row in rows):
        raise CredalError("predictions must be output rows, as mappings, or a file of them.")
    return rows


def judge(rows: Sequence[Row], table: VoteTable, slot: str) -> Judged:
    """The slot as the rows predict it. A class that only the rows know gets no votes."""
    names = [one.name for one in table.slots]
    index = names.index(slot) if slot in names else None
    parts = [row if slot == LABEL else _concept(row, slot) for row in rows]
    classes = list(table.slots[index].classes) if index is not None else []
    position = {class_key(name): k for k, name in enumerate(classes)}
    known = len(classes)
    mentioned = {label for part in parts for label in _labels(part)}
    if known and mentioned and not position.keys() & set(map(class_key, mentioned)):
        raise CredalError(
            f"The predictions for {slot} are {listed(sorted(mentioned))}, but its classes are "
            f"{listed(classes)}. Use the same names, or map the data's with `classes`."
        )
    scored = {class_key(label_of(x)) for part in parts for x in _by_class(part, "probabilities")}
    if scored and (lacking := [name for name in classes if class_key(name) not in scored]):
        warn(
            f"The predictions for {slot} have no class {listed(lacking)}, so those votes count as "
            "errors. If the model merged classes, merge the data's with --classes."
        )
    for label in sorted(mentioned):
        if position.setdefault(class_key(label), len(classes)) == len(classes):
            classes.append(label)
    width = max(len(classes), 1)
    votes = np.zeros((len(rows), width))
    if index is not None:
        votes[:, :known] = table.votes[:, index, :known]

    def by_class(field: str) -> Float[np.ndarray, "items classes"]:
        result = np.full((len(rows), width), np.nan)
        for i, part in enumerate(parts):
            # An empty label set is a statement; an empty mapping is none.
            if (values := _by_class(part, field)) or unpacked(part.get(field)) == []:
                result[i] = 0
                for label, value in values.items():
                    result[i, position[class_key(label_of(label))]] = _number(value, field, i)
        return result

    def score(field: str) -> Float[np.ndarray, " items"]:
        return np.array([_number(part.get(field), field, i) for i, part in enumerate(parts)])

    def stated(field: str) -> Int[np.ndarray, " items"]:
        return np.array([position.get(class_key(label_of(part.get(field))), -1) for part in parts])

    p = by_class("probabilities")
    if (odd := np.flatnonzero((np.abs(p.sum(-1) - 1) > 0.02) | (p < 0).any(-1))).size:
        raise CredalError(f"Prediction {odd[0] + 1}: the probabilities of {slot} do not sum to 1.")
    choice = stated("label")
    choice = np.where((choice >= 0) | np.isnan(p).any(-1), choice, p.argmax(-1))
    predicted_classes = max((len(_by_class(part, "upper")) for part in parts), default=0)
    lower, upper = by_class("lower"), by_class("upper")
    return Judged(
        classes=tuple(classes),
        votes=votes,
        exact=table.exact[:, index] if index is not None else np.zeros(len(rows), bool),
        choice=choice,
        probabilities=p,
        label_set=by_class("label_set"),
        lower=lower,
        upper=upper,
        width=(upper - lower).sum(-1) / max(predicted_classes, 1),
        epistemic=score("epistemic"),
        aleatoric=score("aleatoric"),
        risk=score("risk"),
        by_class=by_class("epistemic_by_class"),
        concept_choice=stated("label_from_concepts"),
        concept_share=score("concept_share"),
    )


def _concept(row: Row, name: str) -> Row:
    concepts = row.get("concepts")
    for key in concepts if isinstance(concepts, Mapping) else ():
        if column_key(key) == column_key(name):
            found = row["concepts"][key]
            return found if isinstance(found, Mapping) else {"label": found}
    return {}


def _by_class(part: Row, field: str) -> Mapping[Any, Any]:
    value = unpacked(part.get(field))
    if field == "label_set" and isinstance(value, list | tuple):
        return dict.fromkeys(value, 1)
    if not (isinstance(value, Mapping) or is_blank(value)):
        raise CredalError(f"{field} must name its classes; got {quoted(value)}.")
    return value if isinstance(value, Mapping) else {}


def _labels(part: Row) -> list[str]:
    fields = ("probabilities", "lower", "upper", "label_set", "epistemic_by_class")
    labels = [part.get("label"), *(label for field in fields for label in _by_class(part, field))]
    return [label_of(label) for label in labels if not is_blank(label)]


def _number(value: Any, field: str, row: int) -> float:
    if is_blank(value):
        return np.nan
    try:
        if np.isfinite(number := float(value)):
            return number
    except (TypeError, ValueError):
        pass
    raise CredalError(f"Prediction {row + 1}: {field} is {quoted(value)}, not a finite number.")
