"""Two real processes, joined over the loopback address, with no shared feature cache."""

import json
import socket

import pytest

import credal_jax as cj
from credal_jax.cli.main import main
from tests.support import finish, new_cache, start

# It saves after every epoch, and may be told to die once it has saved twice.
HOST = """
import json, os, signal, sys
from credal_jax.cli.main import main
from credal_jax.training import checkpoints

commands, flags, dies = json.loads(sys.argv[1])
checkpoints._SECONDS_BETWEEN_SAVES, save, saves = 0, checkpoints.Checkpoint.save, []

def counted(self, tree):
    saves.append(save(self, tree))
    if dies and len(saves) == 2:
        os.kill(os.getpid(), signal.SIGKILL)

checkpoints.Checkpoint.save = counted
print([main(command + flags * (command is commands[0])) for command in commands])
"""


def two_hosts(job, folder, commands, dying=None):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    processes = []
    for own in range(2):
        flags = [f"--coordinator={address}", "--processes=2", f"--process={own}"]
        words = json.dumps([commands(own), flags, own == dying], default=str)
        cache = new_cache(folder / f"cache{own}", job.encoder)
        processes.append(start("-c", HOST, words, CREDAL_JAX_CACHE=cache, JAX_PLATFORMS="cpu"))
    return processes


def stop(*processes):
    for process in processes:
        if process.returncode is None:
            process.kill()
            process.communicate()


def test_two_hosts_resume_after_one_is_killed_and_match_one_process(job, tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")  # As for a user.
    model, out = tmp_path / "model", tmp_path / "out.jsonl"
    first, second = two_hosts(job, tmp_path, lambda _: [job.fit(model)], dying=1)
    try:
        assert "Encoding texts" in finish(second, -9)[1]
    finally:
        stop(first, second)  # As a scheduler would, when one task of a job has died.
    assert not model.exists()

    for lost in tmp_path.glob("cache1/*/*/*.npz"):  # The second host comes back with a new disk.
        lost.unlink()

    def commands(own):
        return [
            job.fit(model),
            ["predict", model, job.file, "--split=test", f"--out={out}"],
            [*job.fit(tmp_path / "other"), f"--seed={own}"],
        ]

    processes = two_hosts(job, tmp_path, commands)
    try:
        for printed, log in map(finish, processes):
            assert printed.endswith("[0, 0, 2]\n"), log
            assert "Training mean, epochs: resumed after 2" in log
            assert "error: The hosts do not have the same data, settings" in log
    finally:
        stop(*processes)
    job.check(list(map(json.loads, out.read_text().splitlines())))
    job.check(cj.load(model).predict(job.texts))
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "cache0",
        "cache1",
        "model",
        "out.jsonl",
    ]


@pytest.mark.parametrize(
    "flags", [["--processes=2"], ["--coordinator=127.0.0.1:1", "--processes=2", "--process=2"]]
)
def test_half_a_description_of_the_job_is_refused(flags, capsys):
    assert main(["embed", "texts.csv", *flags]) == 2
    assert "--coordinator=HOST:PORT" in capsys.readouterr().err
