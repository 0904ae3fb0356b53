"""The raw table, whose cells have no meaning yet, and how Python and JSON values become one."""

import array
import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from credal_jax.data import limits
from credal_jax.data.names import column_key, is_blank, quoted, split_name
from credal_jax.errors import CredalError

T = TypeVar("T")
# Whatever a file or a container held.
Cell = Any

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


def tables_of_value(value: Any, name: str) -> list[RawTable]:
    """Reads a list of rows, a list for each split, columns, rows keyed by id, or a single row."""
    if not isinstance(value, dict):
        return [table_of_records(name, enumerate(value if isinstance(value, list) else [value], 1))]
    parts = list(value.values())
    all_containers = bool(parts) and all(isinstance(part, list | dict) for part in parts)
    if all_containers and any(map(split_name, value)):
        return [
            dataclasses.replace(table, split=split)
            for split, part in value.items()
            for table in tables_of_value(part, f"{name} [{split}]")
        ]
    if all_containers and value.keys() - {"index"} == {"columns", "data"}:  # pandas' "split" form
        rows = [dict(zip(value["columns"], row, strict=False)) for row in value["data"]]
        return tables_of_value(rows, name)
    lists = [part for part in parts if isinstance(part, list)]
    of_objects = [part for part in lists if part and isinstance(part[0], dict)]
    inputs = [part for key, part in value.items() if column_key(key) in _INPUTS]
    if inputs:
        first = inputs[0][:9] if isinstance(inputs[0], list) else []
        is_vector = first and all(isinstance(cell, int | float) for cell in first)
        if (all_containers and not is_vector) or sum(" " in str(cell) for cell in first) > 1:
            return [_table_of_columns(value, name)]
    elif all_containers and not lists:
        table = table_of_records(name, enumerate(parts, 1), "entry")
        if "id" not in map(column_key, table.columns):
            table.columns["id"] = list(value)
        return [table]
    elif len(lists) == len(parts) > len(of_objects) and (
        not of_objects or len(set(map(len, lists))) == 1
    ):
        return [_table_of_columns(value, name)]
    elif len(of_objects) == 1 and not {"annotations", "completed_by"} & value.keys():
        return tables_of_value(of_objects[0], name)
    return [table_of_records(name, [(1, value)])]


def _table_of_columns(columns: dict[str, Any], name: str) -> RawTable:
    """Reads columns that are lists, or are mappings from an index as pandas writes them."""
    lengths = {key: len(x) if isinstance(x, list | dict) else 1 for key, x in columns.items()}
    if len(set(lengths.values())) > 1:
        raise CredalError(f"The columns of {name} differ in length: {lengths}.")
    index = next((list(x) for x in columns.values() if isinstance(x, dict)), [])
    cells = (list(map(x.get, index)) if isinstance(x, dict) else x for x in columns.values())
    table = RawTable(name, range(1, max(lengths.values()) + 1))
    return with_columns(table, zip(columns, cells, strict=True))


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
