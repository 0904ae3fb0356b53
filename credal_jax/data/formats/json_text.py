"""JSON and JSON Lines, told apart by what the file holds and not by its name."""

import dataclasses
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from credal_jax.data import limits, vocabulary
from credal_jax.data.formats.sheet import Sheet, sheet_of_records
from credal_jax.data.names import column_key, quoted, split_name
from credal_jax.errors import CredalError

_SPACE = re.compile(r"\s*")
_LONGEST_TOKEN = 16  # A piece that ends within `-Infinity` or an escape fails this near its end.


def is_json(start: str, file_name: str) -> bool:
    opens = re.match(r'\s*(\{|\[\s*[{\["\]])', start)
    return bool(opens or re.search(r"json(l|\.|$)", file_name[-9:]))


def read_json(text: str, name: str) -> list[Sheet]:
    """Reads rows one after another, a list of rows, or an object that holds them."""
    values = json_values([text], name)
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
    if not inputs and len(lists) == 1 and not {"annotations", "completed_by"} & value.keys():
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


def json_values(chunks: Iterable[str], name: str) -> Iterator[tuple[int, Any]]:
    """Each value with the line where it begins. The pieces of text may end anywhere."""
    decoder = json.JSONDecoder(object_pairs_hook=_unique_keys, strict=False)
    chunks, text = iter(chunks), ""
    start = end = indent = 0  # `indent` is how much of its first line `text` has lost.
    line = 1

    def read_on() -> bool:
        """Drops what is parsed. Doubling the rest keeps the retries of a long value linear."""
        nonlocal text, start, end, indent
        more, wanted = [], len(text) - start
        for chunk in chunks:
            more.append(chunk)
            if (wanted := wanted - len(chunk)) < 0:
                break
        if more:
            newline = text.rfind("\n", 0, start)
            indent = start - newline - 1 + indent * (newline < 0)
            text, start, end = text[start:] + "".join(more), 0, 0
        return bool(more)

    while True:
        position = _SPACE.match(text, end).end()  # type: ignore[union-attr]
        line += text.count("\n", start, position)
        start = end = position
        if position == len(text):
            if read_on():
                continue
            return
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            left = 0 if "Unterminated" in error.msg else len(text[error.pos :].strip())
            if left < _LONGEST_TOKEN and read_on():
                continue
            column = error.colno + indent * (error.lineno == 1)
            fault = f"is not valid JSON at column {column}" if left else "is cut off"
            line += text.count("\n", start, error.pos)
            raise CredalError(
                f"{name}, line {line} {fault} ({error.msg}). Mend it, or export again."
            ) from None
        except RecursionError:
            raise CredalError(
                f"{name}, line {line} is nested more than {limits.NESTING} deep. Flatten it."
            ) from None
        except ValueError as error:
            raise CredalError(f"{name}, from line {line}: {error}.") from None
        yield line, value
