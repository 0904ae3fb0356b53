import itertools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from credal_jax import votes

VOTES = np.array([[3.0, 2, 0], [5, 0, 0], [1, 1, 1], [0, 0, 0], [0, 1, 0]])
P = np.array([0.7, 0.2, 0.1])


def test_worked_values(variant):
    assert_allclose(variant(votes.vote_entropy)(VOTES), [0.673012, 0, 1.098612, 0, 0], atol=1e-5)
    assert_allclose(variant(votes.unbiased_disagreement)(VOTES), [0.6, 0, 1, 0, 0], atol=1e-5)
    errors = variant(votes.unbiased_squared_error)(P, VOTES)
    assert_allclose(errors[0], [-0.05, -0.02, 0.01], atol=1e-5)
    assert_allclose(errors.sum(-1), [-0.06, 0.14, -0.126667, 0, 0], atol=1e-5)
    assert variant(votes.majority)(VOTES).sum(-1).tolist() == [1, 1, 0, 0, 1]


@pytest.mark.parametrize("n", [2, 3, 5])
def test_estimators_are_unbiased_over_every_outcome(n):
    truth = np.array([0.5, 0.3, 0.2])
    outcomes = np.array([c for c in itertools.product(range(n + 1), repeat=3) if sum(c) == n])
    chance = stats.multinomial(n, truth).pmf(outcomes)
    assert_allclose(chance @ votes.unbiased_disagreement(outcomes), 1 - truth @ truth, atol=1e-6)
    assert_allclose(chance @ votes.unbiased_squared_error(P, outcomes), (P - truth) ** 2, atol=1e-6)


def test_padding_is_ignored_and_gradients_are_finite():
    padded, real = np.c_[VOTES, np.full(5, np.nan)], np.array([True, True, True, False])
    assert_allclose(votes.vote_entropy(padded, where=real), votes.vote_entropy(VOTES))
    assert np.isfinite(jax.grad(lambda v: votes.vote_entropy(v, where=real).sum())(padded)).all()
