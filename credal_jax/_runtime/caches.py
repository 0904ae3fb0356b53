"""Where features and compiled code are kept between runs."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import jax

from credal_jax._runtime.atomic import replacing


def cache_root() -> Path:
    """Returns `CREDAL_JAX_CACHE`, or a folder in the user's cache directory."""
    if chosen := os.environ.get("CREDAL_JAX_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "credal_jax")


@contextlib.contextmanager
def writing_privately(file: Path) -> Iterator[BinaryIO]:
    """Writes a file of the cache atomically, so that only this user can read it or its folders."""
    with contextlib.suppress(OSError):  # `replacing` reports a place that cannot be written.
        _create_folder(file.parent)
    with replacing(file) as draft:
        draft.touch(0o600)
        with draft.open("wb") as handle:
            yield handle


def make_private(folder: Path) -> None:
    """Takes away other users' access to a folder of the cache, and to everything in it."""
    with contextlib.suppress(OSError):  # It may be absent, read-only, or another user's.
        if folder.stat().st_mode & 0o077:
            for path in (folder, *(path for path in folder.rglob("*") if not path.is_symlink())):
                path.chmod(path.stat().st_mode & 0o700)


def _create_folder(folder: Path) -> None:
    """Creates a folder of the cache, and those above it up to the cache's root, with mode 0700."""
    if folder != cache_root():
        _create_folder(folder.parent)
    folder.mkdir(0o700, parents=True, exist_ok=True)


def keep_compiled_code() -> None:
    """Turns on JAX's persistent compilation cache, unless the user has set it up or off.

    CPU hosts go without it. With JAX 0.12 they wait for each other for ever unless their compiled
    code is the same throughout, and stored code is not, nor code that records another call stack.
    """
    if jax.distributed.is_initialized():
        jax.config.update("jax_traceback_in_locations_limit", 0)
        if jax.default_backend() == "cpu":
            return
    if jax.config.values["jax_compilation_cache_dir"] is not None:
        return
    if not jax.config.values["jax_enable_compilation_cache"]:
        return
    if folder := own_folder("compiled"):
        jax.config.update("jax_compilation_cache_dir", str(folder))
        if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


def own_folder(name: str) -> Path | None:
    """Returns a folder of the cache for code, unless it is read-only or another user's.

    Whoever can write there can run code as this user.
    """
    folder = cache_root() / name
    with contextlib.suppress(OSError):
        _create_folder(folder)
        ours = os.name != "posix" or folder.stat().st_uid == os.getuid()
        if ours and os.access(folder, os.W_OK):
            make_private(folder)
            return folder
    return None
