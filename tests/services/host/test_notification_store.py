"""A team's record of notifications, and its migration from guarded-action's schema."""

import time
from contextlib import closing

import pytest

from interlock.v1.action_pb2 import Action
from interlock_common.config.settings import Settings
from interlock_common.database import open_database
from interlock_host.cluster.notification_store import TeamNotificationStore
from support.checks import assert_raises_reason

RELEASED_MIGRATIONS = ["CREATE TABLE announced (wait TEXT PRIMARY KEY, announced_at INTEGER NOT NULL)"]
OLD, NEW = Action(id="old"), Action(id="new")


@pytest.fixture
def url(postgres):
    return postgres.create_database()


@pytest.fixture
def host_database(tmp_path, url):
    with closing(open_database(tmp_path, url, "host")) as database:
        yield database


async def test_claim_actions_within_interval_is_rejected_on_another_replica(host_database):
    first, second = (TeamNotificationStore(host_database, Settings()) for _ in range(2))
    assert await first.claim_actions([OLD]) == [OLD]
    with assert_raises_reason("LIMIT_EXCEEDED"):
        await second.claim_actions([NEW])


async def test_migration_moves_claims_from_guarded_action_schema(tmp_path, url, host_database):
    minute_ago = time.time_ns() - 60 * 10**9
    with closing(open_database(tmp_path, url, "guarded-action")) as database:
        database.apply_migrations("notifications", RELEASED_MIGRATIONS)
        database.commit(lambda tx: tx.execute("INSERT INTO announced VALUES ('old.0', ?)", minute_ago))

        TeamNotificationStore(host_database, Settings())
        restarted = TeamNotificationStore(host_database, Settings())

        assert await restarted.claim_actions([OLD, NEW]) == [NEW]
        with database.open_snapshot() as tx:
            assert tx.fetch_value("SELECT to_regclass('announced') IS NULL")
            assert tx.fetch_all("SELECT part FROM schema_versions") == []
