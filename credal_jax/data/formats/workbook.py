"""Excel workbooks."""

import dataclasses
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


def read_workbook(data: bytes, name: str, chosen: str | None) -> list[Sheet]:
    """The chosen worksheet, the only one that holds a table, or one for each split."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if sum(member.file_size for member in archive.infolist()) > limits.FILE_BYTES:
                raise too_large(name)
            formulas = any(
                re.search(rb"<f[ >].{0,999}?</f>(<v ?/>|<v></v>)?</c>", archive.read(member))
                and not re.search(rb"</f><v>[^<]", archive.read(member))
                for member in archive.namelist()
                if member.startswith("xl/worksheets/sheet")
            )
        grids = _grids(data)
    except CredalError:
        raise
    except Exception as error:  # openpyxl passes on whatever its XML and zip readers raise.
        raise CredalError(
            f"{name} is cut off, or is not an xlsx workbook ({error}). Unpack it or save it again."
        ) from None
    if formulas:
        raise CredalError(f"{name} has formulas with no stored values. Open it and save it again.")
    if chosen is not None:
        titles = [title for title in grids if column_key(title) == column_key(chosen)]
    elif len(grids) > 1:
        titles = [title for title, grid in grids.items() if _has_header(grid)]
    else:
        titles = list(grids)
    if not grids:
        raise CredalError(f"{name} is empty.")
    if len(titles) != 1 and not (titles and all(map(split_name, titles))):
        raise CredalError(f"{name} has the worksheets {listed(grids)}. Choose one with --sheet.")
    return [
        dataclasses.replace(
            sheet_of_grid(f"{name} [{title}]", grids[title], "row", ragged=True),
            split=split_name(title) or "",
        )
        for title in titles
    ]


def _grids(data: bytes) -> dict[str, list[Line]]:
    import openpyxl

    grids = {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They concern styles and extensions, not cells.
        for page in openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True):
            page.reset_dimensions()  # Some programs store a wrong size.
            rows = enumerate(([_shown(cell) for cell in row] for row in page.iter_rows()), 1)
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
