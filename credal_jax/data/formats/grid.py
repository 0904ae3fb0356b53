"""Finding the header and the data in a grid of cells, from a CSV file or a worksheet."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from credal_jax.data import limits, vocabulary
from credal_jax.data.formats.sheet import Sheet
from credal_jax.data.names import as_text, column_key, is_blank, quoted
from credal_jax.errors import CredalError

Line = tuple[int, list[Any]]

_LINES_SEARCHED = 30


def sheet_of_grid(name: str, lines: Iterable[Line], unit: str, *, ragged: bool = False) -> Sheet:
    """Skips titles, blank rows and repeated headers. `ragged` rows drop their trailing blanks."""
    (sheet,) = sheets_of_grid(name, lines, unit, ragged=ragged)
    return sheet


def sheets_of_grid(
    name: str, lines: Iterable[Line], unit: str, *, ragged: bool = False, size: int | None = None
) -> Iterator[Sheet]:
    """The grid's rows, `size` at a time. The last sheet has the notes."""
    rows: Iterator[Line] = (line for line in lines if not all(map(is_blank, line[1])))
    top = list(itertools.islice(rows, _LINES_SEARCHED))
    if not top:
        raise CredalError(f"{name} is empty.")
    start = _header_index([cells for _, cells in top])
    header = top[start][1]
    width = len(header)
    if width > limits.COLUMNS:
        raise CredalError(f"{name} has more than {limits.COLUMNS} columns.")
    columns: list[list[Any]] = [[] for _ in header]
    places: list[int] = []
    count = short = long = first_short = 0
    first_long = (0, 0)
    keys = [column_key(as_text(cell)) for cell in header]
    last_word = keys[-1].rpartition("_")[2]
    seen: dict[str, str] = {}
    for place, cells in itertools.chain(top[start + 1 :], rows):
        if _may_hold(cells[-1], last_word) and _repeats_header(cells, keys):
            continue
        if len(places) == size:
            yield Sheet(name, _named(name, header, columns), places, unit)
            columns, places, seen = [[] for _ in header], [], {}
        if len(cells) < width:
            short, first_short = short + 1, first_short or place
            cells = cells + [""] * (width - len(cells))
        elif len(cells) > width:
            long, first_long = long + 1, first_long if long else (place, len(cells))
            if not all(map(is_blank, cells[width:])):
                raise _too_wide(name, unit, place, len(cells), width)
        for column, cell in zip(columns, cells, strict=False):
            column.append(seen.setdefault(cell, cell) if type(cell) is str else cell)
        places.append(place)
        count += 1
    # A stray delimiter shifts a row's cells, even where its last one is blank.
    if not ragged and 0 < long < count:
        raise _too_wide(name, unit, *first_long, width)
    if not ragged and short == 1 and first_short == places[-1]:
        raise CredalError(
            f"{name} looks cut off: {unit} {first_short}, the last, has too few cells. "
            f"Copy the file again, or complete or delete that {unit}."
        )
    sheet = Sheet(name, _named(name, header, columns), places, unit)
    if start:
        sheet.notes.append(f"the header is on {unit} {top[start][0]}; what is above was skipped")
    if short and not ragged:
        sheet.notes.append(f"{short} rows end early, as on {unit} {first_short}; read as blank")
    yield sheet


def _too_wide(name: str, unit: str, place: int, cells: int, width: int) -> CredalError:
    return CredalError(
        f"{name}, {unit} {place} has {cells} cells under a header of {width}. "
        "Put quotes around a cell that holds the delimiter, or name every column."
    )


def _may_hold(cell: Any, word: str) -> bool:
    """Spares most rows `column_key`, which costs more than parsing them."""
    return type(cell) is not str or not cell.isascii() or word in cell.lower()


def _repeats_header(cells: list[Any], keys: list[str]) -> bool:
    """The last cell comes first, since that is seldom a long text."""
    pairs = zip(reversed(cells), reversed(keys), strict=True)
    return len(cells) == len(keys) and all(column_key(as_text(c)) == key for c, key in pairs)


def _header_index(rows: list[list[Any]]) -> int:
    names = [[as_text(cell) for cell in row if not is_blank(cell)] for row in rows]
    known = [sum(map(vocabulary.is_known, row)) for row in names]
    widest = max(map(len, names))
    # A title is narrower than the table. A header may leave the first column unnamed.
    wide = next(i for i, row in enumerate(names) if len(row) >= max(widest - 1, min(widest, 2)))
    for index, count in enumerate(known):
        # Further down, `item_1` and `rater_2` are data, unless the table widens there.
        widens = index <= wide or len(names[index]) > len(names[wide])
        titled = any(name.endswith(":") for name in names[wide])
        if (count >= 2 and (widens or titled)) or (count == 1 and index == wide):
            return index
    return 0 if [column_key(name) for name in names[0]] == ["text"] else wide


def _named(name: str, header: list[Any], columns: list[list[Any]]) -> dict[str, list[Any]]:
    named: dict[str, list[Any]] = {}
    keys = set()
    for number, (cell, column) in enumerate(zip(header, columns, strict=True), 1):
        title = as_text(cell).strip()
        if not title and all(map(is_blank, column)):
            continue
        title = title or f"unnamed column {number}"
        if column_key(title) in keys:
            raise CredalError(
                f"{name} has two columns named {quoted(title)}. Rename one; "
                "for a column per annotator, number them (label_1, label_2)."
            )
        keys.add(column_key(title))
        named[title] = column
    return named
