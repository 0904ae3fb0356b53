"""Reading a request: its token, its limits, and the JSON that it must hold."""

import asyncio
import base64
import contextlib
import hmac
import json
from typing import Any, TypeVar

from fastapi import HTTPException, Request
from fastapi.security import HTTPBearer
from pydantic import BaseModel, Field, ValidationError
from starlette.requests import ClientDisconnect, HTTPConnection

from credal_jax.data.names import quoted

# docs/guides/deploy.md states each limit. Label Studio sends all its tasks at once.
TEXTS, TEXTS_BYTES = 1024, 4 * 2**20
TASKS, TASKS_BYTES = 8192, 16 * 2**20
CHARACTERS = 100_000
BODY_SECONDS = 30

Body = TypeVar("Body", bound=BaseModel)


class Texts(BaseModel, extra="forbid"):
    texts: list[str | tuple[str, str]] = Field(
        description=f"Up to {TEXTS} texts or pairs, each text of up to {CHARACTERS} characters.",
        fail_fast=True,
    )


class Setup(BaseModel):
    project: str | int | None = None
    label_config: str | None = Field(None, alias="schema", description="The interface's XML.")


class Tasks(BaseModel):
    tasks: list[dict[str, Any]] = Field(description=f"Up to {TASKS}, with `data`.", fail_fast=True)
    project: str | int | None = None
    label_config: str | None = Field(None, description="By default, that of the last /setup.")


class TokenCheck(HTTPBearer):
    """Requires the token: as a bearer token, or as a Basic password, which Label Studio sends."""

    def __init__(self, token: str) -> None:
        super().__init__()
        self._token = token.encode()

    async def __call__(self, request: HTTPConnection) -> None:
        scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
        offered = credentials.strip().encode() if scheme.lower() == "bearer" else b""
        if scheme.lower() == "basic":
            with contextlib.suppress(ValueError):
                offered = base64.b64decode(credentials).partition(b":")[2]
        if not hmac.compare_digest(offered, self._token):
            raise HTTPException(
                401,
                "The token is missing or wrong. Send the header Authorization: Bearer TOKEN, or "
                "give the token as the password of Basic authentication.",
                {"WWW-Authenticate": "Bearer"},
            )


async def read_json(request: Request, kind: type[Body], max_bytes: int = TEXTS_BYTES) -> Body:
    """Reads and validates a body. FastAPI's own reading has no limit, and precedes the token."""
    data = await _read_body(request, max_bytes)
    # Any web page can make a browser post a form to loopback, but not JSON.
    media_type = request.headers.get("content-type", "").partition(";")[0]
    if media_type.strip().lower() != "application/json":
        raise HTTPException(415, "Send JSON, with the header Content-Type: application/json.")
    try:
        body = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise HTTPException(400, f"The body is not JSON: {error}.") from None
    if not isinstance(body, dict) or len(body) > 100:  # Each unknown field would cost an error.
        raise HTTPException(422, "The body must be an object with the fields that /docs lists.")
    try:
        return kind.model_validate(body)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(str(part) for part in first["loc"] if part != "str") or "body"
        raise HTTPException(422, f"{quoted(place)}: {first['msg']}. See /docs.") from None


async def _read_body(request: Request, max_bytes: int) -> bytearray:
    too_large = f"The body has more than {max_bytes} bytes. Send fewer texts at a time."
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise HTTPException(413, too_large)
    data = bytearray()
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for chunk in request.stream():
                data += chunk
                if len(data) > max_bytes:
                    raise HTTPException(413, too_large)
    except (TimeoutError, ClientDisconnect):
        late = f"The whole body did not arrive within {BODY_SECONDS} seconds."
        raise HTTPException(408, late, {"Connection": "close"}) from None
    return data
