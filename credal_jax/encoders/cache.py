"""Encoded texts on disk, in shards that never change once they are written.

A shard is `NAME.tokens.npy`, the float16 token states of its texts end to end; `NAME.pooled.npy`,
each text's mean and first vector; and `NAME.npz`, with each text's key, length and checksums. The
`.npz` appears last, so processes can share a folder with no lock, and a killed one loses only its
unfinished shard. A text of length 0 has its pooled vectors alone.
"""

import errno
import hashlib
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped, UInt32

from credal_jax._runtime.caches import cache_root, make_private, writing_privately
from credal_jax.errors import CredalError

FORMAT_VERSION = 1
KEY = np.dtype("S16")

Keys = Shaped[np.ndarray, " texts"]
Positions = Int[np.ndarray, " found"]

# A mapped file stays open, and there may be thousands of small ones.
_WORTH_MAPPING = 2**20


class Shard(NamedTuple):
    keys: Keys
    lengths: Int[np.ndarray, " texts"]
    pooled: Float[np.ndarray, "2*texts width"]
    tokens: Float[np.ndarray, "tokens width"]

    @property
    def starts(self) -> Int[np.ndarray, " texts"]:
        return self.lengths.cumsum() - self.lengths

    def checksums(self, rows: Positions, tokens: bool) -> UInt32[np.ndarray, " found"]:
        """Computes the CRCs of some texts' token states, or else of their pooled vectors."""
        starts = self.starts[rows] if tokens else 2 * rows
        ends = starts + (self.lengths[rows] if tokens else 2)
        values = self.tokens if tokens else self.pooled
        spans = zip(starts.tolist(), ends.tolist(), strict=True)
        return np.array([zlib.crc32(values[start:end].data) for start, end in spans], np.uint32)


class _Index(NamedTuple):
    keys: Keys
    lengths: Int[np.ndarray, " texts"]
    checksums: UInt32[np.ndarray, "2 texts"]


def bytes_needed(texts: int, tokens: int, width: int) -> int:
    """Returns the size on disk of this many texts, with this many token states in all."""
    return texts * (8 * width + 32) + tokens * 2 * width


class Cache:
    """The shards of one encoder revision, layer and precision."""

    def __init__(self, revision: str, layer: int, precision: str) -> None:
        name = f"{revision}-layer{layer}-{precision}"
        self.folder = cache_root() / f"features-v{FORMAT_VERSION}" / name
        self._indices: dict[Path, _Index] = {}
        self._sorted: tuple[np.ndarray, ...] = (np.zeros(0, KEY), *np.zeros((2, 0), int))

    def free_bytes(self) -> int:
        there = next(
            path for path in (self.folder, *self.folder.absolute().parents) if path.exists()
        )
        return shutil.disk_usage(there).free

    def find(self, keys: Keys, tokens: bool) -> Iterator[tuple[Shard, Positions, Positions]]:
        """Yields shards, with the positions of the keys that each serves, and their rows in it.

        A damaged entry counts as missing, and so does one with no token states if they are wanted.
        """
        make_private(self.folder.parent)
        self._refresh()
        (known, owners, rows), files = self._sorted, list(self._indices)
        at, end = (np.searchsorted(known, keys, side) for side in ("left", "right"))
        while (waiting := np.flatnonzero(at < end)).size:  # Several shards may hold one key.
            waiting = waiting[np.argsort(owners[at[waiting]], kind="stable")]
            for served in np.split(waiting, np.flatnonzero(np.diff(owners[at[waiting]])) + 1):
                there = rows[at[served]]
                shard, sound = self._read(files[owners[at[served[0]]]], there, tokens)
                at[served] = np.where(sound, end[served], at[served] + 1)
                if shard and sound.any():
                    yield shard, served[sound], there[sound]

    def put(self, shard: Shard) -> Shard:
        """Stores a shard, and returns it as views of its files."""
        # Named by what it holds, so that hosts which share a folder leave one copy.
        name = hashlib.blake2b(shard.keys.tobytes() + shard.lengths.tobytes(), digest_size=16)
        file = self.folder / f"{name.hexdigest()}.npz"
        for part in ("tokens", "pooled"):
            _write(file.with_suffix(f".{part}.npy"), getattr(shard, part))
        rows = np.arange(len(shard.keys))
        checksums = [shard.checksums(rows, tokens) for tokens in (False, True)]
        with writing_privately(file) as handle:
            np.savez(handle, keys=shard.keys, lengths=shard.lengths, checksums=checksums)
        if self._indices.pop(file, None):  # It was damaged, and has just been replaced.
            self._sort()
        return Shard(shard.keys, shard.lengths, *_arrays(file))

    def _refresh(self) -> None:
        count = len(self._indices)
        for file in sorted(set(self.folder.glob("*.npz")) - self._indices.keys()):
            try:
                with file.open("rb") as handle, np.load(handle) as stored:
                    self._indices[file] = _Index(*(stored[name] for name in _Index._fields))
            except Exception:  # A damaged header can make NumPy raise almost anything.
                continue
        if len(self._indices) > count:
            self._sort()

    def _sort(self) -> None:
        counts = np.array([len(index.keys) for index in self._indices.values()], int)
        keys = np.concatenate([np.zeros(0, KEY), *(index.keys for index in self._indices.values())])
        owners, order = np.repeat(np.arange(len(counts)), counts), np.argsort(keys)
        self._sorted = keys[order], owners[order], order - (counts.cumsum() - counts)[owners[order]]

    def _read(
        self, file: Path, rows: Positions, tokens: bool
    ) -> tuple[Shard | None, Bool[np.ndarray, " found"]]:
        index = self._indices[file]
        try:
            shard = Shard(index.keys, index.lengths, *_arrays(file))
            sound = shard.checksums(rows, False) == index.checksums[0, rows]
            if tokens:
                sound &= shard.checksums(rows, True) == index.checksums[1, rows]
                sound &= index.lengths[rows] > 0
        except CredalError:
            raise
        except Exception:
            return None, np.zeros(len(rows), bool)
        return shard, sound


def spill(shard: Shard) -> Shard:
    """Moves token states from memory to a file with no name, which vanishes with the arrays."""
    try:
        with tempfile.TemporaryFile() as file:
            file.write(shard.tokens.data)
            file.flush()
            tokens = np.memmap(file, shard.tokens.dtype, "r", shape=shard.tokens.shape)
    except OSError as error:
        raise CredalError(
            f"Cannot keep the texts' features in the temporary folder: {error.strerror}. Set "
            "TMPDIR to another folder, or give fewer texts at a time."
        ) from error
    return shard._replace(tokens=np.asarray(tokens))


def _write(file: Path, values: np.ndarray) -> None:
    # Given a real file, `np.save` writes through C's buffer and can miss that the disk is full.
    header = np.lib.format.header_data_from_array_1_0(values)
    with writing_privately(file) as handle:
        np.lib.format.write_array_header_1_0(handle, header)
        handle.write(values.reshape(-1).view(np.uint8).data)


def _arrays(index: Path) -> list[np.ndarray]:
    files = [index.with_suffix(f".{part}.npy") for part in ("pooled", "tokens")]
    try:
        return [
            np.asarray(np.load(file, "r" if file.stat().st_size > _WORTH_MAPPING else None))
            for file in files
        ]
    except OSError as error:
        if error.errno != errno.EMFILE:
            raise
        raise CredalError(
            f"Too many files of {index.parent} are open at once. Raise the limit: ulimit -n 8192."
        ) from error
