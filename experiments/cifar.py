"""Reading the official CIFAR-10 and CIFAR-100 files, and the vote counts of CIFAR-10H.

Put the binary or the Python version under `CREDAL_JAX_DATA`, or in its folder `cifar10/` or
`cifar100/`, as the downloaded archive or unpacked.
"""

import io
import pickle
import tarfile
import zlib
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int, UInt8

from credal_jax.data.benchmarks import local_file
from credal_jax.errors import CredalError

Split = tuple[UInt8[np.ndarray, "items 32 32 3"], Int[np.ndarray, " items"]]

_PIXELS = 3 * 32 * 32


class Cifar(NamedTuple):
    train: Split
    test: Split
    classes: tuple[str, ...]


class _Layout(NamedTuple):
    """One version's files. In CIFAR-100 the labels that are used are the 100 fine ones."""

    archive: str
    folder: str
    train: tuple[str, ...]
    test: str
    names: str
    label_bytes: int = 0  # Before each image, in the binary version.
    key_prefix: str = ""  # Of the labels' and their names' keys, in the Python version.


_BATCHES = tuple(f"data_batch_{number}" for number in range(1, 6))
_LAYOUTS = {
    "cifar10": (
        _Layout(
            "cifar-10-binary.tar.gz",
            "cifar-10-batches-bin",
            tuple(f"{batch}.bin" for batch in _BATCHES),
            "test_batch.bin",
            "batches.meta.txt",
            label_bytes=1,
        ),
        _Layout(
            "cifar-10-python.tar.gz", "cifar-10-batches-py", _BATCHES, "test_batch", "batches.meta"
        ),
    ),
    "cifar100": (
        _Layout(
            "cifar-100-binary.tar.gz",
            "cifar-100-binary",
            ("train.bin",),
            "test.bin",
            "fine_label_names.txt",
            label_bytes=2,
        ),
        _Layout(
            "cifar-100-python.tar.gz",
            "cifar-100-python",
            ("train",),
            "test",
            "meta",
            key_prefix="fine_",
        ),
    ),
}


def read(name: str) -> Cifar:
    """Reads `"cifar10"` or `"cifar100"`."""
    for layout in _LAYOUTS[name]:
        unpacked = local_file(name, f"{layout.folder}/{layout.test}")
        source = unpacked.parent if unpacked else local_file(name, layout.archive)
        if source is None:
            continue
        try:
            return _parse(layout, _contents(source))
        except KeyError as error:
            raise CredalError(f"{source} lacks {error}. Download it again.") from None
        except (
            EOFError,
            OSError,
            ValueError,
            pickle.PickleError,
            tarfile.TarError,
            zlib.error,
        ) as error:
            raise CredalError(f"{source} is damaged ({error}). Download it again.") from None
    archives = " or ".join(layout.archive for layout in _LAYOUTS[name])
    raise CredalError(f"Put {archives} into {name}/ under CREDAL_JAX_DATA.")


def read_votes(items: int) -> Int[np.ndarray, "items 10"]:
    """Reads CIFAR-10H: a count of votes for each class of each CIFAR-10 test image, in order."""
    path = local_file("cifar10h", "cifar10h-counts.npy")
    if path is None:
        raise CredalError("Put cifar10h-counts.npy into cifar10h/ under CREDAL_JAX_DATA.")
    try:
        votes = np.load(path)
    except (EOFError, ValueError):
        raise CredalError(f"{path} is not a NumPy array. Download it again.") from None
    if votes.shape != (items, 10) or not np.array_equal(votes, np.abs(votes).round()):
        raise CredalError(
            f"{path} must hold whole counts in the shape ({items}, 10); got {votes.dtype} in the "
            f"shape {votes.shape}."
        )
    return votes.astype(int)


def _contents(source: Path) -> dict[str, bytes]:
    """Returns the files of a folder or an archive by name. Nothing is extracted to disk."""
    if source.is_dir():
        return {file.name: file.read_bytes() for file in source.iterdir() if file.is_file()}
    with tarfile.open(source) as archive:
        files = ((entry.name, archive.extractfile(entry)) for entry in archive if entry.isfile())
        return {PurePosixPath(name).name: file.read() for name, file in files if file}


def _parse(layout: _Layout, files: Mapping[str, bytes]) -> Cifar:
    if layout.label_bytes:
        classes = files[layout.names].decode().split()
    else:
        classes = _unpickle(files[layout.names])[f"{layout.key_prefix}label_names"]

    def batch(name: str) -> Split:
        if layout.label_bytes:
            if len(files[name]) % (size := layout.label_bytes + _PIXELS):
                raise ValueError(f"{name} does not hold whole records of {size} bytes")
            records = np.frombuffer(files[name], np.uint8).reshape(-1, size)
            pixels, labels = records[:, -_PIXELS:], records[:, -_PIXELS - 1].astype(int)
        else:
            stored = _unpickle(files[name])
            pixels, labels = stored["data"], np.array(stored[f"{layout.key_prefix}labels"], int)
        if not len(labels) or not np.isin(labels, range(len(classes))).all():
            raise ValueError(f"{name} does not hold labels of the {len(classes)} classes")
        # Each image is stored as its red, green and blue planes.
        return pixels.reshape(len(labels), 3, 32, 32).transpose(0, 2, 3, 1), labels

    images, labels = zip(*map(batch, layout.train), strict=True)
    train = np.concatenate(images), np.concatenate(labels)
    return Cifar(train, batch(layout.test), tuple(classes))


class _ArrayUnpickler(pickle.Unpickler):
    """Builds arrays and nothing else, so that a file cannot run code."""

    def find_class(self, module: str, name: str) -> object:
        if module.split(".")[0] != "numpy" or name not in ("_reconstruct", "ndarray", "dtype"):
            raise pickle.UnpicklingError(f"it refers to {module}.{name}")
        return np.empty(0).__reduce__()[0] if name == "_reconstruct" else getattr(np, name)


def _unpickle(contents: bytes) -> dict[str, Any]:
    return _ArrayUnpickler(io.BytesIO(contents), encoding="latin1").load()  # Python 2 wrote them.
