"""Encoded texts on disk, in shards that never change once they are written.

A shard is `NAME.npy`, the float16 token states of its texts end to end, and `NAME.npz`, with each
text's key, length, pooled vectors and checksum. The `.npz` appears last, and names are random,
so processes can share a folder with no lock and a killed one loses only its unfinished shard.
"""

import io
import os
import uuid
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from credal_jax._atomic import replacing

FORMAT_VERSION = 1

# A mapped shard holds a file open, and there may be thousands of small ones.
_WORTH_MAPPING = 2**22


class Entry(NamedTuple):
    pooled: Float[np.ndarray, "2 width"]
    tokens: Float[np.ndarray, "length width"]

    def checksum(self) -> int:
        return zlib.crc32(self.tokens.tobytes(), zlib.crc32(self.pooled.tobytes()))


def cache_root() -> Path:
    """`CREDAL_JAX_CACHE`, or a folder in the user's cache directory."""
    if chosen := os.environ.get("CREDAL_JAX_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "credal_jax")


class Cache:
    """The entries of one encoder revision and layer."""

    def __init__(self, revision: str, layer: int) -> None:
        self.folder = cache_root() / f"features-v{FORMAT_VERSION}" / f"{revision}-layer{layer}"
        self._keys: dict[Path, dict[bytes, int]] = {}

    def get(self, keys: Iterable[bytes]) -> dict[bytes, Entry]:
        """The entries that are stored and sound. A damaged one counts as missing."""
        wanted, found = set(keys), {}
        for shard in sorted(self.folder.glob("*.npz")):
            try:
                found.update(self._read(shard, wanted))
            except Exception:  # A damaged header can make NumPy raise almost anything.
                continue
        return found

    def put(self, entries: Mapping[bytes, Entry]) -> dict[bytes, Entry]:
        """Stores a new shard, and returns its entries as views of the file."""
        shard = self.folder / f"{uuid.uuid4().hex}.npz"
        values = entries.values()
        # Given a real file, NumPy writes through C's buffer and can miss that the disk is full.
        states = io.BytesIO()
        np.save(states, np.concatenate([entry.tokens for entry in values]))
        with replacing(shard.with_suffix(".npy")) as draft:
            draft.write_bytes(states.getvalue())
        with replacing(shard) as draft, draft.open("wb") as file:
            np.savez(
                file,
                keys=np.frombuffer(b"".join(entries), np.uint8).reshape(len(entries), -1),
                lengths=[len(entry.tokens) for entry in values],
                pooled=[entry.pooled for entry in values],
                checksums=np.array([entry.checksum() for entry in values], np.uint32),
            )
        return {**entries, **self._read(shard, set(entries))}

    def _read(self, shard: Path, wanted: set[bytes]) -> dict[bytes, Entry]:
        """Takes the keys that `shard` can serve out of `wanted`."""
        if shard not in self._keys:
            with shard.open("rb") as file, np.load(file) as index:
                self._keys[shard] = {key.tobytes(): row for row, key in enumerate(index["keys"])}
        rows = {key: self._keys[shard][key] for key in self._keys[shard].keys() & wanted}
        if not rows:
            return {}
        with shard.open("rb") as file, np.load(file) as index:
            lengths, pooled, checksums = index["lengths"], index["pooled"], index["checksums"]
        states = shard.with_suffix(".npy")
        mapped = states.stat().st_size > _WORTH_MAPPING
        tokens = np.asarray(np.load(states, mmap_mode="r" if mapped else None))
        ends, found = lengths.cumsum(), {}
        for key, row in rows.items():
            entry = Entry(pooled[row].copy(), tokens[ends[row] - lengths[row] : ends[row]])
            if entry.checksum() == checksums[row]:
                found[key] = entry
        wanted.difference_update(found)
        return found
