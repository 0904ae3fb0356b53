"""Rows as Parquet, which needs every column's type before the first row is written."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from credal_jax.data.spool import Spool, batches

_BLOCK = 1024  # rows
# The writer keeps a description of each row group, so one for each block would add up.
_GROUP_BYTES = 2**25

# Each column's Arrow type; None where it has none, and its cells are written as JSON.
Types = dict[str, Any]


def write_parquet(rows: Iterable[Mapping[str, Any]], path: Path) -> None:
    types: Types = {}
    with Spool(path.parent) as spool:
        for block in batches(rows, _BLOCK):
            columns = {}
            for name in dict.fromkeys(name for row in block for name in row):
                # Parquet has no type for an empty object, nor for a `meta` that changes its form.
                columns[name] = [None if (x := row.get(name)) == {} else x for row in block]
                _widen(types, name, columns[name])
            spool.add((len(block), columns))
        types = {name: kind if _is_storable(kind) else None for name, kind in types.items()}
        while (misfit := _write(spool, types, path)) is not None:
            types[misfit] = None


def _widen(types: Types, name: str, cells: list[Any]) -> None:
    import pyarrow as pa

    if (earlier := types.setdefault(name, pa.null())) is not None:
        try:
            both = [pa.schema([(name, kind)]) for kind in (earlier, pa.infer_type(cells))]
            types[name] = pa.unify_schemas(both, promote_options="permissive").types[0]
        except (pa.ArrowException, OverflowError):
            types[name] = None


def _is_storable(kind: Any) -> bool:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        pq.write_table(pa.table({"cells": pa.array([], kind)}), pa.BufferOutputStream())
    except pa.ArrowException:
        return False
    return True


def _write(spool: Spool, types: Types, path: Path) -> str | None:
    """Stops at a cell that does not fit its type, as a huge integer, and names its column."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    schema = pa.schema({name: pa.string() if t is None else t for name, t in types.items()})
    group, held = [], 0
    with pq.ParquetWriter(path, schema) as writer:
        for count, columns in spool:
            arrays = []
            for name, kind in types.items():
                cells = columns.get(name) or [None] * count
                if kind is None:
                    arrays.append(pa.array(list(map(json.dumps, cells))))
                    continue
                try:
                    arrays.append(pa.array(cells, kind))
                except (pa.ArrowException, OverflowError):
                    return name
            group.append(pa.table(arrays, schema=schema))
            if (held := held + group[-1].nbytes) >= _GROUP_BYTES:
                writer.write_table(pa.concat_tables(group))
                group, held = [], 0
        if group:
            writer.write_table(pa.concat_tables(group))
    return None
