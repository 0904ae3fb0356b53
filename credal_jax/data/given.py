"""Whatever a caller gave as data, as a vote table."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from credal_jax.data.benchmarks import is_benchmark, load_benchmark
from credal_jax.data.checks import cautions
from credal_jax.data.counting import declare_classes
from credal_jax.data.names import quoted
from credal_jax.data.options import Classes, ReadOptions
from credal_jax.data.read import read_table
from credal_jax.data.table import VoteTable
from credal_jax.errors import CredalError, warn


def as_table(
    data: Any,
    options: ReadOptions | None = None,
    *,
    classes: Mapping[str, Classes] | None = None,
    remembered: ReadOptions | None = None,
    votes: bool = True,
) -> VoteTable:
    """Takes a table, a benchmark's name, or anything that `read_votes` takes."""
    options = options or ReadOptions()
    if is_benchmark(data):
        if given := options.given():
            raise CredalError(f"--{next(iter(given))} is for files, and {data} is a benchmark.")
        data = load_benchmark(data)
    if isinstance(data, VoteTable):
        return declare_classes(data, classes) if classes else data
    table = read_table(data, options, classes=classes, remembered=remembered, votes=votes)
    for caution in cautions(table) if votes else ():
        warn(caution)
    return table


def as_items(items: Any, options: ReadOptions, remembered: ReadOptions) -> VoteTable:
    """The same without votes. Here a list of strings is texts, and an array is features."""
    if isinstance(items, str) and " " in items and not os.path.exists(items):
        raise CredalError(f"There is no file {quoted(items)}. To predict one text, pass [text].")
    tabular = isinstance(items, str | os.PathLike | Mapping | VoteTable)
    if not tabular and not hasattr(items, "columns") and not hasattr(items, "column_names"):
        items = list(np.asarray(items) if hasattr(items, "__array__") else items)
        if not items:
            return read_table([{"text": ""}], ReadOptions()).take(np.arange(0))
        if not all(isinstance(item, os.PathLike) for item in items):
            items = [_as_row(item) for item in items]
    return as_table(items, options, remembered=remembered, votes=False)


def _as_row(item: Any) -> Mapping[str, Any]:
    if isinstance(item, Mapping):
        return item
    if isinstance(item, str) or not hasattr(item, "__len__"):
        return {"text": item}
    if len(item) == 2 and all(isinstance(part, str) for part in item):
        return {"text": item[0], "text_pair": item[1]}
    return {"features": item}
