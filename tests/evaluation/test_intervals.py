import numpy as np
import pytest
from scipy import stats

import credal_jax as cj
from credal_jax.evaluation.intervals import Figure, estimate, with_interval
from credal_jax.evaluation.measures import calibration_error_of


def trusted(wrong, **columns):
    data = [
        {"text": f"t{i}", "label": "ab"[int(x)]} | {k: v[i] for k, v in columns.items()}
        for i, x in enumerate(wrong)
    ]
    return cj.evaluate([{"label": "a", "action": "trust"}] * len(data), data, resamples=20)


@pytest.mark.filterwarnings("ignore:.*nearly empty classes")
def test_every_rate_has_the_exact_interval():
    result = trusted(np.arange(102) == 0)
    exact = stats.binomtest(1, 102).proportion_ci()
    assert result["trusted_error"][1:3] == pytest.approx(exact)
    assert result["trusted_error"].high == pytest.approx(0.053, abs=5e-4)
    for name in ("accuracy", "majority_baseline"):
        assert result[name][1:3] == pytest.approx((1 - exact.high, 1 - exact.low))
    everything = stats.binomtest(102, 102).proportion_ci()
    assert result["trusted_share"][1:3] == pytest.approx(everything)
    assert result.quadrants["trust"]["share"][1:3] == pytest.approx(everything)


@pytest.mark.parametrize("errors", [0, 2])
@pytest.mark.parametrize("joined_by", ["group", "text"])
def test_a_group_or_the_copies_of_a_text_count_once(joined_by, errors):
    unit = np.arange(120) // 10
    result = trusted(unit < errors, **{"group": range(120), joined_by: [f"u{u}" for u in unit]})
    assert result.groups == 12
    exact = stats.binomtest(errors, 12).proportion_ci()
    assert result["trusted_error"][1:3] == pytest.approx(exact)


@pytest.mark.filterwarnings("ignore:.*rows repeat an earlier text")
def test_fishers_interval_counts_copies_once():
    scores = np.random.default_rng(0).random((2, 20))

    def interval(copies):
        data = [{"text": f"t{i}", "label": "ab"[i % 2]} for i in range(20)] * copies
        rows = [{"epistemic": e, "aleatoric": a} for e, a in scores.T] * copies
        result = cj.evaluate(rows, data, interval="fisher", resamples=0)
        return result["rho_epistemic_aleatoric"]

    assert interval(5)[:3] == pytest.approx(interval(1)[:3])


@pytest.mark.parametrize("gap", [0, 0.1])
def test_a_calibration_errors_interval_holds_its_estimate_and_the_truth(gap):
    generator, covered = np.random.default_rng(0), []
    for _ in range(100):
        stated = generator.uniform(0.2, 0.8, 400)
        events = (generator.random(400) < stated + gap).astype(float)
        measures = {"": calibration_error_of(risk=stated, error=events)}
        figure = estimate(measures, np.arange(400), 100)[""]
        assert figure.low <= figure.value < figure.high < figure.value + 0.1
        covered.append(figure.low <= gap <= figure.high)
    assert stats.binomtest(sum(covered), len(covered), 0.95, "less").pvalue > 0.01


def test_a_percentile_interval_holds_its_estimate():
    assert with_interval(Figure(0.06), np.linspace(0.1, 0.2, 41))[1:3] == (0.06, 0.1975)


def test_brier_is_a_mean_over_votes():
    data = [{"text": "one", "label": ["a"]}, {"text": "two", "label": ["b"] * 3}]
    assert cj.evaluate([{"probabilities": {"a": 1, "b": 0}}] * 2, data)["brier"].value == 1.5


def test_too_few_groups_get_no_bootstrap_interval():
    result = trusted(np.arange(90) % 4 == 0, group=np.arange(90) // 10)
    assert (result["macro_f1"].low, result["accuracy"].low > 0) == (None, True)
