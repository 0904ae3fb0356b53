import inspect
import json
import shutil

import pytest

import credal_jax as cj
from credal_jax.training import checkpoints


@pytest.fixture(scope="module")
def original(default_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved") / "model"
    default_model.save(folder)
    return folder


@pytest.fixture
def saved(original, tmp_path):
    return shutil.copytree(original, tmp_path / "model")


def test_a_loaded_model_gives_the_same_rows_under_the_same_names(model, table, tmp_path):
    wary = model.calibrate(critical="m")
    wary.save(tmp_path / "model")
    loaded, test = cj.load(tmp_path / "model"), table.split("test")
    assert list(loaded.predict(test)) == list(wary.predict(test))
    clear = loaded.predict([[3, -1, -1, 0, 0, 0, 0, 0], [-1, -1, 3, 0, 0, 0, 0, 0]])
    assert [row.label for row in clear] == ["z", "m"]
    assert list(clear[0].probabilities) == ["z", "a", "m"]
    assert loaded.calibrate(coverage=0.8).id == wary.calibrate(coverage=0.8).id


def test_only_a_model_is_replaced_and_only_on_request(paper_model, default_model, saved, tmp_path):
    (saved / "notes.txt").write_text("mine")
    with pytest.raises(cj.CredalError, match="--overwrite"):
        paper_model.save(saved)
    assert cj.load(saved).id == default_model.id
    paper_model.save(saved, overwrite=True)
    assert (cj.load(saved).id, (saved / "notes.txt").read_text()) == (paper_model.id, "mine")
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    (tmp_path / "model.json").write_text('{"format": "layers-model"}')
    for other in (tmp_path, saved / "notes.txt"):
        with pytest.raises(cj.CredalError, match="is not a model"):
            paper_model.save(other, overwrite=True)


def edit(folder, **changes):
    description = json.loads((folder / "model.json").read_text())
    (folder / "model.json").write_text(json.dumps(description | changes))


def flip_a_byte(folder):
    file = max(
        (f for f in folder.rglob("*") if f.is_file() and f.parent.name == "d"),
        key=lambda f: f.stat().st_size,
    )
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 0xFF
    file.write_bytes(data)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: edit(folder, format_version=99), "format version 99.*Upgrade"),
        (lambda folder: edit(folder, label_type="int"), "damaged"),
        (lambda folder: (folder / "model.json").write_text("{"), "damaged"),
        (lambda folder: (folder / "model.json").write_text("[]"), "damaged"),
        (lambda folder: shutil.rmtree(folder / "checkpoint"), "damaged"),
        (flip_a_byte, "damaged"),
        (shutil.rmtree, "no such folder"),
    ],
)
def test_a_damaged_or_newer_model_is_explained(saved, damage, message):
    damage(saved)
    with pytest.raises(cj.CredalError, match=message):
        cj.load(saved)


@pytest.mark.parametrize("name", ["runs [v2]", "a**b?", "50% #1 {x}|é\\", "x.__lock", "n" * 250])
def test_any_legal_path_holds_a_model_and_progress(name, default_model, tmp_path, monkeypatch):
    folder = tmp_path / name / name
    default_model.save(folder)
    default_model.save(folder, overwrite=True)
    assert cj.load(folder).id == default_model.id
    monkeypatch.setattr(checkpoints, "_SECONDS_BETWEEN_SAVES", 0)
    checkpoints.Checkpoint(folder / name).save([7])
    assert checkpoints.Checkpoint(folder / name).restore([0]) == [7]


def test_a_model_that_cannot_be_read_back_replaces_nothing(default_model, saved, monkeypatch):
    monkeypatch.setattr(checkpoints, "write_arrays", lambda folder, _: folder.mkdir())
    with pytest.raises(cj.CredalError, match="could not be read back"):
        default_model.calibrate(coverage=0.5).save(saved, overwrite=True)
    assert cj.load(saved).id == default_model.id


def test_progress_is_not_shared_when_a_default_changes(table, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(checkpoints, "_SECONDS_BETWEEN_SAVES", 0)
    settings = {"hidden": 16, "epochs": 1, "min_steps": 0, "checkpoints": tmp_path}
    cj.fit(table, **settings)
    cj.fit(table, coverage=0.8, **settings)
    assert "resumed after 1" in capsys.readouterr().err
    monkeypatch.setitem(inspect.unwrap(cj.Config.__init__).__kwdefaults__, "learning_rate", 0.02)
    assert cj.fit(table, **settings).config.learning_rate == 0.02
    log = capsys.readouterr().err
    assert ("resumed" in log, "another release" in log) == (False, False)


def test_a_model_loads_where_no_temporary_file_can_be_written(default_model, saved, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(saved / "missing"))
    assert cj.load(saved).id == default_model.id
