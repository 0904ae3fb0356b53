"""Named arrays in an Orbax checkpoint, with a digest that shows damage."""

import contextlib
import functools
import hashlib
import logging
import re
import shutil
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from credal_jax._runtime import hosts
from credal_jax._runtime.atomic import cause_of, replacing
from credal_jax.errors import CredalError, warn

Arrays = Mapping[str, np.ndarray]

_SECONDS_BETWEEN_SAVES = 2.0
# Logging is switched off for the whole process, and seeds may be fitted in several threads.
_ONE_AT_A_TIME = threading.Lock()


def digest(arrays: Arrays) -> str:
    """Returns a hash of the arrays' names, types, shapes and values."""
    state = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        state.update(f"{name} {array.dtype} {array.shape}".encode() + array.tobytes())
    return state.hexdigest()


def write_arrays(folder: Path, arrays: Arrays) -> None:
    """Writes NumPy arrays, so that the checkpoint records no devices. Raises `OSError`."""
    if _is_plain(folder):
        return _save(folder.absolute(), arrays)
    with _temporary_path() as staged:
        with _blaming_the_temporary_folder():
            _save(staged, arrays)
        shutil.move(staged, folder)


def read_arrays(folder: Path) -> dict[str, np.ndarray]:
    """Reads what `write_arrays` wrote. Raises `ValueError` if it is missing or damaged."""
    if folder.is_dir() and not _is_plain(folder):
        with _temporary_path() as staged:
            with _blaming_the_temporary_folder():
                shutil.copytree(folder, staged)
            return _restore(staged)
    return _restore(folder.absolute())


def _save(folder: Path, arrays: Arrays) -> None:
    # A write that fails inside Orbax prints a traceback from each of its threads, so try first.
    with tempfile.TemporaryFile(dir=folder.parent) as trial:
        trial.write(bytes(sum(array.nbytes + 4096 for array in arrays.values())))
    try:
        with _checkpointer() as orbax:
            orbax.save(folder, {**arrays, "digest": np.frombuffer(digest(arrays).encode(), "u1")})
    except ValueError as error:  # TensorStore reports a full disk as a ValueError.
        cause = "No space left on device" if "No space" in str(error) else str(error)[:200]
        raise OSError(cause) from error
    (folder / "commit_success.txt").write_bytes(b"")  # Orbax records the local path in it.


def _restore(folder: Path) -> dict[str, np.ndarray]:
    try:
        with _checkpointer() as orbax:
            arrays = {name: np.asarray(x) for name, x in orbax.restore(folder).items()}
        stored_digest = arrays.pop("digest").tobytes().decode()
    except Exception as error:  # Orbax and TensorStore raise many kinds.
        if "Permission denied" in str(error):
            raise CredalError(f"Cannot read {folder}: Permission denied.") from error
        raise ValueError("a file of its checkpoint is missing, cut short or corrupt") from error
    if stored_digest != digest(arrays):
        raise ValueError("its checkpoint does not match its own digest")
    return arrays


def _is_plain(folder: Path) -> bool:
    """Tells whether Orbax takes a path literally, and not as a glob pattern or a URL."""
    path = str(folder.absolute())
    return bool(re.fullmatch(r"[A-Za-z0-9/._ -]*", path)) and "__" not in path


@contextlib.contextmanager
def _temporary_path() -> Iterator[Path]:
    """Yields a plain path, through which a checkpoint at any other path is copied."""
    with _blaming_the_temporary_folder():
        scratch = tempfile.TemporaryDirectory(prefix="credal-jax-")
    with scratch as folder:
        yield Path(folder, "checkpoint")


@contextlib.contextmanager
def _blaming_the_temporary_folder() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CredalError(
            f"Cannot copy a checkpoint to the temporary folder {tempfile.tempdir}: "
            f"{cause_of(error)}. Free some space there, or name another folder in TMPDIR."
        ) from error


@contextlib.contextmanager
def _checkpointer() -> Iterator[Any]:
    """Yields a single-process checkpointer, which logs neither its steps nor its errors.

    Every host holds whole arrays, and only one writes. Orbax's `v1.save` would wait for the others.
    """
    import orbax.checkpoint as ocp

    class SequentialReader(ocp.type_handlers.NumpyHandler):
        """If one of several concurrent reads failed, each of the others would print a traceback."""

        async def deserialize(self, infos: Any, args: Any) -> list[np.ndarray]:
            read = super().deserialize
            return [(await read([x], [how]))[0] for x, how in zip(infos, args, strict=True)]

    process = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(
        primary_host=process, active_processes={process}, barrier_sync_key_prefix=uuid.uuid4().hex
    )
    types = ocp.type_handlers.create_type_handler_registry((np.ndarray, SequentialReader()))
    with _ONE_AT_A_TIME:
        before = logging.root.manager.disable
        logging.disable(logging.CRITICAL)
        try:
            handler = ocp.PyTreeCheckpointHandler(
                multiprocessing_options=alone, type_handler_registry=types
            )
            with ocp.Checkpointer(handler, multiprocessing_options=alone) as checkpointer:
                yield checkpointer
        finally:
            logging.disable(before)


class Checkpoint:
    """The saved progress of one training stage. With no folder, nothing is kept.

    Only the first host reads and writes it, so the hosts need no shared disk.
    """

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._saved_at = time.monotonic()

    def restore(self, fresh: PyTree) -> PyTree:
        """Returns what was saved, in the structure of `fresh`; or else `fresh` itself."""
        if self._folder is None:
            return fresh
        saved = None
        if hosts.is_first() and self._folder.exists():
            try:
                arrays = read_arrays(self._folder)
            except ValueError as error:
                warn(f"{self._folder}: {error}. That stage starts again.")
            else:
                leaves = [arrays[f"leaf{i}"] for i in range(len(arrays))]
                saved = jax.tree.unflatten(jax.tree.structure(fresh), leaves)
        if not hosts.anywhere(saved is not None):
            return fresh
        return hosts.from_first(fresh if saved is None else saved)

    def save(self, tree: PyTree) -> None:
        """Saves the progress, unless the last save was so recent that redoing is quicker."""
        if self._folder is not None:
            hosts.on_first(functools.partial(self._write, self._folder, tree))

    def _write(self, folder: Path, tree: PyTree) -> None:
        if time.monotonic() - self._saved_at < _SECONDS_BETWEEN_SAVES:
            return
        leaves = {f"leaf{i}": np.asarray(leaf) for i, leaf in enumerate(jax.tree.leaves(tree))}
        with replacing(folder) as draft:
            write_arrays(draft, leaves)
        self._saved_at = time.monotonic()
