"""Whatever was given as data, sent to the reader for its kind."""

import dataclasses
import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from credal_jax.data.formats.decoding import decode, read_bytes
from credal_jax.data.formats.delimited import read_delimited
from credal_jax.data.formats.json_text import is_json, read_json, sheets_of_value
from credal_jax.data.formats.sheet import Sheet, sheet_of_records
from credal_jax.data.formats.workbook import read_workbook
from credal_jax.data.names import column_key, split_name
from credal_jax.data.options import ReadOptions
from credal_jax.errors import CredalError

_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx", ".gz")


def read_sheets(source: Any, options: ReadOptions) -> list[Sheet]:
    """One sheet for each file, worksheet or split in `source`."""
    if isinstance(source, str | os.PathLike):
        return _named([source], options)
    if _is_instance(source, "pandas", "DataFrame"):
        return [_frame_sheet(source)]
    if any(_is_instance(source, "datasets", kind) for kind in ("Dataset", "IterableDataset")):
        return [_dataset_sheet(source, "the Dataset")]
    if isinstance(source, Mapping):
        if not any(split_name(str(key)) for key in source):
            return sheets_of_value({str(key): part for key, part in source.items()}, "the data")
        return [
            dataclasses.replace(sheet, split=str(split))
            for split, part in source.items()
            for sheet in read_sheets(part, options)
        ]
    if not isinstance(source, Iterable):
        raise CredalError(
            f"Cannot read votes from a {type(source).__name__}. "
            "Give a path, a DataFrame, a Dataset or a list of dicts."
        )
    parts = list(source)
    if parts and all(isinstance(part, str | os.PathLike) for part in parts):
        return _named(parts, options)
    if parts and all(hasattr(part, "shape") for part in parts):
        return [sheet for part in parts for sheet in read_sheets(part, options)]
    return [sheet_of_records("the data", enumerate(parts, 1))]


def _is_instance(value: Any, module: str, name: str) -> bool:
    """Checks a type without importing its library, which the caller has done if it matters."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def _named(names: list[Any], options: ReadOptions) -> list[Sheet]:
    files, hub_ids = find_files(names)
    sheets = [sheet for name in hub_ids for sheet in _hub_sheets(name)]
    for path, split in files.items():
        for sheet in file_sheets(path, options):
            sheet.split = sheet.split or split
            sheets.append(sheet)
    return sheets


def find_files(names: Iterable[Any]) -> tuple[dict[Path, str], list[str]]:
    """The local files, each with the split that its name gives it, and the hub's ids."""
    files: dict[Path, Path] = {}
    hub_ids = []
    for name in names:
        path = Path(name).expanduser()
        if path.is_dir():
            inside = [f for f in sorted(path.iterdir()) if f.suffix.lower() in _SUFFIXES]
            files |= {
                f.resolve(): f
                for f in inside
                if not f.name.upper().startswith((".", "~$", "README", "LICENSE"))
            }
            if not inside:
                raise CredalError(f"The folder {path} holds no CSV, JSON, Parquet or xlsx file.")
        elif path.exists():
            files[path.resolve()] = path
        elif _is_hub_id(name):
            hub_ids.append(name)
        else:
            raise CredalError(f"There is no file {name}, and no benchmark has that name.")
    splits = {}
    for path in files.values():
        # One file's name says nothing: `test.csv` is often just a trial.
        split = _split_in_name(path) if len(files) > 1 else ""
        if len({file.parent for file in files}) > 1:
            split = split or split_name(path.parent.name) or ""
        splits[path] = split
    return splits, hub_ids


def _split_in_name(path: Path) -> str:
    found = {split_name(word) for word in re.split(r"[^a-z]+", column_key(path.name))} - {None}
    return str(found.pop()) if len(found) == 1 else ""


def file_sheets(path: Path, options: ReadOptions) -> list[Sheet]:
    name = str(path)
    if path.suffix.lower() == ".parquet":
        return [_parquet_sheet(path, name)]
    data = read_bytes(path)
    if data.startswith(b"PAR1"):
        return [_parquet_sheet(data, name)]
    if data.startswith(b"PK\x03\x04"):
        return read_workbook(data, name, options.sheet)
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise CredalError(f"{name} is an old or encrypted Excel file. Save it as xlsx or CSV.")
    text, notes = decode(data, name, options.encoding)
    del data
    sheets = read_json(text, name) if is_json(text, path.name) else [read_delimited(text, name)]
    sheets[0].notes += notes
    return sheets


def _parquet_sheet(source: Path | bytes, name: str) -> Sheet:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        table = pq.read_table(pa.BufferReader(source) if isinstance(source, bytes) else source)
    except (pa.ArrowException, OSError) as error:
        raise CredalError(f"{name} is cut off, or is not Parquet ({error}).") from None
    return _arrow_sheet(table, name)


def parquet_sheets(path: Path, size: int) -> Iterator[Sheet]:
    """The rows, `size` at a time."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    first = 1
    try:
        # Without a buffer, a whole row group is read at once, and that may be the whole file.
        with pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            for batch in file.iter_batches(size, use_threads=False):
                yield _arrow_sheet(pa.Table.from_batches([batch]), str(path), first)
                first += len(batch)
    except (pa.ArrowException, OSError) as error:
        raise CredalError(f"{path} is cut off, or is not Parquet ({error}).") from None


def _arrow_sheet(table: Any, name: str, first: int = 1) -> Sheet:
    import pyarrow as pa

    def cells(column: Any) -> Any:
        inner = getattr(column.type, "value_type", pa.null())
        if pa.types.is_floating(inner) and not pa.types.is_dictionary(column.type):
            return column.to_numpy()  # A Python float for each number would take eight times more.
        return column.to_pylist(maps_as_pydicts="strict")

    return _columns_sheet(name, table.column_names, list(map(cells, table.columns)), first)


def _columns_sheet(name: str, titles: list[str], columns: list[Any], first: int = 1) -> Sheet:
    if len(set(titles)) < len(titles):
        raise CredalError(f"{name} has two columns of the same name. Rename one.")
    rows = (dict(zip(titles, row, strict=True)) for row in zip(*columns, strict=True))
    return sheet_of_records(name, enumerate(rows, first))


def _frame_sheet(frame: Any) -> Sheet:
    if any(frame.index.names) and not set(frame.index.names) & set(frame.columns):
        frame = frame.reset_index()
    columns = [frame.iloc[:, index].tolist() for index in range(frame.shape[1])]
    return _columns_sheet("the DataFrame", [str(title) for title in frame.columns], columns)


def _dataset_sheet(dataset: Any, name: str) -> Sheet:
    if hasattr(dataset, "shape"):
        sheet = _arrow_sheet(dataset.with_format("arrow")[:], name)
    else:  # A stream, whose rows come with their JSON decoded.
        sheet = sheet_of_records(name, enumerate(dataset.with_format(None), 1))
    for title, feature in (dataset.features or {}).items():
        decode = _decoder(feature, stored=hasattr(dataset, "shape"))
        if decode and title in sheet.columns:
            sheet.columns[title] = [decode(cell) for cell in sheet.columns[title]]
    return sheet


def _decoder(feature: Any, *, stored: bool) -> Callable[[Any], Any] | None:
    """What gives a cell its classes' names and its JSON values, at any depth, if it has some."""
    if isinstance(feature, Mapping):
        fields = {key: _decoder(inner, stored=stored) for key, inner in feature.items()}
        if found := {key: decode for key, decode in fields.items() if decode}:
            return lambda cell: cell and cell | {key: f(cell.get(key)) for key, f in found.items()}
    elif hasattr(feature, "feature"):
        if each := _decoder(feature.feature, stored=stored):
            return lambda cell: cell and [each(value) for value in cell]
    elif classes := getattr(feature, "names", None):
        # Datasets marks a row with no label, as in a hidden test set, with -1.
        return dict(enumerate(classes)).get
    elif stored and type(feature).__name__ == "Json":
        return lambda cell: cell and json.loads(cell)
    return None


def _is_hub_id(name: Any) -> bool:
    """`owner/name` or `owner/name:config`, unless it looks like a mistyped path."""
    return (
        isinstance(name, str)
        and re.fullmatch(r"\w[\w.-]*/[\w.-]+(:[\w.-]+)?", name) is not None
        and not name.lower().endswith(_SUFFIXES)
        and not os.path.isdir(name.partition("/")[0])
    )


def load_from_hub(name: str) -> Any:
    """The `DatasetDict` of `owner/name` or `owner/name:config`."""
    import datasets

    repository, _, config = name.partition(":")
    try:
        return datasets.load_dataset(repository, config or None)
    except Exception as error:  # The library passes on its HTTP client's own errors.
        raise CredalError(
            f"{name} is not a file, and did not load from the Hugging Face hub "
            f"{_explained(str(error).strip(), repository)}"
        ) from error


def _explained(message: str, repository: str) -> str:
    """Datasets raises built-in types for these, so only its words tell them apart."""
    if configs := re.search(r"Config name is missing.*?configs: (\[.*?\])", message, re.DOTALL):
        return f"(it has the configurations {configs[1]}). Name one, as {repository}:NAME."
    remedy = "Check the name and the network."
    if "scripts are no longer supported" in message:
        remedy = "Download its data files, and give those."
    elif "gated" in message or "cannot be accessed" in message:
        remedy = "Check the name. For a private or gated data set, set HF_TOKEN."
    cause = message.partition("\n")[0].rstrip(".")
    return f"({cause}). {remedy}"


def _hub_sheets(name: str) -> list[Sheet]:
    return [
        dataclasses.replace(_dataset_sheet(part, f"{name} [{split}]"), split=str(split))
        for split, part in load_from_hub(name).items()
    ]
