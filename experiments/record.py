"""Result files, each with what made it."""

import importlib.metadata
import json
import os
import platform
import subprocess
import sys
from pathlib import Path
from typing import Any

import jax
from absl import flags

from credal_jax._atomic import replacing

RESULTS = Path(__file__).parent / "results"


def _commit() -> str:
    described = subprocess.run(
        ["git", "rev-parse", "--short", "HEAD"], cwd=RESULTS.parent, capture_output=True, text=True
    )
    return described.stdout.strip() or "unknown"


# Read at the start, since a long run may outlast the commit that it began on.
_COMMIT = _commit()


def plain(value: Any) -> Any:
    """Named tuples as mappings, and arrays as lists of short numbers."""
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [plain(inner) for inner in value]
    if isinstance(value, float):
        return float(f"{value:.5g}") if value == value else None
    return value


def write_result(path: Path, results: dict[str, Any]) -> None:
    """Adds the launcher's flags, the commit, the versions and the hardware."""
    own = flags.FLAGS.flags_by_module_dict().get(sys.argv[0], [])
    record = {
        "flags": {flag.name: flag.value for flag in own if flag.name not in ("out", "models")},
        "commit": _COMMIT,
        "versions": {name: importlib.metadata.version(name) for name in ("jax", "flax", "optax")},
        "hardware": f"{os.cpu_count()} {platform.machine()} cores; {jax.devices()[0].device_kind}",
        **results,
    }
    with replacing(path) as draft:
        draft.write_text(json.dumps(plain(record), indent=1) + "\n", encoding="utf-8")


def read_result(name: str) -> dict[str, Any]:
    return dict(json.loads((RESULTS / f"{name}.json").read_text(encoding="utf-8")))
