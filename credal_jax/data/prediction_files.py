"""Writes output rows as JSON Lines, Parquet or CSV, a few at a time, and reads them back.

A late row may add a column or widen a type, so the rows of a CSV or Parquet file first go to a
nameless file beside it. The system's temporary folder is often small, or is itself in memory.
"""

import contextlib
import csv
import functools
import itertools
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
from credal_jax.data.formats import read_file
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
    writers = {".jsonl": _write_json_lines, ".csv": _write_csv, ".parquet": _write_parquet}
    if suffix == ".csv" and (in_set := {slot.name for slot in slots if slot.in_set}):
        unused = () if has_label(slots) else _ABOUT_THE_LABEL
        rows = (_readable(row, in_set, unused) for row in rows)
    with replacing(Path(path).expanduser()) as draft:
        writers[suffix](rows, draft)


def write_files(
    folder: Path,
    texts: Mapping[str, str],
    tables: Mapping[str, Iterable[Row]],
    headers: Mapping[str, Sequence[str]],
) -> None:
    """Writes all the text and CSV files, or none. A table with no rows still has its `headers`."""
    with contextlib.ExitStack() as drafts:
        for name, text in texts.items():
            drafts.enter_context(replacing(folder / name)).write_text(text, "utf-8", "replace")
        for name, rows in tables.items():
            _write_csv(rows, drafts.enter_context(replacing(folder / name)), headers.get(name, ()))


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


def _write_csv(rows: Iterable[Row], path: Path, first: Sequence[str] = ()) -> None:
    """Writes nested fields as `a.b`. The `first` columns are there even with no rows."""
    with tempfile.TemporaryFile(dir=path.parent) as spool:
        found = _spool((_flatten(row, "", {}) for row in rows), spool)
        names = dict.fromkeys([*first, *found])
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
    """Writes the user's `meta` as JSON text if its cells have no common Parquet type."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    def columns(block: list[Row], as_json: bool) -> dict[str, list[Cell]]:
        # Parquet cannot store an empty struct.
        found = {x: [None if row.get(x) == {} else row.get(x) for row in block] for x in names}
        return found | {"meta": list(map(json.dumps, found["meta"]))} if as_json else found

    def write(as_json: bool) -> None:
        schema = pa.schema([])
        for block in _replay(spool):
            types = {x: pa.infer_type(cells) for x, cells in columns(block, as_json).items()}
            schema = pa.unify_schemas([schema, pa.schema(types)], promote_options="permissive")
        batches = (pa.record_batch(columns(x, as_json), schema=schema) for x in _replay(spool))
        with pq.ParquetWriter(path, schema) as writer:
            for group in batched(batches, _BLOCKS_PER_GROUP):
                writer.write_table(pa.Table.from_batches(group))

    with tempfile.TemporaryFile(dir=path.parent) as spool:
        names = _spool(rows, spool)
        try:
            write(as_json=False)
        except (pa.ArrowException, OverflowError, TypeError):
            write(as_json="meta" in names)


def _spool(rows: Iterable[Row], spool: IO[bytes]) -> list[str]:
    """Sets the rows aside in blocks, and returns the names of all their fields."""
    names: dict[str, None] = {}
    for block in batched(rows, _BLOCK):
        names |= dict.fromkeys(itertools.chain.from_iterable(block))
        pickle.dump(block, spool)
    return list(names)


def _replay(spool: IO[bytes]) -> Iterator[list[Row]]:
    end = spool.seek(0, 2)
    spool.seek(0)
    while spool.tell() < end:
        yield pickle.load(spool)


def read_rows(path: str | os.PathLike[str]) -> Iterator[Row]:
    """Yields the rows of a file of predictions, nested again if it was flat."""
    for table in read_raw(path, ReadOptions()):
        yield from _rows_of(table)


def _rows_of(table: RawTable) -> Iterator[Row]:
    """Undoes `_flatten` for the fields that hold a value for each class or concept."""
    refuse_duplicates(table, table.columns)
    paths = [[x] if _path(x)[0] in table.columns else _path(x) for x in table.columns]
    for cells in zip(*unguarded_columns(table).values(), strict=True):
        row: dict[str, Cell] = {}
        for (*parents, name), cell in zip(paths, cells, strict=True):
            functools.reduce(lambda part, key: part.setdefault(key, {}), parents, row)[name] = cell
        yield row


def unguarded_columns(table: RawTable) -> dict[str, list[Cell]]:
    """Returns the columns without the apostrophes that `write_rows` puts before CSV formulas."""

    def unguarded(cell: Cell) -> Cell:
        return cell[1:] if type(cell) is str and cell[:1] == "'" and _FORMULA.match(cell) else cell

    # Rows that went through CSV, perhaps into a data frame, have text in place of their lists.
    lists = table.columns.keys() & {"doubt_between", "flags", "similar_votes"}
    if table.delimiter is None and not any(
        type(x) is str for n in lists for x in table.filled(n, 1)
    ):
        return table.columns
    return {name: list(map(unguarded, cells)) for name, cells in table.columns.items()}


def split_labels(cell: Cell) -> list[str]:
    """Returns the labels in a `labels` cell: a list, or text with semicolons between them."""
    cell = unpacked(cell)
    parts = cell.split(";") if isinstance(cell, str) else cell
    parts = parts if isinstance(parts, list | tuple | set) else [parts]
    return [label_of(part) for part in parts if not is_blank(part)]


def _path(column: str) -> Sequence[str]:
    """Returns a column's keys. Names of concepts and classes may hold dots themselves."""
    by_class = r"(probabilities|lower|upper|epistemic_by_class)\.(.+)"
    for pattern in (by_class, rf"(concepts)\.(.+?)\.{by_class}", r"(concepts)\.(.+)\.(\w+)"):
        if match := re.fullmatch(pattern, column):
            return match.groups()
    return [column]


def holds_only_predictions(path: Path, fields: Iterable[str]) -> bool:
    """Tells whether a file has only our output rows, with no column added and no label edited.

    `fields` are the names of a row's fields. It reads a few rows at a time.
    """
    ours = {*fields, "label_probabilities"}
    return all(
        not table.warnings and all(_is_unedited(row, ours) for row in _rows_of(table))
        for table in read_file(path, str(path), ReadOptions(), _BLOCK)
    )


def _is_unedited(row: Row, fields: Container[str]) -> bool:
    """Tells whether a row has only these fields, and labels that agree with its probabilities."""
    concepts = row["concepts"] if isinstance(row.get("concepts"), dict) else {}
    names = (name for part in (row, *concepts.values()) for name in part)
    if not row.get("model_id") or any(x not in fields and x[:5] != "meta." for x in names):
        return False
    labels = split_labels(row.get("labels"))
    if "label_probabilities" in row:
        chosen = list(json.loads(row["label_probabilities"]))
    else:
        chosen = [name for name, part in concepts.items() if labels and part["label"] == "yes"]
    for part in (row, *(part for name, part in concepts.items() if name not in labels)):
        shares = {name: float(x) for name, x in (part.get("probabilities") or {}).items()}
        is_likeliest = shares.get(part.get("label")) == max(shares.values(), default=1)
        if (shares or part.get("label")) and not is_likeliest:
            return False
        if "rating" in part and not re.search(r"\d[.e]", str(part["rating"])):  # Ours are floats.
            return False
    return sorted(chosen) == sorted(labels)
