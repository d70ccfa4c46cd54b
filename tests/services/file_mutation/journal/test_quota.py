"""Previews, output, proposals and baselines count in the reported storage and against the quota."""

import os

from interlock.v1.capture_pb2 import BeginCaptureRequest, EndCaptureRequest
from interlock.v1.executor_pb2 import Job
from support.checks import assert_raises_reason
from support.in_process_server import InProcessServer
from support.tables import run_sql

STORED_BYTES = {
    "guarded-action": ["length(plan)) FROM plans", "length(data)) FROM output", "length(job)) FROM jobs"],
    "file-mutation": ["stored_bytes) FROM blobs"],
}


def get_servicer(server):
    return server.contexts["file-mutation"].servicers["interlock.v1.FileMutationService"]


async def collect_storage(server):
    """Returns the reported storage after a collection, checked against the tables."""
    await get_servicer(server).storage.collect_garbage()
    storage = await server.reviewer.storage()
    assert storage.used_bytes == sum(
        run_sql(server.home, service, f"SELECT sum({query}")[0][0] or 0
        for service, queries in STORED_BYTES.items()
        for query in queries
    )
    return storage


async def list_expired(server, actions):
    return [(await server.reviewer.get(action.id)).backup_expired for action in actions]


async def store_baseline(server):
    captures, job = (
        get_servicer(server).captures,
        Job(action_id="a" * 32, place=await server.reviewer.locate()),
    )
    async for _ in captures.begin_capture(BeginCaptureRequest(run_id=f"{job.action_id}.1", job=job)):
        pass
    await captures.end_capture(EndCaptureRequest(run_id=f"{job.action_id}.1"))


async def test_collect_expires_output_and_backups_oldest_first(tmp_path):
    async with InProcessServer(tmp_path, "flow", backups={"quota": 35_000}) as server:
        server.write_files({"text": b"x" * 10_000})
        actions = []
        for name in "abc":
            actions += (
                await server.agent.read("text"),
                await server.agent.write(name, bytes(1000) + os.urandom(10_000)),
            )
        storage = await collect_storage(server)
        assert await list_expired(server, actions) == [True] * 3 + [False] * 3
        assert 30_000 < storage.used_bytes <= storage.quota_bytes
        with assert_raises_reason("BACKUP_EXPIRED"):
            await server.agent.output(actions[2].id)
        await server.reviewer.undo(actions[3].id)


async def test_collect_charges_baseline_and_open_actions_at_most_half_of_quota(tmp_path):
    async with InProcessServer(tmp_path, backups={"quota": 50_000}) as server:
        server.write_files({"data": os.urandom(100_000)})
        actions = [await server.reviewer.write(name, bytes(1000) + os.urandom(10_000)) for name in "abcd"]
        await store_baseline(server)
        await server.agent.write("pending", bytes(10_000) + os.urandom(30_000))
        storage = await collect_storage(server)
        assert storage.baseline_stored_bytes > 100_000
        assert storage.record_bytes > 40_000
        assert await list_expired(server, actions) == [True, True, False, False]


async def test_collect_keeps_latest_backup_and_latest_output(tmp_path):
    async with InProcessServer(tmp_path, "flow", backups={"quota": 20_000}) as server:
        server.write_files({"data": os.urandom(15_000), "text": b"x" * 30_000})
        actions = [await server.agent.delete("data"), await server.agent.read("text")]
        await collect_storage(server)
        assert await list_expired(server, actions) == [False, False]


async def test_edit_of_long_line_stores_one_compressed_copy_in_its_preview(tmp_path):
    line = os.urandom(2 * 2**20).hex().encode()
    async with InProcessServer(tmp_path, "flow") as server:
        server.write_files({"bundle.js": b"old" + line + b"\n"})
        action = await server.agent.edit("bundle.js", "old", "new")
        assert (await collect_storage(server)).record_bytes < 0.6 * len(line)
        (hunk,) = (await server.reviewer.detail(action.id)).preview.diffs[0].hunks
        assert hunk.text == b"-old" + line + b"\n+new" + line + b"\n"
