"""With no settings, `trust` can be trusted, and copies, ties and cut texts fool no calibration."""

import numpy as np
import pytest
from scipy.special import expit

import credal_jax as cj
from credal_jax.data.synthetic import synthetic_reviews
from tests.support import SMALL, synthetic_rows


@pytest.fixture(scope="module")
def fresh():
    return cj.read_votes(synthetic_rows(7, 0, 0, 2000, votes=1))


def noisy(rows, share):
    """Single votes, of which a share is replaced at random."""
    generator = np.random.default_rng(0)
    return [
        row
        | {
            "label": generator.choice(list("zam"))
            if generator.random() < share
            else row["label"][0]
        }
        for row in rows
    ]


def test_trust_follows_the_risk(default_model, fresh):
    rows, unfamiliar = default_model.predict(fresh), default_model._contents.policy.thresholds[0]
    assert ((rows.action == "trust") == ((rows.risk <= 0.2) & (rows.epistemic <= unfamiliar))).all()
    assert (rows.aleatoric[rows.action == "trust"] > 0.3).any()
    everything = default_model.calibrate(max_risk=1).predict(fresh)
    assert ((everything.action == "trust") == (rows.epistemic <= unfamiliar)).all()
    careful = default_model.evaluate(fresh, max_risk=0.02, resamples=0)
    assert careful["trusted_share"].value == np.mean((rows.action == "trust") & (rows.risk <= 0.02))


def test_a_model_that_knows_little_trusts_little_and_says_so(capsys):
    model = cj.fit(noisy(synthetic_rows(), 0.7), **SMALL)
    assert capsys.readouterr().err.count("Little can be trusted") == 1
    actions = model.predict(synthetic_rows(7, 0, 0, 500)).action
    assert np.mean(actions == "trust") < 0.05
    assert set(actions) <= {"trust", "data"}


@pytest.mark.filterwarnings("ignore:.* are in both train and validation")
def test_validation_rows_that_are_copies_of_training_rows_neither_tune_nor_calibrate(default_model):
    rows = synthetic_rows()
    copies = [
        row | {"id": f"c{i}", "group": f"c{i}", "split": "dev"} for i, row in enumerate(rows[:300])
    ]
    table = cj.read_votes(rows + copies, classes={"label": ["z", "a", "m"]})
    found, clean = cj.fit(table, **SMALL)._contents, default_model._contents
    assert found.calibrated_on.tolist() == clean.calibrated_on.tolist()
    assert found.tuned_on.tolist() == clean.tuned_on.tolist()


@pytest.mark.filterwarnings("ignore:.* are in both train and validation")
def test_validation_rows_in_a_training_rows_group_train_with_it():
    rows = [row | {"group": i % 1000} for i, row in enumerate(synthetic_rows(0, 600, 1000, 0))]
    contents = cj.fit(rows, **SMALL)._contents
    assert len(contents.trained_on) == 1200
    assert len(contents.calibrated_on) == 400


def test_many_copies_of_one_row_calibrate_as_one_copy_does(default_model, fresh):
    newer = synthetic_rows(3, 0, 300, 0)
    copies = [newer[0] | {"id": f"c{i}", "group": i} for i in range(300)]
    once, often = (default_model.calibrate(x).predict(fresh) for x in (newer, newer + copies))
    assert often.risk == pytest.approx(once.risk, abs=1e-5)
    assert [row.label_set for row in often] == [row.label_set for row in once]


def test_copies_with_different_labels_are_not_settled_by_their_majority(default_model):
    """Each item is repeated with a wrong label one time in three, so a third of the rows err."""
    items = [row["features"] for row in synthetic_rows(3, 0, 200, 0)]
    predicted = default_model.predict(items).labels
    rows = [
        {"id": f"{i}-{copy}", "features": x, "label": label if copy else "za"[label == "z"]}
        for i, (x, label) in enumerate(zip(items, predicted.tolist(), strict=True))
        for copy in range(3)
    ]
    assert default_model.calibrate(rows).predict(items).risk.mean() == pytest.approx(
        1 / 3, abs=0.02
    )


def test_copies_of_familiar_items_are_no_drift(default_model, fresh):
    rows = default_model.predict(fresh)
    hardest = fresh.features[np.argsort(rows.epistemic)[-10:]]
    assert "trust" not in default_model.predict(hardest.repeat(20, 0)).action


def test_evaluate_leaves_out_the_rows_that_trained_the_model(default_model, capsys):
    mixed = [
        row | {"split": None}
        for row in synthetic_rows(0, 600, 500, 300)
        if row["split"] != "validation"
    ]
    assert default_model.evaluate(mixed, resamples=0).items == 300
    assert "600 rows that trained the model are left out" in capsys.readouterr().err


def test_a_text_that_is_cut_gets_no_answer_and_predict_stores_nothing(tiny_encoder, cache):
    rows = synthetic_reviews({"train": 200, "validation": 500, "test": 40})
    model = cj.fit(rows, encoder=tiny_encoder, max_length=48, **SMALL)
    stored = set(cache.glob("features*/**/*"))
    with pytest.warns(cj.CredalWarning, match="1 of 41 texts were cut"):
        *_, cut = model.predict([*(x["text"] for x in rows[-40:]), "the soup was lovely " * 20])
    assert (cut.action, len(cut.label_set), cut.flags) == ("abstain", 3, ["truncated"])
    assert cut.risk >= 2 / 3 - 1e-6
    assert stored
    assert set(cache.glob("features*/**/*")) == stored


def tagged(count, seed):
    """Sets of three labels, which are never empty."""
    generator = np.random.default_rng(seed)
    x = generator.normal(size=(count, 8))
    chosen = generator.random((count, 3)) < expit(3 * x[:, :3] - 2)
    chosen[np.arange(count), x[:, :3].argmax(-1)] |= ~chosen.any(-1)
    return [
        {"features": row.tolist(), "tags": np.array(["a", "b", "c"])[tags].tolist()}
        for row, tags in zip(x, chosen, strict=True)
    ]


def test_sets_of_labels_are_never_empty_and_their_risk_is_that_of_the_whole_set(tmp_path):
    rows = [row | {"split": "train" if i < 600 else "dev"} for i, row in enumerate(tagged(1600, 0))]
    cj.fit(cj.read_votes(rows, multi_label="tags"), **SMALL).save(tmp_path / "model")
    model, test = cj.load(tmp_path / "model"), tagged(2000, 1)
    found = model.predict([row["features"] for row in test])
    wrong = np.array([row.labels != x["tags"] for row, x in zip(found, test, strict=True)])
    assert all(row.labels for row in found)
    assert any(max(c.probabilities["yes"] for c in row.concepts.values()) < 0.5 for row in found)
    assert found.risk.mean() == pytest.approx(wrong.mean(), abs=0.05)
    assert wrong[found.action == "trust"].mean() < 0.2
    assert model.predict([test[0]["features"]]).correct(a="no", b="no", c="no")[0].labels == []
