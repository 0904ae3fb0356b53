"""Parquet files, Arrow tables and DataFrames."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from credal_jax.data.formats.sheet import Sheet, sheet_of_records
from credal_jax.errors import CredalError


def parquet_sheet(source: Path | bytes, name: str) -> Sheet:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        table = pq.read_table(pa.BufferReader(source) if isinstance(source, bytes) else source)
    except (pa.ArrowException, OSError) as error:
        raise CredalError(f"{name} is cut off, or is not Parquet ({error}).") from None
    return arrow_sheet(table, name)


def parquet_sheets(path: Path, size: int) -> Iterator[Sheet]:
    """The rows, `size` at a time."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    first = 1
    try:
        # Without a buffer, a whole row group is read at once, and that may be the whole file.
        with pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            for batch in file.iter_batches(size, use_threads=False):
                yield arrow_sheet(pa.Table.from_batches([batch]), str(path), first)
                first += len(batch)
    except (pa.ArrowException, OSError) as error:
        raise CredalError(f"{path} is cut off, or is not Parquet ({error}).") from None


def arrow_sheet(table: Any, name: str, first: int = 1) -> Sheet:
    import pyarrow as pa

    def cells(column: Any) -> Any:
        inner = getattr(column.type, "value_type", pa.null())
        if pa.types.is_floating(inner) and not pa.types.is_dictionary(column.type):
            return column.to_numpy()  # A Python float for each number would take eight times more.
        return column.to_pylist(maps_as_pydicts="strict")

    return _columns_sheet(name, table.column_names, list(map(cells, table.columns)), first)


def frame_sheet(frame: Any) -> Sheet:
    if any(frame.index.names) and not set(frame.index.names) & set(frame.columns):
        frame = frame.reset_index()
    columns = [frame.iloc[:, index].tolist() for index in range(frame.shape[1])]
    return _columns_sheet("the DataFrame", [str(title) for title in frame.columns], columns)


def _columns_sheet(name: str, titles: list[str], columns: list[Any], first: int = 1) -> Sheet:
    if len(set(titles)) < len(titles):
        raise CredalError(f"{name} has two columns of the same name. Rename one.")
    rows = (dict(zip(titles, row, strict=True)) for row in zip(*columns, strict=True))
    return sheet_of_records(name, enumerate(rows, first))
