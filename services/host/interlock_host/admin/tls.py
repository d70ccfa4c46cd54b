"""Applies the `[tls]` settings to a process's ports."""

from fnmatch import fnmatchcase

from interlock.errors import Reason, RequestError
from interlock.home import expand_user
from interlock.rpc.addresses import get_host, is_wildcard, with_host
from interlock.rpc.server_tls import ServerCertificate, require_tls
from interlock.rpc.tls import load_root_certificates
from interlock_common.config.settings import Settings, Tls
from interlock_common.service.secret_paths import list_secret_paths


def check_addresses(settings: Settings) -> None:
    """Raises INVALID_REQUEST if `listen` or `web` is not loopback and TLS is not configured."""
    for address in filter(None, (settings.listen, settings.web)):
        require_tls(address, settings.tls != Tls())


def load_certificate(settings: Settings) -> ServerCertificate | None:
    """Returns the server's certificate, or None without TLS. Validates the TLS files and key locations."""
    check_addresses(settings)
    list_secret_paths(settings)
    tls = settings.tls
    if tls == Tls():
        return None
    if not (tls.certificate and tls.key):
        raise RequestError(Reason.INVALID_REQUEST, "TLS needs both tls.certificate and tls.key.")
    load_root_certificates("", tls.trust)
    return ServerCertificate(tls.certificate, tls.key)


def get_local_address(address: str, tls: Tls) -> str:
    """Returns `address` with a host that is on the certificate, for this machine's clients to call."""
    if not tls.certificate:
        return address
    # Deferred: slow to import.
    from interlock_host.admin.certificates import LOOPBACK_NAMES, list_certificate_names, read_certificate

    names = list_certificate_names(read_certificate(expand_user(tls.certificate)))
    host = get_host(address)
    if is_wildcard(address):
        host = "::1" if ":" in host else "127.0.0.1"
    preferred = [host, "localhost"] if host == "127.0.0.1" else [host]
    certified = [
        candidate
        for candidate in preferred
        if any(fnmatchcase(candidate.lower(), name.lower()) for name in names)
    ]
    alternatives = [name for name in names if "*" not in name and name not in LOOPBACK_NAMES]
    return with_host(address, [*certified, *alternatives, *preferred][0])
