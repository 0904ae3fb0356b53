"""Files that are easy to misread give the right votes, or a warning that names the cause."""

import io
import json
import zipfile

import openpyxl
import pandas as pd
import pytest

import credal_jax as cj
from credal_jax.cli.main import main
from credal_jax.data.given import as_table
from credal_jax.data.prediction_files import read_rows, write_rows
from credal_jax.data.queue_files import write_queue
from credal_jax.data.table import Slot
from tests.data.samples import lines, read, saved
from tests.support import counts

TWO_TO_ONE = [{"a": 2, "b": 1}, {"b": 3}]
# The content, its options, the label's votes, and words of the warning if one is due.
CASES = {
    "pandas' names": ("text,label,label.1,label.2\nx,a,b,a\ny,b,b,b", {}, TWO_TO_ONE, ""),
    "readr's names": ("text,vote...2,vote...3,vote...4\nx,a,b,a\ny,b,b,b", {}, TWO_TO_ONE, ""),
    "polars' names": ("text,mood,mood_duplicated_0,mood_duplicated_1\nx,a,b,a\ny,b,b,b", {}, TWO_TO_ONE, ""),
    "a spreadsheet's names": ("text,Label,Label (2),Label (3)\nx,a,b,a\ny,b,b,b", {}, TWO_TO_ONE, ""),
    "a label and its code": ("text,label,label.1\nx,a,0\ny,b,1", {"label": "label"}, [{"a": 1}, {"b": 1}], ""),
    "an unused name twice": ("text,label,Note,note\nx,a,p,q", {}, [{"a": 1}], ""),
    "an unused key twice": (lines({"text": "x", "label": "a", "N": 1, "n ": 2}), {"vote_count": "none"}, [{"a": 1}], ""),
    "NA among numbers": ("text,label_1,label_2\nx,3,NA\ny,nan,4", {}, [{"3": 1}, {"4": 1}], "no vote"),
    "NULL among booleans": ("text,label\nx,TRUE\ny,NULL", {}, [{"TRUE": 1}, {}], "no vote"),
    "NA in a list": ('text,label\nx,"1,1,NA"', {}, [{"1": 2}], "no vote"),
    "NA as an id": ("id,text,label\nNA,x,a\nNA,y,b\n3,z,a", {}, [{"a": 1}, {"b": 1}, {"a": 1}], "as blank"),
    "R's row names": ('"",text,label\n1,x,1\n2,y,2', {}, [{"1": 1}, {"2": 1}], ""),
    "plain extra columns": ("text,label,site,day,length,user_id" + "".join(f"\nt{i},{'ab'[i % 2]},web,{i % 7},{i * 7 % 31},{i % 5}" for i in range(30)), {}, [{"a": 1}, {"b": 1}] * 15, ""),
    "NA declared": ("text,label\nx,1\ny,NA", {"classes": [1, "NA"]}, [{"1": 1}, {"NA": 1}], ""),
    "NA among words": ("text,label\nx,EU\ny,NA", {}, [{"EU": 1}, {"NA": 1}], ""),
    "true and 1": ("text,label_1,label_2\nx,TRUE,1.0\ny,0,false", {}, [{"1": 2}, {"0": 2}], "read as"),
    "exponents": ("text,label_1,label_2\nx,2.00E+00,2", {}, [{"2": 2}], ""),
    "one decimal": ("text,count_a,count_b\nx,2.0,1.0\ny,0.0,3.0", {}, TWO_TO_ONE, ""),
    "a total with no text": ("id,text,count_a,count_b\n1,x,2,1\n2,y,0,3\nGrand Total,,2,4", {}, TWO_TO_ONE, "totals"),
    "a total as the text": ("text,count_a,count_b\nx,2,1\ny,0,3\nSUM:,2,4", {}, TWO_TO_ONE, "totals"),
    "a total with no caption": ("text,count_a,count_b\nx,2,1\ny,0,3\n,2,4", {}, TWO_TO_ONE, "totals"),
    "a subtotal": ("id,text,count_a,count_b\n1,x,2,1\nSubtotal,,2,1\n2,y,0,3", {}, TWO_TO_ONE, "totals"),
    "a text that is Total": ("text,label\nx,a\ny,b\nTotal,a", {}, [{"a": 1}, {"b": 1}, {"a": 1}], ""),
    "Total among 0 and 1": ("text,label\nx,0\ny,1\nTotal,1", {}, [{"0": 1}, {"1": 1}, {"1": 1}], ""),
    "a comma in a name": ('text,rater,label\nx,"Lee, A","Yes, sure"\ny,"Lee, A",No', {}, [{"Yes, sure": 1}, {"No": 1}], ""),
    "a class that is average": ("label,id,text\ngood,1,x\naverage,1,", {}, [{"good": 1, "average": 1}], ""),
    "stray quotes": ('text,label\n"Wow,a\nmeh,b\n6",a\nz,b', {}, [{"a": 1}, {"b": 1}], "whole rows"),
    "stray quotes, last": ('id;label;text\n1;a;"Wow\n2;b;6"\n3;b;z', {}, [{"a": 1}, {"b": 1}], "whole rows"),
    "a letter": ('text,label\n"Dear all,\nwell, a, b\nbye",a\nz,b', {}, [{"a": 1}, {"b": 1}], ""),
    "group names above": ("About,Tally,\ntext,count_a,count_b\nx,2,1\ny,0,3", {}, TWO_TO_ONE, "line 2"),
    "short rows": ("text,label_1,label_2\nx,a\ny,a,b", {}, [{"a": 1}, {"a": 1, "b": 1}], "end early"),
    "every row short": ("text,label,Approve,Reject\nx,a\ny,b", {}, [{"a": 1}, {"b": 1}], ""),
    "json in the name": ({"from_json.csv": "text,label\nx,a"}, {}, [{"a": 1}], ""),
    "a brace in the header": (b"{n},text,label\n1,x,a", {}, [{"a": 1}], ""),
    "joined with marks": ("\ufeff".join(["", lines({"text": "x", "label": "a"})] * 2).encode(), {"id": "none"}, [{"a": 1}] * 2, ""),
    "pandas' split form": (pd.DataFrame({"text": ["x"], "label": ["a"]}).to_json(orient="split"), {}, [{"a": 1}], ""),
    "columns by other names": (json.dumps({"body": ["x", "y"], "label": ["a", "b"]}), {}, [{"a": 1}, {"b": 1}], ""),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_the_votes_are_right_and_each_guess_is_a_warning(tmp_path, name):
    content, options, expected, words = CASES[name]
    table, warned = read(tmp_path, content, **options)
    assert counts(table) == expected
    assert words in warned if words else not warned
    assert words in str(table)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("NAÏVE™ côté", "cp1252"),
        ("où…” né", "cp1252"),
        ("café \u200b \x1b[2J ¯\\_(ツ)_/¯ Ã©", "utf-8"),
        ("日本語 😀", "utf-16-le"),
        ("Очень", "utf-32"),
    ],
)
def test_short_and_messy_texts_are_decoded(tmp_path, text, encoding):
    table, warned = read(tmp_path, f"text,label\n{text},a\nüber,b\n".encode(encoding))
    assert (table.texts[0], "--encoding" in warned) == (text, encoding == "cp1252")


def test_a_workbooks_escapes_and_errors(tmp_path):
    book = openpyxl.Workbook()
    for row in (["text", "label"], ["one_x000D_\ntwo_x0009_", "a"]):
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    assert cj.read_votes(tmp_path / "a.xlsx").texts == ["one\r\ntwo\t"]
    book.active.append(["three", "#N/A"])
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(cj.CredalError, match="spreadsheet's error"):
        cj.read_votes(tmp_path / "a.xlsx")


def test_an_archive_and_an_open_file(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("data/train.csv", "text,label\nx,a")
        archive.writestr("data/test.csv", "text,label\ny,b")
        archive.writestr("__MACOSX/._test.csv", b"\0")
    assert cj.read_votes(tmp_path / "a.zip").splits == ["test", "train"]
    for file in (io.StringIO("text,label\né,a"), io.BytesIO("text,label\né,a".encode())):
        assert cj.read_votes(file).texts == ["é"]


@pytest.mark.parametrize("cell", [{"ann": "p|q", "bo": "p"}, {"ann": ["p", "q"], "bo": "p"}])
@pytest.mark.parametrize("options", [{}, {"separator": "|"}])
@pytest.mark.parametrize("column", ["votes", "votes.*"])
def test_sets_by_annotator(tmp_path, cell, options, column):
    rows = [{"text": "x", "votes": cell}, {"text": "y", "votes": {"ann": [], "bo": "q"}}]
    for content in (lines(*rows), pd.DataFrame(rows).to_csv(index=False)):
        table, warned = read(tmp_path, content, multi_label=column, **options)
        assert ([slot.name for slot in table.slots], warned) == (["p", "q"], "")
        assert counts(table, "q") == [{"yes": 1, "no": 1}] * 2


def test_a_hash_divides_labels_only_where_they_also_stand_alone(tmp_path):
    table, _ = read(tmp_path, "text,tags\nx,p#q\ny,q\nz,C#", multi_label="tags", separator="none")
    assert [slot.name for slot in table.slots] == ["C#", "p#q", "q"]
    table, _ = read(tmp_path, "text,tags\nx,p#q\ny,q", multi_label="tags")
    assert [slot.name for slot in table.slots] == ["p", "q"]
    table, warned = read(tmp_path, "text,label\nx,DISH#COST\ny,DISH#TASTE")
    assert (table.slots[0].classes, warned) == (("DISH#COST", "DISH#TASTE"), "")


def test_control_characters_are_shown_escaped(tmp_path, capsys):
    row = {"text": "x", "label": "\x1b[2Jred", "concepts": {"\x9bc\x07": "\u202eyes"}}
    for rows in ([row], [row | {"concepts": {"\x1b[0m": {"a": -1}}}]):
        main(["inspect", str(saved(tmp_path, lines(*rows)))])
    shown = "".join(capsys.readouterr())
    assert shown.replace("\n", "").isprintable()
    assert all(escape in shown for escape in ("\\x1b[2Jred", "\\x9bc\\x07", "\\x1b[0m"))


@pytest.mark.filterwarnings("ignore::credal_jax.CredalWarning")
def test_the_figures_escape_control_characters():
    data = [
        {"id": i, "text": f"t{i}", "label": "ab"[i % 2], "meta": {"k": "\x1b[2J"}}
        for i in range(40)
    ]
    rows = [{"id": str(i), "probabilities": {"a": 0.6, "b": 0.4}} for i in range(40)]
    shown = str(cj.evaluate(rows, data, split="all", by="k", resamples=20))
    assert ("\\x1b[2J" in shown, "\x1b" in shown) == (True, False)


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet"])
def test_an_apostrophe_comes_back_as_it_was(tmp_path, suffix):
    texts, file = ["'=said so", "=1+1", "''@you", "'tis"], tmp_path / f"a{suffix}"
    rows = [{"id": x, "text": x, "doubt_between": ["a"], "queued_for": "data"} for x in texts]
    write_queue(rows, [Slot("label", ("a", "b"))], file)
    frame = {".csv": pd.read_csv, ".parquet": pd.read_parquet}.get(suffix, lambda file: file)(file)
    assert cj.read_votes(file).texts == cj.read_votes(frame).texts == texts
    write_rows(rows, file)
    assert [row["id"] for row in read_rows(file)] == texts


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet"])
def test_nulls_before_numbers_and_lists_of_ids_are_written(tmp_path, suffix):
    rows = [{"id": "a", "novelty": None, "similar": None}] * 1500
    rows.append({"id": "b", "novelty": 0.5, "similar": ["=1", "007"]})
    write_rows(rows, tmp_path / f"a{suffix}")
    back = list(read_rows(tmp_path / f"a{suffix}"))
    if suffix == ".csv":
        assert (back[0]["novelty"], json.loads(back[-1]["similar"])) == ("", ["=1", "007"])
    else:
        assert back == rows


def test_an_address_is_refused_and_makes_no_folder(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(cj.CredalError, match=r"gs://bucket/p.jsonl: only local"):
        write_rows([{"id": "a"}], "gs://bucket/p.jsonl")
    with pytest.raises(cj.CredalError, match="only local files are read"):
        cj.read_votes("s3://bucket/votes.csv")
    for command in (["fit", "a.csv"], ["predict", "model", "a.csv"], ["example"]):
        assert main([*command, "--out=s3://bucket/p.csv"]) == 2
        assert "only local paths" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_monitors_items_are_refused_without_their_topics_labels(tmp_path, monkeypatch):
    items = "id,text,label,topic,queued_for\n1,x,a,topic-1,data\n2,y,%s,topic-1,data\n3,z,,,data"
    file = saved(tmp_path, {"items.csv": items % "b"})
    assert counts(cj.read_votes(file)) == [{"a": 1}, {"b": 1}, {}]
    file.write_text(items % "")
    with pytest.raises(cj.CredalError, match=r"1 rows take their labels from topics\.csv"):
        cj.read_votes(file)
    assert as_table(file, votes=False).texts == ["x", "y", "z"]

    saved(tmp_path, {"topics.csv": "topic,label\ntopic-1,c"})
    assert counts(cj.read_votes(file)) == [{"a": 1}, {"c": 1}, {}]
    monkeypatch.chdir(tmp_path)  # A data frame is in no folder, so this file is not its own.
    with pytest.raises(cj.CredalError, match="not beside it"):
        cj.read_votes(pd.read_csv(file))
