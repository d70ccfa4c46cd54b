"""The HTTP routes, and the uvicorn server that serves them."""

import asyncio
import logging
import socket
from contextvars import ContextVar
from http import HTTPStatus

import uvicorn

from interlock.errors import InterlockError, Reason, RequestError
from interlock.rpc.server import to_public_error
from interlock_host.http.asgi import (
    App,
    Receive,
    Scope,
    Send,
    get_header,
    send_response,
    with_default_headers,
)
from interlock_host.http.connect import build_rpc_routes
from interlock_host.http.console import build_console_routes
from interlock_host.http.cors import check_origin
from interlock_host.http.errors import send_error
from interlock_host.http.listener import WebPort

_DEFAULT_HEADERS = {b"cache-control": b"no-store", b"x-content-type-options": b"nosniff"}
_GRACE_SECONDS = 0.1
_SERVING = ContextVar("serving", default=False)


def build_routes(port: WebPort) -> dict[str, App]:
    """Maps each exact path to its ASGI application. All are behind the Host and Origin checks."""
    return {
        **build_rpc_routes(port.contracts, port.dispatcher, port.settings.limits.request_bytes),
        **build_console_routes(port.home),
    }


class RootApp:
    """The top-level ASGI application: health check, Host and Origin checks, CORS preflight and routing."""

    def __init__(self, port: WebPort) -> None:
        self._port = port
        self._routes = build_routes(port)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(_DEFAULT_HEADERS)
        send = with_default_headers(send, headers)
        if scope["path"] == "/healthz":  # Under any Host: a supervisor may know the server by another name.
            await send_response(
                send, HTTPStatus.OK if self._port.is_ready() else HTTPStatus.SERVICE_UNAVAILABLE
            )
            return
        try:
            headers |= check_origin(scope, self._port.settings.web_origins)
        except InterlockError as error:
            await send_error(send, HTTPStatus.FORBIDDEN, error)
            return
        if scope["method"] == "OPTIONS" and get_header(scope, b"origin"):
            await send_response(send, HTTPStatus.OK)
            return
        try:
            await self._routes.get(scope["path"], _respond_not_found)(scope, receive, send)
        except Exception as error:
            await send_error(send, HTTPStatus.INTERNAL_SERVER_ERROR, to_public_error(error))


async def _respond_not_found(_scope: Scope, _receive: Receive, send: Send) -> None:
    message = "No public RPC has this path. One that does is /interlock.v1.GuardedActionService/GetStatus."
    await send_error(send, HTTPStatus.NOT_FOUND, RequestError(Reason.NOT_FOUND, message))


async def serve_http(port: WebPort, listener: socket.socket) -> None:
    """Serves the routes of `port` on `listener` until cancelled."""
    _SERVING.set(True)
    for name in ("uvicorn.access", "uvicorn.error"):  # `access_log=False` would remove everyone's handlers.
        logging.getLogger(name).addFilter(_is_external_record)
    config = uvicorn.Config(
        RootApp(port),
        http="httptools",
        ws="none",
        lifespan="off",
        log_config=None,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,
    )
    config.load()
    config.ssl = port.certificate.get_ssl_context() if port.certificate else None
    # Not `Server.serve`, which takes over the signals and wakes ten times a second.
    server = uvicorn.Server(config)
    server.lifespan = config.lifespan_class(config)
    await server.startup([listener])
    try:
        await asyncio.Future()
    finally:
        await _stop_server(server)


def _is_external_record(_record: logging.LogRecord) -> bool:
    """Drops this server's uvicorn records, which contain requests, but keeps an embedding program's."""
    return not _SERVING.get()


async def _stop_server(server: uvicorn.Server) -> None:
    for socket_server in server.servers:
        socket_server.close()
    state = server.server_state
    for task in state.tasks:
        task.cancel()
    if state.tasks:
        await asyncio.wait(state.tasks, timeout=_GRACE_SECONDS)  # Each task sends its caller an error.
    for connection in list(state.connections):
        connection.transport.close()
