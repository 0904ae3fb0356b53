"""Running the server: its address and token, the warm-up, idle connections, and stopping."""

import asyncio
import errno
import ipaddress
import os
import random
import re
import signal
import socket
import string
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from credal_jax._runtime import devices
from credal_jax._runtime.progress import say
from credal_jax.errors import CredalError, CredalWarning
from credal_jax.model.model import Model
from credal_jax.serving.app import make_app
from credal_jax.serving.batching import BATCH_SIZE

_TOKEN_VARIABLE = "CREDAL_JAX_TOKEN"
_CONNECTIONS, _HEADER_SECONDS, _SHUTDOWN_SECONDS = 512, 10, 300
# Longer texts are rare and costly, so their shapes are compiled when the first one arrives.
_WARM_UP_LENGTHS = (16, 32, 64, 128, 256, 512)
# So many batches are run before the server listens, and the others while it serves.
_EARLY_BATCHES = 1


def serve(
    load: Callable[[], Model],
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    training_ids: bool = False,
) -> None:
    """Serves a model until SIGTERM or SIGINT, and then finishes the open requests."""
    token = os.environ.get(_TOKEN_VARIABLE) if token is None else token
    if token is not None and not re.fullmatch("[!-~]+", token):
        raise CredalError(
            f"The token (--token or {_TOKEN_VARIABLE}) must be ASCII with no spaces, and not empty."
        )
    _listen(host, port, token).close()  # A busy port is reported before the slow steps.
    model = load()
    if "predicted" in model._contents.preset.views or not model._contents.encoder:
        raise CredalError(
            "The server takes only texts, and this model was fitted on features or on another "
            "model's predictions. Use `credal-jax predict`."
        )
    server = make_server(model, token, training_ids)
    # No warning is needed, since each row's flags say whether it was truncated.
    with warnings.catch_warnings(action="ignore", category=CredalWarning):
        say("Warming up.")
        batches = warm_up_batches(model)
        # Several devices must be given their work from one thread.
        early = _EARLY_BATCHES if jax.device_count() == 1 else len(batches)
        for texts in batches[:early]:
            model.predict(texts)
        background = ThreadPoolExecutor(1)
        background.map(model.predict, batches[early:])
        listener = _listen(host, port, token)
        address, port = listener.getsockname()[:2]
        url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
        # After a graceful stop Uvicorn raises the signal again, which would end the process.
        before = {x: signal.signal(x, server.handle_exit) for x in (signal.SIGINT, signal.SIGTERM)}
        try:
            say(f"Serving model {model.id} at {url} (the routes are at /docs).")
            server.run([listener])
        finally:
            background.shutdown(cancel_futures=True)
            for number, handler in before.items():
                signal.signal(number, handler)
    say("Stopped.")


def warm_up_batches(model: Model) -> list[list[str]]:
    """Returns texts of the shapes that requests need: one and a full batch, at each length."""
    letters, batches = random.Random(), []  # A repeated or cached text would skip the encoder.
    for length in _WARM_UP_LENGTHS:
        # 1,024 tokens fill the encoder's largest call on one CPU.
        for count in (1, min(BATCH_SIZE, 1024 * devices.capacity() // length)):
            # Three quarters of the length leave room for the markers and the encoder's prefix.
            words = length * 3 // 4
            texts = (letters.choices(string.ascii_lowercase, k=words) for _ in range(count))
            batches.append(list(map(" ".join, texts)))
        if length >= model.config.max_length:
            break
    return batches


def make_server(model: Model, token: str | None, training_ids: bool = False) -> uvicorn.Server:
    """Returns a server with our limits, which is yet to be given its socket."""
    config = uvicorn.Config(
        make_app(model, token, training_ids),
        http=_HeaderTimeout,
        log_config=None,
        access_log=False,
        lifespan="off",
        ws="none",
        limit_concurrency=_CONNECTIONS,
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )
    return uvicorn.Server(config)


class _HeaderTimeout(H11Protocol):
    """Closes a connection whose next request's headers are late. Uvicorn would wait for ever."""

    _timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._restart_timer()

    def on_response_complete(self) -> None:
        self._restart_timer()
        super().on_response_complete()

    def _restart_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self.loop.call_later(_HEADER_SECONDS, self._close_if_idle)

    def _close_if_idle(self) -> None:
        if self.cycle is None or self.cycle.response_complete:
            self.transport.close()


def _listen(host: str, port: int, token: str | None) -> socket.socket:
    """Opens the listening socket. An address that other machines can reach needs a token."""
    if not 0 <= port < 2**16:
        raise CredalError(f"--port must be from 0 to 65535; got {port}.")
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if token or ipaddress.ip_address(address[0]).is_loopback:
            dual_stack = address[0] == "::"
            return socket.create_server(address, family=family, dualstack_ipv6=dual_stack)
    except (OSError, ValueError) as error:
        state = "is in use" if getattr(error, "errno", 0) == errno.EADDRINUSE else f"fails: {error}"
        raise CredalError(f"Port {port} of {host} {state}. Check --host and --port.") from None
    raise CredalError(
        f"Other machines could reach --host={host}, so it needs a token. Set {_TOKEN_VARIABLE} to "
        "a long random secret, or give --token."
    )
