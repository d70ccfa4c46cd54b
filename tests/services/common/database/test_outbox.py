"""The promises Unobtrusive and Gapless: events stay in the outbox while observation is unavailable."""

from functools import partial

import pytest

from interlock.errors import Reason, RequestError
from interlock.v1 import observation_pb2
from interlock.v1.observation_pb2 import Event
from interlock_common.database import outbox as outbox_module
from support.events import list_events, replay_messages
from support.service_harness import ServiceHarness, wait_until_async


class EventSource:
    """Commits events to an outbox as the registry service."""

    def __init__(self, harness):
        context = harness.contexts["registry"]
        self.database = context.open_database([])
        self.outbox = context.open_outbox(self.database)

    async def commit(self, *actors):
        await self.database.write(lambda tx: self.outbox.add(tx, *(Event(actor=actor) for actor in actors)))

    async def is_empty(self):
        return not await self.database.read(lambda tx: tx.fetch_value("SELECT COUNT(*) FROM outbox"))


async def read_logged_actors(harness, count):
    """Returns the actors in the log, or None while it has fewer than `count` events."""
    actors = [event.actor for event in list_events(await replay_messages(harness))]
    return actors if len(actors) >= count else None


async def test_relay_after_restart_publishes_backlog_in_order(tmp_path):
    actors = [str(number) for number in range(450)]
    async with ServiceHarness(tmp_path) as harness:
        source = EventSource(harness)
        for actor in actors:
            await source.commit(actor)
        await harness.stop("registry")
        EventSource(harness)
        await harness.start("observation")
        assert await wait_until_async(partial(read_logged_actors, harness, 450)) == actors


async def test_add_in_failed_transaction_publishes_nothing(tmp_path):
    async with ServiceHarness(tmp_path, "observation") as harness:
        source = EventSource(harness)
        with pytest.raises(ZeroDivisionError):
            await source.database.write(lambda tx: (source.outbox.add(tx, Event(actor="lost")), 1 / 0))
        await source.commit("kept")
        assert await wait_until_async(partial(read_logged_actors, harness, 1)) == ["kept"]


async def test_relay_after_table_is_emptied_skips_no_event(tmp_path, monkeypatch):
    monkeypatch.setattr(outbox_module, "_CLEAR_SECONDS", 0)
    async with ServiceHarness(tmp_path, "observation") as harness:
        source = EventSource(harness)
        for actor in "abc":
            await source.commit(actor)
            await wait_until_async(source.is_empty)
        assert await read_logged_actors(harness, 3) == list("abc")


async def test_relay_with_lost_response_duplicates_no_event(tmp_path):
    async with ServiceHarness(tmp_path, "observation") as harness:
        (servicer,) = harness.contexts["observation"].servicers.values()
        store = servicer.Publish

        async def publish_and_disconnect(request, caller):
            servicer.Publish = store
            await store(request, caller)
            raise RequestError(Reason.UNAVAILABLE, "The connection broke.")

        servicer.Publish = publish_and_disconnect
        source = EventSource(harness)
        await source.commit("a", "b")
        await wait_until_async(partial(read_logged_actors, harness, 2))
        await source.commit("c")
        assert await wait_until_async(partial(read_logged_actors, harness, 3)) == list("abc")


async def test_relay_large_backlog_stays_under_request_limit(tmp_path):
    class SizeRecorder:
        async def Publish(self, request, caller):
            sizes.append(request.ByteSize())
            return observation_pb2.PublishResponse()

    async def is_backlog_sent():
        return sum(sizes) > 40 * 300_000

    sizes = []
    async with ServiceHarness(tmp_path) as harness:
        source = EventSource(harness)
        for _ in range(40):
            await source.commit("x" * 300_000)
        harness.contexts["observation"].register_servicer(observation_pb2.DESCRIPTOR, SizeRecorder())
        await wait_until_async(is_backlog_sent)
    assert max(sizes) < 4 * 2**20
