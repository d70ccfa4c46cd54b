"""Redacts an agent's credentials from its output."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from interlock.home import expand_user
from interlock_common.config.providers import ProviderSettings
from interlock_common.redaction import contains_secret

_MIN_SECRET_LENGTH = 8  # Values such as "1" or "true" are not secret, and would match everywhere.
_MAX_LOGIN_BYTES = 2**20
# In addition to the keys that `redact_text` detects. Codex's env_key is only a variable name.
_SECRET_KEY = re.compile(r"(?<!env_)key$|^(access|refresh)$", re.IGNORECASE)


class CredentialRedactor:
    """Collects the secrets in an agent's settings, environment and login files."""

    def __init__(
        self,
        settings: ProviderSettings,
        passed_environment: Mapping[str, str],
        tool_environment: Mapping[str, str],
    ) -> None:
        """`passed_environment` is inherited from the server. `tool_environment` is the MCP server's."""
        self._shares = [expand_user(name) for name in settings.shares]
        self._secrets = {
            *passed_environment.values(),
            *_iter_secrets([settings.environment, settings.configuration, tool_environment]),
        }

    def read_logins(self) -> None:
        """Adds the secrets in the JSON files that `shares` names. Blocks."""
        for shared in self._shares:
            for path in filter(os.path.isfile, [shared, *shared.glob("*.json")]):
                with suppress(OSError, ValueError), path.open("rb") as file:
                    self._secrets |= set(_iter_secrets(json.loads(file.read(_MAX_LOGIN_BYTES))))

    def redact(self, text: str) -> str:
        """Returns `text` with every collected secret replaced by "[redacted]"."""
        for value in sorted(self._secrets, key=len, reverse=True):  # One secret may contain another.
            if len(value) >= _MIN_SECRET_LENGTH:
                text = text.replace(value, "[redacted]")
        return text


def _iter_secrets(value: object, key: str = "") -> Iterator[str]:
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _iter_secrets(item, name)
    elif isinstance(value, list):
        for item in value:
            yield from _iter_secrets(item, key)
    elif isinstance(value, str) and (_SECRET_KEY.search(key) or contains_secret(f"{key}={value}")):
        yield value
