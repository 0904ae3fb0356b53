import numpy as np
import pytest
from scipy import stats

from credal_jax.decisions.confidence import (
    RateCounts,
    fewest_trials,
    growing_events,
    last_safe_step,
    last_step_within,
)
from credal_jax.decisions.drift import Traffic, drift_tests
from credal_jax.decisions.targets import ErrorTargets, critical_cut, fit_accept_rule


def gate_for(risk, wrong, **needs):
    zeros, units = np.zeros(len(risk)), np.arange(len(risk))
    return fit_accept_rule(
        risk, zeros, wrong.astype(float), zeros > 0, units, ErrorTargets(**needs)
    )


def test_the_bound_is_scipys_exact_one():
    for events, trials in ((0, 10), (3, 200), (7, 7)):
        exact = stats.binomtest(events, trials, alternative="less").proportion_ci(0.9).high
        rows = np.arange(trials)
        counts = RateCounts.total(rows < events, np.ones(trials), rows)
        assert counts.upper_bound(0.9).item() == pytest.approx(exact)
    growing = (growing_events(np.arange(n), np.ones(n), np.arange(n)) for n in (0, 58, 59, 93))
    assert [last_step_within(counts, 0.05, 0.95) for counts in growing] == [-1, -1, 0, 1]
    assert fewest_trials(0.05, 0.95) == 59


@pytest.mark.parametrize("flat", [True, False])
def test_an_error_rate_is_exceeded_no_more_often_than_the_confidence_allows(flat):
    """Where every set is just over the limit, taking any whose own bound passes fails this."""
    generator, steps = np.random.default_rng(0), np.arange(1, 801)
    chances = np.full(800, 0.101) if flat else steps / 2000
    true_rates = np.r_[chances.cumsum() / steps, 0]
    errors = generator.random((400, 800)) < chances
    seen = [RateCounts.cumulative(events, np.ones(800), steps) for events in errors]
    chosen = np.array([last_safe_step(counts, 0.1, 0.9) for counts in seen])
    assert np.mean(true_rates[chosen] > 0.1) <= 0.1
    if flat:
        assert np.mean([(counts.upper_bound(0.9) <= 0.1).any() for counts in seen[:60]]) > 0.2
    else:
        assert 200 < np.median(chosen) < 400


def test_the_rows_that_a_target_would_take_are_enough():
    risk, wrong = np.linspace(0, 1, 100), np.arange(100) % 50 == 25
    gate, (promise,) = gate_for(risk, wrong, max_error=0.03)
    assert not promise.met
    assert not gate.accepts(np.zeros(1), np.zeros(1)).any()
    assert f"about {promise.more_rows} more labelled" in str(promise)
    times = 1 + promise.more_rows / 100
    for factor, met in ((np.ceil(times), True), (times // 2, False)):
        larger = (np.repeat(x, int(factor)) for x in (risk, wrong))
        assert gate_for(*larger, max_error=0.03)[1][0].met == met
    _, (hopeless,) = gate_for(risk, np.arange(100) % 4 == 0, max_error=0.03)
    assert "would not help" in str(hopeless)


def test_a_budget_holds_back_the_riskiest_and_the_least_familiar():
    risk, epistemic = np.random.default_rng(0).random((2, 1000))
    needs, units = ErrorTargets(max_review=0.1), np.arange(1000)
    gate, (promise,) = fit_accept_rule(
        risk, epistemic, risk * np.nan, np.zeros(1000, bool), units, needs
    )
    held = ~gate.accepts(risk, epistemic)
    assert (promise.met, promise.events, held.sum()) == (True, 84, 84)
    assert stats.binom.cdf(84, 1000, 0.1) < 0.05 < stats.binom.cdf(85, 1000, 0.1)
    assert held[(risk > 0.96) | (epistemic > 0.99)].all()
    _, (promise,) = fit_accept_rule(risk, epistemic, risk * np.nan, risk < 0.2, units, needs)
    assert (promise.met, promise.more_rows) == (False, None)


def cut_among_400_rows(critical):
    p = np.r_[critical, np.zeros(400 - len(critical))]
    return critical_cut(p, p > 0.5, 1.0 * (p > 0), np.arange(400), ErrorTargets(max_missed=0.05))


def test_critical_items_are_let_through_up_to_the_bound():
    p = np.arange(1, 101) / 101
    cut, promise = cut_among_400_rows(p)
    assert (cut, promise.events, promise.met) == (2 / 101, 1, True)
    cut, promise = cut_among_400_rows(p[:50])
    assert (cut, promise.met, promise.more_rows) == (0, False, 9 * 8)


def test_drift_needs_a_harmful_change_that_is_both_large_and_sure():
    reference, new = np.random.default_rng(0).normal(size=(2, 5000))

    def traffic(scores, copies=1):
        rows = np.arange(len(scores)).repeat(copies)
        own = scores[rows], scores[rows] < 1.3, 0 * rows[:, None], None
        return Traffic.sample([Traffic(*own, rows, np.arange(len(rows)))])

    def found(scores, known=reference, copies=1):
        tests = drift_tests(traffic(known), traffic(scores, copies), 1.3)
        return "".join(str(test) for test in tests if test.alarm)

    assert found(new) == found(new + 0.1) == found(new[:5] + 9) == found(new - 1) == ""
    assert "are held back, against 10%" in found(new[:200] + 1)
    assert "very unfamiliar" in found(np.r_[new[:950], new[:50] + 9])
    assert found(np.sort(new)[-10:], copies=20) == ""
    assert found(np.full(500, 0.25 + 1e-7), known=np.full(5000, 0.25)) == ""


def test_a_small_rise_in_unfamiliar_rows_counts_only_if_they_cluster():
    generator = np.random.default_rng(0)
    scores, vectors = np.linspace(0, 1, 600), generator.normal(size=(2, 600, 16))

    def alarms(new_scores, new_vectors):
        rest = np.ones(600, bool), np.zeros((600, 1), int)
        known, new = (
            Traffic(own, *rest, sketches, np.arange(600), np.arange(600))
            for own, sketches in ((scores, vectors[0]), (new_scores, new_vectors))
        )
        return [test.name for test in drift_tests(known, new, 0.9) if test.alarm]

    # Thirty rows become unfamiliar: 15% against 10%, for which Fisher's p is 0.006.
    risen = np.r_[np.linspace(0.94, 0.96, 30), scores[30:]]
    topics = np.repeat(generator.normal(size=(3, 16)), 10, 0) + 0.1 * vectors[1, :30]
    assert alarms(risen, np.r_[topics, vectors[1, 30:]]) == ["unfamiliar"]
    assert alarms(risen, vectors[1]) == []
    assert alarms(scores, np.r_[vectors[1, 30:], topics]) == []
