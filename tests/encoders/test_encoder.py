import json
import re
import shutil

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from tokenizers import Tokenizer
from tokenizers.models import Unigram
from tokenizers.pre_tokenizers import Metaspace

import credal_jax as cj
from credal_jax.encoders import encoder
from credal_jax.encoders.cache import Cache
from credal_jax.encoders.packing import pack
from credal_jax.encoders.tokens import Tokens, tokenize
from tests.support import finish, opened, start

TEXTS = [f"the soup was {'very ' * (i % 40)}good {i}" for i in range(60)]


@pytest.fixture
def encoded(monkeypatch):
    """How many texts each run of the network was given."""
    sizes, run = [], encoder.encoded_shards
    monkeypatch.setattr(
        encoder, "encoded_shards", lambda *given: sizes.append(len(given[-1])) or run(*given)
    )
    return sizes


def test_features_do_not_depend_on_neighbours(tiny_encoder, cache):
    together = cj.embed(TEXTS, tiny_encoder)
    assert (together.shape, together.dtype) == ((60, 32), np.float32)
    for index in (0, 39):
        shutil.rmtree(cache)
        assert_allclose(cj.embed([TEXTS[index]], tiny_encoder)[0], together[index], atol=1e-5)
    assert cj.embed([], tiny_encoder).shape == (0, 32)


def test_packing_is_tight_and_has_few_shapes():
    lengths = np.random.default_rng(0).geometric(1 / 30, 3000).clip(2, 256)
    calls = list(pack([Tokens(np.ones(n, np.int32), np.zeros(n, np.int32), ()) for n in lengths]))
    assert sorted(place.text for _, places in calls for place in places) == list(range(3000))
    assert len({rows.ids.shape for rows, _ in calls}) == 2
    assert lengths.sum() > 0.96 * sum(rows.ids.size for rows, _ in calls)


def test_each_text_is_encoded_once_for_each_revision(tiny_encoder, cache, encoded, tmp_path):
    first = cj.embed(TEXTS + TEXTS, tiny_encoder)
    again = cj.embed([*TEXTS, "new"], tiny_encoder)
    cj.embed(TEXTS, tiny_encoder, "cls")
    assert encoded == [60, 1]
    assert (again[:60] == first[:60]).all()
    other = shutil.copytree(tiny_encoder, tmp_path / "other")
    config = json.loads((other / "config.json").read_text())
    (other / "config.json").write_text(json.dumps(config | {"activation": "relu"}))
    assert not np.allclose(cj.embed(TEXTS, other), first[:60], atol=1e-4)


def test_long_texts_are_cut_and_counted_even_from_the_cache(tiny_encoder, cache):
    texts = ["soup " * 20, "soup " * 30, "soup"]
    whole = cj.embed(texts, tiny_encoder)
    for _ in range(2):
        with pytest.warns(cj.CredalWarning, match="2 of 3 texts were cut to 10 tokens"):
            cut = cj.embed(texts, tiny_encoder, max_length=10)
    assert not np.allclose(cut[0], whole[0], atol=1e-4)
    assert_allclose(cut[0], cj.embed(["soup " * 8], tiny_encoder)[0])


@pytest.mark.parametrize(
    ("suffix", "damage"),
    [(s, d) for s in ("tokens.npy", "pooled.npy", "npz") for d in ("flip", "cut", "lose")],
)
def test_a_damaged_cache_is_recomputed(tiny_encoder, cache, encoded, suffix, damage):
    sound = opened(tiny_encoder).encode(TEXTS)
    expected = sound.tokens.joined()
    (file,) = cache.rglob(f"*.{suffix}")
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 0xFF
    file.unlink()
    if damage != "lose":
        file.write_bytes(data if damage == "flip" else data[:200])
    for _ in range(2):
        mended = opened(tiny_encoder).encode(TEXTS)
    assert encoded == [60, 1 if damage == "flip" and suffix != "npz" else 60]
    assert_allclose(mended.mean, sound.mean, atol=1e-5)
    assert_allclose(mended.tokens.joined(), expected, atol=5e-3)


def test_the_room_that_is_needed_is_said_first_and_pooled_states_are_offered(
    tiny_encoder, cache, encoded, monkeypatch, capsys
):
    texts = [f"{i} " + "the soup was lovely " * 20 for i in range(400)]
    with monkeypatch.context() as patch:
        patch.setattr(Cache, "free_bytes", lambda _: 1_000_000)
        with pytest.raises(
            cj.CredalError, match=r"need 2\.\d MB .* --states=pooled they need 0\.1"
        ):
            cj.embed(texts, tiny_encoder)
        assert not encoded
        with pytest.warns(cj.CredalWarning, match="They are not stored"):
            opened(tiny_encoder).encode(texts, "if_many")
        assert not list(cache.glob("features*"))
        pooled = cj.embed(texts, tiny_encoder, states="pooled")
    small = sum(file.stat().st_size for file in cache.rglob("*.np?"))
    assert small == pytest.approx(400 * 288, rel=0.05)
    capsys.readouterr()
    assert_allclose(cj.embed(texts, tiny_encoder), pooled, atol=1e-5)
    said = float(re.search(r"need ([\d.]+) MB", capsys.readouterr().err)[1])
    whole = sum(file.stat().st_size for file in cache.rglob("*.np?")) - small
    assert said == pytest.approx(whole / 1e6, abs=0.06)
    cj.embed(texts, tiny_encoder, states="pooled")
    assert encoded == [400] * 3


def test_bfloat16_is_near_float32_and_is_cached_apart(tiny_encoder, cache, encoded):
    single, half = (cj.embed(TEXTS, tiny_encoder, precision=p) for p in ("float32", "bfloat16"))
    assert 1e-5 < np.linalg.norm(half - single) / np.linalg.norm(single) < 1e-2
    assert (cj.embed(TEXTS, tiny_encoder) == single).all()
    assert encoded == [60, 60]


def test_stored_features_take_no_memory(tiny_encoder, cache):
    texts = [f"{i} " + "the soup was lovely " * 50 for i in range(160)]
    opened(tiny_encoder).encode(texts)
    tokens = opened(tiny_encoder).encode(texts).tokens
    assert all(isinstance(block.base, np.memmap) for block in tokens.blocks if block.nbytes > 2**20)
    assert max(block.nbytes for block in tokens.blocks) > 2**20


def test_a_long_job_in_blocks_gives_the_same_features(tiny_encoder, cache, encoded, monkeypatch):
    whole = opened(tiny_encoder).encode(TEXTS + TEXTS[::-1], "never")
    opened(tiny_encoder).encode(TEXTS[:30])
    monkeypatch.setattr(encoder, "_BLOCK", 25)
    parts = opened(tiny_encoder).encode(TEXTS + TEXTS[::-1])
    assert encoded == [60, 30, 20, 10]
    assert_allclose(parts.mean, whole.mean, atol=1e-5)
    assert_allclose(parts.tokens.joined(), whole.tokens.joined(), atol=5e-3)


def test_only_what_is_kept_leaves_the_device(tiny_encoder, cache, monkeypatch):
    fetched, get = [], jax.device_get
    monkeypatch.setattr(jax, "device_get", lambda tree: fetched.append(tree) or get(tree))
    features = opened(tiny_encoder, states="pooled").encode(TEXTS)
    kept = features.mean.nbytes + features.first.joined().nbytes
    assert kept <= sum(leaf.nbytes for leaf in jax.tree.leaves(fetched)) < 3 * kept


def test_a_word_mark_is_no_lost_character():
    tokenizer = Tokenizer(Unigram([("<unk>", 0), ("\u2581", -1), ("好", -1)], 0))
    tokenizer.pre_tokenizer = Metaspace()
    assert [t.flags for t in tokenize(tokenizer, ["好", "吃"])] == [(), ("unknown_tokens",)]


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("config.json", '{"model_type": "gpt2"}', "not supported: its model type is 'gpt2'"),
        ("config.json", "{", "config.json .* damaged"),
        ("model.safetensors", "nonsense", "weights .* damaged"),
        ("model.safetensors", None, "has no model.safetensors"),
        ("tokenizer.json", None, "has no tokenizer.json"),
    ],
)
def test_an_unusable_encoder_is_explained(tiny_encoder, tmp_path, file, content, message):
    folder = shutil.copytree(tiny_encoder, tmp_path / "encoder")
    (folder / file).unlink()
    if content:
        (folder / file).write_text(content)
    with pytest.raises(cj.CredalError, match=message):
        cj.embed(["soup"], folder)


def test_an_encoder_that_cannot_be_downloaded(tmp_path):
    (tmp_path / "data.csv").write_text("text\nsoup\n")
    process = start(
        "-m",
        "credal_jax",
        "embed",
        tmp_path / "data.csv",
        HF_HUB_OFFLINE=1,
        HF_HOME=tmp_path,
        HF_HUB_CACHE=tmp_path,
    )
    _, err = finish(process, 2)
    assert err.startswith("error: Cannot download encoder distilbert/")
    assert "--encoder" in err


@pytest.mark.parametrize("texts", ["one text", [None], [("a", "b", "c")]])
def test_what_is_not_a_list_of_texts_is_refused(tiny_encoder, texts):
    with pytest.raises(cj.CredalError, match="text"):
        cj.embed(texts, tiny_encoder)


def test_a_first_run_prints_nothing_from_transformers(tiny_encoder, tmp_path):
    program = "import sys, credal_jax as cj; cj.embed(['soup'], sys.argv[1])"
    _, err = finish(start("-c", program, tiny_encoder, CREDAL_JAX_CACHE=tmp_path))
    assert list((tmp_path / "tokenizers").iterdir())
    assert err == ""
