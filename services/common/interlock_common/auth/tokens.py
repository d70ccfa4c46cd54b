"""Issues and verifies the JWTs that carry identities."""

import re
import time
from collections.abc import Iterable
from contextlib import suppress
from datetime import timedelta
from functools import lru_cache
from pathlib import Path
from typing import Any

import jwt

from interlock.errors import Reason, RequestError
from interlock.v1.guarded_action_pb2 import Revocation
from interlock.v1.identity_pb2 import ROLE_SERVICE, Identity, Role
from interlock_common.auth.signing_keys import KEY_FILE, SigningKeys, compute_key_id, find_key_path

AFTER_REVOCATION_NS = 10_000  # Large enough to survive conversion to float seconds.
_AUDIENCE = "interlock"
_ALGORITHM = "HS256"
_KEY_RELOAD_SECONDS = 1
_SERVICE_LIFETIME = timedelta(days=3650)  # Such a token never leaves the services.
_NAME_PATTERN = re.compile(r"\w[\w.@+-]{0,63}")
_RENEW_HINT = "Make another with `interlock token create`."


def get_role_name(role: Role.ValueType) -> str:
    """Returns the lower-case name of `role`, such as "agent"."""
    return Role.Name(role).removeprefix("ROLE_").lower()


def parse_role(name: str) -> Role.ValueType:
    """The inverse of `get_role_name`. Raises ValueError for an unknown `name`."""
    return Role.Value(f"ROLE_{name.upper()}")


def read_unverified_role(token: str) -> str:
    """Returns the role claim of `token` without checking its signature, or "" if it is malformed."""
    try:
        return str(jwt.decode(token, options={"verify_signature": False}).get("role", ""))
    except jwt.InvalidTokenError:
        return ""


def check_name(name: str) -> None:
    """Raises INVALID_REQUEST unless `name` is a valid name for an identity."""
    if not _NAME_PATTERN.fullmatch(name):
        raise RequestError(
            Reason.INVALID_REQUEST,
            "A token name must have 1 to 64 characters from letters, digits and `_.@+-`.",
        )


@lru_cache(maxsize=16)
def _load_key(secret: str) -> jwt.Key:
    return jwt.Key.load(secret.encode(), _ALGORITHM)


def _decode_claims(token: str, secret: str) -> dict[str, Any]:
    """Returns the claims of `token`, or an empty dictionary unless `secret` signed it."""
    try:
        return jwt.decode(
            token,
            _load_key(secret),
            [_ALGORITHM],
            audience=_AUDIENCE,
            # The result is cached, so `verify_token` checks the times.
            options={"require": ["sub", "role", "iat", "exp"], "verify_exp": False, "verify_iat": False},
        )
    except jwt.InvalidTokenError:
        return {}


class TokenAuthority:
    """Issues and verifies the tokens of one home or team. Creates the home's default key on first use."""

    def __init__(self, home: Path, key_file: Path | None = None) -> None:
        self._path = key_file or find_key_path(home)
        if self._path == home / KEY_FILE and not self._path.exists():
            SigningKeys.generate_keys().write(self._path, replace=False)
        self._keys = SigningKeys.read(self._path)
        self._next_reload_at = time.monotonic() + _KEY_RELOAD_SECONDS
        self._service_tokens: dict[str, str] = {}
        self._revoked_at: dict[str, float] | None = None
        self.revocation_version = 0  # Incremented by each `add_revocations`.
        self._decode_cached = lru_cache(maxsize=1024)(self._decode_token)

    def issue_token(self, identity: Identity, lifetime: timedelta) -> str:
        """Returns a token for `identity` that postdates every known revocation of its name."""
        check_name(identity.name)
        # The clock that dated the name's last revocation may be ahead of this one.
        min_issued_at = (self._revoked_at or {}).get(identity.name, 0) + AFTER_REVOCATION_NS / 1e9
        return self._sign_token(identity, max(time.time(), min_issued_at), lifetime)

    def get_service_token(self, name: str) -> str:
        """Returns the cached token of the service `name`. Call it for each RPC, since the key can change."""
        self._reload_keys_if_due()
        if name not in self._service_tokens:
            self._service_tokens[name] = self.issue_token(
                Identity(name=name, role=ROLE_SERVICE), _SERVICE_LIFETIME
            )
        return self._service_tokens[name]

    def get_signing_key_id(self) -> str:
        """Reloads the key file, and returns the id of its signing key."""
        self._reload_keys()
        return compute_key_id(self._keys.signing)

    def renew_token(self, token: str, lifetime: timedelta) -> str:
        """Re-signs `token` if at most half of `lifetime` remains or its key is old.

        It stays revoked if it was.
        """
        identity, issued_at, expires_at = self._read_token(token)
        if expires_at - time.time() > lifetime.total_seconds() / 2 and _decode_claims(
            token, self._keys.signing
        ):
            return token
        return self._sign_token(identity, issued_at, lifetime)

    def read_identity(self, token: str) -> Identity:
        """Returns the identity in `token`. Checks the signature, but not expiry or revocation."""
        return self._read_token(token)[0]

    def verify_token(self, token: str) -> Identity:
        """Returns the identity in `token`. Raises UNAUTHENTICATED if it is invalid, expired or revoked."""
        identity, issued_at, expires_at = self._read_token(token)
        if time.time() >= expires_at:
            raise RequestError(Reason.UNAUTHENTICATED, f"The token has expired. {_RENEW_HINT}")
        if identity.role == ROLE_SERVICE:
            return identity
        if self._revoked_at is None:
            raise RequestError(Reason.UNAVAILABLE, "Tokens can't be checked until guarded-action is up.")
        if issued_at <= self._revoked_at.get(identity.name, 0):
            raise RequestError(Reason.UNAUTHENTICATED, f"The token was revoked. {_RENEW_HINT}")
        return identity

    def add_revocations(self, revocations: Iterable[Revocation]) -> None:
        """Records `revocations`. Until the first call, `verify_token` accepts only service tokens."""
        revoked_at_by_name = self._revoked_at or {}
        for revocation in revocations:
            revoked_at = revocation.revoked_at.ToNanoseconds() / 1e9
            revoked_at_by_name[revocation.name] = max(revoked_at, revoked_at_by_name.get(revocation.name, 0))
        self._revoked_at = revoked_at_by_name
        self.revocation_version += 1

    def _sign_token(self, identity: Identity, issued_at: float, lifetime: timedelta) -> str:
        claims = {
            "aud": _AUDIENCE,
            "sub": identity.name,
            "role": get_role_name(identity.role),
            "workspaces": list(identity.workspaces),
            "families": list(identity.families),
            "iat": issued_at,
            "exp": time.time() + lifetime.total_seconds(),
        }
        self._reload_keys_if_due()
        return jwt.encode(claims, _load_key(self._keys.signing), _ALGORITHM)

    def _reload_keys_if_due(self) -> None:
        if time.monotonic() >= self._next_reload_at:
            self._reload_keys()

    def _reload_keys(self) -> None:
        self._next_reload_at = time.monotonic() + _KEY_RELOAD_SECONDS
        with suppress(RequestError):  # A file that is being copied must not lock everyone out.
            if (keys := SigningKeys.read(self._path)) != self._keys:
                self._keys, self._service_tokens = keys, {}
                self._decode_cached.cache_clear()

    def _read_token(self, token: str) -> tuple[Identity, float, float]:
        self._reload_keys_if_due()
        try:
            return self._decode_cached(token)
        except RequestError:
            self._reload_keys()  # The token's key may be newer than the last reload.
            return self._decode_cached(token)

    def _decode_token(self, token: str) -> tuple[Identity, float, float]:
        if not token:
            raise RequestError(
                Reason.UNAUTHENTICATED, "Send a token in the header `authorization: Bearer TOKEN`."
            )
        claims = next(filter(None, (_decode_claims(token, secret) for secret in self._keys.get_states())), {})
        try:
            role = parse_role(claims["role"])
        except (KeyError, ValueError):
            message = f"The token is not one of this server's, or its key was retired. {_RENEW_HINT}"
            raise RequestError(Reason.UNAUTHENTICATED, message) from None
        identity = Identity(
            name=claims["sub"],
            role=role,
            workspaces=claims.get("workspaces"),
            families=claims.get("families"),
        )
        return identity, claims["iat"], claims["exp"]
