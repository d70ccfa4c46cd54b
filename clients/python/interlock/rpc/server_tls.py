"""TLS for a server. The import of `ssl` is deferred, since most programs never need it."""

import logging
import os
from typing import TYPE_CHECKING

import grpc

from interlock.errors import Reason, RequestError
from interlock.rpc.addresses import get_host, is_loopback
from interlock.rpc.tls import read_pem

if TYPE_CHECKING:
    import ssl


class ServerCertificate:
    """A server's certificate and key, reloaded from their files for each new connection."""

    def __init__(self, certificate: str | os.PathLike[str], key: str | os.PathLike[str]) -> None:
        self._paths = os.path.expanduser(certificate), os.path.expanduser(key)
        self._pair = self._read_pair()
        self._context = self._load_context()
        self._last_error = ""

    def make_grpc_credentials(self) -> grpc.ServerCredentials:
        """Returns credentials for the gRPC port that follow renewals."""

        def fetch_configuration() -> grpc.ServerCertificateConfiguration:
            self._reload_pair()
            chain, key = self._pair
            return grpc.ssl_server_certificate_configuration([(key, chain)])

        return grpc.dynamic_ssl_server_credentials(fetch_configuration(), fetch_configuration)

    def get_ssl_context(self) -> "ssl.SSLContext":
        """Returns a context for the HTTP port that follows renewals."""

        def swap_context(
            connection: "ssl.SSLSocket | ssl.SSLObject", _name: str | None, _context: object
        ) -> None:
            self._reload_pair()
            connection.context = self._context

        self._context.sni_callback = swap_context
        return self._context

    def _reload_pair(self) -> None:
        """A renewal replaces two files in turn. The old pair stays in use until both are valid."""
        try:
            if (pair := self._read_pair()) != self._pair:
                context = self._load_context()
                if pair == self._read_pair():
                    self._pair, self._context, self._last_error = pair, context, ""
        except RequestError as error:
            if error.message != self._last_error:
                self._last_error = error.message
                logging.getLogger("interlock").warning(
                    "The TLS files have changed but can't be used, so the earlier certificate stays. "
                    "`interlock config validate` says why."
                )

    def _read_pair(self) -> tuple[bytes, bytes]:
        return read_pem(self._paths[0]), read_pem(self._paths[1])

    def _load_context(self) -> "ssl.SSLContext":
        import ssl

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        certificate, key = self._paths
        try:
            context.load_cert_chain(certificate, key, password="")  # With none, it asks the terminal.
        except OSError as error:
            if getattr(error, "reason", "") == "KEY_VALUES_MISMATCH":
                message = f"{key} is not the key of the certificate {certificate}."
            else:
                message = f"{certificate} and {key} must be a certificate and its unencrypted key, in PEM."
            raise RequestError(Reason.INVALID_REQUEST, message) from None
        return context


def require_tls(address: str, certificate: object) -> None:
    """Raises INVALID_REQUEST if `address` is not loopback and there is no `certificate`."""
    if not (certificate or is_loopback(address)):
        raise RequestError(
            Reason.INVALID_REQUEST,
            f"{get_host(address)} is not a loopback address, so it needs TLS. "
            "`interlock secrets create` makes a certificate and its key, and prints the settings.",
        )
