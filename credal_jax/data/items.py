"""Gathers rows into items, each with its id, text or features, split, group and metadata."""

import collections
import dataclasses
import functools
import json
import math
import re
import unicodedata
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from credal_jax.data.cells import Cell, number_or_nan, parse_text, parse_vector, unpacked
from credal_jax.data.columns import class_names
from credal_jax.data.names import (
    as_text,
    column_key,
    flag,
    is_blank,
    listed,
    normalized,
    quoted,
    split_name,
)
from credal_jax.data.options import NONE
from credal_jax.data.raw import SCALARS, RawTable
from credal_jax.data.roles import Roles
from credal_jax.data.table import Content, VoteTable, content_digest, identity
from credal_jax.errors import CredalError

_TO_JSON = json.JSONEncoder(default=lambda x: x.tolist() if hasattr(x, "tolist") else str(x)).encode
_FROM_JSON = json.JSONDecoder(parse_constant=lambda _: None).decode
_TOTAL = re.compile(
    r"(?i)\s*((grand|sub|column|overall)[ -]?)?(total(s|e|t)?|sum(me|a)?|totaal|gesamt|somme"
    r"|итого|合計|合计|总计)( \w+)?[\s:.]*"
)
_class_names = functools.lru_cache(16)(class_names)


@dataclasses.dataclass(slots=True)
class Item:
    """What one row says about its item. Rows share a `key` if they are about the same item."""

    id: str
    content: Content
    split: str = ""
    group: str = ""
    meta: Any = None
    predicted: Any = None
    key: Hashable = None
    origin: tuple[RawTable, int] | None = None

    def locate(self) -> str:
        return RawTable.locate(*self.origin) if self.origin else f"item {self.id}"


def item_of_row(table: RawTable, roles: Roles, row: int, position: int) -> Item:
    """Reads one row's item. `position` counts the rows of all tables, and is the default id."""

    def text(column: str | None) -> str:
        return as_text(table.columns[column][row]).strip() if column else ""

    try:
        content = _content(table, roles, row)
    except CredalError as error:
        raise CredalError(f"{table.locate(row)}: {error}") from None
    given_id = text(roles.id)
    key: Hashable = normalized(given_id).removesuffix(".0") or None
    # With no id, rows that name their annotators are one item if their texts are the same.
    if not key and roles.annotator and (same := identity(content)):
        key = (same,)
    if key and table.item_columns and not roles.options.id:
        names = sorted(set(table.item_columns) - {roles.text, roles.text_pair, roles.id})
        key = (key, *map(text, names)) if names else key
    return Item(
        id=given_id or (f"row-{position}" if roles.id else str(position)),
        content=content,
        split=split_name(split := text(roles.split_column) or table.split) or split,
        group=text(roles.group),
        meta=_meta(table, roles, row) if roles.meta else None,
        predicted=_predicted(table, roles, row) if roles.predicted else None,
        key=key,
        origin=(table, row),
    )


def _content(table: RawTable, roles: Roles, row: int) -> Content:
    """Returns the row's text, pair of texts or vector. A row with none has an empty vector."""
    if roles.text:
        first = parse_text(table.columns[roles.text][row])
        second = parse_text(table.columns[roles.text_pair][row]) if roles.text_pair else ""
        return (first, second) if second else first
    if not (cells := [table.columns[column][row] for column in roles.features]):
        return np.zeros(0, np.float32)
    return parse_vector(cells if cells[1:] else cells[0], table.delimiter not in (None, "", ","))


def _meta(table: RawTable, roles: Roles, row: int) -> Any:
    cells: Cell = {column: table.columns[column][row] for column in roles.meta}
    if [column_key(column) for column in roles.meta] == ["meta"]:
        (cell,) = cells.values()
        cells = None if is_blank(cell) else unpacked(cell)
    return None if cells is None else _FROM_JSON(_TO_JSON(cells))


def _predicted(table: RawTable, roles: Roles, row: int) -> Cell:
    """Returns what the user's own model predicted, which `predicted.py` checks if it is needed."""
    cells = [table.columns[column][row] for column in roles.predicted]
    if all(map(is_blank, cells)):
        return None
    if len(cells) == 1 and not any(roles.predicted.values()):
        return unpacked(cells[0])
    names = zip(roles.predicted.values(), _class_names(tuple(roles.predicted)), strict=True)
    return {given or name: cell for (given, name), cell in zip(names, cells, strict=True)}


def comparable(content: Content) -> bytes:
    """Returns what rows with one id must share. Some systems store accents apart from letters."""
    return identity(unicodedata.normalize("NFC", content) if isinstance(content, str) else content)


class ItemCollector:
    """Merges the rows of one table after another into `items`.

    With `skip_other_splits`, rows whose split has an unknown name are left out.
    """

    def __init__(self, *, skip_other_splits: bool) -> None:
        self.items: list[Item] = []
        self._skipped = collections.Counter[str]()
        self._skip_other_splits, self._n_rows = skip_other_splits, 0
        self._by_key: dict[Hashable, list[int]] = {}

    def add_table(self, table: RawTable, roles: Roles) -> list[int]:
        """Returns the index of each row's item, or -1 for a row that is skipped."""
        names = roles.text, roles.text_pair, roles.id, roles.group, roles.split_column
        described = (*names, *roles.features, *roles.predicted, *table.item_columns)
        described += roles.machine_label
        columns = [table.columns[name] for name in described if name]
        signatures: Iterable[Hashable] = range(len(table))
        if columns and all(SCALARS.issuperset(map(type, cells)) for cells in columns):
            signatures = zip(*columns, strict=True)
        # A row that says just what an earlier one did about its item needs no second look.
        indices, seen = [], dict[Hashable, int]()
        for row, signature in enumerate(signatures):
            if (index := seen.get(signature)) is None:
                item = item_of_row(table, roles, row, self._n_rows + row)
                if (index := self.add(item, roles)) >= 0 and item.key:
                    seen[signature] = index
            indices.append(index)
        self._n_rows += len(table)
        return indices

    def add(self, item: Item, roles: Roles) -> int:
        """Adds a row's item, or completes an earlier one with it, and returns its index."""
        if item.split and not split_name(item.split):
            if self._skip_other_splits:
                self._skipped[item.split] += 1
                return -1
            item.split = ""
        # Ids may restart in each split, and a row that names no split belongs to any.
        known = self._by_key.setdefault(item.key, []) if item.key else []
        for index in known:
            earlier = self.items[index]
            if earlier.split == item.split or not (earlier.split and item.split):
                _complete(earlier, item, roles)
                return index
        known.append(len(self.items))
        self.items.append(item)
        return known[-1]

    def warnings(self) -> list[str]:
        counts = ", ".join(f"{n} of {quoted(split)}" for split, n in self._skipped.most_common(5))
        message = (
            f"skipped rows whose split is not train, validation or test: {counts}. If that column "
            f"holds no splits, pass --split_column={NONE}."
        )
        return [message] if counts else []


def _complete(item: Item, later: Item, roles: Roles) -> None:
    if is_blank(item.content):
        item.content = later.content
    elif not is_blank(later.content) and comparable(item.content) != comparable(later.content):
        column = roles.text or [*roles.features, "text"][0]
        raise CredalError(
            f"{later.locate()}: id {quoted(later.id)} has another text at {item.locate()}. Give "
            f"each text its own id, or match rows by their texts with {flag('id', column)}."
        )
    item.split, item.group = item.split or later.split, item.group or later.group
    if isinstance(item.meta, dict) and isinstance(later.meta, dict):
        item.meta = later.meta | {name: x for name, x in item.meta.items() if not is_blank(x)}
    item.meta = later.meta if item.meta is None else item.meta
    item.predicted = later.predicted if item.predicted is None else item.predicted


def tidy_rows(table: RawTable, roles: Roles) -> None:
    """Drops the rows of totals that people add, and blanks R's `NA` among numeric ids."""
    for name in filter(None, (roles.id, roles.group, roles.annotator)) if table.delimiter else ():
        cells = table.columns[name]
        if "NA" in cells and all(x in ("NA", "") or str(x).isdigit() for x in cells):
            table.columns[name] = ["" if cell == "NA" else cell for cell in cells]
            table.warnings.append(f"'NA' among the numbers in {name!r} was read as blank.")
    if not roles.text:
        return
    blank = (row for row, text in enumerate(table.columns[roles.text]) if text == "")
    rows = sorted({*blank, *range(max(1, len(table) - 3), len(table))})
    if totals := [row for row in rows if _is_total(table, roles, roles.text, row)]:
        places = f"{table.unit} {listed(table.row_numbers[row] for row in totals)}"
        table.warnings.append(f"left out what looks like a row of totals, on {places}.")
        table.drop_rows(totals)


def _is_total(table: RawTable, roles: Roles, text_column: str, row: int) -> bool:
    """Tells whether a row has a caption and no text, or holds the sums of the rows above."""
    text = as_text(table.columns[text_column][row]).strip()
    others = filter(None, (next(iter(table.columns)), roles.id))
    if not text and any(_TOTAL.fullmatch(as_text(table.columns[name][row])) for name in others):
        return True
    if not (_TOTAL.fullmatch(text) if text else row == len(table) - 1):
        return False
    columns = (table.columns[name] for slot in roles.slots for name in slot.columns)
    numbers = [list(map(number_or_nan, cells[: row + 1])) for cells in columns]
    # Labels 0 and 1 soon add up to a later label by chance, so one sum must be a new value.
    is_new = any(last not in above for *above, last in numbers)
    return is_new and all(math.isclose(last, sum(above), rel_tol=1e-4) for *above, last in numbers)


def table_of_items(items: Sequence[Item]) -> VoteTable:
    """Builds a vote table that has no slots."""
    widths = [len(x.content) if isinstance(x.content, np.ndarray) else None for x in items]
    if len(found := collections.Counter(widths).most_common()) > 1:
        odd, usual = (
            f"{items[widths.index(width)].locate()} has "
            + ("a text" if width is None else f"{width} features")
            for width, _ in (found[-1], found[0])
        )
        raise CredalError(f"{odd}, but {usual}. All rows need texts, or features of one width.")
    width = widths[0] if items else None
    contents, predicted = [item.content for item in items], [item.predicted for item in items]
    return VoteTable(
        ids=[item.id for item in items],
        texts=contents if width is None else None,  # type: ignore[arg-type]
        features=None if width is None else np.stack(contents),
        groups=[x.group or content_digest(x.id if width == 0 else x.content) for x in items],
        splits=[item.split for item in items],
        meta=[item.meta for item in items],
        annotators=[{} for _ in items],
        slots=(),
        votes=np.zeros((len(items), 0, 1), np.float32),
        exact=np.zeros((len(items), 0), bool),
        _predicted=predicted if width == 0 or any(x is not None for x in predicted) else None,
    )
