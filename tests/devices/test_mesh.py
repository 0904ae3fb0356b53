"""Four virtual CPU devices against one, and the compiled code for devices that are not here."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest

import credal_jax as cj
from credal_jax.encoders.running import pack, states
from credal_jax.heads import Inputs
from credal_jax.presets.scoring import forward
from credal_jax.training.inference import at_full_precision
from credal_jax.training.loop import Source, train_chunk
from credal_jax.training.stages import RoutedLosses
from credal_jax.training.step import Optimiser, initial_state
from tests.properties.test_separation import method_of, problem
from tests.support import finish, new_cache, opened, start

FOUR = {"JAX_NUM_CPU_DEVICES": 4, "JAX_PLATFORMS": "cpu"}
COMMANDS = """
import json, sys, jax
from credal_jax.cli.main import main
assert jax.device_count() == 4
assert not any(map(main, json.loads(sys.argv[1])))
"""


def test_four_devices_agree_with_one(job, tmp_path):
    commands, presets = [], ("default", "paper", "tuned")
    for preset in presets:
        model, out = tmp_path / preset, f"--out={tmp_path / preset}.jsonl"
        commands += [job.fit(model, preset), ["predict", model, job.file, "--split=test", out]]
    words = json.dumps(commands, default=str)
    _, log = finish(
        start(
            "-c",
            COMMANDS,
            words,
            CREDAL_JAX_CACHE=new_cache(tmp_path / "cache", job.encoder),
            **FOUR,
        )
    )
    assert "Encoding texts" in log
    for preset in presets:
        job.check(
            list(map(json.loads, (tmp_path / f"{preset}.jsonl").read_text().splitlines())), preset
        )
        job.check(cj.load(tmp_path / preset).predict(job.texts), preset)


def test_separation_and_pmap_on_four_devices():
    file = Path(__file__).with_name("four_devices.py")
    out, _ = finish(start("-m", "pytest", "-q", "-p", "no:cacheprovider", file, **FOUR))
    assert "4 passed" in out


def exported(function, *arguments):
    done = jax.export.export(jax.jit(function), platforms=("cuda", "tpu"))(*arguments)
    assert done.platforms == ("cuda", "tpu")
    return [line for line in done.mlir_module().splitlines() if "stablehlo.dot_general" in line]


@pytest.mark.parametrize(
    ("preset", "settings", "group"),
    [
        ("default", {}, "mean"),
        ("default", {}, "aleatoric"),
        ("paper", {"decorrelation": 1.0, "covariance": "full"}, "epistemic"),
    ],
)
def test_the_step_lowers_for_cuda_and_tpu(preset, settings, group):
    method = method_of(preset, **settings)
    params, batch, _ = problem(method)
    given = batch.given
    if group == "epistemic":
        variables = {"params": params.pop("mean"), "constants": batch.constants["mean"]}
        given = given | {"mean": method.apply_head("mean", variables, batch.inputs)}
    inputs, given = jax.tree.map(lambda x: np.asarray(x)[None], (batch.inputs, given))
    chunk = batch._replace(inputs=Inputs(*inputs), given=given, key=None)
    state = initial_state({name: params[name] for name in method.routing.stage_of(group).fits})

    def one_chunk(state, *steps):
        objective = RoutedLosses(method, **method.routing.stage_of(group).routes)
        return train_chunk.__wrapped__(objective, state, Source(), Optimiser(), *steps)

    products = exported(one_chunk, state, chunk, np.zeros((1, 2), np.uint32), np.ones(1), 1)
    assert products
    assert all("HIGHEST" in line for line in products)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_the_encoder_lowers_for_cuda_and_tpu(tiny_encoder, precision):
    encoder = opened(tiny_encoder, precision=precision)
    (network, weights), ((rows, _),) = encoder.network, pack(encoder.tokenize(["the soup"]))
    products = exported(
        lambda *given: states.__wrapped__(network, 1, 2, *given), weights, rows, np.zeros(4, int)
    )
    assert len(products) >= 2 * 8  # Two layers, which may be lowered once for each platform.
    narrow = [line for line in products if "HIGHEST" not in line]  # Pooling is never narrow.
    assert all("bf16" in line for line in narrow)
    assert len(narrow) >= 2 * 8 if precision == "bfloat16" else not narrow


def test_the_forward_pass_keeps_full_precision_whatever_jax_is_told(model):
    method, state = model._contents.preset, model._contents.state
    inputs = dict.fromkeys(method.views, Inputs.of_vectors(np.eye(8, dtype=np.float32)))
    with jax.default_matmul_precision("bfloat16"):
        products = exported(lambda x: at_full_precision(forward, method, (state,), x), inputs)
    assert products
    assert all("HIGHEST" in line and "bf16" not in line for line in products)
