"""Records a team's notifications in the host's schema, so that only one replica sends each."""

import time
from functools import partial

from interlock.errors import Reason, RequestError
from interlock.units import to_nanoseconds
from interlock.v1.action_pb2 import Action
from interlock_common.config.settings import Settings
from interlock_common.database import Database, Transaction
from interlock_host.notifier import NotificationStore

_MIGRATIONS = [
    "CREATE TABLE announced (wait TEXT PRIMARY KEY, announced_at INTEGER NOT NULL)",
    # Release 0.2.0 created the table in guarded-action's schema. This is one statement, so no ";\n".
    "DO $$ BEGIN IF to_regclass('interlock_guarded_action.announced') IS NOT NULL THEN "
    "LOCK TABLE interlock_guarded_action.announced; "
    "INSERT INTO announced SELECT wait, announced_at FROM interlock_guarded_action.announced; "
    "DROP TABLE interlock_guarded_action.announced; "
    "DELETE FROM interlock_guarded_action.schema_versions WHERE part = 'notifications'; "
    "END IF; END $$",
]


class TeamNotificationStore(NotificationStore):
    """Deduplicates notifications between replicas, and enforces `notify.interval` for the whole team."""

    def __init__(self, database: Database, settings: Settings) -> None:
        database.apply_migrations("notifications", _MIGRATIONS)
        self._database = database
        self._settings = settings

    async def claim_actions(self, actions: list[Action]) -> list[Action]:
        return await self._database.write(partial(self._insert_claims, actions=actions))

    def _insert_claims(self, tx: Transaction, actions: list[Action]) -> list[Action]:
        now = time.time_ns()
        last_sent_at = tx.fetch_value("SELECT max(announced_at) FROM announced") or 0
        if abs(now - last_sent_at) < to_nanoseconds(self._settings.notify.interval):
            raise RequestError(Reason.LIMIT_EXCEEDED, "A replica ran notify.command within notify.interval.")
        cutoff = max(0, now - to_nanoseconds(self._settings.actions.pending_for))
        tx.execute("DELETE FROM announced WHERE announced_at < ?", cutoff)
        query = "INSERT INTO announced VALUES (?, ?) ON CONFLICT DO NOTHING"
        # The key includes the attempt, because an action becomes pending again after a stale run.
        return [action for action in actions if tx.execute(query, f"{action.id}.{action.run.attempt}", now)]
