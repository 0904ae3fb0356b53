import dataclasses
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.metrics import confusion_matrix, f1_score, roc_auc_score

import credal_jax as cj
from credal_jax.evaluation import metrics
from credal_jax.evaluation.intervals import fisher_interval

DATA = [
    {"id": "1", "text": "one", "label": {"a": 3, "b": 2}, "concepts": {"c": "x"}},
    {"id": "2", "text": "two", "label": {"a": 5}, "concepts": {"c": "y"}},
    {"id": "3", "text": "three", "label": {"a": 2, "b": 2}},
    {"id": "4", "text": "four", "label": {"b": 4, "a": 1}, "concepts": {"c": "y"}},
]
ROWS = [
    {
        "id": "1",
        "probabilities": {"a": 0.7, "b": 0.3},
        "epistemic": 1,
        "aleatoric": 0.6,
        "label_set": ["a"],
    },
    {
        "id": "2",
        "probabilities": {"a": 0.9, "b": 0.1},
        "epistemic": 3,
        "aleatoric": 0.1,
        "label_set": ["a"],
    },
    {
        "id": "3",
        "probabilities": {"a": 0.4, "b": 0.6},
        "epistemic": 4,
        "aleatoric": 0.7,
        "label_set": ["a", "b"],
    },
    {
        "id": "4",
        "probabilities": {"a": 0.8, "b": 0.2},
        "epistemic": 2,
        "aleatoric": 0.5,
        "label_set": ["a"],
    },
]
ROWS = [row | {"concepts": {"c": {"label": "y"}}} for row in ROWS]


def test_worked_figures_with_rows_in_another_order():
    result = cj.evaluate(ROWS[::-1], DATA, resamples=0, critical="b")
    expected = {
        "accuracy": 2.5 / 4,
        "majority_baseline": 2.5 / 4,
        "concept_accuracy": 2 / 3,
        "brier": (5 * 0.5 + 5 * 0.02 + 4 * 0.52 + 5 * 1.04) / 19,
        "rho_aleatoric_entropy": 1,
        "rho_epistemic_aleatoric": 0.2,
        "auroc_epistemic": (1 + 0.5 * 2 + 0.125) / (1.5 * 2.5),
        "auroc_max_probability": (1 + 0.5 * 2 + 0.125) / (1.5 * 2.5),
        "label_set_coverage": 0.75,
        "label_set_size": 1.25,
        "quadrant_balance": 1,
        "critical_missed": 1 / 1.5,
        "critical_missed_and_trusted": 1 / 1.5,
    }
    assert {name: result[name].value for name in expected} == pytest.approx(expected)
    assert (result.ties, result["concept_accuracy"].n) == (1, 3)
    assert [result.classes[name]["recall"].value for name in "ab"] == pytest.approx(
        [2 / 2.5, 0.5 / 1.5]
    )
    assert result.confusion == {"a": {"a": 2, "b": 0.5}, "b": {"a": 1, "b": 0.5}}
    assert [line["share"].n for line in result.ambiguity.values()] == [1, 0, 3]
    assert result.quadrants["trust"]["accuracy"].value == 0


def test_an_undefined_figure_is_null_with_its_reason_and_is_not_shown():
    rows = [
        {"id": name, "label": label, "epistemic": 1}
        for name, label in zip("124", "aab", strict=True)
    ]
    result = cj.evaluate(rows, DATA[:2] + DATA[3:], resamples=20)
    figures = json.loads(json.dumps(result.to_dict(), allow_nan=False))["figures"]
    assert figures["accuracy"]["value"] == 1
    reasons = {
        "auroc_epistemic": "no prediction is wrong",
        "rho_epistemic_entropy": "one side is constant",
        "brier": "the predictions have no probabilities",
        "auroc_risk": "the predictions have no risk",
    }
    for name, reason in reasons.items():
        assert (figures[name]["value"], figures[name]["reason"]) == (None, reason)
    assert "undefined" not in str(result) + result._repr_html_()


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (ROWS[:3], "no prediction for the ids '4'"),
        ([{"label": "a"}] * 3, "Cannot match 3 predictions to 4"),
        ([{"label": "LABEL_0"}] * 4, "its classes are 'a', 'b'"),
        ([{"probabilities": {"a": 2.0, "b": -1.0}}] * 4, "do not sum to 1"),
        ([{"probabilities": [0.5, 0.5]}] * 4, "must name its classes"),
        ([{"label": "a", "risk": "high"}] * 4, "risk is 'high'"),
    ],
)
def test_rows_that_cannot_be_judged_are_refused(rows, message):
    with pytest.raises(cj.CredalError, match=message):
        cj.evaluate(rows, DATA)


def test_an_empty_label_set_covers_nothing_and_missing_classes_are_noticed():
    rows = [
        {"label": "a", "label_set": ["a"] * (i % 2), "probabilities": {"a": 1}} for i in range(4)
    ]
    with pytest.warns(cj.CredalWarning, match="no class 'b'"):
        result = cj.evaluate(rows, DATA, resamples=0)
    assert (result["label_set_coverage"].value, result["label_set_size"].value) == (0.25, 0.5)
    with pytest.raises(cj.CredalError, match="test rows have no votes"):
        cj.evaluate(ROWS, [*DATA, {"text": "five", "split": "test"}], split="test")


def test_the_bootstrap_resamples_groups():
    right = np.random.default_rng(0).random(100) < 0.7

    def width(copies):
        data = [
            {"text": f"{i} {c}", "group": i, "label": "ab"[int(ok)]}
            for i, ok in enumerate(right)
            for c in range(copies)
        ]
        figure = cj.evaluate([{"label": "b"}] * len(data), data)["accuracy"]
        return figure.high - figure.low

    binomial = 2 * 1.96 * right.std() / 10
    assert width(1) == pytest.approx(binomial, rel=0.2)
    assert width(9) == pytest.approx(binomial, rel=0.2)


def test_statistics_against_worked_values_and_libraries():
    assert_allclose(fisher_interval(0.05, 886), [-0.015915, 0.115482], atol=1e-6)
    fisher = cj.evaluate(ROWS, DATA, interval="fisher", resamples=0)["rho_epistemic_aleatoric"]
    assert fisher.high == pytest.approx(np.tanh(np.arctanh(0.2) + 1.959964))
    assert metrics.balance(np.array([119, 136, 127, 118])) == pytest.approx(0.933067, abs=1e-6)
    generator = np.random.default_rng(0)
    scores, events = generator.integers(9, size=200) / 8, generator.random(200) < 0.3
    assert metrics.auroc(scores, events) == pytest.approx(roc_auc_score(events, scores))
    assert metrics.spearman(scores, events) == pytest.approx(
        stats.pearsonr(stats.rankdata(scores), events)[0]
    )
    stated, happened = np.array([0.1, 0.3, 0.6, 0.8]), np.array([0, 0, 1, 1])
    assert metrics.calibration_error(stated, happened, bins=2) == pytest.approx(0.25)
    assert metrics.calibration_error(np.full(4, 0.5), happened, bins=2) == 0


def test_a_figure_can_be_asked_for_by_name():
    result = cj.evaluate(ROWS, DATA, resamples=0)
    assert "accuracy" in result
    assert "critical_missed" not in result
    assert list(result) == list(result.figures)


def test_a_rate_of_one_gets_the_exact_interval():
    rows = [{"text": f"t{i}", "label": "ab"[i % 2], "action": "trust"} for i in range(78)]
    result = cj.evaluate(rows, [{k: row[k] for k in ("text", "label")} for row in rows])
    exact = stats.binomtest(0, 78).proportion_ci()
    assert result["trusted_error"][1:3] == pytest.approx((0, exact.high))
    assert result["accuracy"][1:3] == pytest.approx((1 - exact.high, 1))


def test_a_tied_item_is_divided_among_its_classes_in_every_figure():
    """The reference gives scikit-learn one weighted copy of an item for each tied class."""
    generator = np.random.default_rng(0)
    votes, said = generator.integers(3, size=(300, 3)), generator.integers(3, size=300)
    risk = generator.integers(9, size=300) / 8
    data = [{"text": f"t{i}", "label": row.tolist()} for i, row in enumerate(votes)]
    rows = [
        {"label": int(k), "label_set": [int(k)], "risk": r, "action": "trust"}
        for k, r in zip(said, risk, strict=True)
    ]
    result = cj.evaluate(rows, data, resamples=0)
    counts = np.eye(3)[votes].sum(1)
    tied = counts == counts.max(-1, keepdims=True)
    item, truth = np.nonzero(tied)
    weighted = {"sample_weight": 1 / tied.sum(-1)[item]}
    matrix = confusion_matrix(truth, said[item], **weighted)
    assert result.ties > 50
    assert_allclose([list(row.values()) for row in result.confusion.values()], matrix, atol=1e-5)
    expected = {
        "accuracy": matrix.trace() / 300,
        "label_set_coverage": matrix.trace() / 300,
        "trusted_error": 1 - matrix.trace() / 300,
        "majority_baseline": matrix.sum(-1).max() / 300,
        "macro_f1": f1_score(truth, said[item], average="macro", **weighted),
        "auroc_risk": roc_auc_score(truth != said[item], risk[item], **weighted),
    }
    assert {name: result[name].value for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("need", "limit", "words"),
    [
        (
            "max_error",
            0.05,
            "--max_error=0.05 is broken on these items: 25.0% of the trusted items",
        ),
        ("max_error", 0.05, "(20 of 80). Calibrate on newer"),
        ("max_error", 0.2, "(20 of 80). Sampling error could explain it."),
        ("max_error", 0.25, "--max_error=0.25 holds on these items"),
        ("max_review", 0.1, "is broken on these items: 20.0% of the items are held back (20 of"),
        ("max_missed", 0.1, "is broken on these items: 80.0% of the critical items"),
    ],
)
def test_the_printed_result_says_whether_a_target_holds(need, limit, words):
    data = [{"text": f"t{i}", "label": "b" if i % 4 == 0 else "a"} for i in range(100)]
    rows = [{"label": "a", "action": "trust" if i < 80 else "review"} for i in range(100)]
    result = cj.evaluate(rows, data, critical="b", resamples=2)
    details = result._details._replace(promises=[cj.Promise(need, limit, 0.95, True, 0, 500)])
    assert words in str(dataclasses.replace(result, _details=details)).splitlines()[1]


@pytest.mark.parametrize(("blur", "advice"), [(0.1, "Clearer guidelines"), (1.0, "More labelled")])
def test_the_error_is_divided_between_the_model_and_the_annotators(blur, advice):
    generator = np.random.default_rng(0)
    shares, noise = generator.dirichlet([0.3] * 3, (2, 3000))
    p = (1 - blur) * shares + blur * noise
    distance = ((p - shares) ** 2).sum(-1)
    data = [
        {"text": f"t{i}", "label": generator.choice(list("abc"), 3, p=own).tolist()}
        for i, own in enumerate(shares)
    ]
    rows = [
        {"probabilities": dict(zip("abc", own, strict=True)), "reducible": d}
        for own, d in zip(p, distance, strict=True)
    ]
    result = cj.evaluate(rows, data, resamples=0)
    assert result["mean_reducible"].value == pytest.approx(distance.mean())
    assert result["measured_reducible"].value == pytest.approx(distance.mean(), abs=0.02)
    assert result["disagreement"].value == pytest.approx(1 - (shares**2).sum(-1).mean(), abs=0.02)
    fifths = [line["measured_reducible"].value for line in result.reducible.values()]
    assert_allclose(fifths, np.sort(distance).reshape(5, -1).mean(-1), atol=0.04)
    assert advice in str(result)
    single = cj.evaluate(rows, [row | {"label": row["label"][0]} for row in data], resamples=0)
    assert single["measured_reducible"].value == pytest.approx(single["brier"].value)
    assert "With one vote an item" in str(single)


def test_a_models_arrays_give_the_figures_of_its_rows(default_model, table, monkeypatch):
    predictions = default_model.predict(table.split("test").take(np.arange(300)[::-1]))
    of_rows = cj.evaluate([row.to_dict() for row in predictions], table, resamples=0)
    monkeypatch.setattr(cj.Predictions, "__iter__", None)
    of_arrays = cj.evaluate(predictions, table, resamples=0)
    values = [{name: x[name].value for name in x} for x in (of_rows, of_arrays)]
    assert values[0] == pytest.approx(values[1], abs=1e-4)
    assert of_arrays["concept_path_accuracy"].n == 300
