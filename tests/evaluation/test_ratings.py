import numpy as np
import pytest
from scipy import stats

import credal_jax as cj

VALUES = np.array([-2, 0.5, 2, 10])


def test_the_figures_match_scipy():
    generator = np.random.default_rng(0)
    p = generator.dirichlet(np.ones(4), 60)
    votes = [generator.choice(VALUES, 3, p=row) for row in p]
    data = [{"text": f"t{i}", "label": row.tolist()} for i, row in enumerate(votes)]
    result = cj.evaluate(p[:, ::-1], data, classes=VALUES[::-1], ordered=True, resamples=30)
    rating, mean = p @ VALUES, np.mean(votes, -1)
    distances = [stats.wasserstein_distance(VALUES, v, w) for v, w in zip(votes, p, strict=True)]
    for name, expected in {
        "mean_absolute_error": np.abs(rating - mean).mean(),
        "rank_correlation": stats.spearmanr(rating, mean).statistic,
        "wasserstein_distance": np.mean(distances),
    }.items():
        assert result[name].value == pytest.approx(expected)
        assert result[name].low < expected < result[name].high
        assert str(result[name]) in str(result)
    assert "wasserstein_distance" not in cj.evaluate(p, data, resamples=0)


def test_a_near_miss_is_right_within_the_tolerance():
    votes = [1, 1, 2], [5, 5, 3], [1, 4], [2, 2, "unsure"]
    data = [{"text": f"t{i}", "label": row} for i, row in enumerate(votes)]
    # The rows of an ordered model, which knows neither 4 nor "unsure".
    rows = [
        {
            "probabilities": {k: float(k == said) for k in "1235"},
            "rating": int(said),
            "model_id": "x",
        }
        for said in "2332"
    ]
    with pytest.warns(cj.CredalWarning, match="no class '4', 'unsure'"):
        result = cj.evaluate(rows, data, tolerance=1, resamples=0)
    assert (result["accuracy"].value, result["exact_accuracy"].value) == (0.625, 0.25)
    assert result["mean_absolute_error"].value == pytest.approx((2 / 3 + 4 / 3 + 0.5 + 0) / 4)
    assert "within 1 of the leading vote" in str(result)
    with pytest.raises(cj.CredalError, match="--ordered"):
        cj.evaluate([{"label": "1"}] * 4, data, tolerance=1)


def test_a_regression_needs_only_its_rating_and_words_need_an_order():
    data = [{"text": f"t{i}", "label": word} for i, word in enumerate(["low", "high", "mid"])]
    rows = [{"rating": 0.5}, {"rating": 2.0}, {"label": "low"}]
    table = cj.read_votes(data, classes=["low", "mid", "high"])
    result = cj.evaluate(rows, table, ordered=True, resamples=0)
    assert result["mean_absolute_error"].value == 0.5
    assert result["wasserstein_distance"].reason == "the predictions have no probabilities"
    with pytest.raises(cj.CredalError, match="--classes"):
        cj.evaluate(rows, data, ordered=True)
