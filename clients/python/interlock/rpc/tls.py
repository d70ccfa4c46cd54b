"""TLS for a client: the trusted certificates, and the cause of a failed handshake.

A `ca` is a PEM file's path, PEM text or "system". An empty `ca` disables TLS, which only loopback allows. The
import of `ssl` is deferred, since most programs never need it.
"""

import json
import os
import re
import socket
from codecs import BOM_UTF8

from interlock.errors import Reason, RequestError
from interlock.home import SERVER_FILE, expand_user, find_home
from interlock.rpc.addresses import get_host, is_loopback, with_host

SYSTEM_CA = "system"
_PEM_HEADER = "-----BEGIN CERTIFICATE-----"
_PROBE_TIMEOUT_SECONDS = 0.5

# gRPC reports these only as BoringSSL's error text. The first match wins.
_CAUSE_BY_ERROR_TEXT = {
    "Hostname Verification": "wrong_name",
    "certificate has expired": "expired",
    "certificate is not yet valid": "not_yet_valid",
    "CERTIFICATE_VERIFY_FAILED": "unknown_ca",
    "WRONG_VERSION_NUMBER": "plain_server",
    "Failed to create security handshaker": "damaged_ca",
}
_MESSAGE_BY_CAUSE = {
    "wrong_name": "has a certificate for other names. Use one of those, or add this one to it.",
    "expired": "has a certificate that has expired. Renew it, or check this machine's clock.",
    "not_yet_valid": "has a certificate that is not valid yet. Check this machine's clock.",
    "unknown_ca": "has a certificate from an unknown CA. Name that CA's file in INTERLOCK_CA, or in tls.ca.",
    "plain_server": "doesn't speak TLS. Give it [tls] settings, or call it on loopback without a CA.",
    "damaged_ca": "can't be checked, because the CA's certificate is damaged. Get a new copy.",
    "plain_client": "speaks only TLS. Name its CA's file in INTERLOCK_CA.",
}


def find_ca(address: str) -> str:
    """Returns the `ca` for `address`: `$INTERLOCK_CA`, or else that of the home's server, if it has TLS."""
    environment_ca = os.environ.get("INTERLOCK_CA", "").strip()
    try:
        server = json.loads((find_home() / SERVER_FILE).read_bytes())
        home_ca, home_address = str(server.get("ca", "")), str(server["address"])
    except (OSError, ValueError, LookupError, AttributeError):
        return environment_ca
    if not is_loopback(address):
        return environment_ca or home_ca
    if with_host(home_address, get_host(address)) == address:
        return (environment_ca or home_ca) if home_ca else ""
    return environment_ca  # Another port may be another home's server.


def load_root_certificates(address: str, ca: str) -> bytes | None:
    """Returns the PEM certificates to verify `address` with: empty for gRPC's default, None for no TLS."""
    if not ca and is_loopback(address):
        return None
    if ca in ("", SYSTEM_CA):
        import ssl

        bundle = ssl.get_default_verify_paths().cafile
        return read_pem(bundle) if bundle else b""
    return read_ca_certificates(ca)


def read_ca_certificates(ca: str) -> bytes:
    """Returns only the certificates in `ca`, since its file may also contain a key."""
    pem = os.fsencode(ca) if _PEM_HEADER in ca else read_pem(ca)
    certificates = re.findall(f"{_PEM_HEADER}.*?-----END CERTIFICATE-----".encode(), pem, re.DOTALL)
    if not certificates:
        raise RequestError(Reason.INVALID_REQUEST, "The CA's file holds no certificate in PEM.")
    return b"\n".join(certificates) + b"\n"


def explain_handshake_failure(address: str, details: str, *, encrypted: bool) -> RequestError | None:
    """Returns the error to raise if gRPC's `details` show that TLS prevented the connection, else None."""
    if not details.startswith("failed to connect"):
        return None
    if encrypted:
        cause = next(
            (cause for error_text, cause in _CAUSE_BY_ERROR_TEXT.items() if error_text in details), None
        )
    else:
        # A stopping server causes these errors too.
        was_closed = re.search("closed|reset|pipe", details, re.IGNORECASE)
        cause = "plain_client" if was_closed and _is_tls_server(address) else None
    if cause is None:
        return None
    return RequestError(Reason.UNAVAILABLE, f"The server at {address} {_MESSAGE_BY_CAUSE[cause]}", tls=cause)


def _is_tls_server(address: str) -> bool:
    """Attempts a TLS handshake. Blocks, but `address` is always loopback."""
    import ssl

    try:
        port = int(address.rpartition(":")[2])
        with socket.create_connection((get_host(address), port), _PROBE_TIMEOUT_SECONDS) as tcp_socket:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_socket(
                tcp_socket, server_hostname="localhost"
            ).close()
    except (OSError, ValueError) as error:
        return isinstance(error, ssl.SSLCertVerificationError)
    return True


def read_pem(path: str | os.PathLike[str]) -> bytes:
    """Returns the file at `path` without a BOM. Raises INVALID_REQUEST if it can't be read."""
    try:
        return expand_user(path).read_bytes().removeprefix(BOM_UTF8)
    except OSError as error:
        raise RequestError(Reason.INVALID_REQUEST, f"{path} can't be read: {error.strerror}.") from None
