"""Finding and reading an encoder's files, with the real hub client and a hub on loopback."""

import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from huggingface_hub import constants
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import credal_jax as cj
from credal_jax.encoders import source, tokens
from credal_jax.encoders.families import read_backbone
from credal_jax.encoders.source import locate
from credal_jax.encoders.tokens import Limits, make_tokenizer, tokenize
from tests.support import opened

NAME, COMMIT = "owner/encoder", "c" * 40
INDEX = "model.safetensors.index.json"


class Answers(BaseHTTPRequestHandler):
    def do_HEAD(self):
        hub, path = self.server, self.path.partition("?")[0]
        hub.requests.append(path)
        files = {file.name: file.read_bytes() for file in hub.folder.iterdir()}
        status, code = hub.failure or (200, None)
        if "/resolve/" in path:
            body = files.get(path.rpartition("/")[2], b"")
            status, code = (status, code) if body else (404, "EntryNotFound")
        elif "/tree/" in path:
            listing = [
                {"type": "file", "path": n, "size": len(x), "oid": n} for n, x in files.items()
            ]
            body = json.dumps(listing).encode()
        else:
            body = json.dumps({"id": NAME, "sha": COMMIT}).encode()
        if "d" * 40 in path:
            status, code, body = 404, "RevisionNotFound", b""
        self.send_response(status)
        if code:
            self.send_header("X-Error-Code", code)
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("Content-Length", len(body))
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture
def folder(tiny_encoder, tmp_path):
    return shutil.copytree(tiny_encoder, tmp_path / "encoder")


@pytest.fixture
def hub(folder, tmp_path, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Answers) as server:
        server.folder, server.requests, server.failure = folder, [], None
        address = f"http://127.0.0.1:{server.server_port}"
        for name, value in {
            "ENDPOINT": address,
            "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }.items():
            monkeypatch.setattr(constants, name, value)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def shard(folder):
    tensors, names = load_file(folder / "model.safetensors"), {}
    (folder / "model.safetensors").unlink()
    for number, keys in enumerate((list(tensors)[:5], list(tensors)[5:]), 1):
        name = f"model-0000{number}-of-00002.safetensors"
        save_file({key: tensors[key] for key in keys}, folder / name)
        names |= dict.fromkeys(keys, name)
    (folder / INDEX).write_text(json.dumps({"weight_map": names}))


@pytest.mark.parametrize("sharded", [False, True])
def test_a_warm_cache_is_enough(hub, folder, sharded, monkeypatch):
    if sharded:
        shard(folder)
    first = opened(NAME)
    assert (first.spec.revision, first.spec.digest) == (COMMIT, locate(str(folder)).revision)
    hub.requests.clear()
    assert locate(NAME, COMMIT).weight_files()[0].is_file()
    assert hub.requests == []
    opened(NAME)
    assert len(hub.requests) == 1  # For the newest commit.
    hub.failure = (403, None)
    assert opened(NAME).spec == first.spec
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert opened(NAME).spec == first.spec


@pytest.mark.parametrize(
    ("failure", "name", "revision", "message"),
    [
        ((401, "GatedRepo"), NAME, None, "it is gated.*HF_TOKEN"),
        ((401, "RepoNotFound"), NAME, None, "no such folder, and no such model"),
        ((404, None), NAME, None, "404.*Check the name"),
        ((403, None), NAME, None, "403"),
        (None, "a/mistyped/folder", None, "no such folder"),
        (None, NAME, "d" * 40, "lacks the model's revision.*fitted with"),
    ],
)
def test_the_hubs_refusals_are_explained(hub, failure, name, revision, message):
    hub.failure = failure
    with pytest.raises(cj.CredalError, match=message):
        locate(name, revision)


@pytest.mark.parametrize("revision", [None, COMMIT])
@pytest.mark.parametrize("lost", [INDEX, "model-00002-of-00002.safetensors"])
def test_a_half_cached_model_is_completed(hub, folder, revision, lost):
    shard(folder)
    (locate(NAME).folder / lost).unlink()
    for _ in range(2):
        assert locate(NAME, revision).digest() == locate(str(folder)).revision


@pytest.mark.parametrize(
    ("config", "message"), [('{"model_type": "llama"}', "not supported"), ("", "no config.json")]
)
def test_an_unsupported_model_is_refused_before_its_weights_are_fetched(
    hub, folder, config, message
):
    (folder / "config.json").write_text(config)
    for _ in range(2):
        with pytest.raises(cj.CredalError, match=message):
            opened(NAME)
    assert not any("safetensors" in path for path in hub.requests)


def test_offline_with_a_cold_cache(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(cj.CredalError, match="not in the cache, and HF_HUB_OFFLINE is set"):
        locate(NAME)


def test_pickled_weights_are_not_fetched(hub, folder):
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(cj.CredalError, match=r"pytorch_model\.bin.*save_pretrained"):
        opened(NAME)
    assert not any(path.endswith(".bin") for path in hub.requests)


@pytest.mark.parametrize("content", ["{", "[1]"])
def test_a_damaged_index(folder, content):
    shard(folder)
    (folder / INDEX).write_text(content)
    with pytest.raises(cj.CredalError, match=r"index\.json .* damaged"):
        locate(str(folder))


def test_a_folder_is_hashed_once(folder, monkeypatch):
    hashed, digest = [], hashlib.file_digest
    monkeypatch.setattr(hashlib, "file_digest", lambda f, a: hashed.append(f) or digest(f, a))
    opened(folder)
    assert [Path(file.name).name for file in hashed] == [
        "config.json",
        "model.safetensors",
        "tokenizer.json",
    ]


def test_a_built_tokenizer_is_kept_until_its_files_change(folder, cache, monkeypatch):
    first, built = opened(folder).tokenizer, source._build_tokenizer
    monkeypatch.setattr(source, "_build_tokenizer", None)
    assert opened(folder).tokenizer == first
    monkeypatch.setattr(source, "_build_tokenizer", built)
    next((cache / "tokenizers").iterdir()).write_text("{")
    assert opened(folder).tokenizer == first


@pytest.mark.parametrize(
    ("settings", "flags"),
    [
        ({"do_lower_case": True, "strip_accents": None}, ()),
        ({"do_lower_case": False}, ("unknown_tokens",)),
        ({"strip_accents": False}, ("unknown_tokens",)),
        ({"do_lower_case": False, "tokenizer_class": "PreTrainedTokenizerFast"}, ()),
    ],
)
def test_the_settings_overrule_the_tokenizer_file(folder, settings, flags):
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    assert opened(folder).tokenize(["Café"])[0].flags == flags


def byte_level(prefix=False):
    words = ["<s>", "</s>", "<unk>", "ab", "Ġa", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    vocabulary = {word: index for index, word in enumerate(words)}
    tokenizer = Tokenizer(models.BPE(vocabulary, [("a", "b"), ("Ġ", "a")]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=prefix)
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 1), ("<s>", 0), True, prefix)
    return tokenizer


@pytest.fixture(scope="module", params=["word pieces", "bytes", "bytes after a space"])
def tokenizer(request, tiny_encoder):
    if request.param == "word pieces":
        return make_tokenizer(locate(tiny_encoder).tokenizer().to_str())
    return byte_level("space" in request.param)


TEXT = st.lists(st.sampled_from([*"ab .~\n\0é🍝한", "soup", "[SEP]", " " * 12])).map("".join)


def check_against_the_librarys_cut(tokenizer, texts, length, side):
    unknown = {tokenizer.token_to_id(name) for name in ("[UNK]", "<unk>")}
    expected = make_tokenizer(tokenizer.to_str(), length, side).encode_batch(texts)
    found = tokenize(tokenizer, texts, Limits(length, side))
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.ids.tolist(), ours.types.tolist()) == (theirs.ids, theirs.type_ids)
        walked = tokens._flags(theirs, range(len(theirs)), unknown)
        assert set(ours.flags) == {*walked, *["truncated"] * bool(theirs.overflowing)}


@given(
    texts=st.lists(TEXT | st.tuples(TEXT, TEXT), min_size=8),
    length=st.sampled_from([12, 13]),
    side=st.sampled_from(["right", "left"]),
)
def test_texts_are_cut_and_flagged_as_with_tokenizers(tokenizer, texts, length, side):
    check_against_the_librarys_cut(tokenizer, texts, length, side)


@pytest.mark.parametrize("side", ["right", "left"])
def test_long_pairs_are_cut_as_with_tokenizers(tokenizer, side):
    sizes = [(90, 90), (91, 90), (90, 91), (200, 3), (25, 24), (9000, 12), (12, 9000)]
    pairs = [("é b " * first, "é a " * second) for first, second in sizes]
    check_against_the_librarys_cut(tokenizer, [*pairs, "a b c " * 9000 + "d"], 12, side)


def test_only_the_start_of_a_very_long_text_is_tokenised(tokenizer):
    texts = ["a b " * 250_000, ("a b " * 250_000,) * 2]
    sizes = [len(one) for one in tokens._encodings(tokenizer, texts, Limits(256))]
    assert 256 < min(sizes) <= max(sizes) < 40_000


def architecture(**config):
    return read_backbone(json.dumps(config), "encoder")


def test_settings_that_are_left_out_or_left_over():
    distilled = architecture(model_type="distilbert", layer_norm_eps=1e-5)
    assert (distilled.layers, distilled.activation, distilled.epsilon) == (6, "gelu", 1e-12)
    roberta = architecture(model_type="roberta", max_position_embeddings=514)
    assert (roberta.first_position, roberta.max_length) == (2, 512)


@pytest.mark.parametrize(
    "setting", [{"pad_token_id": None}, {"hidden_size": "768"}, {"num_attention_heads": 7}]
)
def test_settings_that_cannot_be_run(setting):
    with pytest.raises(cj.CredalError, match="damaged"):
        architecture(model_type="roberta", **setting)
