import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit, logit, softmax

import credal_jax as cj
from credal_jax.decisions.calibrators import CalibrationSet, Outcomes, fit_reducible, row_errors
from credal_jax.decisions.label_sets import label_sets, probability_cuts, rows_needed
from credal_jax.decisions.policy import ACTIONS, REVIEW, Policy, Thresholds, decide
from credal_jax.decisions.risk import (
    ReducibleCurve,
    RiskCurve,
    RowScores,
    error_sizes,
    fit_risk_curve,
)
from credal_jax.decisions.targets import AcceptRule
from credal_jax.decisions.units import Copies
from credal_jax.task import Task


def independent_cuts(p, truth, coverage, per_class):
    return probability_cuts(p, 1.0 * truth, np.arange(len(p)), coverage, per_class=per_class)


def draw(generator, count, concentration=(1, 1, 1)):
    p = generator.dirichlet(concentration, count)
    return p, generator.multinomial(1, p).astype(bool)


TASK = Task(classes=(3,), has_label=True)
POLICY = Policy(
    thresholds=Thresholds(1.0, None),
    risk=RiskCurve(1.0, 0.0),
    reducible=ReducibleCurve((1.0, 0.0), (0.0, 1.0, -1.0)),
    cuts=[0.2] * 3,
    radius=None,
    tolerance=0.0,
    accept=AcceptRule(0.2, 1.0),
    critical=None,
    held_back=REVIEW,
    promises=[],
)


def scores(p, epistemic=0.0, aleatoric=0.0, flagged=False):
    """Rows whose raw risk is one less the largest probability."""
    p = np.array(p, np.float32).reshape(len(p), -1, np.shape(p)[-1])
    by_row = (np.broadcast_to(x, len(p)) for x in (epistemic, aleatoric, flagged))
    return RowScores(p, p.argmax(-1), 0 * p, 1 - p.max(-1), *by_row)


def actions(rows, policy=POLICY):
    return [ACTIONS[action] for action in decide(TASK, policy, rows).action]


def test_the_papers_quadrants_count_a_score_as_high_only_above_the_median():
    thresholds = Thresholds.at_medians(np.array([1.0, 2, 9]), np.array([0.0, 5, 6]))
    found = thresholds.quadrants(np.array([2.0, 3, 2, 3]), np.array([5.0, 5, 6, 6]))
    assert [ACTIONS[action] for action in found] == ["trust", "data", "review", "abstain"]


def test_a_row_is_trusted_if_it_is_likely_right_and_familiar_however_ambiguous():
    sure, unsure = [0.85, 0.1, 0.05], [0.75, 0.2, 0.05]
    rows = scores([sure, sure, sure, unsure], [0, 0, 1.1, 0], [0, 0.5, 0, 0])
    assert actions(rows) == ["trust", "trust", "data", "data"]
    strict = dataclasses.replace(
        POLICY, thresholds=Thresholds(1.0, 0.3), accept=AcceptRule(0.2, 1.0, 0.3)
    )
    assert actions(rows, strict)[:2] == ["trust", "review"]


def test_an_untrusted_row_is_sent_by_the_sizes_of_its_two_errors():
    """The prediction expects a Brier score of 0.66, of which the annotators' part varies."""
    rows = scores([[0.4, 0.3, 0.3]] * 3, aleatoric=[0.05, 0.64, 0.4])
    assert decide(TASK, POLICY, rows).reducible == pytest.approx([0.61, 0.02, 0.26], abs=0.01)
    assert actions(rows) == ["data", "review", "abstain"]


def test_nothing_is_claimed_of_a_row_that_was_not_read_whole():
    found = decide(TASK, POLICY, scores([[0.9, 0.05, 0.05]] * 2, flagged=[False, True]))
    assert found.risk == pytest.approx([0.1, 2 / 3])
    assert found.label_set.sum(-1).tolist() == [1, 3]
    assert [ACTIONS[action] for action in found.action] == ["trust", "abstain"]


def test_the_risk_of_a_set_is_that_any_label_is_wrong():
    task, rows = Task(classes=(2,) * 4, has_label=False), scores([[[0.9, 0.1]] * 4])
    assert decide(task, POLICY, rows).risk == pytest.approx([1 - 0.9**4])


def test_a_tie_is_half_right_and_half_covered():
    table = cj.read_votes(
        [{"text": str(i), "label": x} for i, x in enumerate([["a", "b"], ["a", "a"], ["b", "c"]])]
    )
    outcomes = Outcomes.of(TASK, table, Copies.of(table))
    rows = CalibrationSet(scores([[0.6, 0.3, 0.1]] * 3), outcomes)
    assert row_errors(TASK, 0, rows).tolist() == [0.5, 0, 1]
    assert outcomes.disagreement[:, 0].tolist() == [1, 0, 1]
    # In 19 ties, the one row that may be missed is two halves.
    p = np.c_[np.arange(1, 20) / 40, 1 - np.arange(1, 20) / 40]
    assert independent_cuts(p, np.full((19, 2), 0.5), 0.9, False)[0] == 3 / 40


def test_reducible_is_calibrated_to_the_distance_from_the_true_shares():
    """The true shares scatter around the predicted ones, and five votes only hint at them."""
    generator = np.random.default_rng(0)
    p = softmax(2 * generator.normal(size=(6000, 3)), -1)
    truth = np.array([generator.dirichlet(2 * row) for row in p])
    votes = generator.multinomial(5, truth)
    table = cj.read_votes(
        {
            "text": list(map(str, range(6000))),
            "label": [dict(zip("abc", x, strict=True)) for x in votes],
        }
    )
    rows = scores(p, aleatoric=stats.entropy(p, axis=-1))
    curve = fit_reducible(CalibrationSet(rows, Outcomes.of(TASK, table, Copies.of(table))))
    reducible, disagreement = error_sizes(curve, rows)
    distance = np.sum((p - truth) ** 2, -1)
    assert reducible.mean() == pytest.approx(distance.mean(), abs=0.01)
    assert disagreement.mean() == pytest.approx(1 - np.sum(truth**2, -1).mean(), abs=0.01)
    fifths = np.argsort(reducible).reshape(5, -1)
    assert reducible[fifths].mean(-1) == pytest.approx(distance[fifths].mean(-1), abs=0.02)
    assert distance[fifths[-1]].mean() > 3 * distance[fifths[0]].mean()


def test_the_cut_is_the_conformal_order_statistic():
    p = np.c_[np.arange(1, 20) / 20, np.arange(19, 0, -1) / 20]
    truth = np.tile([True, False], (19, 1))
    assert independent_cuts(p, truth, 0.9, per_class=False).tolist() == [0.1, 0.1]
    assert independent_cuts(p, truth, 0.95, per_class=True).tolist() == [0.05, 0]
    assert [rows_needed(level) for level in (0.9, 0.95, 0.5)] == [9, 19, 1]
    assert independent_cuts(p[:8], truth[:8], 0.9, per_class=False).tolist() == [0, 0]


def test_coverage_holds_on_average_over_small_calibration_sets():
    generator, covered = np.random.default_rng(0), []
    for _ in range(600):
        cuts = independent_cuts(*draw(generator, 29), 0.9, per_class=False)
        p, truth = draw(generator, 100)
        covered.append(label_sets(p, cuts)[truth].mean())
    assert np.mean(covered) == pytest.approx(0.9, abs=0.01)


def test_only_per_class_sets_cover_a_rare_class():
    generator = np.random.default_rng(0)
    calibration, (p, truth) = draw(generator, 20_000, (8, 0.5)), draw(generator, 20_000, (8, 0.5))
    overall, each = (
        label_sets(p, independent_cuts(*calibration, 0.9, per_class=x)) for x in (False, True)
    )
    assert overall[truth[:, 1], 1].mean() < 0.2
    assert each[truth[:, 1], 1].mean() == pytest.approx(0.9, abs=0.03)


def test_one_hot_predictions_give_sets_that_cover_and_are_never_empty():
    p = np.eye(3)[np.arange(30) % 3]
    assert (label_sets(p, independent_cuts(p, p > 0, 0.9, per_class=False)) == p).all()
    assert label_sets(p, independent_cuts(p, np.roll(p, 1, 1) > 0, 0.9, per_class=False)).all()
    assert label_sets(np.array([[0.4, 0.3, 0.3]]), np.ones(3)).tolist() == [[True, False, False]]


def test_risk_recovers_a_known_curve_and_copes_with_no_errors():
    generator = np.random.default_rng(0)
    score = generator.uniform(0.01, 0.5, 40_000)
    curve = fit_risk_curve(score, generator.binomial(1, expit(1.5 * logit(score) + 0.3)) * 1.0)
    assert_allclose(curve, (1.5, 0.3, 0), atol=0.08)
    spotless = fit_risk_curve(score[:50], np.zeros(50))(np.array([0, 0.2, 0.5, 1]))
    assert (np.diff(spotless) >= 0).all()
    assert 0 < spotless[1] < 0.1
