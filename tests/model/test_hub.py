"""Pushing and loading with the real hub client, against a stand-in for the hub on loopback."""

import base64
import dataclasses
import hashlib
import json
import re
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import unquote

import pytest
from huggingface_hub import ModelCard, constants

import credal_jax as cj
from credal_jax.cli.main import main
from credal_jax.encoders.encoder import Encoder
from credal_jax.model.hub import fetch, push
from credal_jax.training.checkpoints import read_arrays
from tests.promises.store import RELEASES

NAME = "owner/reviews"


class Hub(BaseHTTPRequestHandler):
    """Holds one repository: `server.private`, which is None until it exists, and its commits."""

    def do_POST(self):
        hub, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        hub.requests.append(self.path)
        if self.path.endswith("/validate-yaml"):
            return self.answer({})
        if self.headers["Authorization"] != "Bearer key":
            return self.answer({}, 401)
        if self.path.endswith("/repos/create"):
            asked, exists = json.loads(body), hub.private is not None
            if not exists:
                hub.private = asked.get("private") or asked.get("visibility") == "private"
            return self.answer({"url": f"{constants.ENDPOINT}/{NAME}"}, 409 if exists else 200)
        if "/preupload/" in self.path:
            mode = {"uploadMode": "regular", "shouldIgnore": False}
            return self.answer({"files": [file | mode for file in json.loads(body)["files"]]})
        files = dict(hub.commits["main"])
        for change in map(json.loads, body.splitlines()[1:]):
            files.pop(path := change["value"]["path"], None)
            if change["key"] == "file":
                files[path] = base64.b64decode(change["value"]["content"])
        hub.head = hashlib.sha1(body).hexdigest()
        hub.commits |= {"main": files, hub.head: files}
        url = f"{constants.ENDPOINT}/{NAME}/commit/{hub.head}"
        return self.answer({"commitUrl": url, "commitOid": hub.head})

    def do_GET(self):
        hub, path = self.server, unquote(self.path.partition("?")[0])
        hub.requests.append(path)
        hidden = hub.private and self.headers["Authorization"] != "Bearer key"
        if NAME not in path or hub.private is None or hidden:
            return self.answer({}, 404, {"X-Error-Code": "RepoNotFound"})
        found = re.search(r"/(resolve|tree|revision)/(\w+)/?(.*)", path)
        kind, revision, name = found.groups() if found else ("revision", "main", "")
        if (files := hub.commits.get("main" if revision == hub.head else revision)) is None:
            return self.answer({}, 404, {"X-Error-Code": "RevisionNotFound"})
        commit = hub.head if revision == "main" else revision
        if kind == "resolve":
            tag = hashlib.sha256(files[name]).hexdigest()
            return self.answer(files[name], 200, {"X-Repo-Commit": commit, "ETag": tag})
        if kind == "tree":
            listing = [
                {"type": "file", "path": n, "size": len(x), "oid": n} for n, x in files.items()
            ]
            return self.answer(listing)
        siblings = [{"rfilename": name} for name in files]
        return self.answer(
            {"id": NAME, "sha": commit, "private": hub.private, "siblings": siblings}
        )

    def do_HEAD(self):
        self.do_GET()

    def answer(self, body, status=200, headers=()):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {**dict(headers), "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body * (self.command != "HEAD"))

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        server.private, server.commits, server.head, server.requests = (
            None,
            {"main": {}},
            "0" * 40,
            [],
        )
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


def test_a_pushed_model_is_private_and_each_revision_comes_back(hub, default_model, table):
    result = default_model.evaluate(table, resamples=0)
    first = push(default_model._contents, NAME, True, result, "key", training_ids=True)
    assert hub.private
    card = ModelCard(hub.commits["main"]["README.md"].decode())
    assert card.data.library_name == "credal_jax"
    assert f"| Accuracy | {result['accuracy'].value:.3f} |" in card.text
    assert "They hold the training items' ids" in card.text
    stricter = default_model.calibrate(coverage=0.95)
    stricter.push_to_hub(NAME, token="key")
    # Orbax names its data files at random, so the first commit's would otherwise pile up.
    stale = {name for name in hub.commits[first] if "/d/" in name}
    assert stale
    assert hub.commits["main"]["README.md"].count(b"## Limits") == 1
    assert stale.isdisjoint(hub.commits["main"])
    assert cj.load(f"hf://{NAME}", token="key").id == stricter.id != default_model.id
    assert cj.load(f"hf://{NAME}@{first}", token="key").id == default_model.id
    earlier, test = cj.load(f"hf://{NAME}", revision=first, token="key"), table.split("test")
    assert list(earlier.predict(test)) == list(default_model.predict(test))
    with pytest.raises(cj.CredalError, match="no such revision"):
        cj.load(f"hf://{NAME}@v9", token="key")


def test_a_push_holds_no_local_path_and_no_training_id(hub):
    tuned_model = cj.load(
        RELEASES / "0.2.0/tuned", encoder=(encoder := str(RELEASES / "0.2.0/encoder"))
    )
    contents, old = tuned_model._contents, tuned_model._contents.encoder
    saved_by_transformers = json.loads(old.spec.architecture) | {"_name_or_path": "clients/acme"}
    spec = dataclasses.replace(old.spec, architecture=json.dumps(saved_by_transformers))
    model = cj.Model(
        dataclasses.replace(
            contents,
            encoder=Encoder(spec, old.tokenizer, old.frozen_weights),
            notes=(f"{encoder} knows few of the words.",),
            indexed_ids=[f"{i}@mail.example" for i in range(len(contents.indexed_ids))],
        )
    )
    model.push_to_hub(NAME, private=False, token="key")
    arrays = read_arrays(fetch(f"hf://{NAME}", None, None) / "checkpoint")
    sent = b"".join([*hub.commits["main"].values(), *(x.tobytes() for x in arrays.values())])
    for secret in (encoder, tempfile.gettempdir() + "/", "acme", "@mail.example"):
        assert secret.encode() not in sent
    assert b"none of the training items' ids" in hub.commits["main"]["README.md"]
    (theirs,), (ours,) = (x.predict(["Cold soup."]) for x in (cj.load(f"hf://{NAME}"), model))
    assert not theirs.similar
    assert dataclasses.replace(theirs, similar=ours.similar) == ours


def test_only_our_own_files_and_our_unedited_part_of_the_card_change(hub, default_model):
    hub.private, hub.commits["main"] = True, {"README.md": b"---\nlicense: mit\n---\nBy our lab."}
    default_model.push_to_hub(NAME, token="key")
    theirs = dict.fromkeys(["checkpoint-500/a", "checkpoint/why.md", "model.json.bak"], b"mine")
    hub.commits["main"] |= theirs | {"tokenizer.json": b"{}"}
    hub.commits["main"]["README.md"] += b"\n## How to cite"
    second = default_model.calibrate(coverage=0.95)
    second.push_to_hub(NAME, token="key")
    card = hub.commits["main"]["README.md"].decode()
    assert (second.id in card, default_model.id in card) == (True, False)
    hub.commits["main"]["README.md"] = card.replace("## Limits", "## Limits\nNo Welsh.").encode()
    with pytest.warns(cj.CredalWarning, match="its text is kept"):
        default_model.push_to_hub(NAME, token="key")
    second.push_to_hub(NAME, token="key")
    card = ModelCard(hub.commits["main"]["README.md"].decode())
    assert (card.data.license, card.data.library_name) == ("mit", "credal_jax")
    assert all(words in card.text for words in ("By our lab.", "How to cite", "No Welsh."))
    assert card.text.count("## Limits") == 2
    assert hub.commits["main"].items() >= (theirs | {"tokenizer.json": b"{}"}).items()


@pytest.mark.parametrize("file", ["model.json", "weights.bin"])
def test_nothing_is_sent_to_a_public_or_a_foreign_repository(hub, default_model, file):
    with pytest.raises(cj.CredalError, match="HF_TOKEN"):
        default_model.push_to_hub(NAME, token="wrong")
    hub.private = False
    with pytest.raises(cj.CredalError, match="is public, so nothing was sent"):
        default_model.push_to_hub(NAME, token="key")
    hub.commits["main"] = {"README.md": b"Another model.", file: b'{"format": "layers-model"}'}
    with pytest.raises(cj.CredalError, match="holds other files"):
        default_model.push_to_hub(NAME, private=False, token="key")
    assert list(hub.commits) == ["main"]


def test_a_mistyped_path_never_goes_to_the_network(hub, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(cj.CredalError, match="no such folder"):
        cj.load(NAME)
    assert main(["predict", NAME, "new.csv", "--out=rows.csv"]) == 2
    assert hub.requests == []
    assert main(["predict", "hf://owner/missing", "new.csv", "--out=rows.csv"]) == 2
    assert "no such repository" in capsys.readouterr().err
