"""A small certificate authority, for teams that have none."""

import ipaddress
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from interlock.errors import Reason, RequestError
from interlock_common.durable_io import write_private_file

LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
DEFAULT_LIFETIME = timedelta(days=825)  # The longest that Apple's systems accept.
_AUTHORITY_LIFETIME = timedelta(days=3650)
_CLOCK_SKEW = timedelta(days=1)
_HOST_NAME = re.compile(r"(\*\.)?[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*")
_PEM = serialization.Encoding.PEM


def parse_general_name(name: str) -> x509.GeneralName:
    """Returns `name` as an IP or DNS subject alternative name. Raises INVALID_REQUEST if it is neither."""
    try:
        return x509.IPAddress(ipaddress.ip_address(name.strip("[]")))
    except ValueError:
        if _HOST_NAME.fullmatch(host := name.lower().removesuffix(".")):
            return x509.DNSName(host)
    message = f"{name!r} is not a host name or an IP address. Write it in ASCII, without a scheme or a port."
    raise RequestError(Reason.INVALID_REQUEST, message)


def read_certificate(path: Path) -> x509.Certificate:
    """Returns the first certificate in the PEM file at `path`, which in a chain is the leaf."""
    try:
        return x509.load_pem_x509_certificate(path.read_bytes())
    except ValueError:
        raise RequestError(Reason.INVALID_REQUEST, f"{path} is not a certificate in PEM.") from None


def list_certificate_names(certificate: x509.Certificate) -> list[str]:
    """Returns the DNS names of `certificate`, followed by its IP addresses."""
    try:
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except x509.ExtensionNotFound:
        return []
    return [*names.get_values_for_type(x509.DNSName), *map(str, names.get_values_for_type(x509.IPAddress))]


def ensure_private_key(path: Path) -> ec.EllipticCurvePrivateKey:
    """Returns the key at `path`, which is generated if the file doesn't exist."""
    if not path.exists():
        new_key = ec.generate_private_key(ec.SECP256R1())
        pem = new_key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        write_private_file(path, pem, replace=False)
    try:
        key = serialization.load_pem_private_key(path.read_bytes(), None)
    except (ValueError, TypeError):
        key = None
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise RequestError(
            Reason.INVALID_REQUEST, f"{path} is not a key that `interlock secrets create` made."
        )
    return key


@dataclass(frozen=True)
class CertificateAuthority:
    """Issues server certificates that are signed with `key`."""

    key: ec.EllipticCurvePrivateKey

    @classmethod
    def from_key_file(cls, path: Path) -> Self:
        """Returns the CA whose key is at `path`, which is generated if the file doesn't exist."""
        return cls(ensure_private_key(path))

    def create_root_certificate(self) -> bytes:
        """Returns the CA's self-signed certificate in PEM."""
        usage = x509.KeyUsage(
            key_cert_sign=True,
            crl_sign=True,
            digital_signature=False,
            content_commitment=False,
            key_encipherment=False,
            data_encipherment=False,
            key_agreement=False,
            encipher_only=False,
            decipher_only=False,
        )
        return self._sign_certificate(
            _create_builder(self._name, self.key, _AUTHORITY_LIFETIME)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(usage, critical=True)
        )

    def issue_certificate(
        self, key: ec.EllipticCurvePrivateKey, names: Sequence[str], lifetime: timedelta = DEFAULT_LIFETIME
    ) -> bytes:
        """Returns a server certificate in PEM for `key` and the hosts in `names`."""
        return self._sign_certificate(
            _create_builder(_make_common_name("Interlock"), key, lifetime)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
            .add_extension(x509.SubjectAlternativeName(map(parse_general_name, names)), critical=False)
        )

    @property
    def _name(self) -> x509.Name:
        """Unique to the key, so that a client can trust the CAs of two teams at once."""
        digest = x509.SubjectKeyIdentifier.from_public_key(self.key.public_key()).digest
        return _make_common_name(f"Interlock CA {digest.hex()[:8]}")

    def _sign_certificate(self, builder: x509.CertificateBuilder) -> bytes:
        signer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self.key.public_key())
        builder = builder.issuer_name(self._name).add_extension(signer, critical=False)
        return builder.sign(self.key, hashes.SHA256()).public_bytes(_PEM)


def _make_common_name(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])


def _create_builder(
    name: x509.Name, key: ec.EllipticCurvePrivateKey, lifetime: timedelta
) -> x509.CertificateBuilder:
    start = datetime.now(UTC) - _CLOCK_SKEW
    return x509.CertificateBuilder(
        subject_name=name,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=start,
        not_valid_after=start + lifetime,
    ).add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
