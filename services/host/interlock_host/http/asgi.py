"""ASGI types, and helpers for headers and responses."""

from collections.abc import Awaitable, Callable, Mapping
from http import HTTPStatus
from typing import Any

Scope = Any
Receive = Callable[[], Awaitable[Any]]
Send = Callable[[Any], Awaitable[None]]
App = Callable[[Scope, Receive, Send], Awaitable[None]]


def get_header(scope: Scope, name: bytes) -> str:
    """Returns the header with the lower-case `name`: empty if absent, and comma-joined if repeated."""
    return b",".join(value for key, value in scope["headers"] if key == name).decode("latin-1")


async def send_response(send: Send, status: HTTPStatus, body: bytes = b"", content_type: str = "") -> None:
    """Sends a complete response."""
    headers = [(b"content-type", content_type.encode())] if content_type else []
    await send({"type": "http.response.start", "status": status.value, "headers": headers})
    await send({"type": "http.response.body", "body": body})


def with_default_headers(send: Send, defaults: Mapping[bytes, bytes]) -> Send:
    """Wraps `send` to add the `defaults` that a response lacks, and Content-Length for an unstreamed body."""
    start: Any = None

    async def send_with_headers(message: Any) -> None:
        nonlocal start
        if message["type"] == "http.response.start":
            start = message
            return
        if start:
            explicit_headers = dict(start["headers"])
            added_headers = dict(defaults)
            if not message.get("more_body"):
                added_headers[b"content-length"] = b"%d" % len(message["body"])
            headers = [
                *start["headers"],
                *(item for item in added_headers.items() if item[0] not in explicit_headers),
            ]
            start_message, start = start, None
            await send({**start_message, "headers": headers})
        await send(message)

    return send_with_headers
