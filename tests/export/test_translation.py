"""The parts of the graph that the fitted test models do not reach."""

import dataclasses
import functools
import json

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import credal_jax as cj
from credal_jax.decisions.policy import ABSTAIN, CriticalClassRule, Thresholds, decide
from credal_jax.decisions.targets import AcceptRule
from credal_jax.ellipsoid import probability_bounds
from credal_jax.encoders import transformer
from credal_jax.encoders.backbone import PackedRows
from credal_jax.encoders.families import modernbert, read_backbone
from credal_jax.export import graph
from credal_jax.export.onnx_model import to_onnx
from credal_jax.presets.outputs import Scores
from credal_jax.task import Task

SCALE = (1.0, 2.0, 3.0, 5.0)


def through_onnx(function, arrays, axes="batch, ..."):
    """Translates a function of one item, and runs it on a batch."""
    inputs = jax.export.symbolic_args_specs(arrays, axes)
    session = onnxruntime.InferenceSession(to_onnx(jax.vmap(function), inputs))
    wide = {name: np.int64(x) if x.dtype.kind == "i" else x for name, x in arrays.items()}
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, wide), strict=True))


@pytest.mark.parametrize(("keyword", "shape"), [("sigma", (12,)), ("scale_tril", (3, 3))])
def test_the_other_solvers_translate(keyword, shape):
    generator = np.random.default_rng(0)
    mu, scale = generator.normal(0, 2, (5, shape[0])), generator.uniform(0.05, 1.5, (5, *shape))
    arrays = {"mu": np.float32(mu), keyword: np.float32(scale)}

    def bounds(item):
        return dict(zip(("lower", "upper"), probability_bounds(**item), strict=True))

    found = through_onnx(bounds, arrays)
    for name, expected in jax.jit(bounds)(arrays).items():
        assert_allclose(found[name], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("family", "precision", "tolerance"),
    [("mpnet", "float32", 1e-4), ("modernbert", "float32", 1e-4), ("bert", "bfloat16", 2e-2)],
)
def test_the_other_encoders_translate(family, precision, tolerance):
    config = {"model_type": family, "hidden_size": 8, "num_attention_heads": 2, "vocab_size": 20}
    config |= {"num_hidden_layers": 2, "intermediate_size": 8, "local_attention": 4}
    backbone = read_backbone(json.dumps(config), family, precision)
    network = (modernbert if family == "modernbert" else transformer)._Network(backbone)
    generator, positions = np.random.default_rng(0), np.tile(np.arange(11, dtype=np.int32), (3, 1))
    ids, segments = generator.integers(20, size=(3, 11), dtype=np.int32), -np.int32(positions > 8)
    rows = PackedRows(ids, ids % 2, positions, segments)
    shapes = jax.eval_shape(lambda: network.init(jax.random.key(0), rows, None, range(2)))
    weights = jax.tree.map(lambda x: jnp.float32(generator.normal(0, 0.5, x.shape)), shapes)

    def states(item):
        row = PackedRows(**{name: x[None] for name, x in item.items()})
        return {"states": backbone.apply(weights, row)[0]}

    found = through_onnx(states, rows._asdict(), "batch, length")["states"]
    assert_allclose(found, jax.jit(backbone.apply)(weights, rows), atol=tolerance)


@pytest.mark.parametrize(
    ("has_label", "needs"),
    [
        (True, {"accept": AcceptRule(0.5, 0.8), "critical": CriticalClassRule([0, 2], 0.4, 0.7)}),
        (True, {"accept": AcceptRule(-np.inf, np.inf), "reducible": None, "held_back": ABSTAIN}),
        (True, {"tolerance": 1.0, "accept": AcceptRule(0.3, 1.0)}),
        (False, {"tolerance": 1.0}),
    ],
)
def test_the_graph_decides_as_the_policy_does(default_model, has_label, needs):
    scales = ((SCALE, ()) if has_label else ((), SCALE)) if "tolerance" in needs else ()
    task = Task(classes=(4, 4), has_label=has_label, scales=scales)
    generator, cuts = np.random.default_rng(0), [0.1, 0.5, 0.2, 0.1]
    policy = default_model._contents.policy
    policy = dataclasses.replace(policy, thresholds=Thresholds(0.6, 0.5), cuts=cuts, **needs)

    def drawn(*shape):
        return generator.random((400, *shape), np.float32)

    arrays = {"probabilities": np.float32(generator.dirichlet([0.5] * 4, (400, 2)))}
    arrays |= {"by_class": drawn(2, 4), "raw_risk": drawn(2), "flagged": drawn() < 0.1}
    arrays |= {"row_epistemic": drawn(), "row_aleatoric": drawn()}
    arrays["choices"] = np.int32(arrays["probabilities"].argmax(-1))

    def scores(given):
        return Scores._make(given.get(name, given["raw_risk"]) for name in Scores._fields)

    def decisions(given):
        outputs = graph._outputs(task, policy, scores(given), given["flagged"])
        return {name: x for name, x in outputs.items() if name not in given}

    found = through_onnx(decisions, arrays)
    expected = decide(task, policy, scores(arrays).for_decisions(task, arrays["flagged"]))
    assert len(set(expected.action)) >= 3
    assert_array_equal(found["action"], expected.action)
    assert_allclose(found["risk"], expected.risk, atol=1e-5)
    assert ("label_set" in found, "rating" in found) == (has_label, bool(scales))
    for slot, scale in enumerate(scales):
        rating = arrays["probabilities"][:, slot] @ scale if scale else np.nan
        assert_allclose(found["rating"][:, slot], rating, rtol=1e-5)
    if has_label:
        assert_array_equal(found["label_set"], expected.label_set)


def test_an_unknown_primitive_is_refused():
    with pytest.raises(cj.CredalError, match=r"uses lgamma.*--format=stablehlo"):
        through_onnx(functools.partial(jax.tree.map, jax.lax.lgamma), {"x": np.ones(2, "f")})
