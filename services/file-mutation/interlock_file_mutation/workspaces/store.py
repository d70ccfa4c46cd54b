"""The directories that this server guards."""

import asyncio
import itertools
import json
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from interlock.errors import InterlockError, Reason, RequestError
from interlock.home import WORKSPACES_FILE
from interlock.v1.identity_pb2 import Identity
from interlock.v1.observation_pb2 import Event, WorkspaceUpdate
from interlock.v1.workspace_pb2 import Place, Workspace
from interlock_common.auth.acl import can_access_workspace
from interlock_common.concurrency import run_in_thread
from interlock_common.database import Database, Transaction
from interlock_common.database.outbox import Outbox
from interlock_common.durable_io import try_lock_file, write_private_file
from interlock_common.service.secret_paths import check_secrets_outside
from interlock_common.workspace import paths
from interlock_common.workspace.errors import (
    ADD_WORKSPACE_HINT,
    make_unknown_workspace_error,
    make_unnamed_workspace_error,
)
from interlock_common.workspace.repository import find_repository
from interlock_file_mutation.workspaces.placement import LocalPlacement
from interlock_file_mutation.workspaces.root_identities import RootIdentities

_NAME_PATTERN = re.compile(r"\w[\w.-]{0,63}")


class WorkspaceStore:
    """The current and removed workspaces. It locks each guarded root against other servers."""

    def __init__(
        self,
        database: Database,
        outbox: Outbox,
        home: Path,
        secrets: Sequence[Path] = (),
        placement: LocalPlacement | None = None,
    ) -> None:
        self._placement = placement or LocalPlacement()
        self._machine_name = self._placement.machine_name
        self._database = database
        self._outbox = outbox
        self.home = home
        self._secrets = secrets
        self._write_lock = asyncio.Lock()
        self._lock_descriptors: dict[str, int] = {}
        self._identities = RootIdentities(home / WORKSPACES_FILE)
        with database.open_snapshot() as tx:
            rows = tx.fetch_all("SELECT name, root, guarded FROM workspaces")
        self._known = {
            root: Workspace(name=name, root=root, machine=self._machine_name) for name, root, _ in rows
        }
        # By root. Copy-on-write, because worker threads read it.
        self._guarded = {root: self._known[root] for _, root, guarded in rows if guarded}
        for root in self._guarded:
            check_secrets_outside(root, secrets)

    def lock_roots(self) -> None:
        """Locks every guarded root that exists. Raises IN_USE if another server has locked one."""
        for workspace in self._guarded.values():
            if os.path.isdir(workspace.root):
                self._lock_root(workspace)

    def unlock_roots(self) -> None:
        """Releases every root lock."""
        while self._lock_descriptors:
            os.close(self._lock_descriptors.popitem()[1])

    def publish_roots(self) -> None:
        """Writes the roots to a file in the home, so that hooks can read them while no server runs."""
        document = {
            "roots": sorted(self._guarded),
            "removed": sorted(self._known.keys() - self._guarded.keys()),
            "identities": self._identities.refresh(self._guarded),
        }
        write_private_file(self.home / WORKSPACES_FILE, json.dumps(document).encode())

    def list_visible(self, caller: Identity) -> list[Workspace]:
        """Returns the guarded workspaces that `caller` may access."""
        return [
            workspace for workspace in self._guarded.values() if can_access_workspace(caller, workspace.name)
        ]

    def get_by_name(self, name: str) -> Workspace:
        """Returns the guarded workspace `name`, or raises UNKNOWN_WORKSPACE."""
        if workspace := _find_by_name(self._guarded.values(), name):
            return workspace
        raise RequestError(
            Reason.UNKNOWN_WORKSPACE, f"The workspace {name} is no longer guarded. {ADD_WORKSPACE_HINT}"
        )

    def list_policy_roots(self, workspace: Workspace) -> list[str]:
        """Returns the root of `workspace`, preceded by its main workspace's if it is a linked worktree."""
        name, separator, _ = workspace.name.partition("@")
        main = _find_by_name(self._known.values(), name) if separator else None
        return [main.root, workspace.root] if main else [workspace.root]

    def list_nested_roots(self, outer: Workspace) -> set[str]:
        """Returns the roots of the workspaces inside `outer`, relative to it."""
        return {_to_relative_path(root, outer) for root in self._guarded if root.startswith(f"{outer.root}/")}

    async def resolve_location(self, reference: str, caller: Identity) -> Place:
        """Returns the workspace and working directory for `reference`: a name, an absolute path, or empty for
        the only workspace.

        A new linked worktree of a guarded repository is added on first use.
        """
        workspace, directory = (
            self._guarded.get(reference) or _find_by_name(self._guarded.values(), reference),
            "",
        )
        if not reference:
            visible = self.list_visible(caller)
            if len(visible) != 1:
                raise make_unnamed_workspace_error(workspace.name for workspace in visible)
            workspace = visible[0]
        elif not workspace and _is_absolute(reference):
            real_path, main, worktree = await run_in_thread(self._inspect_directory, reference)
            if main and can_access_workspace(caller, main.name):
                name = f"{main.name.partition('@')[0]}@{_derive_name(worktree)}"
                await self._register_root(worktree, _generate_numbered_names(name), caller)
            if workspace := self._find_innermost(real_path):
                directory = _to_relative_path(real_path, workspace)
        if not workspace:
            raise make_unknown_workspace_error()
        if not can_access_workspace(caller, workspace.name):
            raise RequestError(Reason.PERMISSION_DENIED, "The token is limited to other workspaces.")
        if self._identities.is_stale(workspace.root):
            async with self._write_lock:
                with suppress(OSError):  # A full disk must not fail the request.
                    await run_in_thread(self.publish_roots)
        return Place(workspace=workspace, folder=directory)

    async def add(self, directory: str, name: str, caller: Identity) -> Workspace:
        """Validates `directory` and guards it, idempotently.

        An empty `name` is derived from the directory's.
        """
        if not (os.path.isabs(directory) and await run_in_thread(os.path.isdir, directory)):
            raise RequestError(
                Reason.INVALID_PATH,
                f"{os.path.basename(directory)} is not a directory on the server's machine.",
            )
        root = await run_in_thread(os.path.realpath, directory)
        if self.home.is_relative_to(root) or Path(root).is_relative_to(self.home):
            message = (
                "A workspace can't contain Interlock's home or be inside it. Set INTERLOCK_HOME to "
                "another directory."
            )
            raise RequestError(Reason.INVALID_PATH, message)
        check_secrets_outside(root, self._secrets)
        if not _is_valid_utf8(root):
            raise RequestError(Reason.INVALID_PATH, "A workspace's real path must be valid UTF-8.")
        if ".git" in root.lower().split("/"):
            raise RequestError(Reason.INVALID_PATH, "A workspace can't be in `.git`.")
        if name and not _NAME_PATTERN.fullmatch(name):
            raise RequestError(
                Reason.INVALID_REQUEST,
                "A workspace name must have 1 to 64 characters: letters, digits, `_`, `.` or `-`.",
            )
        existing = self._known.get(root) or _find_by_name(self._known.values(), name)
        if name and existing and (existing.name, existing.root) != (name, root):
            message = f"The name or the directory already belongs to the workspace {existing.name}."
            raise RequestError(Reason.ALREADY_EXISTS, message)
        return await self._register_root(
            root, [name] if name else _generate_numbered_names(_derive_name(root)), caller
        )

    async def get_known(self, reference: str) -> Workspace:
        """Returns the workspace with the name or root `reference`, even if it was removed."""
        root = await run_in_thread(os.path.realpath, reference) if _is_absolute(reference) else ""
        if workspace := self._known.get(root) or _find_by_name(self._known.values(), reference):
            return workspace
        raise RequestError(
            Reason.UNKNOWN_WORKSPACE,
            "No workspace has that name or root directory. See `interlock workspace list`.",
        )

    async def remove(self, workspace: Workspace, caller: Identity) -> None:
        """Stops guarding `workspace`, idempotently. Its files and history remain."""
        async with self._write_lock:
            if workspace.root in self._guarded:
                await self._save_workspace(workspace, caller, guarded=False)
                self._guarded = {
                    root: other for root, other in self._guarded.items() if other is not workspace
                }
                self._unlock_root(workspace)
                await run_in_thread(self.publish_roots)
            # Also for a repeated request: the registry may have been unavailable during the first.
            await self._placement.register_workspace(workspace, guarded=False)

    async def _register_root(self, root: str, names: Iterable[str], caller: Identity) -> Workspace:
        """Guards `root` under its previous name, or else under the first unused one of `names`."""
        async with self._write_lock:
            unused_names = (name for name in names if not _find_by_name(self._known.values(), name))
            for name in [self._known[root].name] if root in self._known else unused_names:
                workspace = self._known.get(root) or Workspace(
                    name=name, root=root, machine=self._machine_name
                )
                try:
                    await self._start_guarding(workspace, caller)
                    return workspace
                except InterlockError as error:
                    if not error.has_reason(Reason.ALREADY_EXISTS):
                        raise
            raise RequestError(Reason.ALREADY_EXISTS, "Another workspace has that name. Choose another.")

    async def _start_guarding(self, workspace: Workspace, caller: Identity) -> None:
        if workspace.root not in self._lock_descriptors:
            self._lock_root(workspace)
        if workspace.root not in self._guarded:
            try:
                # Register first, so that no two machines ever use one name.
                await self._placement.register_workspace(workspace, guarded=True)
                await self._save_workspace(workspace, caller, guarded=True)
            except BaseException:
                self._unlock_root(workspace)
                raise
            self._known[workspace.root] = workspace
            self._guarded = self._guarded | {workspace.root: workspace}
            await run_in_thread(self.publish_roots)

    def _inspect_directory(self, directory: str) -> tuple[str, Workspace | None, str]:
        """Returns the real path of `directory`.

        In a new linked worktree, also the main workspace and the new root.
        """
        real_path = os.path.realpath(directory)
        if not os.path.isdir(real_path):
            raise RequestError(
                Reason.UNKNOWN_WORKSPACE, "The directory doesn't exist on the server's machine."
            )
        repository = find_repository(Path(real_path))
        if repository and repository.is_linked_worktree and str(repository.worktree) not in self._known:
            for workspace in self._guarded.values():
                other = find_repository(Path(workspace.root))
                if other and other.common_directory == repository.common_directory:
                    root = repository.worktree / Path(workspace.root).relative_to(other.worktree)
                    if (
                        Path(real_path).is_relative_to(root)
                        and str(root) not in self._known
                        and _is_valid_utf8(str(root))
                        and not any(path.is_relative_to(root) for path in (self.home, *self._secrets))
                    ):
                        return real_path, workspace, str(root)
        return real_path, None, ""

    def _find_innermost(self, directory: str) -> Workspace | None:
        roots = map(str, (Path(directory), *Path(directory).parents))
        return next((self._guarded[root] for root in roots if root in self._guarded), None)

    async def _save_workspace(self, workspace: Workspace, caller: Identity, guarded: bool) -> None:
        def write_row(tx: Transaction) -> None:
            query = "INSERT INTO workspaces VALUES (?, ?, ?) ON CONFLICT (name) DO UPDATE SET guarded = ?"
            tx.execute(query, workspace.name, workspace.root, int(guarded), int(guarded))
            update = WorkspaceUpdate(removed=not guarded)
            self._outbox.add(tx, Event(workspace=workspace.name, actor=caller.name, workspace_update=update))

        await self._database.write(write_row)

    def _lock_root(self, workspace: Workspace) -> None:
        descriptor = try_lock_file(workspace.root, os.O_RDONLY | os.O_DIRECTORY)
        if descriptor is None:
            descriptor = self._duplicate_lock(workspace.root)
        if descriptor is None:
            raise RequestError(
                Reason.IN_USE, f"Another server guards the workspace {workspace.name}. Stop it first."
            )
        self._lock_descriptors[workspace.root] = descriptor

    def _duplicate_lock(self, root: str) -> int | None:
        """Returns this server's lock on `root`, if it locked the directory before a rename."""
        status = os.stat(root)
        locks = (lock for lock in self._lock_descriptors.values() if os.path.samestat(os.fstat(lock), status))
        return next(map(os.dup, locks), None)

    def _unlock_root(self, workspace: Workspace) -> None:
        if workspace.root in self._lock_descriptors:
            os.close(self._lock_descriptors.pop(workspace.root))


def _find_by_name(workspaces: Iterable[Workspace], name: str) -> Workspace | None:
    return next((workspace for workspace in workspaces if workspace.name == name), None)


def _generate_numbered_names(name: str) -> Iterable[str]:
    return itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))


def _is_absolute(reference: str) -> bool:
    return reference.startswith("/") and "\0" not in reference


def _is_valid_utf8(root: str) -> bool:
    return root == root.encode(errors="replace").decode()


def _to_relative_path(directory: str, workspace: Workspace) -> str:
    return paths.from_system(directory[len(workspace.root) + 1 :])


def _derive_name(root: str) -> str:
    return re.sub(r"[^\w.-]+", "-", os.path.basename(root)).strip(".-")[:60] or "workspace"
