"""Traces that are kept between runs."""

import dataclasses

import jax
import numpy as np
import pytest

from credal_jax._runtime.traces import name_of, stored_trace
from credal_jax.heads.kernel import KernelRidge
from credal_jax.heads.neighbours import NeighbourIndex


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Calls a function through its stored trace. `run.traced` counts how often it was traced."""
    monkeypatch.setenv("CREDAL_JAX_CACHE", str(tmp_path))

    def call(x, factor=2, name="scaled"):
        def scaled(tree):
            call.traced += 1
            return {"y": factor * tree["x"], "nothing": None}

        arguments = ({"x": np.float32(x)},)
        found = stored_trace(scaled, name, arguments)(*arguments)
        assert found["nothing"] is None
        return found["y"].tolist()

    call.traced = 0
    return call


def test_a_trace_serves_only_its_own_name_shapes_and_settings(run):
    assert (run([1, 2]), run([3, 4]), run.traced) == ([2, 4], [6, 8], 1)
    assert (run([1]), run.traced) == ([2], 2)
    assert (run([1], 3, "tripled"), run.traced) == ([3], 3)
    with jax.default_matmul_precision("highest"):
        assert (run([1]), run.traced) == ([2], 4)


def test_a_damaged_trace_is_made_again(run, tmp_path):
    run([1])
    (file,) = (tmp_path / "traced").iterdir()
    for damaged in (file.read_bytes()[:-9], b""):
        file.write_bytes(damaged)
        assert run([1]) == [2]
    assert run.traced == 3


def test_only_our_own_code_is_named():
    @dataclasses.dataclass(frozen=True)
    class Theirs(KernelRidge):
        pass

    ours = NeighbourIndex(), NeighbourIndex(neighbours=6), KernelRidge(), (1,), (1.0,), ("1",)
    assert len(set(map(name_of, ours)) - {None}) == len(ours)
    assert not any(map(name_of, (Theirs(), (1, Theirs()), lambda: 0, np.mean)))
