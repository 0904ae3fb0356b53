"""Working through more rows than memory holds."""

import itertools
import pickle
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Self, TypeVar

T = TypeVar("T")


def batches(values: Iterable[T], size: int) -> Iterator[list[T]]:
    """Lists of `size` values. The last may be shorter."""
    values = iter(values)
    while batch := list(itertools.islice(values, size)):
        yield batch


class Spool:
    """Blocks set aside on disk, to be read back in order once all are added.

    The file has no name, so not even a killed process leaves it behind. It is in `folder` because
    the system's temporary folder is often small, or is itself in memory.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._count = 0

    def __enter__(self) -> Self:
        self._file = tempfile.TemporaryFile(dir=self._folder)
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def add(self, block: Any) -> None:
        pickle.dump(block, self._file, pickle.HIGHEST_PROTOCOL)
        self._count += 1

    def __iter__(self) -> Iterator[Any]:
        self._file.seek(0)
        return (pickle.load(self._file) for _ in range(self._count))
