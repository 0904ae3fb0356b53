"""A file's bytes, decompressed and decoded."""

import codecs
import gzip
import re
import zlib
from pathlib import Path

from credal_jax.data import limits
from credal_jax.errors import CredalError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_CHUNK = 2**24


def too_large(name: str) -> CredalError:
    return CredalError(
        f"{name} holds more than {limits.FILE_BYTES / 2**30:g} GiB once unpacked. "
        "Divide it into several files, or save it as Parquet."
    )


def read_bytes(path: Path) -> bytes:
    """The file's contents, through gzip if it is compressed, whatever its name."""
    try:
        with path.open("rb") as file:
            if not file.peek(2).startswith(b"\x1f\x8b"):
                if path.stat().st_size > limits.FILE_BYTES:
                    raise too_large(str(path))
                return file.read()
            chunks: list[bytes] = []
            with gzip.open(file) as stream:
                while chunk := stream.read(_CHUNK):
                    if len(chunks) * _CHUNK + len(chunk) > limits.FILE_BYTES:
                        raise too_large(str(path))
                    chunks.append(chunk)
            return b"".join(chunks)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise CredalError(f"{path} is cut off or damaged ({error}). Copy it again.") from None
    except OSError as error:
        raise CredalError(f"Cannot read {path}: {error.strerror}.") from None


def decode(data: bytes, name: str, encoding: str | None) -> tuple[str, list[str]]:
    """The text, and a note if its encoding had to be guessed."""
    known = encoding or _declared(data)
    notes = []
    try:
        try:
            text = data.decode(known or "utf-8")
        except UnicodeDecodeError as error:
            if known or _is_damaged_utf8(data, error):
                raise
            text = data.decode("cp1252")
            notes.append("not UTF-8, so read as Windows-1252 (change that with --encoding)")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise CredalError(
            f"{name}, line {line} is not valid {error.encoding} text. The file is cut off, or in "
            "another encoding: save it as UTF-8, or name the encoding with --encoding."
        ) from None
    except LookupError:
        raise CredalError(f"--encoding: {encoding!r} is not a known encoding.") from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise CredalError(
            f"{name}, line {line} holds a NUL character, so the file is damaged or is not text. "
            "Save it again as CSV, JSON, Parquet or xlsx."
        )
    return text.lstrip("\ufeff"), notes


def _declared(data: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    start = data[:40]
    for encoding, high_bytes in (("utf-16-le", start[1::2]), ("utf-16-be", start[::2])):
        if high_bytes.count(0) > len(high_bytes) / 2:
            return encoding
    return None


def _is_damaged_utf8(data: bytes, error: UnicodeDecodeError) -> bool:
    """Windows-1252 text almost never holds UTF-8's sequences of several bytes."""
    sequences = rb"[\xc2\xc3\xd0\xd1][\x80-\xbf]|[\xe2-\xf4][\x80-\xbf]{2}"
    return "end of data" in error.reason or re.search(sequences, data) is not None
