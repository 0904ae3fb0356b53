"""Runs the tests and the benchmarks on this machine's device, and writes their result files.

python -m benchmarks            # to benchmarks/results/DEVICE
python -m benchmarks --small --out=FOLDER

It needs `pip install ".[dev,benchmarks]"`, with `cuda` or `tpu` on an accelerator.
"""

import subprocess
import sys
from pathlib import Path

from absl import flags

from benchmarks.processes import ROOT, usage
from experiments.record import launch

OUT = flags.DEFINE_string("out", None, "The results' folder. Default: benchmarks/results/DEVICE.")
SMALL = flags.DEFINE_bool("small", False, "Only check that the command works, at a small size.")
ONLY = flags.DEFINE_list("only", None, "Run only these, such as tests,encoding.")

_TESTS = ("heads", "encoders", "training", "presets", "model", "promises", "test_losses.py")
# Each benchmark's flags: on a CPU, on an accelerator, and with --small. None leaves it out.
_FLAGS = {
    "encoding": (
        "--texts=256",
        "--precision=bfloat16 --data=cebab,hatexplain --texts=30000 --sorted_batches=128,512 "
        "--side=16384",
        "--texts=8 --side=64 --precision=bfloat16",
    ),
    "tuning": ("--texts=64", "--precision=bfloat16 --texts=8192", "--texts=32"),
    "training": ("--rows=1000", "", "--rows=64"),
    "first_fit": (None, "", "--data=synthetic_reviews --set=epochs=1 --set=min_steps=0"),
    "solvers": ("", "", "--sets=100 --sample=5"),
    "throughput": ("", None, None),
    "serving": ("", "", None),
    "pools": ("", "", None),
    "releases": ("--rounds=1", None, None),
    "auditing": ("--rounds=1", None, None),
    "reading": ("--rounds=1", None, None),
}


def main() -> None:
    # Asked in another process, so that this one holds none of an accelerator's memory.
    device = usage("-c", "import jax; print(jax.default_backend())").printed.strip()
    folder = Path(OUT.value or ROOT / "benchmarks/results" / device).resolve()
    if SMALL.value and not OUT.value:
        sys.exit("--small needs --out, so that its figures replace no real ones.")
    folder.mkdir(parents=True, exist_ok=True)
    tests = [f"tests/{name}" for name in (_TESTS[:1] if SMALL.value else _TESTS)]
    commands = {"tests": ["pytest", "-q", *tests, f"--junitxml={folder / 'tests.xml'}"]}
    for name, choices in _FLAGS.items():
        if (own := choices[2 if SMALL.value else device != "cpu"]) is not None:
            words = own.split() + ["--rounds=1"] * SMALL.value
            commands[name] = [f"benchmarks.{name}", *words, f"--out={folder / name}.json"]
    if unknown := set(ONLY.value or ()) - set(commands):
        sys.exit(f"--only: there is no {sorted(unknown)} here; choose among {list(commands)}.")
    failed = []
    for name in ONLY.value or commands:
        print("python -m", *commands[name], flush=True)
        if subprocess.run([sys.executable, "-m", *commands[name]], cwd=ROOT).returncode:
            failed.append(name)
    if failed:
        sys.exit(f"These failed: {', '.join(failed)}.")


if __name__ == "__main__":
    launch(main)
