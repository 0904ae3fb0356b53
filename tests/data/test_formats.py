"""A file as people really save it reads as a clean one does, or is refused with its cause."""

import csv
import gzip
import io
import json
import zipfile
from contextlib import nullcontext

import datasets
import openpyxl
import pandas as pd
import pytest

import credal_jax as cj
from credal_jax.data import limits
from credal_jax.data.prediction_files import read_rows, write_rows
from tests.support import counts

HEADER = ["id", "text", "label_1", "label_2", "split"]
GRID = [
    ["007", 'Café, "très" bon;\noui', "None", "1", "train"],
    ["008", "NA", "NA", "unknown", "validation"],
    ["009", "=1+1", "1", "", "test"],
]
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in GRID]


def as_csv(grid=(HEADER, *GRID), **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(grid)
    return text.getvalue()


def as_workbook(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for title, grid in sheets.items():
        page = book.create_sheet(title)
        for row in grid:
            page.append(row)
        for cell in (cell for row in page.iter_rows() for cell in row):
            if cell.value == "=1+1":
                cell.data_type = "s"
            if cell.value == "007":
                cell.value, cell.number_format = 7, "000"
    book.save(file)
    return file.getvalue()


def check(table):
    assert (table.ids, table.texts) == (["007", "008", "009"], [row[1] for row in GRID])
    assert counts(table) == [{"None": 1, "1": 1}, {"NA": 1, "unknown": 1}, {"1": 1}]
    assert table.splits == ["train", "validation", "test"]


UNTIDY = [
    [" ID", "Text ", "Label 1", "LABEL-2", "Split", ""],
    [*GRID[0][:2], " None ", "1.0", "Train", ""],
    [""] * 6,
    [*GRID[1][:4], "val", ""],
    [*GRID[2], ""],
]
FILES = {
    "clean.csv": as_csv(),
    "semicolons.csv": as_csv(delimiter=";").replace(";1;train", ";1,0;train"),
    "declared.csv": "sep=;\n" + as_csv(delimiter=";"),
    "tabs.tsv": as_csv(delimiter="\t"),
    "crlf.csv": as_csv(lineterminator="\r\n", quoting=csv.QUOTE_ALL),
    "bom.csv": as_csv().encode("utf-8-sig"),
    "utf16.txt": as_csv(delimiter="\t").encode("utf-16"),
    "utf16be.csv": as_csv().encode("utf-16-be"),
    "windows.csv": as_csv().encode("cp1252"),
    "title.csv": as_csv(
        [["Review labels", "", "", "", ""], ["Exported", "2024"], [], HEADER, *GRID, [], []]
    ),
    "joined.csv": as_csv([HEADER, GRID[0], HEADER, *GRID[1:]]),
    "untidy.csv": as_csv(UNTIDY),
    "packed.csv.gz": gzip.compress(as_csv().encode()),
    "rows.json": json.dumps(RECORDS, indent=2),
    "wrapped.json": json.dumps({"version": 1, "rows": RECORDS}),
    "columns.json": pd.DataFrame(RECORDS).to_json(),
    "lines.json": "\r\n\r\n".join(map(json.dumps, RECORDS)).encode("utf-8-sig"),
    "lines.jsonl.gz": gzip.compress("\n".join(map(json.dumps, RECORDS)).encode()),
    "table.parquet": pd.DataFrame(RECORDS).to_parquet(),
    "book.xlsx": as_workbook(notes=[["Read me"]], votes=[["A title"], [], HEADER, *GRID]),
}


GUESSED = {"windows.csv": "Windows-1252", "title.csv": "line 4", "book.xlsx": "row 3|'notes'"}


def saved(tmp_path, name, content):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return tmp_path / name


@pytest.mark.parametrize("name", FILES)
def test_each_file_gives_the_clean_result(tmp_path, name):
    with pytest.warns(cj.CredalWarning, match=GUESSED[name]) if name in GUESSED else nullcontext():
        check(cj.read_votes(saved(tmp_path, name, FILES[name])))


def test_objects_in_memory():
    frame = pd.DataFrame(RECORDS).replace("", None)
    for source in (
        RECORDS,
        frame,
        frame.set_index("id"),
        frame.convert_dtypes(),
        datasets.Dataset.from_list(RECORDS),
    ):
        check(cj.read_votes(source))
    numbers = pd.DataFrame({"text": ["a", "b"], "label_1": [1, 2], "label_2": [1.0, None]})
    assert counts(cj.read_votes(numbers)) == [{"1": 2}, {"2": 1}]


def test_a_hub_id_goes_through_datasets(monkeypatch):
    part = datasets.Dataset.from_dict({"text": ["a", "b"], "label": [1, -1]})
    part = part.cast_column("label", datasets.ClassLabel(names=["bad", "good"]))
    hub = {("owner/name", "raw"): datasets.DatasetDict(train=part)}
    monkeypatch.setattr(datasets, "load_dataset", lambda *name: hub[name])
    table = cj.read_votes("owner/name:raw")
    assert (counts(table), table.splits) == ([{"good": 1}, {}], ["train", "train"])
    with pytest.raises(cj.CredalError, match="did not load from the Hugging Face hub"):
        cj.read_votes("owner/other")
    with pytest.raises(cj.CredalError, match="There is no file"):
        cj.read_votes("folder/votes.csv")


def test_a_tsv_file_that_quotes_nothing(tmp_path):
    path = saved(tmp_path, "d.tsv", 'text\tlabel\n"Hi\ta\nyou\tb\nthere"\ta\n')
    assert cj.read_votes(path).texts == ['"Hi', "you", 'there"']


def test_merged_cells_and_a_worksheet_for_each_annotator(tmp_path):
    grid = [["id", "text", "label"], [1, "x", "a"], [None, None, "b"]]
    path = saved(tmp_path, "d.xlsx", as_workbook(Ann=grid, Bo=grid[:2]))
    book = openpyxl.load_workbook(path)
    for area in ("A2:A3", "B2:B3"):
        book["Ann"].merge_cells(area)
    book.save(path)
    assert counts(cj.read_votes(path, sheet="Ann,Bo")) == [{"a": 2, "b": 1}]
    assert "worksheets not read: 'Bo'" in str(cj.read_votes(path, sheet="Ann"))


def test_case_does_not_make_a_new_class():
    table = cj.read_votes([{"text": "x", "label": ["Good", "good", "good ", "GOOD", "very  bad"]}])
    assert counts(table) == [{"good": 4, "very bad": 1}]


BROKEN = {
    "empty.csv": ("", "is empty"),
    "empty.jsonl": ("\n", "is empty"),
    "header.csv": ("text,label\n", "no rows of data"),
    "short.csv": ("id,text,label\n1,a,b\n2,c", "looks cut off: line 3"),
    "open.csv": ('text,label\na,b\n"c,d', "line 3 opens a quote"),
    "long.csv": ("text,label\na,b\nc,d,e\nf,g", "line 3 has more cells"),
    "twice.csv": ("text,label,Label\na,b,c", "two columns named"),
    "headless.csv": ("Nice place,good\nAwful,bad", "no column of texts"),
    "cut.jsonl": ('{"text": "a"}\n{"text": "b', "line 2 is cut off"),
    "bad.jsonl": ('{"text": "a"}\n{text}\n{"text": "c"}', "line 2 is not valid JSON"),
    "indented.json": (json.dumps(RECORDS[0], indent=1) * 2, "one object on each line"),
    "scalar.jsonl": ('{"text": "a"}\n3', "line 2: expected an object"),
    "keys.json": ('{"1": {"text": "a"}, "1": {"text": "b"}}', "key '1' twice"),
    "cut.csv.gz": (FILES["packed.csv.gz"][:-12], "cut off"),
    "cut.parquet": (FILES["table.parquet"][:-12], "cut off"),
    "cut.xlsx": (FILES["book.xlsx"][:-40], "cut off"),
    "two.xlsx": (as_workbook(a=[HEADER, *GRID], b=[HEADER, *GRID]), "--sheet"),
    "formulas.xlsx": (as_workbook(a=[["text", "label"], ["a", "=A2"]]), "formulas with no stored"),
    "old.xls": (b"\xd0\xcf\x11\xe0", "Save it as xlsx"),
    "mixed.csv": (
        ("text,label" + "\né,a" * 20).encode() + b"\n\xe9,b",
        "line 22 is not valid utf-8",
    ),
    "deep.jsonl": ('{"text": "a", "meta": ' + "[" * 40 + "]" * 40 + "}", "nested more than 16"),
    "deeper.json": ("[" * 100_000, "nested more than 16"),
    "huge.csv": (
        "text,label\n" + "a" * (limits.ROW_CHARACTERS + 1) + ",b",
        "line 2 has a cell of more",
    ),
    "huge.jsonl": (json.dumps({"text": "a" * (limits.ROW_CHARACTERS + 1)}), "more than 4194304"),
    "classes.csv": (
        "text,label\n" + "".join(f"t,{i % 600}\n" for i in range(3000)),
        "limit is 500",
    ),
    "concepts.json": (
        json.dumps({"text": "a", "concepts": dict.fromkeys(map(str, range(600)), "x")}),
        "500 concepts",
    ),
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_file_is_named_with_its_cause(tmp_path, name):
    content, message = BROKEN[name]
    with pytest.raises(cj.CredalError, match=message) as caught:
        cj.read_votes(saved(tmp_path, name, content))
    assert name in str(caught.value) or name in ("classes.csv", "concepts.json")


def test_a_file_that_unpacks_too_large(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "FILE_BYTES", 10_000)
    with zipfile.ZipFile(tmp_path / "d.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", "a" * 20_000)
    for path in (tmp_path / "d.xlsx", saved(tmp_path, "d.csv.gz", gzip.compress(b"a" * 20_000))):
        with pytest.raises(cj.CredalError, match="once unpacked"):
            cj.read_votes(path)


def test_formulas_stay_text_in_csv_and_come_back_whole(tmp_path):
    texts = ["=1+1", "+cmd", "-2+3", "@SUM(A1)", "\t=1", " =1", "'=1", "-1", "plain"]
    rows = [{"id": text, "probabilities": {"=a.b": 1.0}, "epistemic": -3.5} for text in texts]
    write_rows(rows, tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        _, *cells = csv.reader(file)
    assert [row[0] for row in cells] == [f"'{text}" for text in texts[:-2]] + texts[-2:]
    assert cells[0][1:] == ["1.0", "-3.5"]
    back = list(read_rows(tmp_path / "out.csv"))
    assert ([row["id"] for row in back], back[0]["probabilities"]) == (texts, {"=a.b": "1.0"})


def test_a_failed_write_leaves_the_old_file(tmp_path):
    def rows():
        yield {"id": "1"}
        raise OSError(28, "No space left on device")

    path = saved(tmp_path, "out.jsonl", "old")
    with pytest.raises(cj.CredalError, match="No space left"):
        write_rows(rows(), path)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("out.jsonl", "old")]


def test_a_folder_with_only_a_readme_is_refused(tmp_path):
    (tmp_path / "README.txt").write_text("The votes will follow.")
    with pytest.raises(cj.CredalError, match="holds no CSV"):
        cj.read_votes(tmp_path)
