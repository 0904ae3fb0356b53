"""A file's bytes, decompressed and decoded."""

import codecs
import contextlib
import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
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
CHUNK = 2**18

# Gives a file's bytes from its start, each time that it is called.
Chunks = Callable[[], Iterable[bytes]]


def too_large(name: str) -> CredalError:
    return CredalError(
        f"{name} holds more than {limits.FILE_BYTES / 2**30:g} GiB once unpacked. "
        "Divide it into several files, or save it as Parquet."
    )


def byte_chunks(path: Path) -> Iterator[bytes]:
    """The file's contents, through gzip if it is compressed, whatever its name."""
    try:
        with path.open("rb") as file:
            packed = file.peek(2).startswith(b"\x1f\x8b")
            with gzip.open(file) if packed else contextlib.nullcontext(file) as stream:
                while chunk := stream.read(CHUNK):
                    yield chunk
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise CredalError(f"{path} is cut off or damaged ({error}). Copy it again.") from None
    except OSError as error:
        raise CredalError(f"Cannot read {path}: {error.strerror}.") from None


def read_bytes(path: Path) -> bytes:
    data = io.BytesIO()
    for chunk in byte_chunks(path):
        data.write(chunk)
        if data.tell() > limits.FILE_BYTES:
            raise too_large(str(path))
    return data.getvalue()


def decode(data: bytes, name: str, encoding: str | None) -> tuple[str, list[str]]:
    """The text, and a note if its encoding had to be guessed."""
    found = find_encoding(lambda: [data], encoding)
    note = "not UTF-8, so read as Windows-1252 (change that with --encoding)"
    return "".join(text_chunks([data], name, found)), [note] * (not encoding and found == "cp1252")


def find_encoding(chunks: Chunks, given: str | None) -> str:
    """The given one; else UTF-8, unless the file declares another or can only be Windows-1252."""
    start = next(iter(chunks()), b"")
    if given:
        # `bytes.decode` does without a byte-order mark, but decoding piece by piece does not.
        wide = re.fullmatch(r"utf[-_ ]?(16|32)", given, re.IGNORECASE)
        marked = any(start.startswith(mark) for mark, _ in _MARKS)
        return f"utf-{wide[1]}-le" if wide and not marked else given
    if declared := _declared(start):
        return declared
    try:
        for _ in codecs.iterdecode(chunks(), "utf-8"):
            pass
    except UnicodeDecodeError as error:
        if "end of data" not in error.reason and not _has_utf8_sequences(chunks()):
            return "cp1252"
    return "utf-8"


def text_chunks(chunks: Iterable[bytes], name: str, encoding: str) -> Iterator[str]:
    """The text without its byte-order mark, in pieces that end anywhere."""
    line, begun = 1, False
    try:
        b"a".decode(encoding, "ignore")  # Refuses codecs such as `hex`, which give no text.
        for text in codecs.iterdecode(chunks, encoding):
            if "\0" in text:
                line += text.count("\n", 0, text.index("\0"))
                raise CredalError(
                    f"{name}, line {line} holds a NUL character, so the file is damaged or is not "
                    "text. Save it again as CSV, JSON, Parquet or xlsx."
                )
            line += text.count("\n")
            yield text if begun else text.lstrip("\ufeff")
            begun = True
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):
            line += error.object.count(b"\n", 0, error.start)
        raise CredalError(
            f"{name}, line {line} is not valid {encoding} text. The file is cut off, or in "
            "another encoding: save it as UTF-8, or name the encoding with --encoding."
        ) from None
    except LookupError:
        raise CredalError(f"--encoding: {encoding!r} is not a known encoding.") from None


def lines_of(chunks: Iterable[str], name: str) -> Iterator[str]:
    """Lines with their ends as they were written, which is how `csv` wants them."""
    pending: list[str] = []
    length = 0
    for text in chunks:
        # A carriage return at the very end may be half of a line's end.
        end = max(text.rfind("\n"), text.rfind("\r", 0, -1)) + 1
        if end:
            yield from io.StringIO("".join([*pending, text[:end]]), newline="")
            pending, length = [], 0
        pending.append(text[end:])
        length += len(text) - end
        if length > limits.FILE_BYTES:
            raise too_large(f"One line of {name}")
    yield from io.StringIO("".join(pending), newline="")


def _declared(data: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    start = data[:40]
    for encoding, high_bytes in (("utf-16-le", start[1::2]), ("utf-16-be", start[::2])):
        if high_bytes.count(0) > len(high_bytes) / 2:
            return encoding
    return None


def _has_utf8_sequences(chunks: Iterable[bytes]) -> bool:
    """Windows-1252 text almost never holds UTF-8's sequences of several bytes."""
    tail = b""
    for chunk in chunks:
        if re.search(rb"[\xc2\xc3\xd0\xd1][\x80-\xbf]|[\xe2-\xf4][\x80-\xbf]{2}", tail + chunk):
            return True
        tail = chunk[-2:]
    return False
