"""Disentanglement: label noise should raise aleatoric uncertainty and leave epistemic alone.

python -m experiments.label_noise --out=FILE.json
"""

from pathlib import Path
from typing import Any

import jax
import numpy as np
from absl import flags
from scipy import stats

from credal_jax import perclass, posteriors
from credal_jax.evaluation.selective import relative_response
from credal_jax.posteriors.networks import Network
from experiments import arrays, plots
from experiments.arrays import Examples
from experiments.record import launch, over_seeds, write_result

DATA = flags.DEFINE_string("data", "fashion", f"fashion, or {arrays.OWN_ARRAYS}.")
SEEDS = flags.DEFINE_integer("seeds", 3, "How many seeds to average.", lower_bound=1)
EPOCHS = flags.DEFINE_integer("epochs", 15, "Passes over the training images.")
NOISE = flags.DEFINE_list("noise", "0.1,0.2,0.3,0.4,0.5", "Shares of the labels to redraw.")
PUBLISHED = flags.DEFINE_bool("published_size", False, "30,000 images, the published network.")
OUT = flags.DEFINE_string("out", None, "The result file. Its plot goes beside it.", required=True)

_IMAGES, _TEST_IMAGES = 10_000, 2000
_FEATURES = 64


def redrawn(labels: np.ndarray, share: float, classes: int, seed: int) -> np.ndarray:
    """A redrawn label may come out the same. A larger share keeps a smaller one's changes."""
    generator = np.random.default_rng(seed)
    chosen = generator.permutation(len(labels)) < share * len(labels)
    return np.where(chosen, generator.integers(classes, size=len(labels)), labels)


def frozen_features(clean: Examples, classes: int, seed: int, *parts: Examples) -> list[Examples]:
    """`parts` as the last hidden layer of a small network that was trained on `clean` sees them."""
    network = posteriors.DeepEnsemble(classes, (128, _FEATURES), members=1)
    (params,) = posteriors.fit(
        network, *clean, key=jax.random.key(seed), epochs=EPOCHS.value
    ).params

    def hidden(x: np.ndarray) -> np.ndarray:
        captured: Any = network.apply(params, x, capture_intermediates=True)
        return np.maximum(captured[1]["intermediates"]["Dense_1"]["__call__"][0], 0)

    scale = hidden(clean.x).std()
    return [Examples(hidden(x) / scale, y) for x, y in parts]


def means(
    network: Network, train: Examples, test: Examples, share: float, seed: int
) -> dict[str, float]:
    fitting, sampling = jax.random.split(jax.random.key(seed))
    epochs = arrays.PUBLISHED_EPOCHS if PUBLISHED.value else EPOCHS.value
    labels = redrawn(train.y, share, network.classes, seed)
    samples = posteriors.fit(network, train.x, labels, key=fitting, epochs=epochs).sample(
        test.x, key=sampling
    )
    split = jax.device_get(perclass.decompose(samples))
    return {
        "sum of C": float(split.contribution.sum(-1).mean()),
        "mutual information": float(split.mutual_information.mean()),
        "aleatoric": float(stats.entropy(samples, axis=-1).mean()),
        "accuracy": float(np.mean(split.mean.argmax(-1) == test.y)),
    }


def response(clean: dict[str, float], noisy: dict[str, float], score: str) -> float:
    return relative_response(
        clean_epistemic=clean[score],
        noisy_epistemic=noisy[score],
        clean_aleatoric=clean["aleatoric"],
        noisy_aleatoric=noisy["aleatoric"],
    )


def summarise(runs: list[list[dict[str, float]]]) -> dict[str, Any]:
    """`runs` is by seed, then by noise, with the clean run first."""
    found: dict[str, Any] = {
        "means": {key: np.mean([[x[key] for x in run] for run in runs], 0) for key in runs[0][0]}
    }
    for score in ("sum of C", "mutual information"):
        ratios = np.array([[response(clean, x, score) for x in noisy] for clean, *noisy in runs])
        found[score] = {
            "by_noise": [over_seeds(column) for column in ratios.T],
            "mean_absolute": over_seeds(np.abs(ratios).mean(1)),
        }
    return found


def main() -> None:
    data = arrays.load_arrays(DATA.value)
    classes, shares = len(data.classes), [float(share) for share in NOISE.value]
    half = len(data.train.y) // 2 if PUBLISHED.value else min(_IMAGES, len(data.train.y) // 2)
    train, clean = data.train.part(0, half), data.train.part(half, 2 * half)
    test = data.test if PUBLISHED.value else data.test.part(0, _TEST_IMAGES)
    seeds = range(SEEDS.value)
    settings = {
        "end to end": [[train, test] for _ in seeds],
        "frozen features": [frozen_features(clean, classes, seed, train, test) for seed in seeds],
    }
    networks = arrays.networks(classes, arrays.PUBLISHED_HIDDEN if PUBLISHED.value else (128, 128))
    del networks["deep ensemble"]
    results: dict[str, dict[str, Any]] = {setting: {} for setting in settings}
    for setting, parts in settings.items():
        for name, network in networks.items():
            runs = [
                [means(network, parts[s][0], parts[s][1], share, s) for share in (0, *shares)]
                for s in seeds
            ]
            results[setting][name] = found = summarise(runs)
            print(
                f"{setting:17}{name:14}mean |R_rel| {found['sum of C']['mean_absolute']}",
                flush=True,
            )
    plots.label_noise(results, shares, Path(OUT.value).with_suffix(".png"))
    write_result(Path(OUT.value), {"settings": results})


if __name__ == "__main__":
    launch(main)
