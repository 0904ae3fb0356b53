"""Yields the items to predict a block at a time, so that a long file is never in memory.

A first pass finds the columns, the repeated ids and any fault, before time is spent on predictions.
"""

import array
import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool

from credal_jax.data import limits
from credal_jax.data.benchmarks import is_benchmark
from credal_jax.data.given import as_table
from credal_jax.data.items import Item, ItemCollector, comparable, item_of_row, table_of_items
from credal_jax.data.names import SPLITS, column_key
from credal_jax.data.options import ReadOptions, Request
from credal_jax.data.queue_files import is_queue
from credal_jax.data.raw import RawTable, batched
from credal_jax.data.read import prepared
from credal_jax.data.roles import Roles, decide_roles
from credal_jax.data.sources import find_files, read_files
from credal_jax.data.table import VoteTable
from credal_jax.errors import CredalError, warn

# Files that are smaller than this together are read whole, which takes one pass.
STREAM_BYTES = 2**24
# gzip and Parquet are taken to shrink a file by this factor.
_COMPRESSION = {".gz": 16, ".parquet": 16}
# The rows parsed at a time. More are no quicker, and a row of features in JSON takes 25 kB.
_PART_ROWS = 1024

Mask = Bool[np.ndarray, " rows"]


def item_blocks(
    source: Any, options: ReadOptions, *, remembered: ReadOptions | None = None, size: int = 4096
) -> Iterator[VoteTable]:
    """Yields the items of `as_table(source, ..., votes=False)`, `size` at a time.

    A fault anywhere in the source is raised before the first table.
    """
    request = Request(options, remembered or ReadOptions(), votes=False)
    stream = _Stream(_long_files(source), request)
    if stream.find_columns():
        for block in batched(stream.items(), size):
            yield dataclasses.replace(table_of_items(block), options=options)
        return
    table = as_table(source, options, remembered=remembered, votes=False)
    for start in range(0, len(table), size):
        yield table.take(np.arange(start, min(start + size, len(table))))


def _long_files(source: Any) -> dict[Path, str]:
    names = source if isinstance(source, list | tuple) else [source]
    if not all(isinstance(name, str | os.PathLike) and not is_benchmark(name) for name in names):
        return {}
    files, hub_ids = find_files(names)
    if hub_ids or not all(path.is_file() for path in files):  # A pipe cannot be read twice.
        return {}
    total = sum(path.stat().st_size * _COMPRESSION.get(path.suffix.lower(), 1) for path in files)
    return files if total >= STREAM_BYTES else {}


class _Stream:
    """Files that are read three times: for their columns, their repeated ids, and their items."""

    def __init__(self, files: dict[Path, str], request: Request) -> None:
        self._files, self._request = files, request
        self._versions = {path: _version(path) for path in files}
        self._roles: dict[str, Roles] = {}

    def find_columns(self) -> bool:
        """Decides the roles from each column's first value. Returns False if it cannot stream."""
        samples: dict[str, RawTable] = {}
        for part in self._parts():
            if part.tool or is_queue(part):  # Their rows are understood only together.
                return False
            sample = samples.setdefault(part.name, RawTable(part.name, [1]))
            spelling = {column_key(name): name for name in sample.columns}
            for name in list(part.columns)[: limits.COLUMNS - len(spelling)]:
                cells = sample.columns.setdefault(spelling.get(column_key(name), name), [])
                cells += [] if cells else part.filled(name, 1)
            sample.duplicates |= part.duplicates
            sample.warnings = list(dict.fromkeys(sample.warnings + part.warnings))[:9]
        if samples:
            files = decide_roles(list(samples.values()), self._request)
            self._roles = {sample.name: roles for sample, roles in files}
        self._warnings = [f"{x.name}: {text}" for x in samples.values() for text in x.warnings]
        return bool(samples)

    def _parts(self) -> Iterator[RawTable]:
        for path, split in self._files.items():
            part = None
            for part in read_files({path: split}, self._request.given, _PART_ROWS):
                self._check_unchanged(path)
                yield prepared(part, self._request)
            self._check_unchanged(path)
            if part is None:
                raise CredalError(f"{path} has no rows of data.")

    def _check_unchanged(self, path: Path) -> None:
        if _version(path) != self._versions[path]:
            raise CredalError(f"{path} changed while it was read. Run again once it is complete.")

    def _rows(self, wanted: Mask | None = None) -> Iterator[tuple[int, Item, Roles]]:
        """Yields the position and the item of each row, or of each wanted one."""
        start = 0
        for part in self._parts():
            roles, blank = self._roles[part.name], [None] * len(part)
            by_key = {column_key(name): cells for name, cells in part.columns.items()}
            part.columns = {name: by_key.get(column_key(name), blank) for name in roles.used()}
            for row, position in enumerate(range(start, start := start + len(part))):
                if wanted is None or wanted[position]:
                    item = item_of_row(part, roles, row, position)
                    item.split = item.split if item.split in SPLITS else ""
                    yield position, item, roles
            part.columns = {}  # An item keeps its table, but only to name its line.

    def _repeats(self) -> tuple[Mask, Mask]:
        """Marks the rows that add nothing to an earlier one, and those of items that need merging.

        It keeps 17 bytes for each row: hashes of its key and of what it says, and its split.
        """
        keys, facts, splits = array.array("q"), array.array("q"), array.array("b")
        widths: dict[int | None, Item] = {}
        for position, item, _ in self._rows():
            said = item.key and (comparable(item.content), item.group, item.predicted is not None)
            keys.append(hash((item.key or position,)))
            facts.append(hash(said) if isinstance(said, tuple) and any(said) else 0)
            splits.append(("", *SPLITS).index(item.split) if item.key else -1)
            width = len(item.content) if isinstance(item.content, np.ndarray) else None
            if widths.setdefault(width, item) is item:
                table_of_items(list(widths.values()))  # It refuses a second width.
        key, fact, split = map(np.asarray, (keys, facts, splits))
        # Ids may restart in each split, unless some rows name none.
        key = key ^ split if split.all() else key
        _, first, group = np.unique(key, return_index=True, return_inverse=True)
        differs = (fact != fact[first][group]) & (fact != 0) | (split != split[first][group])
        needs_merging = np.isin(group, group[differs])
        return ~needs_merging & (first[group] < np.arange(len(key))), needs_merging

    def items(self) -> Iterator[Item]:
        """Yields each item at its first row. Items that later rows complete are merged first."""
        redundant, needs_merging = self._repeats()
        collector, merged = ItemCollector(skip_other_splits=False), dict[int, Item]()
        for position, item, roles in self._rows(needs_merging) if needs_merging.any() else ():
            if collector.add(item, roles) == len(merged):
                merged[position] = item
        for message in self._warnings:
            warn(message)
        for position, item, _ in self._rows(~redundant):
            if not needs_merging[position] or position in merged:
                yield merged.pop(position, item)


def _version(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_size, path.stat().st_mtime_ns) if path.is_file() else None
