"""Reads data frames, Arrow tables, dicts of arrays and Hugging Face data sets as raw tables."""

import json
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from credal_jax.data.cells import label_of
from credal_jax.data.raw import (
    Cell,
    RawTable,
    as_numpy,
    is_array,
    table_of_records,
    tables_of_value,
    with_columns,
)
from credal_jax.errors import CredalError


def is_frame(value: object) -> bool:
    return any(hasattr(type(value), name) for name in ("columns", "column_names", "schema"))


def from_frame(frame: Any) -> RawTable:
    """Converts an Arrow table, or any data frame that narwhals knows, lazy ones included."""
    import narwhals
    import pyarrow as pa

    if "pandas" in sys.modules and isinstance(frame, sys.modules["pandas"].DataFrame):
        # Its columns may mix types, which Arrow refuses, and its index may hold the ids.
        if any(frame.index.names) and not set(frame.index.names) & set(frame.columns):
            frame = frame.reset_index()
        table = RawTable("the DataFrame", range(1, len(frame) + 1))
        with_columns(table, ((title, column.tolist()) for title, column in frame.items()))
        return _with_orders(table, dict(frame.items()))
    name = f"the {type(frame).__name__}"
    try:
        if not hasattr(frame, "__arrow_c_stream__"):
            frame = narwhals.from_native(frame).lazy().collect().to_arrow()
        return from_arrow(pa.table(frame), name)
    except (TypeError, pa.ArrowException) as error:
        raise CredalError(f"Cannot read {name} ({error}). Give a dict of its columns.") from None


def from_arrow(arrow: Any, name: str, first: int = 1, types: Any = None) -> RawTable:
    """Converts an Arrow table. Unless given, `types` are those that Datasets stored with it."""
    import pyarrow as pa

    def cells(column: Any) -> list[Cell]:
        inner = getattr(column.type, "value_type", pa.null())
        if pa.types.is_floating(inner) and not pa.types.is_dictionary(column.type):
            return list(column.to_numpy())  # Python floats would take eight times the memory.
        return column.to_pylist(maps_as_pydicts="strict")

    columns = list(zip(arrow.column_names, arrow.columns, strict=True))
    table = RawTable(name, range(first, first + len(arrow)))
    with_columns(table, ((title, cells(column)) for title, column in columns))
    stored = json.loads((arrow.schema.metadata or {}).get(b"huggingface", "{}"))
    types = types or stored.get("info", {}).get("features") or {}
    return _decoded(_with_orders(table, dict(columns)), types, parse_json=True)


def from_mapping(mapping: Mapping[Any, Any]) -> list[RawTable]:
    """Reads a dict of arrays, one row, or rows keyed by id. A frame of features keeps its names."""
    frame = mapping.get("features")
    names = list(getattr(frame, "column_names", None) or getattr(frame, "columns", ()))
    if not all(isinstance(name, str) and name not in mapping for name in names):
        names = []
    columns = {str(key): part for key, part in mapping.items() if key != "features" or not names}
    columns |= {name: frame[name] for name in names}  # type: ignore[index]
    tables = tables_of_value({key: _as_list(part) for key, part in columns.items()}, "the data")
    if names:
        tables[0].implied["features"] = tuple(names)
    return [_with_orders(table, columns) for table in tables]


def _as_list(part: Any) -> Any:
    if hasattr(part, "to_pylist") and not is_frame(part):  # NumPy would turn nulls into NaN.
        return part.to_pylist()
    if is_array(part):
        array = as_numpy(part)
        return list(array) if array.ndim > 1 else array.tolist()
    return list(part) if isinstance(part, Sequence) and not isinstance(part, str | bytes) else part


def declared_order(column: Any) -> tuple[str, ...]:
    """Returns the classes of an ordered categorical of pandas, polars or Arrow, lowest first."""
    kind = getattr(column, "dtype", None)
    if getattr(kind, "ordered", False) or type(kind).__name__ == "Enum":
        return tuple(map(label_of, column.dtype.categories.to_list()))
    if getattr(getattr(column, "type", None), "ordered", False):
        whole = column.combine_chunks() if hasattr(column, "chunks") else column
        return tuple(map(label_of, whole.dictionary.to_pylist()))
    return ()


def _with_orders(table: RawTable, columns: Mapping[Any, Any]) -> RawTable:
    orders = {str(name): order for name, x in columns.items() if (order := declared_order(x))}
    table.class_names |= orders
    table.ordered |= orders.keys()
    return table


def from_dataset(dataset: Any, name: str, split: str = "") -> list[RawTable]:
    """Converts a `Dataset`, an `IterableDataset`, or a mapping from splits to either."""
    if isinstance(dataset, Mapping):
        return [from_dataset(part, f"{name} [{s}]", str(s))[0] for s, part in dataset.items()]
    types = dataset.features.to_dict() if dataset.features else {}
    if hasattr(dataset, "shape"):
        table = from_arrow(dataset.with_format("arrow")[:], name, types=types)
    else:
        table = table_of_records(name, enumerate(dataset.with_format(None), 1))
        table = _decoded(table, types, parse_json=False)  # A stream has parsed its JSON cells.
    table.split = split
    return [table]


def _decoded(table: RawTable, types: dict[str, Any], parse_json: bool) -> RawTable:
    """Replaces each `ClassLabel` index, at any depth, with its name, and parses `Json` cells."""
    for title, kind in types.items():
        if title in table.columns and re.search('"(ClassLabel|Json)"', json.dumps(kind)):
            table.columns[title] = [_decode(x, kind, parse_json) for x in table.columns[title]]
            table.class_names |= _class_names(title, kind)
    return table


def _element_type(kind: Any) -> dict[str, Any]:
    if isinstance(kind, list):
        return _element_type(kind[0])
    is_list = isinstance(kind.get("_type"), str) and "feature" in kind
    return _element_type(kind["feature"]) if is_list else kind


def _decode(cell: Cell, kind: Any, parse_json: bool) -> Cell:
    name = (kind := _element_type(kind)).get("_type")
    if isinstance(cell, list):
        return [_decode(value, kind, parse_json) for value in cell]
    if name == "Json" and parse_json and isinstance(cell, str):
        return json.loads(cell)
    if name == "ClassLabel" and type(cell) is int:  # -1 marks a row with no label.
        return kind["names"][cell] if 0 <= cell < len(kind["names"]) else None
    if isinstance(cell, dict) and not isinstance(name, str):
        return {key: _decode(x, kind.get(key, {}), parse_json) for key, x in cell.items()}
    return cell


def _class_names(title: str, kind: Any) -> Iterator[tuple[str, tuple[str, ...]]]:
    if (kind := _element_type(kind)).get("_type") == "ClassLabel":
        yield title, tuple(kind["names"])
    elif not isinstance(kind.get("_type"), str):
        for key, inner in kind.items():
            yield from _class_names(f"{title}.{key}", inner)
