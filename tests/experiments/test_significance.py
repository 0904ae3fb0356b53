import numpy as np
import pytest
from scipy import stats

from experiments.significance import holm, paired_tests, seed_means


def test_holm():
    assert holm(np.array([0.04, 0.01, 0.03, 0.5])) == pytest.approx([0.09, 0.04, 0.09, 0.5])


def test_a_paired_difference_has_the_error_of_a_paired_t_test():
    generator = np.random.default_rng(0)
    ours = generator.normal(size=400)
    theirs = ours + generator.normal(0.01, 0.1, 400)

    def method(*runs):
        measures = [{"mean": lambda rows, x=x: (x[rows].mean(), len(rows))} for x in runs]
        return seed_means(measures, [str(i) for i in range(400)], 1000)

    found = {"ours": method(ours), "theirs": method(theirs), "noisy": method(ours, ours + 0.2)}
    tests = paired_tests(found, "ours", ["mean"])
    assert tests["theirs"]["mean"].error == pytest.approx(stats.sem(theirs - ours), rel=0.1)
    assert tests["noisy"]["mean"][:2] == pytest.approx((0.1, 0.1))
    assert tests["noisy"]["mean"].p == pytest.approx(2 * stats.norm.sf(1))
