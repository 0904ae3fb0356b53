"""The annotator model on synthetic crowds."""

import dataclasses

import numpy as np
import pytest

from credal_jax.auditing import assessment
from credal_jax.auditing.classifier import out_of_fold
from tests.auditing.crowds import assessed, careless_crowd, threshold_crowd

# The thresholds that 5% and 20% of a standard normal pass.
RARELY, OFTEN = 1.645, 0.842


def test_intervals_cover_and_the_consensus_is_calibrated():
    held, right, stated, by_majority = [], [], [], []
    for seed in range(4):
        generator = np.random.default_rng(seed)
        care = generator.uniform(0.3, 0.95, 40) * (generator.random(40) > 0.2)
        votes, truth = careless_crowd(seed, care, rates=(0.8, 0.2) if seed % 2 else (0.5, 0.5))
        model, _ = assessed(votes)
        held += [(model.quantile(0.025)[:-1] <= care) & (care <= model.quantile(0.975)[:-1])]
        right += [model.posterior.argmax(-1) == truth]
        stated += [model.posterior.max(-1)]
        by_majority += [votes.by_item().argmax(-1) == truth]
    assert 0.9 <= np.mean(held) < 0.995
    assert np.mean(stated) == pytest.approx(np.mean(right), abs=0.01)
    assert np.mean(right) > np.mean(by_majority) + 0.03


@pytest.mark.parametrize("seed", range(2))
def test_a_guesser_is_told_from_the_strict_and_the_lenient(seed):
    thresholds, noise = np.r_[1.8, -1.2, 0, 1.0, [0.3] * 16], np.r_[0.5, 0.5, 99, 99, [0.5] * 16]
    model, found = assessed(threshold_crowd(seed, thresholds, noise))
    assert found.verdicts[:4].tolist() == [assessment.RELIABLE] * 2 + [assessment.GUESSES] * 2
    assert found.weights.tolist() == [1, 1, 0, 0] + [1] * 17
    assert model.reliability[:2].min() > 0.6


@pytest.mark.parametrize(
    "crowd",
    [
        {"thresholds": np.repeat([RARELY, OFTEN], (16, 4))},
        {"thresholds": 0.5, "noise": 0.4, "angles": np.repeat([0, 1.0], 10)},
        {"thresholds": 0.5, "noise": 0.4, "angles": np.repeat([0, np.pi / 2], (12, 8))},
    ],
)
def test_annotators_with_another_threshold_or_view_keep_their_weight(crowd):
    assert (assessed(threshold_crowd(0, **crowd))[1].weights == 1).all()


def test_a_minority_that_is_independent_of_the_rest_is_not_taken_for_guessers():
    noise, angles = np.r_[[0.4] * 18, 99, 99], np.r_[[np.pi / 2] * 4, [0] * 16]
    _, found = assessed(threshold_crowd(0, 0.5, noise, angles))
    assert found.verdicts[:4].tolist() == [assessment.OWN_VIEW] * 4
    assert np.flatnonzero(found.weights < 1).tolist() == [18, 19]


def test_contrary_constant_and_rare_annotators():
    votes, _ = careless_crowd(0, np.full(20, 0.8))
    labels = np.where(
        votes.annotators == 0, 1 - votes.labels, votes.labels * (votes.annotators > 1)
    )
    votes = dataclasses.replace(votes, labels=labels)
    _, found = assessed(
        votes.take((votes.annotators != 2) | (np.cumsum(votes.annotators == 2) <= 5))
    )
    expected = [assessment.CONTRARY, assessment.CONSTANT, assessment.TOO_FEW]
    assert found.verdicts[:3].tolist() == expected
    assert found.weights[:3].tolist() == [1, 0, 1]


def test_guessers_are_found_among_skewed_classes_however_they_guess():
    votes, _ = careless_crowd(0, np.full(30, 0.9), items=1000, rates=(0.8, 0.17, 0.03))
    generator = np.random.default_rng(0)
    guesses = generator.integers(3, size=5000), generator.permutation(votes.labels)
    labels = np.select([votes.annotators < 4, votes.annotators < 8], guesses, votes.labels)
    model, found = assessed(dataclasses.replace(votes, labels=labels))
    assert np.flatnonzero(found.weights < 1).tolist() == list(range(8))
    assert np.abs(model.reliability[:8].reshape(2, 4).mean(-1)).max() < 0.1


def test_nobody_is_judged_when_all_guess():
    _, found = assessed(careless_crowd(0, np.zeros(20))[0])
    assert not found.checkable.any()
    assert (found.weights == 1).all()


def test_no_vote_reaches_the_prior_of_its_own_group():
    generator = np.random.default_rng(0)
    x, groups = generator.normal(size=(400, 6)), np.arange(400) // 2
    votes = np.eye(3)[x[:, :3].argmax(-1)]
    changed = votes.copy()
    changed[:2] = np.roll(votes[:2], 1, -1)
    before, after = (out_of_fold(x, own, groups) for own in (votes, changed))
    assert np.array_equal(before[:2], after[:2])
    assert not np.array_equal(before, after)
    assert np.mean(before.argmax(-1) == votes.argmax(-1)) > 0.9
