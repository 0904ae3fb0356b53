import csv
import json
import shutil

import pandas as pd
import pytest

import credal_jax as cj
from credal_jax.cli.flags import parse, parse_classes
from credal_jax.cli.main import main
from credal_jax.data.synthetic import synthetic_reviews
from tests.support import SMALL_FLAGS, finish, start


def run(*arguments):
    return main([str(argument) for argument in arguments])


@pytest.fixture(scope="module")
def job(tiny_encoder, tmp_path_factory):
    """A user's spreadsheet, with names that need flags, and the model fitted to it."""
    folder = tmp_path_factory.mktemp("job")
    stars = {"negative": "1", "neutral": "3", "positive": "5"}
    with (folder / "votes.csv").open("w", newline="") as file:
        writer = csv.writer(file, delimiter=";")
        writer.writerow(["ID", "Split", "Was geschrieben", "Sterne", "Essen"])
        for row in synthetic_reviews({"train": 500, "dev": 500, "test": 100}):
            label, food = (
                [c for c, n in v.items() for _ in range(n)]
                for v in (row["label"], row["concepts"]["food"])
            )
            writer.writerow(
                [
                    row["id"],
                    row["split"],
                    row["text"],
                    ",".join(map(stars.get, label)),
                    ",".join(food),
                ]
            )
    flags = [
        "--text=Was geschrieben",
        "--label=Sterne",
        "--concepts=food=Essen",
        "--classes=5==good,3=-bad,1=-bad",
    ]
    (folder / "flags").write_text("\n".join([*flags, *SMALL_FLAGS, f"--encoder={tiny_encoder}"]))
    assert (
        run(
            "fit", folder / "votes.csv", "--out", folder / "model", f"--flagfile={folder / 'flags'}"
        )
        == 0
    )
    assert sorted(path.name for path in folder.iterdir()) == ["flags", "model", "votes.csv"]
    return folder


def test_evaluate_remembers_the_columns_and_the_classes(job, tmp_path, capsys):
    assert (
        run(
            "evaluate",
            job / "model",
            job / "votes.csv",
            "--json",
            tmp_path / "f.json",
            "--resamples=20",
            "--critical=-bad",
        )
        == 0
    )
    figures = json.loads((tmp_path / "f.json").read_text())
    assert (figures["items"], list(figures["classes"])) == (100, ["=good", "-bad"])
    assert (
        figures["figures"]["accuracy"]["value"] > figures["figures"]["majority_baseline"]["value"]
    )
    out = capsys.readouterr().out
    assert "noise ceiling" in out
    assert "Critical items given a safe label" in out


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
def test_predictions_in_each_format_are_judged_as_the_model_is(job, tmp_path, suffix):
    out = tmp_path / f"rows.{suffix}"
    assert run("predict", job / "model", job / "votes.csv", f"--out={out}") == 0
    read = {
        "jsonl": lambda f: pd.read_json(f, lines=True),
        "csv": pd.read_csv,
        "parquet": pd.read_parquet,
    }
    assert read[suffix](out)["id"].tolist() == [f"synthetic-{i}" for i in range(1100)]
    flags = (job / "flags").read_text().splitlines()[:4]
    assert (
        run(
            "evaluate",
            out,
            job / "votes.csv",
            *flags,
            "--json",
            tmp_path / "f.json",
            "--resamples=0",
        )
        == 0
    )
    direct = cj.load(job / "model").evaluate(job / "votes.csv", resamples=0).to_dict()["figures"]
    for name, figure in json.loads((tmp_path / "f.json").read_text())["figures"].items():
        assert figure["value"] == pytest.approx(direct[name]["value"], abs=1e-3), name


def test_texts_that_the_encoder_cannot_see_are_flagged_and_never_trusted(job, tmp_path):
    texts = ["", "🍝🍝", "美味しい", "The soup was lovely. " * 2000, "The soup was lovely."]
    rows = [{"text": text, "meta": {"n": i}} for i, text in enumerate(texts)]
    with pytest.warns(cj.CredalWarning, match="1 of 5 texts were cut"):
        found = cj.load(job / "model").predict(rows)
    assert [row.flags for row in found] == [
        ["empty"],
        ["unknown_tokens"],
        ["unknown_tokens"],
        ["truncated"],
        [],
    ]
    assert "trust" not in found.action[:4]
    assert found[2].to_dict()["meta"] == {"n": 2}


def test_an_encoder_folder_may_move_but_not_change(job, tiny_encoder, tmp_path, cache):
    moved = shutil.copytree(tiny_encoder, tmp_path / "moved")
    assert (
        cj.load(job / "model", encoder=moved).predict(["soup"])[0]
        == cj.load(job / "model").predict(["soup"])[0]
    )
    (moved / "config.json").write_text((moved / "config.json").read_text().replace("gelu", "relu"))
    with pytest.raises(cj.CredalError, match="not the one that this model was fitted with"):
        cj.load(job / "model", encoder=moved).predict(["soup"])


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train votes.csv", "no command 'train'"),
        ("fit votes.csv", "Usage: credal-jax fit"),
        ("fit votes.csv --out=model", "--overwrite"),
        ("fit votes.csv --out=new --sead=1", "Did you mean: seed"),
        ("fit votes.csv --out=new --seed=x", "--seed"),
        ("fit votes.csv --out=new --flagfile=absent", "flagfile"),
        ("fit absent.csv --out=new", "no file absent.csv"),
        ("fit votes.csv --out=votes.csv/new", "not a folder"),
        ("inspect votes.csv --text=body", "--text: votes.csv has no column 'body'"),
        ("predict model votes.csv --out=rows.txt", ".jsonl, .csv or .parquet"),
        ("predict model votes.csv --out=votes.csv", "would be lost"),
        ("predict absent votes.csv --out=rows.csv", "absent is not a model"),
        ("evaluate model votes.csv --split=holdout", "no 'holdout' rows"),
    ],
)
def test_a_mistake_exits_with_two_and_one_message(job, monkeypatch, capsys, command, message):
    monkeypatch.chdir(job)
    capsys.readouterr()
    assert main(command.split()) == 2
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert message in err


def test_awkward_class_names_and_a_home_folder_in_flags(monkeypatch):
    assert parse_classes([r"<\=5=low,Yes\, sure", r"food:a\:b=c"]) == {
        "label": {"<=5": "low", "Yes, sure": "Yes, sure"},
        "food": {"a:b": "c"},
    }
    monkeypatch.setenv("HOME", "/home/someone")
    assert parse(["out"], ["--out=~/model"])[1] == {"out": "/home/someone/model"}


def test_help_and_inspect_do_not_load_jax(job):
    code = (
        "import sys; from credal_jax.cli.main import main\n"
        "main(['fit', '--help']); main(['inspect', sys.argv[1], '--text=Was geschrieben', '--label=Sterne'])\n"
        "assert 'jax' not in sys.modules"
    )
    out, err = finish(start("-c", code, job / "votes.csv"))
    assert ("--bottleneck" in out, "votes per item 5" in out, err) == (True, True, "")


@pytest.mark.slow
def test_the_demo_says_that_it_is_synthetic(tiny_encoder, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run("demo", f"--encoder={tiny_encoder}") == 0
    assert "synthetic" in (tmp_path / "credal-jax-demo.html").read_text("utf-8")
    out = capsys.readouterr().out
    assert all(word in out for word in ("synthetic", "Accuracy", "review ", "unseen topic"))
