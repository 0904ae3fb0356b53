"""Real processes, really killed, and full disks."""

import re
import time

import jax
import numpy as np
import pytest

import credal_jax as cj
from credal_jax.encoders import encoder
from tests.support import SMALL, finish, start, synthetic_rows, write_lines

pytestmark = pytest.mark.slow


def kill_when(process, happened):
    deadline = time.monotonic() + 300
    try:
        while not happened():
            assert process.poll() is None, process.communicate()
            assert time.monotonic() < deadline
            time.sleep(0.005)
    finally:
        process.kill()
    return finish(process, -9)[1]


@pytest.fixture
def texts(tmp_path):
    texts = [f"{i} " + "the soup was lovely " * 12 for i in range(3000)]
    return texts, write_lines(tmp_path / "texts.jsonl", [{"text": text} for text in texts])


def test_a_killed_embed_keeps_its_work_and_two_processes_share_a_cache(
    texts, tiny_encoder, cache, monkeypatch
):
    texts, file = texts
    command = ("-m", "credal_jax", "embed", file, f"--encoder={tiny_encoder}")
    assert "3000 new texts" in kill_when(start(*command), lambda: any(cache.rglob("*.npz")))
    for _, said in [finish(process) for process in [start(*command), start(*command)]]:
        assert all(int(left) < 3000 for left in re.findall(r"(\d+) new texts", said))
    with monkeypatch.context() as patch:
        patch.setattr(encoder, "encoded_shards", None)
        shared = cj.embed(texts, tiny_encoder)
    monkeypatch.setenv("CREDAL_JAX_CACHE", str(cache / "fresh"))
    np.testing.assert_allclose(shared[::50], cj.embed(texts[::50], tiny_encoder), atol=1e-5)


def test_a_killed_fit_resumes_to_the_same_bits(tmp_path):
    file = write_lines(tmp_path / "votes.jsonl", synthetic_rows())
    settings = SMALL | {"epochs": 60}
    flags = [f"--{name}={value}" for name, value in settings.items()]
    arguments = ("fit", file, f"--out={tmp_path / 'model'}", *flags)
    # Saving after every epoch makes sure that the kill lands inside a stage.
    eager = (
        "from credal_jax.training import checkpoints; checkpoints._SECONDS_BETWEEN_SAVES = 0\n"
        "from credal_jax.cli.main import main; main()"
    )
    kill_when(start("-c", eager, *arguments), lambda: any(tmp_path.glob("model.progress/*/mean")))
    assert not (tmp_path / "model").exists()
    assert (
        "Training mean, epochs: resumed after" in finish(start("-m", "credal_jax", *arguments))[1]
    )
    resumed, whole = cj.load(tmp_path / "model"), cj.fit(file, **settings)
    assert jax.tree.all(jax.tree.map(np.array_equal, resumed.params, whole.params))
    assert not (tmp_path / "model.progress").exists()


SAVE_FOR_EVER = """
import sys, credal_jax as cj
model = cj.load(sys.argv[1])
while True:
    model.save(sys.argv[1], overwrite=True)
"""


def test_a_killed_save_leaves_the_old_model(default_model, tmp_path):
    default_model.save(tmp_path / "model")
    kill_when(
        start("-c", SAVE_FOR_EVER, tmp_path / "model"),
        lambda: any(tmp_path.glob(".model.*/draft/checkpoint*")),
    )
    assert cj.load(tmp_path / "model").id == default_model.id


# A limit on the size of files fails a write part of the way through, as a full disk does.
FULL_DISK = """
import resource, signal, sys, credal_jax as cj
model = cj.load(sys.argv[1]).calibrate(coverage=0.5)
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
for write in (lambda: model.save(sys.argv[1], overwrite=True), lambda: cj.embed(["soup " * 50], sys.argv[2])):
    try:
        write()
    except cj.CredalError as error:
        print(error)
"""


def test_a_full_disk_is_explained_and_changes_nothing(default_model, tiny_encoder, tmp_path, cache):
    default_model.save(tmp_path / "model")
    no_other_files = {"JAX_ENABLE_COMPILATION_CACHE": "false", "JAX_PLATFORMS": "cpu"}
    process = start("-c", FULL_DISK, tmp_path / "model", tiny_encoder, **no_other_files)
    out, err = finish(process)
    assert (out.count("Nothing there was changed. Free some space"), err) == (2, "")
    assert cj.load(tmp_path / "model").id == default_model.id
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cache", "model"]
    assert not [path for path in cache.rglob("*") if path.is_file()]
