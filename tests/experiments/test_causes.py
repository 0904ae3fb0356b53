import numpy as np
import pytest

import credal_jax as cj
from experiments.causes import actions, labelling, tasks
from tests.support import SMALL, needs_data, run_launcher, synthetic_rows


def test_no_unseen_intent_and_no_scored_text_is_fitted_on():
    needs_data("banking77", "train.csv")
    task = tasks.unseen_intents("validation", 0)
    intents = np.array(task.scored.slots[0].classes)[task.scored.votes[:, 0].argmax(-1)]
    unseen = set(intents[task.kinds == "unseen"])
    assert (len(unseen), len(task.fitted.slots[0].classes)) == (19, 58)
    assert unseen.isdisjoint(task.fitted.slots[0].classes)
    assert set(task.scored.splits) == {"train"}  # Developing reads no test row.
    assert set(task.scored.texts).isdisjoint(task.fitted.texts)

    messages = tasks.two_requests("test", 0)
    assert unseen.isdisjoint(messages.fitted.slots[0].classes)
    voted = (messages.scored.votes[:, 0] > 0).sum(-1)
    assert (voted[messages.kinds != "ambiguous"] == 1).all()
    assert np.mean(voted[messages.kinds == "ambiguous"] == 2) == pytest.approx(15 / 16, abs=0.05)


def test_politeness_has_five_votes_and_three_splits():
    needs_data("politeness", "wikipedia.csv")
    table = cj.load_benchmark("politeness")
    assert (len(table), table.slots[0].classes) == (4273, tuple("12345"))
    assert np.median(table.votes.sum(-1)) == 5
    assert len(table.split("test")) == pytest.approx(0.15 * 4273, rel=0.15)


def test_the_rivals_are_measured_beside_the_default(table, tmp_path):
    rows = synthetic_rows(3, 0, 0, 200)
    far = [row | {"features": np.add(row["features"], 4).tolist()} for row in rows[100:]]
    task = tasks.Task(
        table, cj.read_votes(rows[:100] + far), np.repeat(["familiar", "unseen"], 100)
    )
    found = actions.measure(task, 0, tmp_path, SMALL)
    assert len(found) == 7
    for name in ("default", "Mahalanobis"):
        assert found[name]["auroc_familiar"] > 0.9
    assert found["default"]["familiar_unfamiliar"] < 0.2


def test_policies_start_alike_and_then_differ():
    table, rows = cj.read_votes(synthetic_rows(0, 1400, 0, 0)), np.arange(1400)
    pool = labelling.Pool(table, rows[:500], rows[500:1100], rows[1100:], rows >= 0)
    first, second = zip(*labelling.curves(pool, 0, 1, SMALL).values(), strict=True)
    assert (len(set(first)), len(set(second)) > 1) == (1, True)
    assert labelling.labels_to_match([0.5, 0.6, 0.8], 0.65) == pytest.approx(325)
    assert labelling.labels_to_match([0.5, 0.6], 0.65) is None


def test_the_launcher_finds_the_bounds_near_their_coverage(tmp_path):
    flags = "--part=bounds", "--data=hidden_noise", "--seeds=1", f"--runs={tmp_path}"
    result, _ = run_launcher("causes", tmp_path, *flags, "--set=hidden=16", "--set=epochs=4")
    assert result["data"]["hidden_noise"]["coverage"]["value"] == pytest.approx(0.9, abs=0.06)
