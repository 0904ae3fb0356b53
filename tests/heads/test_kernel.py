import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF

from credal_jax.heads.kernel import KernelRidge

GENERATOR = np.random.default_rng(0)
X, NEW = GENERATOR.normal(size=(60, 5)), GENERATOR.normal(size=(9, 5))
SHARES = GENERATOR.dirichlet([1, 1, 1], 60)


@pytest.mark.parametrize("importance", [np.ones(60), GENERATOR.choice([0.1, 1], 60)])
def test_it_is_a_gaussian_process_that_leaves_out_whole_groups(importance):
    head, groups = KernelRidge(), np.arange(60) // 3
    variables, shares, variance = head.fit(X, SHARES, groups, importance)

    def process(train, x):
        kernel, prior = RBF(0.5**0.5 / variables["scale"], "fixed"), variables["prior"]
        fitted = GaussianProcessRegressor(kernel, alpha=head.penalty / importance[train])
        mean, deviation = fitted.fit(X[train], SHARES[train] - prior).predict(x, True)
        return mean + prior, deviation[:, 0] ** 2

    for group in range(20):
        expected = process(groups != group, X[groups == group])
        assert_allclose(shares[groups == group], expected[0], atol=3e-3)
        assert_allclose(variance[groups == group], expected[1], atol=3e-3)
    for found, expected in zip(head.apply(variables, NEW), process(groups >= 0, NEW), strict=False):
        assert_allclose(found, expected, atol=3e-3)


def test_its_size_is_bounded_and_all_rows_still_count():
    x = GENERATOR.normal(size=(5000, 2))
    noisy = np.eye(2)[1 * ((x[:, 0] > 0) ^ (GENERATOR.random(5000) < 0.3))]
    head, none = KernelRidge(capacity=40), np.full(5000, -1)
    few, many = (head.fit(x[:n], noisy[:n], none[:n])[0] for n in (40, 5000))
    assert {k: v.shape for k, v in few.items()} == {k: v.shape for k, v in many.items()}
    errors = [np.mean(head.apply(v, x).shares.argmax(-1) != (x[:, 0] > 0)) for v in (few, many)]
    assert errors[1] < 0.05 < errors[0]
