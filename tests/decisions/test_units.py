"""Guarantees when rows come in groups, on synthetic scores whose true rates are known."""

import numpy as np
import pytest
from scipy import stats

import credal_jax as cj
from credal_jax.decisions.confidence import RateCounts, growing_events, rate_interval
from credal_jax.decisions.label_sets import conformal_cut
from credal_jax.decisions.targets import ErrorTargets, critical_cut, fit_accept_rule
from credal_jax.decisions.units import evidence_units

RUNS = 200
CORRELATIONS = pytest.mark.parametrize("correlation", [0, 0.6, 1])
SIZES = pytest.mark.parametrize("equal", [True, False])


@pytest.fixture(autouse=True)
def no_estimate_of_more_rows(monkeypatch):
    """It takes most of an unmet need's time, and changes no decision."""
    monkeypatch.setattr("credal_jax.decisions.targets._GROWTH_FACTORS", [])


def simulations(correlation, equal, groups=80):
    """Yields two independent uniform scores for each row, correlated within its unit."""
    generator = np.random.default_rng(0)
    for _ in range(RUNS):
        sizes = np.full(groups, 6) if equal else generator.geometric(1 / 6, groups)
        units = np.repeat(np.arange(groups), sizes)
        shared, apart = generator.normal(size=(2, groups)), generator.normal(size=(2, len(units)))
        normal = correlation**0.5 * shared[:, units] + (1 - correlation) ** 0.5 * apart
        yield *stats.norm.cdf(normal), units


def gate_for(risk, wrong, units, **needs):
    zeros = np.zeros(len(risk))
    gate, (promise,) = fit_accept_rule(
        risk, zeros, wrong.astype(float), zeros > 0, units, ErrorTargets(**needs)
    )
    return gate, promise


def at_most(broken, rate):
    """The simulation itself has sampling error."""
    return stats.binomtest(int(np.sum(broken)), len(broken), rate, "greater").pvalue > 0.01


def test_units_join_groups_through_copies_of_a_text():
    rows = [("p", "one"), ("p", "two"), ("q", " Two! "), ("q", "six"), ("r", "six"), ("a", "ten")]
    table = cj.read_votes([{"group": g, "text": text, "label": "x"} for g, text in rows])
    assert evidence_units(table).tolist() == [1, 1, 1, 1, 1, 0]
    vectors = [{"group": i, "features": [i % 2, 1], "label": "x"} for i in range(3)]
    assert evidence_units(cj.read_votes(vectors)).tolist() == [0, 1, 0]


def test_running_counts_against_counting_each_step_afresh():
    generator = np.random.default_rng(0)
    events, units, ones = generator.random(40) < 0.4, generator.integers(9, size=40), np.ones(40)
    order = generator.permutation(40)[:25]
    running, growing = (
        RateCounts.cumulative(events, ones, units),
        growing_events(order, ones, units),
    )
    for k in range(1, 26):
        first = RateCounts.total(events[:k], ones[:k], units[:k])
        chosen = RateCounts.total(np.isin(np.arange(40), order[:k]), ones, units)
        assert np.array(running)[:, k - 1].tolist() == np.ravel(first).tolist()
        assert np.array(growing)[:, k].tolist() == np.ravel(chosen).tolist()


@pytest.mark.parametrize("count", [12, 400])
def test_copies_are_worth_one_row(count):
    risk, luck = np.random.default_rng(0).random((2, count))
    once = risk, luck < risk**4 / 4, np.arange(count)
    copied = [np.repeat(x, 10) for x in once]
    for need in ({"max_error": 0.05}, {"max_review": 0.1}):
        (gate, promise), (same_gate, same) = gate_for(*once, **need), gate_for(*copied, **need)
        assert (same_gate, same.met, promise.met) == (gate, count > 12, count > 12)
        assert (same.rows, same.groups, promise.groups) == (10 * promise.rows, promise.rows, None)
        assert f"in {promise.rows} independent groups" in str(same)
    needs, both = ErrorTargets(max_missed=0.05), (once, copied)
    assert (
        len({critical_cut(p, p > 0.5, np.ones(len(p)), units, needs)[0] for p, _, units in both})
        == 1
    )
    assert len({conformal_cut(p, np.ones(len(p)), units, 0.9) for p, _, units in both}) == 1


@CORRELATIONS
@SIZES
def test_needs_hold_with_their_confidence(correlation, equal):
    """The error rate is just over the limit at every risk, so to trust any row breaks the need."""
    needs, broken = ErrorTargets(max_missed=0.1, confidence=0.9), []
    for risk, luck, units in simulations(correlation, equal):
        trusts = gate_for(risk, luck < 0.101, units, max_error=0.1, confidence=0.9)[1].met
        review, promise = gate_for(risk, luck < 0, units, max_review=0.1, confidence=0.9)
        missed, other = critical_cut(risk, risk > 0.5, np.ones(len(risk)), units, needs)
        assert promise.met
        assert other.met
        broken.append([trusts, 1 - review.risk > 0.1, missed > 0.1])
    assert all(at_most(column, 0.1) for column in np.transpose(broken))


def test_counting_rows_would_fail_that_simulation():
    met = [
        gate_for(risk, luck < 0.101, np.arange(len(risk)), max_error=0.1, confidence=0.9)[1].met
        for risk, luck, _ in simulations(1, True)
    ]
    assert np.mean(met) > 0.3


def test_independent_rows_in_a_group_still_add_evidence():
    met = [
        np.mean([gate_for(r, luck < 0.02, u, max_error=0.1)[1].met for r, luck, u in simulated])
        for simulated in (simulations(0, True), simulations(1, True))
    ]
    assert met[0] > 0.9 > met[1]


@CORRELATIONS
@SIZES
def test_label_sets_cover_with_few_groups(correlation, equal):
    """The true class's probability is uniform, so a cut is also its own rate of misses."""
    cuts = [
        conformal_cut(p, np.ones(len(p)), units, 0.9)
        for p, _, units in simulations(correlation, equal, 25)
    ]
    assert 0.03 < np.mean(cuts) < 0.1


@CORRELATIONS
@SIZES
def test_a_rates_interval_covers(correlation, equal):
    for rate in (0.03, 0.3):
        ends = [
            rate_interval(luck < rate, np.ones(len(luck)), units)
            for _, luck, units in simulations(correlation, equal, 40)
        ]
        assert at_most([not low <= rate <= high for low, high in ends], 0.05)


@pytest.mark.parametrize("largest", [1, 4, 12])
def test_a_rates_interval_holds_the_exact_one_and_grows_with_the_errors(largest):
    generator = np.random.default_rng(0)
    units = np.repeat(np.arange(30), generator.integers(1, largest + 1, 30))
    n = len(units)
    for order in (np.arange(n), generator.permutation(n)):
        ends = np.array([rate_interval(order < k, np.ones(n), units) for k in range(n + 1)])
        exact = np.array([stats.binomtest(k, n).proportion_ci() for k in range(n + 1)])
        assert ((ends - exact) * [-1, 1] > -1e-9).all()
        assert (np.diff(ends[:, 1]) > 0).all()
        assert np.allclose(ends, exact) == (largest == 1)
