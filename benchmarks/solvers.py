"""The exact Hausdorff KL and the probability bounds of many synthetic sets, beside SciPy.

python -m benchmarks.solvers --out=FILE.json
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from absl import flags

from benchmarks import timing
from benchmarks.peers import solvers as peers
from credal_jax.ellipsoid import probability_bounds
from credal_jax.losses import hausdorff_kl
from experiments.record import launch

SETS = flags.DEFINE_integer("sets", 100_000, "How many ellipsoids.")
SAMPLE = flags.DEFINE_integer("sample", 500, "How many of them SciPy solves.")
CLASSES = flags.DEFINE_integer("classes", 3, "Of each.")


def measure(ours: Callable[..., Any], theirs: Callable[..., Any]) -> dict[str, Any]:
    generator, shape = np.random.default_rng(0), (SETS.value, CLASSES.value)
    mu, sigma = generator.normal(0, 2, shape), generator.uniform(0.05, 1.5, shape)
    arrays, sample = (jnp.asarray(mu), jnp.asarray(sigma)), range(SAMPLE.value)
    rivals = {
        "ours": lambda: ours(*arrays),
        "SciPy": lambda: [theirs(mu[i], sigma[i]) for i in sample],
    }
    timings = timing.race(rivals)
    found, expected = np.array(rivals["ours"]()), np.array(rivals["SciPy"]())
    found = found.swapaxes(0, 1) if found.ndim > 1 else found
    error = np.abs(found[: len(sample)] - expected) / np.maximum(np.abs(expected), 1)
    return {"largest_difference": error.max(), **timings}


def main() -> None:
    timing.compile_afresh()
    timing.report(
        {
            "hausdorff_kl": measure(hausdorff_kl, peers.hausdorff_kl),
            "probability_bounds": measure(probability_bounds, peers.probability_bounds),
        }
    )


if __name__ == "__main__":
    launch(main)
