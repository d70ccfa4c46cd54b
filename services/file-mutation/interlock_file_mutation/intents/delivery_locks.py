"""A delivery's exclusive lock on a workspace, which the API calls a slot.

A command can modify the workspaces nested in its own. So a lock also blocks the commands of enclosing
workspaces, and only one of two nested workspaces can be locked.
"""

import asyncio
import os
from collections.abc import Iterator
from functools import partial

from interlock._client.base import MAX_PAGE_SIZE, iter_pages
from interlock.errors import Reason, RequestError
from interlock.rpc.channel import Channel, open_stream
from interlock.v1.action_pb2 import ACTION_STATE_EXECUTING, Action
from interlock.v1.file_mutation_pb2 import TakeSlotRequest
from interlock.v1.guarded_action_pb2 import ActionFilter, ListActionsRequest
from interlock.v1.guarded_action_pb2_grpc import GuardedActionServiceStub
from interlock.v1.identity_pb2 import ROLE_REVIEWER, Identity
from interlock.v1.intent_pb2 import Intent
from interlock.v1.workspace_pb2 import Workspace
from interlock_common.concurrency import run_in_thread
from interlock_common.rpc.idempotency import derive_id
from interlock_common.workspace.hook_files import is_inside_directory
from interlock_file_mutation.intents.active_intent import ActiveIntent
from interlock_file_mutation.intents.store import IntentStore
from interlock_file_mutation.workspaces.store import WorkspaceStore

_MUTATING_FAMILIES = ("file", "git", "terminal")


class DeliveryLocks:
    """Grants and enforces delivery locks, and serializes them with adding and removing workspaces."""

    def __init__(self, intents: IntentStore, workspaces: WorkspaceStore, guarded_action: Channel) -> None:
        self._intents = intents
        self._workspaces = workspaces
        self._actions = GuardedActionServiceStub(guarded_action.stub_channel)
        self._mutex = asyncio.Lock()  # No workspace is added or removed while a lock is being acquired.

    async def acquire(self, request: TakeSlotRequest, caller: Identity) -> Intent:
        """Locks `request.workspace` for the delivery, idempotently.

        Raises INTENT_CONFLICT if another lock, intent or run conflicts.
        """
        if not (request.delivery_id and request.holder):
            raise RequestError(
                Reason.INVALID_REQUEST, "A delivery lock requires both `delivery_id` and `holder`."
            )
        async with self._mutex:
            workspace = self._workspaces.get_by_name(request.workspace)
            lock = Intent(
                id=derive_id(caller, request.delivery_id),
                workspace=workspace.name,
                holder=request.holder,
                paths=["."],
                delivery_id=request.delivery_id,
            )
            for other, root in self._iter_locks():
                if other.intent == lock:
                    return lock
                if (
                    other.intent.id == lock.id
                    or is_inside_directory(root, workspace.root)
                    or is_inside_directory(workspace.root, root)
                ):
                    raise other.make_conflict_error()
            await self._intents.acquire_delivery_lock(
                lock, partial(self._check_no_running_changes, workspace, request.holder)
            )
        return lock

    async def release(self, delivery_id: str) -> None:
        """Releases the lock of `delivery_id` and its holder's intents, if any."""
        async with self._mutex:
            await self._intents.release_delivery_lock(delivery_id)

    def check_command(self, requester: Identity, workspace: Workspace) -> None:
        """Raises INTENT_CONFLICT if a delivery has locked `workspace`, or one nested in it, against
        `requester`.
        """
        for lock, root in self._iter_blocking_locks(requester):
            if is_inside_directory(root, workspace.root):
                raise lock.make_conflict_error()

    def check_path(self, requester: Identity, path: str) -> None:
        """Raises INTENT_CONFLICT if the real, absolute `path` is in a workspace that is locked against
        `requester`.
        """
        for lock, root in self._iter_blocking_locks(requester):
            if is_inside_directory(path, root):
                raise lock.make_conflict_error()

    async def add_workspace(self, directory: str, name: str, caller: Identity) -> Workspace:
        """Adds `directory` as a workspace, unless it is inside a locked one, whose delivery would lose those
        files.
        """
        async with self._mutex:
            real_path = "" if "\0" in directory else await run_in_thread(os.path.realpath, directory)
            if all(real_path != workspace.root for workspace in self._workspaces.list_visible(caller)):
                for lock, root in self._iter_locks():
                    if is_inside_directory(real_path, root):
                        raise lock.make_conflict_error()
            return await self._workspaces.add(directory, name, caller)

    async def remove_workspace(self, reference: str, caller: Identity) -> Workspace:
        """Removes and returns the workspace with the name or root `reference`, unless it is locked."""
        async with self._mutex:
            workspace = await self._workspaces.get_known(reference)
            for lock, root in self._iter_locks():
                if root == workspace.root:
                    raise lock.make_conflict_error()
            await self._workspaces.remove(workspace, caller)
        return workspace

    def _iter_locks(self) -> Iterator[tuple[ActiveIntent, str]]:
        """Yields each delivery lock with its workspace's root."""
        for lock in self._intents.list_delivery_locks():
            yield lock, self._workspaces.get_by_name(lock.intent.workspace).root

    def _iter_blocking_locks(self, requester: Identity) -> Iterator[tuple[ActiveIntent, str]]:
        if requester.role != ROLE_REVIEWER:
            yield from ((lock, root) for lock, root in self._iter_locks() if not lock.is_held_by(requester))

    async def _check_no_running_changes(self, workspace: Workspace, holder: str) -> None:
        """Raises INTENT_CONFLICT if an agent other than `holder` has a run that can modify `workspace`.

        Such a run has passed every check, and its changes would mix with the delivery's.
        """
        all_workspaces = self._workspaces.list_visible(Identity())
        enclosing_names = {
            other.name for other in all_workspaces if is_inside_directory(workspace.root, other.root)
        }
        executing_filter = ActionFilter(states=[ACTION_STATE_EXECUTING])
        request = ListActionsRequest(filter=executing_filter, page_size=MAX_PAGE_SIZE)
        async with open_stream(iter_pages(self._actions.ListActions, request, "actions")) as actions:
            async for action in actions:
                conflicting_names = {workspace.name} if action.family == "file" else enclosing_names
                if (
                    action.workspace in conflicting_names
                    and action.requester != holder
                    and _is_agent_mutation(action)
                ):
                    message = (
                        f"{action.requester} is still running {action.family}.{action.kind} in the "
                        f"workspace. Wait for it, or stop it with `interlock cancel {action.id[:8]}`."
                    )
                    raise RequestError(
                        Reason.INTENT_CONFLICT, message, holder=action.requester, action=action.id
                    )


def _is_agent_mutation(action: Action) -> bool:
    is_read_only = action.read_only or action.kind == "read"
    return action.family in _MUTATING_FAMILIES and not (is_read_only or action.verdict.self_approved)
