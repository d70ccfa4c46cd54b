"""Pruning causes no silent gap, duplicate event or wrong snapshot."""

import sqlite3
import time
from contextlib import closing
from datetime import timedelta

import pytest

from interlock.v1.observation_pb2 import Event
from interlock_common.config.settings import Events
from interlock_observation.log import retention, tail_cache
from interlock_observation.log.migrations import MIGRATIONS
from interlock_observation.log.records import EventRecord
from support.checks import assert_raises_reason
from support.clocks import WallClock
from support.events import (
    get_head_cursor,
    list_event_ids,
    list_events,
    make_action_event,
    open_watch,
    publish_events,
    replay_messages,
)
from support.service_harness import ServiceHarness, wait_until_async


@pytest.fixture(params=["sqlite", "postgres"])
def any_database_harness(request, tmp_path):
    url = request.getfixturevalue("postgres").create_database() if request.param == "postgres" else None
    return ServiceHarness(tmp_path, "observation", database=url)


def make_final_events(names):
    return [make_action_event(name, "EXECUTED") for name in names]


async def prune_log(harness, **limits):
    database = harness.contexts["observation"].open_database(MIGRATIONS)
    await retention.prune_events(database, Events(**limits), WallClock())


async def get_history_gone_cause(harness, cursor):
    with assert_raises_reason("HISTORY_GONE") as caught:
        await replay_messages(harness, after=cursor)
    return caught.value.metadata["cause"]


async def test_prune_by_count_keeps_newest_and_rejects_older_cursor(any_database_harness, monkeypatch):
    async with any_database_harness as harness:
        monkeypatch.setattr(retention, "_PRUNE_BATCH_SIZE", 2)
        first = await get_head_cursor(harness)
        await publish_events(harness, *make_final_events("abcdefg"))
        cursors = {event.id: event.cursor for event in list_events(await replay_messages(harness))}
        await prune_log(harness, max_count=2)

        assert (
            list_event_ids(await replay_messages(harness))
            == list_event_ids(await replay_messages(harness, after=cursors["e"]))
            == list("fg")
        )
        assert [await get_history_gone_cause(harness, cursor) for cursor in (first, cursors["d"])] == [
            "too_old"
        ] * 2
        assert await get_history_gone_cause(harness, "0123456789ab-1") == "other_log"
        database = harness.contexts["observation"].open_database(MIGRATIONS)
        assert await database.read(lambda tx: tx.fetch_value("SELECT COUNT(*) FROM events")) == 2


async def test_prune_by_age_counts_from_arrival_and_empty_log_continues(any_database_harness, monkeypatch):
    async with any_database_harness as harness:

        async def prune_on_day(day):
            with monkeypatch.context() as patch:
                patch.setattr(time, "time_ns", lambda: start + day * 86400 * 10**9)
                await prune_log(harness, max_age=timedelta(days=10))
            return "".join(list_event_ids(await replay_messages(harness)))

        start = time.time_ns()
        await publish_events(harness, *make_final_events("ab"))  # Their timestamps are in 1970.
        assert await prune_on_day(0) == "ab"
        await publish_events(harness, *make_final_events("c"))
        last = await get_head_cursor(harness)
        assert [await prune_on_day(day) for day in (5, 11, 16)] == ["abc", "c", ""]

        await harness.restart("observation")
        assert await get_head_cursor(harness) == last
        await publish_events(harness, *make_final_events("bcd"))  # Two of them are sent again.
        assert list_event_ids(await replay_messages(harness, after=last)) == ["d"]
        assert (await get_head_cursor(harness)).endswith("-4")


async def test_prune_keeps_only_latest_ids_per_outbox(any_database_harness, monkeypatch):
    monkeypatch.setattr(retention, "MAX_RESENT_ROWS", 2)
    idle_id, *busy_ids = (f"{number:016x}{outbox}" for number, outbox in enumerate(["aaaa", *["bbbb"] * 5]))
    async with any_database_harness as harness:
        for event_id in (idle_id, *busy_ids):
            await publish_events(harness, *make_final_events([event_id]))
        await prune_log(harness, max_count=1)
        database = harness.contexts["observation"].open_database(MIGRATIONS)
        rows = await database.read(lambda tx: tx.fetch_all("SELECT id FROM pruned_events ORDER BY id"))
        assert [event_id for (event_id,) in rows] == [idle_id, *busy_ids[2:4]]
        await publish_events(harness, *make_final_events([idle_id, *busy_ids[2:]]))
        assert list_event_ids(await replay_messages(harness)) == busy_ids[4:]


async def test_prune_keeps_open_action_for_snapshot(any_database_harness):
    async with any_database_harness as harness:
        await publish_events(harness, make_action_event("waits"), *make_final_events("abc"))
        await prune_log(harness, max_count=1)
        assert list_event_ids(await replay_messages(harness)) == ["c"]
        assert list_event_ids(await replay_messages(harness, snapshot=True)) == ["waits"]

        await publish_events(harness, make_action_event("end", "EXPIRED", action_id="waits"))
        await prune_log(harness, max_count=1)
        await publish_events(harness, make_action_event("waits"))
        assert list_event_ids(await replay_messages(harness, snapshot=True)) == []
        assert list_event_ids(await replay_messages(harness)) == ["end"]


async def test_watch_overtaken_by_prune_raises_history_gone(any_database_harness, monkeypatch):
    async with any_database_harness as harness:
        monkeypatch.setattr(tail_cache, "_MAX_CACHED_EVENTS", 1)
        async with open_watch(harness) as messages:
            await anext(messages)
            await publish_events(harness, *make_final_events("abc"))
            await prune_log(harness, max_count=2)
            with assert_raises_reason("HISTORY_GONE") as caught:
                await anext(messages)
        assert caught.value.metadata["cause"] == "too_old"


async def test_snapshot_overtaken_by_prune_raises_history_gone(tmp_path):
    async with ServiceHarness(tmp_path, "observation") as harness:
        await publish_events(harness, *(make_action_event(str(number)) for number in range(1003)))
        async with open_watch(harness, snapshot=True) as messages:
            await anext(messages)
            await publish_events(harness, make_action_event("end", "EXPIRED", action_id="1001"))
            await prune_log(harness, max_count=1)
            with assert_raises_reason("HISTORY_GONE"):
                await anext(messages)


async def test_service_prunes_by_settings(tmp_path):
    async def is_pruned():
        return list_event_ids(await replay_messages(harness)) == ["c"]

    async with ServiceHarness(tmp_path, "observation") as harness:
        await publish_events(harness, *make_final_events("abc"))
    async with ServiceHarness(tmp_path, "observation", events={"max_count": 1}) as harness:
        await wait_until_async(is_pruned)


async def test_migration_from_first_schema_keeps_events_and_cursors(tmp_path):
    cursors = ["aaaaaaaaaaaa-0", "bbbbbbbbbbbb-1", "cccccccccccc-2"]
    with closing(sqlite3.connect(tmp_path / "observation.sqlite")) as old, old:
        old.executescript(MIGRATIONS[0])
        old.execute("CREATE TABLE schema_versions (part TEXT PRIMARY KEY, version INTEGER NOT NULL)")
        old.execute("INSERT INTO schema_versions VALUES ('observation', 1)")
        old.executemany("INSERT INTO log_ids VALUES (?, ?)", enumerate(cursor[:12] for cursor in cursors))
        for position, name in enumerate("ab", 1):
            _, *rest = EventRecord.from_event(Event(id=name), position, position, cursors[position])
            old.execute("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?)", (position, name, *rest))
    async with ServiceHarness(tmp_path, "observation", database=None) as harness:
        await publish_events(harness, *make_final_events("c"))
        await prune_log(harness)
        assert [
            "".join(list_event_ids(await replay_messages(harness, after=cursor))) for cursor in cursors
        ] == [
            "abc",
            "bc",
            "c",
        ]
