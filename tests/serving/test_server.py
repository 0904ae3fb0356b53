"""A real server on a free port of loopback."""

import base64
import contextlib
import dataclasses
import http.client
import json
import os
import re
import signal
import socket
import sys
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import jax
import numpy as np
import pytest

import credal_jax as cj
from credal_jax.cli.main import main
from credal_jax.data.queue_files import label_config
from credal_jax.data.synthetic import synthetic_reviews
from credal_jax.serving import protocol, server
from credal_jax.serving.batching import BATCH_SIZE
from tests.promises.store import RELEASES
from tests.support import finish, opened, start, write_lines
from tests.tiny_encoder import write_encoder

pytestmark = pytest.mark.filterwarnings("ignore::credal_jax.errors.CredalWarning")

TOKEN = "a-test:token"
HEADERS = {"Content-Type": "application/json", "Authorization": f"Bearer {TOKEN}"}


@pytest.fixture(autouse=True)
def no_token(monkeypatch):
    monkeypatch.delenv("CREDAL_JAX_TOKEN", raising=False)


@pytest.fixture(scope="module")
def text_model(tmp_path_factory):
    """A stored model, which saves a fit, on an encoder that takes long texts."""
    encoder = opened(write_encoder(tmp_path_factory.mktemp("encoder"), width=16), max_length=32)
    stored = cj.load(RELEASES / "0.2.0/default")._contents
    return cj.Model(dataclasses.replace(stored, encoder=encoder, id=None))


@pytest.fixture(scope="module")
def saved(text_model, tmp_path_factory):
    text_model.save(path := tmp_path_factory.mktemp("served") / "model")
    return str(path)


@contextlib.contextmanager
def running(model, token, training_ids=False):
    made = server.make_server(model, token, training_ids)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=made.run, args=([listener],))
        thread.start()
        try:
            yield listener.getsockname()[1]
        finally:
            made.should_exit = True
            thread.join()


@pytest.fixture(scope="module")
def port(text_model):
    with running(text_model, TOKEN) as number:
        yield number


def call(port, body=None, path="/v1/predict", **headers):
    """Returns the status and the JSON. Bytes are sent as they are, and an iterator in chunks."""
    headers = HEADERS | {name.replace("_", "-"): value for name, value in headers.items()}
    body = json.dumps(body) if isinstance(body, dict | list) else body
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as client:
        client.request("GET" if body is None else "POST", path, body, headers)
        response = client.getresponse()
        return response.status, json.loads(response.read())


def basic(password):
    return "Basic " + base64.b64encode(f"anyone:{password}".encode()).decode()


def until(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found


def queued(port):
    return call(port, path="/health")[1]["queued_texts"]


@contextlib.contextmanager
def held():
    """The model waits until the block ends, or the gate opens. `sizes` are its batches'."""
    predict, gate, sizes = cj.Model.predict, threading.Event(), []

    def waiting(self, texts):
        sizes.append(len(texts))
        gate.wait(60)
        return predict(self, texts)

    with mock.patch.object(cj.Model, "predict", waiting):
        try:
            yield gate, sizes
        finally:
            gate.set()


def assert_same(rows, predictions):
    expected = [row.to_dict() | {"similar": None} for row in predictions]
    (ours, shape), (theirs, same_shape) = map(jax.tree.flatten, (rows, expected))
    assert shape == same_shape
    assert ours == pytest.approx(theirs, abs=1e-3)


@pytest.mark.slow
def test_nothing_compiles_after_the_warm_up(saved, cache):
    """It comes first, since the other tests would compile some of the shapes."""
    model, compiled, generator = cj.load(saved), [], np.random.default_rng(0)

    def listen(event, *_, **__):
        compiled.extend([event] * ("/compile/" in event))

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        for texts in server.warm_up_batches(model):
            model.predict(texts)
        assert compiled
        compiled.clear()
        for words in (0, 5, 10, 20, 400):
            for count in (1, 2, 9, BATCH_SIZE):
                letters = generator.choice(list("abcdef"), (count, words))
                model.predict(list(map(" ".join, letters)))
        model.predict([("a " * 300, "b " * 300), "c"])
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert compiled == []


def test_concurrent_requests_are_batched_and_get_the_rows_of_predict(port, text_model):
    requests = [[row["text"]] for row in synthetic_reviews({"test": 8}, seed=1)]
    requests += [
        ["Half an emoji \ud83d", "", "\0"],
        [["The soup.", "It was awful."], "soup " * 999],
    ]
    with ThreadPoolExecutor(len(requests)) as pool:
        with held() as (gate, sizes):
            answers = [pool.submit(call, port, {"texts": texts}) for texts in requests]
            until(lambda: queued(port) == 13)
            gate.set()
            until(lambda: queued(port) == 0)
        for texts, answer in zip(requests, answers, strict=True):
            status, body = answer.result()
            assert status == 200
            assert_same(body["rows"], text_model.predict(texts))
    assert body["rows"][1]["flags"] == ["truncated"]
    assert (len(sizes), sum(sizes)) in ((1, 13), (2, 13))
    assert call(port, {"texts": []}) == (200, {"rows": []})


def test_a_path_or_a_data_sets_name_is_a_text(port, text_model, tmp_path):
    file = write_lines(tmp_path / "two.jsonl", [{"text": "The soup."}, {"text": "The staff."}])
    for text in (str(file), "cebab"):
        status, body = call(port, {"texts": [text]})
        assert status == 200
        assert_same(body["rows"], text_model.predict([{"text": text}]))
        assert call(port, {"texts": text})[0] == 422
    assert call(port, {"texts": [{"text": "a"}]})[0] == 422


def test_training_ids_are_sent_only_when_asked_for_and_no_text_is_stored(port, saved, cache):
    assert call(port, {"texts": ["soup"]})[1]["rows"][0]["similar"] is None
    with running(model := cj.load(saved), None, training_ids=True) as other:
        rows = call(other, {"texts": [f"soup {i}" for i in range(40)]})[1]["rows"]
    assert len(set(rows[0]["similar"]) & set(model._contents.indexed_ids)) == 3
    assert not list(cache.rglob("*.npz"))


@pytest.mark.parametrize(
    ("body", "headers", "status", "words"),
    [
        (b'{"texts": ["a"', {}, 400, "not JSON"),
        (b'{"texts": ["\xff"]}', {}, 400, "not JSON"),
        (b"[" * 100_000, {}, 400, "not JSON"),
        (b"[]", {}, 422, "must be an object"),
        ({"text": "a"}, {}, 422, "'texts': Field required"),
        ({"texts": ["a", 1]}, {}, 422, "'texts.1'"),
        ({"texts": [["a", "b", "\ud83d"]]}, {}, 422, "'texts.0'"),
        ({"texts": [], "max_error": 0.1}, {}, 422, "'max_error'"),
        ({"texts": [], "\ud83d": 1}, {}, 422, "/docs"),
        ({"texts": ["a"] * 1025}, {}, 413, "at most 1024"),
        ({"texts": ["a", ["b", "c" * 100_001]]}, {}, 413, "Text 1 is over 100000"),
        (b"", {"Content_Length": str(2**22 + 1)}, 413, "4194304 bytes"),
        ({"texts": ["a"]}, {"Content_Type": "text/plain"}, 415, "application/json"),
    ],
    ids=range(13),
)
def test_refusals_are_explained_and_logged(port, body, headers, status, words, capsys):
    found, answer = call(port, body, **headers)
    assert found == status
    assert words in answer["detail"]
    assert f"Refused '/v1/predict' with {status}" in capsys.readouterr().err


def test_idle_connections_and_half_sent_headers_are_closed(port, monkeypatch):
    monkeypatch.setattr(server, "_HEADER_SECONDS", 0.5)
    whole, half = b"GET /health HTTP/1.1\r\nHost: a\r\n\r\n", b"POST /v1/predict HTTP/1.1\r\nHo"
    with ThreadPoolExecutor(1) as pool, contextlib.ExitStack() as stack:
        with held():
            slow = pool.submit(call, port, {"texts": ["a"]})
            until(lambda: queued(port) == 1)
            clients = [socket.create_connection(("127.0.0.1", port), 60) for _ in range(3)]
            for client, sent in zip(clients, (b"", half, whole + half), strict=True):
                stack.enter_context(client).sendall(sent)
            answers = [stack.enter_context(client.makefile("rb")).read() for client in clients]
        assert [answer[:12] for answer in answers] == [b"", b"", b"HTTP/1.1 200"]
        assert slow.result()[0] == 200  # A request that waits for the model is not idle.


def test_a_chunked_body_has_the_same_limit(port):
    body = b'{"texts": []}'.ljust(protocol.TEXTS_BYTES)
    assert call(port, iter([body[:5], body[5:]]))[0] == 200
    assert call(port, iter([body, b" "]))[0] == 413


def test_a_client_that_sends_all_before_it_reads_sees_the_status(port):
    body = b" " * 4 * protocol.TEXTS_BYTES
    assert call(port, body, Connection="close")[0] == 413
    assert call(port, body, Connection="close", Authorization="")[0] == 401


def test_a_body_that_never_ends(port, monkeypatch):
    monkeypatch.setattr(protocol, "BODY_SECONDS", 0.05)
    assert call(port, b"{", Content_Length="2")[0] == 408


def test_a_full_queue_is_refused_while_health_answers(port, monkeypatch):
    row = mock.Mock(to_dict=dict)
    monkeypatch.setattr(cj.Model, "predict", lambda _, texts: [row] * len(texts))
    with ThreadPoolExecutor(4) as pool:
        with held():
            answers = [pool.submit(call, port, {"texts": ["a"] * 1024}) for _ in range(4)]
            until(lambda: queued(port) == 4096)
            status, answer = call(port, {"texts": ["a"]})
        assert (status, answer["detail"][:17]) == (503, "The queue is full")
        assert [len(answer.result()[1]["rows"]) for answer in answers] == [1024] * 4
    assert call(port, {"texts": ["a"]})[0] == 200


def test_a_failure_of_the_model_is_logged_and_the_server_goes_on(port, capsys):
    with mock.patch.object(cj.Model, "predict", side_effect=RuntimeError("out of memory")):
        assert call(port, {"texts": ["a"]}) == (500, {"detail": "The model failed on text 0."})
    assert "out of memory" in capsys.readouterr().err
    assert call(port, {"texts": ["a"]})[0] == 200


def test_the_token(port):
    for right in (f"bearer {TOKEN}", basic(TOKEN)):
        assert call(port, {"texts": []}, Authorization=right)[0] == 200
    wrong = [
        "",
        TOKEN,
        f"Bearer {TOKEN}x",
        f"Bearer {TOKEN[:-1]}",
        "Bearer é",
        "Basic é",
        basic(""),
    ]
    for path in ("/v1/predict", "/predict", "/setup"):
        assert {call(port, b"{", path, Authorization=x)[0] for x in wrong} == {401}
    assert call(port, path="/health", Authorization="")[0] == 200


def test_the_openapi_schema_describes_the_rows(port):
    schema = call(port, path="/openapi.json", Authorization="")[1]
    assert set(schema["paths"]) == {"/health", "/v1/predict", "/setup", "/predict"}
    (row,) = call(port, {"texts": ["a"]})[1]["rows"]
    assert set(schema["components"]["schemas"]["Row"]["properties"]) == {*row, "rating", "labels"}
    with urllib.request.urlopen(f"http://127.0.0.1:{port}/docs") as page:
        assert page.headers.get_content_type() == "text/plain"
        assert b"POST /v1/predict" in page.read()


def test_as_label_studio_calls_it(port, text_model):
    def post(path, **body):
        return call(port, {"project": "1.17"} | body, path, Authorization=basic(TOKEN))

    config, texts = label_config(text_model.slots, False), ["The soup was awful.", "Lovely staff."]
    tasks = [{"id": 1, "data": {"text": texts[0]}}, {"data": {}}, {"data": {"text": texts[1]}}]
    assert post("/setup", schema=config, hostname="") == (200, {"model_version": text_model.id})
    status, answer = post("/predict", tasks=tasks, label_config=config, params={"context": None})
    first, empty, last = answer["results"]
    assert (status, empty["result"]) == (200, [])
    for found, row in zip((first, last), text_model.predict(texts), strict=True):
        assert [(x["from_name"], x["to_name"], x["value"]) for x in found["result"]] == [
            (name, "shown_text", {"choices": [part.label]})
            for name, part in {"label": row, **row.concepts}.items()
        ]
        assert found["score"] == pytest.approx(1 - row.risk, abs=1e-3)
        assert found["result"][0]["meta"]["text"][0].startswith(row.action)
    assert post("/predict", tasks=tasks) == (200, answer)
    assert post("/predict", tasks=tasks, project="2.17")[0] == 422
    assert "'$text'" in post("/predict", tasks=[{"data": {"body": "a"}}])[1]["detail"]
    assert post("/predict", tasks=tasks * 2731)[0] == 413
    rows = dict(zip(texts, text_model.predict(texts), strict=True))
    with mock.patch.object(cj.Model, "predict", lambda _, batch: map(rows.get, batch)):
        status, many = post("/predict", tasks=tasks * 2730)  # More texts than the queue holds.
    assert status == 200
    assert [x["result"] for x in many["results"]] == [x["result"] for x in answer["results"]] * 2730
    assert post("/setup", schema="<View/>")[0] == 422


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_the_command_finishes_an_open_request_when_it_is_stopped(saved, number, monkeypatch):
    said = []
    monkeypatch.setattr(server, "say", said.append)
    monkeypatch.setattr(server, "warm_up_batches", lambda _: said.append("warm") or [])
    monkeypatch.setenv("CREDAL_JAX_TOKEN", TOKEN)

    def user():
        port = int(until(lambda: re.search(r"http://127\.0\.0\.1:(\d+)", "".join(said)))[1])
        with held():
            try:
                refused = call(port, {"texts": []}, Authorization="")[0]
                answer = pool.submit(call, port, {"texts": ["a"] * 40})
                until(lambda: queued(port) == 40)
            finally:
                os.kill(os.getpid(), number)
            with contextlib.suppress(ConnectionError):
                until(lambda: queued(port) != 40)
            time.sleep(0.3)
        return refused, len(answer.result()[1]["rows"])

    with ThreadPoolExecutor(2) as pool:
        outcome = pool.submit(user)
        assert main(["serve", saved, "--port=0"]) == 0
        assert outcome.result() == (401, 40)
    assert [words.split()[0] for words in said] == ["Warming", "warm", "Serving", "Stopped."]


@pytest.fixture
def refused(capsys):
    def message(*arguments):
        assert main(["serve", *map(str, arguments)]) == 2
        return capsys.readouterr().err

    return message


def test_another_address_needs_a_token(refused, monkeypatch):
    monkeypatch.setattr(socket, "create_server", made := mock.MagicMock())
    for host in ("0.0.0.0", "::"):
        assert "needs a token" in refused("model", f"--host={host}")
    assert "not empty" in refused("model", "--host=0.0.0.0", "--token=")
    made.assert_not_called()
    assert "no-model" in refused("no-model", "--host=0.0.0.0", "--token=secret")
    assert made.call_args.args == (("0.0.0.0", 8000),)


def test_mistakes_at_the_start(port, refused, default_model, tmp_path, monkeypatch):
    assert f"Port {port} of 127.0.0.1 is in use" in refused("model", f"--port={port}")
    assert "65535" in refused("model", "--port=65536")
    assert "Usage: credal-jax serve MODEL" in refused("model", "data.csv", "--port=0")
    default_model.save(tmp_path / "model")
    assert "fitted on features" in refused(tmp_path / "model", "--port=0")
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert ".[serve]" in refused("model", "--port=0")


# In a process of its own, since launchers define flags of the same names.
LOAD_TEST = """
import json, os, sys
from benchmarks.serving import load_test
run = load_test(int(sys.argv[1]), os.getppid(), *json.loads(sys.argv[2]), clients=32)
print(run["wrong"], run["lost"], len(run["megabytes"]))
"""


@pytest.mark.slow
def test_the_load_test_counts_wrong_and_lost_answers(text_model):
    texts = [f"soup {i}" for i in range(20)]
    expected = [row.to_dict() | {"id": "0"} for row in text_model.predict(texts)]
    expected[3]["risk"] += 0.01
    expected[4]["label"] = "another"
    texts[5] = None
    with running(text_model, None) as port:
        out, _ = finish(start("-c", LOAD_TEST, port, json.dumps([texts, expected])))
    assert out == "2 1 4\n"
