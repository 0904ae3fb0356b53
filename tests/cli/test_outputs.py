"""What an output may replace, and what is said when it cannot be written or read."""

import errno
import gc
import json
import shutil
import stat

import numpy as np
import pandas as pd
import pytest

import credal_jax as cj
from credal_jax._runtime.atomic import replacing
from credal_jax.cli.main import main
from credal_jax.training import checkpoints
from tests.promises.store import RELEASES
from tests.support import synthetic_rows, write_lines


@pytest.fixture(scope="module")
def job(default_model, tmp_path_factory):
    default_model.save((folder := tmp_path_factory.mktemp("job")) / "model")
    rows = synthetic_rows(seed=1, train=0, validation=0, test=20)
    write_lines(folder / "votes.jsonl", rows)
    write_lines(folder / "new.jsonl", [{"id": x["id"], "features": x["features"]} for x in rows])
    return folder


@pytest.fixture
def run(job, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda command: main([word.format(job=job) for word in command.split()])


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("predict {job}/model {job}/new.jsonl --out=", "rows.csv"),
        ("predict {job}/model {job}/new.jsonl --out=", "rows.jsonl"),
        ("predict {job}/model {job}/new.jsonl --out=", "rows.parquet"),
        ("evaluate {job}/model {job}/votes.jsonl --resamples=0 --json=", "figures.json"),
        ("evaluate {job}/model {job}/votes.jsonl --resamples=0 --report=", "report.html"),
        (
            "select {job}/model {job}/new.jsonl --for=data --count=2 --out=q.csv --label_config=",
            "a.xml",
        ),
    ],
)
def test_only_an_earlier_output_is_replaced_and_it_keeps_its_mode(
    run, tmp_path, command, name, capsys
):
    (file := tmp_path / name).write_text(answers := '{"id": "r1-0", "label": "a"}\n')
    file.chmod(0o600)
    assert run(command + name) == 2
    assert "--overwrite" in capsys.readouterr().err
    assert (file.read_text(), list(tmp_path.iterdir())) == (answers, [file])
    assert run(f"{command}{name} --overwrite") == 0
    assert file.read_bytes() != answers.encode()
    (tmp_path / "q.csv").unlink(missing_ok=True)
    assert run(command + name) == 0
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


@pytest.mark.parametrize("column", ["checked", "label", "label.1", "concepts.tone.truth"])
def test_predictions_that_a_person_has_worked_on_are_answers(run, tmp_path, default_model, column):
    command = "predict {job}/model {job}/new.jsonl --out=rows.csv"
    assert run(command) == 0
    frame = pd.read_csv(file := tmp_path / "rows.csv")
    frame.loc[19, column] = "a" if frame["label"][19] == "z" else "z"
    frame.to_csv(file, index=False)
    edited = file.read_bytes()
    assert run(command) == 2
    with pytest.raises(cj.CredalError, match="overwrite=True"):
        default_model.predict(np.zeros((1, 8))).save(file)
    assert file.read_bytes() == edited


def test_edited_figures_and_interfaces_are_kept_and_inputs_always(run, tmp_path, job, capsys):
    evaluate = "evaluate {job}/model {job}/votes.jsonl --resamples=0 --json=figures.json"
    select = "select {job}/model {job}/new.jsonl --for=data --count=2 --label_config=a.xml --out="
    assert (run(evaluate), run(select + "first.csv")) == (0, 0)
    figures, xml = tmp_path / "figures.json", tmp_path / "a.xml"
    figures.write_text(json.dumps(json.loads(figures.read_text()) | {"verdict": "Ship it."}))
    xml.write_text(xml.read_text().replace("</View>", '<TextArea name="why"/></View>'))
    assert (run(evaluate), run(select + "second.csv")) == (2, 2)
    shutil.copy(job / "new.jsonl", tmp_path)
    for data in ("new.jsonl", tmp_path):
        assert run(f"predict {{job}}/model {data} --out=./new.jsonl --overwrite") == 2
        assert "is an input" in capsys.readouterr().err


def test_a_folder_and_its_files_keep_their_modes(default_model, tmp_path):
    default_model.save(folder := tmp_path / "model")
    modes = {folder: 0o750, folder / "model.json": 0o600, folder / "checkpoint": 0o700}
    for path, mode in modes.items():
        path.chmod(mode)
    default_model.save(folder, overwrite=True)
    assert {path: stat.S_IMODE(path.stat().st_mode) for path in modes} == modes
    with replacing(folder / "model.json") as draft:
        draft.write_text("No one else can read this yet.")
        assert stat.S_IMODE(draft.parent.stat().st_mode) == 0o700


def full_disk(*_, **__):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_the_full_disk_is_the_one_that_is_named(default_model, tmp_path, monkeypatch):
    default_model.save(folder := tmp_path / "model [1]")  # Orbax reaches it through a copy.
    (folder / "notes.txt").write_text("Mine.")
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "copyfile", full_disk)
        with pytest.raises(cj.CredalError, match=r"model \[1\]: No space left on device\. Nothing"):
            default_model.save(folder, overwrite=True)
        with pytest.raises(cj.CredalError, match=r"temporary folder .*: No space left on device\."):
            cj.load(folder)
    monkeypatch.setattr(checkpoints, "_save", full_disk)
    with pytest.raises(
        cj.CredalError, match=r"^Cannot copy .* No space left on device\. .* TMPDIR"
    ):
        default_model.save(folder, overwrite=True)
    assert list(tmp_path.iterdir()) == [folder]


def test_a_truncated_checkpoint_gives_one_message(tmp_path, capfd):
    folder = shutil.copytree(RELEASES / "0.2.0/default", tmp_path / "model")
    largest = max((folder / "checkpoint").rglob("*/d/*"), key=lambda file: file.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:3000])
    assert main(["calibrate", str(folder), "--coverage=0.5", f"--out={tmp_path / 'new'}"]) == 2
    gc.collect()
    (line,) = capfd.readouterr().err.splitlines()
    assert "cut short" in line


def test_escape_characters_never_reach_the_terminal(run, tmp_path, capsys):
    classes = ["\x1b[2Jgood", "bad\x9b"]
    rows = [{"id": i, "text": f"t{i}", "label": classes[i % 2]} for i in range(8)]
    write_lines(tmp_path / "rows.jsonl", rows)
    assert (run("inspect rows.jsonl"), run("evaluate rows.jsonl rows.jsonl")) == (0, 0)
    shown = "".join(capsys.readouterr())
    assert (r"\x1b[2Jgood" in shown, "\x1b" in shown, "\x9b" in shown) == (True, False, False)
