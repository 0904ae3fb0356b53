"""Whatever was given as data, sent to the reader for its kind."""

import dataclasses
import os
import re
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from credal_jax.data.formats.columnar import frame_sheet, parquet_sheet
from credal_jax.data.formats.decoding import decode, read_bytes
from credal_jax.data.formats.delimited import read_delimited
from credal_jax.data.formats.hub import dataset_sheet, hub_sheets, is_saved_dataset, saved_sheets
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
        return [frame_sheet(source)]
    if any(_is_instance(source, "datasets", kind) for kind in ("Dataset", "IterableDataset")):
        return [dataset_sheet(source, "the Dataset")]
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
    sheets = [sheet for name in hub_ids for sheet in hub_sheets(name)]
    for path, split in files.items():
        for sheet in file_sheets(path, options):
            sheet.split = sheet.split or split
            sheets.append(sheet)
    return sheets


def find_files(names: Iterable[Any]) -> tuple[dict[Path, str], list[str]]:
    """The local files, each with the split that its name gives it, and the hub's ids.

    A folder that Datasets saved counts as one file.
    """
    files: dict[Path, Path] = {}
    hub_ids = []
    for name in names:
        path = Path(name).expanduser()
        if path.is_dir() and not is_saved_dataset(path):
            inside = [f for f in sorted(path.iterdir()) if _is_data(f)]
            files |= {f.resolve(): f for f in inside}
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


def _is_data(path: Path) -> bool:
    aside = path.name.upper().startswith((".", "~$", "README", "LICENSE"))
    return path.suffix.lower() in _SUFFIXES and not aside


def _split_in_name(path: Path) -> str:
    found = {split_name(word) for word in re.split(r"[^a-z]+", column_key(path.name))} - {None}
    return str(found.pop()) if len(found) == 1 else ""


def file_sheets(path: Path, options: ReadOptions) -> list[Sheet]:
    name = str(path)
    if is_saved_dataset(path):
        return saved_sheets(path)
    if path.suffix.lower() == ".parquet":
        return [parquet_sheet(path, name)]
    data = read_bytes(path)
    if data.startswith(b"PAR1"):
        return [parquet_sheet(data, name)]
    if data.startswith(b"PK\x03\x04"):
        return read_workbook(data, name, options.sheet)
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise CredalError(f"{name} is an old or encrypted Excel file. Save it as xlsx or CSV.")
    text, notes = decode(data, name, options.encoding)
    del data
    sheets = read_json(text, name) if is_json(text, path.name) else [read_delimited(text, name)]
    sheets[0].notes += notes
    return sheets


def _is_hub_id(name: Any) -> bool:
    """`owner/name` or `owner/name:config`, unless it looks like a mistyped path."""
    return (
        isinstance(name, str)
        and re.fullmatch(r"\w[\w.-]*/[\w.-]+(:[\w.-]+)?", name) is not None
        and not name.lower().endswith(_SUFFIXES)
        and not os.path.isdir(name.partition("/")[0])
    )
