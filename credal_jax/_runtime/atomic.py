"""Safe writing: what an output may replace, and replacing it whole or not at all."""

import contextlib
import ctypes
import os
import re
import shutil
import sys
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from credal_jax.errors import CredalError

_REMEDY = "Choose a new name, or replace it with --overwrite (in Python, overwrite=True)."


def check_output(
    path: str | os.PathLike[str],
    overwrite: bool,
    is_earlier_output: Callable[[Path], bool] | None = None,
) -> Path:
    """Refuses a place where writing a file would fail, or would destroy someone's work.

    Args:
      path: The file that is about to be written.
      overwrite: Whether the user allows any existing file to be replaced.
      is_earlier_output: Tells whether an existing file is an unedited output of the same kind,
        which may be replaced without `overwrite`. If it fails on a file, that file is not one.

    Returns:
      The path, with `~` expanded.
    """
    check_writable(file := Path(path).expanduser())
    if file.is_dir():
        raise CredalError(f"{path} is a folder. Name a file.")
    if overwrite or not (file.is_file() and file.stat().st_size):
        return file
    with contextlib.suppress(Exception):  # Each parser has its own errors for a foreign file.
        if is_earlier_output and is_earlier_output(file):
            return file
    raise CredalError(f"{path} exists, and may hold someone's answers or edits. {_REMEDY}")


class FolderFormat(NamedTuple):
    """A kind of folder that we write, in which users may also keep files of their own.

    Attributes:
      noun: What messages call it, such as "a model".
      marker: Text in the first of `files` that tells our folder from another library's.
      files: The names in the folder that are ours.
    """

    noun: str
    marker: str
    files: tuple[str, ...]

    def is_in(self, folder: Path) -> bool:
        """Tells whether the folder is of this kind, even if it is damaged."""
        file = folder / self.files[0]
        return file.is_file() and self.marker.encode() in file.read_bytes()

    def check_output(self, folder: Path, overwrite: bool) -> None:
        """Refuses a folder that holds something else, and ours without `overwrite`."""
        check_writable(folder)
        if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
            return
        if not self.is_in(folder):
            raise CredalError(
                f"{folder} exists and is not {self.noun}, so it is left alone. Choose a new name."
            )
        if not overwrite:
            raise CredalError(f"{folder} already holds {self.noun}. {_REMEDY}")

    @contextlib.contextmanager
    def replacing(self, folder: Path, overwrite: bool) -> Iterator[Path]:
        """Yields a new folder with the user's own files in it, which then becomes `folder`."""
        self.check_output(folder, overwrite)
        with replacing(folder) as draft:
            if folder.is_dir():
                ours = {str(folder): self.files}
                shutil.copytree(folder, draft, symlinks=True, ignore=lambda at, _: ours.get(at, ()))
            draft.mkdir(exist_ok=True)
            yield draft
            self.check_output(folder, overwrite)  # Another process may have written here meanwhile.


@contextlib.contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yields a free path. What is written there becomes `target`, with the old one's mode."""
    _refuse_address(target)
    if target.exists() and not (target.is_file() or target.is_dir()):
        raise CredalError(f"Cannot write {target}: it is not a regular file. Name a file.")
    # Resolved, so that a link keeps pointing at the result and is not replaced by it.
    real = Path(os.path.realpath(target))
    # Shortened, since the name itself may be as long as the file system allows.
    scratch = real.with_name(f".{real.name[:50]}.{uuid.uuid4().hex[:8]}.partial")
    try:
        scratch.mkdir(0o700, parents=True)  # No one else can read the draft while it is written.
        yield (draft := scratch / "draft")
        for part in (*draft.rglob("*"), draft):
            _finish(part, real / part.relative_to(draft))
        if draft.is_dir() and real.is_dir():
            _exchange(draft, real)
        else:
            os.replace(draft, real)
    except OSError as error:
        raise CredalError(
            f"Cannot write {target}: {cause_of(error)}. Nothing there was changed. "
            "Free some space or choose another place."
        ) from error
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def check_writable(target: Path) -> None:
    """Finds out before a long job that its result could not be written."""
    _refuse_address(target)
    if os.path.ismount(target):
        raise CredalError(
            f"{target} is a mount point, which cannot be replaced. Name a path in it."
        )
    parent = next(folder for folder in target.absolute().parents if folder.exists())
    if not (parent.is_dir() and os.access(parent, os.W_OK | os.X_OK)):
        raise CredalError(f"Cannot write {target}: {parent} is not a folder that you can write to.")


def cause_of(error: OSError) -> str:
    """Returns the system's words for an error. `shutil` reports a list, with one for each file."""
    quoted = re.search(r"\[Errno \d+\] ([\w /-]+)", str(error))
    return quoted[1] if quoted else str(error)


def _refuse_address(target: Path) -> None:
    """Refuses `gs://bucket/name`, which `Path` would make a local folder named `gs:`."""
    if match := re.match(r"([A-Za-z][\w+.-]+):/(.*)", target.as_posix()):
        raise CredalError(
            f"Cannot write {match[1]}://{match[2]}: only local paths are written. "
            "Write to a local or mounted folder, and copy the result from there."
        )


def _finish(new: Path, old: Path) -> None:
    """Flushes a new file to the disk, and gives it the group and mode of the one it replaces."""
    if new.is_symlink():
        return
    if new.is_file() and os.access(new, os.W_OK):
        with new.open("rb+") as handle:
            os.fsync(handle.fileno())
    if old.exists():
        # Some file systems have neither, and a user cannot give a file to every group.
        with contextlib.suppress(OSError, AttributeError):
            os.chown(new, -1, old.stat().st_gid)
        with contextlib.suppress(OSError):
            shutil.copymode(old, new)


def _exchange(draft: Path, target: Path) -> None:
    """Swaps two folders: in one step where the system can, else with the old one set aside."""
    if sys.platform == "linux":
        renameat2 = getattr(ctypes.CDLL(None), "renameat2", None)
        here, exchange = -100, 2  # AT_FDCWD, RENAME_EXCHANGE
        if renameat2 and renameat2(here, bytes(draft), here, bytes(target), exchange) == 0:
            return
    target.rename(aside := draft.parent.with_suffix(".previous"))
    try:
        draft.rename(target)
    except OSError:
        aside.rename(target)
        raise
    aside.rename(draft)
