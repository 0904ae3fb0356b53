"""That the rivals compute what we do. No test here looks at a time."""

import importlib.util

import numpy as np
import pytest
from numpy.testing import assert_allclose

from benchmarks.peers import solvers
from credal_jax.ellipsoid import probability_bounds
from credal_jax.losses import hausdorff_kl
from tests.support import finish, start


def test_the_scipy_rivals_agree_with_our_solvers():
    generator = np.random.default_rng(0)
    mu, sigma = generator.normal(0, 2, (10, 3)), generator.uniform(0.05, 1.5, (10, 3))
    assert_allclose(hausdorff_kl(mu, sigma), list(map(solvers.hausdorff_kl, mu, sigma)), rtol=1e-5)
    theirs = np.array(list(map(solvers.probability_bounds, mu, sigma))).swapaxes(0, 1)
    assert_allclose(probability_bounds(mu, sigma), theirs, atol=1e-4)


# In a process of its own, since launchers define flags of the same names.
LOSSES = """
import numpy as np, pytest, credal_jax as cj
from absl import flags
from benchmarks import training
from benchmarks.peers import heads
from credal_jax.encoders.features import Features, Ragged
from tests.support import synthetic_rows

rows = synthetic_rows(train=70, validation=0, test=0)
table = cj.read_votes([row | {"concepts": {"topic": row["concepts"]["topic"]}} for row in rows])
generator = np.random.default_rng(0)
tokens = Ragged.of([np.float32(generator.normal(size=(n % 5 + 1, 8))) for n in range(70)])
pooled = Ragged.of_vectors(table.features)
features = Features(pooled, tokens, [()] * 70)
flags.FLAGS(["test", "--rounds=1"])
for preset in ("paper", "default"):
    print(preset, "PyTorch, tuned" in training.measure(preset, table, features))
heads._mean = lambda values, _: values.mean()
with pytest.raises(RuntimeError, match="not compute the same"):
    training.measure("paper", table, features)
"""


def test_the_pytorch_rivals_have_our_losses():
    if not importlib.util.find_spec("torch"):
        pytest.skip("PyTorch is not installed")
    assert finish(start("-c", LOSSES))[0] == "paper True\ndefault True\n"
