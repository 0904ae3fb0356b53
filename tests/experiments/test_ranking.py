import jax
import numpy as np
import pytest

import credal_jax as cj
from credal_jax.heads import Inputs
from credal_jax.training.splits import fold_numbers
from experiments.paper.generative import meanings
from experiments.paper.questions import Question
from experiments.paper.ranking import FOLDS, CandidateNetwork, ranking_table

QUESTIONS = [
    Question(
        f"q{i}", ((f"{i}a",), (f"{i}b", "Shared"), (f"{i}c",), ("shared",)), (0.5, 0.3, 0.2, 0)
    )
    for i in range(40)
] + [Question(f"s{i}", (("shared",),), (1.0,)) for i in range(10)]


def test_distractors_come_from_the_same_fold_and_are_no_alias():
    table = ranking_table(QUESTIONS, 4)
    folds = fold_numbers(table.groups, FOLDS)
    places = set()
    for i, (votes, meta) in enumerate(zip(table.votes[:40, 0], table.meta, strict=False)):
        shares = dict(zip(meta["candidates"], votes.tolist(), strict=True))
        assert [shares.pop(f"{i}a"), shares.pop(f"{i}b")] == pytest.approx([5 / 8, 3 / 8])
        assert [(folds[int(other[:-1])], x) for other, x in shares.items()] == [(folds[i], 0)] * 2
        places.add(votes.argmax())
    assert places == {0, 1, 2, 3}
    with pytest.raises(cj.CredalError, match="too few"):
        ranking_table(QUESTIONS[:10])


@pytest.mark.parametrize("per_class", [0, 1])
def test_only_the_scorers_see_the_candidates(per_class):
    tokens = np.random.default_rng(0).normal(size=(4, 5)).astype(np.float32)
    inputs, network = Inputs(tokens, np.zeros(4, int), np.array([4])), CandidateNetwork((3,))
    network = network.clone(per_class=per_class)
    variables = jax.jit(network.init)(jax.random.key(0), inputs)
    other = inputs._replace(tokens=tokens * np.array([[1], [2], [1], [1]], np.float32))
    before, after = (jax.jit(network.apply)(variables, x).ravel() for x in (inputs, other))
    assert (before != after).tolist() == ([True, False, False] if per_class else [False])


def test_a_meaning_needs_entailment_both_ways():
    pairs = {("car", "auto"), ("auto", "car"), ("car", "vehicle")}
    answers = ["car", "auto", "vehicle", "car", "bus", "vehicle"]
    groups = meanings(answers, lambda *pair: pair in pairs)
    assert groups == [["car", "auto", "car"], ["vehicle", "vehicle"], ["bus"]]
