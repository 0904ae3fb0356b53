"""Sends each kind of source to its reader: paths, hub ids and objects in memory."""

import dataclasses
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from credal_jax.data.formats import SUFFIXES, is_data_file, read_file, splits_in_names
from credal_jax.data.names import quoted, split_name
from credal_jax.data.options import ReadOptions
from credal_jax.data.raw import (
    RawTable,
    from_dataset,
    from_frame,
    from_mapping,
    is_array,
    is_frame,
    table_of_records,
)
from credal_jax.errors import CredalError


def read_raw(source: Any, options: ReadOptions) -> list[RawTable]:
    """Returns one table for each file, worksheet or split in `source`."""
    if isinstance(source, Mapping):
        if not any(split_name(str(key)) for key in source):
            return from_mapping(source)
        return [
            dataclasses.replace(table, split=str(split))
            for split, part in source.items()
            for table in read_raw(part, options)
        ]
    # Importing Datasets takes seconds, and a caller who holds a Dataset has done it already.
    library = sys.modules.get("datasets")
    if library and isinstance(source, library.Dataset | library.IterableDataset):
        return from_dataset(source, "the Dataset")
    if is_frame(source):
        return [from_frame(source)]
    if hasattr(source, "read"):
        data, name = source.read(), str(getattr(source, "name", "the file"))
        return list(read_file(data.encode() if isinstance(data, str) else data, name, options))
    if names := getattr(getattr(source, "dtype", None), "names", None):  # A structured array.
        return from_mapping({name: source[name] for name in names})
    is_several = isinstance(source, Iterable) and not isinstance(source, str)
    parts = list(source) if is_several and not hasattr(source, "toarray") else [source]
    if not parts or any(isinstance(part, Mapping) for part in parts):
        return [table_of_records("the data", enumerate(parts, 1))]
    if all(map(is_frame, parts)):
        return [table for part in parts for table in read_raw(part, options)]
    are_names = all(isinstance(part, str | os.PathLike) for part in parts)
    if not are_names or (is_array(source) and not os.path.exists(parts[0])):
        raise CredalError(
            f"Cannot read votes from this {type(source).__name__}, which has no named columns. "
            "Give a path, a data frame, a list of dicts, or a dict of arrays such as "
            "{'features': X, 'label': y} or {'text': texts, 'label': y}."
        )
    files, hub_ids = find_files(parts)
    tables = [table for name in hub_ids for table in from_dataset(load_from_hub(name), name)]
    return [*tables, *read_files(files, options)]


def find_files(names: Iterable[str | os.PathLike[str]]) -> tuple[dict[Path, str], list[str]]:
    """Returns the local files with their splits, and the hub ids. A saved data set is one file."""
    files, hub_ids = dict[Path, Path](), []
    for name in names:
        path, text = Path(os.path.expanduser(name)), os.fspath(name)
        is_file_name = text.lower().endswith((*SUFFIXES, ".zip"))
        if os.path.isdir(path) and not _is_saved_dataset(path):
            if not (inside := list(filter(is_data_file, sorted(path.iterdir())))):
                raise CredalError(f"The folder {path} holds no CSV, JSON, Parquet or xlsx file.")
            if (path / "monitor.html").is_file():  # Its other files only describe these two.
                inside = [file for file in inside if file.stem in ("items", "sample")]
            files |= {file.resolve(): file for file in inside}
        elif os.path.exists(path):
            files[path.resolve()] = path
        elif re.match(r"[A-Za-z][\w+.-]+:/", text):
            raise CredalError(f"{text} is an address, and only local files are read. Download it.")
        elif " " in text and not is_file_name:
            raise CredalError(
                f"There is no file {quoted(text)}. If this is a text, give the texts with their "
                "labels, as in {'text': texts, 'label': labels}."
            )
        elif text is name and not is_file_name and _is_hub_id(text):
            hub_ids.append(text)
        else:
            raise CredalError(f"There is no file {text}, and no benchmark has that name.")
    return splits_in_names(list(files.values())), hub_ids


def read_files(
    splits: Mapping[Path, str], options: ReadOptions, size: int | None = None
) -> Iterator[RawTable]:
    """Yields the tables of each file, in parts of `size` rows where its format allows."""
    for path, split in splits.items():
        tables: Iterable[RawTable]
        if _is_saved_dataset(path):
            tables = from_dataset(_load_from_disk(path), str(path))
        elif path.is_dir():  # Spark and Dask write a Parquet table as a folder of that name.
            tables = read_files(dict.fromkeys(find_files([path])[0], split), options, size)
        else:
            file = path if path.is_file() else path.read_bytes()
            tables = read_file(file, str(path), options, size)
        for table in tables:
            table.split = table.split or split
            yield table


def _is_hub_id(name: str) -> bool:
    is_in_a_folder = os.path.isdir(name.partition("/")[0])
    return not is_in_a_folder and bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+(:[\w.-]+)?", name))


def _is_saved_dataset(path: Path) -> bool:
    marks = ("dataset_dict.json",), ("state.json", "dataset_info.json")
    return any(all((path / name).is_file() for name in names) for names in marks)


def _load_from_disk(folder: Path) -> Any:
    import datasets

    try:  # An absolute path cannot be taken for the address of a remote store.
        return datasets.load_from_disk(str(folder.resolve()))
    except Exception as error:  # The library passes on what its JSON and Arrow readers raise.
        raise CredalError(
            f"{folder} is a saved data set that is incomplete or damaged ({error}). Save it again."
        ) from error


def load_from_hub(name: str) -> Any:
    """Returns the `DatasetDict` of `owner/name` or `owner/name:config`."""
    import datasets

    repository, _, config = name.partition(":")
    try:
        return datasets.load_dataset(repository, config or None)
    except Exception as error:  # Datasets raises built-in types, so only its words tell them apart.
        message, remedy = str(error).strip(), "Check the name and the network."
        cause = message.partition("\n")[0].rstrip(".")
        if configs := re.search(r"(?s)Config name is missing.*?configs: (\[.*?\])", message):
            cause = f"it has the configurations {configs[1]}"
            remedy = f"Name one, as {repository}:NAME."
        elif "scripts are no longer supported" in message:
            remedy = "Download its data files, and give those."
        elif "gated" in message or "cannot be accessed" in message:
            remedy = "Check the name. For a private or gated data set, set HF_TOKEN."
        raise CredalError(
            f"{name} is not a file, and did not load from the Hugging Face hub ({cause}). {remedy}"
        ) from error
