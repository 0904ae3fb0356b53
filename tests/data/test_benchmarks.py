import json
import zipfile

import datasets
import numpy as np
import pandas as pd
import pytest

import credal_jax as cj
from credal_jax.cli.main import main
from credal_jax.data.benchmarks import EMOTIONS
from experiments.paper.questions import load_questions
from tests.support import SMALL_FLAGS, counts, needs_data

ASPECTS = ["food", "service", "ambiance", "noise"]


@pytest.fixture(scope="module")
def official():
    with zipfile.ZipFile(needs_data("cebab", "CEBaB-v1.1.zip")) as files:
        names = {"train_exclusive": "train_exclusive", "validation": "dev", "test": "test"}
        return {
            split: json.loads(files.read(f"CEBaB-v1.1/{name}.json"))
            for split, name in names.items()
        }


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*are in both train and")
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
        again = cj.read_votes(tmp_path / "cebab.csv", concepts=ASPECTS)
        assert again.ids == table.ids
        assert {name: counts(again, name) for name in by_slot} == by_slot


@pytest.mark.slow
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


def test_hatexplains_official_files(tmp_path, monkeypatch):
    def post(*votes):
        annotators = [
            {"label": x, "annotator_id": i, "target": t} for i, (x, t) in enumerate(votes)
        ]
        return {"annotators": annotators, "rationales": [], "post_tokens": ["made", str(votes)]}

    posts = {
        "1_gab": post(("normal", ["None"]), ("offensive", ["A", "B"]), ("normal", ["A"])),
        "2_gab": post(*[("hatespeech", ["B"])] * 3),
        "3_gab": post(("normal", ["C"]), ("offensive", ["C"]), ("hatespeech", ["C"])),
    }
    monkeypatch.setenv("CREDAL_JAX_DATA", str(tmp_path))
    (tmp_path / "dataset.json").write_text(json.dumps(posts))
    with pytest.raises(cj.CredalError, match="post_id_divisions"):
        cj.load_benchmark("hatexplain")
    divisions = tmp_path / "post_id_divisions.json"
    divisions.write_text(json.dumps({"train": ["2_gab"], "val": ["1_gab"], "test": []}))
    table = cj.load_benchmark("hatexplain")
    assert (table.ids, table.splits) == (["2_gab", "1_gab"], ["train", "validation"])
    assert [slot.name for slot in table.slots] == ["label", "A", "B"]
    assert counts(table)[1] == {"normal": 2, "offensive": 1}
    assert counts(table, "A") == [{"no": 3}, {"no": 1, "yes": 2}]
    divisions.write_text(json.dumps({"train": ["9_gab"], "val": [], "test": []}))
    with pytest.raises(cj.CredalError, match=r"dataset.json is damaged \(it lacks '9_gab'"):
        cj.load_benchmark("hatexplain")


@pytest.mark.slow
def test_goemotions_has_its_published_sizes_and_disagreement_only_from_raters():
    names = needs_data("goemotions", "labels.txt").read_text().split()
    table = cj.load_benchmark("goemotions")
    assert [slot.name for slot in table.slots] == names
    parts = [table.split(name) for name in ("train", "dev", "test")]
    assert list(map(len, parts)) == [43_410, 5426, 5427]
    assert [part.shows_ambiguity.any(-1).sum() for part in parts] == [1051, 126, 110]


@pytest.mark.parametrize("source", ["files", "hub"])
def test_goemotions_raw_ratings(source, tmp_path, monkeypatch):
    comments = {"train": ("a", [0, 2]), "validation": ("b", [27]), "test": ("c", [1, 2])}
    ratings = [
        {"id": name, **{emotion: int(k in chosen) for k, emotion in enumerate(EMOTIONS)}}
        for name, chosen in (("a", [0, 2]), ("a", [0]), ("a", []), ("a", [2, 3]), ("z", [5]))
    ]
    monkeypatch.setenv("CREDAL_JAX_DATA", str(tmp_path))
    if source == "files":
        pd.DataFrame(ratings).to_csv(tmp_path / "goemotions_1.csv", index=False)
        for split, (name, labels) in zip(("train", "dev", "test"), comments.values(), strict=True):
            line = f'"""{name}"" said"\t{",".join(map(str, labels))}\t{name}\n'
            (tmp_path / f"{split}.tsv").write_text(line)
    else:
        rows = {
            s: [{"id": n, "text": f'"{n}" said', "labels": x}] for s, (n, x) in comments.items()
        }
        hub = {"simplified": rows, "raw": {"train": ratings}}
        monkeypatch.setattr(datasets, "load_dataset", lambda _, config: hub[config])
    table = cj.load_benchmark("goemotions")
    assert table.texts[0] == '"a" said'
    assert counts(table, "anger") == [{"no": 1, "yes": 2}, {"no": 1}, {"yes": 1}]
    assert table.shows_ambiguity.any(-1).tolist() == [True, False, False]


@pytest.mark.parametrize("name", ["maqa", "ambigqa"])
def test_the_starred_questions_from_the_hub(name, tmp_path, monkeypatch):
    row = {"question": "Which rivers?", "rephrased_question": "Name a river."}
    row |= {"answers": [["Seine"], ["Rhine", "Rhein"]], "probabilities": [0.25, 0.75]}
    rows = [row | {"counts": [1, 3]}, row | {"rephrased_question": "None?", "counts": [0, 0]}]
    monkeypatch.setenv("CREDAL_JAX_DATA", str(tmp_path))
    hub = {f"ttomov/{name}_star": {"train": datasets.Dataset.from_list(rows)}}
    monkeypatch.setattr(datasets, "load_dataset", lambda repository, _: hub[repository])
    assert load_questions(name) == [
        ("Name a river.", (("Rhine", "Rhein"), ("Seine",)), (0.75, 0.25))
    ]


@pytest.mark.slow
def test_protoqa():
    needs_data("protoqa", "dev.scraped.jsonl")
    questions = load_questions("protoqa")
    assert 1000 < len(questions) <= 980 + 52
    assert all(sum(question.shares) == pytest.approx(1) for question in questions)
