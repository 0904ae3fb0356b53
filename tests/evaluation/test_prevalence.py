import warnings

import numpy as np
import pytest
from scipy import stats

from credal_jax.evaluation.intervals import Rate, paired_difference
from credal_jax.evaluation.prevalence import (
    prediction_powered_mean,
    share_interval,
    share_with_worth,
)


def pile(generator, share, skill, size=4000):
    """Returns true labels, and predictions that copy `skill` of them and lean to yes."""
    truth = 1.0 * (generator.random(size) < share)
    return truth, np.where(generator.random(size) < skill, truth, generator.random(size) < 0.7)


@pytest.mark.slow
@pytest.mark.parametrize("skill", [0.0, 0.6, 0.95])
def test_the_estimate_is_that_of_ppi_python(skill):
    with warnings.catch_warnings(action="ignore"):
        ppi = pytest.importorskip("ppi_py")
    y, f = pile(np.random.default_rng(0), 0.3, skill)
    arrays = y[:200], f[:200], f[200:]
    value, variance, _ = prediction_powered_mean(*arrays)
    assert value == pytest.approx(ppi.ppi_mean_pointestimate(*arrays).item(), abs=1e-5)
    expected = np.ravel(ppi.ppi_mean_ci(*arrays, alpha=0.05))
    assert stats.norm.interval(0.95, value, variance**0.5) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("labels", [100, 300])
@pytest.mark.parametrize("share", [0.05, 0.5])
@pytest.mark.parametrize("skill", [0.0, 0.6, 0.97])
def test_intervals_hold_the_share_and_are_no_wider_than_without_predictions(labels, share, skill):
    generator, held, widths = np.random.default_rng(0), [], []
    y, f = pile(generator, share, skill)
    for _ in range(500):
        sample, rest = np.split(generator.permutation(len(y)), [labels])
        low, high = share_interval(*share_with_worth(y[sample], f[sample], f[rest]))
        held.append(low <= y.mean() <= high)
        widths.append([high - low, np.ptp(share_interval(y[sample].mean(), labels))])
    ours, alone = np.mean(widths, 0)
    assert np.mean(held) >= 0.93
    assert ours <= alone * (0.8 if skill > 0.9 else 1.01)


def test_a_paired_difference_holds_the_truth_with_copies_too():
    generator, held, ones = np.random.default_rng(0), [], np.ones(400)
    for _ in range(400):
        draws = generator.random(80).repeat(5)
        first, second = (
            Rate(1.0 * (draws < 0.7), ones),
            Rate(1.0 * (np.abs(draws - 0.43) < 0.38), ones),
        )
        _, low, high, *_ = paired_difference(first, second, np.arange(400) // 5)
        held.append(low <= 0.06 <= high)
    assert 0.92 < np.mean(held) < 0.99
