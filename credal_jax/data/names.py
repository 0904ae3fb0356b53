"""Normalises the names of columns, classes and splits, and quotes them in messages."""

import functools
import re
import shlex
import unicodedata
from collections.abc import Iterable, Sequence

from credal_jax.errors import CredalError

SPLITS = ("train", "validation", "test")
_SPLIT_NAMES = (
    dict.fromkeys(("train", "training"), "train")
    | dict.fromkeys(("validation", "valid", "val", "dev", "development"), "validation")
    | dict.fromkeys(("test", "testing"), "test")
)


def is_blank(cell: object) -> bool:
    """Tells whether nothing was entered. Words such as `None` and `NA` are not blank."""
    if isinstance(cell, str):
        return not cell.strip()
    return cell is None or (isinstance(cell, float) and cell != cell)


def as_text(cell: object) -> str:
    """Returns a cell as it would look in a CSV file."""
    if isinstance(cell, str):
        return cell
    if is_blank(cell):
        return ""
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)


@functools.lru_cache(2**14)
def column_key(name: str) -> str:
    """Returns one key for `Label 1` and `label_1`, or for `WorkerId` and `worker_id`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", normalized(name))
    # A hyphen is a space, unless it is the sign of a number, as in `count_-1`.
    spaced = re.sub(r"(?<=[^\s_])-|-(?!\d)", "_", spaced)
    return re.sub(r"[\s_#\u200b\ufeff]+", "_", spaced.casefold()).strip("_")


@functools.lru_cache(2**14)
def class_name(spelling: str) -> str:
    """Returns a label without stray spaces, and `1.0`, `+1` and `1e+00` as `1`."""
    name = " ".join(unicodedata.normalize("NFC", re.sub("[\u200b\ufeff]", "", spelling)).split())
    if re.fullmatch(r"-?\d(\.\d+)?[eE][-+]0\d", name):  # As NumPy and spreadsheets write numbers.
        name = str(float(name))
    return re.sub(r"^(?:\+(?=\d))?(-?\d+)(\.0*)?$", r"\1", name)


def normalized(name: str) -> str:
    """Maps full-width and other variant characters to the plain ones, in classes, names and ids."""
    return name if name.isascii() else unicodedata.normalize("NFKC", name).replace("\u200b", "")


@functools.lru_cache(2**14)
def class_key(spelling: str) -> str:
    """Returns a key that is the same for all spellings of one class, or of one annotator."""
    return class_name(normalized(spelling)).casefold()


def class_order(name: str) -> tuple[int, float, str]:
    """Sorts numbers by value, then words."""
    is_number = re.fullmatch(r"-?\d+(\.\d+)?", name)
    return (0, float(name), name) if is_number else (1, 0.0, name.casefold())


@functools.lru_cache(2**14)
def split_name(spelling: str) -> str | None:
    """Returns one of `SPLITS`, or None for any other word."""
    return _SPLIT_NAMES.get(spelling.strip().casefold())


def quoted(value: object, most: int = 60) -> str:
    """Quotes a value for a message, shortened if it is long."""
    shown = repr(value)
    return shown if len(shown) <= most else f"{shown[: most - 4]}...{shown[-1]}"


def listed(names: Iterable[object], most: int = 12) -> str:
    """Quotes several values for a message."""
    names = list(names)
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(quoted, names[:most])) + more


def flag(option: str, value: str | Iterable[str]) -> str:
    """Spells an option as a user would type it into a shell."""
    word = shlex.quote(value if isinstance(value, str) else ",".join(value))
    # Unquoted, a last comma or point would be taken for the sentence's.
    return f"--{option}='{word}'" if word.endswith((",", ".", "=")) else f"--{option}={word}"


def class_positions(names: Sequence[str], classes: Sequence[str], option: str) -> list[int]:
    """Returns where each name stands among `classes`."""
    keys = [class_key(name) for name in classes]
    if unknown := [name for name in names if class_key(name) not in keys]:
        raise CredalError(
            f"{option}: there is no class {listed(unknown)}. Choose from {listed(classes)}."
        )
    return sorted({keys.index(class_key(name)) for name in names})
