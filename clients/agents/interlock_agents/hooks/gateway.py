"""Unary Connect calls in JSON, over a bare socket: http.client alone takes two Python start-ups to import."""

from __future__ import annotations

import json
import os
import socket
import time

from interlock_agents.hooks.errors import ToolBlockedError
from interlock_agents.hooks.home import START_SERVER_HINT, Home

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ssl
    from typing import Any

_SERVICES = dict.fromkeys(("AddWorkspace", "CloseSession", "GetStorage", "Locate"), "FileMutationService")
_RETRY_TIMEOUT_SECONDS = 5
_FAILOVER_TIMEOUT_SECONDS = 1  # For another process of the team to write its address to server.json.


class GatewayClient:
    """Calls the HTTP gateway with the token of `agent`.

    All calls share one deadline, `timeout_seconds` from now.
    """

    def __init__(self, home: Home, agent: str, timeout_seconds: float) -> None:
        self._home, self._agent = home, agent
        self._deadline = time.monotonic() + timeout_seconds
        self._connection_count = 0

    def call(self, method: str, *, idempotent: bool = True, **request: object) -> dict[str, Any]:
        """Calls `method`, retrying transient errors such as a failover. Raises ToolBlockedError on failure.

        Unless `idempotent`, retries only if the request cannot have taken effect.
        """
        failed_at = 0.0
        while True:
            connection_count = self._connection_count
            try:
                return self._call_once(method, request)
            except ToolBlockedError as error:
                now = time.monotonic()
                failed_at = failed_at or now
                delay = max(0.05 + (now - failed_at) / 4, error.retry_after or 0)
                may_have_executed = (
                    error.reason == "UNAVAILABLE" and self._connection_count > connection_count
                )
                is_past_deadline = now + delay > min(failed_at + self._get_retry_timeout(), self._deadline)
                if error.retry_after is None or is_past_deadline or (may_have_executed and not idempotent):
                    raise
            time.sleep(delay)

    def _get_retry_timeout(self) -> float:
        if self._connection_count:
            return _RETRY_TIMEOUT_SECONDS
        return _FAILOVER_TIMEOUT_SECONDS if self._home.is_in_team() else 0

    def _call_once(self, method: str, request: dict[str, object]) -> dict[str, Any]:
        url, ca = self._home.read_gateway_address()
        authority = url.rpartition("://")[2].rstrip("/")
        body = json.dumps(request).encode()
        # With HTTP/1.0, the response ends when the connection closes.
        head = (
            f"POST /interlock.v1.{_SERVICES.get(method, 'GuardedActionService')}/{method} HTTP/1.0\r\n"
            f"host: {authority}\r\nauthorization: Bearer {self._home.read_token(self._agent)}\r\n"
            f"{_format_trace_header()}content-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n"
        )
        try:
            status, response = _parse_response(self._send_request(authority, ca, head.encode() + body))
        except TimeoutError:
            message = "Its server took too long, and nothing was done. Make the same call again."
            raise ToolBlockedError("TIMED_OUT", message) from None
        except (OSError, ValueError, IndexError) as error:
            if cause := getattr(error, "verify_message", ""):
                message = (
                    f"Its server's certificate was refused ({cause}). Nothing was done. Tell the operator."
                )
                raise ToolBlockedError("UNAVAILABLE", message) from None
            raise ToolBlockedError(
                "UNAVAILABLE", f"Its server doesn't answer. {START_SERVER_HINT}", retry_after=0
            ) from None
        if status != 200:
            raise self._parse_error(response)
        return response

    def _send_request(self, authority: str, ca: str, request: bytes) -> bytes:
        host, _, port = authority.rpartition(":")
        connection = socket.socket(socket.AF_INET6 if host.startswith("[") else socket.AF_INET)
        if ca:
            connection = create_tls_context(ca).wrap_socket(connection, server_hostname=host.strip("[]"))
        with connection:
            connection.settimeout(self._get_remaining_seconds())
            connection.connect((host.strip("[]").encode(), int(port)))  # As text, it would import idna.
            self._connection_count += 1
            connection.sendall(request)
            chunks = []
            while chunk := connection.recv(2**16):
                chunks.append(chunk)
                connection.settimeout(self._get_remaining_seconds())
        return b"".join(chunks)

    def _get_remaining_seconds(self) -> float:
        return max(self._deadline - time.monotonic(), 0.001)

    def _parse_error(self, error: dict[str, Any]) -> ToolBlockedError:
        info = (error.get("details") or [{}])[0].get("debug", {})
        reason, message = info.get("reason", "INTERNAL"), error.get("message", "")
        metadata = info.get("metadata", {})
        if hint := metadata.get("hint"):
            message += f"\n{hint}"
        if reason == "UNAUTHENTICATED":
            message += f" Ask the operator to run `interlock connect {self._agent}`."
        is_transient = reason == "UNAVAILABLE" or "retry_after" in metadata
        return ToolBlockedError(
            reason, message, float(metadata.get("retry_after", 0)) if is_transient else None
        )


def _format_trace_header() -> str:
    """Returns the header line for TRACEPARENT.

    Only prevents header injection: the server validates the value.
    """
    value = os.environ.get("TRACEPARENT", "").strip()
    return (
        f"traceparent: {value}\r\n"
        if 0 < len(value) < 256 and value.isascii() and value.isprintable()
        else ""
    )


def create_tls_context(ca: str) -> ssl.SSLContext:
    """Returns a client context that trusts the CA file `ca`, or the system's CAs if `ca` is "system"."""
    import ssl  # Deferred: it would slow down every hook that uses no TLS.

    return ssl.create_default_context(cafile=None if ca == "system" else ca)


def _parse_response(response: bytes) -> tuple[int, dict[str, Any]]:
    head, _, body = response.partition(b"\r\n\r\n")
    if b"transfer-encoding: chunked" in head.lower():  # JSON holds no bare CRLF, so sizes and data alternate.
        body = b"".join(body.split(b"\r\n")[1::2])
    return int(head.split()[1]), json.loads(body)
