import csv
import json
from xml.etree import ElementTree

import numpy as np
import pytest

import credal_jax as cj
from credal_jax.cli.main import main
from credal_jax.data.given import as_table
from credal_jax.data.queue_files import write_queue
from credal_jax.data.table import Slot
from credal_jax.training.splits import make_splits
from tests.support import SMALL, counts, synthetic_rows, write_lines


@pytest.fixture(scope="module")
def pool():
    return [{"id": row["id"], "features": row["features"]} for row in synthetic_rows(5, 400, 0, 0)]


def test_each_queue_goes_by_its_own_score(model, pool):
    scores, by_variance = model.predict(pool), model.config.preset == "default"
    teaching = -np.diff(np.sort(scores.probabilities))[:, -1] if by_variance else scores.epistemic
    for purpose, score in (("data", teaching), ("review", scores.aleatoric)):
        queue = model.select(pool, purpose, 40)
        assert [row["id"] for row in queue] == [pool[i]["id"] for i in queue.positions]
        assert np.median(score[queue.positions]) > np.quantile(score, 0.7)
        assert (np.diff(score[queue.positions]) <= 1e-6).all() != (
            purpose == "data" and by_variance
        )
        for row, position in zip(queue, queue.positions.tolist(), strict=True):
            (first, second), own = row["doubt_between"], scores[position]
            assert first == own.concepts[row["doubt_about"]].label != second
            assert ("cannot rule out" in row["reason"]) == (len(own.label_set) > 1)
            assert f"in doubt is {row['doubt_about']}: {first} or {second}." in row["reason"]


def test_what_is_passed_over(default_model, table, pool):
    copies = [{"features": np.add(row["features"], 1e-3).tolist()} for row in pool[:5]]
    labelled = [row | {"label": "z"} for row in pool[5:10]]
    with pytest.warns(cj.CredalWarning, match="Only 5 of 15.* 5 are near-duplicates"):
        queue = default_model.select(pool[:5] + labelled + copies, "data", 15)
    assert sorted(queue.positions % 10) == [0, 1, 2, 3, 4]
    reviewed = default_model.select(table, "review", 200)
    assert {table.splits[i] for i in reviewed.positions} == {"train"}
    with pytest.raises(cj.CredalError, match="nothing to choose from"):
        default_model.select(table, "data", 5)
    with pytest.raises(cj.CredalError, match="--for must be one of data, review, relabel"):
        default_model.select(pool, "label", 5)


def test_a_labelled_queue_only_trains(default_model, table, pool, tmp_path):
    model, queue = tmp_path / "model", tmp_path / "queue.csv"
    default_model.save(model)
    write_lines(tmp_path / "pool.jsonl", pool)
    flags = ["--for=data", "--count=30", f"--out={queue}"]
    assert main(["select", str(model), str(tmp_path / "pool.jsonl"), *flags]) == 0
    again = ["select", str(model), str(tmp_path / "pool.jsonl"), *flags]
    assert (main(again), main([*again, "--overwrite"])) == (2, 0)  # It may have been filled in.
    with queue.open(encoding="utf-8-sig") as file:
        rows = [row | {"label": "az"[int(row["rank"]) % 2]} for row in csv.DictReader(file)]
    with queue.open("w") as file:
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    again = cj.fit([table, queue], **SMALL)._contents
    assert len(again.trained_on) == 630
    assert (again.calibrated_on == default_model._contents.calibrated_on).all()
    with pytest.raises(cj.CredalError, match="would bias calibration"):
        default_model.calibrate(queue)
    with pytest.raises(cj.CredalError, match="Give the earlier data too"):
        cj.fit(queue)


@pytest.mark.parametrize(("rows", "validation"), [(300, 0), (300, 150), (4000, 0), (4000, 600)])
def test_no_plan_holds_a_queued_row_out(rows, validation):
    groups, places = [str(i // 2) for i in range(rows)], np.arange(rows)
    queued = places % 10 == 0
    plan = make_splits(groups, places < validation, queued)
    held_out = np.r_[plan.tuning, plan.calibration]
    assert not queued[held_out].any()
    assert not (held_out[held_out >= validation] % 10 == 1).any()
    assert np.isin(places[queued], plan.train).all()
    assert plan.folds is None or len(plan.folds) == len(plan.train)


SLOTS = [Slot("label", ("<low>", "high")), Slot("food", ("bad", "good"))]
QUEUED = [
    {"id": name, "text": text, "reason": "Why.", "predicted": "high", "doubt_about": "food"}
    | {"split": "train", "queued_for": "data"}
    for name, text in (("1", "=1+1"), ("2", "Second"), ("3", "Third"))
]


@pytest.fixture
def old(tmp_path):
    """Its columns and classes need flags, and its ids 1 and 2 are in the queue too."""
    (tmp_path / "old.csv").write_text("id,body,stars,food\n1,First,1,bad\n2,Second,5,good\n")
    options = {"text": "body", "label": "stars", "concepts": "food"}
    return lambda queue: cj.read_votes(
        [queue, tmp_path / "old.csv"], classes={"1": "<low>", "5": "high"}, **options
    )


def test_a_spreadsheet_comes_back_beside_data_with_other_columns(old, tmp_path):
    file = tmp_path / "queue.csv"
    write_queue(QUEUED, SLOTS, file)
    assert not old(file).annotated[2:].any()
    text = file.read_text("utf-8-sig")
    assert "1,'=1+1,,," in text
    file.write_text(text.replace("1+1,,", "1+1,high,bad").replace("Second,,", "Second,<low>,"))
    table = old(file)
    assert table.texts == ["First", "Second", "=1+1", "Third"]
    assert table.is_queued.tolist() == [False, True, True, True]
    assert counts(table) == [{"<low>": 1}, {"<low>": 1, "high": 1}, {"high": 1}, {}]
    assert counts(table, "food")[2] == {"bad": 1}


def test_label_studio_tasks_come_back(old, tmp_path):
    file = tmp_path / "queue.json"
    write_queue(QUEUED, SLOTS, file)
    view = ElementTree.fromstring(cj.Queue(QUEUED, np.arange(3), SLOTS).label_config())
    assert {text.get("value")[1:] for text in view.iter("Text")} <= QUEUED[0].keys()
    result = [
        {"from_name": question.get("name"), "value": {"choices": [question[0].get("value")]}}
        for question in view.iter("Choices")
    ]
    annotations = [{"completed_by": who, "result": result} for who in (7, 8)]
    tasks = json.loads(file.read_text())
    file.write_text(json.dumps([task | {"id": 90, "annotations": annotations} for task in tasks]))
    for table in (old(file), cj.read_votes(file)):
        assert (counts(table)[-1], counts(table, "food")[-1]) == ({"<low>": 2}, {"bad": 2})
        assert table.is_queued[-3:].all()


@pytest.mark.parametrize(
    ("old_file", "options", "columns", "slot", "expected"),
    [
        (
            "text,stars\nOld,1\nOther,5\n",
            {"label": "stars", "classes": {"1": "0", "5": "1"}},
            {"label": "1", "meta.stars": "5"},
            "label",
            {"0": 1, "1": 1},
        ),
        (
            "text,label\nOld,a|b\n",
            {"separator": "|"},
            {"label": "a;b"},
            "label",
            {"a": 2, "b": 2},
        ),
        (
            "text,Q4,food\nOld,sweet,bad\n",
            {"concepts": "taste=Q4,food"},
            {"concepts.taste": "sour", "concepts.food": "bad"},
            "taste",
            {"sour": 1, "sweet": 1},
        ),
        (
            'text,emotions\nOld,"joy,fear"\nOther,joy\n',
            {"multi_label": "emotions"},
            {"concepts.fear": "no", "concepts.joy": "yes"},
            "fear",
            {"no": 1, "yes": 1},
        ),
    ],
)
def test_the_old_datas_flags_leave_a_queue_alone(
    old_file, options, columns, slot, expected, tmp_path
):
    old, queue = tmp_path / "old.csv", tmp_path / "queue.csv"
    old.write_text(old_file)
    row = {"id": "17", "text": "Old", "split": "train", "queued_for": "review"} | columns
    queue.write_text(f"{','.join(row)}\n{','.join(row.values())}\n")
    together = cj.read_votes([old, queue], **options)
    for table in (together, as_table([cj.read_votes(old, **options), queue])):
        assert (counts(table, slot)[0], table.texts.count("Old")) == (expected, 1)


def test_a_tools_only_question_stays_a_concept_and_bare_tasks_are_refused(tmp_path):
    file = tmp_path / "queue.json"
    write_queue(QUEUED, SLOTS, file)
    with pytest.raises(cj.CredalError, match="no annotations"):
        cj.read_votes(file)
    answers = [{"result": [{"from_name": "food", "value": {"choices": ["bad"]}}]}]
    file.write_text(json.dumps([{"data": row, "annotations": answers} for row in QUEUED]))
    assert [slot.name for slot in cj.read_votes(file).slots] == ["food"]
