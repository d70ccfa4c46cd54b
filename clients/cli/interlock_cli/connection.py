"""Creates the commands' client, and resolves the caller's token."""

import os
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING

from interlock import Client
from interlock._client.base import is_directory_reference
from interlock.errors import InterlockError, Reason, RequestError
from interlock.home import OPERATOR_TOKEN_FILE, find_address, find_home
from interlock.v1.identity_pb2 import ROLE_REVIEWER

if TYPE_CHECKING:  # Imported lazily, to keep start-up fast.
    from interlock_common.auth.tokens import TokenAuthority

_RETRY_TIMEOUT_SECONDS = 0.3

workspace_override = ContextVar("named_workspace", default="")  # The -W option, if given.


def create_client(workspace: str = "", *, session: str = "") -> Client:
    """Returns a client for `workspace`, a name or a directory.

    The default is -W, then the current directory.
    """
    workspace = workspace or workspace_override.get() or "."
    traceparent = os.environ.get("TRACEPARENT")
    return Client(
        token=read_caller_token(),
        workspace=workspace,
        session=session,
        patience=_RETRY_TIMEOUT_SECONDS,
        traceparent=traceparent,
    )


def resolve_workspace_name(name_or_directory: str) -> str:
    """Returns the workspace name for `name_or_directory`. Only a directory needs a call to the server."""
    if not is_directory_reference(name_or_directory):
        return name_or_directory
    with create_client(name_or_directory) as client:
        return client.locate().workspace.name


def read_caller_token() -> str:
    """Returns `$INTERLOCK_TOKEN`, or the home's operator token if that variable is unset."""
    if "INTERLOCK_TOKEN" in os.environ:
        # A failed `INTERLOCK_TOKEN=$(...)` must not make an agent the operator.
        if token := os.environ["INTERLOCK_TOKEN"].strip():
            return token
        raise RequestError(
            Reason.UNAUTHENTICATED,
            "INTERLOCK_TOKEN is set but empty. Put a token in it, or unset it to act as the operator.",
        )
    try:
        return (find_home() / OPERATOR_TOKEN_FILE).read_text(errors="replace")
    except FileNotFoundError:
        find_address()  # If no server is running, raise that error instead.
        raise RequestError(
            Reason.UNAUTHENTICATED,
            "This home has no operator's token. Set INTERLOCK_TOKEN or INTERLOCK_HOME.",
        ) from None


def create_token_authority(home: Path) -> "TokenAuthority":
    """Returns the token authority of `home`, with the server's revocations if the server is reachable.

    A new token must postdate its name's revocation, whose timestamp may come from a clock that is ahead.
    """
    from interlock_common.auth.tokens import TokenAuthority

    tokens = TokenAuthority(home)
    with suppress(InterlockError), create_client() as client:
        tokens.add_revocations(client.revocations())
    return tokens


def require_reviewer(home: Path) -> str:
    """Returns the caller's name, for a command that needs no server.

    Verifies `$INTERLOCK_TOKEN`, if set, with the key in `home`. Raises PERMISSION_DENIED unless it belongs to
    a reviewer of every workspace.
    """
    if "INTERLOCK_TOKEN" not in os.environ:
        return "operator"
    from interlock_common.auth.tokens import TokenAuthority

    tokens = TokenAuthority(home)
    tokens.add_revocations([])
    caller = tokens.verify_token(os.environ["INTERLOCK_TOKEN"].strip())
    if caller.role != ROLE_REVIEWER or caller.workspaces:
        raise RequestError(Reason.PERMISSION_DENIED, "This needs the token of a reviewer of every workspace.")
    return caller.name
