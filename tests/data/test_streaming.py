"""Reading and writing in blocks gives what doing it at once gives, in little memory."""

import csv
import gzip
import io
import json
import random
import tracemalloc
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from credal_jax.data import blocks, limits, prediction_files
from credal_jax.data.blocks import item_blocks
from credal_jax.data.given import as_table
from credal_jax.data.options import ReadOptions
from credal_jax.data.prediction_files import write_rows
from credal_jax.errors import CredalError

NOTHING = ReadOptions()
TEXTS = ['Café, "très"\r\nbon', "plain", "a\tb", "€ 5", "x\ny", ""]
ROWS = [{"id": f"{i:03}", "text": f"{TEXTS[i % 6]}{i}", "group": f"g{i % 4}"} for i in range(40)]
BARE = [{"text": f"t{i}"} for i in range(40)]


def as_lines(rows, **style):
    return "".join(json.dumps(row, **style) + "\n" for row in rows)


def as_csv(rows, **dialect):
    text = io.StringIO()
    writer = csv.DictWriter(text, dict.fromkeys(name for row in rows for name in row), **dialect)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def as_parquet(rows):
    file = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows), file)
    return file.getvalue()


def saved(folder, name, content):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


def outcome(read):
    """Every item's fields, or the error's words."""
    try:
        tables = list(read())
    except CredalError as error:
        return str(error)
    contents = [np.asarray(content).tolist() for t in tables for content in t.contents]
    fields = (zip(t.ids, t.splits, t.groups, t.meta, strict=True) for t in tables)
    return list(zip((row for rows in fields for row in rows), contents, strict=True))


@pytest.fixture
def both_ways(monkeypatch, recwarn):
    """Checks that tiny pieces give what one piece gives, and returns that."""

    def compare(source, options=NOTHING, remembered=None, streams=True):
        warnings.simplefilter("always")
        whole = outcome(lambda: [as_table(source, options, remembered=remembered, votes=False)])
        warned = {str(warning.message) for warning in recwarn}
        recwarn.clear()
        with monkeypatch.context() as patch:
            patch.setattr(blocks, "STREAM_BYTES", 0)
            patch.setattr(blocks, "_PART_ROWS", 3)
            patch.setattr("credal_jax.data.formats._BLOCK", 41)
            if streams:
                patch.setattr(blocks, "as_table", None)
                patch.setattr(limits, "FILE_BYTES", 1500)
            cut = outcome(lambda: item_blocks(source, options, remembered=remembered, size=7))
        assert (cut, {str(warning.message) for warning in recwarn}) == (whole, warned)
        return whole

    return compare


SOUND = {
    "a.jsonl": as_lines(ROWS),
    "a.jsonl.gz": gzip.compress(as_lines(ROWS).encode()),
    "a.csv": as_csv(ROWS),
    "mac.csv": as_csv(BARE, lineterminator="\r"),
    "titled.csv": "Export\n\n" + as_csv(ROWS[:20]) + as_csv(ROWS[20:]),
    "declared.csv": "sep=;\n" + as_csv(ROWS, delimiter=";"),
    "marked.csv": as_csv(ROWS).encode("utf-8-sig"),
    "wide.tsv": as_csv(ROWS, delimiter="\t").encode("utf-16"),
    "late_windows.csv": as_csv([*BARE[1:], {"text": "café au lait"}]).encode("cp1252"),
    "late_quote.tsv": "id\ttext\n" + "".join(f"{i}\tt\n" for i in range(39)) + '39\t"So" good\n',
    "a.parquet": as_parquet([row | {"meta": {"n": i}} for i, row in enumerate(ROWS)]),
    "vectors.parquet": as_parquet([{"features": [i, 0.5]} for i in range(40)]),
    "late.jsonl": as_lines([*BARE[1:], {"Text": "a", "id": 7, "text_pair": "b", "meta": [1]}]),
    "late_text.jsonl": as_lines([{"body": ["x", 1]}] * 39 + [{"text": "a"}]),
    "late_nested.jsonl": as_lines([{"data": {"n": 1}}] * 39 + [{"data": {"text": "a"}}]),
}


@pytest.mark.parametrize("name", SOUND)
def test_a_file_gives_the_same_items(tmp_path, both_ways, name):
    items = both_ways(saved(tmp_path, name, SOUND[name]))
    assert (type(items), len(items)) == (list, 40)


BROKEN = {
    "cut.jsonl": (as_lines(ROWS)[:-9], "line 40 is cut off"),
    "bad.jsonl": (as_lines(BARE) + '{"text": "a"} {}\n', "line 41 is not valid JSON at column 15"),
    "other.jsonl": (as_lines([*ROWS, {"id": "001", "text": "b"}]), "line 41: id '001' has another"),
    "object.jsonl": (as_lines([*BARE, {"text": [1]}]), "line 41: the text is"),
    "width.jsonl": (as_lines([{"features": [1, 2]}] * 9 + [{"features": [1]}]), "line 10 has 1"),
    "short.csv": (as_csv(ROWS) + "41,a", "looks cut off"),
    "long.csv": (as_csv(BARE) + "a,\nb\n", "line 42 has more cells"),
    "open.csv": (as_csv(BARE) + '"a', "line 42 opens a quote"),
    "nul.csv": (as_csv(BARE) + "\0", "line 42 holds a NUL"),
    "mixed.csv": ((as_csv(BARE) + "é\n" * 20).encode() + b"\xe9 a\n", "line 62 is not valid"),
    "header.csv": ("id,text\n", "no rows of data"),
    "cut.csv.gz": (gzip.compress(as_csv(ROWS).encode())[:-12], "cut off or damaged"),
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_fault_gives_the_same_error(tmp_path, both_ways, name):
    content, message = BROKEN[name]
    assert message in both_ways(saved(tmp_path, name, content))


@pytest.mark.parametrize("seed", range(30))
def test_rows_merge_across_blocks_and_files(tmp_path, both_ways, seed):
    draw = random.Random(seed)

    def row():
        number = draw.randrange(12)
        text = draw.choice([f"é {number}", f" e\u0301  {number}", ""])
        return {
            "id": draw.choice([number, f"{number}.0", None]),
            "text": "another" if draw.random() < 0.005 else text,
            "split": draw.choice(["", "", "train", "dev", "other"]),
            "group": draw.choice(["", "", "g", "h"]),
            "meta": draw.random(),
        } | ({"annotator": "ann"} if seed % 2 else {})

    saved(tmp_path, "more.jsonl", as_lines([row() for _ in range(25)]))
    saved(tmp_path, "test.csv", as_csv([row() for _ in range(15)]))
    both_ways(tmp_path)


def test_options_may_name_a_late_column(tmp_path, both_ways):
    path = saved(tmp_path, "a.jsonl", as_lines([*BARE, {"said": "a", "source": "web"}]))
    items = both_ways(path, ReadOptions(meta=("source",)), ReadOptions(text="said", id="absent"))
    assert (items[0][0][3], items[-1][1]) == ({"source": None}, "a")


def test_a_named_encoding_needs_no_byte_order_mark(tmp_path, both_ways):
    path = saved(tmp_path, "a.csv", as_csv(ROWS).encode("utf-16-le"))
    assert both_ways(path, ReadOptions(encoding="UTF-16"))[3][1] == ROWS[3]["text"]


def test_other_sources_are_read_whole(tmp_path, both_ways):
    tasks = [row | {"label": "good", "answer": "accept", "_session_id": "ann"} for row in BARE]
    for source in (
        ROWS,
        as_table(ROWS, votes=False),
        saved(tmp_path, "array.json", json.dumps(ROWS)),
        saved(tmp_path, "keyed.json", json.dumps(dict(enumerate(BARE)))),
        saved(tmp_path, "prodigy.jsonl", as_lines(tasks)),
    ):
        assert len(both_ways(source, streams=False)) == 40


@pytest.mark.parametrize("threshold", [0, 2**24])
def test_blocks_are_full(tmp_path, monkeypatch, threshold):
    monkeypatch.setattr(blocks, "STREAM_BYTES", threshold)
    path = saved(tmp_path, "a.csv", as_csv(ROWS * 3))
    assert [len(table) for table in item_blocks(path, NOTHING, size=16)] == [16, 16, 8]


def test_a_file_that_grows_meanwhile_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "STREAM_BYTES", 0)
    tables = item_blocks(saved(tmp_path, "a.csv", as_csv(BARE)), NOTHING, size=7)
    next(tables)
    saved(tmp_path, "a.csv", as_csv(BARE * 2))
    with pytest.raises(CredalError, match="changed while it was read"):
        list(tables)


def peak(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def long_rows():
    return ({"id": str(i), "text": f"{i}" + "x" * 4000} for i in range(1000))


@pytest.mark.parametrize("suffix", [".jsonl", ".csv", ".parquet"])
def test_four_megabytes_are_written_and_read_in_one(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(prediction_files, "_BLOCK", 10)
    monkeypatch.setattr(blocks, "STREAM_BYTES", 0)
    monkeypatch.setattr(blocks, "_PART_ROWS", 10)
    path, sizes = tmp_path / f"a{suffix}", []
    write_rows(BARE, path)  # What is imported on first use is not the rows' memory.
    list(item_blocks(path, NOTHING))
    assert peak(lambda: write_rows(long_rows(), path)) < 2**20
    assert peak(lambda: sizes.extend(map(len, item_blocks(path, NOTHING, size=10)))) < 2**20
    assert sum(sizes) == 1000


@pytest.mark.parametrize("first", [{}, {"id": None}, {"id": "a\r\nb", "p": 0.5}])
def test_csv_pads_the_rows_before_a_late_column(tmp_path, monkeypatch, first):
    monkeypatch.setattr(prediction_files, "_BLOCK", 2)
    write_rows(iter([first] * 5 + [{"id": "z", "meta": {"n": 1}}]), tmp_path / "a.csv")
    expected = as_csv([first] * 5 + [{"id": "z", "meta.n": 1}])
    assert (tmp_path / "a.csv").read_bytes() == expected.encode("utf-8-sig")


@pytest.mark.parametrize(
    ("early", "late", "typed"),
    [
        (None, {"a": 1}, True),
        ({"b": 1}, {"a": "x", "b": 0.5}, True),
        ([], ["x"], True),
        ({"a": {}}, {"a": {"b": 1}}, True),
        ({"a": {}}, {"a": {}}, False),
        ({"a": 1}, {"a": "x"}, False),
        (["x"], "xyz", False),
        (1, 2**70, False),
        (2**60 + 1, 0.5, False),
    ],
)
def test_parquet_finds_one_type_for_early_and_late_rows(tmp_path, monkeypatch, early, late, typed):
    monkeypatch.setattr(prediction_files, "_BLOCK", 2)
    monkeypatch.setattr(prediction_files, "_BLOCKS_PER_GROUP", 2)
    cells = [None, None, *[early] * 4, late]
    rows = ({"id": "a"} | ({} if cell is None else {"meta": cell}) for cell in cells)
    write_rows(rows, tmp_path / "a.parquet")
    expected = pa.array(cells if typed else list(map(json.dumps, cells)))
    assert pq.read_table(tmp_path / "a.parquet").equals(
        pa.table({"id": ["a"] * 7, "meta": expected})
    )


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_a_failure_among_the_rows_leaves_the_old_file(tmp_path, name):
    def rows():
        yield from BARE * 60
        raise CredalError("a late fault")

    with pytest.raises(CredalError, match="a late fault"):
        write_rows(rows(), saved(tmp_path, name, "old"))
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [(name, "old")]
