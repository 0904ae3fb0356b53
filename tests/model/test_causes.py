"""The default method names the cause of its doubt, on synthetic clusters."""

import numpy as np
import pytest

import credal_jax as cj
from credal_jax.model.contents import stored_ids
from tests.support import SMALL, synthetic_rows

CENTRES = 2.5 * np.random.default_rng(0).normal(size=(4, 8))


def cluster(number, count, seed):
    return CENTRES[number] + np.random.default_rng([seed, number]).normal(size=(count, 8))


@pytest.fixture(scope="module")
def single_votes():
    """Three classes with one vote an item. The fourth cluster is never seen."""
    rows = [
        {"id": f"{k}-{i}", "features": x, "label": 10 * k, "split": "train" if i < 200 else "dev"}
        for k in range(3)
        for i, x in enumerate(cluster(k, 400, 1))
    ]
    return cj.fit(rows, **SMALL)


def test_with_single_votes_an_unseen_class_asks_for_data_and_never_for_review(single_votes):
    seen = single_votes.predict(np.concatenate([cluster(k, 300, 2) for k in range(3)]))
    with pytest.warns(cj.CredalWarning, match="drifted"):
        unseen = single_votes.predict(cluster(3, 300, 2))
    assert "all doubt counts as a lack of data" in single_votes.notes[0]
    assert np.mean(unseen.action == "data") > 0.9
    assert np.mean(seen.action == "data") == pytest.approx(0.1, abs=0.05)
    assert not unseen.aleatoric.any()
    careful = single_votes.calibrate(max_review=0.5).predict(seen.items)
    assert set(careful.action) == {"trust", "data"}
    with pytest.warns(cj.CredalWarning, match="fitted on single votes"):
        single_votes.select(seen.items, "review", 5)


def test_novelty_is_a_percentile_and_similar_names_training_items(single_votes, tmp_path):
    single_votes.save(tmp_path / "model")
    model = cj.load(tmp_path / "model")
    seen = list(model.predict(np.concatenate([cluster(k, 200, 2) for k in range(3)])))
    novelty = [row.novelty for row in seen]
    assert np.quantile(novelty, [0.1, 0.5, 0.9]) == pytest.approx([0.1, 0.5, 0.9], abs=0.07)
    assert np.median([row.novelty for row in model.predict(cluster(3, 20, 2))]) > 0.95
    assert np.mean([name[0] == "0" for row in seen[:200] for name in row.similar]) > 0.95
    (trained,) = model.predict(cluster(1, 400, 1)[7:8])
    assert (trained.similar[0], len(set(trained.similar))) == ("1-7", 3)


def test_labels_keep_their_type_and_probabilities_the_order_of_the_classes(single_votes):
    predictions = single_votes.predict(CENTRES[[2, 0, 1]])
    assert predictions.labels.tolist() == [20, 0, 10]
    assert predictions[0].label == "20"
    assert predictions.probabilities.argmax(-1).tolist() == [2, 0, 1]


def test_the_data_queue_favours_an_unseen_class_and_stays_varied(single_votes):
    between = cluster(3, 100, 3) - CENTRES[3] + CENTRES[:3].mean(0)
    pool = np.concatenate([*(cluster(k, 900, 3) for k in range(3)), between])
    unseen = single_votes.select(pool, "data", 20).positions >= 2700
    assert 3 <= unseen.sum() < 15  # A random batch has 0.7 of them.


def test_an_id_that_holds_its_text_is_not_stored():
    texts = {"test-7": "test", "SOUP": "soup", "Cold so": "Cold soup", "x" * 300: "Hot soup"}
    table = cj.read_votes([{"id": name, "text": text} for name, text in texts.items()])
    first, *others = stored_ids(table, np.arange(4))
    assert first == "test-7"
    assert all(int(name, 16) and len(name) < 40 for name in others)


def test_thresholds_and_bounds_can_be_set(default_model, paper_model):
    test = cj.read_votes(synthetic_rows(7, 0, 0, 1000))
    model = default_model.calibrate(unfamiliar_share=0.3, ambiguous_above=0.5, bound_coverage=0.6)
    usual, other = (m.predict(test) for m in (default_model, model))
    for fitted, share in ((default_model, 0.1), (model, 0.3)):
        unfamiliar = usual.epistemic > fitted._contents.policy.thresholds.epistemic
        assert unfamiliar.mean() == pytest.approx(share, rel=0.25, abs=0.06)
    assert (
        (other.action == "trust") == (~unfamiliar & (other.aleatoric <= 0.5) & (other.risk <= 0.2))
    ).all()
    assert np.isin(other.action[unfamiliar], ["data", "abstain"]).all()
    assert np.isin(other.action[other.aleatoric > 0.5], ["review", "abstain"]).all()
    assert (usual.epistemic == other.epistemic).all()
    for wide, narrow in zip(usual[:50], other[:50], strict=True):
        assert wide.upper["a"] - wide.lower["a"] >= narrow.upper["a"] - narrow.lower["a"]
    single = default_model.calibrate(synthetic_rows(8, 0, 100, 0, votes=1))
    assert single.predict(test.features[:1])[0].upper == pytest.approx(usual[0].upper, abs=1e-5)
    with pytest.raises(cj.CredalError, match="--bound_coverage has a meaning only"):
        paper_model.calibrate(bound_coverage=0.8)
    assert paper_model.predict(test.features[:1])[0].novelty is None


def test_small_data_calibrates_a_rare_class_on_its_cross_fitted_rows():
    rows = synthetic_rows(train=500, validation=120, test=0)
    model = cj.fit(rows, max_review=0.5, **SMALL)
    assert (model.promises[0].rows, model.promises[0].approximate) == (120, False)
    with pytest.warns(cj.CredalWarning, match="500 cross-fitted training rows.*approximate"):
        wary = model.calibrate(critical="m", max_missed=0.05, max_review=1)
    (promise,) = wary.promises
    assert (promise.met, promise.rows > 150) == (True, True)
    assert "approximate" in str(promise)
    fresh = wary.evaluate(synthetic_rows(7, 0, 0, 2000), resamples=0)
    assert fresh["critical_missed_and_trusted"].value <= 0.05


def test_a_model_of_single_votes_is_evaluated_and_reported(single_votes, tmp_path):
    rows = [{"features": x, "label": 10 * k} for k in range(3) for x in cluster(k, 40, 4)]
    result = single_votes.evaluate(rows, resamples=5)
    assert result["accuracy"].value > 0.9
    assert result["rho_epistemic_aleatoric"].value is result["bound_coverage"].value is None
    cj.write_report(result, tmp_path / "page.html")
    assert "Too few items have two votes" in (tmp_path / "page.html").read_text("utf-8")
