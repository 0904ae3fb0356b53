import json
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose

import credal_jax as cj
from credal_jax.encoders.encoder import Encoder
from credal_jax.encoders.packing import pack
from credal_jax.encoders.tokens import Tokens
from tests.support import finish, start

TEXTS = [f"the soup was {'very ' * (i % 40)}good {i}" for i in range(60)]


@pytest.fixture
def encoded(monkeypatch):
    """How many texts each run of the network was given."""
    sizes, run = [], Encoder._run
    monkeypatch.setattr(
        Encoder, "_run", lambda self, texts: sizes.append(len(texts)) or run(self, texts)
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
    assert len({rows.ids.shape for rows, _ in calls}) <= 3
    assert lengths.sum() > 0.97 * sum(rows.ids.size for rows, _ in calls)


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
    ("suffix", "damage"), [(s, d) for s in ("npy", "npz") for d in ("flip", "cut", "lose")]
)
def test_a_damaged_cache_is_recomputed(tiny_encoder, cache, encoded, suffix, damage):
    sound = Encoder.open(tiny_encoder).encode(TEXTS)
    expected = np.concatenate(sound.tokens)
    (file,) = cache.rglob(f"*.{suffix}")
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 0xFF
    file.unlink()
    if damage != "lose":
        file.write_bytes(data if damage == "flip" else data[:200])
    for _ in range(2):
        mended = Encoder.open(tiny_encoder).encode(TEXTS)
    assert encoded == [60, 1 if (suffix, damage) == ("npy", "flip") else 60]
    assert_allclose(mended.mean, sound.mean, atol=1e-5)
    assert_allclose(np.concatenate(mended.tokens), expected, atol=5e-3)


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
    assert err.startswith("error: Cannot download config.json of encoder distilbert/")
    assert "--encoder" in err


@pytest.mark.parametrize("texts", ["one text", [None], [("a", "b", "c")]])
def test_what_is_not_a_list_of_texts_is_refused(tiny_encoder, texts):
    with pytest.raises(cj.CredalError, match="text"):
        cj.embed(texts, tiny_encoder)
