"""Finds a benchmark's files, and reads them with errors that name the remedy."""

import contextlib
import csv
import io
import json
import os
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from credal_jax.data.formats import read_bytes
from credal_jax.data.sources import load_from_hub
from credal_jax.errors import CredalError


def local_file(benchmark: str, filename: str) -> Path | None:
    """Returns a benchmark's file under `CREDAL_JAX_DATA`, compressed or not, if it is there."""
    root = os.environ.get("CREDAL_JAX_DATA")
    folders = [Path(root, benchmark), Path(root)] if root else []
    places = (folder / name for folder in folders for name in (filename, f"{filename}.gz"))
    return next((path for path in places if path.is_file()), None)


def from_hub(name: str, files: str) -> Any:
    """Returns the data set's splits. `files` says what would serve in its place."""
    try:
        return load_from_hub(name)
    except CredalError as error:
        raise CredalError(
            f"{error} Or put {files} into a folder, and name that folder in CREDAL_JAX_DATA."
        ) from error


@contextlib.contextmanager
def expecting_its_schema(source: object) -> Iterator[None]:
    try:
        yield
    except CredalError:
        raise
    except (zipfile.BadZipFile, csv.Error, LookupError, TypeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise CredalError(f"{source} is damaged ({cause}). Download it again.") from None


def lines_of(path: Path) -> io.StringIO:
    return io.StringIO(read_bytes(path, str(path)).decode("utf-8-sig"), newline="")


def json_lines(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in lines_of(path) if line.strip()]
