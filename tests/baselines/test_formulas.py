"""Each rival's scores against values worked by hand, and its loss against SciPy."""

from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from credal_jax.baselines import credal_sets
from credal_jax.baselines.classifiers import of_samples
from credal_jax.baselines.estimate import GroundTruth
from credal_jax.data.read import read_votes

# A fourth class is padding, and must change nothing.
CLASS_MASK = np.array([[True, True, True, False]])


def raw(*numbers):
    return np.array([[[[*row, 7.0] for row in numbers]]], np.float32)


def before_softplus(*values):
    return [np.log(np.expm1(x)) if x else -40 for x in values]


def loss_of(family, outputs, votes):
    batch = SimpleNamespace(given={"votes": jnp.array([[votes]])}, weights=SimpleNamespace(beta=1))
    return family.loss(jnp.array(outputs[:, None]), batch, CLASS_MASK)[0].item()


INTERVALS = raw([1, 0, -1], before_softplus(0.5, 0.3, 1))


def test_the_interval_head():
    low, high = credal_sets.intervals(INTERVALS, CLASS_MASK)
    assert_allclose(low[0, 0], [0.622459, 0.425557, 0.119203, 0], atol=1e-6)
    assert_allclose(high[0, 0], [0.817574, 0.574443, 0.5, 0], atol=1e-6)
    found = credal_sets.read_intervals(INTERVALS, CLASS_MASK)
    assert_allclose(found.probabilities[0, 0], [0.470717, 0.326879, 0.202404, 0], atol=1e-6)
    assert_allclose([found.epistemic.item(), found.aleatoric.item()], [0.241599, 1.043528], 1e-5)
    loss = loss_of(credal_sets.INTERVALS, INTERVALS, [0.0, 2, 0, 0])
    assert loss == pytest.approx(-np.log(0.326879) + 0.0241599, abs=1e-5)


def test_the_coherent_intervals():
    low, high = credal_sets.intervals(INTERVALS, CLASS_MASK, coherent=True)
    assert_allclose(low[0, 0], [0.412327, 0.119055, 0.022681, 0], atol=1e-6)
    assert_allclose(high[0, 0], [0.836473, 0.430726, 0.295025, 0], atol=1e-6)
    found = credal_sets.read_intervals(INTERVALS, CLASS_MASK, coherent=True)
    assert_allclose([found.epistemic.item(), found.aleatoric.item()], [0.336054, 0.946105], 1e-5)


def test_the_evidential_head():
    evidence = raw(before_softplus(4, 1, 0))
    found = credal_sets.read_evidence(evidence, CLASS_MASK)
    assert_allclose([found.epistemic.item(), found.aleatoric.item()], [0.190741, 0.752808], 1e-5)
    assert credal_sets.read_evidence(evidence, CLASS_MASK, width=True).epistemic == pytest.approx(
        2 / 7
    )
    nothing = credal_sets.read_evidence(raw(before_softplus(0, 0, 0)), CLASS_MASK)
    assert nothing.epistemic == pytest.approx(0, abs=1e-6)

    # The KL from the uniform Dirichlet is minus the entropy, less log Gamma(3).
    alphas = [np.array([4, 1, 0]) + s / 3 for s in np.linspace(0.5, 2, 7)]
    fit = [-stats.beta(a[0], a[1:].sum()).expect(np.log) for a in alphas]
    kl = [-stats.dirichlet(a).entropy() - np.log(2) for a in alphas]
    loss = loss_of(credal_sets.EVIDENCE, evidence, [3.0, 0, 0, 0])
    assert loss == pytest.approx(np.mean(fit) + 0.01 * np.mean(kl), abs=1e-5)


@pytest.mark.parametrize(
    ("spread", "expected"), [("information", np.log(2)), ("variance", 0.5), ("sum_of_c", 0.5)]
)
def test_two_members_that_are_sure_and_differ(spread, expected):
    found = of_samples(np.eye(3)[:2, None, None], spread)
    assert (found.epistemic.item(), found.aleatoric.item()) == (pytest.approx(expected), 0)


def test_what_counts_as_an_error():
    votes = [{"a": 2, "b": 1, "c": 0}, {"a": 1, "b": 1, "c": 0}, {"a": 0, "b": 0, "c": 1}]
    table = read_votes([{"text": str(i), "label": x} for i, x in enumerate(votes)])
    p = np.tile([0.2, 0.7, 0.1], (3, 1, 1))
    assert GroundTruth.of(table).errors(p).tolist() == [1, 0.5, 1]
    assert GroundTruth.of(table, any_voted=True).errors(p).tolist() == [0, 0, 1]
    assert np.isnan(GroundTruth.of(table).entropy[:, 0]).tolist() == [False, False, True]

    emotions = [{"joy": ["yes", "yes"], "fear": ["yes", "no"]}, {"joy": "no", "fear": "yes"}]
    table = read_votes([{"text": str(i), "concepts": x} for i, x in enumerate(emotions)])
    assert GroundTruth.of(table).errors(np.tile([[0.9, 0.1], [0.7, 0.3]], (2, 1, 1))).tolist() == [
        1,
        0,
    ]
