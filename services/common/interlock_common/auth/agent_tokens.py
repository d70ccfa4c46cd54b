"""The tokens of connected agents: `agents/NAME.token` in the home, renewed while the file exists."""

from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from interlock.errors import InterlockError, Reason, RequestError
from interlock.v1.identity_pb2 import ROLE_AGENT, Identity
from interlock_common.auth.tokens import TokenAuthority, check_name
from interlock_common.durable_io import write_private_file

_LIFETIME = timedelta(days=7)


def get_agent_token_path(home: Path, name: str) -> Path:
    """Returns the token file of the agent `name`. Raises INVALID_REQUEST for an invalid name."""
    check_name(name)
    return home / "agents" / f"{name}.token"


def ensure_agent_token(
    home: Path, name: str, *, force_new: bool = False, tokens: TokenAuthority | None = None
) -> str:
    """Returns the token of the agent `name`, and creates or renews it if needed.

    A renewed token stays revoked. Only `force_new` replaces it with a valid one.
    """
    path, tokens = get_agent_token_path(home, name), tokens or TokenAuthority(home)
    if force_new or not path.exists():
        stored, token = "", tokens.issue_token(Identity(name=name, role=ROLE_AGENT), _LIFETIME)
    else:
        stored = path.read_bytes().decode("utf-8-sig", "replace").strip()
        if tokens.read_identity(stored).role != ROLE_AGENT:
            raise RequestError(Reason.PERMISSION_DENIED, f"{path.name} is not an agent's token. Delete it.")
        token = tokens.renew_token(stored, _LIFETIME)
    if token != stored:
        write_private_file(path, f"{token}\n".encode())
    return token


def renew_agent_tokens(home: Path, tokens: TokenAuthority | None = None) -> None:
    """Renews each agent token in `home` that is due, and skips invalid ones."""
    for path in (home / "agents").glob("*.token"):
        with suppress(InterlockError):  # `interlock doctor` reports it.
            ensure_agent_token(home, path.stem, tokens=tokens)
