"""The Datasets library's tables: in memory, in a saved folder, or on the Hugging Face hub."""

import dataclasses
import json
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from credal_jax.data.formats.columnar import arrow_sheet
from credal_jax.data.formats.sheet import Sheet, sheet_of_records
from credal_jax.errors import CredalError


def dataset_sheet(dataset: Any, name: str) -> Sheet:
    if hasattr(dataset, "shape"):
        sheet = arrow_sheet(dataset.with_format("arrow")[:], name)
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


def is_saved_dataset(path: Path) -> bool:
    """Whether `save_to_disk` wrote this folder. Its JSON files describe the rows, and hold none."""
    marks = ("dataset_dict.json",), ("state.json", "dataset_info.json")
    return any(all((path / name).is_file() for name in names) for names in marks)


def saved_sheets(folder: Path) -> list[Sheet]:
    import datasets

    try:
        # An absolute path cannot be taken for the address of a remote store.
        saved = datasets.load_from_disk(str(folder.resolve()))
    except Exception as error:  # The library passes on what its JSON and Arrow readers raise.
        raise CredalError(
            f"{folder} is a saved data set that is incomplete or damaged ({error}). Save it again."
        ) from error
    if isinstance(saved, Mapping):
        return _split_sheets(saved, str(folder))
    return [dataset_sheet(saved, str(folder))]


def hub_sheets(name: str) -> list[Sheet]:
    return _split_sheets(load_from_hub(name), name)


def _split_sheets(splits: Mapping[Any, Any], name: str) -> list[Sheet]:
    return [
        dataclasses.replace(dataset_sheet(part, f"{name} [{split}]"), split=str(split))
        for split, part in splits.items()
    ]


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
