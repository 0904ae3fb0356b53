"""Tests that need four devices. `test_mesh.py` runs them in a process that has four."""

import jax
import numpy as np
import optax
from numpy.testing import assert_allclose

from credal_jax._runtime import devices
from credal_jax.heads import Inputs
from credal_jax.routing import routed_grad
from credal_jax.training.loop import Source, train_chunk
from credal_jax.training.stages import RoutedLosses
from credal_jax.training.step import Optimiser, descend, initial_state, step
from tests.properties.test_separation import leaks, paper, problem


def sharded_problem(method):
    params, batch, other = problem(method, items=12)
    inputs, given, other = devices.place((batch.inputs, batch.given, other), 0)
    assert len(inputs.tokens.addressable_shards[0].data) == 3
    return params, batch._replace(inputs=inputs, given=given), other


def test_the_groups_are_separated_when_sharded():
    assert leaks(paper(), *sharded_problem(paper()), summed=True) == set()


def test_a_leak_is_still_caught_when_sharded():
    def clip(gradients):
        return optax.clip_by_global_norm(1.0).update(gradients, None)[0]

    method = paper(kl="box")
    assert {"lambda_e", "beta"} <= leaks(method, *sharded_problem(method), summed=False, clip=clip)


def test_the_pure_step_under_pmap_averages_the_devices_gradients():
    method, optimiser = paper(), Optimiser(0.01, 1.0)
    objective = RoutedLosses(method, likelihood="mean")
    state = initial_state({"mean": problem(method)[0]["mean"]})
    batches = [problem(method, seed)[1]._replace(key=None) for seed in range(4)]
    each = jax.pmap(lambda b: step(objective, state, b, optimiser, 0.02, "devices"), "devices")
    stepped = each(jax.tree.map(lambda *xs: np.stack(xs), *batches))

    gradient = jax.jit(routed_grad(objective.losses, objective.routes))
    mean = jax.tree.map(lambda *xs: np.mean(xs, 0), *(gradient(state.params, b) for b in batches))
    expected = jax.jit(descend)(state, mean, optimiser, 0.02)
    for found, wanted in zip(*map(jax.tree.leaves, (stepped, expected)), strict=True):
        assert_allclose(found, np.stack([wanted] * 4), atol=1e-5)


def test_each_device_computes_on_its_own_part_of_a_batch():
    method = paper(projection="none")
    params, batch, _ = problem(method, items=400, width=7)
    chunk = jax.tree.map(lambda x: np.asarray(x)[None], (tuple(batch.inputs), batch.given))
    chunk = batch._replace(inputs=Inputs(*chunk[0]), given=chunk[1], key=None)
    state, keys = initial_state({"mean": params["mean"]}), np.zeros((1, 2), np.uint32)
    arguments = state, Source(), Optimiser(), chunk, keys, np.ones(1), 1
    code = (
        train_chunk.jitted.lower(RoutedLosses(method, likelihood="mean"), *arguments)
        .compile()
        .as_text()
    )
    assert "f32[100,5]" in code  # The hidden layer, for a quarter of the items.
    assert "f32[400,5]" not in code
    assert "all-reduce" in code
