"""The signing key file: one key a line, labelled `next` or `old` unless it is the current key."""

import hashlib
import os
import secrets
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from interlock.errors import InterlockError, Reason, RequestError
from interlock.home import SETTINGS_FILE, expand_user
from interlock_common.durable_io import write_private_file

KEY_FILE = "signing.key"
_KEY_PATH_FILE = "signing.path"
_KEY_BYTES = 32


def compute_key_id(secret: str) -> str:
    """Returns the short public id of the key `secret`."""
    return hashlib.sha256(secret.encode()).hexdigest()[:8]


@dataclass(frozen=True)
class SigningKeys:
    """The keys of a home or team. `signing` signs new tokens, and every key verifies them."""

    signing: str
    next: str = ""  # Promoted once every machine has it.
    old: tuple[str, ...] = ()

    @classmethod
    def generate_keys(cls) -> Self:
        """Returns a key set with one random signing key."""
        return cls(secrets.token_hex(_KEY_BYTES))

    @classmethod
    def read(cls, path: Path) -> Self:
        """Parses the key file at `path`. Raises STORAGE_FAILED if it is unreadable or malformed."""
        try:
            lines = path.read_bytes().decode("utf-8-sig", "replace").splitlines()
        except OSError as error:
            message = f"The signing key's file, {path}, can't be read: {error.strerror}."
            raise RequestError(Reason.STORAGE_FAILED, message) from None
        secrets_by_state: dict[str, list[str]] = {"": [], "next": [], "old": []}
        for *label, secret in filter(None, map(str.split, lines)):
            state = " ".join(label).lower()
            if state not in secrets_by_state or len(secret) < _KEY_BYTES:
                raise _make_damaged_error(path)
            secrets_by_state[state].append(secret)
        if len(secrets_by_state[""]) != 1 or len(secrets_by_state["next"]) > 1:
            raise _make_damaged_error(path)
        return cls(secrets_by_state[""][0], "".join(secrets_by_state["next"]), tuple(secrets_by_state["old"]))

    def write(self, path: Path, *, replace: bool = True) -> None:
        """Writes the key file atomically, through any symlink. Without `replace`, keeps an existing file."""
        lines = [
            f"{state} {secret}\n".removeprefix("signing ") for secret, state in self.get_states().items()
        ]
        write_private_file(path.resolve(), "".join(lines).encode(), replace=replace)

    def get_states(self) -> dict[str, str]:
        """Maps each secret to "signing", "next" or "old". The signing key is first."""
        states = {self.signing: "signing"}
        for secret in filter(None, (self.next, *self.old)):
            states.setdefault(secret, "old" if secret in self.old else "next")
        return states

    def with_next_key(self) -> Self:
        """Returns these keys with a next key, which is generated if there is none."""
        return replace(self, next=self.next or self.generate_keys().signing)

    def promote_next_key(self) -> Self:
        """Returns these keys after a rotation: the next key signs, and the signing key is old."""
        return type(self)(self.with_next_key().next, old=(self.signing, *self.old))

    def remove_key(self, id: str) -> Self:
        """Returns these keys without the key `id`, which must exist and must not be the signing key."""
        if id == compute_key_id(self.signing):
            message = "That key signs new tokens. Replace it with `interlock key rotate` first."
            raise RequestError(Reason.INVALID_REQUEST, message)
        if id not in map(compute_key_id, self.get_states()):
            raise RequestError(Reason.NOT_FOUND, "No key has that id. `interlock key list` shows them.")
        old = tuple(secret for secret in self.old if compute_key_id(secret) != id)
        return replace(self, next="" if compute_key_id(self.next) == id else self.next, old=old)


def _make_damaged_error(path: Path) -> RequestError:
    return RequestError(
        Reason.STORAGE_FAILED, f"{path} is damaged. Restore it, or delete it and make new tokens."
    )


def get_key_path(home: Path, setting: str | None) -> Path:
    """Returns the key file for the `signing_key` value in `setting`."""
    return expand_user(setting) if setting else home / KEY_FILE


def find_key_path(home: Path) -> Path:
    """Returns the key file of the home's server, without loading all settings."""
    setting = os.environ.get("INTERLOCK_SIGNING_KEY")
    with suppress(FileNotFoundError, NotADirectoryError):
        setting = setting or os.fsdecode((home / _KEY_PATH_FILE).read_bytes())
    if not setting and (home / SETTINGS_FILE).exists():
        from interlock_common.config.toml import read_toml  # Deferred, for the CLI's start-up time.

        with suppress(InterlockError):  # The server reports an invalid file.
            setting = str(read_toml(home / SETTINGS_FILE).get("signing_key", ""))
    return get_key_path(home, setting)


def record_key_path(home: Path, path: Path) -> None:
    """Stores `path` for `find_key_path`, since other programs may lack the server's environment."""
    if path == home / KEY_FILE:
        (home / _KEY_PATH_FILE).unlink(missing_ok=True)
    else:
        write_private_file(home / _KEY_PATH_FILE, os.fsencode(path))
