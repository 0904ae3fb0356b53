"""Model-labelled rows: counting with them, training on them, and judging them. All synthetic."""

import numpy as np
import pytest
from scipy.special import expit

import credal_jax as cj
from credal_jax.cli.main import main
from credal_jax.training.machine_targets import MachineTargets
from tests.support import SMALL, write_lines


def pile(size, labelled, seed=0, votes=1):
    """People say "yes" of half of the items. The machine says it of three quarters."""
    generator = np.random.default_rng(seed)
    x = generator.normal(size=(size, 16))
    score = x.sum(-1) / 4
    said = np.where(generator.random((size, votes)) < expit(6 * score)[:, None], "yes", "no")
    return [
        {"id": f"{seed}-{i}", "features": x[i].tolist(), "llm": "yes" if score[i] > -0.67 else "no"}
        | {"label": said[i].tolist() if i < labelled else None, "week": f"w{i % 2}"}
        | {"llm_sign": "up" if x[i, 0] > 0 else "down"}
        for i in range(size)
    ]


def test_a_few_human_labels_correct_the_machines_count():
    rows = pile(4000, 300)
    found = cj.class_shares(rows, predicted="llm", by="week")
    naive = np.mean([row["llm"] == "yes" for row in rows])
    assert found["yes"].low < 0.5 < found["yes"].high < 0.6 < naive
    assert found["yes"].value + found["no"].value == pytest.approx(1)
    share = found.classes["yes"]
    assert (share.naive, share.figure.n) == (pytest.approx(naive), 300)
    assert 340 < share.worth < 500
    # Half the width takes four times the labels.
    assert share.more_labels((share.figure.high - share.figure.low) / 2) == pytest.approx(900, 0.05)
    assert [part["yes"].n for part in found.slices.values()] == [150, 150]


def test_the_sample_may_be_a_file_of_its_own(tmp_path, capsys):
    rows = pile(1000, 200)
    parts = {"pile": ("id", "features", "llm", "week"), "sample": ("id", "features", "label")}
    files = [
        str(write_lines(tmp_path / f"{name}.jsonl", [{k: x[k] for k in keys} for x in own]))
        for (name, keys), own in zip(parts.items(), (rows, rows[:200]), strict=True)
    ]
    assert main(["shares", *files, "--predicted=llm"]) == 0
    assert str(cj.class_shares(rows, predicted="llm")["yes"]) in capsys.readouterr().out


def test_probabilities_may_be_a_mapping_or_a_column_for_each_class():
    rows = pile(600, 200)
    for row in rows:
        p = float(expit(sum(row["features"])))
        row |= {"p": {"yes": p, "no": 1 - p}, "p_yes": p, "p_no": 1 - p}
    first, second = (cj.class_shares(rows, predicted=x, label="label") for x in ("p", "p_*"))
    assert first["yes"][:3] == pytest.approx(second["yes"][:3])
    assert first.classes["yes"].worth > 300
    with pytest.raises(cj.CredalError, match="does not say of which class"):
        cj.class_shares(rows, predicted="p_yes")


def test_with_no_human_labels_there_is_no_interval():
    found = cj.class_shares(
        [{"text": f"t{i}", "llm": "ab"[i % 4 > 0]} for i in range(40)], predicted="llm"
    )
    assert found["a"][:3] == (0.25, None, None)
    assert "no human labels" in str(found)


@pytest.fixture(scope="module")
def trained():
    return cj.fit(pile(1500, 120), machine_label="llm,sign=llm_sign", **SMALL)


def test_machine_labels_train_and_only_people_calibrate(trained):
    test = pile(1500, 1500, seed=1)
    truth, rows = np.array([row["label"][0] for row in test]), trained.predict(test)
    accuracy = np.mean(rows.labels == truth)
    assert accuracy > np.mean([row["llm"] for row in test] == truth) + 0.05
    assert np.mean(rows.labels == "yes") == pytest.approx(0.5, abs=0.08)
    assert len(trained._contents.calibration.scores.epistemic) == 120
    # A person and the machine who disagree are no ambiguity.
    assert not rows.aleatoric.any()
    signs = [row.concepts["sign"].label == x["llm_sign"] for row, x in zip(rows, test, strict=True)]
    assert np.mean(signs) > 0.9


def test_rows_whose_votes_trained_the_model_are_no_sample(trained):
    with pytest.warns(cj.CredalWarning, match="120 rows trained the model"):
        found = cj.class_shares(pile(1500, 320), trained)
    assert (found.rows, found["yes"].n) == (1380, 200)
    assert found["yes"].low < 0.5 < found["yes"].high
    assert found.concepts["sign"]["up"].figure.low is None
    assert trained.select(pile(1500, 120), "data", 5).positions.min() >= 120


def test_a_persons_vote_overrides_the_machine_whose_answers_become_what_people_said():
    votes = np.float32([[[1, 0]], [[0, 1]], [[0, 1]], [[0, 0]], [[0, 0]]])
    machine = np.float32([[[0, 1]], [[0, 1]], [[0, 1]], [[0, 1]], [[1, 0]]])
    targets = MachineTargets(votes, machine, 0.1).for_fit_on(np.arange(5))[:, 0]
    assert targets == pytest.approx(np.array([[1, 0], [0, 1], [0, 1], [0.02, 0.08], [0.1, 0]]))


def test_a_useless_machine_gets_little_weight():
    rows = pile(1500, 300)
    x, said = np.float32([row["features"] for row in rows]), [row["label"] for row in rows]
    votes = np.float32([[[y == ["no"], y == ["yes"]]] for y in said])
    everything, mask = np.arange(1500), np.ones((1, 2), bool)
    weights = [
        MachineTargets(votes, np.eye(2, dtype=np.float32)[1 * answers, None])
        .with_best_weight(x, everything, everything[:300], mask)
        .weight
        for answers in (x.sum(-1) > 0, x[:, 0] * x[:, 1] > 0)
    ]
    assert weights[0] >= 0.3 > 0.03 >= weights[1]


def test_machine_labels_alone_or_of_other_classes_are_refused():
    with pytest.raises(cj.CredalError, match="label a random sample"):
        cj.fit(pile(200, 5), machine_label="llm")
    with pytest.raises(cj.CredalError, match=r"The machine says .*'up'"):
        cj.fit(pile(200, 100), machine_label="llm_sign")
    with pytest.raises(cj.CredalError, match="no column 'llm'"):
        cj.fit(cj.read_votes(pile(200, 100)), machine_label="llm")


def test_the_audit_sets_the_machine_beside_a_held_out_annotator():
    rows = pile(400, 400, votes=3)
    (found,) = cj.audit(rows, machine_label="llm").machine.values()
    pairs = [(x["llm"], *np.roll(x["label"], k)) for x in rows for k in range(3)]
    machine, held_out, other, _ = np.array(pairs).T
    assert found.agreement.value == pytest.approx(np.mean(machine == held_out))
    assert found.among_people.value == pytest.approx(np.mean(other == held_out))
    assert found.verdict == "worse than a person"
    assert found.leaning["yes"].low > 0.15
    assert "says 'yes' more often" in str(found)
