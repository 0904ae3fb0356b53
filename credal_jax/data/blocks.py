"""The items to predict, a block at a time, so that a long file is never in memory."""

import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from credal_jax.data.benchmarks import is_benchmark
from credal_jax.data.columns import Roles
from credal_jax.data.counting import count_votes
from credal_jax.data.formats.sheet import Sheet
from credal_jax.data.formats.sources import find_files
from credal_jax.data.formats.streams import open_streams, unchanged
from credal_jax.data.given import as_table
from credal_jax.data.items import Gatherer, Item, new_item
from credal_jax.data.options import ReadOptions
from credal_jax.data.repeats import Repeats
from credal_jax.data.rows import content_of
from credal_jax.data.spool import batches
from credal_jax.data.survey import NeedsWholeError, Part, survey
from credal_jax.data.table import BY_ITEM, VoteTable
from credal_jax.errors import CredalError

# Files that are smaller than this together are read whole, which takes one pass.
STREAM_BYTES = 2**24
# What gzip and Parquet are taken to shrink a file by.
_PACKING = 16
# Rows parsed at a time. More are no quicker, and a row of features in JSON takes 25 kB.
_SHEET_ROWS = 1024


def item_blocks(
    source: Any, options: ReadOptions, *, remembered: ReadOptions | None = None, size: int = 4096
) -> Iterator[VoteTable]:
    """The items of `as_table(source, ..., votes=False)`, in tables of `size` but for the last.

    A fault anywhere in the source is raised before the first table.
    """
    if size < 1:
        raise ValueError(f"size must be at least 1; got {size}.")
    items = _streamed_items(source, options, remembered or ReadOptions())
    if items is None:
        yield from _slices(as_table(source, options, remembered=remembered, votes=False), size)
    else:
        for block in batches(items, size):
            yield dataclasses.replace(count_votes(block, ()), options=options)


def _slices(table: VoteTable, size: int) -> Iterator[VoteTable]:
    names = [name for name in (*BY_ITEM, "votes", "exact") if getattr(table, name) is not None]
    for start in range(0, len(table), size):
        columns = {name: getattr(table, name)[start : start + size] for name in names}
        yield dataclasses.replace(table, **columns)


def _streamed_items(
    source: Any, options: ReadOptions, remembered: ReadOptions
) -> Iterator[Item] | None:
    """None if the source is to be read whole."""
    parts = []
    for path, split in _long_files(source).items():
        check = unchanged(path)
        parts += [
            Part(str(path), s, split, check) for s in open_streams(path, options, _SHEET_ROWS)
        ]
    try:
        return _items(parts, *survey(parts, options, remembered)) if parts else None
    except NeedsWholeError:
        return None


def _long_files(source: Any) -> dict[Path, str]:
    names = source if isinstance(source, list | tuple) else [source]
    if not all(isinstance(name, str | os.PathLike) and not is_benchmark(name) for name in names):
        return {}
    files, hub_ids = find_files(names)
    # A pipe cannot be read twice.
    if hub_ids or not all(path.is_file() for path in files):
        return {}
    packed = (".gz", ".parquet")
    total = sum(f.stat().st_size * (_PACKING if f.suffix.lower() in packed else 1) for f in files)
    return files if total >= STREAM_BYTES else {}


def _sheets(parts: list[Part], roles: list[Roles]) -> Iterator[tuple[Sheet, Roles, slice]]:
    """Each sheet with the positions of its rows among all."""
    start = 0
    for part, its_roles in zip(parts, roles, strict=True):
        for sheet in part.sheets():
            yield sheet, its_roles, slice(start, start := start + len(sheet))
            sheet.columns = {}  # An item keeps its sheet, but only to name its line.


def _items(parts: list[Part], roles: list[Roles], repeats: Repeats) -> Iterator[Item]:
    merged = _merged(parts, roles, repeats) if repeats.tangled.any() else {}
    for sheet, its_roles, span in _sheets(parts, roles):
        tangled = repeats.tangled[span].tolist()
        for row in np.flatnonzero(~repeats.idle[span]).tolist():
            if not tangled[row]:
                content = content_of(sheet, its_roles, row)
                yield new_item(sheet, its_roles, row, span.start + row, content)
            elif item := merged.pop(span.start + row, None):
                yield item


def _merged(parts: list[Part], roles: list[Roles], repeats: Repeats) -> dict[int, Item]:
    """The items that later rows complete, by the position of their first row."""
    gatherer = Gatherer(votes=False)
    merged: dict[int, Item] = {}
    for sheet, its_roles, span in _sheets(parts, roles):
        for row in np.flatnonzero(repeats.tangled[span]).tolist():
            try:
                gatherer.item(sheet, its_roles, row, span.start + row)
            except CredalError as error:
                raise CredalError(f"{sheet.place(row)}: {error}") from None
            if len(gatherer.items) > len(merged):
                merged[span.start + row] = gatherer.items[-1]
    return merged
