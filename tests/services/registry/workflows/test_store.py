"""Publishing and storage of packages."""

import asyncio
import sqlite3
from contextlib import closing
from itertools import takewhile

import pytest

from interlock import InterlockError
from interlock.v1.identity_pb2 import Identity
from interlock.v1.workflow_pb2 import ListWorkflowsRequest
from interlock_common.database.outbox import Outbox
from interlock_common.database.sqlite import SqliteDatabase
from interlock_common.workflows.archive import unpack_archive
from interlock_host.rpc.local_channel import InProcessChannel
from interlock_registry.workflows.servicer import WorkflowServicer
from interlock_registry.workflows.sources.resolver import SourceResolver
from interlock_registry.workflows.store import PackageStore
from support import tables
from support.checks import assert_raises_reason, compute_sha256
from support.packages import build_archive


@pytest.fixture
def open_replica(tmp_path):
    """Opens one more store on the same database."""
    opened = []

    def open_store(kind=SqliteDatabase):
        opened.append(kind(tmp_path / "registry.sqlite"))
        return PackageStore(opened[-1], Outbox(opened[-1], "registry", InProcessChannel({}, Identity)))

    yield open_store
    for database in opened:
        database.close()


def run_sql(directory, statement, *parameters):
    with closing(sqlite3.connect(directory / "registry.sqlite")) as connection, connection:
        return connection.execute(statement, parameters).fetchall()


def test_selectors_follow_semantic_versions(registry):
    versions = ["2.0.0-rc.10", "2.0.0-rc.2", "1.10.0", "1.9.0"]
    for version in sorted(versions):
        registry.reviewer.publish_workflow(build_archive("ordered", version))
    assert [entry.version for entry in registry.monitor.workflows("ordered")] == versions
    for selector, version in {"": "1.10.0", "@latest": "1.10.0", "@2.0.0-rc.2": "2.0.0-rc.2"}.items():
        assert registry.reviewer.fetch_workflow(f"ordered{selector}").archive == build_archive(
            "ordered", version
        )
    registry.reviewer.publish_workflow(build_archive("early", "1.0.0-rc.1"))
    for selector in ("early", "early@1.0.0", "unknown"):
        with assert_raises_reason("NOT_FOUND"):
            registry.reviewer.fetch_workflow(selector)


def test_version_is_immutable_and_announced_once(registry):
    first = registry.reviewer.publish_workflow(build_archive("fixed"))
    assert registry.reviewer.publish_workflow(build_archive("fixed")) == first
    with assert_raises_reason("ALREADY_EXISTS"):
        registry.reviewer.publish_workflow(build_archive("fixed", prompt="Other."))
    assert registry.reviewer.fetch_workflow("fixed").archive == build_archive("fixed")
    last = registry.reviewer.publish_workflow(build_archive("fixed", "1.0.1"))
    events = takewhile(lambda event: event.workflow != last, registry.monitor.watch(types=["workflow"]))
    assert [(entry.workflow, entry.actor) for entry in events if entry.workflow.name == "fixed"] == [
        (first, "rex")
    ]


def test_publish_requires_unrestricted_reviewer(registry):
    limited = registry.create_client(
        "lim", "reviewer", token=registry.issue_token("lim", "reviewer", workspaces=["a"])
    )
    for client in (registry.agent, limited):
        with assert_raises_reason("PERMISSION_DENIED"):
            client.publish_workflow(build_archive("denied"))
    with assert_raises_reason("INVALID_PACKAGE"):
        registry.reviewer.publish_workflow(build_archive("denied")[:1700])
    assert registry.reviewer.workflows("denied") == []


def test_corrupt_archive_is_rejected_until_republished(registry):
    stored = registry.reviewer.publish_workflow(build_archive("damaged"))
    registry.reviewer.fetch_workflow("damaged")
    other = build_archive("damaged", prompt="Other.")
    damage = "UPDATE workflow_archives SET archive = ? WHERE sha256 = ?"
    tables.run_sql(registry.home, "registry", damage, other, stored.sha256)
    with assert_raises_reason("TAMPERED"):
        registry.reviewer.fetch_workflow("damaged")
    registry.reviewer.publish_workflow(build_archive("damaged"))
    assert registry.reviewer.fetch_workflow("damaged").archive == build_archive("damaged")


async def test_crash_after_staging_lists_and_blocks_nothing(open_replica, tmp_path):
    class CrashingDatabase(SqliteDatabase):
        async def write(self, work):
            await super().write(work)
            raise InterruptedError

    with pytest.raises(InterruptedError):
        await open_replica(CrashingDatabase).put(unpack_archive(build_archive(prompt="Lost.")), "")
    assert len(run_sql(tmp_path, "SELECT 1 FROM workflow_archives")) == 1
    store = open_replica()
    assert await store.list_records() == run_sql(tmp_path, "SELECT 1 FROM outbox") == []

    record = await store.put(unpack_archive(build_archive()), "")
    run_sql(tmp_path, "UPDATE workflow_archives SET staged_at = 0")
    await store.put(unpack_archive(build_archive("later")), "")
    assert await store.read_archive(record) == build_archive()
    stored_digests = {sha256 for (sha256,) in run_sql(tmp_path, "SELECT sha256 FROM workflow_archives")}
    assert stored_digests == {compute_sha256(build_archive()), compute_sha256(build_archive("later"))}


async def test_concurrent_puts_of_one_version_have_one_winner(open_replica, tmp_path):
    barrier = asyncio.Barrier(4)

    class LockstepDatabase(SqliteDatabase):
        async def write(self, work):
            await barrier.wait()
            return await super().write(work)

    stores = [open_replica(LockstepDatabase) for _ in range(barrier.parties)]
    puts = [
        store.put(unpack_archive(build_archive(prompt=f"Try {n}.")), "") for n, store in enumerate(stores)
    ]
    results = await asyncio.gather(*puts, return_exceptions=True)
    assert [entry.reason for entry in results if isinstance(entry, InterlockError)] == ["ALREADY_EXISTS"] * 3
    winners = [entry for entry in results if not isinstance(entry, InterlockError)]
    assert [await store.list_records() for store in stores] == [winners] * 4
    assert len(run_sql(tmp_path, "SELECT 1 FROM outbox")) == 1


async def test_pagination_is_stable_during_publishes(open_replica):
    store = open_replica()
    for name, version in (("b", "1.0.0"), ("a", "1.0.0"), ("a", "2.0.0")):
        await store.put(unpack_archive(build_archive(name, version)), "")
    listing = WorkflowServicer(store, SourceResolver({})).ListWorkflows
    first = await listing(ListWorkflowsRequest(page_size=2), Identity())
    await store.put(unpack_archive(build_archive("a", "3.0.0")), "")
    second = await listing(ListWorkflowsRequest(page_size=2, page_token=first.next_page_token), Identity())
    listed = [f"{entry.name}@{entry.version}" for entry in (*first.packages, *second.packages)]
    assert (listed, second.next_page_token) == (["a@2.0.0", "a@1.0.0", "b@1.0.0"], "")
    with assert_raises_reason("INVALID_REQUEST"):
        await listing(ListWorkflowsRequest(page_token="YQ=="), Identity())
