"""That the rivals compute what we do. No test here looks at a time."""

import numpy as np
import pytest
from absl import flags
from numpy.testing import assert_allclose

import credal_jax as cj
from benchmarks.peers import solvers
from credal_jax.ellipsoid import probability_bounds
from credal_jax.encoders.features import Features, Ragged
from credal_jax.losses import hausdorff_kl
from tests.support import synthetic_rows


def test_the_scipy_rivals_agree_with_our_solvers():
    generator = np.random.default_rng(0)
    mu, sigma = generator.normal(0, 2, (10, 3)), generator.uniform(0.05, 1.5, (10, 3))
    assert_allclose(hausdorff_kl(mu, sigma), list(map(solvers.hausdorff_kl, mu, sigma)), rtol=1e-5)
    theirs = np.array(list(map(solvers.probability_bounds, mu, sigma))).swapaxes(0, 1)
    assert_allclose(probability_bounds(mu, sigma), theirs, atol=1e-4)


@pytest.mark.parametrize("preset", ["paper", "default"])
def test_the_pytorch_rivals_have_our_losses(preset, monkeypatch):
    pytest.importorskip("torch", reason="PyTorch is not installed")
    from benchmarks import training

    rows = synthetic_rows(train=70, validation=0, test=0)
    table = cj.read_votes([row | {"concepts": {"topic": row["concepts"]["topic"]}} for row in rows])
    generator = np.random.default_rng(0)
    tokens = Ragged.of([np.float32(generator.normal(size=(n % 5 + 1, 8))) for n in range(70)])
    pooled = Ragged.of_vectors(table.features)
    features = Features(pooled, pooled, tokens, [()] * 70)
    flags.FLAGS(["test", "--rounds=1"])
    assert {"ours", "PyTorch, tuned"} <= training.measure(preset, table, features).keys()

    monkeypatch.setattr("benchmarks.peers.heads._mean", lambda values, _: values.mean())
    with pytest.raises(RuntimeError, match="not compute the same"):
        training.measure(preset, table, features)
