"""Finished runs on disk, so that a launcher that starts again skips them."""

import functools
import glob
import hashlib
import json
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from absl import flags

import credal_jax
from credal_jax._runtime.atomic import replacing
from credal_jax.data.table import VoteTable
from credal_jax.decisions.units import item_hashes
from experiments.record import plain, provenance, write_json

RUNS = flags.DEFINE_string("runs", "runs", "The folder for each run's record and predictions.")
ANY_CODE = flags.DEFINE_bool("any_code", False, "Also skip runs that other code has finished.")

_PACKAGE = Path(credal_jax.__file__).parent
# These only pass flags in and show results.
_NOT_MODEL_CODE = ("cli", "report")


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
    folder: Path,
    name: str,
    configuration: Mapping[str, Any],
    code: str,
    write: Callable[[Path], None],
) -> tuple[Path, dict[str, Any]]:
    """The file that `write` makes and its record, from an earlier run if that was the same.

    `name` ends in the file's suffix, and `code` names what the run uses beyond the package. The
    record is written last, and marks the run as finished.
    """
    same = plain(dict(configuration))
    configuration = {**same, "method_code": code, "model_code": model_code()}
    stem = f"{Path(name).stem}-{digest(configuration)}"
    if ANY_CODE.value:
        records = folder.glob(f"{glob.escape(Path(name).stem)}-*.run.json")
        for earlier in sorted(records, key=lambda path: path.stat().st_mtime):
            if (known := json.loads(earlier.read_bytes())["configuration"]) == known | same:
                stem = earlier.name.removesuffix(".run.json")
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
