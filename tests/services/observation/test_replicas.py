"""Replicas on one PostgreSQL database: of observation, and of a service with an outbox."""

import asyncio
import shutil
import subprocess

import pytest

from interlock.errors import Reason, RequestError
from interlock.v1.observation_pb2 import Event
from interlock_common.database import outbox
from interlock_observation import watch
from interlock_observation.log import event_log, tail_cache
from support.checks import assert_raises_reason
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


@pytest.fixture
def database_url(postgres):
    return postgres.create_database()


@pytest.fixture
def replicas(tmp_path, database_url, monkeypatch):
    monkeypatch.setattr(watch, "BOOKMARK_INTERVAL_SECONDS", 0.05)
    monkeypatch.setattr(event_log, "_POLL_INTERVAL_SECONDS", 0.05)
    monkeypatch.setattr(outbox, "_CLEAR_SECONDS", 0.05)
    first = ServiceHarness(tmp_path / "a", "observation", database=database_url)
    (tmp_path / "b").mkdir()
    shutil.copy(tmp_path / "a/signing.key", tmp_path / "b")
    return first, ServiceHarness(tmp_path / "b", "observation", database=database_url)


def get_servicer(harness):
    return harness.contexts["observation"].servicers["interlock.v1.ObservationService"]


async def receive_events(messages, count):
    seen = []
    async with asyncio.timeout(20):
        while len(seen) < count:
            seen += (await anext(messages)).events
    return seen


def list_ids(events):
    return [event.id for event in events]


class OutboxSource:
    """A replica of a service with an outbox, which publishes to observation in its own harness."""

    def __init__(self, harness):
        context = harness.contexts["registry"]
        self.database = context.open_database([])
        self.outbox = context.open_outbox(self.database)

    async def commit_event(self):
        """Commits an event that says how many came before it, on any replica."""

        def insert_row(tx):
            tx.execute("CREATE TABLE IF NOT EXISTS counted (one INTEGER)")
            self.outbox.add(tx, Event(actor=str(tx.fetch_value("SELECT COUNT(*) FROM counted"))))
            tx.execute("INSERT INTO counted VALUES (1)")

        await self.database.write(insert_row)

    async def is_empty(self):
        return not await self.database.read(lambda tx: tx.fetch_value("SELECT COUNT(*) FROM outbox"))


async def list_published_counts(harness):
    return [int(event.actor) for event in list_events(await replay_messages(harness))]


async def test_replicas_return_same_events_and_cursors(replicas):
    first, second = replicas
    async with first, second:

        async def publish_series(harness, name):
            for number in range(20):
                await publish_events(harness, make_action_event(f"{name}{number}"))

        await second.restart("observation")
        async with open_watch(first) as from_a, open_watch(second) as from_b:
            watchers = asyncio.gather(receive_events(from_a, 60), receive_events(from_b, 60))
            await asyncio.gather(
                publish_series(first, "x"),
                publish_series(second, "y"),
                publish_series(first, "z"),
                publish_series(second, "z"),
            )
            seen_a, seen_b = await watchers
        assert seen_a == seen_b == list_events(await replay_messages(first))
        assert len(set(list_ids(seen_a))) == 60
        assert list_events(await replay_messages(second, after=seen_a[30].cursor)) == seen_a[31:]


async def test_notification_updates_other_replica_tail(replicas, monkeypatch):
    first, second = replicas
    async with first, second:
        monkeypatch.setattr(event_log, "_POLL_INTERVAL_SECONDS", 600)
        monkeypatch.setattr(watch, "BOOKMARK_INTERVAL_SECONDS", 600)
        await second.restart("observation")
        async with open_watch(second) as messages:
            for name in "abc":
                await publish_events(first, make_action_event(name))
                assert list_ids(await receive_events(messages, 1)) == [name]


async def test_watch_resumes_on_replica_with_lagging_tail(replicas, monkeypatch):
    first, second = replicas
    async with first, second:
        monkeypatch.setattr(get_servicer(second)._log.tail, "extend", lambda records: None)
        await publish_events(first, make_action_event("a"))
        async with open_watch(second, after=await get_head_cursor(first)) as messages:
            await publish_events(first, make_action_event("b"))
            assert list_ids(await receive_events(messages, 1)) == ["b"]


async def test_watch_survives_postgres_restart_but_not_long_outage(replicas, postgres, monkeypatch):
    first, second = replicas
    async with first, second:
        monkeypatch.setattr(tail_cache, "_MAX_CACHED_EVENTS", 0)  # A lagging watcher must query the table.
        async with open_watch(first) as lagging, open_watch(second) as idle, open_watch(second) as failing:
            await anext(lagging)
            await publish_events(first, make_action_event("before"))
            await asyncio.gather(receive_events(idle, 1), receive_events(failing, 1))
            await asyncio.to_thread(postgres.stop, "immediate")
            try:
                watchers = asyncio.gather(receive_events(lagging, 2), receive_events(idle, 1))
                await anext(failing)
            finally:
                await asyncio.to_thread(postgres.start)
            await publish_events(first, make_action_event("after"))
            assert list(map(list_ids, await watchers)) == [["before", "after"], ["after"]]

            async def raise_unavailable(_work):
                raise RequestError(Reason.UNAVAILABLE, "The database is unreachable.")

            monkeypatch.setattr(event_log, "_MAX_OUTAGE_SECONDS", 0)
            monkeypatch.setattr(get_servicer(second)._log._database, "read", raise_unavailable)
            with assert_raises_reason("UNAVAILABLE"):
                await receive_events(failing, 2)


async def test_lost_history_is_rejected_by_running_replicas(replicas, postgres, database_url):
    first, second = replicas
    async with first, second:

        def run_postgres_tool(program, *arguments, **options):
            result = subprocess.run(
                [postgres.bin_directory / program, *arguments], capture_output=True, **options
            )
            assert result.returncode == 0, result.stderr
            return result.stdout

        await publish_events(first, make_action_event("a"))
        retained_cursor, dump = (
            await get_head_cursor(first),
            run_postgres_tool("pg_dump", "--data-only", "--table=interlock_observation.events", database_url),
        )
        await publish_events(first, make_action_event("lost"), make_action_event("again"))
        async with open_watch(second) as messages:
            lost_cursor = (await receive_events(messages, 3))[-1].cursor
            rewind = b"DELETE FROM interlock_observation.events;\n" + dump
            run_postgres_tool(
                "psql",
                "--single-transaction",
                "--set=ON_ERROR_STOP=1",
                "--file=-",
                database_url,
                input=rewind,
            )
            await publish_events(
                first, make_action_event("other"), make_action_event("again"), make_action_event("more")
            )
            with assert_raises_reason("HISTORY_GONE"):
                await receive_events(messages, 1)
        for harness in replicas:
            with assert_raises_reason("HISTORY_GONE") as caught:
                await replay_messages(harness, after=lost_cursor)
            assert caught.value.metadata["cause"] == "restored"
            assert list_event_ids(await replay_messages(harness, after=retained_cursor)) == [
                "other",
                "again",
                "more",
            ]


async def test_shared_outbox_publishes_once_in_order(replicas, monkeypatch):
    first, second = replicas
    async with first, second:

        async def commit_events(source):
            for _ in range(30):
                await source.commit_event()

        monkeypatch.setattr(outbox, "_BATCH_ROWS", 7)
        sources = [OutboxSource(harness) for harness in replicas]
        await asyncio.gather(*map(commit_events, sources * 2))
        await wait_until_async(sources[0].is_empty)
        assert await list_published_counts(first) == list(range(120))


async def test_stalled_replica_blocks_nothing_and_keeps_unsent_events(replicas):
    first, second = replicas
    async with first, second:
        store, stalled, woken, answered = get_servicer(first).Publish, *(asyncio.Event() for _ in range(3))

        async def stall_once(request, caller):
            if stalled.is_set():
                answered.set()
                raise RequestError(Reason.UNAVAILABLE, "Unavailable.")
            stalled.set()
            await woken.wait()
            return await store(request, caller)

        get_servicer(first).Publish = stall_once
        slow = OutboxSource(first)
        await slow.commit_event()
        await stalled.wait()
        await slow.commit_event()
        OutboxSource(second)
        await wait_until_async(slow.is_empty)
        assert await list_published_counts(second) == [0, 1]

        await second.stop("registry")
        await slow.commit_event()
        await slow.database.write(
            lambda tx: tx.execute("UPDATE outbox SET position = 1")
        )  # The number is used again.
        woken.set()
        await asyncio.wait_for(answered.wait(), 15)
        get_servicer(first).Publish = store
        await wait_until_async(slow.is_empty)
        assert await list_published_counts(second) == [0, 1, 2]
