"""The raw table, whose cells have no meaning yet, and how data in memory becomes one.

That is rows, JSON values, dicts of arrays, data frames, Arrow tables and Hugging Face data sets.
"""

import array
import dataclasses
import itertools
import json
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from credal_jax.data import limits
from credal_jax.data.cells import Cell, label_of
from credal_jax.data.names import column_key, is_blank, quoted, split_name
from credal_jax.errors import CredalError

T = TypeVar("T")

SCALARS = frozenset({type(None), str, int, float, bool})
_INPUTS = ("text", "sentence", "premise", "review", "features", "embedding", "vector")


@dataclasses.dataclass
class RawTable:
    """The cells of one file, worksheet or container.

    Attributes:
      name: What messages call the table.
      row_numbers: Where each row stands in its source, counted in `unit`.
      columns: The cells under each column's name.
      split: The split of the rows that name none.
      delimiter: The delimiter of a CSV file; "" for a worksheet, and None for any other source.
      notes: What `inspect` says about how the table was read.
      warnings: Notes that are also issued as warnings.
      duplicates: Columns whose name stands twice. Using one is an error.
      nested: Columns such as `a.b` that were taken out of another column.
      class_names: The classes of each column whose type lists them, in order.
      ordered: The columns whose type also says that this order is a scale.
      implied: Column options that follow from the source, such as a tool's id column.
      tool: The annotation tool that exported the table.
      answers: The columns that hold the tool's answers.
      item_columns: Further columns that tell items apart, though their texts are the same.
      annotator: Who cast all the votes, where each annotator has a file.
    """

    name: str
    row_numbers: Sequence[int]
    columns: dict[str, list[Cell]] = dataclasses.field(default_factory=dict)
    unit: str = "row"
    split: str = ""
    delimiter: str | None = None
    notes: list[str] = dataclasses.field(default_factory=list)
    warnings: list[str] = dataclasses.field(default_factory=list)
    duplicates: set[str] = dataclasses.field(default_factory=set)
    nested: set[str] = dataclasses.field(default_factory=set)
    class_names: dict[str, tuple[str, ...]] = dataclasses.field(default_factory=dict)
    ordered: set[str] = dataclasses.field(default_factory=set)
    implied: dict[str, Any] = dataclasses.field(default_factory=dict)
    tool: str | None = None
    answers: tuple[str, ...] = ()
    item_columns: tuple[str, ...] = ()
    annotator: str | None = None

    def __len__(self) -> int:
        return len(self.row_numbers)

    def locate(self, row: int) -> str:
        return f"{self.name}, {self.unit} {self.row_numbers[row]}"

    def filled(self, column: str, most: int | None = None) -> list[Cell]:
        """Returns the column's first `most` cells that are not blank, or all of them."""
        return list(itertools.islice(itertools.filterfalse(is_blank, self.columns[column]), most))

    def drop_rows(self, rows: Iterable[int]) -> None:
        kept = sorted(set(range(len(self))).difference(rows))
        self.columns = {name: [cells[i] for i in kept] for name, cells in self.columns.items()}
        self.row_numbers = [self.row_numbers[i] for i in kept]


def batched(values: Iterable[T], size: int | None) -> Iterator[list[T]]:
    """Yields lists of `size` values, of which the last may be shorter."""
    values = iter(values)
    while batch := list(itertools.islice(values, size)):
        yield batch


def with_columns(table: RawTable, columns: Iterable[tuple[Any, list[Cell]]]) -> RawTable:
    """Fills an empty table. Columns whose names differ only in case or spacing are one."""
    spelling: dict[str, str] = {}
    for title, cells in columns:
        name = spelling.setdefault(column_key(str(title)), str(title))
        if not SCALARS.issuperset(map(type, cells)):
            cells = [_plain(cell, table, row) for row, cell in enumerate(cells)]
        if name in table.columns:
            pairs = list(zip(table.columns[name], cells, strict=True))
            if not all(is_blank(first) or is_blank(second) for first, second in pairs):
                table.duplicates.add(name)
            cells = [second if is_blank(first) else first for first, second in pairs]
        table.columns[name] = cells
    return table


def table_of_records(name: str, records: Iterable[tuple[int, Any]], unit: str = "row") -> RawTable:
    """Builds a table from numbered mappings."""
    numbers, columns = array.array("q"), dict[Any, list[Cell]]()
    share = dict[str, str]().setdefault  # A long file repeats each text for every vote.
    for batch in batched(records, 256):
        for number, row in batch:
            if type(row) is not dict and not isinstance(row, Mapping):
                fault = f"expected an object with named fields; got {quoted(row)}"
                raise CredalError(f"{name}, {unit} {number}: {fault}.")
        keys = dict.fromkeys(itertools.chain.from_iterable(row for _, row in batch))
        columns |= {key: [None] * len(numbers) for key in keys if key not in columns}
        if len(columns) > limits.COLUMNS:
            raise CredalError(f"{name} has more than {limits.COLUMNS} different fields.")
        for key, cells in columns.items():
            cells += [share(x, x) if type(x := row.get(key)) is str else x for _, row in batch]
        numbers.extend([number for number, _ in batch])
    return with_columns(RawTable(name, numbers, unit=unit), columns.items())


def table_of_columns(name: str, columns: Iterable[tuple[Any, Any]], first: int = 1) -> RawTable:
    """Builds a table from named lists, arrays or series, whose rows count from `first`."""
    columns = list(columns)
    cells = [(title, _as_list(column)) for title, column in columns]
    lengths = {title: len(column) for title, column in cells}
    if len(set(lengths.values())) > 1:
        raise CredalError(f"The columns of {name} differ in length: {lengths}.")
    table = RawTable(name, range(first, first + max(lengths.values(), default=0)))
    table.class_names = {str(title): order for title, x in columns if (order := declared_order(x))}
    table.ordered = set(table.class_names)
    return with_columns(table, cells)


def _as_list(column: Any) -> list[Cell]:
    """Returns a column's cells. A vector stays an array, in an eighth of a list's memory."""
    if hasattr(column, "to_pylist") and not is_frame(column):  # NumPy would turn nulls into NaN.
        if re.match(r"\w*list<\w+: (halffloat|float|double)\b", str(column.type)):
            return list(column.to_numpy(zero_copy_only=False))
        return column.to_pylist(maps_as_pydicts="strict")
    if hasattr(column, "iloc") and not is_frame(column):
        return column.tolist()
    if is_array(column):
        array = np.atleast_1d(as_numpy(column))
        return list(array) if array.ndim > 1 else array.tolist()
    return list(column) if isinstance(column, list | tuple | range) else [column]


def declared_order(column: Any) -> tuple[str, ...]:
    """Returns the classes of an ordered categorical of pandas, polars or Arrow, lowest first."""
    kind = getattr(column, "dtype", None)
    if getattr(kind, "ordered", False) or type(kind).__name__ == "Enum":
        return tuple(map(label_of, column.dtype.categories.to_list()))
    if getattr(getattr(column, "type", None), "ordered", False):
        whole = column.combine_chunks() if hasattr(column, "chunks") else column
        return tuple(map(label_of, whole.dictionary.to_pylist()))
    return ()


def tables_of_json(value: Any, name: str) -> list[RawTable]:
    """Reads a list of rows, a list for each split, columns, rows keyed by id, or a single row."""
    if not isinstance(value, dict):
        return [table_of_records(name, enumerate(value if isinstance(value, list) else [value], 1))]
    kinds = set(map(type, value.values()))
    text = next((part for key, part in value.items() if column_key(str(key)) in _INPUTS), None)
    if kinds <= {list, dict} and any(split_name(str(key)) for key in value):
        return [
            dataclasses.replace(table, split=split)
            for split, part in value.items()
            for table in tables_of_json(part, f"{name} [{split}]")
        ]
    if kinds == {list} and value.keys() - {"index"} == {"columns", "data"}:  # pandas' "split" form
        records = [dict(zip(value["columns"], row, strict=False)) for row in value["data"]]
        return tables_of_json(records, name)
    if kinds == {dict} and text:  # pandas' default form, with each column keyed by the index
        return [table_of_columns(name, ((k, list(map(x.get, text))) for k, x in value.items()))]
    if kinds == {dict}:
        table = table_of_records(name, enumerate(value.values(), 1), "entry")
        if "id" not in map(column_key, table.columns):
            table.columns["id"] = list(value)
        return [table]
    if isinstance(text, list):  # In a single row it would be a vector, or tokens with no spaces.
        is_vector = text and all(isinstance(cell, int | float) for cell in text[:9])
        if (kinds <= {list, dict} and not is_vector) or sum(" " in str(x) for x in text[:9]) > 1:
            return [table_of_columns(name, value.items())]
    elif text is None:
        rows = [x for x in value.values() if isinstance(x, list) and x and isinstance(x[0], dict)]
        is_even = kinds == {list} and len(set(map(len, value.values()))) == 1
        if (kinds == {list} and not rows) or (is_even and len(rows) < len(value)):
            return [table_of_columns(name, value.items())]
        if len(rows) == 1 and not {"annotations", "completed_by"} & value.keys():
            return tables_of_json(rows[0], name)
    return [table_of_records(name, [(1, value)])]


def is_array(value: object) -> bool:
    """Tells whether a value is an array, a series or a sparse matrix of any library."""
    return hasattr(value, "__array__") or hasattr(value, "toarray")


def as_numpy(value: Any) -> np.ndarray:
    """Converts what `is_array` accepts. A sparse matrix becomes dense."""
    if not hasattr(value, "toarray"):
        return np.asarray(value)
    if np.prod(value.shape, dtype=float) > limits.TABLE_CELLS:
        raise CredalError(
            f"Features are held dense, and a sparse matrix of shape {value.shape} would have more "
            f"than {limits.TABLE_CELLS} entries. Reduce its width first, as with TruncatedSVD."
        )
    return value.astype(np.float32).toarray()


def _plain(cell: Cell, table: RawTable, row: int, depth: int = 0) -> Cell:
    """Converts a cell to Python's built-in types. Vectors of floats stay arrays."""
    if type(cell) in SCALARS:
        return cell
    if depth >= limits.NESTING:
        raise CredalError(f"{table.locate(row)} is nested more than {limits.NESTING} deep.")
    if type(cell) is list and SCALARS.issuperset(map(type, cell)):
        return list(cell)
    if isinstance(cell, Mapping):
        return {str(key): _plain(value, table, row, depth + 1) for key, value in cell.items()}
    if isinstance(cell, np.generic):
        return cell.item()
    if is_array(cell):
        cell = as_numpy(cell).ravel() if hasattr(cell, "toarray") else np.asarray(cell)
        if cell.dtype.kind == "f" and cell.ndim == 1:
            return cell
        cell = cell.tolist()
    if isinstance(cell, list | tuple | set):
        return [_plain(value, table, row, depth + 1) for value in cell]
    return None if type(cell).__name__ in ("NAType", "NaTType") else cell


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
        return table_of_columns("the DataFrame", frame.items())
    name = f"the {type(frame).__name__}"
    try:
        if not hasattr(frame, "__arrow_c_stream__"):
            frame = narwhals.from_native(frame).lazy().collect().to_arrow()
        return from_arrow(pa.table(frame), name)
    except (TypeError, pa.ArrowException) as error:
        raise CredalError(f"Cannot read {name} ({error}). Give a dict of its columns.") from None


def from_arrow(arrow: Any, name: str, first: int = 1, types: Any = None) -> RawTable:
    """Converts an Arrow table. Unless given, `types` are those that Datasets stored with it."""
    table = table_of_columns(name, zip(arrow.column_names, arrow.columns, strict=True), first)
    stored = json.loads((arrow.schema.metadata or {}).get(b"huggingface", "{}"))
    return _decoded(table, types or stored.get("info", {}).get("features") or {}, parse_json=True)


def from_mapping(mapping: Mapping[Any, Any]) -> list[RawTable]:
    """Reads a dict of arrays, or else what JSON could hold. A frame of features keeps its names."""
    if not any(is_array(part) or isinstance(part, tuple | range) for part in mapping.values()):
        parts = {key: dict(x) if isinstance(x, Mapping) else x for key, x in mapping.items()}
        return tables_of_json(parts, "the data")
    columns = dict(mapping)
    frame: Any = columns.get("features")
    names = tuple(getattr(frame, "column_names", None) or getattr(frame, "columns", ()))
    if not names or not all(isinstance(name, str) and name not in columns for name in names):
        return [table_of_columns("the data", columns.items())]
    del columns["features"]
    table = table_of_columns("the data", [*columns.items(), *((x, frame[x]) for x in names)])
    return [dataclasses.replace(table, implied={"features": names})]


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
