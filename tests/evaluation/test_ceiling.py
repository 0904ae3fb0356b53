import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from credal_jax.evaluation.ceiling import noise_ceiling
from experiments.ceiling_check import chaos_votes, check
from tests.support import needs_data


@pytest.mark.parametrize(
    ("patterns", "times", "expected"),
    [
        (
            [[5, 0, 0], [1, 4, 0], [0, 3, 2], [3, 1, 1], [2, 1, 2]],
            [60, 22, 10, 5, 3],
            [0.720514, 0.715329, 0.727122, 0.878749],
        ),
        ([[3, 0, 0], [2, 1, 0], [1, 1, 1]], [50, 40, 10], [0.738204, 0.688243, 0.826204, 0.9]),
        ([[3, 0], [2, 1]], [70, 30], [0.515610, 0.036187, 0.801784, 0.793725]),
    ],
)
def test_worked_values(patterns, times, expected):
    ceiling = noise_ceiling(np.repeat(patterns, times, axis=0))
    assert_allclose(ceiling[:4], expected, atol=1e-4)
    assert str(ceiling).startswith("at most") == (ceiling.votes == (3, 3))


@pytest.mark.parametrize(("classes", "votes"), [(3, [5]), (5, [5]), (2, range(2, 9))])
def test_it_is_the_root_of_the_correlation_between_two_panels(classes, votes):
    generator = np.random.default_rng(0)
    truth = generator.dirichlet(np.full(classes, 0.4), 20_000)
    first, second = (
        generator.multinomial(generator.choice(votes, len(truth)), truth) for _ in range(2)
    )
    retest = stats.spearmanr(
        *(stats.entropy(x, axis=1).round(9) for x in (first, second))
    ).statistic
    assert noise_ceiling(first).value == pytest.approx(retest**0.5, abs=0.025)


@pytest.mark.parametrize(
    ("votes", "reason"),
    [
        ([[1, 0]], "two"),
        ([[5, 0], [0, 5]], "same entropy"),
        ([[60, 40]], "above 12"),
    ],
)
def test_an_undefined_ceiling_says_why(votes, reason):
    ceiling = noise_ceiling(np.array(votes))
    assert ceiling.value is None
    assert reason in ceiling.reason


@pytest.mark.slow
def test_five_of_chaosnlis_hundred_votes():
    needs_data("chaosnli", "chaosNLI_snli.jsonl.gz")
    runs = [check(chaos_votes("snli"), 5, seed) for seed in range(5)]
    mean = {name: np.mean([run[name] for run in runs]) for name in runs[0]}
    assert mean["estimate"] == pytest.approx(mean["from_two_panels"], abs=0.05)
    assert mean["other_votes_as_predictor"] < mean["estimate"]
