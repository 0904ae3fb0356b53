"""Tells a careless annotator from one with another point of view, and weights their votes."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Shaped

from credal_jax.auditing.annotator_model import AnnotatorModel
from credal_jax.auditing.slot_votes import SlotVotes

FEWEST_VOTES = 10
TOO_FEW, UNCHECKED = "too few to say", "cannot be checked"
GUESSES, CARELESS, CONSTANT = "guesses", "careless", "constant"
CONTRARY, OWN_VIEW = "contrary", "own view"
UNCERTAIN, RELIABLE = "unclear", "reliable"

# As shares of the pool's typical reliability.
_CARELESS_BELOW, _GUESSES_BELOW = 0.5, 0.25
_CONFIDENCE = 0.9
# Agreement is tested on this many of the commonest classes.
_CLASSES_COMPARED = 10


class Leanings(NamedTuple):
    """How often each annotator gave each class, with the count's mean and variance with no bias."""

    observed: Float[np.ndarray, "annotators classes"]
    expected: Float[np.ndarray, "annotators classes"]
    variance: Float[np.ndarray, "annotators classes"]


class Assessment(NamedTuple):
    """Each annotator's verdict and weight. `checkable` is false with nobody to compare with."""

    verdicts: Shaped[np.ndarray, " annotators"]
    weights: Float[np.ndarray, " annotators"]
    checkable: Bool[np.ndarray, " annotators"]
    leanings: Leanings
    beats_chance: bool


def assess(
    votes: SlotVotes, model: AnnotatorModel, prior: Float[np.ndarray, "items classes"] | None = None
) -> Assessment:
    """Judges each annotator. `model` and `prior` are the result and input of `fit_annotators`."""
    named = np.arange(len(votes.names) + 1) < len(votes.names)
    compared = votes.counts * (votes.shared | (prior is not None))
    checked, reliability = votes.sum_by_annotator(compared), model.reliability
    given = np.asarray(votes.labels[:, None] == np.arange(votes.n_classes), np.float32)
    counts = np.asarray(votes.counts[:, None], np.float32)
    terms = given, model.expected, model.expected * (1 - model.expected)
    leanings = Leanings(*(votes.sum_by_annotator(counts * x) for x in terms))

    # Two annotators who disagree cannot show which of them is wrong, unless a classifier sides.
    checkable = named & ((votes.peers >= 2) | (prior is not None))
    judged = checkable & (checked >= FEWEST_VOTES)
    # Weighted by reliability itself, so that guessers do not set the standard.
    say = checked * np.maximum(reliability, 0)
    typical = float(say @ reliability / max(say.sum(), 1e-9))

    searched = np.argsort(-leanings.observed.sum(0), kind="stable")[:_CLASSES_COMPARED]
    centred, residuals = (
        _less_own_mean(votes, x[:, searched]) for x in (given, given - model.expected)
    )
    beats_chance = _beats_chance(votes, centred, None if prior is None else prior[:, searched])
    low = judged & (model.quantile(_CONFIDENCE) < _CARELESS_BELOW * typical)
    # Guessers agree with nobody, and their votes follow no pattern of their own.
    patterned = model.own_gain > np.maximum(10, 0.02 * checked)
    consistent = patterned | _agree_with_each_other(votes, residuals, low)
    contrary = (model.quantile(0.999) < 0) & (reliability < model.grid[0] * 0.2)
    other_classes = np.sum(leanings.expected * (leanings.observed == 0), -1)
    constant = ((leanings.observed > 0).sum(-1) == 1) & (other_classes >= FEWEST_VOTES)
    rules = {
        TOO_FEW: leanings.observed.sum(-1) < FEWEST_VOTES,
        UNCHECKED: ~judged | (not beats_chance),
        CONSTANT: constant & (reliability < _CARELESS_BELOW * typical),
        CONTRARY: contrary,
        OWN_VIEW: consistent & (reliability < _CARELESS_BELOW * typical),
        GUESSES: low & (reliability < _GUESSES_BELOW * typical) & (model.quantile(0.001) <= 0),
        CARELESS: low,
        UNCERTAIN: model.quantile(1 - _CONFIDENCE) < _CARELESS_BELOW * typical,
    }
    verdicts = np.select(list(rules.values()), list(rules), RELIABLE)
    weights = np.select(
        [np.isin(verdicts, (GUESSES, CONSTANT)), verdicts == CARELESS],
        [0.0, reliability / max(typical, 1e-9)],
        1.0,
    )
    checkable &= (checked > 0) & beats_chance
    return Assessment(verdicts, weights, checkable, leanings, beats_chance)


def _beats_chance(
    votes: SlotVotes,
    centred: Float[np.ndarray, "votes classes"],
    prior: Float[np.ndarray, "items classes"] | None,
) -> bool:
    """Tests the agreement with no model, which among guessers would take one for an oracle."""
    centred = centred * votes.counts[:, None]
    others = votes.sum_by_item(centred)[votes.items] - centred
    if prior is not None:
        others += (prior - prior.mean(0))[votes.items]
    products = votes.sum_by_item(np.sum(centred * others, -1))
    return bool(products.sum() > 2.5 * np.sqrt(products @ products))


def _less_own_mean(
    votes: SlotVotes, values: Float[np.ndarray, "votes classes"]
) -> Float[np.ndarray, "votes classes"]:
    sizes = votes.sum_by_annotator(np.sign(votes.counts)).clip(1)
    means = votes.sum_by_annotator(values) / sizes[:, None]
    return np.asarray(values - means.astype(np.float32)[votes.annotators])


def _agree_with_each_other(
    votes: SlotVotes,
    residuals: Float[np.ndarray, "votes classes"],
    suspects: Bool[np.ndarray, " annotators"],
) -> Bool[np.ndarray, " annotators"]:
    """Marks the suspects whose residuals covary clearly with those of the other suspects."""
    inside = suspects[votes.annotators].astype(np.float32)
    values = residuals * inside[:, None]
    products = np.sum(values * (votes.sum_by_item(values)[votes.items] - values), -1)
    pairs = votes.sum_by_annotator(inside * (votes.sum_by_item(inside)[votes.items] - 1))
    total, variance = votes.sum_by_annotator(products), np.mean(np.sum(residuals**2, -1))
    z = total / np.sqrt(votes.sum_by_annotator(products**2) + 1e-9)
    return np.asarray((z > 3.5) & (total > 0.1 * variance * pairs))
