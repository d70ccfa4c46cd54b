"""Gapless: every event once and in order, or an error that says history is gone."""

import asyncio
import shutil
from datetime import timedelta

import pytest

from interlock import AsyncClient
from interlock.v1.identity_pb2 import ROLE_MONITOR, Identity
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
from support.postgres import sqlite_only
from support.service_harness import ServiceHarness


def make_events(names):
    return [make_action_event(name) for name in names]


async def test_publish_keeps_order_and_deduplicates(tmp_path):
    async with ServiceHarness(tmp_path, "observation") as harness:
        await publish_events(harness, *make_events("zaz"))
        await publish_events(harness, *make_events("za"))
        await harness.restart("observation")
        await publish_events(harness, *make_events("amz"))
        assert list_event_ids(await replay_messages(harness)) == list("zam")


async def test_publish_large_batch_again_deduplicates(tmp_path):
    names = [str(number) for number in range(1700)]
    async with ServiceHarness(tmp_path, "observation") as harness:
        await publish_events(harness, *make_events(names[:1200]))
        await publish_events(harness, *make_events(names))
        assert list_event_ids(await replay_messages(harness)) == names


async def test_publish_event_without_id_rejects_batch(tmp_path):
    async with ServiceHarness(tmp_path, "observation") as harness:
        with assert_raises_reason("INVALID_REQUEST"):
            await publish_events(harness, *make_events(["a", ""]))
        assert list_event_ids(await replay_messages(harness)) == []


async def test_cursors_are_stable_across_restarts(tmp_path):
    async with ServiceHarness(tmp_path, "observation") as harness:
        cursors = [await get_head_cursor(harness)]
        for names in ["ab", "", "", "cd", "e"]:
            await publish_events(harness, *make_events(names))
            cursors += [
                event.cursor for event in list_events(await replay_messages(harness, after=cursors[-1]))
            ]
            await harness.restart("observation")
        assert [event.cursor for event in list_events(await replay_messages(harness))] == cursors[1:]
        for seen, cursor in enumerate(cursors):
            assert list_event_ids(await replay_messages(harness, after=cursor)) == list("abcde"[seen:])


async def test_concurrent_publishers_give_watchers_one_order(tmp_path):
    async def publish_from_source(name):
        for number in range(30):
            await publish_events(harness, make_action_event(f"{name}{number:02}"))

    async def collect_ids(delay):
        await asyncio.sleep(delay)
        seen = []
        async with open_watch(harness) as messages:
            while len(seen) < 150:
                seen += list_event_ids([await anext(messages)])
        return seen

    async with ServiceHarness(tmp_path, "observation") as harness:
        watchers = asyncio.gather(*(collect_ids(number / 500) for number in range(10)))
        await asyncio.gather(*map(publish_from_source, "abcde"))
        stored = list_event_ids(await replay_messages(harness))
        assert await watchers == [stored] * 10
    assert sorted(stored, key=lambda name: name[0]) == sorted(set(stored))


async def test_client_watch_misses_nothing_across_restarts(tmp_path):
    async with ServiceHarness(tmp_path, "observation") as harness:
        address = await harness.start_listening()
        token = harness.tokens.issue_token(Identity(name="mo", role=ROLE_MONITOR), timedelta(hours=1))
        async with AsyncClient(address, token) as client:
            stream, seen = client.watch(), []
            for names in ["ab", "cd", "ef"]:
                await publish_events(harness, *make_events(names))
                seen += [(await anext(stream)).id for _ in names]
                await harness.restart("observation")
                await harness.start_listening(address)
            await stream.aclose()
    assert seen == list("abcdef")


@pytest.mark.parametrize(
    "cursor", ["7", "x-1", "0123456789ab-", "0123456789ab--1", "0123456789ab-" + "9" * 5000]
)
async def test_malformed_cursor_is_rejected(tmp_path, cursor):
    async with ServiceHarness(tmp_path, "observation") as harness:
        with assert_raises_reason("INVALID_REQUEST"):
            await replay_messages(harness, after=cursor)


@pytest.mark.parametrize("names", ["", "a"])
async def test_cursor_from_other_log_raises_history_gone(tmp_path, names):
    async with (
        ServiceHarness(tmp_path / "one", "observation") as one,
        ServiceHarness(tmp_path / "two", "observation") as two,
    ):
        await publish_events(one, *make_events(names))
        await publish_events(two, *make_events("abc"))
        with assert_raises_reason("HISTORY_GONE"):
            await replay_messages(two, after=await get_head_cursor(one))


@pytest.mark.parametrize("since", ["", "vwxyz"], ids=["at once", "after the log has grown past it"])
@sqlite_only
async def test_cursor_after_restored_backup_raises_history_gone(tmp_path, since):
    async with ServiceHarness(tmp_path / "home", "observation") as harness:
        await publish_events(harness, *make_events("ab"))
        retained_cursor = await get_head_cursor(harness)
        shutil.copytree(tmp_path / "home", tmp_path / "backup")
        await publish_events(harness, *make_events("cd"))
        lost_cursor = await get_head_cursor(harness)
    async with ServiceHarness(tmp_path / "backup", "observation") as harness:
        await publish_events(harness, *make_events(since))
        with assert_raises_reason("HISTORY_GONE"):
            await replay_messages(harness, after=lost_cursor)
        assert list_event_ids(await replay_messages(harness, after=retained_cursor)) == list(since)
