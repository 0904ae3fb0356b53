"""A file as a run of short sheets, which can be gone through more than once."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path

from credal_jax.data import limits
from credal_jax.data.formats.columnar import parquet_sheets
from credal_jax.data.formats.decoding import byte_chunks, find_encoding, text_chunks
from credal_jax.data.formats.delimited import Delimited
from credal_jax.data.formats.json_text import is_json, json_values
from credal_jax.data.formats.sheet import Sheet, sheet_of_records
from credal_jax.data.formats.sources import file_sheets
from credal_jax.data.options import ReadOptions
from credal_jax.errors import CredalError

Stream = Callable[[], Iterator[Sheet]]

# Workbooks, and Parquet within gzip, cannot be read from front to back.
_BINARY = (b"PAR1", b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


class _NoRowError(Exception):
    """A JSON value that is too long to be one row of many."""


def open_streams(path: Path, options: ReadOptions, size: int) -> list[Stream]:
    """One stream for each sheet of `file_sheets`. A format that has no other way is read whole."""
    if stream := _stream(path, options, size):
        return [stream]
    return [functools.partial(_copy, sheet) for sheet in file_sheets(path, options)]


def _copy(sheet: Sheet) -> Iterator[Sheet]:
    yield dataclasses.replace(sheet, columns=dict(sheet.columns))


def _stream(path: Path, options: ReadOptions, size: int) -> Stream | None:
    name = str(path)
    if path.suffix.lower() == ".parquet":
        return functools.partial(parquet_sheets, path, size)
    if next(byte_chunks(path), b"").startswith(_BINARY):
        return None
    encoding = find_encoding(lambda: byte_chunks(path), options.encoding)

    def chunks() -> Iterator[str]:
        return text_chunks(byte_chunks(path), name, encoding)

    start = next(filter(str.strip, chunks()), "")
    if not is_json(start, path.name):
        return functools.partial(Delimited(chunks, name).sheets, size)
    if not start.lstrip().startswith("{") or not _has_two_values(chunks(), name):
        return None
    spelling: dict[str, str] = {}

    def sheets() -> Iterator[Sheet]:
        rows = json_values(chunks(), name)
        while sheet := sheet_of_records(name, itertools.islice(rows, size), "line", spelling):
            yield sheet

    return sheets


def _has_two_values(chunks: Iterator[str], name: str) -> bool:
    """One value alone holds all the rows in some form."""

    def start() -> Iterator[str]:
        length = 0
        for text in chunks:
            if (length := length + len(text)) > 8 * limits.ROW_CHARACTERS:
                raise _NoRowError
            yield text

    try:
        return len(list(itertools.islice(json_values(start(), name), 2))) == 2
    except _NoRowError:
        return False


def unchanged(path: Path) -> Callable[[], None]:
    """A check for later. What one pass learned is false of a file that was since written to."""

    def state() -> tuple[int, int] | None:
        return (path.stat().st_size, path.stat().st_mtime_ns) if path.is_file() else None

    def check() -> None:
        if state() != before:
            raise CredalError(f"{path} changed while it was read. Run again once it is complete.")

    before = state()
    return check
