"""Output rows as JSON Lines, Parquet or CSV, and back."""

import csv
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from credal_jax._atomic import replacing
from credal_jax.data.formats.sources import read_sheets
from credal_jax.data.options import ReadOptions
from credal_jax.errors import CredalError

Row = Mapping[str, Any]

# A spreadsheet runs a cell that begins so. An apostrophe in front makes it text.
_FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r])")
_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")


def check_suffix(
    path: str | os.PathLike[str],
    allowed: Sequence[str] = (".jsonl", ".csv", ".parquet"),
    flag: str = "out",
) -> str:
    """The format that a file's name asks for."""
    suffix = Path(path).suffix.lower()
    if suffix not in allowed:
        raise CredalError(
            f"--{flag}: {path} must end in {', '.join(allowed[:-1])} or {allowed[-1]}."
        )
    return suffix


def write_rows(rows: Iterable[Row], path: str | os.PathLike[str]) -> None:
    """Writes the whole file or none of it."""
    write = {".jsonl": _write_lines, ".csv": _write_csv, ".parquet": _write_parquet}
    writer = write[check_suffix(path)]
    with replacing(Path(path).expanduser()) as draft:
        writer(rows, draft)


def _write_lines(rows: Iterable[Row], path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="\n") as file:
        for row in rows:
            file.write(json.dumps(row, allow_nan=False) + "\n")


def _write_parquet(rows: Iterable[Row], path: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    rows = list(rows)
    columns = {}
    for name in dict.fromkeys(name for row in rows for name in row):
        # Parquet has no type for an empty object, nor for a `meta` that changes its form.
        cells = [None if row.get(name) == {} else row.get(name) for row in rows]
        try:
            columns[name] = pa.array(cells)
            pq.write_table(pa.table({name: columns[name][:0]}), pa.BufferOutputStream())
        except (pa.ArrowException, OverflowError):
            columns[name] = pa.array([json.dumps(cell) for cell in cells])
    pq.write_table(pa.table(columns), path)


def _write_csv(rows: Iterable[Row], path: Path) -> None:
    flat = [dict(_flatten(row)) for row in rows]
    names = list(dict.fromkeys(name for row in flat for name in row))
    # Excel reads a file as UTF-8 only if it has the byte-order mark.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(_as_cell, names))
        writer.writerows([_as_cell(row.get(name)) for name in names] for row in flat)


def _flatten(row: Row, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in row.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _as_cell(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value):
        return f"'{value}"
    return value


def unguarded(cell: Any) -> Any:
    return cell[1:] if isinstance(cell, str) and cell[:1] == "'" and _FORMULA.match(cell) else cell


def read_rows(path: str | os.PathLike[str]) -> Iterator[Row]:
    """The rows of a file of predictions, nested again if it was flat."""
    for sheet in read_sheets(path, ReadOptions()):
        paths = [_path(name, list(sheet.columns)) for name in sheet.columns]
        for cells in zip(*sheet.columns.values(), strict=True):
            row: dict[str, Any] = {}
            for (*parents, name), cell in zip(paths, cells, strict=True):
                inner = row
                for parent in parents:
                    inner = inner.setdefault(parent, {})
                inner[name] = unguarded(cell)
            yield row


def _path(column: str, columns: Sequence[str]) -> Sequence[str]:
    """A column's keys. Names of concepts and classes may hold dots themselves."""
    by_class = r"(probabilities|lower|upper|epistemic_by_class)\.(.+)"
    for pattern in (by_class, rf"(concepts)\.(.+?)\.{by_class}", r"(concepts)\.(.+)\.(\w+)"):
        if (match := re.fullmatch(pattern, column)) and match[1] not in columns:
            return match.groups()
    return [column]
