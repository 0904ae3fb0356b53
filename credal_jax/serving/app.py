"""The server's routes, and how it answers a request that it refuses."""

import asyncio
import contextlib
import dataclasses
import json
from typing import Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from pydantic import BaseModel, create_model
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

import credal_jax
from credal_jax._runtime.progress import say
from credal_jax.data.names import listed, quoted
from credal_jax.errors import CredalError
from credal_jax.model.model import Model
from credal_jax.model.predictions import Prediction
from credal_jax.serving import protocol
from credal_jax.serving.batching import Batcher
from credal_jax.serving.label_studio import Interface
from credal_jax.serving.protocol import Setup, Tasks, Texts, read_json

_DRAIN_SECONDS = 5
_TASKS_AT_A_TIME = 256
_ROW_FIELDS: dict[str, Any] = {
    field.name: (field.type, ... if field.default is dataclasses.MISSING else field.default)
    for field in dataclasses.fields(Prediction)
    if field.name != "meta"
}
_Row: Any = create_model("Row", **_ROW_FIELDS)
_Rows = create_model("Rows", rows=list[_Row])


def make_app(model: Model, token: str | None, training_ids: bool = False) -> FastAPI:
    """Returns the ASGI application. Rows name their `similar` items only with `training_ids`."""
    app = FastAPI(title="credal-jax", version=credal_jax.__version__, docs_url=None, redoc_url=None)
    for kind in (HTTPException, CredalError):
        app.add_exception_handler(kind, _refuse)  # type: ignore[arg-type]
    hidden = {} if training_ids else {"similar": None}
    batcher = Batcher(lambda texts: [row.to_dict() | hidden for row in model.predict(texts)])
    last_setup = Setup.model_construct()

    def post(path: str, body: type[BaseModel], **options: Any) -> Any:
        """Declares a route that needs the token, and describes its body in /openapi.json."""
        content = {"content": {"application/json": {"schema": body.model_json_schema()}}}
        checks = [Depends(protocol.TokenCheck(token))] if token else []
        return app.post(
            path, dependencies=checks, openapi_extra={"requestBody": content}, **options
        )

    @app.get("/health")
    async def health() -> dict[str, str | int]:
        """Answers once the model has made a first prediction. It needs no token."""
        return {"status": "ok", "model_id": model.id, "queued_texts": batcher.queued}

    @app.get("/docs", include_in_schema=False)
    async def docs() -> Response:
        routes = [
            f"{method.upper()} {path}\n    {route['description']}"
            for path, methods in app.openapi()["paths"].items()
            for method, route in methods.items()
        ]
        return PlainTextResponse("\n\n".join([*routes, "/openapi.json has the full schema.\n"]))

    @post("/v1/predict", Texts, response_model=_Rows)
    async def predict(request: Request) -> Response:
        """Takes {"texts": ["A text", ["A pair", "of texts"]]}. Returns {"rows": [...]}."""
        texts = (await read_json(request, Texts)).texts
        _check_count(len(texts), protocol.TEXTS, "texts")
        for position, text in enumerate(texts):
            if max(map(len, [text] if isinstance(text, str) else text)) > protocol.CHARACTERS:
                raise HTTPException(
                    413, f"Text {position} is over {protocol.CHARACTERS} characters."
                )
        return JSONResponse({"rows": await batcher.rows(texts)})

    @post("/setup", Setup)
    async def setup(request: Request) -> dict[str, str]:
        """For Label Studio: takes {"schema": XML}, and checks that the model can answer it."""
        nonlocal last_setup
        if (body := await read_json(request, Setup)).label_config:
            Interface.parse(body.label_config, model.slots, model.columns)
            last_setup = body
        return {"model_version": model.id}

    @post("/predict", Tasks)
    async def pre_annotate(request: Request) -> Response:
        """For Label Studio: takes {"tasks": [...], "label_config": XML}, and predicts each task."""
        body = await read_json(request, Tasks, protocol.TASKS_BYTES)
        _check_count(len(body.tasks), protocol.TASKS, "tasks")
        same_project = body.project in (None, last_setup.project)
        if not (xml := body.label_config or (same_project and last_setup.label_config)):
            raise CredalError("Send the interface's XML as label_config, or to /setup as schema.")
        interface = Interface.parse(xml, model.slots, model.columns)
        results: list[dict[str, Any]] = []
        for start in range(0, len(body.tasks), _TASKS_AT_A_TIME):  # The queue holds fewer.
            tasks = body.tasks[start : start + _TASKS_AT_A_TIME]
            texts = [interface.text(task.get("data")) for task in tasks]
            rows = await batcher.rows([text for text in texts if text is not None])
            found = map(interface.prediction, rows)
            results += [{"result": [], "score": None} if x is None else next(found) for x in texts]
        if results and all(result["score"] is None for result in results):
            raise CredalError(
                f"No task's data has a text of up to {protocol.CHARACTERS} characters for "
                f"{listed(interface.templates)}, which the labelling interface shows."
            )
        return JSONResponse({"results": results})

    return app


def _check_count(count: int, limit: int, noun: str) -> None:
    if count > limit:
        raise HTTPException(413, f"The request has {count} {noun}. Send at most {limit} at a time.")


async def _refuse(request: Request, error: Exception) -> ASGIApp:
    """Logs and answers a refusal. Label Studio shows its user nothing of it but the status."""
    refusal = error if isinstance(error, HTTPException) else HTTPException(422, str(error))
    status, cause = refusal.status_code, f" {error.__cause__!r}" if error.__cause__ else ""
    say(f"Refused {quoted(request.url.path)} with {status}: {refusal.detail}{cause}")
    # In ASCII, since the words may quote half of a surrogate pair.
    body = json.dumps({"detail": refusal.detail}).encode()
    headers = Response(body, status, refusal.headers, "application/json").raw_headers

    async def respond(_scope: Scope, _receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body, "more_body": True})
        # Closing on an unread body resets the connection, and the client may miss the status. So
        # the rest is read and dropped. RuntimeError means that it has all been read already.
        with contextlib.suppress(TimeoutError, ClientDisconnect, RuntimeError):
            async with asyncio.timeout(_DRAIN_SECONDS):
                async for _ in request.stream():
                    pass
        await send({"type": "http.response.body"})

    return respond
