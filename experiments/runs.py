"""Finished runs on disk, so that a launcher that starts again skips them."""

import functools
import hashlib
import json
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import credal_jax
from credal_jax._atomic import replacing
from credal_jax.data.table import VoteTable
from credal_jax.model.contents import item_hashes
from experiments.record import plain, provenance, write_json

_PACKAGE = Path(credal_jax.__file__).parent
# These only show results. The data's readers are covered by the digest of what they read.
_NOT_MODEL_CODE = ("cli", "report", "data")


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(plain(parts), sort_keys=True).encode()).hexdigest()[:12]


def files_digest(files: Iterable[Path]) -> str:
    return digest(*(file.read_text(encoding="utf-8") for file in sorted(files)))


@functools.cache
def model_code() -> str:
    files = _PACKAGE.rglob("*.py")
    return files_digest(f for f in files if f.relative_to(_PACKAGE).parts[0] not in _NOT_MODEL_CODE)


def data_digest(table: VoteTable) -> str:
    arrays = b"".join(x.tobytes() for x in (item_hashes(table), table.votes, table.exact))
    named = [slot.name for slot in table.slots], [slot.classes for slot in table.slots]
    return digest(hashlib.sha256(arrays).hexdigest(), named, table.ids, table.groups, table.splits)


def once(
    folder: Path, name: str, configuration: Mapping[str, Any], write: Callable[[Path], None]
) -> tuple[Path, dict[str, Any]]:
    """The file that `write` makes and its record, from an earlier run if that was the same.

    `name` ends in the file's suffix. The record is written last, and marks the run as finished.
    """
    configuration = {**configuration, "model_code": model_code()}
    stem = f"{Path(name).stem}-{digest(configuration)}"
    file, record = folder / f"{stem}{Path(name).suffix}", folder / f"{stem}.run.json"
    if file.exists() and record.exists():
        print(f"Skipping {stem}: it is finished.", file=sys.stderr)
    else:
        print(f"Running {stem}.", file=sys.stderr)
        start = time.perf_counter()
        with replacing(file) as draft:
            write(draft)
        seconds = time.perf_counter() - start
        write_json(record, {"configuration": configuration, **provenance(), "seconds": seconds})
    return file, json.loads(record.read_text(encoding="utf-8"))
