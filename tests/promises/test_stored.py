"""What users stored with a release opens whole in every later one."""

import dataclasses
import itertools
import json
import shutil

import jax
import numpy as np
import pytest

import credal_jax as cj
from credal_jax import config
from credal_jax.encoders import encoder
from credal_jax.model import storage
from tests.promises.store import RELEASES, rows
from tests.support import SMALL


@pytest.fixture(params=sorted(folder.name for folder in RELEASES.iterdir()))
def release(request, tmp_path, cache):
    """A copy, with its feature cache in use."""
    return shutil.copytree(RELEASES / request.param, tmp_path, dirs_exist_ok=True)


def check(found, release, preset, tolerance, unchecked=()):
    """A later release may add fields. Since 0.3, a row with a high risk is not trusted."""
    stored = list(map(json.loads, (release / f"{preset}.jsonl").read_text().splitlines()))
    config = json.loads((release / preset / "model.json").read_text())["config"]
    capped = preset != "paper" and config.get("max_error", 1) == 1
    for row in stored:
        if capped and row["action"] == "trust" and row["risk"] > 0.2:
            row["action"] = "review"
    found, expected = (dict(jax.tree.leaves_with_path(own)) for own in (found, stored))
    assert len(expected) > 100
    for path, value in expected.items():
        if not set(path) & set(map(jax.tree_util.DictKey, unchecked)):
            near = isinstance(value, float) and pytest.approx(value, rel=tolerance, abs=tolerance)
            assert found[path] == (value if near is False else near), path


def check_recalibrated(found, release, name):
    """Its calibration rows are whole too. Their ties now count half, which moves the cuts."""
    decided = ["model_id", "label_set", "action"]
    check(found, release, name, 5e-3, [*decided, "risk"])
    check(found, release, name, 0.1, decided)


@pytest.mark.filterwarnings("ignore:At most 40% errors.*cannot be met")
@pytest.mark.parametrize("preset", ["default", "paper"])
def test_a_stored_model_gives_its_rows_from_the_stored_cache_and_from_the_encoder(
    release, preset, monkeypatch
):
    model = cj.load(release / preset, encoder=release / "encoder")
    with monkeypatch.context() as patch:
        patch.setattr(encoder, "encoded_shards", None)
        check(rows(model, release, preset), release, preset, 2e-4)
    shutil.rmtree(release / "cache")
    model = cj.load(release / preset, encoder=release / "encoder")
    # A feature that rounds the other way in float16 moves by a thousandth.
    check(rows(model, release, preset), release, preset, 5e-3)
    again = model.calibrate(coverage=0.9)
    check_recalibrated(rows(again, release, preset), release, preset)


@pytest.mark.parametrize(
    ("release", "name"),
    [
        *itertools.product(["0.2.0", "0.3.0"], ["tuned", "external", "external-bare"]),
        ("0.3.0", "kernel"),
    ],
    indirect=["release"],
)
def test_a_stored_model_of_each_later_method_gives_its_rows(release, name):
    model = cj.load(
        release / name, encoder=release / "encoder" if name in ("external", "kernel") else None
    )
    check(rows(model, release, name), release, name, 5e-3)
    again = model.calibrate(coverage=0.9)
    check_recalibrated(rows(again, release, name), release, name)


def test_a_stored_queue_reads_back_with_its_answers(tmp_path):
    header, first, *rest = (RELEASES / "0.3.0/queue.csv").read_text("utf-8-sig").splitlines()
    answered = first.replace(",,", ",positive,", 1)
    (tmp_path / "queue.csv").write_text("\n".join([header, answered, *rest]))
    table = cj.read_votes(tmp_path / "queue.csv")
    assert (table.slots[0].classes, table.votes.sum((1, 2)).tolist()) == (
        ("positive",),
        [1, 0, 0, 0],
    )
    assert table.is_queued.all()


def test_a_fit_that_another_release_left_unfinished_starts_afresh(tmp_path, table, capsys):
    progress = shutil.copytree(RELEASES / "0.2.0/progress", tmp_path / "progress")
    cj.fit(table, checkpoints=progress, **SMALL)
    log = capsys.readouterr().err
    assert ("another release, so this fit starts afresh" in log, "resumed" in log) == (True, False)


@pytest.mark.parametrize("release", ["0.2.0"], indirect=True)
def test_a_stored_model_gains_the_cap_on_risk_and_so_only_trusts_less(release):
    stored = json.loads((release / "external-bare/model.json").read_text())
    model = cj.load(release / "external-bare")
    rows = model.predict({"predicted": np.random.default_rng(0).dirichlet([0.3] * 3, 25).tolist()})
    before = (rows.epistemic <= stored["thresholds"]["epistemic"] + 1e-6) & (rows.aleatoric <= 0.3)
    assert (model.config.max_risk, model._contents.policy.accept.risk) == (0.2, 0.2)
    assert ((rows.action == "trust") == (before & (rows.risk <= 0.2))).all()
    assert cj.load(release / "paper", encoder=release / "encoder")._contents.policy.accept.risk == 1


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_a_stored_model_keeps_its_id_when_a_setting_is_added(release, preset, monkeypatch):
    later = dataclasses.make_dataclass(
        "Config",
        [("added", int, config._setting(1, "", 0, 1))],
        bases=(cj.Config,),
        frozen=True,
        kw_only=True,
    )
    monkeypatch.setattr(storage, "Config", later)
    stored = json.loads((release / f"{preset}.jsonl").read_text().splitlines()[0])["model_id"]
    model = cj.load(release / preset, encoder=release / "encoder")
    assert (model.config.added, model.id) == (1, stored)
    model.save(release / "again")
    assert cj.load(release / "again").id == stored


def test_a_model_of_format_1_keeps_its_method_and_its_median_thresholds(tmp_path):
    old = RELEASES / "0.1.0"
    cj.load(old / "default", encoder=old / "encoder").save(tmp_path / "model")
    description = json.loads((tmp_path / "model/model.json").read_text())
    assert (description["format_version"], description["preset"]["name"]) == (
        3,
        "default-version-1",
    )
    model = cj.load(tmp_path / "model").calibrate(coverage=0.8, max_error=1)
    stored = json.loads((old / "default/model.json").read_text())["thresholds"]
    assert model._contents.policy.thresholds._asdict() == stored
