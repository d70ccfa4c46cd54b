"""Locates Interlock's home, and the server that runs in it."""

import json
import os
import time
from pathlib import Path

from google.protobuf.timestamp_pb2 import Timestamp

from interlock.errors import Reason, RequestError

SETTINGS_FILE = "settings.toml"
SERVER_FILE = "server.json"
WORKSPACES_FILE = "workspaces.json"
OPERATOR_TOKEN_FILE = "operator.token"
BYPASS_FILE = "pause.json"
_MAX_TIMESTAMP_SECONDS = 2**35  # Keeps the date in a hand-edited file printable.


def expand_user(path: str | os.PathLike[str]) -> Path:
    """Expands a leading `~` in `path`. Unlike `Path.expanduser`, it doesn't raise for an unknown user."""
    return Path(os.path.expanduser(path))


def find_home() -> Path:
    """Returns `$INTERLOCK_HOME`, or else Interlock's directory in the platform's state directory."""
    if configured_home := os.environ.get("INTERLOCK_HOME"):
        return expand_user(configured_home).resolve()
    import platformdirs  # Lazy, to keep the CLI's start-up fast.

    return platformdirs.user_state_path("interlock").resolve()


def find_address() -> str:
    """Returns `$INTERLOCK_ADDRESS`, or else the address of the server that runs in the home."""
    return os.environ.get("INTERLOCK_ADDRESS") or read_address(find_home() / SERVER_FILE)


def read_bypass_end(home: Path) -> Timestamp | None:
    """Returns the end of the hooks' active bypass, if there is one."""
    try:
        until = json.loads((home / BYPASS_FILE).read_bytes())["until"]
        return Timestamp(seconds=min(int(until), _MAX_TIMESTAMP_SECONDS)) if until > time.time() else None
    except (OSError, ValueError, LookupError, TypeError, OverflowError):
        return None


def read_address(path: Path, key: str = "address") -> str:
    """Returns the address under `key` in `path`, which a server writes once it is ready.

    Raises UNAVAILABLE.
    """
    try:
        return str(json.loads(path.read_bytes())[key])
    except (OSError, ValueError, KeyError, TypeError):
        raise RequestError(
            Reason.UNAVAILABLE, "No server is running. Start one with `interlock serve`."
        ) from None
