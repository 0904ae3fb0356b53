"""Error targets, drift and corrections, on fitted models."""

import dataclasses
import re

import numpy as np
import pytest
from scipy.special import softmax

import credal_jax as cj
from credal_jax.cli.main import main
from credal_jax.data.prediction_files import read_rows
from tests.support import synthetic_rows, write_lines


@pytest.fixture(scope="module")
def fresh():
    return cj.read_votes(synthetic_rows(7, 0, 0, 2000))


@pytest.mark.parametrize(
    ("need", "figure", "least", "most"),
    [
        ({"max_error": 0.06}, "trusted_error", 0, 0.06),
        ({"max_review": 0.2}, "trusted_share", 0.8, 0.9),
        ({"critical": "m", "max_missed": 0.06}, "critical_missed_and_trusted", 0, 0.06),
        ({"max_error": 0.1, "max_risk": 0.05}, "trusted_error", 0, 0.04),
    ],
)
def test_a_need_holds_on_new_rows(default_model, fresh, need, figure, least, most, tmp_path):
    model = default_model.calibrate(**need)
    result = model.evaluate(fresh, resamples=0)
    assert [promise.met for promise in model.promises] == [True]
    assert least <= result[figure].value <= most
    assert result["trusted_share"].value > 0.4
    assert model.predict([[30, 0, 0, 0, 0, 0, 9, 9]])[0].action != "trust"
    model.save(tmp_path / "model")
    loaded = cj.load(tmp_path / "model")
    assert loaded.promises == model.promises
    assert (loaded.predict(fresh).action == result._details.action).all()


def test_newer_rows_can_meet_a_need_that_the_stored_ones_cannot(default_model, fresh):
    with pytest.warns(cj.CredalWarning, match=r"cannot be met.*about \d+ more labelled"):
        strict = default_model.calibrate(max_error=0.01)
    assert "trust" not in strict.predict(fresh).action
    assert "trust" in strict.calibrate(fresh).predict(fresh).action
    unsplit = [row | {"split": None} for row in synthetic_rows(8, 40, 0, 0)]
    both = default_model.calibrate(unsplit + synthetic_rows(9, 9, 30, 9), max_review=0.5)
    assert both.promises[0].rows == 70
    with pytest.raises(cj.CredalError, match="--critical"):
        default_model.calibrate(max_missed=0.1)
    with pytest.raises(cj.CredalError, match="cannot change 'epochs'"):
        default_model.calibrate(epochs=3)


def test_the_report_says_when_a_need_did_not_hold(default_model, fresh, tmp_path):
    model = default_model.calibrate(max_error=0.06)
    spoilt = dataclasses.replace(fresh, features=fresh.features[::-1] * 3).take(np.arange(200))
    with pytest.warns(cj.CredalWarning, match="drifted"):
        cj.write_report(model.evaluate(spoilt, resamples=0), tmp_path / "page.html")
    notes = re.findall('class="note">(.*?)</p>', (tmp_path / "page.html").read_text("utf-8"))
    assert ("is broken" in notes[0], "drifted" in notes[1]) == (True, True)


def test_the_commands(default_model, tmp_path, capsys):
    model, careful, out = (str(tmp_path / name) for name in ("model", "careful", "out.jsonl"))
    default_model.save(model)
    newer = str(write_lines(tmp_path / "newer.jsonl", synthetic_rows(9, 0, 300, 0)))
    assert main(["calibrate", model, f"--out={careful}"]) == 2
    assert main(["calibrate", model, newer, "--max_review=0.3", f"--out={careful}"]) == 0
    assert "held back: met with 95% confidence (76 held back among 300" in capsys.readouterr().err
    assert main(["predict", careful, newer, "--set=tone=calm", f"--out={out}"]) == 0
    assert {row["concepts"]["tone"]["label"] for row in read_rows(out)} == {"calm"}
    assert main(["predict", careful, newer, "--set=tone", f"--out={out}"]) == 2


def test_predict_warns_of_drift(default_model, fresh):
    default_model.predict(fresh.features[:200])
    with pytest.warns(cj.CredalWarning, match="drifted.*are unfamiliar"):
        default_model.predict(fresh.features[:200] * [1, 1, 1, 1, 1, 6, 6, 6])


def test_a_correction_moves_the_label_by_the_task_layer(paper_model, fresh):
    before = paper_model.predict(fresh.features[:20])
    after = before.correct(tone="ANGRY")
    task = paper_model.params["mean"]["params"]["task"]
    for old, new in zip(before, after, strict=True):
        tone, topic = new.concepts["tone"], new.concepts["topic"]
        assert tone.probabilities == tone.lower == tone.upper == {"angry": 1, "calm": 0}
        assert (tone.corrected, topic.corrected, new.ask_about) == (True, False, "topic")
        assert topic.probabilities == old.concepts["topic"].probabilities
        logits = task["kernel"][0, 0] + list(topic.probabilities.values()) @ task["kernel"][1]
        expected = softmax(logits + task["bias"])
        assert list(new.probabilities.values()) == pytest.approx(expected, abs=1e-5)
    for row in after.correct(topic="food"):
        assert row.lower == pytest.approx(row.upper, abs=1e-5)
        assert row.ask_about is None


def test_contribution_and_influence_agree_with_trying_each_correction(model, fresh):
    before = model.predict(fresh.features[:20])
    tried = [before.correct(topic=name) for name in model.slots[2].classes]
    for i, row in enumerate(before):
        p, *others = (np.array(list(x[i].probabilities.values())) for x in (before, *tried))
        centred = np.log([p, *others]) - np.log([p, *others]).mean(-1, keepdims=True)
        own = centred[0, p.argmax()] - centred[1:, p.argmax()].mean()
        topic = row.concepts["topic"]
        assert topic.contribution == pytest.approx(own, abs=1e-4)
        moved = np.abs(np.array(others) - p).sum(-1) / 2
        assert topic.influence == pytest.approx(moved @ [*topic.probabilities.values()], abs=0.02)
        assert row.ask_about == max(row.concepts, key=lambda name: row.concepts[name].influence)
    assert (tried[0].risk != before.risk).all()


def test_corrections_from_a_file(default_model, tmp_path):
    rows = synthetic_rows(3, 3, 0, 0)
    before, file = default_model.predict(rows), tmp_path / "fixes.csv"
    file.write_text("id,Tone,topic,comment\nr3-2,calm,,why\nr3-0,,none,\n")
    expected = before.correct(tone=[None, None, "calm"], topic=["none", None, None])
    with pytest.warns(cj.CredalWarning, match="'comment' were not used"):
        assert list(before.correct(file)) == list(expected)
    assert expected[1] == before[1]
    nested = write_lines(tmp_path / "fixes.jsonl", [{"id": "r3-2", "concepts": {"tone": "calm"}}])
    assert before.correct(nested)[2] == expected[2]
    for text, cause in {
        "id,tone\nr9,calm\n": "row 1: no item has the id 'r9'",
        "id,tone\nr3-0,glad\n": "tone has no class 'glad'",
        "id,mood\nr3-0,calm\n": "no column for a concept",
    }.items():
        file.write_text(text)
        with pytest.raises(cj.CredalError, match=cause):
            before.correct(file)
    with pytest.raises(cj.CredalError, match="no concept 'label'"):
        before.correct(label="z")
    with pytest.raises(cj.CredalError, match="1 corrections for 3 items"):
        before.correct(tone=["calm"])
    assert len(default_model.predict([]).correct(tone="calm")) == 0


def test_copies_of_calibration_rows_add_no_evidence(default_model, fresh, tmp_path):
    copies = fresh.take(np.arange(120) // 10)
    with pytest.warns(cj.CredalWarning, match=r"cannot be met.* among \d+ trusted"):
        model = default_model.calibrate(copies, max_error=0.05)
    model.save(tmp_path / "model")
    with pytest.warns(cj.CredalWarning, match="cannot be met"):
        again = cj.load(tmp_path / "model").calibrate(max_error=0.05)
    assert again.promises == model.promises
    with pytest.warns(cj.CredalWarning, match="needs 19 calibration rows, and there are 12\\."):
        default_model.calibrate(copies, coverage=0.95)
