"""A sentence-transformers model's own settings, prefixes, pairs, and foreign languages."""

import dataclasses
import json
import shutil

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from tokenizers import Tokenizer

import credal_jax as cj
from credal_jax.encoders.encoder import Encoder
from credal_jax.encoders.spec import EncoderSpec
from credal_jax.encoders.tokens import MULTILINGUAL
from credal_jax.export.graph import predicting
from tests.promises.store import RELEASES
from tests.support import SMALL, opened
from tests.tiny_encoder import write_encoder


@pytest.fixture
def folder(tiny_encoder, tmp_path):
    folder = shutil.copytree(tiny_encoder, tmp_path / "encoder")
    (folder / "sentence_bert_config.json").write_text('{"max_seq_length": 40}')
    return folder


def test_its_own_length_and_prompt_hold_unless_others_are_given(folder, tiny_encoder):
    prompts = {"prompts": {"query": "the ", "other": "a "}, "default_prompt_name": "query"}
    (folder / "config_sentence_transformers.json").write_text(json.dumps(prompts))
    long = ["soup " * 60]
    windows = cj.embed(["the " + "soup " * 37, "soup " * 23], tiny_encoder)
    assert_allclose(cj.embed(long, folder)[0], np.average(windows, 0, [40, 25]), atol=1e-5)
    assert_allclose(cj.embed(long, folder, max_length=256, prefix=""), cj.embed(long, tiny_encoder))
    assert_allclose(cj.embed(["soup"], folder, prefix="was "), cj.embed(["was soup"], tiny_encoder))
    flags = [text.flags for text in opened(folder).tokenize(["", "好", "soup"])]
    assert flags == [("empty",), ("unknown_tokens",), ()]


def write(folder, name, **settings):
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_text(json.dumps(settings))


@pytest.mark.parametrize(("stated", "expected"), [(280, 280), (64, 64), (10**30, 300), (None, 300)])
def test_a_recently_saved_model_has_its_tokenizers_limit(folder, stated, expected):
    write(folder, "sentence_bert_config.json", transformer_task="feature-extraction")
    write(folder, "tokenizer_config.json", model_max_length=stated)
    assert opened(folder).spec.max_length == expected
    (folder / "sentence_bert_config.json").unlink()
    assert opened(folder).spec.max_length == 256


@pytest.mark.parametrize("file", ["tokenizer_config.json", "tokenizer.json"])
def test_a_text_is_cut_on_the_tokenizers_own_side(folder, tiny_encoder, file):
    if file == "tokenizer.json":
        tokenizer = Tokenizer.from_file(str(folder / file))
        tokenizer.enable_truncation(100, direction="left")
        tokenizer.save(str(folder / file))
    else:
        write(folder, file, truncation_side="left")
    with pytest.warns(cj.CredalWarning, match="cut to 8 tokens"):
        found = cj.embed(["a b c d e f g h i"], folder, max_length=8)
    assert_allclose(found, cj.embed(["d e f g h i"], tiny_encoder), atol=1e-5)


@pytest.mark.parametrize(
    "settings",
    [{"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, {"pooling_mode": "cls"}],
)
def test_its_own_pooling_holds_unless_another_is_given(folder, tiny_encoder, settings):
    write(folder, "1_Pooling/config.json", **settings)
    texts, plain = ["the soup was lovely"], opened(tiny_encoder)
    states = plain.encode(texts).tokens[0]  # Of two layers, the inner one is the last.
    assert_allclose(cj.embed(texts, folder)[0], states[0], atol=5e-3)
    assert_allclose(opened(folder, states="pooled").encode(texts).tokens[0], states[:1], atol=5e-3)
    assert_allclose(cj.embed(texts, folder, "mean")[0], states.mean(0), atol=5e-3)


@pytest.mark.parametrize(
    "settings",
    [
        {"pooling_mode_max_tokens": True},
        {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": True},
        {"pooling_mode": "lasttoken"},
        {"pooling_mode": ["mean", "max"]},
        {"pooling_mode": "mean", "include_prompt": False},
    ],
)
def test_a_pooling_that_we_lack_is_refused_where_it_would_be_read(folder, tiny_encoder, settings):
    write(folder, "1_Pooling/config.json", **settings)
    write(folder, "config_sentence_transformers.json", prompts={"a": "a "}, default_prompt_name="a")
    for read in (lambda: cj.embed(["soup"], folder), lambda: opened(folder, states="pooled")):
        with pytest.raises(cj.CredalError, match=r"pools by .* not supported"):
            read()
    assert_allclose(cj.embed(["soup"], folder, "cls"), cj.embed(["a soup"], tiny_encoder, "cls"))
    assert len(opened(folder).encode(["soup"]).tokens[0]) == 4


def test_each_token_of_a_pair_carries_the_comparison_of_its_texts(folder, tiny_encoder):
    pair = ("the soup was lovely", "the waiter was rude")
    states = Encoder.of(cj.Config(encoder=str(folder)), pairs=True).encode([pair]).tokens[0]
    u, v = (x / np.linalg.norm(x) * 32**0.5 for x in cj.embed(pair, folder))
    assert_allclose(states[:, :32], opened(folder).encode([pair]).tokens[0])
    assert_allclose(states[-1, 32:96], np.r_[np.abs(u - v), u * v], atol=5e-3)
    plain = Encoder.of(cj.Config(encoder=tiny_encoder), pairs=True)
    assert plain.encode([pair]).tokens.width == 32


@pytest.mark.filterwarnings("ignore:Too few items have two votes")
@pytest.mark.slow
def test_a_model_of_pairs_learns_from_their_similarity_and_keeps_its_prefix(folder, tmp_path):
    generator, rows = np.random.default_rng(0), []
    for i in range(1000):
        first, other = (generator.choice(list("abcdefghijklmnopqrstuvwxyz"), 6) for _ in "12")
        second = generator.permutation(first) if i % 2 else other
        split = ("train", "validation", "test")[np.digitize(i, [400, 900])]
        pair = {"text": " ".join(first), "text_pair": " ".join(second)}
        rows.append(pair | {"label": "same" if i % 2 else "other", "split": split})
    cj.fit(rows, encoder=folder, prefix="the ", **SMALL).save(tmp_path / "model")
    model = cj.load(tmp_path / "model")
    assert (model.config.max_length, model._contents.encoder.spec.prefix) == (40, "the ")
    assert model.evaluate(rows, resamples=0)["accuracy"].value > 0.9


def test_a_second_encoder_gives_the_pooled_vectors_and_is_saved_in_the_spec(tiny_encoder, tmp_path):
    texts, alone = ["the soup was lovely", "rude"], opened(tiny_encoder)
    other = write_encoder(tmp_path / "other", width=16)
    both = alone.with_sentence_encoder(opened(other))
    spec = EncoderSpec(**json.loads(json.dumps(dataclasses.asdict(both.spec))))
    assert spec == both.spec != alone.spec
    for encoder, store in ((both, "never"), (Encoder(spec, both.tokenizer), "always")):
        features = encoder.encode(texts, store)
        assert_allclose(features.mean, cj.embed(texts, other), atol=1e-5)
        assert_allclose(features.tokens.joined(), alone.encode(texts).tokens.joined(), atol=5e-3)
    removed = both.with_sentence_encoder(None)
    assert (removed.spec, removed.encode(texts).pooled.width) == (alone.spec, 32)
    foreign = Encoder(spec.sentence_encoder, both.tokenizer.replace('"soup"', '"sopa"'))
    with pytest.raises(cj.CredalError, match="different vocabularies"):
        alone.with_sentence_encoder(foreign)


def test_an_export_pools_as_its_model_does():
    old = RELEASES / "0.2.0"
    contents = cj.load(old / "paper", encoder=old / "encoder")._contents
    spec = dataclasses.replace(contents.encoder.spec, pooling="cls")
    encoder = Encoder(spec, contents.encoder.tokenizer)
    model = cj.Model(dataclasses.replace(contents, encoder=encoder))
    ids = np.pad(encoder.tokenize(["the soup was lovely"])[0].ids, (0, 3))[None]
    inputs = {"input_ids": ids, "token_type_ids": 0 * ids, "attention_mask": np.int32(ids > 0)}
    found = jax.jit(predicting(model._contents))(inputs)["aleatoric"]
    assert_allclose(found, model.predict(["the soup was lovely"]).aleatoric, atol=1e-4)
    assert abs(found - cj.Model(contents).predict(["the soup was lovely"]).aleatoric) > 1e-3


@pytest.mark.parametrize(
    ("text", "foreign"),
    [
        ("The waiter forgot our order, but the dessert was wonderful.", False),
        ("THE WAITER FORGOT OUR ORDER lol @someone_else #badservice", False),
        ("The patient showed elevated bilirubin levels after treatment.", False),
        ("O empregado esqueceu o nosso pedido, mas a sobremesa estava ótima.", True),
        ("Der Kellner hat unsere Bestellung vergessen, aber der Nachtisch war gut.", True),
        ("Официант забыл наш заказ, но десерт был прекрасен.", True),
        ("服务员忘了我们点的菜，但是甜点很棒。", True),
    ],
)
def test_a_language_that_the_encoder_does_not_know_is_noticed(english, text, foreign):
    found = english.language_warnings([text, text, "Cold soup and slow service."])
    assert [MULTILINGUAL in warning for warning in found] == [True] * foreign


@pytest.fixture(scope="module")
def english():
    return Encoder.of(cj.Config.of("tuned"))


def test_fit_warns_of_the_language_before_it_encodes(tiny_encoder, cache):
    rows = [{"text": "很好吃" * (i + 1), "label": "ab"[i % 2]} for i in range(20)]
    with pytest.raises(
        cj.CredalWarning, match=r"100% of the texts .* does not know\. Try --encoder="
    ):
        cj.fit(rows, encoder=tiny_encoder)
    assert not list(cache.glob("features*"))
