"""A user's first `credal-jax fit`, with no cached features or compiled code, and then a second.

python -m benchmarks.first_fit --out=FILE.json
"""

from absl import flags

from benchmarks import timing
from benchmarks.processes import usage
from experiments.record import launch

DATA = flags.DEFINE_string("data", "cebab", "A benchmark, or a file's absolute path.")
SET = flags.DEFINE_multi_string("set", [], "A flag of fit, as NAME=VALUE.")


def main() -> None:
    with timing.empty_cache() as folder:
        command = "-m", "credal_jax", "fit", DATA.value, *(f"--{flag}" for flag in SET.value)
        runs = {name: usage(*command, f"--out={folder / name}") for name in ("first", "second")}
    timing.report({name: run.seconds for name, run in runs.items()})


if __name__ == "__main__":
    launch(main)
