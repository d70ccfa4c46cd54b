"""Where a watch starts, what it selects and how it is batched."""

import tracemalloc
from datetime import timedelta

import pytest

from interlock import AsyncClient
from interlock.v1.guarded_action_pb2 import Revocation
from interlock.v1.identity_pb2 import ROLE_MONITOR, Identity
from interlock.v1.observation_pb2 import Event
from interlock_common.database import Database
from interlock_observation import watch
from support.checks import assert_raises_reason
from support.events import (
    get_head_cursor,
    list_event_ids,
    make_action_event,
    open_watch,
    publish_events,
    replay_messages,
)
from support.service_harness import ServiceHarness

MIXED = [
    make_action_event("a", workspace="shop", actor="ada", action_id="1"),
    make_action_event("b", workspace="shop@fix", actor="bob", action_id="2"),
    make_action_event("c", workspace="shopping", actor="ada", action_id="3"),
    Event(id="d", workspace="shop", actor="ada", refusal={"reason": "NO_MATCH"}),
    Event(id="e", entry={"family": "file"}),
    Event(id="f", actor="rex", revocation={"name": "bob"}),
]


@pytest.fixture(autouse=True)
def _shorten_bookmark_interval(monkeypatch):
    monkeypatch.setattr(watch, "BOOKMARK_INTERVAL_SECONDS", 0.02)


@pytest.mark.parametrize(
    ("scope", "event_filter", "expected"),
    [
        ([], {}, "abcdef"),
        ([], {"workspaces": ["shop"]}, "abd"),
        ([], {"workspaces": ["shop@fix", "shopping"]}, "bc"),
        ([], {"types": ["refusal", "entry"]}, "de"),
        ([], {"action_id": "2"}, "b"),
        ([], {"actor": "ada", "types": ["action"], "workspaces": ["shop"]}, "a"),
        ([], {"actor": "nobody"}, ""),
        (["shop"], {}, "abde"),
        (["shop@fix"], {}, "be"),
        (["shop"], {"workspaces": ["shopping"]}, ""),
        (["shop"], {"action_id": "3"}, ""),
    ],
)
async def test_filter_and_token_select_same_events_from_cache_and_table(
    tmp_path, scope, event_filter, expected
):
    async with ServiceHarness(tmp_path, "observation") as harness:
        await publish_events(harness, *MIXED)
        assert list_event_ids(await replay_messages(harness)) == list(
            "abcdef"
        )  # This cached response must not reach the next watcher.
        assert list_event_ids(await replay_messages(harness, scope, filter=event_filter)) == list(expected)
        await harness.restart("observation")
        assert list_event_ids(await replay_messages(harness, scope, filter=event_filter)) == list(expected)
        snapshot = await replay_messages(harness, scope, filter=event_filter, snapshot=True)
        assert list_event_ids(snapshot) == [name for name in expected if name in "abc"]


async def test_unknown_event_type_is_rejected(tmp_path):
    async with ServiceHarness(tmp_path, "observation") as harness:
        with assert_raises_reason("INVALID_REQUEST"):
            await replay_messages(harness, filter={"types": ["actions"]})


async def test_idle_watch_gets_bookmarks_then_next_event(tmp_path):
    async with ServiceHarness(tmp_path, "observation") as harness:
        await publish_events(harness, make_action_event("old"))
        async with open_watch(harness, from_now=True) as messages:
            idle = [await anext(messages) for _ in range(3)]
            assert [(message.cursor, len(message.events)) for message in idle] == [
                (await get_head_cursor(harness), 0)
            ] * 3
            await publish_events(harness, make_action_event("new"))
            assert list_event_ids([await anext(messages)]) == ["new"]


async def test_token_revocation_ends_idle_watch(tmp_path):
    async with ServiceHarness(tmp_path, "observation") as harness:
        await publish_events(harness, make_action_event("a"))
        token = harness.tokens.issue_token(Identity(name="mo", role=ROLE_MONITOR), timedelta(hours=1))
        async with AsyncClient(await harness.start_listening(), token) as client:
            stream = client.watch()
            await anext(stream)
            revocation = Revocation(name="mo")
            revocation.revoked_at.GetCurrentTime()
            harness.tokens.add_revocations([revocation])
            with assert_raises_reason("UNAUTHENTICATED"):
                await anext(stream)


async def test_snapshot_has_latest_event_of_each_open_action(tmp_path):
    async with ServiceHarness(tmp_path, "observation") as harness:
        await publish_events(harness, *(make_action_event(f"{name}1", action_id=name) for name in "abc"))
        await publish_events(
            harness,
            make_action_event("a2", "APPROVED", action_id="a"),
            make_action_event("a3", "EXECUTING", action_id="a"),
            make_action_event("b2", "REJECTED", action_id="b"),
            make_action_event("d1", "EXECUTING", action_id="d"),
            make_action_event("d2", "EXECUTED", action_id="d"),
        )
        await publish_events(
            harness, make_action_event("b1", action_id="b")
        )  # Sent again, it must not reopen b.
        await harness.restart("observation")
        (message,) = await replay_messages(harness, snapshot=True)
    assert message.snapshot
    assert list_event_ids([message]) == ["c1", "a3"]


async def test_long_snapshot_matches_its_cursor_during_appends(tmp_path):
    names = [str(number) for number in range(2500)]
    async with ServiceHarness(tmp_path, "observation") as harness:
        await publish_events(harness, *map(make_action_event, names))
        head_cursor = await get_head_cursor(harness)
        async with open_watch(harness, snapshot=True) as messages:
            parts = [await anext(messages)]
            await publish_events(
                harness, make_action_event("ended", "EXPIRED", action_id=names[-1]), make_action_event("new")
            )
            while not parts[-1].cursor:
                parts.append(await anext(messages))
            following = await anext(messages)
    assert len(parts) > 1
    assert all(part.snapshot for part in parts)
    assert (list_event_ids(parts), parts[-1].cursor) == (names, head_cursor)
    assert (list_event_ids([following]), following.snapshot) == (["ended", "new"], False)


@pytest.mark.parametrize(("count", "size"), [(2400, 0), (60, 100_000)], ids=["many", "large"])
async def test_batches_are_bounded_and_keep_commits_together(tmp_path, count, size):
    sent = [
        make_action_event(str(n), title="x" * size, source="s", time={"seconds": n // 3})
        for n in range(count)
    ]
    async with ServiceHarness(tmp_path, "observation") as harness:
        await publish_events(harness, *sent)
        batches = [message for message in await replay_messages(harness) if message.events]
    assert list_event_ids(batches) == [event.id for event in sent]
    assert len(batches) > 2
    for batch in batches:
        assert len(batch.events) % 3 == 0
        assert batch.ByteSize() < 2 * 2**20
        assert batch.cursor == batch.events[-1].cursor


async def test_commit_larger_than_batch_is_delivered(tmp_path):
    sent = [make_action_event(str(number), source="s") for number in range(2100)]
    sent.append(make_action_event("huge", title="x" * 5 * 2**20))
    async with ServiceHarness(tmp_path, "observation") as harness:
        await publish_events(harness, *sent)
        assert list_event_ids(await replay_messages(harness)) == [event.id for event in sent]


async def test_up_to_date_watcher_causes_no_queries(tmp_path, monkeypatch):
    async with ServiceHarness(tmp_path, "observation") as harness, open_watch(harness) as messages:
        await anext(messages)
        monkeypatch.delattr(Database, "read")
        for name in "abc":
            await publish_events(harness, make_action_event(name))
            assert list_event_ids([await anext(messages)]) == [name]


async def test_stalled_watcher_uses_bounded_memory_and_misses_nothing(tmp_path):
    names = [str(number) for number in range(300)]
    async with ServiceHarness(tmp_path, "observation") as harness, open_watch(harness) as messages:
        await anext(messages)
        tracemalloc.start()
        try:
            for name in names:
                await publish_events(harness, make_action_event(name, title="x" * 100_000))
            allocated_bytes, _ = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
        seen = []
        while len(seen) < len(names):
            seen += list_event_ids([await anext(messages)])
    assert allocated_bytes < 8 * 2**20
    assert seen == names
