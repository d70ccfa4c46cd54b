"""A delivery lock blocks every other agent's changes to a workspace."""

import asyncio

import pytest

from interlock import InterlockError, proposals
from interlock.v1.delegation_pb2 import ToolCall
from interlock.v1.file_mutation_pb2 import FreeSlotRequest, TakeSlotRequest
from interlock.v1.file_mutation_pb2_grpc import FileMutationServiceStub
from interlock.v1.git_pb2 import Git
from interlock.v1.guarded_action_pb2 import StartActionRequest
from interlock.v1.guarded_action_pb2_grpc import GuardedActionServiceStub
from interlock.v1.proposal_pb2 import Proposal
from support.checks import assert_raises_reason, get_state
from support.in_process_server import InProcessServer

COMMIT = Proposal(family="git", kind="commit", git=Git(commit={"message": "m", "paths": ["a"]}))
CHANGES = [
    proposals.edit("a", "1", "2"),
    proposals.run("echo 2 > a"),
    proposals.run("sleep 60", background=True),
    COMMIT,
]


def make_delegated(proposal):
    copy = Proposal(delegated=True)
    copy.MergeFrom(proposal)
    return copy


class DeliveryLockServer(InProcessServer):
    """A server that also runs commands, with a repository that contains the file `a`."""

    async def __aenter__(self):
        await super().__aenter__()
        await self.start("executors")
        self.write_files({"a": b"1\n"})
        await (await asyncio.create_subprocess_exec("git", "init", "-q", self.root)).wait()
        self.file_mutation_stub = FileMutationServiceStub(
            self.get_channel("file-mutation", "delivery", "service")
        )
        return self

    async def acquire_lock(self, delivery_id="d1d1d1d1", workspace="project"):
        request = TakeSlotRequest(
            workspace=workspace, delivery_id=delivery_id, holder=f"delivery-{delivery_id}"
        )
        return (await self.file_mutation_stub.TakeSlot(request)).intent

    async def release_lock(self, delivery_id="d1d1d1d1"):
        await self.file_mutation_stub.FreeSlot(FreeSlotRequest(delivery_id=delivery_id))

    async def add_nested_workspace(self):
        """Adds the workspace `inner`, and returns an agent there."""
        self.write_files({"inner/b": b"1\n"})
        await self.reviewer.add_workspace(self.root / "inner")
        return self.create_client("bob", "agent", workspace=self.root / "inner")


async def test_lock_allows_other_agents_only_reads(tmp_path):
    async with DeliveryLockServer(tmp_path, "record") as server:
        await server.acquire_lock()
        for proposal in [*CHANGES, *map(make_delegated, CHANGES[:2])]:
            with assert_raises_reason("INTENT_CONFLICT") as caught:
                await server.agent.propose(proposal)
            assert caught.value.metadata["delivery"] == "d1d1d1d1"
        with assert_raises_reason("INTENT_CONFLICT"):
            await server.agent.claim("b")
        status = Proposal(family="git", kind="status", git=Git(status={}))
        for proposal in (proposals.read("a"), proposals.run("cat a"), status):
            assert get_state(await server.agent.propose(proposal)) == "EXECUTED"
        assert server.read_files() == {"a": b"1\n"}


async def test_lock_allows_holder_sessions_and_reviewers(tmp_path):
    async with DeliveryLockServer(tmp_path, "record") as server:
        await server.acquire_lock()
        sessions = [
            server.create_client("delivery-d1d1d1d1", "agent", session=name) for name in ("fix.1", "fix.2")
        ]
        for number, client in enumerate([*sessions, server.reviewer]):
            assert get_state(await client.write(f"w{number}", b"")) == "EXECUTED"
            command_action = await client.run(f"touch r{number}")
            assert get_state(command_action) == "EXECUTED"
            assert client is server.reviewer or not command_action.flags


async def test_lock_fails_earlier_pending_and_approved_actions(tmp_path):
    async with DeliveryLockServer(tmp_path) as server:
        pending = [await server.agent.propose(proposal) for proposal in CHANGES]
        approved = [
            await server.approve_action(await server.agent.propose(make_delegated(change)), "APPROVED")
            for change in CHANGES[:2]
        ]
        await server.acquire_lock()
        for action in pending:
            await server.reviewer.approve(action.id, action.digest)
        actions = GuardedActionServiceStub(server.get_channel("guarded-action", "ada", "agent"))
        for action in approved:
            await actions.StartAction(StartActionRequest(id=action.id, call=ToolCall(id=action.id)))
        for action in pending + approved:
            assert (await server.wait_for_state(action, "FAILED")).reason == "INTENT_CONFLICT"
        assert server.read_files() == {"a": b"1\n"}


async def test_lock_is_released_only_by_its_delivery(tmp_path):
    async with DeliveryLockServer(tmp_path, "record") as server:
        lock, holder = await server.acquire_lock(), server.create_client("delivery-d1d1d1d1", "agent")
        for attempt in (
            lambda: server.reviewer.release(lock.id),
            lambda: server.reviewer.claim("a", override=True),
            lambda: server.reviewer.remove_workspace("project"),
            lambda: holder.release(lock.id),
            lambda: holder.renew(lock.id, 0.001),
        ):
            with assert_raises_reason("INTENT_CONFLICT"):
                await attempt()
        assert await holder.close_session() == []
        await server.restart("file-mutation")
        assert await server.acquire_lock() == lock
        await server.release_lock("another")
        assert await server.agent.intents() == [lock]
        assert not lock.HasField("expires_at")

        await holder.claim("a")
        await server.release_lock()
        await server.release_lock()
        await server.restart("file-mutation")
        assert await server.agent.intents() == []
        assert get_state(await server.agent.run("echo 2 > a")) == "EXECUTED"


async def test_acquire_concurrent_calls_grant_one_lock(tmp_path):
    async with DeliveryLockServer(tmp_path) as server:
        results = await asyncio.gather(
            *(server.acquire_lock(f"d{n}") for n in range(5)), return_exceptions=True
        )
        assert [result.reason for result in results if isinstance(result, InterlockError)] == [
            "INTENT_CONFLICT"
        ] * 4
        assert len(await server.agent.intents()) == 1


@pytest.mark.parametrize("background", [False, True])
async def test_acquire_with_other_agents_intent_or_run_conflicts(tmp_path, background):
    async with DeliveryLockServer(tmp_path, "record") as server:
        await server.add_nested_workspace()
        await server.agent.claim("a")
        with assert_raises_reason("INTENT_CONFLICT"):
            await server.acquire_lock()
        await server.agent.close_session()

        command = proposals.run("touch b; sleep 60", background=background)
        running = await server.agent.propose(command, detach=True)
        await server.reviewer.propose(command, detach=True)
        for workspace in ("project", "inner"):
            with assert_raises_reason("INTENT_CONFLICT") as caught:
                await server.acquire_lock(workspace=workspace)
            assert caught.value.metadata["action"] == running.id
        assert await server.agent.intents() == []
        await server.agent.cancel(running.id)
        assert (await server.acquire_lock()).paths == ["."]


async def test_lock_on_nested_workspace_blocks_actions_that_reach_it(tmp_path):
    async with DeliveryLockServer(tmp_path, "record") as server:
        await server.add_nested_workspace()
        (tmp_path / "beside").mkdir()
        await server.reviewer.add_workspace(tmp_path / "beside")
        sibling_agent = server.create_client("cy", "agent", workspace="beside")
        await server.acquire_lock(workspace="inner")
        outside = Proposal(family="file", kind="write", outside={"paths": [str(server.root / "inner/b")]})
        for attempt in (
            lambda: server.agent.run("echo 2 > inner/b"),
            lambda: sibling_agent.propose(make_delegated(outside)),
            lambda: server.acquire_lock("d2"),
        ):
            with assert_raises_reason("INTENT_CONFLICT"):
                await attempt()
        assert get_state(await server.agent.edit("a", "1", "2")) == "EXECUTED"
        assert get_state(await sibling_agent.run("touch c")) == "EXECUTED"


async def test_lock_allows_existing_nested_workspace_and_rejects_new_one(tmp_path):
    async with DeliveryLockServer(tmp_path, "record") as server:
        inner = await server.add_nested_workspace()
        await server.acquire_lock()
        assert get_state(await inner.run("echo 2 > b")) == "EXECUTED"
        with assert_raises_reason("INTENT_CONFLICT"):
            await server.acquire_lock("d2", "inner")
        (server.root / "new").mkdir()
        with assert_raises_reason("INTENT_CONFLICT"):
            await server.reviewer.add_workspace(server.root / "new")
        for directory in (server.root, server.root / "inner"):  # As `interlock serve DIR` does at each start.
            assert (await server.reviewer.add_workspace(directory)).name == directory.name
