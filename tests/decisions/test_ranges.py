import numpy as np
import pytest

from credal_jax.decisions.label_sets import label_ranges, probability_cuts, unimodal
from credal_jax.decisions.risk import raw_row_risk, right_classes
from credal_jax.decisions.selection import expected_disagreement
from credal_jax.task import Task
from tests.decisions.test_decisions import scores


@pytest.mark.parametrize("per_class", [False, True])
def test_ranges_have_no_gaps_and_keep_the_coverage(per_class):
    generator = np.random.default_rng(0)
    p = generator.dirichlet(np.full(6, 0.4), 200_000)
    truth = generator.multinomial(1, p) > 0
    fitted = unimodal(p[:100_000]), 1.0 * truth[:100_000], np.arange(100_000)
    sets = label_ranges(p[100_000:], probability_cuts(*fitted, 0.9, per_class=per_class))
    assert (np.diff(sets.astype(int), prepend=0) == 1).sum(-1).max() == 1
    assert 0.89 < sets[truth[100_000:]].mean() < (0.94 if per_class else 0.91)
    by_class = (sets & truth[100_000:]).sum(0) / truth[100_000:].sum(0)
    assert not per_class or by_class.min() > 0.885


def test_the_tolerance_is_in_the_scales_units_and_spares_other_slots():
    p = np.array([[[0.2, 0.5, 0.2, 0.1]] * 2])
    task = Task(classes=(4, 4), has_label=False, scales=((1, 2, 5, 6), ()))
    assert right_classes(task, 1, p.argmax(-1)).tolist() == [[[1, 1, 0, 0], [0, 1, 0, 0]]]
    assert raw_row_risk(task, 1, scores(p)) == pytest.approx([1 - (1 - 0.25) * (1 - 0.5)])


def test_the_review_queue_puts_far_votes_before_near_ones():
    votes = np.array([[[2.0, 0, 0, 0, 2]], [[0, 1, 2, 1, 0]]])
    given = np.zeros(2), votes / 4, votes
    assert expected_disagreement(*given).argmax() == 1
    assert expected_disagreement(*given, [(1, 2, 3, 4, 5)]).argmax() == 0
