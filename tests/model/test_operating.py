"""A team's weekly loop, on synthetic clusters whose classes and new topics are known."""

import csv
import json

import numpy as np
import pytest

import credal_jax as cj
from credal_jax.cli.main import main
from tests.support import SMALL, write_lines

KNOWN, NEW = range(12), (12, 13)
CENTRES = np.random.default_rng(0).normal(size=(14, 24))


def traffic(seed, counts, **fields):
    generator = np.random.default_rng(seed)
    classes = generator.permutation(np.repeat(list(counts), list(counts.values())))
    x = CENTRES[classes] + 0.7 * generator.normal(size=(len(classes), 24))
    return [
        {"id": f"{seed}-{i}", "features": row, "label": f"c{k}", **fields}
        for i, (row, k) in enumerate(zip(x.round(3).tolist(), classes, strict=True))
    ]


def unlabelled(rows):
    return [{"id": row["id"], "features": row["features"]} for row in rows]


OLD = traffic(1, dict.fromkeys(KNOWN, 28))
WEEK = traffic(2, dict.fromkeys(KNOWN, 40) | {12: 40, 13: 25})


@pytest.fixture(scope="module")
def old():
    return cj.fit(OLD, max_error=0.1, **SMALL)


def filled(path, fill):
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = [row | fill(row) for row in csv.DictReader(file)]
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, rows[0], delimiter=";")
        writer.writeheader()
        writer.writerows(rows)
    return rows


@pytest.mark.parametrize(
    "rows",
    [
        traffic(3, dict.fromkeys(KNOWN, 50)),
        traffic(4, {0: 300, 1: 100}),
        [
            row | {"id": f"{row['id']}-{i}"}
            for row in traffic(5, dict.fromkeys(KNOWN, 4))
            for i in range(20)
        ],
    ],
    ids=["the same mix", "another mix", "copies"],
)
def test_familiar_traffic_has_no_alarm_and_no_topic(old, rows):
    seen = old.monitor(unlabelled(rows))
    assert (seen.drifted, seen.topics, len(seen.tests)) == (False, [], 4)


def test_new_classes_raise_the_alarm_of_predict_too_and_become_topics(old):
    seen, truth = old.monitor(unlabelled(WEEK)), {row["id"]: row["label"] for row in WEEK}
    assert seen.drifted
    assert "Do not rely on the model's error target" in seen.verdict
    for topic, name, size in zip(seen.topics, ("c12", "c13"), (40, 25), strict=True):
        assert 0.8 * size <= sum(truth[item] == name for item in topic.ids) >= 0.9 * topic.size
    with pytest.warns(cj.CredalWarning, match="have drifted"):
        old.predict(unlabelled(WEEK))
    positions = old.monitor(np.array([row["features"] for row in WEEK])).topics[0].ids
    assert [WEEK[position]["id"] for position in positions] == seen.topics[0].ids


def test_a_shift_that_no_row_shows_is_seen_in_the_batch(old):
    x = np.array([row["features"] for row in traffic(6, dict.fromkeys(KNOWN, 50))])
    noise = x - CENTRES[np.argmin(((x[:, None] - CENTRES[:12]) ** 2).sum(-1), -1)]
    # Less noise hides the common step, so the rows lie as near their classes as before.
    moved = x - 0.15 * noise + 0.35 * np.sign(CENTRES[13])
    assert [test.name for test in old.monitor(moved).tests if test.alarm] == ["content shift"]


def test_few_rows_get_no_verdict(old):
    seen = old.monitor(unlabelled(WEEK[:20]))
    assert not seen.drifted
    assert seen.verdict.startswith("Too few rows")


@pytest.mark.filterwarnings("ignore:label has nearly empty classes")
def test_the_loop_of_monitor_label_update_and_compare(old, tmp_path, capsys):
    truth, folder = {row["id"]: row["label"] for row in WEEK}, tmp_path / "week"
    old.save(tmp_path / "old")
    data, week = write_lines(tmp_path / "old.jsonl", OLD), tmp_path / "week.jsonl"
    monitor = ["monitor", tmp_path / "old", write_lines(week, unlabelled(WEEK)), f"--out={folder}"]
    assert main([*map(str, monitor), "--sample=250"]) == 0
    assert json.loads((folder / "summary.json").read_text())["drifted"] is True
    assert main(list(map(str, monitor))) == 2  # The files may hold answers by now.

    names = {"topic-1": "c12", "topic-2": "c13"}
    filled(folder / "topics.csv", lambda row: {"label": names[row["topic"]]})
    first = cj.read_votes(folder / "items.csv").ids[0]
    items = filled(folder / "items.csv", lambda row: {"label": "c0" * (row["id"] == first)})
    answers = cj.read_votes(folder / "items.csv")
    given = np.array(answers.slots[0].classes)[answers.votes[:, 0].argmax(-1)]
    expected = ["c0" if x["id"] == first else names.get(x["topic"]) for x in items]
    assert np.where(answers.annotated[:, 0], given, None).tolist() == expected

    # The topics alone give no unbiased row of the new classes.
    with pytest.warns(
        cj.CredalWarning, match="No randomly drawn held-out row is of 'c12', 'c13'.*140"
    ):
        new = old.update([data, folder / "items.csv"])
    assert "label gains 'c12', 'c13'" in capsys.readouterr().err
    assert (new.config.max_error, new.config.hidden) == (0.1, SMALL["hidden"])
    later = traffic(7, dict.fromkeys([*KNOWN, *NEW], 30))
    with pytest.warns(cj.CredalWarning, match="have drifted"):
        rows = new.predict(later)
    assert set(rows.action[np.isin(rows.labels, ("c12", "c13"))]) == {"data"}

    filled(folder / "sample.csv", lambda row: {"label": truth[row["id"]]})
    assert (
        main(["update", *map(str, (tmp_path / "old", data, folder)), f"--out={tmp_path}/new"]) == 0
    )
    new = cj.load(tmp_path / "new")
    assert new.promises[0].met
    rows = new.predict(later)
    assert np.mean(rows.action[rows.labels == "c12"] == "trust") > 0.5

    result = cj.compare(old, new, OLD[:50] + later)
    labels = np.array([row["label"] for row in later])
    with pytest.warns(cj.CredalWarning, match="have drifted"):
        gain = np.mean(rows.labels == labels) - np.mean(old.predict(later).labels == labels)
    assert (result.rows, result.left_out) == (len(later), 50)
    assert result["accuracy"].value == pytest.approx(gain)
    assert result["accuracy"].low > 0
    assert result.classes["c12"]["accuracy"].value > 0.9
    assert result.verdict.startswith("The new model is better")
    assert cj.compare(new, old, later).verdict.startswith("The new model is worse")
    assert cj.compare(old, new, later[:6]).verdict.startswith("Too few rows")
    assert "equally well" in cj.compare(new, new, later).verdict
    arguments = tmp_path / "old", tmp_path / "new", write_lines(tmp_path / "later.jsonl", later)
    assert main(["compare", *map(str, arguments), f"--report={tmp_path}/both.html"]) == 0
    assert "The new model is better" in (tmp_path / "both.html").read_text()


def test_a_newer_random_sample_takes_the_place_of_an_earlier_one(old, capsys):
    first, second = (traffic(seed, dict.fromkeys(KNOWN, 10), split="validation") for seed in (8, 9))
    old.update(OLD + first)
    assert (
        "120 validation rows are too few to calibrate alone, which takes 200"
        in capsys.readouterr().err
    )
    new = old.update(OLD + first, max_error=1).update(OLD + first + second)
    assert "120 new validation rows calibrate" in capsys.readouterr().err
    trained, _, calibrated = new._contents.has_seen(cj.read_votes(first + second))
    assert (trained.tolist(), calibrated[120:].all()) == ([True] * 120 + [False] * 120, True)


def test_update_counts_the_old_rows_that_are_missing(old):
    with pytest.warns(cj.CredalWarning, match="36 of the 336 rows that trained"):
        old.update(OLD[36:])


def test_compare_refuses_rows_that_were_all_fitted_on(old):
    with pytest.raises(cj.CredalError, match="fitted on all 336"):
        cj.compare(old, old, OLD)


def test_overwriting_a_model_names_the_targets_that_are_lost(old, tmp_path, capsys):
    old.save(tmp_path / "model")
    data = write_lines(tmp_path / "old.jsonl", OLD)
    assert main(["fit", str(data), f"--out={tmp_path}/model", "--overwrite"]) == 0
    assert "had --max_error=0.1" in capsys.readouterr().err
