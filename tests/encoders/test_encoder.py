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
from credal_jax.encoders import backbone, encoder
from credal_jax.encoders.cache import Cache
from credal_jax.encoders.running import pack, states
from credal_jax.encoders.tokens import Limits, Tokens, tokenize
from tests.support import finish, opened, start
from tests.tiny_encoder import write_encoder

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
        opened(tiny_encoder).encode(texts, "never")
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
    kept = 2 * features.mean.nbytes  # The mean and the first vector.
    assert kept <= sum(leaf.nbytes for leaf in jax.tree.leaves(fetched)) < 3 * kept


def test_a_word_mark_is_no_lost_character():
    tokenizer = Tokenizer(Unigram([("<unk>", 0), ("\u2581", -1), ("好", -1)], 0))
    tokenizer.pre_tokenizer = Metaspace()
    tokens = tokenize(tokenizer, ["好", "吃"], Limits(8))
    assert [t.flags for t in tokens] == [(), ("unknown_tokens",)]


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


def modes(folder):
    return {(path.is_dir(), path.stat().st_mode & 0o777) for path in folder.rglob("*")}


def test_the_cache_is_private_and_an_older_one_becomes_so(tiny_encoder, cache):
    cj.embed(TEXTS, tiny_encoder)
    assert cache.stat().st_mode & 0o777 == 0o700
    assert modes(cache) == {(True, 0o700), (False, 0o600)}
    for path in cache.rglob("*"):
        path.chmod(0o755 if path.is_dir() else 0o644)
    opened(tiny_encoder).encode(["soup"], "never")
    assert modes(cache) == {(True, 0o700), (False, 0o600)}


def test_many_features_that_are_not_stored_take_no_memory_and_leave_no_file(
    tiny_encoder, cache, monkeypatch
):
    expected = opened(tiny_encoder).encode(TEXTS, "never").tokens.joined()
    monkeypatch.setattr(encoder, "_MOST_IN_MEMORY", 1000)
    tokens = opened(tiny_encoder).encode(TEXTS, "never").tokens
    assert all(isinstance(block.base, np.memmap) for block in tokens.blocks)
    assert (tokens.joined() == expected).all()
    assert not list(cache.glob("features*"))


def letters(count, seed=0):
    """Words of one token each."""
    return np.random.default_rng(seed).choice(list("abcdefghijklmnop"), count).tolist()


def test_a_long_text_has_the_states_of_its_windows_end_to_end(tiny_encoder, cache, encoded):
    words = letters(600)
    windows = [" ".join(words[start : start + 254]) for start in (0, 254, 508)]
    expected = opened(tiny_encoder).encode(windows, "never").tokens.joined()
    mean = np.average(cj.embed(windows, tiny_encoder), 0, [256, 256, 94])
    for _ in range(2):
        found = opened(tiny_encoder).encode(["soup", " ".join(words), "the waiter"])
        assert found.flags == [(), (), ()]
        assert_allclose(found.tokens[1], expected, atol=5e-3)
        assert_allclose(found.mean[1], mean, atol=1e-5)
    assert encoded == [3, 3, 3]


def test_many_long_texts_keep_their_own_windows(tiny_encoder, cache):
    texts = [" ".join(letters(8000 if i % 2 else 5, i)) for i in range(24)]
    together = opened(tiny_encoder).encode(texts, "never").tokens
    for index in (1, 16, 17, 23):
        alone = opened(tiny_encoder).encode([texts[index]], "never").tokens
        assert_allclose(together[index], alone[0], atol=5e-3)


def test_a_text_is_cut_after_8192_tokens_or_to_one_window_where_that_is_asked(tiny_encoder):
    whole, texts = opened(tiny_encoder), [" ".join(letters(n)) for n in (8192, 8193, 90_000)]
    tokens = whole.tokenize(texts, windows=True)
    assert [text.flags for text in tokens] == [(), ("truncated",), ("truncated",)]
    assert [len(text.ids) for text in tokens] == [8192 + 2 * 33] * 3
    config = cj.Config(encoder=tiny_encoder)
    for one in (encoder.Encoder.of(config, ["max_length"]), encoder.Encoder.of(config, tuned=True)):
        (text,) = one.tokenize(texts[:1], windows=True)
        assert (len(text.ids), text.flags) == (256, ("truncated",))


def test_a_question_accompanies_each_window_of_its_passage(tiny_encoder):
    words, model = letters(400), opened(tiny_encoder)
    (pair,) = model.tokenize([("the soup", " ".join(words))], windows=True)
    expected = model.tokenize([("the soup", " ".join(x)) for x in (words[:251], words[251:])])
    assert [window.key() for window in pair.windows()] == [text.key() for text in expected]
    assert pair.flags == ()


def test_one_very_long_text_does_not_lengthen_the_other_rows():
    texts = [Tokens(*np.ones((2, n), np.int32)) for n in [5000, *[100] * 300, *[20] * 3000]]
    shapes = [rows.ids.shape for rows, _ in pack(texts, least_long_row=8192)]
    assert set(shapes) == {(1, 8192), (2, 512), (16, 64)}
    assert shapes.count((1, 8192)) == 1


def test_attention_in_a_long_row_is_exact_and_takes_little_memory(tmp_path):
    query, key, value = np.random.default_rng(0).normal(size=(3, 1, 1100, 2, 4)).astype(np.float32)
    bias = np.random.default_rng(1).normal(size=(1, 2, 1100, 1100)).astype(np.float32)
    positions = np.arange(1100)[None]
    rows = backbone.PackedRows(positions, positions, positions % 700, positions // 700)
    visible = ((rows.segments == rows.segments.T) & (abs(positions - positions.T) <= 90))[
        None, None
    ]
    expected = jax.nn.dot_product_attention(query, key, value, bias, visible).reshape(1, 1100, 8)
    attend = jax.jit(backbone.attend, static_argnums=4)
    found = attend(query, key, value, rows, "float32", bias, reach=90)
    assert_allclose(found, expected, atol=1e-5)

    folder = write_encoder(tmp_path / "encoder", positions=8192)
    network, weights = opened(folder, max_length=8192).network
    ((rows, _),) = pack([Tokens(*np.ones((2, 5000), np.int32))])
    program = states.jitted.lower(network, 1, 2, weights, rows, np.zeros(2048, np.int32)).compile()
    one_layers_scores = 4 * network.heads * 8192**2
    assert program.memory_analysis().temp_size_in_bytes < one_layers_scores / 4
