"""New Python processes: their time, their memory and their version. It reads Linux's `/proc`."""

import contextlib
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

ROOT = Path(__file__).parents[1]


class Usage(NamedTuple):
    """`gigabytes` is the most that it had allocated. Mapped files, which the system can drop, are
    not counted."""

    seconds: float
    cpu_seconds: float
    gigabytes: float
    printed: str


def gigabytes_held(pid: int) -> float:
    held = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(held[1]) * 1024 / 1e9 if held else 0.0


def _start(*arguments: object, code: Path, out: IO[str], log: IO[str]) -> subprocess.Popen[bytes]:
    """Starts Python in the folder `code`, so that it imports the package that lies there."""
    # The launcher has an accelerator's memory in use as well.
    environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    environment.pop("CREDAL_JAX_TOKEN", None)
    command = [sys.executable, *map(str, arguments)]
    return subprocess.Popen(command, stdout=out, stderr=log, cwd=code, env=environment)


def usage(*arguments: object, code: Path = ROOT) -> Usage:
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as log:
        before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
        process, most = _start(*arguments, code=code, out=out, log=log), 0.0
        while process.poll() is None:
            most = max(most, gigabytes_held(process.pid))
            time.sleep(0.02)
        seconds, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
        out.seek(0)
        log.seek(0)
        if process.returncode:
            raise RuntimeError(log.read())
        busy = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
        return Usage(seconds, busy, most, out.read())


@contextlib.contextmanager
def serving(model: Path, code: Path = ROOT) -> Iterator[tuple[int, int]]:
    """Yields a new server's port and process id, once it listens."""
    with (log := model.with_name("server.log")).open("w") as file:
        server = _start(
            "-m", "credal_jax", "serve", model, "--port=0", code=code, out=file, log=file
        )
    try:
        while not (ready := re.search(r"127\.0\.0\.1:(\d+) ", log.read_text())):
            if server.poll() is not None:
                break
            time.sleep(0.05)
        else:
            yield int(ready[1]), server.pid
    finally:
        server.terminate()
        server.wait()
    if server.returncode:
        raise RuntimeError(log.read_text())


def unpack_commit(commit: str, folder: Path) -> Path:
    """Puts the package of an earlier commit into `folder`, and returns that."""
    archive = subprocess.check_output(["git", "archive", commit, "credal_jax"], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    subprocess.run([sys.executable, "-m", "compileall", "-q", folder], check=True)
    imported = usage("-c", "import credal_jax; print(credal_jax.__file__)", code=folder).printed
    if not Path(imported.strip()).is_relative_to(folder.resolve()):
        raise RuntimeError(f"Python imports {imported}, and not the copy in {folder}.")
    return folder
