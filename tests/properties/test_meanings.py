"""On synthetic data with known probabilities, each score answers to its own cause."""

import numpy as np
import pytest

import credal_jax as cj
from tests.support import SMALL

CENTRES = 3 * np.random.default_rng(0).normal(size=(8, 8))
WATCHED = 2


def items(generator, count):
    """Eight clusters. Each is of class a or b by the sign of its first feature."""
    cluster = generator.integers(8, size=count)
    return CENTRES[cluster] + generator.normal(size=(count, 8)) * 0.7, cluster


def fitted(noisy=(), withheld=(), share=1.0):
    generator = np.random.default_rng(1)
    x, cluster = items(generator, 2600)
    p = np.where(np.isin(cluster, noisy), 0.5, np.where(CENTRES[cluster, 0] > 0, 0.92, 0.08))
    yes = generator.binomial(5, p)
    rows = [
        {
            "features": x[i],
            "label": {"a": yes[i], "b": 5 - yes[i]},
            "split": "train" if i >= 800 else "dev",
        }
        for i in range(800 + int(1800 * share))
        if cluster[i] not in withheld
    ]
    return cj.fit(rows, **SMALL)


@pytest.fixture(scope="module")
def probe():
    x, cluster = items(np.random.default_rng(2), 1600)
    return x, cluster == WATCHED


@pytest.fixture(scope="module")
def clean(probe):
    return fitted().predict(probe[0])


def test_label_noise_raises_aleatoric_and_not_epistemic(probe, clean):
    x, region = probe
    noisy = fitted(noisy=[WATCHED]).predict(x)
    # Five votes have a mean entropy of 0.18 at p = 0.92, and of 0.58 at p = 0.5.
    assert clean.aleatoric[region].mean() == pytest.approx(0.18, abs=0.06)
    assert noisy.aleatoric[region].mean() == pytest.approx(0.58, abs=0.06)
    assert noisy.epistemic[region].mean() < 1.25 * clean.epistemic[region].mean()


def test_withholding_a_region_raises_epistemic_and_not_aleatoric(probe, clean):
    x, region = probe
    model = fitted(withheld=[WATCHED])
    with pytest.warns(cj.CredalWarning, match="drifted"):
        blind = model.predict(x)
    assert blind.epistemic[region].mean() > 2 * clean.epistemic[region].mean()
    assert blind.aleatoric[region].mean() < clean.aleatoric[region].mean() + 0.06
    assert np.isin(blind.action[region], ["data", "abstain"]).mean() > 0.95


def test_ellipsoids_and_bounds_shrink_with_data(probe, clean):
    def width(predictions):
        return np.mean([row.upper["a"] - row.lower["a"] for row in predictions])

    little, some = (fitted(share=share).predict(probe[0]) for share in (0.1, 0.3))
    assert little.epistemic.mean() > some.epistemic.mean() > clean.epistemic.mean()
    assert width(little) > width(some) > width(clean)
