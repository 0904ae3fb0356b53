"""Parses one cell as a list, a label, a number, a text or a vector."""

import ast
import json
import math
import re
from typing import Any

import numpy as np
from jaxtyping import Float

from credal_jax.data import limits
from credal_jax.data.names import as_text, class_name, is_blank, quoted
from credal_jax.errors import CredalError

# Whatever a file or a container held.
Cell = Any

_SPREADSHEET_ERRORS = {"#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!"}


def unpacked(cell: Cell) -> Cell:
    """Parses a list or a mapping that was saved as text. Any other cell is left alone."""
    if isinstance(cell, np.ndarray):
        return cell.tolist()
    if not isinstance(cell, str) or not cell.lstrip().startswith(("[", "{", "(", "Counter(")):
        return cell
    # Python prints NumPy's scalars, counters and missing values in forms that it cannot read back.
    text = re.sub(r"np\.\w+\(([^()]*)\)", r"\1", re.sub(r"^Counter\((.*)\)$", r"\1", cell.strip()))
    if text.startswith(("[", "(")):
        text = re.sub(
            r"(?<=[\[(,\s])(nan|<NA>)(?=\s*[,\])])", "NaN" if "'" not in text else "None", text
        )
    # NumPy prints a list without commas, which Python would read as one long string.
    if re.fullmatch(r"\[('[^']*'\s+)+'[^']*'\]", text):
        return re.findall(r"'([^']*)'", text)
    for parse in (json.loads, ast.literal_eval):
        try:
            value = parse(text)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        if isinstance(value, list | dict | set | tuple):
            return value if isinstance(value, dict) else list(value)
    if re.fullmatch(r"\[[^\[\]]*(,[^\[\]]*|\d\.?\s+[-\d][-+\de.\s]*)\]", text):
        parts = re.split("," if "," in text else r"\s+", text[1:-1].strip())
        return [None if part.strip() == "NaN" else part.strip(" '\"") for part in parts]
    return cell


def label_of(cell: Cell) -> str:
    """Returns the name of one vote's class."""
    if isinstance(cell, list) and len(cell) == 1:
        return label_of(cell[0])
    if isinstance(cell, list | dict | np.ndarray):
        raise CredalError(
            f"one vote is {quoted(cell)}, not one label. Name a column of sets of labels with "
            "--multi_label, and a field of an object as COLUMN.FIELD."
        )
    name = class_name(str(cell).lower() if isinstance(cell, bool) else as_text(cell))
    if name in _SPREADSHEET_ERRORS:
        raise CredalError(f"{name} is a spreadsheet's error, not a label. Mend or clear the cell.")
    return name


def as_float(cell: Cell) -> float:
    """Parses a number, with a decimal comma or a percent sign too. Anything else is NaN."""
    try:
        if not isinstance(cell, str):
            return float(cell)
        text = cell.strip().replace("\u2212", "-").replace(",", ".")
        return float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def parse_number(cell: Cell, is_count: bool = False) -> float:
    """Parses a count or a share. Only a share may be written as `1.000`."""
    text = cell.strip().lower() if isinstance(cell, str) else ""
    if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", text) and (is_count or "," in text):
        raise CredalError(
            f"{quoted(cell)} reads two ways, as thousands or as a decimal. Write it as "
            f"{text[:-4]}{text[-3:]} or as {as_float(text):g}."
        )
    number = float(text == "true") if text in ("true", "false") else as_float(cell)
    if not 0 <= number <= limits.VOTES:
        raise CredalError(
            f"{quoted(cell)} is not a count or a share. Write a number from 0 to {limits.VOTES}."
        )
    return number


def number_or_nan(cell: Cell) -> float:
    """Parses a count or a share. A blank cell is 0, and anything else is NaN."""
    try:
        return 0.0 if is_blank(cell) else parse_number(cell)
    except CredalError:
        return math.nan


def parse_text(cell: Cell) -> str:
    """Parses a text, or a list of its tokens."""
    if type(cell) is str and cell.isascii() and len(cell) <= limits.ROW_CHARACTERS:
        return cell
    if isinstance(cell, list) and all(isinstance(token, str) for token in cell):
        cell = " ".join(cell)
    if isinstance(cell, list | dict | bytes | np.ndarray):
        raise CredalError(f"the text is {quoted(cell)}. Name a column of texts with --text.")
    if len(text := as_text(cell)) > limits.ROW_CHARACTERS:
        raise CredalError(f"the text has more than {limits.ROW_CHARACTERS} characters. Shorten it.")
    # JSON can hold half of a surrogate pair, as when an emoji was cut, and UTF-8 cannot.
    return text if text.isascii() else text.encode(errors="replace").decode()


def parse_vector(cell: Cell, decimal_comma: bool) -> Float[np.ndarray, " width"]:
    """Parses a `features` cell: a number, a list of numbers, or that list as text."""
    value = cell if isinstance(cell, np.ndarray | list) else unpacked(cell)
    if isinstance(value, str):
        spaced = decimal_comma and re.search(r"\d[;\s]+[-\d]", value)
        value = re.split(r"[;\s]+" if spaced else r"[,;\s]+", value.strip())
    if isinstance(value, list) and str in set(map(type, value)):
        value = [(x.strip().replace(",", ".") or None) if type(x) is str else x for x in value]
    try:
        vector = np.array(value, float, ndmin=1)
    except (TypeError, ValueError, OverflowError):
        vector = np.empty(0)
    if vector.ndim != 1 or not vector.size:
        raise CredalError(
            f"the features {quoted(cell)} are not a flat list of numbers. To use texts in their "
            "place, name that column with --text."
        )
    if not abs(vector[worst := np.abs(vector).argmax()]) < 1e15:  # A NaN counts as the largest.
        raise CredalError(
            f"feature {worst + 1} is {vector[worst]}. Features must be finite numbers below 1e15: "
            "mend or drop this row."
        )
    return vector.astype(np.float32)
