import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import credal_jax as cj
from credal_jax import perclass
from credal_jax.ellipsoid import probability_bounds
from tests.support import SMALL, synthetic_rows


def values(rows, field):
    return np.array([list(row[field].values()) for row in rows])


def test_it_learns_and_keeps_its_promises(model, table):
    result = model.evaluate(table, resamples=0)
    assert (result.split, result.items) == ("test", 300)
    assert result["accuracy"].value > result["majority_baseline"].value + 0.25
    assert result["concept_accuracy"].value > 0.85
    assert result["concept_rho_aleatoric_entropy"].value > 3 / np.sqrt(
        525
    )  # Three standard errors.
    assert result["label_set_coverage"].value > 0.85
    assert set(model.params) == {"mean", "epistemic", "aleatoric"}
    assert model.notes == ()


def test_rows_are_coherent_and_depend_on_their_own_item_alone(model, table):
    x = table.split("test").features
    rows = list(model.predict(x))
    for part in (rows, [row.concepts["tone"] for row in rows]):
        p, lower, upper = (values(part, field) for field in ("probabilities", "lower", "upper"))
        assert_allclose(p.sum(-1), 1, atol=1e-5)
        assert ((lower >= 0) & (lower <= p) & (p <= upper) & (upper <= 1) & (lower < upper)).all()
    assert all(row.label in row.label_set and 0 < row.risk < 1 for row in rows)
    alone = model.predict(x[200:201])[0]
    for field in (
        "epistemic",
        "aleatoric",
        "risk",
        "probabilities",
        "upper",
        "epistemic_by_class",
    ):
        assert alone[field] == pytest.approx(rows[200][field], rel=1e-3, abs=1e-6)
    assert alone.action == rows[200].action
    assert len(model.predict([])) == 0


def test_score_bounds_and_classes_in_doubt_describe_one_ellipsoid(default_model, table):
    rows = default_model.predict(table.split("test"))[:20]
    shape = np.exp(default_model.params["epistemic"]["offset"][0])
    sigma = np.array([row.epistemic for row in rows])[:, None] * shape / shape.prod() ** (1 / 3)
    mu = np.log(values(rows, "probabilities"))
    lower, upper = probability_bounds(mu, default_model._contents.policy.radius[0] * sigma)
    assert_allclose(values(rows, "lower"), np.maximum(lower - 0.01, 0), atol=1e-4)
    assert_allclose(values(rows, "upper"), np.minimum(upper + 0.01, 1), atol=1e-4)
    u = np.random.default_rng(0).uniform(-1, 1, (40_000, 3))
    draws = special.softmax(mu + sigma * u[(u**2).sum(-1) <= 1, None], -1)
    assert_allclose(
        values(rows, "epistemic_by_class"),
        perclass.decompose(draws).contribution,
        rtol=0.1,
        atol=1e-6,
    )


def test_a_strict_label_follows_from_the_concepts_shown(table, default_model):
    strict = cj.fit(table, bottleneck="strict", **SMALL)
    rows = list(strict.predict(table.split("test")))
    tone, topic = (
        values([row.concepts[name] for row in rows], "probabilities") for name in ("tone", "topic")
    )
    mean = strict.params["mean"]
    kernel, bias = mean["params"]["task"]["kernel"], mean["params"]["task"]["bias"]
    logits = (
        4 * (tone @ kernel[0, :2] + topic @ kernel[1] + bias) / mean["constants"]["temperature"][0]
    )
    assert_allclose(values(rows, "probabilities"), special.softmax(logits, -1), atol=1e-4)
    assert_allclose([row.concept_share for row in rows], 1, atol=1e-5)
    both = default_model.evaluate(table, resamples=0)
    assert both["concept_path_accuracy"].value < both["accuracy"].value
    assert 0.1 < both["concept_share"].value < 0.9


def test_calibrate_returns_a_new_model_with_the_same_parameters(default_model, table):
    newer = synthetic_rows(seed=1, train=600, validation=0, test=0)
    for row in newer[::2]:
        row["label"] = ["z"] * 5
    before = default_model.id
    noisy = default_model.calibrate(newer)
    old, new = (m.predict(table.split("test")) for m in (default_model, noisy))
    assert (old.epistemic == new.epistemic).all()
    assert new.risk.mean() > old.risk.mean() + 0.15
    assert values(new, "probabilities").tolist() == values(old, "probabilities").tolist()
    assert before == default_model.id != noisy.id
    wide = default_model.calibrate(coverage=0.99, per_class=False).evaluate(table, resamples=0)
    assert wide["label_set_coverage"].value > 0.96
    with pytest.raises(cj.CredalError, match="not fitted on"):
        default_model.calibrate(table.split("train"))


def test_calibration_with_few_rows_or_a_missing_class_says_so(default_model, table):
    newer = synthetic_rows(seed=1, train=100, validation=0, test=0)
    with pytest.warns(cj.CredalWarning, match="needs 9 calibration rows, and there are 4"):
        tiny = default_model.calibrate(newer[:4])
    assert tiny.predict(table.features[:1])[0].label_set == ["z", "a", "m"]
    with pytest.warns(cj.CredalWarning, match="will hold 'm'"):
        partial = default_model.calibrate(
            [r for r in newer if "m" not in r["label"]], per_class=True
        )
    assert all("m" in row.label_set for row in partial.predict(table.features[:50]))


def test_critical_classes_hold_back_rows_that_would_be_trusted(paper_model, table):
    test = table.split("test")
    plain, wary = (
        paper_model.predict(test),
        paper_model.calibrate(critical="m", coverage=0.98).predict(test),
    )
    changed = plain.action != wary.action
    assert changed.any()
    assert set(plain.action[changed]) == {"trust"}
    assert all(plain[i].label != "m" for i in np.flatnonzero(changed))
    result = paper_model.evaluate(table, critical=["m"], resamples=0)
    assert result["critical_missed_and_trusted"].value <= 0.1 < result["critical_missed"].value
    with pytest.raises(cj.CredalError, match="no class 'q'"):
        paper_model.calibrate(critical=["q"])


def test_training_rows_and_wrong_inputs_are_noticed(default_model, table):
    with pytest.warns(cj.CredalWarning, match="trained on 600 of these 600"):
        default_model.evaluate(table, split="train", resamples=0)
    with pytest.warns(cj.CredalWarning, match="calibrated on 500 of these 500"):
        default_model.evaluate(table, split="validation", resamples=0)
    with pytest.raises(
        cj.CredalError, match="fitted on 8 features, and these rows have 3 features"
    ):
        default_model.predict(np.ones((2, 3)))
    with pytest.raises(cj.CredalError, match="these rows have texts"):
        default_model.predict(["soup"])
    far = default_model.predict(np.full((1, 8), 1e12))[0]
    assert np.isfinite([far.epistemic, far.aleatoric, far.risk, *far.lower.values()]).all()


def test_our_predictions_are_matched_by_their_items_and_not_by_their_numbers(default_model, table):
    test = table.split("test")
    renumbered = dataclasses.replace(test, ids=[str(i) for i in reversed(range(len(test)))])
    predictions = default_model.predict(test.features)
    assert cj.evaluate(predictions, renumbered, resamples=0)["accuracy"].value > 0.8
    with pytest.raises(cj.CredalError, match="no prediction for"):
        cj.evaluate(predictions, table.split("train"))


def test_the_class_mapping_is_kept_and_a_class_seen_only_in_test_is_an_error_made():
    rows = synthetic_rows()
    for row in rows:
        row["label"] = [{"z": 1, "a": 2, "m": 4}[vote] for vote in row["label"]]
    # The new class 1 shares its name with a label that becomes class 0.
    model = cj.fit(cj.read_votes(rows, classes={"label": {1: 0, 2: 0, 4: 1}}), **SMALL)
    accuracy = model.evaluate(rows, resamples=0)["accuracy"].value
    assert accuracy > 0.85
    for row in rows[-150:]:
        row["label"] = 9
    with pytest.warns(cj.CredalWarning, match="no class '9'"):
        result = model.evaluate(rows, resamples=0)
    assert result.classes["9"]["recall"].value == 0
    assert result["accuracy"].value < 0.55


@pytest.mark.filterwarnings("ignore:label has nearly empty classes")
def test_test_rows_add_no_class(table):
    rows = [*synthetic_rows(), {"features": [0] * 8, "label": "new", "split": "test"}]
    assert cj.fit(rows, **SMALL).slots[0].classes == ("a", "m", "z")


def test_with_one_vote_each_the_paper_preset_says_what_aleatoric_rests_on():
    model = cj.fit(synthetic_rows(votes=1), "paper", **SMALL)
    assert "the entropy of the prediction" in model.notes[0]
    result = model.evaluate(synthetic_rows(votes=1), resamples=0)
    assert result["rho_aleatoric_entropy"].reason == "no item has two votes or more"
    rows = model.predict(np.random.default_rng(0).normal(size=(100, 8)))
    entropy = special.entr(values(rows, "probabilities")).sum(-1)
    assert np.corrcoef(rows.aleatoric, entropy)[0, 1] > 0.7


def test_a_collapsed_head_and_a_scarce_concept_are_reported():
    rows = synthetic_rows()
    for i, row in enumerate(rows):
        row["concepts"] = {
            "tone": ["angry" if i % 100 == 0 else "calm"] * 2,
            "topic": row["label"],
            "same": "x",
        }
    with pytest.warns(cj.CredalWarning) as caught:
        model = cj.fit(rows, **SMALL)
    assert any("same has only one class" in str(one.message) for one in caught)
    for part in (
        "Too few examples to learn 'tone'",
        "the same answer for 'tone'",
        "the same `aleatoric` for 'tone'",
    ):
        assert part in " ".join(model.notes)


def test_twenty_rows_of_multi_label_data_are_cross_fitted():
    rows = [
        {"features": r["features"], "tags": [[v] for v in r["label"]]}
        for r in synthetic_rows()[:20]
    ]
    data = cj.read_votes(rows, multi_label="tags")
    with pytest.warns(cj.CredalWarning):
        model = cj.fit(data, **SMALL | {"min_steps": 0})
    row = model.predict(data)[0]
    assert (row.label, row.probabilities, row.label_set) == (None, None, None)
    assert row.aleatoric == pytest.approx(np.mean([c.aleatoric for c in row.concepts.values()]))
    assert "only 20 training rows" in model.notes[0]
    assert "20, of which 20 are cross-fitted training items" in model._repr_html_()
    with pytest.warns(cj.CredalWarning, match="trained on 20"):
        result = model.evaluate(data, resamples=5)
    assert result["trusted_share"].n == 20
    asked = row.ask_about
    assert asked == min(
        row.concepts, key=lambda name: max(row.concepts[name].probabilities.values())
    )
    after = model.predict(data).correct({asked: "yes"})[0]
    assert (after.concepts[asked].label, after.risk < row.risk) == ("yes", True)
    (queued,) = model.select([np.ones(8)], "review", 1)
    assert (queued["predicted"], sorted(queued["doubt_between"])) == (None, ["no", "yes"])
    with pytest.warns(cj.CredalWarning, match="cannot be met"):
        assert not model.calibrate(max_error=0.05).promises[0].met


def test_the_papers_options_train(table):
    options = {"covariance": "full", "kl": "box", "errors": "held_out", "projection": "learned"}
    model = cj.fit(table, "paper", decorrelation=0.1, hard_labels=True, **options, **SMALL)
    result = model.evaluate(table, resamples=0)
    assert result["concept_accuracy"].value > 0.7
    assert result["bound_width"].value > 0.01


def test_what_cannot_be_fitted_is_refused(table):
    one_class = [{"text": str(i), "label": "a"} for i in range(30)]
    cases = [
        (one_class, {}, "only one class, 'a'"),
        ([{"text": "a"}], {}, "no votes"),
        (table.split("test"), {}, "test rows"),
        (table, {"preset": "best"}, "--preset must be default or paper"),
        (np.ones((9, 2)), {"preset": np.arange(9)}, "not labels"),
        (table, {"critical": 0}, "no class '0'"),
        (table, {"coverage": 90}, "--coverage must be a number from"),
        (table, {"beta": 0.1}, "only with --preset=paper"),
        (table, {"epoch": 1}, "Unknown setting"),
        (table, {"critical": "q"}, "no class 'q'"),
        (table, SMALL | {"learning_rate": 1e30}, "mean head diverged in epoch 1"),
        (dataclasses.replace(table, groups=["g"] * len(table)), {}, "only 1 different"),
    ]
    for data, settings, message in cases:
        with pytest.raises(cj.CredalError, match=message):
            cj.fit(data, **settings)
