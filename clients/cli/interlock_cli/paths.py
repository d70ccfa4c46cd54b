"""Converts between path arguments and paths relative to a workspace's root."""

import hashlib
import os
from pathlib import Path

from interlock.errors import Reason, RequestError
from interlock.v1.action_pb2 import Action
from interlock.v1.workspace_pb2 import Workspace
from interlock_cli.connection import create_client, workspace_override


def to_workspace_path(workspace: Workspace, argument: str) -> str:
    """Resolves `argument` as a shell would, and returns it relative to the root of `workspace`.

    The root itself is ".". Raises PATH_OUTSIDE_WORKSPACE for a path outside the root.
    """
    if "://" in argument:
        return argument  # Normalized to `http:/host`, a URL would be accepted as a path.
    if workspace_override.get():
        return str(Path(argument))  # The workspace may be on another machine. The server validates the path.
    path, root = Path.cwd() / argument, Path(workspace.root)
    if ".." in path.parts or not path.is_relative_to(root):
        path = _resolve_parent(path)
    if not path.is_relative_to(root):
        message = f"{argument} is outside the workspace {workspace.name} ({root})."
        raise RequestError(
            Reason.PATH_OUTSIDE_WORKSPACE,
            message,
            hint="To work in another workspace, use -C DIR or -W NAME.",
        )
    return str(path.relative_to(root))


def to_change_selector(workspace: Workspace, argument: str) -> str:
    """Like `to_workspace_path`, for a path that an action changed. An outside path is `//` and the rest."""
    if workspace_override.get() and os.path.isabs(argument):
        path = Path(argument)
        return str(path.relative_to(workspace.root)) if path.is_relative_to(workspace.root) else f"/{path}"
    try:
        return to_workspace_path(workspace, argument)
    except RequestError:
        return f"/{_resolve_parent(Path.cwd() / argument)}"


def _resolve_parent(path: Path) -> Path:
    # After a symlink, `..` is the target's parent. The last component stays unresolved, because rm and mv
    # act on the link itself.
    directory, name = (path, "") if path.name == ".." else (path.parent, path.name)
    return Path(os.path.realpath(directory), name)


def to_path_argument(workspace: Workspace, path: str) -> str:
    """Returns the command-line argument for `path`, which is relative to the root of `workspace`."""
    if path.startswith("//"):
        return path[1:]
    argument = path if workspace_override.get() else os.path.relpath(Path(workspace.root, path))
    return f"./{argument}" if argument.startswith("-") else argument


def to_local_path(workspace: Workspace, argument: str) -> str:
    """Returns the local path for `argument`. It is meaningful only if `workspace` is on this machine."""
    return os.path.join(workspace.root, argument) if workspace_override.get() else argument


def compute_local_sha256(workspace: Workspace, argument: str) -> str | None:
    """Returns the current SHA-256 of the file `argument`, for --force, or None if it is not a file."""
    if not os.path.isfile(path := to_local_path(workspace, argument)):
        return None
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def list_ancestors(path: str) -> list[str]:
    """Returns the ancestor directories of the root-relative `path`, including "."."""
    return [str(parent) for parent in Path(path).parents]


def fetch_action_workspace(action: Action) -> Workspace:
    """Returns the workspace that `action` belongs to."""
    with create_client(action.workspace) as client:
        return client.locate().workspace
