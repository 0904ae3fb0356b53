"""Starting a launcher, and recording its results with what made them."""

import importlib.metadata
import json
import os
import platform
import re
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from absl import app, flags, logging
from scipy import stats

from credal_jax._runtime.atomic import replacing
from credal_jax._runtime.caches import keep_compiled_code
from credal_jax.errors import CredalError
from credal_jax.evaluation.intervals import Figure


def _commit() -> str:
    """A copy without its history can be told in `CREDAL_JAX_COMMIT`."""
    if told := os.environ.get("CREDAL_JAX_COMMIT"):
        return told
    described = subprocess.run(
        ["git", "rev-parse", "--short", "HEAD"],
        cwd=Path(__file__).parent,
        capture_output=True,
        text=True,
    )
    return described.stdout.strip() or "unknown"


# Read at the start, since a long run may outlast the commit that it began on.
_COMMIT = _commit()
_PLACES = ("out", "model", "save", "checkpoints")
_VECTOR_INSTRUCTIONS = ("avx2", "avx512f", "avx512_vnni", "amx_bf16", "asimd", "sve")
_LIBRARIES = ("jax", "flax", "optax", "scipy")
_PEERS = ("torch", "transformers", "onnxruntime")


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


def provenance() -> dict[str, Any]:
    devices = f"{jax.device_count()} x {jax.devices()[0].device_kind}"
    used = *_LIBRARIES, *(name for name in _PEERS if name in sys.modules)
    return {
        "commit": _COMMIT,
        "versions": {name: importlib.metadata.version(name) for name in used},
        "hardware": f"{os.cpu_count()} cores of {_processor()}; {devices}",
    }


def _processor() -> str:
    """Names the processor and its vector instructions, on which the speed of products depends."""
    file = Path("/proc/cpuinfo")
    about = file.read_text() if file.exists() else ""
    named = re.search(r"model name\s*: (.+)", about)
    vectors = " ".join(name for name in _VECTOR_INSTRUCTIONS if name in about.split())
    return f"{named[1] if named else platform.machine()} ({vectors or 'unknown instructions'})"


def write_result(path: Path, results: dict[str, Any]) -> None:
    """Adds the launcher's flags, the commit, the versions and the hardware."""
    own = flags.FLAGS.flags_by_module_dict().get(sys.argv[0], [])
    chosen = {flag.name: flag.value for flag in own if flag.name not in _PLACES}
    write_json(path, {"flags": chosen, **provenance(), **results})


def write_json(path: Path, record: dict[str, Any]) -> None:
    text = json.dumps(plain(record), indent=1)
    # One line for each figure and each list of numbers.
    text = re.sub(r"[{\[]\n[^{}\[\]]*[}\]]", lambda inner: re.sub(r"\n *", " ", inner[0]), text)
    with replacing(path) as draft:
        draft.write_text(text + "\n", encoding="utf-8")


def over_seeds(values: Iterable[float]) -> Figure:
    """The mean of independent runs, with Student's 95% interval."""
    runs = np.array(list(values), float)
    mean = float(runs.mean())
    if len(runs) < 2:
        return Figure(mean, n=len(runs))
    reach = float(stats.t.ppf(0.975, len(runs) - 1) * runs.std(ddof=1) / len(runs) ** 0.5)
    return Figure(mean, mean - reach, mean + reach, len(runs))


def curve_over_seeds(runs: Iterable[Iterable[float]]) -> list[Figure]:
    return [over_seeds(step) for step in np.array([list(run) for run in runs]).T]


def gains(runs: Mapping[str, Any]) -> dict[str, Figure]:
    """Each policy's lead over `"random"` at the same seed, over all steps but the first."""
    leads = {name: np.subtract(own, runs["random"]) for name, own in runs.items()}
    return {name: over_seeds(lead[:, 1:].mean(-1)) for name, lead in leads.items()}


def launch(main: Callable[[], None]) -> None:
    """Parses the flags and runs `main`. A user's mistake exits with 2 and one message."""

    def run(arguments: list[str]) -> None:
        if arguments[1:]:
            raise app.UsageError(f"Unexpected arguments {arguments[1:]}.", 2)
        keep_compiled_code()
        try:
            main()
        except CredalError as error:
            print(f"error: {error}", file=sys.stderr)
            sys.exit(2)

    logging.set_verbosity(logging.WARNING)
    app.run(run)
