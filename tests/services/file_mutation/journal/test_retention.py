"""Backups expire by quota and age, except those that an action still needs."""

import asyncio
import errno
import random
import threading

import pytest

from interlock.v1.action_pb2 import FLAG_IRREVERSIBLE
from interlock_file_mutation.journal.writer import WorkspaceWriter
from support.checks import assert_raises_reason, compute_sha256, get_state
from support.in_process_server import InProcessServer
from support.service_harness import wait_until_async
from support.tables import run_sql


def generate_bytes(size, seed=0):
    return random.Random(seed).randbytes(size)


def get_backup_manager(server):
    return server.contexts["file-mutation"].servicers["interlock.v1.FileMutationService"].storage


async def collect_and_list_expired(server, actions):
    """Collects garbage, checks the reported usage, and returns whether each of `actions` has expired."""
    await get_backup_manager(server).collect_garbage()
    ((inline_bytes,),) = run_sql(
        server.home, "file-mutation", "SELECT coalesce(sum(length(data)), 0) FROM blobs"
    )
    file_bytes = sum(path.stat().st_size for path in (server.home / "backups").rglob("*") if path.is_file())
    assert (await server.agent.storage()).backup_bytes == inline_bytes + file_bytes
    return [(await server.agent.get(action.id)).backup_expired for action in actions]


async def read_backup(server, action, path, **options):
    return b"".join([chunk async for chunk in server.reviewer.backup(action.id, path, **options)])


@pytest.mark.parametrize("size", [0, 10_000, 3 * 2**20])
async def test_identical_contents_are_stored_once_and_restored(tmp_path, size):
    async with InProcessServer(tmp_path, "flow") as server:
        server.write_files({"a": generate_bytes(size), "b": generate_bytes(size)})
        actions = [await server.agent.delete("a"), await server.agent.move("b", "c")]
        assert await collect_and_list_expired(server, actions) == [False, False]
        assert size < (await server.agent.storage()).backup_bytes < size + 200
        assert (
            await read_backup(server, actions[0], "a")
            == await read_backup(server, actions[1], "c", after=True)
            == generate_bytes(size)
        )
        for path, after in (("a", True), ("b", False)):
            with assert_raises_reason("NOT_FOUND"):
                await read_backup(server, actions[0], path, after=after)
        await server.reviewer.undo([action.id for action in actions])
        assert server.read_files() == {"a": generate_bytes(size), "b": generate_bytes(size)}


async def test_backups_are_compressed(tmp_path):
    async with InProcessServer(tmp_path, "flow") as server:
        await server.agent.write("f", b"the same line\n" * 100_000)
        assert 0 < (await server.agent.storage()).backup_bytes < 14_000


@pytest.mark.parametrize("size", [10_000, 300_000])
async def test_collect_over_quota_expires_oldest_and_reports_it(tmp_path, size):
    async with InProcessServer(tmp_path, "flow", backups={"quota": size * 5 // 2}) as server:
        actions = [await server.agent.write(f"f{n}", generate_bytes(size, n)) for n in range(4)]
        assert await collect_and_list_expired(server, actions) == [True, True, False, False]
        expired_action = await server.agent.get(actions[0].id)
        assert (get_state(expired_action), expired_action.undoable) == ("EXECUTED", False)
        preview = (await server.reviewer.detail(expired_action.id)).preview
        assert (len(preview.diffs), len(preview.notes)) == (0, 1)
        for call in (
            server.agent.output,
            server.reviewer.undo,
            lambda _: read_backup(server, expired_action, "f0", after=True),
        ):
            with assert_raises_reason("BACKUP_EXPIRED"):
                await call(expired_action.id)
        with assert_raises_reason("BACKUP_EXPIRED"):
            await server.reviewer.undo([action.id for action in actions])
        assert expired_action in [event.action for event in await server.list_events()]
        await server.reviewer.undo([action.id for action in actions[2:]])
        assert server.read_files().keys() == {"f0", "f1"}


async def test_collect_keeps_blob_referenced_by_retained_action(tmp_path):
    async with InProcessServer(tmp_path, "flow", backups={"quota": 25_000}) as server:
        created, other = (
            await server.agent.write("f", generate_bytes(10_000)),
            await server.agent.write("g", generate_bytes(10_000, 1)),
        )
        replaced = await server.agent.write(
            "f", generate_bytes(10_000, 2), compute_sha256(generate_bytes(10_000))
        )
        assert await collect_and_list_expired(server, [created, other, replaced]) == [True, True, False]
        await server.reviewer.undo(replaced.id)
        assert server.read_files()["f"] == generate_bytes(10_000)


async def test_collect_keeps_backup_needed_by_pending_undo(tmp_path):
    async with InProcessServer(tmp_path, backups={"quota": 25_000}) as server:
        server.write_files({"f": generate_bytes(10_000)})
        deleted = await server.approve_action(await server.agent.delete("f"))
        undo = await server.agent.undo(deleted.id)
        later = [await server.reviewer.write(f"g{n}", generate_bytes(10_000, n)) for n in (1, 2)]
        assert await collect_and_list_expired(server, [deleted, undo, *later]) == [False, False, True, False]
        await server.approve_action(undo)
        assert server.read_files()["f"] == generate_bytes(10_000)


async def test_change_over_quota_is_flagged_and_evicts_no_other_backup(tmp_path, monkeypatch):
    write, started_event, resume_event = WorkspaceWriter.write, threading.Event(), threading.Event()

    def write_after_resume(*arguments):
        started_event.set()
        resume_event.wait(10)
        write(*arguments)

    async with InProcessServer(tmp_path, "flow", backups={"quota": 25_000}) as server:
        small = await server.agent.write("small", generate_bytes(1000))
        server.write_files({"large": generate_bytes(300_000)})
        large = await server.agent.delete("large")
        assert (list(large.flags), large.undoable) == ([FLAG_IRREVERSIBLE], False)
        monkeypatch.setattr(WorkspaceWriter, "write", write_after_resume)
        await server.approve_action(large, "EXECUTING", detach=True)
        await asyncio.to_thread(started_event.wait, 10)
        assert await collect_and_list_expired(server, [small, large]) == [False, False]
        resume_event.set()
        assert get_state(await server.agent.wait(large.id)) == "EXECUTED"
        assert await collect_and_list_expired(server, [small, large]) == [False, True]


async def test_collect_over_quota_keeps_backup_of_interrupted_change(tmp_path, monkeypatch):
    async with InProcessServer(tmp_path, "flow", backups={"quota": 25_000}) as server:
        write = WorkspaceWriter.write

        def write_then_fail(*arguments):
            monkeypatch.undo()
            write(*arguments)
            server.write_files({"f": b"mine"})
            raise OSError(errno.EIO, "")

        server.write_files({"f": generate_bytes(10_000)})
        monkeypatch.setattr(WorkspaceWriter, "write", write_then_fail)
        interrupted = await server.agent.write("f", b"new", compute_sha256(generate_bytes(10_000)))
        later = [await server.agent.write(f"g{n}", generate_bytes(10_000, n)) for n in (1, 2)]
        assert (get_state(interrupted), await collect_and_list_expired(server, [interrupted, *later])) == (
            "INTERRUPTED",
            [False, True, False],
        )
        assert await read_backup(server, interrupted, "f") == generate_bytes(10_000)


async def test_max_age_counts_from_end_of_action(tmp_path):
    async with InProcessServer(tmp_path, backups={"max_age": "600ms"}) as server:
        written, read = (
            await server.reviewer.write("f", generate_bytes(300_000)),
            await server.agent.read("f"),
        )
        pending = await server.agent.write("g", b"1\n")

        async def is_expired():
            return (await server.agent.get(read.id)).backup_expired

        await wait_until_async(is_expired)
        assert await collect_and_list_expired(server, [written, pending]) == [True, False]
        assert (await server.agent.storage()).backup_bytes == 0
        with assert_raises_reason("BACKUP_EXPIRED"):
            await server.agent.output(read.id)

        executed = await server.approve_action(pending)
        await (
            server.contexts["guarded-action"]
            .servicers["interlock.v1.GuardedActionService"]
            .retention.expire_old_records()
        )
        assert await server.agent.get(executed.id) == executed


async def test_collect_with_guarded_action_unavailable_expires_nothing(tmp_path):
    async with InProcessServer(tmp_path, "flow", backups={"max_age": "300ms"}) as server:
        await server.agent.write("f", generate_bytes(1000))
        await server.stop("guarded-action")
        await asyncio.sleep(0.3)
        await get_backup_manager(server).collect_garbage()
        assert (await server.agent.storage()).backup_bytes > 1000


async def test_damaged_backup_fails_undo_and_missing_one_is_stored_again(tmp_path):
    async with InProcessServer(tmp_path, "flow") as server:
        server.write_files({"a": generate_bytes(300_000), "b": generate_bytes(300_000)})
        first, stored = (
            await server.agent.delete("a"),
            server.home / "backups" / compute_sha256(generate_bytes(300_000)),
        )
        stored.write_bytes(stored.read_bytes()[:-9])
        with assert_raises_reason("STORAGE_FAILED"):
            await read_backup(server, first, "a")
        with assert_raises_reason("STORAGE_FAILED"):
            await server.reviewer.undo(first.id)
        stored.unlink()
        second = await server.agent.delete("b")
        await server.reviewer.undo([first.id, second.id])
        assert server.read_files() == {"a": generate_bytes(300_000), "b": generate_bytes(300_000)}


async def test_restart_removes_orphaned_backup_files(tmp_path):
    async with InProcessServer(tmp_path, "flow") as server:
        action = await server.agent.write("f", generate_bytes(300_000))
        orphans = [server.home / "backups" / name for name in (compute_sha256(b"orphan"), "incoming/half")]
        for orphan in orphans:
            orphan.write_bytes(b"x")
        await server.restart("file-mutation")
        await wait_until_async(
            lambda: asyncio.to_thread(lambda: not any(orphan.exists() for orphan in orphans))
        )
        assert await read_backup(server, action, "f", after=True) == generate_bytes(300_000)
