"""JSON and JSON Lines, told apart by what the file holds and not by its name."""

import dataclasses
import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

from credal_jax.data import limits, vocabulary
from credal_jax.data.formats.sheet import Sheet, sheet_of_records
from credal_jax.data.names import column_key, quoted, split_name
from credal_jax.errors import CredalError

_SPACE = re.compile(r"\s*")


def read_json(text: str, name: str) -> list[Sheet]:
    """Reads rows one after another, a list of rows, or an object that holds them."""
    values = _values(text, name)
    first = next(values, None)
    if first is None:
        raise CredalError(f"{name} is empty.")
    second = next(values, None)
    if second is None:
        return sheets_of_value(first[1], name)
    rows = (row for part in ([first, second], values) for row in part)
    return [sheet_of_records(name, rows, "line")]


def sheets_of_value(value: Any, name: str) -> list[Sheet]:
    """The rows in one JSON value: a list, a list per split, columns, or rows keyed by id."""
    if not isinstance(value, dict):
        rows = value if isinstance(value, list) else [value]
        return [sheet_of_records(name, enumerate(rows, 1))]
    parts = list(value.values())
    containers = bool(parts) and all(isinstance(part, list | dict) for part in parts)
    if containers and any(map(split_name, value)):
        return [
            dataclasses.replace(sheet, split=split)
            for split, part in value.items()
            for sheet in sheets_of_value(part, f"{name} [{split}]")
        ]
    inputs = [value[key] for key in value if column_key(key) in vocabulary.INPUTS]
    if containers and inputs and _is_column(inputs[0]):
        return [_sheet_of_columns(value, name)]
    if not inputs and parts and all(isinstance(part, dict) for part in parts):
        sheet = sheet_of_records(name, enumerate(parts, 1), "entry")
        if not any(column_key(column) == "id" for column in sheet.columns):
            sheet.columns["id"] = list(value)
        return [sheet]
    lists = [
        part for part in parts if isinstance(part, list) and part and isinstance(part[0], dict)
    ]
    if not inputs and len(lists) == 1 and "annotations" not in value:
        return sheets_of_value(lists[0], name)
    return [sheet_of_records(name, [(1, value)])]


def _is_column(part: list[Any] | dict[str, Any]) -> bool:
    """A column of texts or of vectors, as against one row's vector."""
    cells = part.values() if isinstance(part, dict) else part
    return not any(isinstance(cell, float) for cell in cells)


def _sheet_of_columns(columns: dict[str, Any], name: str) -> Sheet:
    if len({len(column) for column in columns.values()}) > 1:
        raise CredalError(f"The columns of {name} differ in length.")
    rows: dict[Any, dict[str, Any]] = {}
    for title, column in columns.items():
        for key, cell in column.items() if isinstance(column, dict) else enumerate(column):
            rows.setdefault(key, {})[title] = cell
    return sheet_of_records(name, enumerate(rows.values(), 1))


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if len(value) < len(pairs):
        keys = sorted(key for key, _ in pairs)
        twice = next(a for a, b in itertools.pairwise(keys) if a == b)
        raise ValueError(f"an object has the key {quoted(twice)} twice")
    return value


def _values(text: str, name: str) -> Iterator[tuple[int, Any]]:
    decoder = json.JSONDecoder(object_pairs_hook=_unique_keys, strict=False)
    start = end = 0
    line = 1
    while (position := _SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        line += text.count("\n", start, position)
        start = position
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            cut = "Unterminated" in error.msg or not text[error.pos :].strip()
            fault = "is cut off" if cut else f"is not valid JSON at column {error.colno}"
            raise CredalError(
                f"{name}, line {error.lineno} {fault} ({error.msg}). Mend it, or export again."
            ) from None
        except RecursionError:
            raise CredalError(
                f"{name}, line {line} is nested more than {limits.NESTING} deep. Flatten it."
            ) from None
        except ValueError as error:
            raise CredalError(f"{name}, from line {line}: {error}.") from None
        yield line, value
