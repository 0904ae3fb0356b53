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

    found = {"ours": method(ours), "theirs": method(theirs)}
    tests = paired_tests(found, "ours", ["mean"])
    assert tests["theirs"]["mean"].error == pytest.approx(stats.sem(theirs - ours), rel=0.1)
    assert found["ours"]["mean"].reach == pytest.approx(1.96 * stats.sem(ours), rel=0.1)

    # The same items throughout, so only the seeds differ. The reference's fourth has no partner.
    first, second = [0.0, 0.5, 0.9, 7.0], [0.2, 0.6, 1.2]
    found = {len(own): method(*(ours + x for x in own)) for own in (first, second)}
    test = paired_tests(found, 4, ["mean"])[3]["mean"]
    assert (test.value, test.p) == pytest.approx((0.2, stats.ttest_rel(second, first[:3]).pvalue))
