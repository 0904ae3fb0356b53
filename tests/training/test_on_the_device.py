"""What makes a fit quick on an accelerator, as far as a CPU can show it."""

import jax
import numpy as np
import pytest

import credal_jax as cj
from credal_jax._runtime.devices import compiler_options
from credal_jax.presets.credal_sets import ball_points, size_groups, slots_by_size
from credal_jax.task import Task
from credal_jax.training import loop
from tests.support import SMALL, finish, start

COUNT = """
import jax, credal_jax as cj
from tests.support import SMALL, synthetic_rows
events = []
jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))
cj.fit(cj.read_votes(synthetic_rows(), classes={"label": ["z", "a", "m"]}), **SMALL)
print(sum("backend_compile" in name for name in events))
"""


@pytest.mark.slow
def test_a_fit_compiles_at_most_ten_programs(default_model):
    assert 1 <= int(finish(start("-c", COUNT))[0]) <= 10


def test_features_that_fit_stay_on_the_device_and_the_host_does_not_wait(
    table, default_model, monkeypatch
):
    sent, waits, step = [], [], loop.train_chunk
    monkeypatch.setattr(loop, "train_chunk", lambda *given: sent.append(given) or step(*given))
    monkeypatch.setattr(jax, "block_until_ready", waits.append)
    assert cj.fit(table, **SMALL).id == default_model.id
    assert len({id(given[2].states) for given in sent}) == 1
    assert {given[4].inputs.tokens.shape[-1] for given in sent} == {1}
    assert not waits
    monkeypatch.setattr(loop, "_MOST_BYTES_ON_CPU", 0)
    streamed = cj.fit(table, **SMALL).predict(table.split("test"))
    assert waits
    expected = default_model.predict(table.split("test")).probabilities
    np.testing.assert_allclose(streamed.probabilities, expected, atol=1e-3)


def test_xla_knows_the_options_for_a_gpu():
    jax.jit(lambda x: x + 1, compiler_options=compiler_options("gpu", False))(1)
    with pytest.raises(jax.errors.JaxRuntimeError, match="No such compile option"):
        jax.jit(lambda x: x + 2, compiler_options={"xla_gpu_no_such_thing": 0})(1)


def test_slots_that_are_solved_at_their_own_size_come_back_in_order():
    task, generator = Task(classes=(12, 2, 3, 2), has_label=True), np.random.default_rng(0)
    assert [(s.tolist(), size) for s, size in size_groups(task)] == [
        ([1, 3], 2),
        ([2], 3),
        ([0], 12),
    ]
    mu, sigma = np.float32(generator.uniform(0.1, 2, (2, 5, 4, 12)))
    points = ball_points(task)
    found = jax.jit(lambda: slots_by_size(task, mu, sigma, sigma, points))()
    bounds = cj.ellipsoid.probability_bounds(mu, sigma, where=task.class_mask)
    np.testing.assert_allclose(found[:2], bounds, atol=1e-3)
    draws = np.exp(mu + sigma * points[:, None]) * task.class_mask
    draws /= draws.sum(-1, keepdims=True)
    expected = draws.var(0) / (2 * np.maximum(draws.mean(0), 1e-30))
    np.testing.assert_allclose(found.by_class, expected, atol=1e-5)
