import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

from credal_jax import CredalError
from credal_jax.evaluation.selective import compare_policies, relative_response, selective_curve

GENERATOR = np.random.default_rng(0)
SCORES, CRITICAL, PREDICTED = GENERATOR.random(150), *(GENERATOR.random((2, 150)) < 0.4)


def test_the_curve_and_its_area_by_brute_force():
    levels, rates, deferred = np.linspace(0.05, 1, 200), [], []
    for level in levels:
        kept = [i for i in np.argsort(SCORES)[: math.ceil(level * 150)] if CRITICAL[i]]
        rates.append(np.mean(~PREDICTED[kept]) if kept else 0)
        deferred.append(1 - len(kept) / CRITICAL.sum())
    curve = selective_curve(SCORES, CRITICAL, PREDICTED)
    assert_allclose(curve.false_negative_rate, rates)
    assert_allclose(curve.critical_deferred, deferred, atol=1e-12)
    assert curve.area == pytest.approx((sum(rates) - (rates[0] + rates[-1]) / 2) * 0.95 / 199)


def test_equal_scores_gain_nothing_from_the_order_of_the_rows():
    order = np.argsort(~PREDICTED)
    curve = selective_curve(np.zeros(150), CRITICAL[order], PREDICTED[order])
    assert_allclose(curve.false_negative_rate, np.mean(~PREDICTED[CRITICAL]))


def test_the_bootstrap_is_paired():
    policies = {"base": SCORES, "twin": 2 * SCORES, "oracle": SCORES + (CRITICAL & ~PREDICTED)}
    found = compare_policies(policies, CRITICAL, PREDICTED, reference="base", resamples=50)
    assert found["twin"].ausc.high - found["twin"].ausc.low > 0.05
    assert found["twin"].difference[:3] == (0, 0, 0)
    assert found["oracle"].difference.high < 0


def test_relative_response_and_bad_input():
    clean = {"clean_epistemic": [1, 3], "clean_aleatoric": [1]}
    assert relative_response(**clean, noisy_epistemic=[3, 3], noisy_aleatoric=[3]) == 0.25
    assert math.isnan(relative_response(**clean, noisy_epistemic=[3], noisy_aleatoric=[1]))
    with pytest.raises(CredalError, match="not class indices"):
        selective_curve([1, 2], [0, 3], [0, 1])


def test_unequal_lengths_and_percentages_are_refused():
    with pytest.raises(CredalError, match="100 items"):
        compare_policies({"a": SCORES}, CRITICAL[:100], PREDICTED[:100], reference="a")
    with pytest.raises(CredalError, match="groups must"):
        compare_policies({"a": SCORES}, CRITICAL, PREDICTED, reference="a", groups=["x", "y"])
    with pytest.raises(CredalError, match="from 0 to 1"):
        selective_curve(SCORES, CRITICAL, PREDICTED, coverage=[50, 100])
