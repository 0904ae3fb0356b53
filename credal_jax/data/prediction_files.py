"""Writes output rows as JSON Lines, Parquet or CSV, a few at a time, and reads them back.

A late row may add a column or widen a type, so the rows of a CSV or Parquet file first go to a
nameless file beside it. The system's temporary folder is often small, or is itself in memory.
"""

import csv
import functools
import json
import os
import pickle
import re
import tempfile
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

from credal_jax._runtime.atomic import replacing
from credal_jax.data.cells import Cell, label_of, unpacked
from credal_jax.data.columns import refuse_duplicates
from credal_jax.data.names import is_blank
from credal_jax.data.options import ReadOptions
from credal_jax.data.raw import RawTable, batched
from credal_jax.data.sources import read_raw
from credal_jax.data.table import Slot, has_label
from credal_jax.errors import CredalError

# A spreadsheet runs a cell that begins so. An apostrophe in front makes it text.
_FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r])")
_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")
_TO_JSON = json.JSONEncoder(ensure_ascii=False).encode
# The columns that open a CSV file of sets of labels, and those that only a label would fill.
_FIRST_COLUMNS = ("id", "label", "labels", "action", "risk", "label_probabilities")
_ABOUT_THE_LABEL = frozenset(
    {"label", "probabilities", "lower", "upper", "label_set", "epistemic_by_class", "skewed"}
    | {"label_from_concepts", "concept_share"}
)

Row = Mapping[str, Any]

_BLOCK = 1024  # rows
# The Parquet writer keeps a description of each row group, so one for each block would add up.
_BLOCKS_PER_GROUP = 32


def check_suffix(
    path: str | os.PathLike[str],
    allowed: Sequence[str] = (".jsonl", ".csv", ".parquet"),
    flag: str = "out",
) -> str:
    """Returns the format that a file's name asks for."""
    suffix = Path(path).suffix.lower()
    if suffix not in allowed:
        raise CredalError(
            f"--{flag}: {path} must end in {', '.join(allowed[:-1])} or {allowed[-1]}."
        )
    return suffix


def write_rows(
    rows: Iterable[Row], path: str | os.PathLike[str], slots: Sequence[Slot] = ()
) -> None:
    """Writes the whole file or none of it, and holds few rows at a time.

    If the model's `slots` have a set of labels, a CSV file has no columns for each label.
    """
    suffix = check_suffix(path)
    writers = {".jsonl": _write_json_lines, ".csv": write_flat_csv, ".parquet": _write_parquet}
    if suffix == ".csv" and (in_set := {slot.name for slot in slots if slot.in_set}):
        unused = () if has_label(slots) else _ABOUT_THE_LABEL
        rows = (_readable(row, in_set, unused) for row in rows)
    with replacing(Path(path).expanduser()) as draft:
        writers[suffix](rows, draft)


def _readable(row: Row, in_set: Container[str], unused: Container[str]) -> Row:
    """Returns a row with its labels as text, and of each only its probability."""
    concepts = {name: part for name, part in row["concepts"].items() if name not in in_set}
    chosen = [name for name, x in row["concepts"].items() if name in in_set and x["label"] == "yes"]
    text = "; ".join(chosen)
    labels = text if text and split_labels(text) == chosen else chosen
    shares = {name: round(row["concepts"][name]["probabilities"]["yes"], 3) for name in chosen}
    cells = {**dict.fromkeys(_FIRST_COLUMNS), **row, "labels": labels, "concepts": concepts}
    cells["label_probabilities"] = _TO_JSON(shares)
    return {name: cell for name, cell in cells.items() if name not in unused}


def _write_json_lines(rows: Iterable[Row], path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(json.dumps(row, allow_nan=False) + "\n" for row in rows)


def write_flat_csv(rows: Iterable[Row], path: Path, first: Sequence[str] = ()) -> None:
    """Writes nested fields as `a.b`. The `first` columns are there even with no rows."""
    names: dict[str, Any] = dict.fromkeys(first)
    with tempfile.TemporaryFile(dir=path.parent) as spool:
        for block in batched((_flatten(row, "", {}) for row in rows), _BLOCK):
            for row in block:
                names.update(row)
            pickle.dump(block, spool)
        # Excel needs the byte-order mark to read UTF-8.
        with path.open("w", encoding="utf-8-sig", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(names)
            writer.writerows(map(row.get, names) for block in _replay(spool) for row in block)


def _flatten(row: Mapping[Cell, Cell], prefix: str, cells: dict[str, Cell]) -> dict[str, Cell]:
    for key, value in row.items():
        name = f"{prefix}{key}" if prefix else _guarded(str(key))
        if type(value) is float or value is None:  # Most are, and the other checks are slow.
            cells[name] = value
        elif isinstance(value, Mapping):
            _flatten(value, f"{name}.", cells)
        else:
            cells[name] = _TO_JSON(value) if isinstance(value, list | tuple) else _guarded(value)
    return cells


def _guarded(cell: Cell) -> Cell:
    is_formula = isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if is_formula else cell


def _write_parquet(rows: Iterable[Row], path: Path) -> None:
    """Writes a column whose cells have no common Parquet type as JSON text."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    types: dict[str, Any] = {}

    def cells(block: list[Row], name: str) -> list[Any]:
        return [None if (cell := row.get(name)) == {} else cell for row in block]

    def as_batch(block: list[Row]) -> Any:
        columns = [
            list(map(json.dumps, cells(block, name))) if kind is None else cells(block, name)
            for name, kind in types.items()
        ]
        return pa.record_batch(columns, schema=schema)

    with tempfile.TemporaryFile(dir=path.parent) as spool:
        for block in batched(rows, _BLOCK):
            for name in dict.fromkeys(name for row in block for name in row):
                types[name] = _common_type(types.get(name, pa.null()), cells(block, name))
            pickle.dump(block, spool)
        # Earlier cells may not fit a widened type, and Parquet cannot store an empty struct.
        for block in _replay(spool):
            for name, kind in types.items():
                try:
                    if kind is not None and pa.array(cells(block, name), kind).type.num_fields:
                        pq.write_table(pa.table({name: pa.array([], kind)}), pa.MockOutputStream())
                except (pa.ArrowException, OverflowError):
                    types[name] = None
        schema = pa.schema({name: pa.string() if t is None else t for name, t in types.items()})
        with pq.ParquetWriter(path, schema) as writer:
            for group in batched(map(as_batch, _replay(spool)), _BLOCKS_PER_GROUP):
                writer.write_table(pa.Table.from_batches(group))


def _common_type(earlier: Any, cells: list[Any]) -> Any:
    """Returns the Arrow type that holds both, or None if there is none."""
    import pyarrow as pa

    try:
        both = [pa.schema({"cells": kind}) for kind in (earlier, pa.infer_type(cells))]
        return pa.unify_schemas(both, promote_options="permissive").types[0]
    except (pa.ArrowException, OverflowError, TypeError):
        return None


def _replay(spool: IO[bytes]) -> Iterator[list[Row]]:
    end = spool.seek(0, 2)
    spool.seek(0)
    while spool.tell() < end:
        yield pickle.load(spool)


def read_rows(path: str | os.PathLike[str]) -> Iterator[Row]:
    """Yields the rows of a file of predictions, nested again if it was flat."""
    for table in read_raw(path, ReadOptions()):
        refuse_duplicates(table, table.columns)
        guarded = was_csv(table)
        for cells in zip(*table.columns.values(), strict=True):
            yield _nested(
                dict(zip(table.columns, map(unguarded, cells) if guarded else cells, strict=True))
            )


def was_csv(table: RawTable) -> bool:
    """Whether rows that we wrote went through CSV, which turns their lists into text."""
    lists = (
        table.filled(n, 1)
        for n in ("doubt_between", "flags", "similar_votes")
        if n in table.columns
    )
    return table.delimiter is not None or any(isinstance(x, str) for cells in lists for x in cells)


def unguarded(cell: Cell) -> Cell:
    """Removes the apostrophe that `write_rows` puts before a formula in a CSV file."""
    return cell[1:] if isinstance(cell, str) and cell[:1] == "'" and _FORMULA.match(cell) else cell


def split_labels(cell: Cell) -> list[str]:
    """Returns the labels in a `labels` cell: a list, or text with semicolons between them."""
    cell = unpacked(cell)
    parts = cell.split(";") if isinstance(cell, str) else cell
    parts = parts if isinstance(parts, list | tuple | set) else [parts]
    return [label_of(part) for part in parts if not is_blank(part)]


def _nested(cells: Row) -> Row:
    """Undoes `_flatten` for the fields that hold a value for each class or concept."""
    row: dict[str, Cell] = {}
    for column, cell in cells.items():
        *parents, name = [column] if _path(column)[0] in cells else _path(column)
        functools.reduce(lambda inner, key: inner.setdefault(key, {}), parents, row)[name] = cell
    return row


@functools.lru_cache(2**14)
def _path(column: str) -> Sequence[str]:
    """Returns a column's keys. Names of concepts and classes may hold dots themselves."""
    by_class = r"(probabilities|lower|upper|epistemic_by_class)\.(.+)"
    for pattern in (by_class, rf"(concepts)\.(.+?)\.{by_class}", r"(concepts)\.(.+)\.(\w+)"):
        if match := re.fullmatch(pattern, column):
            return match.groups()
    return [column]


def holds_only_predictions(path: Path, fields: Container[str]) -> bool:
    """Tells whether a file has only our output rows, with no column added and no label edited.

    `fields` are the names of a row's fields. It reads a few rows at a time.
    """

    def is_ours(column: str) -> bool:
        first, *rest = _path(column)
        if first == "concepts" and rest:
            return rest[1] in fields
        return first in fields or first == "label_probabilities" or first.startswith("meta.")

    return all(
        "model_id" in row and all(map(is_ours, row)) and _is_unedited(_nested(row))
        for row in _flat_rows(path)
    )


def _flat_rows(path: Path) -> Iterator[Row]:
    """Yields the cells of a file in exactly the form that `write_rows` gives it."""
    if path.suffix.lower() == ".parquet":
        import pyarrow.parquet as pq

        for batch in pq.ParquetFile(path).iter_batches(1024):
            yield from (_flatten(row, "", {}) for row in batch.to_pylist())
        return
    with path.open(encoding="utf-8-sig", newline="") as file:
        if path.suffix.lower() == ".jsonl":
            yield from (_flatten(json.loads(line), "", {}) for line in file)
            return
        header = next(reader := csv.reader(file, strict=True))
        if header and ("model_id" not in header or len(set(header)) < len(header)):
            yield {}
        yield from (dict(zip(header, cells, strict=True)) for cells in reader)


def _is_unedited(row: Row) -> bool:
    """Tells whether a row's labels still agree with its probabilities, and ratings are ours."""
    concepts = row["concepts"] if isinstance(row.get("concepts"), dict) else {}
    labels = split_labels(unguarded(row.get("labels")))
    if "label_probabilities" in row:
        chosen = list(json.loads(row["label_probabilities"]))
    else:
        chosen = [name for name, part in concepts.items() if labels and part["label"] == "yes"]
    for part in (row, *(part for name, part in concepts.items() if name not in labels)):
        shares = {name: float(x) for name, x in (part.get("probabilities") or {}).items()}
        if (shares or part.get("label")) and shares.get(unguarded(part["label"])) != max(
            shares.values(), default=1
        ):
            return False
        if "rating" in part and not re.search(r"\d[.e]", str(part["rating"])):
            return False
    return sorted(chosen) == sorted(labels)
