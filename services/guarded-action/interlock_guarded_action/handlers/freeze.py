"""Handles SetFreeze, and releases the actions that a freeze held."""

from contextlib import suppress
from dataclasses import dataclass

from interlock.errors import InterlockError
from interlock.v1.guarded_action_pb2 import Freeze
from interlock.v1.identity_pb2 import Identity
from interlock_common.auth.acl import require_all_workspaces
from interlock_common.database import Database
from interlock_guarded_action.authorization.authorizer import is_held_by_freeze
from interlock_guarded_action.authorization.freeze import FreezeState
from interlock_guarded_action.lifecycle.lifecycle import ActionLifecycle
from interlock_guarded_action.store.actions import ActionStore, RevisionConflictError, list_unrevoked_pending


@dataclass
class FreezeHandler:
    """Freezes and thaws all agents."""

    _database: Database
    _actions: ActionStore
    _freeze: FreezeState
    _lifecycle: ActionLifecycle
    _completed_thaw: Freeze | None = None  # The thaw for which no held action remains.

    async def set_frozen(self, frozen: bool, caller: Identity) -> Freeze:
        """Stores the freeze. A thaw also releases the held actions before it returns."""
        require_all_workspaces(caller)
        freeze = await self._freeze.set_frozen(frozen, caller.name)
        await self.release_held_actions()
        return freeze

    async def release_held_actions(self) -> None:
        """Reevaluates the actions that only the freeze held. Call it again: an intent may block some."""
        freeze = self._freeze.current
        if freeze.frozen or freeze == self._completed_thaw:
            return
        # A reviewer may freeze in order to revoke an agent. The thaw must not run that agent's actions.
        pending = await self._database.read(list_unrevoked_pending)
        held_ids = [record.action.id for record in pending if is_held_by_freeze(record.action)]
        if not held_ids:
            self._completed_thaw = freeze
        for action_id in held_ids:
            record = await self._actions.find_action(action_id, include_plan=True)
            if record and is_held_by_freeze(record.action) and not self._freeze.current.frozen:
                with suppress(RevisionConflictError, InterlockError):  # One failure must not block the rest.
                    await self._lifecycle.replan_action(record, thaw=True)
