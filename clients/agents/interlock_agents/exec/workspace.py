"""Selects the workspace of an `interlock exec`, and adds it if needed."""

from pathlib import Path
from typing import Any

from interlock.errors import InterlockError, Reason, RequestError
from interlock_agents.exec.server import ServerClient


def find_workspace(client: ServerClient, directory: Path) -> dict[str, Any] | None:
    """Returns the workspace that contains `directory`, as JSON, or None."""
    try:
        workspace: dict[str, Any] = client.call("Locate", workspace=str(directory))["place"]["workspace"]
    except InterlockError as error:
        if not error.has_reason(Reason.UNKNOWN_WORKSPACE):
            raise
        return None
    return workspace


def add_workspace(client: ServerClient, directory: Path) -> dict[str, Any]:
    """Adds the repository that contains `directory`, or else `directory`, and returns the workspace as JSON.

    Raises INVALID_PATH for the user's home directory and its ancestors.
    """
    user_home = Path.home().resolve()
    candidates = [path for path in (directory, *directory.parents) if not user_home.is_relative_to(path)]
    if not candidates or directory == directory.parent:
        raise RequestError(
            Reason.INVALID_PATH,
            f"{directory} is in no workspace, and is too broad to become one automatically.",
            hint="Change to the project's directory, and run the command again.",
        )
    root = next((path for path in candidates if (path / ".git").exists()), directory)
    try:
        workspace: dict[str, Any] = client.call("AddWorkspace", root=str(root))["workspace"]
    except InterlockError:
        if existing := find_workspace(client, directory):  # A concurrent call has added it.
            return existing
        raise
    return workspace
