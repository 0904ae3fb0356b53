"""Reads a file as raw tables, with a library for each format."""

import codecs
import contextlib
import csv
import gzip
import io
import itertools
import json
import math
import re
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from credal_jax.data import limits
from credal_jax.data.grid import HEADER_WITHIN, Line, known_names, tables_of_grid
from credal_jax.data.names import column_key, is_blank, listed, quoted, split_name
from credal_jax.data.options import ReadOptions
from credal_jax.data.raw import RawTable, from_arrow, table_of_records, tables_of_json
from credal_jax.errors import CredalError

# Pipes and members of archives are held as bytes, so that they too can be read twice.
File = Path | bytes
# Each call reads a file's lines from its start.
Lines = Callable[..., Iterator[str]]

SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx", ".gz")

_BLOCK = 2**15  # characters
_DELIMITERS = "\t;|,"
_JSON_NAME = re.compile(r"(?i)\.(nd)?jsonl?(\.gz)?$")
_JSON_START = re.compile(r'\{\s*("|$)|\[\s*([{\["\]]|$)')
# Bytes that do not decode become this half of a surrogate pair, which no codec gives by itself.
_INVALID = "\udfff"
codecs.register_error(__name__, lambda error: (_INVALID, error.end))
_OTHER_FORMATS = {
    "```": "begins with a Markdown code fence. Delete its first and last lines.",
    "__label__": "is in fastText's format, which is not read. Save it as CSV, with the columns "
    "text and label.",
}


def read_file(
    file: File, name: str, options: ReadOptions, size: int | None = None
) -> Iterator[RawTable]:
    """Yields a file's tables. With `size`, CSV, JSON Lines and Parquet come in parts that long."""
    magic = read_bytes(file, name, 4)
    if magic == b"PAR1" or name.lower().endswith(".parquet"):
        return _read_parquet(read_bytes(file, name) if name.endswith(".gz") else file, name, size)
    if magic == b"PK\x03\x04":
        return _read_zip(read_bytes(file, name), name, options)
    if magic == b"\xd0\xcf\x11\xe0":
        raise CredalError(f"{name} is an old or encrypted Excel file. Save it as xlsx or CSV.")
    return _read_text(file, name, options, size)


def is_data_file(path: Path) -> bool:
    is_aside = path.name.upper().startswith((".", "~$", "README", "LICENSE"))
    return path.suffix.lower() in SUFFIXES and not is_aside


def splits_in_names(paths: Sequence[Path]) -> dict[Path, str]:
    """Finds the split in each file's name or its folder's. A lone `test.csv` has no split."""
    several_folders, splits = len({path.parent for path in paths}) > 1, {}
    for path in paths:
        found = set(filter(None, map(split_name, re.split(r"[^a-z]+", column_key(path.name)))))
        of_folder = split_name(path.parent.name) if several_folders else None
        splits[path] = found.pop() if len(found) == 1 and paths[1:] else of_folder or ""
    return splits


@contextlib.contextmanager
def _opened(file: File, name: str) -> Iterator[Any]:
    try:
        with io.BytesIO(file) if isinstance(file, bytes) else file.open("rb") as stream:
            is_gzip = stream.read(2) == b"\x1f\x8b"
            stream.seek(0)
            yield gzip.GzipFile(fileobj=stream) if is_gzip else stream
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise CredalError(f"{name} is cut off or damaged ({error}). Copy it again.") from None
    except OSError as error:
        raise CredalError(f"Cannot read {name}: {error.strerror}.") from None


def read_bytes(file: File, name: str, size: int | None = None) -> bytes:
    """Returns the first `size` bytes after decompression, or all of them."""
    with _opened(file, name) as stream:
        data: bytes = stream.read(size or limits.FILE_BYTES + 1)
    _check_size(name, len(data))
    return data


def _check_size(name: str, size: int) -> None:
    if size > limits.FILE_BYTES:
        raise CredalError(
            f"{name} holds more than {limits.FILE_BYTES / 2**30:g} GiB once unpacked. "
            "Divide it into several files, or save it as Parquet."
        )


def _read_text(file: File, name: str, options: ReadOptions, size: int | None) -> Iterator[RawTable]:
    encoding = options.encoding
    if not encoding or re.fullmatch(r"(?i)utf[-_ ]?(16|32)", encoding):  # Byte order is open.
        encoding = _detect_encoding(file, name)

    def lines(limited: bool = not size) -> Iterator[str]:
        blocks = _blocks(file, name, encoding, limited)
        return itertools.chain.from_iterable(io.StringIO(block, newline="") for block in blocks)

    if not (first := next(filter(str.strip, lines()), "").lstrip()):
        raise CredalError(f"{name} is empty.")
    for start, fault in _OTHER_FORMATS.items():
        if first.startswith(start):
            raise CredalError(f"{name} {fault}")
    is_json = _JSON_NAME.search(name) or _JSON_START.match(first)
    tables = _read_json(lines, name, size) if is_json else _read_csv(lines, name, options, size)
    for table in tables:
        if encoding == "cp1252" and not options.encoding:
            table.warnings.append(
                "not UTF-8, so read as Windows-1252. If its letters look wrong, name the "
                "encoding with --encoding."
            )
        yield table


def _detect_encoding(file: File, name: str) -> str:
    """Asks charset_normalizer which UTF, or Windows-1252, fits the first lines beyond ASCII."""
    import charset_normalizer

    sample, allowed = read_bytes(file, name, 256), ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]
    if sample.count(0) <= len(sample) / 8 and not sample.startswith((b"\xff\xfe", b"\xfe\xff")):
        blocks = itertools.filterfalse(str.isascii, _blocks(file, name, "latin_1", limited=False))
        lines = (line for block in blocks for line in block.split("\n") if not line.isascii())
        sample = "\n".join([*itertools.islice(lines, 20), ""]).encode("latin_1")
        allowed = ["utf_8", "cp1252"]
    # Valid UTF-8 is UTF-8, however messy the library finds its emoji and symbols.
    found = charset_normalizer.from_bytes(sample, cp_isolation=allowed, threshold=math.inf)
    valid = [codec for match in found for codec in match.could_be_from_charset]
    return "utf-8" if "utf_8" in valid or not valid else valid[0]


def _blocks(file: File, name: str, encoding: str, limited: bool) -> Iterator[str]:
    """Yields the text in blocks of whole lines, without byte-order marks."""
    line, total = 1, 0
    with _opened(file, name) as stream:
        try:
            text = io.TextIOWrapper(stream, encoding, errors=__name__, newline="")
        except LookupError:
            raise CredalError(f"--encoding: {encoding!r} is not a known encoding.") from None
        while block := text.read(_BLOCK) + (rest := text.readline(limits.FILE_BYTES + 1)):
            total += len(block)
            _check_size(name, total if limited else len(rest))
            if bad := [block.index(mark) for mark in ("\0", _INVALID) if mark in block]:
                line += block.count("\n", 0, bad[0])
                is_nul = block[bad[0]] == "\0"
                fault = "holds a NUL character" if is_nul else f"is not valid {encoding} text"
                raise CredalError(
                    f"{name}, line {line} {fault}. The file is damaged, or in another encoding: "
                    "save it as UTF-8, or name the encoding with --encoding."
                )
            line += block.count("\n")
            yield re.sub("(?m)^\ufeff+", "", block) if "\ufeff" in block else block


def _read_csv(
    lines: Lines, name: str, options: ReadOptions, size: int | None
) -> Iterator[RawTable]:
    """Keeps every cell as text, so `007` and `NA` come through as they were written."""
    # The limit is process-wide, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), limits.ROW_CHARACTERS))
    top = [line[:10_000] for line in itertools.islice(filter(str.strip, lines()), HEADER_WITHIN)]
    declared = re.match(r'"?sep=(.)"?[\r\n]', top[0])
    delimiter = options.delimiter or (declared[1] if declared else _sniff(top, options))
    if len(delimiter := "\t" if delimiter in ("tab", r"\t") else delimiter) != 1:
        raise CredalError(f"--delimiter: give one character, or `tab`; got {quoted(delimiter)}.")
    # TSV files often quote nothing. Then each line is one row, and some text leaves a quote open.
    is_unquoted = (
        delimiter == "\t"
        and len({line.count("\t") for line in lines() if line.strip()}) == 1
        and any(re.search(r'(^|\t)"(?!([^"\t]|"")*"(\t|\r?$))', line) for line in lines())
    )
    rows = _csv_rows(lines(), name, delimiter, None if is_unquoted else '"')
    rows = itertools.islice(rows, bool(declared), None)
    return tables_of_grid(name, rows, delimiter, options, size)


def _sniff(top: list[str], options: ReadOptions) -> str:
    """Asks `csv.Sniffer` about the header alone, since titles and texts would mislead it."""

    def n_names(line: str, marks: str) -> int:
        return known_names(re.split(f'["{marks}]', line), options)

    header = max(top, key=lambda x: (min(2, n := n_names(x, _DELIMITERS)), n > n_names(x, "")))
    sniffer = csv.Sniffer()
    sniffer.preferred = sorted(_DELIMITERS, key=lambda mark: -n_names(header, mark))
    try:
        return sniffer.sniff(header, _DELIMITERS).delimiter
    except csv.Error:  # There is only one column.
        return ","


def _csv_rows(lines: Iterator[str], name: str, delimiter: str, quote: str | None) -> Iterator[Line]:
    reader = csv.reader(
        lines, delimiter=delimiter, quotechar=quote, skipinitialspace=delimiter != " ", strict=True
    )
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            fault = f"has a cell of more than {limits.ROW_CHARACTERS} characters. Shorten it."
        elif "end of data" in str(error):
            fault = "opens a quote that never closes. The file is cut off, or the quote is stray."
        else:
            fault = 'has a stray quote. Put the whole cell in quotes, and write each " in it as "".'
        raise CredalError(f"{name}, line {line} {fault}") from None


def _read_json(lines: Lines, name: str, size: int | None) -> Iterator[RawTable]:
    """Yields the rows of JSON Lines `size` at a time, or else those in the file's only value."""
    decode = json.JSONDecoder(object_pairs_hook=_unique_keys, strict=False).decode

    def parsed(text: str, line: int) -> Any:
        try:
            return decode(text.rstrip())
        except json.JSONDecodeError as error:
            is_cut = "Unterminated" in error.msg or error.pos == len(error.doc)
            fault = "is cut off" if is_cut else f"is not valid JSON at column {error.colno}"
            raise CredalError(
                f"{name}, line {line + error.lineno - 1} {fault} ({error.msg}). The file must "
                "hold one JSON value, or one object on each line."
            ) from None
        except RecursionError:
            fault = f"is nested more than {limits.NESTING} deep"
            raise CredalError(f"{name}, line {line} {fault}.") from None
        except ValueError as error:
            raise CredalError(f"{name}, from line {line}: {error}.") from None

    first, *others = itertools.islice(filter(None, map(str.strip, lines())), 2)
    if not (others and first.startswith("{") and first.endswith("}")):
        yield from tables_of_json(parsed("".join(lines(limited=True)), 1), name)
        return
    rows = ((n, parsed(line, n)) for n, line in enumerate(lines(), 1) if not line.isspace())
    while table := table_of_records(name, itertools.islice(rows, size), "line"):
        yield table


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(value := dict(pairs)) < len(pairs):
        twice = next(key for key, _ in pairs if value.pop(key, pairs) is pairs)
        raise ValueError(f"an object has the key {quoted(twice)} twice")
    return value


def _read_parquet(file: File, name: str, size: int | None) -> Iterator[RawTable]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    source, first = pa.BufferReader(file) if isinstance(file, bytes) else file, 1
    try:
        # Without a buffer, a whole row group is read at once, and that may be the whole file.
        with pq.ParquetFile(source, buffer_size=2**20, pre_buffer=False) as reader:
            for batch in reader.iter_batches(size, use_threads=False) if size else [reader.read()]:
                yield from_arrow(pa.table(batch), name, first)
                first += len(batch)
    except (pa.ArrowException, OSError) as error:
        raise CredalError(f"{name} is cut off, or is not Parquet ({error}).") from None


def _read_zip(data: bytes, name: str, options: ReadOptions) -> Iterator[RawTable]:
    """Reads a workbook, or an archive of data files as if it were a folder."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            _check_size(name, sum(member.file_size for member in archive.infolist()))
            members = {Path(member): archive.read(member) for member in sorted(archive.namelist())}
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise CredalError(f"{name} is cut off or encrypted ({error}). Save it again.") from None
    worksheets = [xml for path, xml in members.items() if path.match("xl/worksheets/*.xml")]
    if worksheets or not name.lower().endswith(".zip"):
        yield from _chosen_worksheets(_read_workbook(data, worksheets, name), name, options)
        return
    if not (paths := list(filter(is_data_file, members))):
        raise CredalError(f"The archive {name} holds no CSV, JSON, Parquet or xlsx file.")
    for path, split in splits_in_names(paths).items():
        for table in read_file(members[path], f"{name}/{path}", options):
            table.split = table.split or split
            yield table


def _read_workbook(data: bytes, worksheets: list[bytes], name: str) -> dict[str, list[Line]]:
    """Returns the cells of each worksheet that has any. `worksheets` holds the XML of all."""
    import openpyxl

    if any(b"</f>" in xml and not re.search(rb"</f><v>[^<]", xml) for xml in worksheets):
        raise CredalError(f"{name} has formulas with no stored values. Open it and save it again.")
    # The quick, read-only mode does not know which cells are merged.
    merged, grids = any(b"<mergeCell " in xml for xml in worksheets), {}
    try:
        with warnings.catch_warnings(action="ignore"):  # They concern styles, not cells.
            book = openpyxl.load_workbook(io.BytesIO(data), read_only=not merged, data_only=True)
            for page in book:
                if not merged:
                    page.reset_dimensions()  # Some programs store a wrong size.
                rows = [list(map(_displayed, row)) for row in page.rows]
                for area in page.merged_cells.ranges if merged else ():
                    for row in rows[area.min_row : area.max_row]:
                        row[area.min_col - 1] = rows[area.min_row - 1][area.min_col - 1]
                grids[page.title] = [x for x in enumerate(rows, 1) if not all(map(is_blank, x[1]))]
    except Exception as error:  # openpyxl passes on whatever its XML and zip readers raise.
        raise CredalError(f"{name} is not an xlsx workbook ({error}). Save it again.") from None
    return {title: grid for title, grid in grids.items() if grid}


def _displayed(cell: Any) -> object:
    """Returns what the user sees: 7 in the format 000 is `007`, and `_x000D_` is a line break."""
    if isinstance(cell.value, str):
        return re.sub("_x(00[01][0-9A-Fa-f]|005[Ff])_", lambda x: chr(int(x[1], 16)), cell.value)
    if type(cell.value) is int and re.fullmatch("00+", cell.number_format or ""):
        return str(cell.value).zfill(len(cell.number_format))
    return "" if cell.value is None else cell.value


def _chosen_worksheets(
    grids: dict[str, list[Line]], name: str, options: ReadOptions
) -> Iterator[RawTable]:
    """Reads the named worksheets, the only one that holds a table, or one for each split."""
    if not grids:
        raise CredalError(f"{name} is empty.")
    if options.sheet:
        titles = [title for title in grids if column_key(title) in map(column_key, options.sheet)]
    else:
        titles = [
            title
            for title, grid in grids.items()
            if len(grids) == 1 or any(known_names(x, options) > 1 for _, x in grid[:HEADER_WITHIN])
        ]
    are_splits = not options.sheet and titles and all(map(split_name, titles))
    if len(titles) != max(len(options.sheet), 1) and not are_splits:
        raise CredalError(f"{name} has the worksheets {listed(grids)}. Choose some with --sheet.")
    for title in titles:
        (table,) = tables_of_grid(f"{name} [{title}]", grids[title], "", options)
        table.split = split_name(title) or "" if len(titles) > 1 else ""
        if title == titles[0] and (skipped := [other for other in grids if other not in titles]):
            note = f"worksheets not read: {listed(skipped)}"
            table.notes += [note] if options.sheet else []
            table.warnings += [] if options.sheet else [f"{note}. Choose with --sheet."]
        yield table
