import json
import zipfile

import datasets
import numpy as np
import pandas as pd
import pytest

import credal_jax as cj
from credal_jax.cli.main import main
from tests.support import SMALL_FLAGS, counts, needs_data, quietly

ASPECTS = ["food", "service", "ambiance", "noise"]


@pytest.fixture(scope="module")
def official():
    with zipfile.ZipFile(needs_data("cebab", "CEBaB-v1.1.zip")) as files:
        names = {"train_exclusive": "train_exclusive", "validation": "dev", "test": "test"}
        return {
            split: json.loads(files.read(f"CEBaB-v1.1/{name}.json"))
            for split, name in names.items()
        }


def test_cebab_has_its_published_sizes(official):
    table = cj.load_benchmark("cebab")
    assert [len(table.split(name)) for name in ("train", "dev", "test")] == [11_728, 1673, 1689]
    assert table.slots[0].classes == ("negative", "neutral", "positive")
    stars = [row["review_label_distribution"] for row in official["test"]]
    assert table.split("test").votes[:, 0, 0].tolist() == [
        s.get("1", 0) + s.get("2", 0) for s in stars
    ]
    missing = [row["noise_aspect_label_distribution"] == "" for row in official["test"]]
    assert (~table.split("test").annotated[:, 4]).tolist() == missing
    with pytest.raises(cj.CredalError, match="train=inclusive"):
        cj.load_benchmark("cebab", train="other")


def test_cebab_with_mappings_as_text_as_on_the_hub(official, monkeypatch):
    expected = cj.load_benchmark("cebab:train=exclusive:classes=5")
    hub = {
        split: [{k: str(v) for k, v in row.items()} for row in rows]
        for split, rows in official.items()
    }
    monkeypatch.delenv("CREDAL_JAX_DATA")
    monkeypatch.setattr(datasets, "load_dataset", lambda *_: hub)
    table = cj.load_benchmark("cebab", train="exclusive", classes=5)
    assert table.votes.shape == (1755 + 1673 + 1689, 5, 5)
    assert (table.votes == expected.votes).all()


def test_cebab_in_long_wide_and_count_form_has_the_same_votes(tmp_path):
    needs_data("cebab", "CEBaB-v1.1.zip")
    table = cj.load_benchmark("cebab")
    by_slot = {slot.name: counts(table, slot.name) for slot in table.slots}
    long, wide, counted = [], [], []
    for i, (name, text, split) in enumerate(zip(table.ids, table.texts, table.splits, strict=True)):
        item = {"id": name, "text": text, "split": split}
        votes = {
            s: [c for c, n in rows[i].items() for _ in range(int(n))] for s, rows in by_slot.items()
        }
        for k in range(max(map(len, votes.values()))):
            long.append(item | {"annotator": k} | {s: v[k] for s, v in votes.items() if k < len(v)})
        wide.append(item | {f"{s}_{k + 1}": c for s, v in votes.items() for k, c in enumerate(v)})
        counted.append(
            item
            | {
                f"{s.name}_{c}": votes[s.name].count(c)
                for s in table.slots
                if votes[s.name]
                for c in s.classes
            }
        )
    for rows in (long, wide, counted):
        pd.DataFrame(rows).to_csv(tmp_path / "cebab.csv", index=False)
        again = quietly(cj.read_votes, tmp_path / "cebab.csv", concepts=ASPECTS)
        assert again.ids == table.ids
        assert {name: counts(again, name) for name in by_slot} == by_slot


def test_hatexplain_goes_through_fit_as_any_file_would(tiny_encoder, tmp_path, capsys):
    path = needs_data("hatexplain", "votes.csv.gz")
    flags = [
        f"--out={tmp_path / 'model'}",
        f"--encoder={tiny_encoder}",
        "--preset=paper",
        "--max_length=16",
    ]
    assert main(["fit", str(path), *flags, *SMALL_FLAGS]) == 0
    assert "919 of 'undecided'" in capsys.readouterr().err
    assert cj.load(tmp_path / "model").slots[0].classes == ("hatespeech", "normal", "offensive")
    table = cj.load_benchmark("hatexplain")
    assert [len(table.split(name)) for name in ("train", "val", "test")] == [15_383, 1922, 1924]
    assert np.unique(table.votes[:, 0].sum(-1)).tolist() == [3]
    assert "None" in table.slots[-1].classes
