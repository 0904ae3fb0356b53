"""The default's two heads: which are kept, and that each kind of model saves and exports."""

import dataclasses

import jax
import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose

import credal_jax as cj
from credal_jax import heads
from credal_jax.config import DEFAULT_ENCODER, SENTENCE_ENCODER
from credal_jax.decisions.policy import ACTIONS
from credal_jax.encoders import encoder, source
from credal_jax.export.folder import write_export
from credal_jax.export.onnx_model import run_sorted
from credal_jax.heads.attention import joined_members
from credal_jax.presets import default
from tests.support import SMALL
from tests.tiny_encoder import write_encoder

WORDS = "pasta soup waiter music table menu pizza staff room bill steak noise".split()  # noqa: SIM905


@pytest.fixture
def opened(tmp_path, tiny_encoder, monkeypatch):
    """Puts tiny encoders under the two default names, and lists those that are opened."""
    folders = {DEFAULT_ENCODER: tiny_encoder, SENTENCE_ENCODER: write_encoder(tmp_path / "s", 24)}
    names = []

    def locate(name, *revision):
        names.append(name)
        return source.locate(folders.get(name, name), *revision)

    monkeypatch.setattr(encoder, "locate", locate)
    return names


def intents(seed, each):
    generator = np.random.default_rng(seed)
    return [
        {
            "text": f"{word} {word} {word} {' '.join(generator.choice(list('abcdefgh'), 2))}",
            "label": f"about_{word}",
        }
        for word in WORDS
        for _ in range(each)
    ]


def check_export_and_save(model, texts, folder):
    rows = model.predict(texts)
    model.save(folder / "model")
    assert list(cj.load(folder / "model").predict(texts)) == list(rows)
    write_export(model, folder / "export", "onnx")
    session = onnxruntime.InferenceSession(folder / "export/model.onnx")
    found = run_sorted(session, model._contents.encoder.tokenize(texts))
    assert_allclose(found["probabilities"][:, 0], rows.probabilities, atol=3e-3)
    for name in ("epistemic", "risk", "reducible"):
        assert_allclose(found[name], getattr(rows, name), atol=5e-3)
    assert np.array(ACTIONS)[found["action"]].tolist() == rows.action.tolist()


def test_intents_need_the_small_encoder_alone(opened, tmp_path):
    model, new = cj.fit(intents(0, 25)), intents(1, 2)
    assert (model._contents.preset.name, DEFAULT_ENCODER in opened) == ("kernel", False)
    assert model.predict(new).labels.tolist() == [row["label"] for row in new]
    assert set(model.predict(["superb awful", "the was very"]).action) == {"data"}
    check_export_and_save(model, [row["text"] for row in new], tmp_path)
    pool = [row["text"] for row in intents(2, 3)] + ["superb awful"]
    assert len(pool) - 1 in model.select(pool, "data", 3).positions


def test_a_class_name_counts_as_an_example(opened):
    """The one example of the last intent is misleading."""
    rows = [*intents(0, 25)[:-25], {"text": "superb", "label": "noise"}]
    with pytest.warns(cj.CredalWarning, match="nearly empty classes"):
        model = cj.fit(rows)
    assert model.predict(["noise"])[0].label == "noise"


def test_two_encoders_are_stacked_and_a_long_text_is_read_whole(
    opened, reviews, tmp_path, monkeypatch
):
    monkeypatch.setattr(default, "_KERNEL_GAIN", -1)
    model = cj.fit(reviews, **SMALL)
    spec = model._contents.encoder.spec
    assert (model._contents.preset.name, spec.sentence_encoder.width) == ("default", 24)
    check_export_and_save(model, reviews.texts[:12], tmp_path)
    filler = "the " * 3 * spec.max_length
    first, second = model.predict(
        [filler + text for text in ("the pasta was superb", "the pasta was awful")]
    )
    assert first.flags == second.flags == []
    assert first.probabilities != second.probabilities


def test_a_kernel_head_that_adds_nothing_is_dropped_with_its_encoder(opened, reviews, monkeypatch):
    noise = np.random.default_rng(0)
    monkeypatch.setattr(
        default._Vectors,
        "__getitem__",
        lambda self, rows: noise.normal(size=(len(self.pooled.take(rows)), 24)),
    )
    model = cj.fit(reviews, **SMALL)
    assert model._contents.preset.name == "attention"
    assert model._contents.encoder.spec.sentence_encoder is None


def test_joined_networks_give_each_members_own_logits():
    one = heads.AttentionMean((3, 2), 8, 1)
    inputs = heads.Inputs.of_vectors(np.random.default_rng(0).normal(size=(5, 6)).astype("f"))
    parts = [jax.jit(one.init)(jax.random.key(seed), inputs) for seed in range(3)]
    joined = jax.jit(dataclasses.replace(one, members=3).apply)(joined_members(parts), inputs)
    expected = np.stack([jax.jit(one.apply)(part, inputs).logits for part in parts], 1)
    assert_allclose(joined.members, expected, atol=1e-5)
