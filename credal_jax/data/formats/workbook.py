"""Excel workbooks."""

import io
import re
import warnings
import zipfile
from typing import Any

from credal_jax.data import limits, vocabulary
from credal_jax.data.formats.decoding import too_large
from credal_jax.data.formats.grid import Line, sheet_of_grid
from credal_jax.data.formats.sheet import Sheet
from credal_jax.data.names import as_text, column_key, is_blank, listed, split_name
from credal_jax.errors import CredalError


def read_workbook(data: bytes, name: str, chosen: tuple[str, ...]) -> list[Sheet]:
    """The chosen worksheets, the only one that holds a table, or one for each split."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if sum(member.file_size for member in archive.infolist()) > limits.FILE_BYTES:
                raise too_large(name)
            formulas = merged = False
            for member in archive.namelist():
                xml = archive.read(member) if member.startswith("xl/worksheets/sheet") else b""
                formulas |= b"</f>" in xml and not re.search(rb"</f><v>[^<]", xml)
                merged |= b"<mergeCell " in xml
        grids = _grids(data, merged)
    except CredalError:
        raise
    except Exception as error:  # openpyxl passes on whatever its XML and zip readers raise.
        raise CredalError(
            f"{name} is cut off, or is not an xlsx workbook ({error}). Unpack it or save it again."
        ) from None
    if formulas:
        raise CredalError(f"{name} has formulas with no stored values. Open it and save it again.")
    if not grids:
        raise CredalError(f"{name} is empty.")
    if chosen:
        titles = [title for title in grids if column_key(title) in map(column_key, chosen)]
    else:
        titles = [title for title, grid in grids.items() if len(grids) == 1 or _has_header(grid)]
    if len(titles) != max(len(chosen), 1) and (
        chosen or not titles or not all(map(split_name, titles))
    ):
        raise CredalError(f"{name} has the worksheets {listed(grids)}. Choose with --sheet=A,B.")
    sheets = [sheet_of_grid(f"{name} [{t}]", grids[t], "row", ragged=True) for t in titles]
    for sheet, title in zip(sheets, titles, strict=True):
        sheet.split = split_name(title) or "" if len(sheets) > 1 else ""
    if skipped := [title for title in grids if title not in titles]:
        sheets[0].notes.append(f"worksheets not read: {listed(skipped)} (see --sheet)")
    return sheets


def _grids(data: bytes, merged: bool) -> dict[str, list[Line]]:
    import openpyxl

    grids = {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They concern styles and extensions, not cells.
        # The quick, read-only reader does not know which cells are merged.
        for page in openpyxl.load_workbook(io.BytesIO(data), read_only=not merged, data_only=True):
            if not merged:
                page.reset_dimensions()  # Some programs store a wrong size.
            cells = [[_shown(cell) for cell in row] for row in page.iter_rows()]
            for area in page.merged_cells.ranges if merged else ():
                for row in cells[area.min_row : area.max_row]:
                    row[area.min_col - 1] = cells[area.min_row - 1][area.min_col - 1]
            rows = enumerate(cells, 1)
            if grid := [line for line in rows if not all(map(is_blank, line[1]))]:
                grids[page.title] = grid
    return grids


def _shown(cell: Any) -> Any:
    """What the user sees: an id of 7 in the format 000 is `007`."""
    if type(cell.value) is int and re.fullmatch("00+", cell.number_format or ""):
        return f"{cell.value:0{len(cell.number_format)}d}"
    return "" if cell.value is None else cell.value


def _has_header(grid: list[Line]) -> bool:
    return any(sum(vocabulary.is_known(as_text(c)) for c in cells) >= 2 for _, cells in grid[:30])
