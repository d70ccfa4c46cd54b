"""Expires previews and output together with their backups, or at the same age if there is no backup."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

from interlock.units import to_nanoseconds
from interlock_common.database import Database
from interlock_common.database.retention_clock import RetentionClock
from interlock_guarded_action.lifecycle.lifecycle import ActionLifecycle
from interlock_guarded_action.store.actions import list_with_plan_before

_BATCH_SIZE = 200


@dataclass(frozen=True)
class Retention:
    """Expires action records when file-mutation deletes their backups, or after `backups.max_age`."""

    _database: Database
    _lifecycle: ActionLifecycle
    _max_age: timedelta
    _clock: RetentionClock

    async def expire_backups(self, action_ids: Sequence[str]) -> list[str]:
        """Expires `action_ids`, and returns those that an open action still needs."""
        return await self._lifecycle.expire_backups(action_ids)

    async def expire_old_records(self) -> None:
        """Expires, in batches, each action that was created and completed before the maximum age."""
        position, cutoff_ns = 0, await self._clock.get_time_ns() - to_nanoseconds(self._max_age)
        list_batch = partial(list_with_plan_before, cutoff_ns=cutoff_ns, limit=_BATCH_SIZE)
        while records := await self._database.read(partial(list_batch, after_position=position)):
            # An action that was approved late has a backup that is newer than `created_at`.
            await self.expire_backups(
                [
                    record.action.id
                    for record in records
                    if record.action.run.completed_at.ToNanoseconds() < cutoff_ns
                ]
            )
            position = records[-1].position
