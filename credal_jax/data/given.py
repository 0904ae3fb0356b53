"""Turns whatever a caller gave as data into a vote table."""

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from credal_jax.data.benchmarks import is_benchmark, load_benchmark
from credal_jax.data.cells import Cell, parse_text
from credal_jax.data.classes import Declared, declare_classes
from credal_jax.data.items import Item, table_of_items
from credal_jax.data.joining import join_tables, with_feature_order
from credal_jax.data.names import quoted
from credal_jax.data.options import ReadOptions, Request
from credal_jax.data.raw import as_numpy, is_array, is_frame
from credal_jax.data.read import checked, read_table
from credal_jax.data.slot_columns import NoLabelError
from credal_jax.data.table import Slot, VoteTable, class_mask, identity, regroup_classes
from credal_jax.errors import CredalError, CredalWarning, warn


def as_table(
    data: Any,
    options: ReadOptions | None = None,
    *,
    classes: Declared | None = None,
    remembered: ReadOptions | None = None,
    **how: Any,
) -> VoteTable:
    """Takes a table, a benchmark's name, anything that `read_votes` takes, or a list of these.

    `classes` is as for `read_votes`, and the other arguments are the fields of a `Request`.
    """
    request = Request(options or ReadOptions(), remembered or ReadOptions(), **how)
    if isinstance(data, list | tuple) and any(map(_is_whole, data)):
        parts = [as_table(x) if _is_whole(x) else read_table(x, request) for x in data]
        data = checked(join_tables(parts)) if request.votes else join_tables(parts)
    if is_benchmark(data):
        if given := request.given.given():
            raise CredalError(f"--{next(iter(given))} is for files, and {data} is a benchmark.")
        data = load_benchmark(data)
    if isinstance(data, VoteTable):
        data = with_feature_order(data, request.remembered.features)
        return declare_classes(data, classes) if classes else data
    table = read_table(data, request, classes)
    return checked(table) if request.votes else table


def _is_whole(data: object) -> bool:
    return isinstance(data, VoteTable) or is_benchmark(data)


def votes_so_far(
    source: Any,
    items: VoteTable,
    slots: Sequence[Slot],
    options: ReadOptions,
    remembered: ReadOptions,
) -> Float[np.ndarray, "items slots classes"]:
    """Returns the votes for known classes that `items` have in `source`, if it has any."""
    mask = class_mask(slots)
    votes = np.zeros((len(items), *mask.shape), np.float32)
    try:
        with warnings.catch_warnings(action="ignore", category=CredalWarning):
            voted = regroup_classes(as_table(source, options, remembered=remembered), slots)
    except CredalError as error:
        if options.names_slots:
            raise
        if not isinstance(error, NoLabelError):
            warn(f"The items are taken to have no votes. If they have some: {error}")
        return votes
    places = {identity(content): i for i, content in enumerate(voted.contents)}
    for row, content in zip(votes, items.contents, strict=True):
        if (place := places.get(identity(content))) is not None:
            row[:] = voted.votes[place, :, : mask.shape[1]] * mask
    return votes


def as_source(items: Any) -> Any:
    """Returns what `as_table` takes. Here a list of strings is texts, and an array is features."""
    if isinstance(items, str) and " " in items and not os.path.exists(items):
        raise CredalError(f"There is no file {quoted(items)}. To predict one text, pass [text].")
    is_tabular = isinstance(items, str | os.PathLike | Mapping | VoteTable) or is_frame(items)
    if is_tabular or hasattr(items, "read") or getattr(getattr(items, "dtype", 0), "names", None):
        return items
    items = as_numpy(items) if is_array(items) else items
    if not isinstance(items, Iterable) or getattr(items, "ndim", 1) == 0:
        raise CredalError(f"Cannot predict {quoted(items)}. Give a list of texts or of vectors.")
    items = list(items)
    if all(isinstance(item, str) or _is_pair(item) for item in items):
        return _table_of_texts(items)
    if all(isinstance(item, int | float | np.number) for item in items):
        raise CredalError(
            f"These {len(items)} numbers are one vector. To predict it, pass [vector]; features "
            "have the shape (items, width)."
        )
    is_parts = all(isinstance(item, os.PathLike) or is_frame(item) for item in items)
    return items if is_parts else list(map(_as_row, items))


def _is_pair(item: object) -> bool:
    if not isinstance(item, list | tuple | np.ndarray):
        return False
    return len(item) == 2 and all(isinstance(part, str) for part in item)


def _table_of_texts(texts: Sequence[str | Sequence[str] | np.ndarray]) -> VoteTable:
    """Builds the table directly, since bare texts have no columns to find."""
    items = []
    for position, text in enumerate(texts):
        try:
            first, second = (
                parse_text(str(x)) for x in ((text, "") if isinstance(text, str) else text)
            )
        except CredalError as error:
            raise CredalError(f"the data, row {position + 1}: {error}") from None
        items.append(Item(str(position), (first, second) if second else first))
    return table_of_items(items)


def _as_row(item: Cell) -> Mapping[str, Cell]:
    if isinstance(item, Mapping):
        return item
    if isinstance(item, str) or not hasattr(item, "__len__"):
        return {"text": item}
    if _is_pair(item):
        return {"text": item[0], "text_pair": item[1]}
    return {"features": item}
