"""Stores and caches whether a reviewer has frozen all agents."""

import time

from interlock.v1.action_pb2 import ACTION_STATE_APPROVED, ACTION_STATE_EXECUTING, Verdict
from interlock.v1.guarded_action_pb2 import Freeze
from interlock.v1.observation_pb2 import Event
from interlock_common.database import Database, Transaction
from interlock_common.database.outbox import Outbox
from interlock_guarded_action.store.actions import list_by_state
from interlock_guarded_action.store.policy_state import PolicyStateCache, get_state_value, set_state_value

_STATE_KEY = "freeze"


class FreezeState:
    """`current` is the freeze in the loaded version of the policy state."""

    def __init__(self, database: Database, outbox: Outbox, policy_state: PolicyStateCache) -> None:
        self._database = database
        self._outbox = outbox
        self._policy_state = policy_state
        self.current = Freeze()
        policy_state.register_part(_read_freeze, self._on_loaded)

    async def set_frozen(self, frozen: bool, reviewer: str) -> Freeze:
        """Stores and returns the freeze. If `frozen` is already in effect, nothing changes."""

        def write_freeze(tx: Transaction) -> Freeze:
            if (freeze := _read_freeze(tx)).frozen != frozen:
                freeze = Freeze(frozen=frozen, reviewer=reviewer)
                freeze.changed_at.FromNanoseconds(_compute_change_time(tx))
                set_state_value(tx, _STATE_KEY, freeze.SerializeToString())
                self._policy_state.invalidate_version(tx)
                self._outbox.add(tx, Event(actor=reviewer, freeze=freeze))
            return freeze

        freeze = await self._database.write(write_freeze)
        await self._policy_state.refresh_parts()
        return freeze

    def is_frozen_after(self, verdict: Verdict) -> bool:
        """Returns whether a freeze is in effect that began after `verdict` was decided."""
        frozen_at = self.current.changed_at.ToNanoseconds()
        return self.current.frozen and verdict.decided_at.ToNanoseconds() < frozen_at

    def _on_loaded(self, freeze: Freeze) -> None:
        self.current = freeze


def _read_freeze(tx: Transaction) -> Freeze:
    return Freeze.FromString(get_state_value(tx, _STATE_KEY))


def _compute_change_time(tx: Transaction) -> int:
    """Returns the current time, or a time after every open approval if a replica's clock is ahead."""
    approved = list_by_state(tx, (ACTION_STATE_APPROVED, ACTION_STATE_EXECUTING))
    return max(
        [time.time_ns(), *(record.action.verdict.decided_at.ToNanoseconds() + 1 for record in approved)]
    )
