"""Checks the noise ceiling's estimator by drawing a few of ChaosNLI's 100 votes.

python -m experiments.ceiling_check --out=FILE.json
"""

from pathlib import Path

import numpy as np
from absl import flags
from jaxtyping import Int
from scipy import stats

from credal_jax.evaluation.ceiling import noise_ceiling
from credal_jax.evaluation.metrics import spearman
from experiments.chaosnli import PARTS, chaos_rows
from experiments.record import launch, over_seeds, write_result

DRAWS = flags.DEFINE_integer("draws", 20, "How many times to draw the votes.")
VOTES = flags.DEFINE_integer("votes", 5, "How many votes to draw for each item.")
OUT = flags.DEFINE_string("out", None, "The result file.")


def chaos_votes(part: str) -> Int[np.ndarray, "items 3"]:
    return np.array([row["label_count"] for row in chaos_rows(part)])


def check(counts: Int[np.ndarray, "items 3"], votes: int, seed: int) -> dict[str, float]:
    """The estimate from one small draw, beside two values that need all 100 votes."""
    generator = np.random.default_rng(seed)
    few = np.array([generator.multivariate_hypergeometric(row, votes) for row in counts])

    def entropy(rows: np.ndarray) -> np.ndarray:
        return np.asarray(stats.entropy(rows, axis=-1)).round(9)

    again = np.array([generator.multivariate_hypergeometric(row, votes) for row in counts - few])
    ceiling = noise_ceiling(few)
    return {
        "estimate": ceiling.value or np.nan,
        # The ceiling is the square root of the correlation between two independent panels.
        "from_two_panels": max(spearman(entropy(few), entropy(again)), 0) ** 0.5,
        "other_votes_as_predictor": spearman(entropy(counts - few), entropy(few)),
    }


def main() -> None:
    results = {}
    for part in PARTS:
        counts = chaos_votes(part)
        runs = [check(counts, VOTES.value, seed) for seed in range(DRAWS.value)]
        results[part] = {name: over_seeds([run[name] for run in runs]) for name in runs[0]}
        for name, figure in results[part].items():
            print(f"{part:8}{name:28}{figure}")
    if OUT.value:
        write_result(Path(OUT.value), {"parts": results})


if __name__ == "__main__":
    launch(main)
