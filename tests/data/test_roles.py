"""Each column gets one role in all the files, and a model's later files get the same."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import credal_jax as cj
from credal_jax.data.given import as_source, as_table
from credal_jax.data.machine_labels import machine_votes, with_machine_labels
from credal_jax.data.options import ReadOptions
from credal_jax.data.predicted import as_logits, read_predicted
from credal_jax.data.table import Slot, regroup_classes
from tests.data.samples import read, saved
from tests.support import counts


@pytest.mark.filterwarnings("ignore:label has nearly empty")
def test_a_second_file_keeps_its_labels_however_many_classes_it_has(tmp_path):
    first = "text,intent\n" + "".join(f"a{i},c{i % 2}\n" for i in range(80))
    second = "text,intent,source\n" + "".join(f"b{i},c{i},web\n" for i in range(40))
    table = cj.read_votes(saved(tmp_path, {"a.csv": first, "b.csv": second}))
    assert (table.votes.sum(), table.options.label) == (120, ("intent",))
    later = as_table([{"text": "x", "label": "no", "intent": "c1"}], remembered=table.options)
    assert counts(later) == [{"c1": 1}]


def test_a_later_file_may_have_more_columns_of_votes(tmp_path):
    table, _ = read(tmp_path, "text,count_a,count_b\nx,1,2")
    row = {"text": "y", "count_a": 1, "count_b": 0, "count_c": 3}
    assert counts(as_table([row], remembered=table.options)) == [{"a": 1, "c": 3}]


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ("text\ny", "b.csv gives no votes"),
        ("text,label\ny,", "b.csv gives no votes"),
        ("text,site\ny,web", r"b.csv: it is unclear .* 'site' \('web'\)"),
        ("comment,label\ny,b", "b.csv has no column of texts"),
    ],
)
def test_a_column_unused_in_one_file_has_no_role_in_another(tmp_path, second, message):
    with pytest.raises(cj.CredalError, match=message):
        read(tmp_path, {"a.csv": "text,comment,label,site\nx,hm,a,app", "b.csv": second})


def test_a_repeated_row_leaves_each_file_one_annotators(tmp_path):
    files = {
        "Ann.csv": "id,text,label\n1,x,a\n2,y,a\n3,z,b\n1,x,a",
        "Bo.csv": "id,text,label\n1,x,b\n1,x,b\n2,y,a\n3,z,b",
    }
    table, _ = read(tmp_path, files)
    assert counts(table) == [{"a": 1, "b": 1}, {"a": 2}, {"b": 2}]
    assert table.annotators[0] == {"label": {"Ann": "a", "Bo": "b"}}


def test_votes_need_no_text_and_names_keep_their_spelling(tmp_path):
    table, _ = read(tmp_path, "task,worker,label\nt1,AX9,a\nt1,Bq2,b\nt2,ax9,a")
    assert (table.ids, counts(table)) == (["t1", "t2"], [{"a": 1, "b": 1}, {"a": 1}])
    assert table.annotators == [{"label": {"AX9": "a", "Bq2": "b"}}, {"label": {"AX9": "a"}}]
    with pytest.raises(cj.CredalError, match="--text"):
        cj.fit(table)
    with pytest.raises(cj.CredalError, match=r"no column of texts.*'said' \('so good'\)"):
        read(tmp_path, "id,said,label\n1,so good,a")


def test_full_width_letters_make_no_new_item_annotator_or_class(tmp_path):
    content = "id,annotator,text,label\n7,Ann,x,ok\n\uff17,\uff21nn,x,ok\n7,Bo,x,\uff4fk"
    table, _ = read(tmp_path, content)
    assert (counts(table), table.annotators) == (
        [{"ok": 2}],
        [{"label": {"Ann": "ok", "Bo": "ok"}}],
    )


def test_no_advice_would_merge_rows_that_another_column_tells_apart(tmp_path):
    table, warned = read(tmp_path, "text,dish,label\nx,tea,a\nx,cake,b\ny,tea,a\ny,cake,a")
    assert (len(table), "--id" in str(table), "'dish' ('tea')" in warned) == (4, False, True)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("__label__a so good\n__label__b bad, really", "fastText"),
        ("```csv\ntext,label\nx,a\n```", "Markdown code fence"),
        ("text,count_a,count_b\nx,12.000,3", "reads two ways"),
        ("text,label,label.1\nx,a,0\ny,b,1", "--label=label or --label=label.1"),
    ],
)
def test_the_cause_of_a_refusal_is_named(tmp_path, content, message):
    with pytest.raises(cj.CredalError, match=message):
        read(tmp_path, content)


@pytest.mark.parametrize(("mark", "given"), [(":", ":"), ("\t", "tab"), (" ", " ")])
def test_the_delimiter_may_be_named(tmp_path, mark, given):
    table, _ = read(tmp_path, f"text{mark}label\nx,y{mark}a", delimiter=given)
    assert (table.texts, counts(table)) == (["x,y"], [{"a": 1}])


FEATURES = {"f_a": [1.0, 2.0], "f_b": [3.0, 4.0], "f_c": [5.0, 6.0]}
REVERSED = dict(reversed(FEATURES.items()))
LABELS = {"label": ["p", "q"]}


@pytest.mark.parametrize(
    "fitted",
    [
        lambda: cj.read_votes(FEATURES | LABELS, features="f_*"),
        lambda: cj.read_votes({"features": pd.DataFrame(FEATURES)} | LABELS),
        lambda: cj.read_votes({"features": pl.DataFrame(FEATURES)} | LABELS),
    ],
)
def test_features_are_matched_by_name(tmp_path, fitted):
    table = fitted()
    pd.DataFrame(REVERSED).to_csv(tmp_path / "new.csv", index=False)
    for source, options in (
        (tmp_path / "new.csv", ReadOptions()),
        (tmp_path / "new.csv", ReadOptions(features=("f_*",))),
        (pl.DataFrame(REVERSED), ReadOptions()),
        ({"features": pd.DataFrame(REVERSED)}, ReadOptions()),
        (pd.DataFrame(REVERSED).to_dict("records"), ReadOptions()),
        (cj.read_votes(REVERSED, features="f_*"), ReadOptions()),
        (np.array([[1, 3, 5], [2, 4, 6]]), ReadOptions()),
    ):
        later = as_table(as_source(source), options, remembered=table.options, votes=False)
        assert later.features.tolist() == [[1, 3, 5], [2, 4, 6]]
    for options in (ReadOptions(), ReadOptions(features=("f_*",))):
        with pytest.raises(cj.CredalError, match="'f_b'"):
            as_table([{"f_a": 1, "f_c": 2, "f_d": 3}], options, remembered=table.options)


def test_features_have_one_order_in_all_the_parts_of_the_data():
    frames = [pd.DataFrame(columns | LABELS) for columns in (FEATURES, REVERSED)]
    apart = [cj.read_votes(frame, features="f_*") for frame in frames]
    for table in (cj.read_votes(frames, features="f_*"), as_table(apart)):
        assert table.features.tolist() == [[1, 3, 5], [2, 4, 6]] * 2


def test_a_model_that_stored_a_pattern_takes_the_files_order():
    table = as_table(REVERSED, remembered=ReadOptions(features=("f_*",)), votes=False)
    assert table.features.tolist() == [[5, 3, 1], [6, 4, 2]]


def test_a_label_of_a_set_that_a_file_never_mentions_is_a_no():
    table = cj.read_votes([{"text": "x", "tags": [["p"], []]}, {"text": "y"}], multi_label="tags")
    slots = [Slot(name, ("no", "yes"), in_set=True) for name in "pq"]
    assert regroup_classes(table, slots).votes.tolist() == [[[1, 1], [2, 0]], [[0, 0], [0, 0]]]


def test_columns_of_0_and_1_are_a_set_and_fit_an_older_models_classes(tmp_path):
    table, _ = read(tmp_path, "text,p,q\nx,1,0\ny,0,0", multi_label="p,q")
    assert table.slots == tuple(Slot(name, ("no", "yes"), in_set=True) for name in "pq")
    assert counts(regroup_classes(table, [Slot("p", ("0", "1"))]), "p") == [{"1": 1}, {"0": 1}]


@pytest.mark.parametrize(
    ("classes", "predicted", "expected"),
    [
        ("abc", "b", [0, 1, 0]),
        ("123", 2, [0, 1, 0]),
        ("abc", {"labels": ["c", "a", "b"], "scores": [0.5, 0.3, 0.2]}, [0.3, 0.2, 0.5]),
        ("ab", [[{"label": "b", "score": 0.9}, {"label": "a", "score": 0.1}]], [0.1, 0.9]),
        ("abc", [{"label": "c", "score": 0.6}], [0.2, 0.2, 0.6]),
        ("abc", [{"label": "c", "score": 0.1}], [0.333, 0.333, 0.334]),
        ("abc", {"b": 0.2}, [0.333, 0.334, 0.333]),
        ("ab", [{"label": "b", "score": 0.3}], [0.4999, 0.5001]),
        ("ab", {"b": 0.3}, [0.7, 0.3]),
        ("01", 0, [1, 0]),
    ],
)
def test_a_prediction_keeps_the_models_own_label(classes, predicted, expected):
    table = cj.read_votes([{"predicted": predicted}])
    (logits,) = as_logits(read_predicted(table, Slot("label", tuple(classes))), logits=False)
    assert np.exp(logits) == pytest.approx(expected, abs=1e-3)
    assert logits.argmax() == np.argmax(expected)


@pytest.mark.filterwarnings("ignore:.*the header is on line 2")
@pytest.mark.parametrize(
    "content",
    [
        "text;Rude, or not?\nx, y;a",
        'text,Rude; or not?\n"x, y",a',
        "Sentiment\ntext;mood\nx, y;a",
        "text;mood;Remarks\nx, y;a;checked",
    ],
)
def test_names_titles_and_remarks_mislead_neither_delimiter_nor_label(tmp_path, content):
    table = cj.read_votes(saved(tmp_path, content))
    assert (table.texts, counts(table)) == (["x, y"], [{"a": 1}])


def test_a_models_text_column_is_no_stem_of_other_columns():
    rows = [{"text_a": "x", "text_b": "y"}]
    assert as_table(rows, remembered=ReadOptions(text="text"), votes=False).texts == [("x", "y")]


def test_a_machines_label_counts_on_any_row_of_its_item(tmp_path):
    content = "id,text,annotator,label,llm\n1,x,ann,a,\n1,x,bo,b,b\n2,y,ann,a,a"
    table, _ = read(tmp_path, content, machine_label="llm")
    assert machine_votes(with_machine_labels(table))[:, 0].tolist() == [[0, 1], [1, 0]]
