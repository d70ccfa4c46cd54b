"""The MCP server's token, which always has the agent role."""

import os
import time
from collections.abc import Callable

from interlock.errors import Reason, RequestError
from interlock.home import find_address, find_home
from interlock_common.auth.agent_tokens import ensure_agent_token, get_agent_token_path
from interlock_common.auth.tokens import read_unverified_role

_TOKEN_CACHE_SECONDS = 1


def get_token_source(name: str) -> str | Callable[[], str]:
    """Returns INTERLOCK_TOKEN, or else a function that reads and renews the token of agent `name` in the
    home.
    """
    token = os.environ.get("INTERLOCK_TOKEN", "").strip()
    if not token:
        return _HomeTokenProvider(name)
    if read_unverified_role(token) != "agent":
        message = (
            "INTERLOCK_TOKEN is not an agent's token, and a model must not act with any other. "
            "Unset it, or make one with `interlock token create NAME --role agent`."
        )
        raise RequestError(Reason.PERMISSION_DENIED, message)
    return token


class _HomeTokenProvider:
    """Returns the agent's token from the home, cached for `_TOKEN_CACHE_SECONDS`."""

    def __init__(self, name: str) -> None:
        self._home, self._name = find_home(), name
        self._file = get_agent_token_path(self._home, name)
        self._token, self._stale_at = "", 0.0

    def __call__(self) -> str:
        if time.monotonic() >= self._stale_at:
            find_address()  # Raises without a server, so that no key is created in a mistyped home.
            try:
                self._token = ensure_agent_token(self._home, self._name)
            except OSError as error:
                message = f"{self._file} can't be read or written: {error.strerror}."
                raise RequestError(Reason.UNAUTHENTICATED, message) from None
            self._stale_at = time.monotonic() + _TOKEN_CACHE_SECONDS
        return self._token
