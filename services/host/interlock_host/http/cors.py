"""Host and Origin checks. Any page in the operator's browser can send requests to the HTTP port."""

import ipaddress
from collections.abc import Collection
from urllib.parse import urlsplit

from interlock.errors import Reason, RequestError
from interlock_host.http.asgi import Scope, get_header

_CORS_HEADERS = {
    b"access-control-allow-methods": b"GET, POST",
    b"access-control-allow-headers": (
        b"authorization, content-type, connect-protocol-version, connect-timeout-ms, grpc-timeout, "
        b"traceparent, tracestate, x-grpc-web, x-user-agent"
    ),
    b"access-control-expose-headers": b"grpc-status, grpc-message, grpc-status-details-bin",
    b"access-control-max-age": b"7200",
    b"vary": b"origin",
}


def check_origin(scope: Scope, origins: Collection[str]) -> dict[bytes, bytes]:
    """Returns the CORS response headers, or raises PERMISSION_DENIED.

    The port's own origin and `origins` pass.
    """
    host, origin = get_header(scope, b"host").lower(), get_header(scope, b"origin")
    is_listed = f"http://{host}" in origins or f"https://{host}" in origins
    # Under TLS the browser has checked the name against the certificate.
    if host and not (scope["scheme"] == "https" or _is_unspoofable(host) or is_listed):
        message = "The Host header names another site. Use localhost, or add the site to web_origins."
        raise RequestError(Reason.PERMISSION_DENIED, message, header="host")
    if origin in origins:
        return {b"access-control-allow-origin": origin.encode(), **_CORS_HEADERS}
    if origin not in ("", f"{scope['scheme']}://{host}"):
        message = "Pages from this origin may not call Interlock. To let them, add it to web_origins."
        raise RequestError(Reason.PERMISSION_DENIED, message, header="origin")
    return {}


def _is_unspoofable(host: str) -> bool:
    """Whether `host` is localhost or an IP address. Any other name allows DNS rebinding."""
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or bool(ipaddress.ip_address(name))
    except ValueError:
        return False
