"""Serves the console's files, which `make console` builds, and exchanges a login code for its token."""

from functools import partial
from http import HTTPStatus
from importlib.resources import files
from pathlib import Path

from interlock.errors import InterlockError, Reason, RequestError
from interlock_common.concurrency import run_in_thread
from interlock_host.admin.login_codes import redeem_code
from interlock_host.http.asgi import App, Receive, Scope, Send, send_response, with_default_headers
from interlock_host.http.errors import send_error

_FILES = {
    "/": ("index.html", "text/html; charset=utf-8"),
    "/console.js": ("console.js", "text/javascript; charset=utf-8"),
    "/console.css": ("console.css", "text/css; charset=utf-8"),
    "/icon.svg": ("icon.svg", "image/svg+xml"),
    "/licenses.txt": ("licenses.txt", "text/plain; charset=utf-8"),
}
_SECURITY_HEADERS = {
    b"content-security-policy": (
        b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        b"base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    b"cross-origin-opener-policy": b"same-origin",
    b"referrer-policy": b"no-referrer",
}
_MAX_CODE_BYTES = 256


def build_console_routes(home: Path) -> dict[str, App]:
    """Maps the path of each console file, and /login, to its ASGI application."""
    routes: dict[str, App] = {path: partial(_send_file, *file) for path, file in _FILES.items()}
    return {**routes, "/login": partial(_handle_login, home)}


async def _send_file(name: str, content_type: str, scope: Scope, _receive: Receive, send: Send) -> None:
    if scope["method"] not in ("GET", "HEAD"):
        await _reject_method(send, "GET")
        return
    body = await run_in_thread(files(__package__).joinpath("console_assets", name).read_bytes)
    await send_response(with_default_headers(send, _SECURITY_HEADERS), HTTPStatus.OK, body, content_type)


async def _handle_login(home: Path, scope: Scope, receive: Receive, send: Send) -> None:
    """Returns the token in the body, since a cookie would also be sent to this host's other ports."""
    if scope["method"] != "POST":
        await _reject_method(send, "POST")
        return
    code, has_more = b"", True
    while has_more and len(code) <= _MAX_CODE_BYTES:
        message = await receive()
        code, has_more = code + message.get("body", b""), message.get("more_body", False)
    try:
        token = await run_in_thread(redeem_code, home, code)
    except InterlockError as error:
        await send_error(send, HTTPStatus.UNAUTHORIZED, error)
    else:
        await send_response(send, HTTPStatus.OK, token, "text/plain")


async def _reject_method(send: Send, allowed: str) -> None:
    error = RequestError(Reason.INVALID_REQUEST, f"This path takes {allowed}.")
    await send_error(
        with_default_headers(send, {b"allow": allowed.encode()}), HTTPStatus.METHOD_NOT_ALLOWED, error
    )
