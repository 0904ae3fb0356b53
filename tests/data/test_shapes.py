"""The same votes, in each layout that people use."""

import json

import numpy as np
import pytest

import credal_jax as cj
from credal_jax.data.given import as_table
from tests.support import counts, write_lines

EXPECTED = [{"good": 2, "bad": 1}, {"bad": 1}, {"good": 3}]
LAYOUTS = {
    "long": "item,annotator,text,label\n1,a,x,good\n2,a,y,bad\n1,b,x,bad\n1,c,x,good\n3,a,z,good\n3,b,z,good\n3,c,z,good",
    "long, no id": "worker_id,text,label\na,x,good\na,y,bad\nb,x,bad\nc,x,good\na,z,good\nb,z,good\nc,z,good",
    "long, no annotator": "id,text,label\n1,x,good\n1,,bad\n1,,good\n2,y,bad\n3,z,good\n3,z,good\n3,z,good",
    "wide": "text,label_1,label_2,label_3\nx,good,bad,good\ny,,bad,\nz,good,good,good",
    "wide, one empty": "text,Label 1,Label 2,Label 3,Label 4\nx,good,bad,good,\ny,,bad,,\nz,good,good,good,",
    "wide, named": "text,rater_ann,rater_bo,rater_cy\nx,good,bad,good\ny,,bad,\nz,good,good,good",
    "wide, numbered people": "text,annotator1,annotator2,annotator3\nx,good,bad,good\ny,,bad,\nz,good,good,good",
    "wide, with who": "text,annotator_1,label_1,annotator_2,label_2,annotator_3,label_3\nx,a,good,b,bad,c,good\ny,d,bad,,,,\nz,a,good,b,good,c,good",
    "row ids": "id,item_id,rater,text,label\n1,1,7,x,good\n2,1.0,8,x,bad\n3,1,9,x,good\n4,1,7.0,x,good\n5,2,7,y,bad\n6,3,7,z,good\n7,3,8,z,good\n8,3,9,z,good",
    "filled in later": "id,text,label_1,label_2,label_3\n1,x,good,bad,\n2,y,bad,,\n3,z,good,good,good\n1,x,good,bad,good",
    "with a total": "text,count_good,count_bad,count_total\nx,2,1,3\ny,0,1,1\nz,3,0,3",
    "as pandas prints": "text,label\nx,\"('good', 'bad', 'good')\"\ny,\"['bad', nan]\"\nz,Counter({'good': np.int64(3)})",
    "spaces": "text,label\nx,good bad good\ny,bad\nz,good good good",
    "counts in a cell": "text,label\nx,good:2;bad:1\ny,bad:1\nz,good:3",
    "label's name": "comment,label,label_text,annotator_email\nx,good|bad|good,a,a\ny,bad,b,b\nz,good|good|good,a,a",
    "other counts": "text,like_count,reply_count,labels\nx,0,7,good|bad|good\ny,3,0,bad\nz,9,2,good|good|good",
    "counts": "text,count_good,count_bad\nx,2,1\ny,,1\nz,3,0",
    "a sole column": "id,text,mood\n1,x,good;bad;good\n2,y,bad\n3,z,good;good;good",
    "commas": 'text,votes\nx,"good,bad, good"\ny,bad\nz,"good,good,good"',
    "bars": "text,labels\nx,good|bad|good\ny,bad\nz,good|good|good",
    "python lists": "text,label\nx,\"['good', 'bad', 'good']\"\ny,['bad']\nz,['good' 'good' 'good']",
    "mappings": "text,label\nx,\"{'good': 2, 'bad': 1}\"\ny,{'bad': 1}\nz,{'good': 3}",
    "shares": "text,p_good,p_bad,n_votes\nx,0.67,0.33,3\ny,0,1,1\nz,1,0,3",
    "percentages": "text;share good;share bad;votes\nx;66,7%;33,3%;3\ny;0%;100%;1\nz;100%;0%;3",
}


def read(tmp_path, content, **options):
    (tmp_path / "votes.csv").write_text(content)
    return cj.read_votes(tmp_path / "votes.csv", **options)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_is_detected(tmp_path, layout):
    table = read(tmp_path, LAYOUTS[layout])
    assert (table.texts, counts(table)) == (["x", "y", "z"], EXPECTED)
    assert not table.exact.any()


@pytest.mark.filterwarnings("ignore:skipped rows whose split")
def test_our_own_rows_with_one_three_and_seven_votes():
    table = cj.read_votes(
        [
            {"text": "a", "label": "p", "concepts": {"food": ["g", "g", "b"]}, "meta": {"k": [1]}},
            {
                "text": "b",
                "text_pair": "c",
                "label": {"p": 4, "n": 3},
                "group": "g",
                "split": "dev",
            },
            {"text": "d", "label": {"shares": {"p": 0.25, "n": 0.75}, "votes": None}},
            {"text": "e", "label": {"shares": {"p": 0.25, "n": 0.75}, "votes": 4}},
            {"text": "f", "label": {"ann": "p", "bo": "n"}, "concepts": {"food": {"g": 0}}},
            {"text": "g", "label": "p", "split": "undecided"},
        ]
    )
    assert counts(table) == [
        {"p": 1},
        {"p": 4, "n": 3},
        {"p": 0.25, "n": 0.75},
        {"p": 1, "n": 3},
        {"p": 1, "n": 1},
    ]
    assert counts(table, "food") == [{"g": 2, "b": 1}, {}, {}, {}, {}]
    assert table.shows_ambiguity[:, 0].tolist() == [False, True, True, True, True]
    assert (table.texts[1], table.groups[1], table.splits[1]) == (("b", "c"), "g", "validation")
    assert (table.meta[0], table.annotators[4]) == ({"k": [1]}, {"label": {"ann": "p", "bo": "n"}})
    for fact in (
        "1 of 'undecided'",
        "votes per item 1 to 7",
        "1 with exact shares",
        "1 tied",
        "agree 31%",
    ):
        assert fact in str(table)
    assert "have no votes" not in str(table)
    unanswered = [{"text": "a", "label": "p"}, {"text": "b"}, {"text": "c", "label": ""}]
    assert "2 items have no votes" in str(cj.read_votes(unanswered))


def test_concepts_by_flag_in_each_form(tmp_path):
    content = (
        "body,stars,food_1,food_2,noise_loud,noise_quiet,mood\nx,1,good,bad,2,0,calm\ny,2,,,1,1,"
    )
    table = read(tmp_path, content, concepts="food,noise,feeling=mood")
    assert [slot.name for slot in table.slots] == ["label", "food", "noise", "feeling"]
    assert counts(table, "food") == [{"good": 1, "bad": 1}, {}]
    assert counts(table, "noise") == [{"loud": 2}, {"loud": 1, "quiet": 1}]
    assert "not used: 'food_1'" in str(read(tmp_path, content))


def test_a_row_for_each_question(tmp_path):
    table = read(
        tmp_path, "id,text,annotator,aspect,label\n1,x,a,label,good\n1,x,a,food,bad\n1,x,b,food,ok"
    )
    assert (counts(table), counts(table, "food")) == ([{"good": 1}], [{"bad": 1, "ok": 1}])
    rows = "".join(f"\n{i},t{i},a,{q},{q}x" for i in range(20) for q in "pq")
    with pytest.raises(cj.CredalError, match="--slot_column"):
        read(tmp_path, "id,text,annotator,asked,label" + rows)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("text,label,sentiment\nx,a,b", "--label=label or --label=sentiment"),
        ("text,label,label_1,label_2\nx,a,a,b", "more than one likely label"),
        ("text,mood,tone\nx,a,c\ny,b,d", r"unclear .* 'mood' \('a'\), 'tone' \('c'\)"),
        (
            "text,label_food,label_service\nx,a,b",
            "unclear which",
        ),
        ("text,joy,anger\nx,1,1\ny,0,1\nz,0,0", "unclear which"),
        ('text,label\nx,"joy,anger"\ny,joy\nz,anger', "set of labels.*--multi_label"),
        (
            "text,label_0,label_1" + "\nx,3,0\ny,1,2" * 4,
            "A count per class: --counts=label_0,label_1",
        ),
        ("text,ann,bo" + "\nx,4,\ny,,2\nz,5,3" * 4, "unclear which"),
        (
            "text,toxic,n_words,n_chars\nx,0,4,20\ny,1,9,50\nz,0,3,11",
            "unclear which",
        ),
        ("text,toxic,n_words,n_links\nx,0,4,0\ny,1,9,2", "unclear which.*--counts"),
        ("text,annotator_1,annotator_2,mood_1,mood_2\nx,ann,bo,a,b", "unclear which"),
        ("text,annotator,label_1,label_2\nx,ann,a,b", "separate questions"),
        ("id,text,label,count\n1,x,a,3\n1,x,b,2", "--vote_count=count"),
        ('text,label\nx,"[0.6, 0.4]"', "--counts=label .or --shares"),
        ("text,label" + '\nx,"[3, 0]"\ny,"[1, 2]"' * 4, "--counts=label"),
        ("text,label,note\nx,a,\ny, but slow,b,\nz,a,", "line 3 has more cells"),
        ("text;label\nx;1,5\ny;2", "could be a decimal or two votes"),
        ("sentence,review,label\nx,y,a", "Choose one with --text"),
        ("id,text,label\n7,x,a\n7,y,a", "line 3: id '7' has another text at .*line 2"),
        (
            "text,count_a,count_b\nx,1,2\ny,-1,2\nz,0,3\nw,0,3",
            "line 3, column .*'-1' is not a count",
        ),
        ("text,count_a,count_b\nx,1,2\ny,NaN,2\nz,0,3\nw,0,3", "'NaN' is not a count"),
        ("text,count_a,count_b\nx,1,2\ny,-1,2", "'-1' is not a count"),
        ("text,p_a,p_b\nx,0.5,0.1", "sum to 0.6"),
        ("text,label\nx,#N/A", "spreadsheet's error"),
        ('features,label\n"[1, NaN]",a', "line 2: feature 2 is nan"),
        ('features,label\n"[1,2]",a\n"[1,2]",a\n[1],b', "line 4 has 1 features, but .* has 2"),
    ],
)
def test_what_is_unclear_or_wrong_is_never_guessed(tmp_path, content, message):
    with pytest.raises(cj.CredalError, match=message):
        read(tmp_path, content)


@pytest.mark.parametrize(
    "label", [{"a": -1}, {"a": float("nan"), "b": 1}, {"a": float("nan")}, {"a": 1.5}]
)
def test_bad_counts_in_a_mapping(label):
    with pytest.raises(cj.CredalError, match="row 2, column 'label'"):
        cj.read_votes([{"text": "x", "label": {"a": 1}}, {"text": "y", "label": label}])


def test_a_comma_in_a_class_and_numeric_ratings_are_not_misread(tmp_path):
    assert counts(read(tmp_path, 'text,label\nx,"Yes, sure"\ny,"No, never"')) == [
        {"Yes, sure": 1},
        {"No, never": 1},
    ]
    assert counts(read(tmp_path, "text,rating_1,rating_2\nx,0,5\ny,5,5")) == [
        {"0": 1, "5": 1},
        {"5": 2},
    ]


def test_choosing_no_label_is_a_vote_and_not_being_asked_is_none(tmp_path):
    rows = [
        {"text": "x", "annotator": "a", "tags": ["joy", "fear"]},
        {"text": "x", "annotator": "b", "tags": []},
        {"text": "x", "annotator": "c", "tags": None},
        {"text": "y", "annotator": "c", "tags": None},
    ]
    tables = [
        cj.read_votes(rows, multi_label="tags"),
        cj.read_votes(
            [{"text": "x", "tags": [["joy", "fear"], [], None]}, {"text": "y"}], multi_label="tags"
        ),
        read(tmp_path, "text,annotator,tags\nx,a,joy\nx,a,fear\nx,b,\ny,,", multi_label="tags"),
        read(tmp_path, "text,tags_1,tags_2,tags_3\nx,joy;fear,[],\ny,,,", multi_label="tags"),
    ]
    for table in tables:
        assert [slot.name for slot in table.slots] == ["fear", "joy"]
        assert counts(table, "joy") == counts(table, "fear") == [{"yes": 1, "no": 1}, {}]
    with pytest.raises(cj.CredalError, match="--multi_label"):
        cj.read_votes(rows, label="tags")
    with pytest.warns(cj.CredalWarning, match="--multi_label=label"):
        cj.read_votes([{"text": str(i), "label": ["joy", "fear"]} for i in range(12)])


def test_an_object_keyed_by_id_with_nested_fields(tmp_path):
    def post(tokens, *labels):
        votes = [{"label": x, "annotator_id": i, "target": ["None"]} for i, x in enumerate(labels)]
        return {"post_tokens": tokens, "annotators": votes}

    (tmp_path / "d.json").write_text(
        json.dumps({"007": post(["a", "b"], "p", "n", "p"), "k": post(["c"], "n")})
    )
    table = cj.read_votes(tmp_path / "d.json", multi_label="target")
    assert (table.ids, table.texts) == (["007", "k"], ["a b", "c"])
    assert (counts(table), counts(table, "None")) == (
        [{"p": 2, "n": 1}, {"n": 1}],
        [{"yes": 3}, {"yes": 1}],
    )
    assert table.annotators[0]["label"] == {"0": "p", "1": "n", "2": "p"}


def test_one_file_per_split_with_ids_that_restart(tmp_path):
    for name in ("train", "dev", "test"):
        write_lines(tmp_path / f"{name}.jsonl", [{"id": 1, "text": name, "label": "a"}])
    for source in (
        tmp_path,
        sorted(tmp_path.iterdir()),
        {f.stem: f for f in sorted(tmp_path.iterdir())},
    ):
        table = cj.read_votes(source)
        assert (table.ids, table.splits) == (["1"] * 3, ["validation", "test", "train"])


def test_files_merge_and_an_annotators_vote_counts_once(tmp_path):
    (tmp_path / "a.csv").write_text("id,text,annotator,label\n1,x,ann,good\n1,x,bo,bad\n1,x,cy,bad")
    (tmp_path / "b.csv").write_text(
        "id,text,annotator,label\n1,x,Ann,good\n1,x,cy,good\n1,x,di,bad"
    )
    with pytest.warns(cj.CredalWarning, match="1 votes replaced"):
        table = cj.read_votes(tmp_path)
    assert counts(table) == [{"good": 2, "bad": 2}]
    assert "1 repeated votes were counted once\n1 votes replaced" in str(table)
    wide = "id,text,label_1,label_2\n1,x,a,b\n1,x,a,b\n1,x,a,a"
    assert counts(read(tmp_path, wide)) == [{"a": 3, "b": 1}]


def test_classes_are_ordered_merged_renamed_and_dropped():
    rows = [{"text": "x", "label": [1, 2, 3, 5, 5], "concepts": {"c": "a"}}]
    scale = {"5": "high", "4": "high", 3: None, 2: "low", 1: "low"}
    table = cj.read_votes(rows, classes={"label": scale, "c": ["z", "a", "m"]})
    assert [slot.classes for slot in table.slots] == [("high", "low"), ("z", "a", "m")]
    assert table.votes.tolist() == [[[2, 2, 0], [0, 1, 0]]]
    assert counts(cj.read_votes(rows, classes={"label": {"low": [1, 2, 3], "high": [5]}})) == [
        {"low": 3, "high": 2}
    ]
    with pytest.raises(cj.CredalError, match="what becomes of '3', '5'"):
        cj.read_votes(rows, classes=[1, 2])


def test_classes_can_be_mapped_a_second_time():
    table = cj.read_votes([{"text": "x", "label": [1, 2, 5]}], classes={1: "a", 2: "b", 5: "c"})
    assert counts(as_table(table, classes={"label": {"a": "p", "b": "p", "c": "q"}})) == [
        {"p": 2, "q": 1}
    ]


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("text,e,n,c\nx,1,2,0\ny,0,0,3", {"counts": "e,n,c"}, [{"e": 1, "n": 2}, {"c": 3}]),
        ("text,count_-1,count_1\nx,1,2", {}, [{"-1": 1, "1": 2}]),
        ("text,count_very_good,count_not_good\nx,1,2", {}, [{"very_good": 1, "not_good": 2}]),
        (
            "text,a_votes,b_votes\nx,2.0,1\ny,0,1",
            {"counts": "*_votes"},
            [{"a": 2, "b": 1}, {"b": 1}],
        ),
        ("text,n_a,n_b" + "\nx,2,1\ny,0,3" * 4, {}, [{"a": 2, "b": 1}, {"b": 3}] * 4),
        ("id,text,label,count\n1,x,a,3\n1,x,b,2", {"vote_count": "count"}, [{"a": 3, "b": 2}]),
        ('text,label\nx,"[3, 0, 2]"', {"counts": "label"}, [{"0": 3, "2": 2}]),
        ("text,toxic,n_votes\nx,0.2,5", {"shares": "toxic"}, [{"no": 4, "yes": 1}]),
        ('text,"Rude, or not?",2\nx,a,b', {"label": "Rude, or not?"}, [{"a": 1}]),
        ("text,label,2\nx,a,b", {"label": 2}, [{"b": 1}]),
        ("text,label,split\nx,a,0", {"split_column": "none"}, [{"a": 1}]),
        ("item,text,aspect,label\n1,x,label,a\n1,x,food,b", {}, [{"a": 1}]),
    ],
)
def test_rarer_layouts_and_their_flags(tmp_path, content, options, expected):
    assert counts(read(tmp_path, content, **options)) == expected


def test_ratings_by_annotator_are_not_silently_counts():
    rows = [{"text": str(i), "label": {"rater1": 1 + i % 5, "rater2": 2}} for i in range(10)]
    with pytest.warns(cj.CredalWarning, match="ratings by annotator"):
        cj.read_votes(rows)
    assert counts(cj.read_votes(rows, label="label.*"))[0] == {"1": 1, "2": 1}


def test_a_named_label_may_be_absent_from_the_test_file(tmp_path):
    (tmp_path / "moodTrain.csv").write_text("text,mood\nx,a")
    (tmp_path / "moodTest.csv").write_text("text\ny")
    table = cj.read_votes(tmp_path, label="mood")
    assert (table.splits, counts(table)) == (["test", "train"], [{}, {"a": 1}])


def test_the_text_can_be_the_id(tmp_path):
    table = read(tmp_path, "id,text,label\n1,x,a\n1,y,b\n2,x,b", id="text")
    assert (table.texts, counts(table)) == (["x", "y"], [{"a": 1, "b": 1}, {"b": 1}])


def test_cells_that_look_like_headers_are_data(tmp_path):
    content = "was,wer,wie\nitem_1,rater_1,a\nitem_1,rater_2,b"
    assert counts(read(tmp_path, content, text="was", annotator="wer")) == [{"a": 1, "b": 1}]


def test_features_in_one_column_or_many(tmp_path):
    expected = np.array([[1, -2.5], [0, 3]], np.float32)
    assert (read(tmp_path, 'features,label\n"[1, -2.5]",a\n[0. 3.],b').features == expected).all()
    assert (
        read(tmp_path, "f0;f1;label\n1;-2,5;a\n0;3;b", features="f*").features == expected
    ).all()


def test_likely_mistakes_get_a_warning():
    rows = [
        {"text": f"t{i}", "label": ("positive", "negative")[i % 2], "group": i} for i in range(60)
    ]
    with pytest.warns(cj.CredalWarning, match="'postive' on 1 of 61"):
        cj.read_votes([*rows, {"text": "u", "label": "postive"}])
    for twin, what in (({"text": "t1 "}, "texts"), ({"text": "u", "group": 1}, "groups")):
        with pytest.warns(cj.CredalWarning, match=f"1 {what} are in both train and test"):
            cj.read_votes([*rows, twin | {"label": "positive", "split": "test"}])


def test_free_text_is_not_a_label():
    with pytest.raises(cj.CredalError, match="free text"):
        cj.read_votes([{"text": f"t{i}", "label": f"I think it is {i} stars"} for i in range(20)])
