"""CSV and TSV. Every cell stays text, so `007` and `NA` come through as they were written."""

import collections
import csv
import itertools
import re
from collections.abc import Iterator

from credal_jax.data import limits, vocabulary
from credal_jax.data.formats.grid import Line, sheet_of_grid
from credal_jax.data.formats.sheet import Sheet
from credal_jax.errors import CredalError

_DELIMITERS = ",\t;|"


def read_delimited(text: str, name: str) -> Sheet:
    """Finds the delimiter, and reads the table."""
    previous_limit = csv.field_size_limit(limits.ROW_CHARACTERS)
    try:
        declared = re.match(r'"?sep=(.)"?[\r\n]', text)
        delimiter = declared[1] if declared else max(_DELIMITERS, key=lambda d: _fit(text, d))
        quoting = not (delimiter == "\t" and _quotes_are_text(text))
        lines = _rows(text, name, delimiter, quoting)
        sheet = sheet_of_grid(name, itertools.islice(lines, bool(declared), None), "line")
    finally:
        csv.field_size_limit(previous_limit)
    sheet.decimal_comma = delimiter != ","
    return sheet


def _lines(text: str) -> Iterator[str]:
    return (match[0] for match in re.finditer(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+", text))


def _rows(text: str, name: str, delimiter: str, quoting: bool) -> Iterator[Line]:
    reader = csv.reader(
        _lines(text),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quoting else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            cause = f"has a cell of more than {limits.ROW_CHARACTERS} characters. Shorten it."
        elif "end of data" in str(error):
            cause = "opens a quote that never closes. The file is cut off, or the quote is stray."
        else:
            cause = 'has a stray quote. Put the whole cell in quotes, and write each " in it as "".'
        raise CredalError(f"{name}, line {line} {cause}") from None


def _fit(text: str, delimiter: str) -> tuple[int, float]:
    """How well a delimiter explains the first rows: by known headers, then by even widths."""
    reader = csv.reader(_lines(text[:200_000]), delimiter=delimiter, skipinitialspace=True)
    rows = list(itertools.islice(filter(any, reader), 50))
    if not rows:
        return 0, 0
    width, count = collections.Counter(map(len, rows)).most_common(1)[0]
    known, header_width = max((sum(map(vocabulary.is_known, row)), len(row)) for row in rows)
    return known, (count / len(rows) + width / 1e4) * (min(width, header_width) > 1)


def _quotes_are_text(text: str) -> bool:
    """Many TSV files quote nothing, and there a text may begin with a quotation mark."""
    if '"' not in text:
        return False
    lines = [line.rstrip("\r\n") for line in _lines(text) if "\t" in line]
    if len({line.count("\t") for line in lines}) > 1:
        return False
    try:
        rows = [cells for _, cells in _rows(text, "", "\t", quoting=True)]
    except CredalError:
        return True
    # Two stray quotes pair up and swallow the rows between them.
    return any("\t" in cell and "\n" in cell for cells in rows for cell in cells)
