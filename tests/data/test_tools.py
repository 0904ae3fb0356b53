"""Made-up exports in the forms that each tool documents."""

import json
import re
import zipfile
from xml.etree import ElementTree

import pandas as pd
import pytest

import credal_jax as cj
from credal_jax.data.queue_files import label_config, write_queue
from credal_jax.data.table import Slot, regroup_classes
from tests.data.samples import lines, read
from tests.support import counts, write_lines


def annotation(who, cancelled=False, **questions):
    result = [
        {"from_name": name, "to_name": "text", "type": "choices", "value": {"choices": chosen}}
        for name, chosen in questions.items()
    ]
    return {"completed_by": who, "was_cancelled": cancelled, "result": result}


def test_label_studio(tmp_path):
    votes = [
        annotation(1, mood=["Good"]),
        annotation({"id": 2}, mood=["Bad"]),
        annotation(3, True, mood=["Bad"]),
    ]
    guess = [{"model_version": "1", "result": annotation(0, mood=["Bad"])["result"]}]
    tasks = [
        {
            "id": 1,
            "data": {"text": "x", "label": "imported"},
            "annotations": votes,
            "predictions": guess,
        },
        {"id": 2, "data": {"text": "y"}, "annotations": [], "predictions": guess, "drafts": votes},
    ]
    for name in ("monday.json", "friday.json"):
        (tmp_path / name).write_text(json.dumps(tasks))
    table = cj.read_votes(tmp_path)
    assert (table.texts, counts(table)) == (["x", "y"], [{"Good": 1, "Bad": 1}, {}])
    assert "left out 1 cancelled annotations" in str(table)


def test_label_studio_with_several_questions_and_choices():
    votes = [
        annotation(1, mood=["Good"], topics=["a", "b"]),
        annotation(2, mood=["Good"]),
        annotation(3, True),
    ]
    tasks = [{"id": 1, "data": {"text": "x"}, "annotations": votes}]
    with pytest.raises(cj.CredalError, match=r"unclear.*'mood'.*'topics'"):
        cj.read_votes(tasks)
    table = cj.read_votes(tasks, label="mood", multi_label="topics")
    assert (counts(table), counts(table, "a")) == ([{"Good": 2}], [{"yes": 1, "no": 1}])


def test_label_studio_nested_choices_are_paths():
    votes = [annotation(1, kind=[["food", "hot"]]), annotation(2, kind=[["food"]])]
    table = cj.read_votes([{"id": 1, "data": {"text": "x"}, "annotations": votes}])
    assert counts(table) == [{"food/hot": 1, "food": 1}]


@pytest.mark.parametrize("form", ["json", "csv"])
def test_label_studio_flat_exports(form, tmp_path):
    stored = json.dumps if form == "csv" else lambda value: value
    rows = [
        {"id": 1, "text": "x", "annotator": who, "annotation_id": who, "lead_time": 2.5}
        | {"stars": stored([{"rating": who}]), "topics": topics}
        for who, topics in ((4, "a"), (5, stored({"choices": ["a", "b"]})))
    ]
    pd.DataFrame(rows).to_csv(tmp_path / "export.csv", index=False)
    source = tmp_path / "export.csv" if form == "csv" else rows
    with pytest.warns(cj.CredalWarning, match="imported with a field 'stars'.*Export as JSON"):
        table = cj.read_votes(source, label="stars", multi_label="topics")
    assert (counts(table), counts(table, "b")) == ([{"4": 1, "5": 1}], [{"yes": 1, "no": 1}])
    with pytest.raises(cj.CredalError, match=r"flat export of a queue.*as JSON"):
        cj.read_votes([row | {"queued_for": "data"} for row in rows])


def labelled_in_label_studio(rows, slots, file):
    """Follows the server's checks and the editor's rules, and takes each first choice."""

    def shown(tag):
        return re.sub(r"\$[\w\[\].{}]+", "undefined", tag.get("value"))

    write_queue([row | {"reason": "Why.", "queued_for": "data"} for row in rows], slots, file)
    tasks = json.loads(file.read_text())
    view = ElementTree.fromstring(label_config(slots, any("text_pair" in row for row in rows)))
    fields = [text.get("value")[1:] for text in view.iter("Text")]
    assert all(isinstance(task["data"][field], str) for task in tasks for field in fields)
    assert all(shown(tag) == tag.get("value") for tag in view.iter("Choice"))
    answers = {
        question.get("name").partition("@")[0]: [question[0].get("alias", shown(question[0]))]
        for question in view.iter("Choices")
    }
    assert not any(name.isdigit() or name == "true" for name in answers)
    return cj.read_votes([task | {"annotations": [annotation(1, **answers)]} for task in tasks])


def test_names_that_are_syntax_to_label_studio_come_back(tmp_path):
    concepts = ("has @mention", "7", "true")
    slots = [Slot("label", ("under $5", "$$")), *(Slot(name, ("no", "yes")) for name in concepts)]
    table = labelled_in_label_studio([{"id": "a", "text": "x"}], slots, tmp_path / "queue.json")
    assert counts(table) == [{"under $5": 1}]
    assert [counts(table, name) for name in concepts] == [[{"no": 1}]] * 3


def test_every_task_has_the_fields_that_label_studio_shows(tmp_path):
    slots, file = [Slot("label", ("a", "b"))], tmp_path / "queue.json"
    rows = [{"id": "1", "text": "x", "text_pair": "y"}, {"id": "2", "text": "z"}]
    assert labelled_in_label_studio(rows, slots, file).texts == [("x", "y"), "z"]
    table = labelled_in_label_studio([{"id": "1", "features": [0.5, 2.0]}], slots, file)
    assert (table.texts, table.features.tolist()) == (None, [[0.5, 2.0]])


def prodigy(who, answer, **task):
    return {"text": "x", "_input_hash": 1, "_annotator_id": who, "answer": answer, **task}


def test_prodigy_counts_a_rejection_as_a_vote_against():
    answers = zip("abcda", ["accept", "reject", "reject", "ignore", "accept"], strict=True)
    tasks = [prodigy(who, answer, label="SPAM") for who, answer in answers]
    assert counts(cj.read_votes(tasks)) == [{"yes": 1, "no": 2}]
    table = cj.read_votes([*tasks, prodigy("a", "reject", label="RUDE")])
    assert (counts(table, "SPAM"), counts(table, "RUDE")) == ([{"yes": 1, "no": 2}], [{"no": 1}])


def test_prodigy_files_about_different_labels_stay_apart(tmp_path):
    for label, answer in (("SPAM", "accept"), ("RUDE", "reject")):
        write_lines(tmp_path / f"{label}.jsonl", [prodigy("a", answer, label=label)])
    table = cj.read_votes(tmp_path)
    assert (counts(table, "SPAM"), counts(table, "RUDE")) == ([{"yes": 1}], [{"no": 1}])


def test_prodigy_choices_and_spans():
    options = [{"id": "A", "text": "First"}, {"id": "B", "text": "Second"}]
    answers = [
        ("a", "accept", ["A"]),
        ("b", "reject", ["B"]),
        ("c", "accept", ["B"]),
        ("d", "accept", []),
    ]
    tasks = [
        prodigy(who, answer, options=options, accept=chosen) for who, answer, chosen in answers
    ]
    table = cj.read_votes(tasks)
    assert (counts(table), "1 tasks chose nothing" in str(table)) == ([{"A": 1, "B": 1}], True)
    assert counts(cj.read_votes(tasks, multi_label="accept"), "A") == [{"yes": 1, "no": 2}]
    with pytest.raises(cj.CredalError, match=r"Prodigy.*spans"):
        cj.read_votes([prodigy("a", "accept", spans=[{"start": 0, "end": 1, "label": "X"}])])


@pytest.mark.parametrize(
    ("column", "cell"),
    [
        ("Answer.sentiment.label", "%s"),
        ("Answer.taskAnswers", '[{"s": {"%s": true, "other": false}}]'),
        ("Answer.taskAnswers", '[{"sentiment": {"label": "%s"}}]'),
    ],
)
def test_mturk_leaves_out_rejected_work(column, cell):
    work = [
        ("Approved", "", "good"),
        ("Submitted", "", "bad"),
        ("Rejected", "", "bad"),
        ("Submitted", "spam", "bad"),
    ]
    rows = [
        {"HITId": "H", "Description": "Rate it", "WorkerId": f"W{i}", "AssignmentStatus": status}
        | {"Input.text": "x", column: cell % vote, "Approve": "", "Reject": reason}
        for i, (status, reason, vote) in enumerate(work)
    ]
    table = cj.read_votes(rows)
    assert (table.texts, counts(table)) == (["x"], [{"good": 1, "bad": 1}])


@pytest.mark.parametrize(
    "answers",
    [
        lambda good: {"Answer.good.on": good, "Answer.bad.on": not good, "Answer.note": "ok then"},
        lambda good: {"Answer.mood.good": str(good), "Answer.mood.bad": str(not good)},
        lambda good: {
            "Answer.taskAnswers": json.dumps([{"good": {"on": good}, "bad": {"on": not good}}])
        },
    ],
)
def test_mturk_buttons_are_a_vote_for_the_one_that_is_on(answers):
    rows = [{"HITId": "H", "WorkerId": i, "Input.text": "x"} | answers(i > 0) for i in range(3)]
    assert counts(cj.read_votes(rows)) == [{"good": 2, "bad": 1}]


def test_prodigy_highlights_and_multiple_choice():
    span = [{"start": 0, "end": 1, "label": "SPAM", "pattern": 7}]
    assert counts(cj.read_votes([prodigy("a", "reject", label="SPAM", spans=span)])) == [{"no": 1}]
    with pytest.raises(cj.CredalError, match="spans"):
        cj.read_votes([prodigy("a", "accept", label="NAME", spans=span, _view_id="ner")])
    config = {"choice_style": "multiple"}
    tasks = [prodigy(w, "accept", config=config, accept=x) for w, x in (("a", ["A"]), ("b", []))]
    assert counts(cj.read_votes(tasks), "A") == [{"yes": 1, "no": 1}]


def test_label_studio_choosing_nothing_is_a_vote_where_the_key_is_left_out():
    base = {"id": 1, "text": "x", "annotation_id": 1, "lead_time": 1.5}
    rows = [base | {"annotator": 1, "tags": "a"}, base | {"annotator": 2}, {"id": 2, "text": "y"}]
    assert counts(cj.read_votes(rows, multi_label="tags"), "a") == [{"yes": 1, "no": 1}, {}]


def test_a_question_with_several_choices_may_be_added_to_a_queue():
    votes = [annotation(1, label=["p"], tags=["a", "b"]), annotation(2, label=["p"])]
    tasks = [{"data": {"text": "x", "queued_for": "data"}, "annotations": votes}]
    table = cj.read_votes(tasks, multi_label="tags")
    assert (counts(table), counts(table, "b")) == ([{"p": 2}], [{"yes": 1, "no": 1}])


@pytest.mark.parametrize("form", ["jsonl", "csv", "zip", "older"])
def test_doccano_has_a_file_for_each_annotator(tmp_path, form):
    files = {}
    for who, labels in {"ann": ["p", "q"], "bo": ["q"], "cy": []}.items():
        row = {"id": 1, "text": "x", "label": labels, "Comments": []}
        if form == "csv":
            files[f"{who}.csv"] = f"id,text,label,Comments\n1,x,{'#'.join(labels)},\n"
        else:
            older = {"id": 1, "data": "x", "label": labels}
            files[f"{who}.jsonl"] = lines(older if form == "older" else row)
    if form == "zip":
        with zipfile.ZipFile(tmp_path / "export.zip", "w") as archive:
            for name, content in files.items():
                archive.writestr(name, content)
        files = {"export.zip": (tmp_path / "export.zip").read_bytes()}
    table, _ = read(tmp_path, files)
    assert table.options.multi_label == ("label",)
    assert table.annotators == [{"label": {"ann": "p,q", "bo": "q", "cy": ""}}]
    assert counts(table, "q") == [{"yes": 2, "no": 1}]


def test_argilla_counts_submitted_responses_alone():
    record = {
        "id": "r",
        "status": "completed",
        "text": "x",
        "label.responses": ["good", "bad", "bad", "good"],
        "label.responses.users": list("abcd"),
        "label.responses.status": ["submitted", "discarded", "draft", "submitted"],
        "label.suggestion": "bad",
    }
    assert counts(cj.read_votes([record])) == [{"good": 2}]
    nested = {
        "id": "r",
        "fields": {"text": "x"},
        "responses": {"label": [{"value": "a", "user_id": "u"}]},
    }
    for rows in ([nested], [{"text": "x", "annotation": "a", "annotation_agent": "u"}]):
        with pytest.raises(cj.CredalError, match=r"Argilla.*flatten=True"):
            cj.read_votes(rows)


def test_control_characters_in_names_go_through_label_studio(tmp_path):
    slots = [Slot("label", ("\x1b[1mloud", "calm")), Slot("bell\x07", ("no", "yes"))]
    table = labelled_in_label_studio([{"id": "a", "text": "x"}], slots, tmp_path / "queue.json")
    table = regroup_classes(table, slots)
    assert (table.slots, table.votes.tolist()) == (tuple(slots), [[[1, 0], [1, 0]]])


def test_mturk_has_an_item_for_each_set_of_inputs():
    hits = [("H1", "tea", "good"), ("H2", "cake", "bad"), ("H3", "tea", "good")]
    rows = [
        {
            "HITId": hit,
            "WorkerId": f"W{hit}",
            "Input.text": "x",
            "Input.dish": dish,
            "Answer.a": vote,
        }
        for hit, dish, vote in hits
    ]
    assert counts(cj.read_votes(rows)) == [{"good": 2}, {"bad": 1}]


def test_qualtrics_has_three_header_rows(tmp_path):
    ids = '"{""ImportId"":""QID1""}","{""ImportId"":""QID2""}"'
    content = f"Q1,Q2\nYour rating,Your comment\n{ids}\n4,x\n2,y"
    table, warned = read(tmp_path, content, text="Q2")
    assert (table.texts, counts(table), warned) == (["x", "y"], [{"4": 1}, {"2": 1}], "")


def test_crowdflower_has_units_tainted_votes_and_labels_on_lines(tmp_path):
    content = (
        '_unit_id,_id,_tainted,_worker_id,text,tags\n7,1,false,a,x,"p, too\nq"\n'
        "7,2,false,b,x,q\n7,3,true,c,x,r"
    )
    table, _ = read(tmp_path, content, multi_label="tags")
    assert (table.ids, [slot.name for slot in table.slots]) == (["7"], ["p, too", "q"])
    assert (counts(table, "p, too"), counts(table, "q")) == ([{"yes": 1, "no": 1}], [{"yes": 2}])


def test_a_comment_does_not_hide_doccano(tmp_path):
    table, _ = read(tmp_path, "id,text,label,Comments\n1,x,p#q,hard one\n2,y,r,")
    assert [(slot.name, slot.in_set) for slot in table.slots] == [(x, True) for x in "pqr"]
