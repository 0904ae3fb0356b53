"""Datasets' own objects and errors, made from local files."""

import datasets
import pytest
from datasets import ClassLabel, Dataset, Features, List, Value

import credal_jax as cj
from credal_jax.data.blocks import item_blocks
from credal_jax.data.options import ReadOptions
from credal_jax.data.sources import load_from_hub
from tests.support import counts

MOOD = ClassLabel(names=["bad", "good"])


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")


@pytest.fixture(params=["stored", "streamed"])
def dataset(request):
    def make(feature, cells):
        features = Features({"text": Value("string"), "label": feature})
        stored = Dataset.from_dict({"text": ["a", "b"], "label": cells}, features)
        return stored if request.param == "stored" else stored.to_iterable_dataset()

    return make


@pytest.mark.parametrize(
    ("feature", "cells", "column"),
    [
        (MOOD, [1, -1], "label"),
        (List(MOOD), [[1, -1], None], "label"),
        (datasets.LargeList(MOOD), [[1], []], "label"),
        ({"mood": List(MOOD)}, [{"mood": [1]}, {"mood": [-1]}], "label.mood"),
        (List({"mood": MOOD}), [[{"mood": 1}], []], "label.mood"),
    ],
)
def test_classes_are_named_at_any_depth_and_minus_one_is_no_vote(dataset, feature, cells, column):
    table = cj.read_votes({"train": dataset(feature, cells)}, label=column)
    assert (counts(table), table.splits) == ([{"good": 1}, {}], ["train", "train"])


def test_a_class_labels_names_and_order_are_kept_in_every_container(tmp_path):
    names = ["worst", "so, so", "NA", "best"]
    features = Features({"text": Value("string"), "label": ClassLabel(names=names)})
    part = Dataset.from_dict({"text": ["a", "b", "c"], "label": [3, 1, -1]}, features)
    part.to_parquet(tmp_path / "a.parquet")
    for source in (part, part.to_iterable_dataset(), part.data.table, tmp_path / "a.parquet"):
        table = cj.read_votes(source)
        assert table.slots[0].classes == tuple(names)
        assert counts(table) == [{"best": 1}, {"so, so": 1}, {}]


def test_minus_one_is_a_class_in_a_plain_column(dataset):
    assert counts(cj.read_votes(dataset(Value("int64"), [1, -1]))) == [{"1": 1}, {"-1": 1}]


@pytest.mark.skipif(not hasattr(datasets, "Json"), reason="this Datasets has no Json feature")
def test_cells_of_mixed_types_are_decoded(dataset):
    table = cj.read_votes(dataset(datasets.Json(), ["good", {"bad": 2}]))
    assert counts(table) == [{"good": 1}, {"bad": 2}]


def test_a_selection_and_a_format_are_respected():
    part = Dataset.from_dict({"text": ["a", "b", "c"], "label": ["x", "y", "z"]})
    assert cj.read_votes(part.select([2, 0]).with_format("numpy")).texts == ["c", "a"]


def test_a_saved_folder_is_read_with_its_classes_and_splits(tmp_path):
    features = Features({"text": Value("string"), "label": MOOD})
    train, test = (
        Dataset.from_dict({"text": [text], "label": [label]}, features)
        for text, label in (("a", 1), ("b", 0))
    )
    folder = tmp_path / "saved"
    datasets.DatasetDict(train=train, test=test).save_to_disk(folder)
    for source in (folder, [folder / "train", folder / "test"]):
        table = cj.read_votes(source)
        assert (counts(table), table.splits) == ([{"good": 1}, {"bad": 1}], ["train", "test"])
    (block,) = item_blocks(folder / "test", ReadOptions())
    assert block.texts == ["b"]

    next(folder.glob("test/*.arrow")).write_bytes(b"cut")
    with pytest.raises(cj.CredalError, match="incomplete or damaged"):
        cj.read_votes(folder)


def test_the_configurations_are_listed(tmp_path):
    entries = "".join(f"- config_name: {n}\n  data_files: {n}.csv\n" for n in ("raw", "clean"))
    (tmp_path / "README.md").write_text(f"---\nconfigs:\n{entries}---\n")
    for name in ("raw", "clean"):
        (tmp_path / f"{name}.csv").write_text("text,label\na,b\n")
    with pytest.raises(cj.CredalError, match=r"configurations \['raw', 'clean'\].*:NAME"):
        load_from_hub(str(tmp_path))


def test_a_script_is_not_run(tmp_path):
    (tmp_path / f"{tmp_path.name}.py").write_text("raise SystemExit")
    with pytest.raises(cj.CredalError, match=r"scripts.*Download its data files"):
        load_from_hub(str(tmp_path))


def test_offline_with_nothing_cached():
    with pytest.raises(cj.CredalError, match=r"owner/name.*Offline"):
        cj.read_votes("owner/name")


def test_a_benchmark_whose_schema_has_changed(monkeypatch):
    monkeypatch.delenv("CREDAL_JAX_DATA", raising=False)
    monkeypatch.setattr(datasets, "load_dataset", lambda *_: {"train": []})
    with pytest.raises(cj.CredalError, match="lacks 'train_inclusive'"):
        cj.load_benchmark("cebab")
