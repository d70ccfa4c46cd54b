"""Request ids, limits and bad input."""

import asyncio

from interlock import proposals
from interlock.v1 import guarded_action_pb2 as pb
from interlock.v1.guarded_action_pb2_grpc import GuardedActionServiceStub
from interlock.v1.identity_pb2 import ROLE_AGENT, Identity
from interlock.v1.proposal_pb2 import Proposal
from interlock_common.rpc.idempotency import derive_id
from support.checks import assert_raises_reason, get_state
from support.in_process_server import InProcessServer


def create_stub(server, name="rex"):
    return GuardedActionServiceStub(server.get_channel("guarded-action", name, "reviewer"))


async def test_propose_with_same_request_id_executes_once(tmp_path):
    async with InProcessServer(tmp_path, "flow") as server:
        server.write_files({"log": b"x\n"})

        def append_line(client):
            return client.edit("log", "x\n", "x\ny\n", request_id="r")

        actions = [
            *await asyncio.gather(*(append_line(server.agent) for _ in range(8))),
            await append_line(server.agent),
        ]
        assert {(action.id, get_state(action)) for action in actions} == {(actions[0].id, "EXECUTED")}
        assert server.read_files() == {"log": b"x\ny\n"}
        for other in (proposals.write("new", b"1"), proposals.delete("missing")):
            with assert_raises_reason("REQUEST_ID_REUSED"):
                await server.agent.propose(other, request_id="r")
        assert (await append_line(server.create_client("bo", "agent"))).id != actions[0].id


async def test_retried_delete_or_undo_returns_first_action(tmp_path):
    async with InProcessServer(tmp_path, "flow") as server:
        server.write_files({"f": b"1"})
        deleted = await server.agent.delete("f", request_id="d")
        assert await server.agent.delete("f", request_id="d") == deleted
        undo = await server.agent.undo(deleted.id, request_id="u")
        assert await server.agent.undo(deleted.id) == undo
        assert (await server.agent.delete("f", request_id="d"), server.read_files()) == (deleted, {"f": b"1"})
        await server.agent.undo(undo.id)
        assert (await server.agent.undo(deleted.id, request_id="u"), server.read_files()) == (undo, {})


async def test_retried_decision_is_idempotent_and_request_id_reuse_is_refused(tmp_path):
    async with InProcessServer(tmp_path) as server:
        unrelated = await server.agent.write("spare", b"1")
        decisions = {
            "EXECUTED": lambda a, **options: server.reviewer.approve(a.id, a.digest, **options),
            "REJECTED": lambda a, **options: server.reviewer.reject(a.id, **options),
            "CANCELLED": lambda a, **options: server.reviewer.cancel(a.id, **options),
        }
        for final_state, decide in decisions.items():
            action = await server.agent.write(final_state, b"1")
            options = {"request_id": final_state, "expected_revision": action.revision}
            results = await asyncio.gather(*(decide(action, **options) for _ in range(3)))
            await server.restart("guarded-action")
            assert results == [await decide(action, **options)] * 3
            assert get_state(results[0]) == final_state
            with assert_raises_reason("ALREADY_DECIDED"):
                await decide(action)
            with assert_raises_reason("REQUEST_ID_REUSED"):
                await decide(action, request_id=final_state)
            with assert_raises_reason("REQUEST_ID_REUSED"):
                await decide(unrelated, **options)
        assert (await server.agent.get(unrelated.id), server.read_files()) == (unrelated, {"EXECUTED": b"1"})


async def test_retried_revocation_does_not_revoke_later_tokens(tmp_path):
    async with InProcessServer(tmp_path) as server:
        request = pb.RevokeTokensRequest(name="ada", request_id="r")
        first = await create_stub(server).RevokeTokens(request)
        with assert_raises_reason("UNAUTHENTICATED"):
            await server.agent.status()
        await asyncio.sleep(0.01)
        later = server.create_client("ada", "agent")
        assert await create_stub(server).RevokeTokens(request) == first
        assert (await later.status()).pending == 0
        with assert_raises_reason("REQUEST_ID_REUSED"):
            await create_stub(server).RevokeTokens(pb.RevokeTokensRequest(name="bo", request_id="r"))
        await create_stub(server, "another").RevokeTokens(request)
        with assert_raises_reason("UNAUTHENTICATED"):
            await later.status()


async def test_exceeded_limit_is_named_in_error(tmp_path):
    limits = {"request_bytes": "4KiB", "paths": 3, "pending": 2, "output_bytes": 100}
    async with InProcessServer(tmp_path, limits=limits) as server:
        server.write_files({"long": b"x" * 101} | {f"d/{n}": b"" for n in range(4)})
        calls = [server.agent.write(f"f{n}", b"") for n in range(6)]
        results = await asyncio.gather(*calls, return_exceptions=True)
        waiting = [result for result in results if not isinstance(result, Exception)]
        assert len(waiting) == 2
        proposals_by_limit = {
            "request_bytes": proposals.write("big", b"x" * 5000),
            "paths": proposals.delete("d"),
            "pending": proposals.write("more", b""),
            "output_bytes": proposals.read("long"),
        }
        for limit, proposal in proposals_by_limit.items():
            with assert_raises_reason("LIMIT_EXCEEDED") as caught:
                await server.agent.propose(proposal)
            assert caught.value.metadata["limit"] == limit
        assert get_state(await server.agent.read("long", length=100)) == "EXECUTED"
        assert get_state(await server.create_client("bo", "agent").write("more", b"")) == "PENDING"
        await server.agent.cancel(waiting[0].id)
        assert get_state(await server.agent.write("more", b"")) == "PENDING"


async def test_refused_proposal_returns_reason_and_publishes_event(tmp_path):
    taken, unknown_workspace, invalid_session = (proposals.write("f", b"") for _ in range(3))
    unknown_workspace.workspace, invalid_session.session = "plum-otter", "plum-otter\n"
    cases = [
        ("UNKNOWN_KIND", Proposal(), ""),
        ("UNKNOWN_KIND", Proposal(family="plum-otter", kind="run"), ""),
        ("UNKNOWN_KIND", Proposal(family="file", kind="plum-otter"), ""),
        ("UNKNOWN_WORKSPACE", unknown_workspace, ""),
        ("INVALID_REQUEST", invalid_session, ""),
        ("INVALID_REQUEST", Proposal(family="file", kind="write"), ""),
        ("INVALID_REQUEST", Proposal(family="file", kind="read", files=taken.files), ""),
        ("INVALID_REQUEST", proposals.other("mission", "start", {"n": float("nan")}), ""),
        ("INVALID_REQUEST", taken, "r" * 201),
        ("REQUEST_ID_REUSED", proposals.write("g", b""), "taken"),
        ("NOT_FOUND", proposals.delete("plum-otter"), ""),
    ]
    async with InProcessServer(tmp_path) as server:
        await server.agent.propose(taken, request_id="taken")
        for reason, proposal, request_id in cases:
            with assert_raises_reason(reason):
                await server.agent.propose(proposal, request_id=request_id)
        events = [event for event in await server.list_events() if event.HasField("refusal")]
        assert [event.refusal.reason for event in events] == [case[0] for case in cases]
        assert "plum-otter" not in str(events)


async def test_malformed_ids_and_extreme_numbers_are_handled(tmp_path):
    async with InProcessServer(tmp_path, "flow") as server:
        action, actions = await server.agent.write("f", b"1"), create_stub(server)
        for id in ("", "abc", "%", "\0", "é" * 9, action.id + "0", "f" * 5000):
            for call in (
                server.reviewer.get,
                server.reviewer.detail,
                server.reviewer.reject,
                server.reviewer.output,
            ):
                with assert_raises_reason("NOT_FOUND"):
                    await call(id)
        for seconds in (-(2**63), 0, 2**63 - 1):
            assert (
                await actions.Wait(pb.WaitRequest(id=action.id, timeout={"seconds": seconds}))
            ).action == action
            page = await actions.ListActions(pb.ListActionsRequest(filter={"since": {"seconds": seconds}}))
            assert len(page.actions) == (seconds <= 0)
        assert [
            r async for r in actions.ReadOutput(pb.ReadOutputRequest(id=action.id, offset=2**64 - 1))
        ] == []
        for request in (
            {"page_token": "!"},
            {"filter": {"states": [1] * 300_000}},
            {"filter": {"workspaces": ["w"] * 2000}},
        ):
            with assert_raises_reason("INVALID_REQUEST"):
                await actions.ListActions(pb.ListActionsRequest(**request))


async def test_ambiguous_id_prefix_is_refused(tmp_path):
    by_prefix, ada = {}, Identity(name="ada", role=ROLE_AGENT)
    second = next(r for r in map(str, range(9999)) if by_prefix.setdefault(derive_id(ada, r)[:4], r) != r)
    prefix = derive_id(ada, second)[:4]
    async with InProcessServer(tmp_path) as server:
        for request_id in (by_prefix[prefix], second):
            await server.agent.write("f", b"", request_id=request_id)
        with assert_raises_reason("AMBIGUOUS_ID"):
            await server.reviewer.reject(prefix)
