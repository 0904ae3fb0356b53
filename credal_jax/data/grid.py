"""Finds the header and the rows of data in the cells of a CSV file or a worksheet."""

import array
import itertools
import re
import statistics
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from credal_jax.data import limits, vocabulary
from credal_jax.data.cells import Cell
from credal_jax.data.names import as_text, column_key, is_blank, quoted
from credal_jax.data.options import ReadOptions
from credal_jax.data.raw import RawTable, with_columns
from credal_jax.errors import CredalError

# A row's number in its file, and its cells.
Line = tuple[int, list[Cell]]

HEADER_WITHIN = 30  # rows


def known_names(cells: Iterable[Cell], options: ReadOptions) -> int:
    """Counts the cells that are usual column names, or that an option names."""
    named = {column_key(entry) for _, entry in options.column_entries()}
    texts = (as_text(cell).strip() for cell in cells)
    return sum(vocabulary.is_known(text) or column_key(text[:200]) in named for text in texts)


def tables_of_grid(
    name: str, lines: Iterable[Line], delimiter: str, options: ReadOptions, size: int | None = None
) -> Iterator[RawTable]:
    """Yields `size` rows at a time, without titles, blank rows and repeated headers.

    A worksheet has no `delimiter`, no blank rows, and its rows may lack trailing blanks.
    """
    unit = "line" if delimiter else "row"
    lines = (x for x in lines if ("".join(x[1]).strip() if delimiter else x[1]))
    if not (top := list(itertools.islice(lines, HEADER_WITHIN))):
        raise CredalError(f"{name} is empty.")
    start = _header_index([cells for _, cells in top], options)
    header_line, header = top[start]
    if (width := len(header)) > limits.COLUMNS:
        raise CredalError(f"{name} has more than {limits.COLUMNS} columns.")
    flat, numbers, shared = list[Cell](), array.array("q"), dict[str, str]()
    n_rows = n_short = n_long = first_short = first_long = 0
    for number, cells in itertools.chain(top[start + 1 :], lines):
        if cells == header:
            continue
        if len(numbers) == size:
            yield _table(name, header, flat, numbers, delimiter)
            flat, numbers, shared = [], array.array("q"), {}
        if len(cells) < width:  # MTurk, for one, leaves out the blanks at the end of a row.
            n_short, first_short = n_short + 1, first_short or number
            cells = cells + [""] * (width - len(cells))
        elif len(cells) > width:
            n_long, first_long = n_long + 1, first_long or number
            if not all(map(is_blank, cells[width:])):
                raise _too_wide(f"{name}, {unit} {number}", width)
            cells = cells[:width]
        # A long file repeats each text for every vote, and one copy in memory is enough.
        flat.extend(map(shared.setdefault, cells, cells) if delimiter else cells)
        numbers.append(number)
        n_rows += 1
    if delimiter and 0 < n_long < n_rows:  # A stray delimiter has pushed out a blank last cell.
        raise _too_wide(f"{name}, line {first_long}", width)
    if delimiter and n_short == 1 and first_short == numbers[-1]:
        raise CredalError(
            f"{name} looks cut off: line {first_short}, the last, has too few cells. "
            "Copy the file again, or complete or delete that line."
        )
    table = _table(name, header, flat, numbers, delimiter)
    del flat, shared
    if start:
        table.warnings.append(f"the header is on {unit} {header_line}; what is above was skipped.")
    if delimiter and 0 < n_short < n_rows:
        table.warnings.append(f"{n_short} rows end early, as on line {first_short}; read as blank.")
    yield table


def _too_wide(place: str, width: int) -> CredalError:
    return CredalError(
        f"{place} has more cells than the header's {width}. Put quotes around a cell that holds "
        "the delimiter, or name the right one with --delimiter."
    )


def _header_index(rows: list[list[Cell]], options: ReadOptions) -> int:
    """Skips the titles, which are narrower than the table or have no column's name in them."""
    widths = [sum(not is_blank(cell) for cell in row) for row in rows]
    usual = statistics.mode(reversed(widths))
    # A header may leave its first column unnamed.
    wide = [i for i, width in enumerate(widths) if width >= max(usual - 1, min(usual, 2))]
    known = {i: known_names(rows[i], options) for i in wide}
    first = wide[0]
    wider = [i for i in wide if known[i] and widths[i] > widths[first]]
    if known[first]:
        return next((i for i in wider if known[i] > known[first]), first)
    return next((i for i in wide if known[i] > 1 or i in wider), first)


def _table(
    name: str, header: list[Cell], flat: list[Cell], numbers: Sequence[int], delimiter: str
) -> RawTable:
    titles = [as_text(cell).strip() for cell in header]
    columns = [flat[index :: len(header)] for index in range(len(header))]
    table = RawTable(name, numbers, unit="line" if delimiter else "row", delimiter=delimiter)
    if delimiter and numbers and len(columns) > 1:
        table.warnings += itertools.islice(_swallowed_rows(columns, numbers, delimiter), 1)
    named = (
        (title or f"unnamed column {number}", cells)
        for number, (title, cells) in enumerate(zip(titles, columns, strict=True), 1)
        if title or not all(map(is_blank, cells))
    )
    return with_columns(table, named)


def _swallowed_rows(
    columns: list[list[str]], numbers: Sequence[int], delimiter: str
) -> Iterator[str]:
    """Finds cells in which two stray quotes have paired up around the rows between them."""
    tight = re.compile(rf"{re.escape(delimiter)}(?=\S)")  # Prose has a space after each comma.
    spanning = [*np.flatnonzero(np.diff(numbers) > 1).tolist(), len(numbers) - 1]
    for row, (before, cells) in itertools.product(spanning, enumerate(columns)):
        counts = [len(tight.findall(line)) for line in cells[row].splitlines() if line]
        after = len(columns) - 1 - before
        fits = [end >= after and start >= before for end, start in itertools.pairwise(counts)]
        if fits and all(fits):
            yield (
                f"the cell on line {numbers[row]} holds what look like {len(counts)} whole rows: "
                f"{quoted(cells[row])}. If its opening quote is stray, put that text in quotes "
                'and write each " in it as "".'
            )
