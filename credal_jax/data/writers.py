"""Writes rows as JSON Lines, CSV or Parquet, with few of them in memory at a time.

A late row may add a column or widen a type, so the rows of a CSV or Parquet file first go to a
nameless file beside it. The system's temporary folder is often small, or is itself in memory.
"""

import csv
import json
import pickle
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

from credal_jax.data.raw import batched

Row = Mapping[str, Any]

_BLOCK = 1024  # rows
# The Parquet writer keeps a description of each row group, so one for each block would add up.
_BLOCKS_PER_GROUP = 32


def _replay(spool: IO[bytes]) -> Iterator[list[Row]]:
    end = spool.seek(0, 2)
    spool.seek(0)
    while spool.tell() < end:
        yield pickle.load(spool)


def write_json_lines(rows: Iterable[Row], path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(json.dumps(row, allow_nan=False) + "\n" for row in rows)


def write_csv(rows: Iterable[Row], path: Path, first: Iterable[str] = ()) -> None:
    """Writes flat rows, with the byte-order mark that Excel needs to read UTF-8."""
    names: dict[str, Any] = dict.fromkeys(first)
    with tempfile.TemporaryFile(dir=path.parent) as spool:
        for block in batched(rows, _BLOCK):
            for row in block:
                names.update(row)
            pickle.dump(block, spool)
        with path.open("w", encoding="utf-8-sig", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(names)
            writer.writerows(map(row.get, names) for block in _replay(spool) for row in block)


def write_parquet(rows: Iterable[Row], path: Path) -> None:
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
