"""Several seeds of the `paper` preset together, against a fit for each. Compilation counts.

python -m benchmarks.seeds --out=FILE.json
"""

import functools
from typing import Any

import jax
from absl import flags

import credal_jax as cj
from benchmarks import timing
from credal_jax.cli.flags import SETTINGS, parse
from credal_jax.data.given import as_table
from experiments.record import launch

DATA = flags.DEFINE_string("data", "cebab", "A benchmark or a file.")
SEEDS = flags.DEFINE_integer("seeds", 5, "How many.", lower_bound=1)
SET = flags.DEFINE_multi_string("set", [], "A setting of fit, as NAME=VALUE.")


def main() -> None:
    timing.compile_afresh()
    settings: Any = {"preset": "paper"} | parse(SETTINGS, [f"--{one}" for one in SET.value])[1]
    table, seeds = as_table(DATA.value), range(SEEDS.value)
    cj.fit(table, **settings | {"epochs": 1})  # Fills the feature cache, and imports everything.
    apart, together = list[cj.Model](), list[cj.Model]()

    def one(seed: int) -> None:
        apart.append(cj.fit(table, seed=seed, **settings))

    each = []
    for seed in seeds:
        jax.clear_caches()  # As in a process of its own.
        each.append(timing.timed(functools.partial(one, seed)))
    jax.clear_caches()
    joint = timing.timed(lambda: together.extend(cj.fit_seeds(table, seeds=seeds, **settings)))
    seconds, compiling = [own.seconds for own in each], [own.compile_seconds for own in each]
    timing.report(
        {
            "separate": timing.Timing(sum(seconds), seconds, sum(compiling)),
            "together": joint,
            "same_models": [model.id for model in apart] == [model.id for model in together],
        }
    )


if __name__ == "__main__":
    launch(main)
