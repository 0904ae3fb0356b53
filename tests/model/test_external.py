"""The `external` preset, around a classifier whose true quality is known."""

import csv
import json

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import SGDClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_predict

import credal_jax as cj
from credal_jax.cli.main import main
from credal_jax.data.predicted import as_logits, logits_to_score, read_predicted
from credal_jax.presets import External
from tests.support import SMALL

CLASSES = ["a", "m", "z"]


def made_up(count=1500, votes=5, seed=0):
    """The user's model knows the truth, and is three times too sure of it."""
    generator = np.random.default_rng(seed)
    x = generator.normal(size=(count, 8))
    truth, stated = softmax(2 * x[:, :3], -1), softmax(6 * x[:, :3], -1)
    splits = np.repeat(["train", "validation", "test"], count // 3)
    rows = [
        {
            "id": f"r{i}",
            "split": str(splits[i]),
            "features": x[i].tolist(),
            "label": generator.choice(CLASSES, votes, p=truth[i]).tolist(),
            "predicted": dict(zip(CLASSES, stated[i].tolist(), strict=True)),
        }
        for i in range(count)
    ]
    return rows, truth, stated


def without(field, rows):
    return [{name: x for name, x in row.items() if name != field} for row in rows]


def started(rows, **columns):
    """Everything before the fit itself."""
    table, config = External.learnable(cj.read_votes(rows, **columns)), cj.Config.of("external")
    preset = External.of(config, table)
    return preset.encode(config, (), table, preset.split(table))


ROWS, TRUTH, STATED = made_up()
TEST = slice(1000, None)


@pytest.fixture(scope="module")
def external():
    """Its training rows have no predictions at all."""
    return cj.fit(without("predicted", ROWS[:500]) + ROWS[500:], "external", **SMALL)


def test_the_label_stays_and_the_rest_is_calibrated(external, tmp_path):
    rows = external.predict(ROWS[TEST])
    assert rows.labels.tolist() == [CLASSES[k] for k in STATED[TEST].argmax(-1)]
    assert np.abs(rows.probabilities - TRUTH[TEST]).max() < 0.06
    result = external.evaluate(ROWS, resamples=0)
    assert rows.risk.mean() == pytest.approx(1 - result["accuracy"].value, abs=0.04)
    assert result["label_set_coverage"].value > 0.85
    assert result["rho_aleatoric_entropy"].value > 0.3
    lower, upper = (
        np.array([list(row[end].values()) for row in rows]) for end in ("lower", "upper")
    )
    assert np.mean((lower <= TRUTH[TEST]) & (upper >= TRUTH[TEST])) > 0.85
    far = [row | {"features": (np.array(row["features"]) + 6).tolist()} for row in ROWS[TEST]]
    with pytest.warns(cj.CredalWarning, match="drifted"):
        unfamiliar = external.predict(far)
    assert np.isin(unfamiliar.action, ["data", "abstain"]).mean() > 0.9
    assert unfamiliar.labels.tolist() == rows.labels.tolist()
    assert external.routing.depends_on("aleatoric") == {"entropy", "votes"}
    external.save(tmp_path / "model")
    assert list(cj.load(tmp_path / "model").predict(ROWS[TEST])) == list(rows)
    assert len(external.select(without("label", ROWS[TEST]), "data", 5)) == 5
    assert len(external.predict([])) == 0


def test_a_tie_keeps_the_class_that_comes_first(external):
    ties = [{"z": 0.5, "a": 0.5}, {"a": 0.5, "z": 0.5}, {"a": 0.5 - 1e-12, "m": 0.5 + 1e-12}]
    rows = external.predict([{"features": [0.0] * 8, "predicted": tie} for tie in ties])
    assert rows.labels.tolist() == ["z", "a", "m"]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"predicted": {"a": 0.5, "new": 0.5}}, "has the class 'new'"),
        ({"predicted": [0.5, 0.5]}, "has 2 numbers"),
        ({"predicted": {"a": 2.0, "m": -1.0, "z": 0.0}}, "fitted on probabilities"),
        ({"predicted": {"a": float("nan"), "m": 1}}, "no probability"),
        ({"predicted": 0.3}, "names no class"),
        ({"predicted": "new"}, "has the class 'new'"),
        ({}, "needs your model's probabilities"),
    ],
)
def test_a_faulty_row_is_named(external, row, message):
    with pytest.raises(cj.CredalError, match=message):
        external.predict([{"features": [0.0] * 8} | row])


def test_with_probabilities_alone_it_says_what_is_missing(tmp_path, capsys):
    file, model, out = tmp_path / "votes.csv", str(tmp_path / "model"), tmp_path / "rows.jsonl"
    with file.open("w", newline="") as opened:
        writer = csv.writer(opened)
        writer.writerow(["id", "split", "label", "p_z", "p_a", "p_m"])
        for row, p in zip(ROWS, STATED, strict=True):
            writer.writerow([row["id"], row["split"], ";".join(row["label"]), *p[[2, 0, 1]]])
    assert main(["fit", str(file), "--preset=external", "--predicted=p_*", f"--out={model}"]) == 0
    assert "`novelty` and `similar` are missing" in capsys.readouterr().err
    assert main(["predict", model, str(file), f"--out={out}"]) == 0
    rows = list(map(json.loads, out.read_text().splitlines()))
    assert [row["label"] for row in rows] == [CLASSES[k] for k in STATED.argmax(-1)]
    assert {(row["novelty"], row["similar"]) for row in rows} == {(None, None)}
    assert {row["action"] for row in rows} >= {"trust", "review"}
    assert roc_auc_score(TRUTH.max(-1) < 0.7, [row["aleatoric"] for row in rows]) > 0.95
    assert cj.load(model).predict(STATED[:3]).labels.tolist() == [r["label"] for r in rows[:3]]
    assert main(["evaluate", model, str(file), f"--report={tmp_path / 'page.html'}"]) == 0
    assert "warning" not in capsys.readouterr().err
    queue = ["select", model, str(file), "--count=3", f"--out={tmp_path / 'queue.csv'}"]
    assert main([*queue, "--for=review"]) == 0
    for refused in (["export", model], ["fit", str(file), "--predicted=p_*"]):
        assert main([*refused, f"--out={tmp_path / 'other'}"]) == 2
        assert "external" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        (lambda a, m, z: {"predicted": [a, m, z]}, {}),
        (lambda a, m, z: {"predicted": np.array([a, m, z])}, {}),
        (lambda a, m, z: {"predicted": json.dumps({"Z": z, "A": a, "M": m})}, {}),
        (lambda a, m, z: {"predicted": {"a": 100 * a, "m": 100 * m, "z": 100 * z}}, {}),
        (lambda a, m, z: {"predicted": {"a": a, "z": z}}, {}),
        (lambda a, m, z: {"predicted_z": f"{z:.9%}", "predicted_a": a, "predicted_m": m}, {}),
        (lambda a, m, z: {"x": z, "y": a, "w": m}, {"predicted": "z=x,a=y,m=w"}),
        (lambda a, m, z: {"out": {"a": a, "m": m, "z": z}}, {"predicted": "out"}),
        (
            lambda a, m, z: {
                "predicted": [
                    {"label": k, "score": p} for k, p in zip("zma", (z, m, a), strict=True)
                ]
            },
            {},
        ),
        (
            lambda a, m, z: {"predicted": {"LABEL_0": a, "LABEL_1": m, "z": z}},
            {"classes": {"a": "a", "m": "m", "z": "z", "LABEL_0": "a", "LABEL_1": "m"}},
        ),
        (lambda a, m, z: {"predicted": (np.log([a, m, z]) + 3).tolist()}, {}),
    ],
)
def test_each_way_of_writing_predictions_gives_the_same_logits(columns, options):
    rows = without("predicted", ROWS[:30])
    rows = [row | columns(*p) for row, p in zip(rows, TRUTH.tolist(), strict=False)]
    table = cj.read_votes(rows, **options)
    given = read_predicted(table, table.slots[0])
    assert [slot.name for slot in table.slots] == ["label"]
    assert np.exp(as_logits(given, given.are_logits)) == pytest.approx(TRUTH[:30], abs=2e-4)


def test_with_probabilities_alone_an_unused_id_is_named():
    rows = [
        {"case_id": row["id"], "note": "", "label": vote, "predicted": row["predicted"]}
        for row in ROWS[:40]
        for vote in row["label"]
    ]
    with pytest.warns(cj.CredalWarning, match="--id=case_id") as caught:
        cj.read_votes(rows)
    assert caught[0].filename == __file__  # The user's line, however deep the warning arose.


def test_one_number_is_the_probability_of_the_positive_class():
    table = cj.read_votes({"predicted": [0.2, 0.9], "label": [False, True]})
    assert np.exp(logits_to_score(table, table.slots[0], False)).round(6)[:, 1] == pytest.approx(
        [0.2, 0.9]
    )
    with pytest.raises(cj.CredalError, match="fitted on logits"):
        logits_to_score(cj.read_votes([{"predicted": [0.2, 0.8]}]), table.slots[0], True)


def test_logits_another_order_and_unknown_classes_are_named():
    def rewritten(cell):
        return [row | {"predicted": cell(p)} for row, p in zip(ROWS, STATED, strict=True)]

    with pytest.warns(cj.CredalWarning, match="read as logits"):
        assert started(rewritten(np.log)).preset.logits
    with pytest.raises(cj.CredalError, match=r"another order: 'a' is 'z', 'z' is 'a'"):
        started(rewritten(lambda p: p[::-1]))
    assert not started(rewritten(lambda p: p[::-1]), classes=CLASSES[::-1]).notes
    misspelt = rewritten(lambda p: dict(zip(["a", "m", "zed"], p, strict=True)))
    with pytest.raises(cj.CredalError, match="--classes=a,m,z,zed=z"):
        started(misspelt)
    assert not started(misspelt, classes={"a": "a", "m": "m", "z": "z", "zed": "z"}).notes
    with pytest.warns(cj.CredalWarning, match="'other', which no vote has"):
        found = started(rewritten(lambda p: dict(zip([*CLASSES, "other"], [*p, 0], strict=True))))
    assert found.preset.classes == (4,)
    with pytest.raises(cj.CredalError, match="no `predicted`: 'r700'"):
        started([*ROWS[:700], *without("predicted", ROWS[700:701])])


@pytest.mark.parametrize("votes", [1, 5])
def test_in_sample_predictions_are_refused_and_out_of_fold_ones_are_not(votes):
    rows = without("split", made_up(600, votes)[0])
    x = np.array([row["features"] for row in rows])
    y = [max(row["label"], key=row["label"].count) for row in rows]
    forest = RandomForestClassifier(30, random_state=0)

    def predicted(p, **more):
        return [
            row | {"predicted": p[i]} | {k: v[i] for k, v in more.items()}
            for i, row in enumerate(rows)
        ]

    underconfident = SGDClassifier("log_loss", alpha=0.2, random_state=0)
    for model in (forest, underconfident):
        found = started(predicted(cross_val_predict(model, x, y, method="predict_proba")))
        assert "not having been trained on those rows" in found.assumption
    with pytest.raises(cj.CredalError, match="The predictions look in-sample"):
        started(predicted(forest.fit(x, y).predict_proba(x)))
    partly = forest.fit(x[:400], y[:400]).predict_proba(x)
    assert not started(predicted(partly, split=["train"] * 400 + ["validation"] * 200)).assumption


def test_a_target_on_unsplit_rows_says_what_it_rests_on(external):
    assert "rests on" not in str(external.calibrate(max_error=0.2).promises[0])
    newer = without("split", made_up(600, seed=1)[0])
    assert "rests on your model not" in str(external.calibrate(newer, max_error=0.2).promises[0])
    perfect = [row | {"label": max(row["predicted"], key=row["predicted"].get)} for row in newer]
    with pytest.raises(cj.CredalError, match="look in-sample"):
        external.calibrate(perfect, max_error=0.2)
