"""A freeze holds every agent until the thaw."""

from interlock import proposals
from support.checks import assert_raises_reason, get_state
from support.in_process_server import JOB, InProcessServer


async def test_freeze_survives_restart_and_thaw_runs_only_allowed_actions(tmp_path):
    async with InProcessServer(tmp_path, "flow") as server:
        server.write_files({"f": b"a\nb\n"})
        with assert_raises_reason("PERMISSION_DENIED"):
            await server.agent.freeze()
        freeze = await server.reviewer.freeze()
        assert await server.create_client("other", "reviewer").freeze() == freeze
        first = await server.agent.edit("f", "a", "A")
        await server.restart("guarded-action")
        second, read = await server.agent.edit("f", "b", "B"), await server.agent.read("f")
        flagged, rejected = await server.agent.write(".env", b"1"), await server.agent.write("no", b"1")
        assert {get_state(action) for action in (first, second, read, flagged)} == {"PENDING"}
        assert ((await server.agent.status()).freeze, server.read_files()) == (freeze, {"f": b"a\nb\n"})
        await server.reviewer.reject(rejected.id)
        await server.approve_action(await server.agent.write("approved", b"1"))
        await server.reviewer.write("own", b"1")

        await server.reviewer.thaw()
        for action in (first, second, read):
            await server.wait_for_state(action, "EXECUTED")
        assert get_state(await server.agent.get(flagged.id)) == "PENDING"
        assert server.read_files() == {"f": b"A\nB\n", "approved": b"1", "own": b"1"}
        frozen_values = [
            event.freeze.frozen for event in await server.list_events() if event.HasField("freeze")
        ]
        assert frozen_values == [True, False]


async def test_thaw_finalizes_actions_that_cannot_run(tmp_path):
    async with InProcessServer(tmp_path, "record") as server:
        executor = await server.start_executor()
        await server.reviewer.freeze()
        no_executor = await server.agent.propose(proposals.other("mission", "start", {}))
        old_version, stale = await server.agent.propose(JOB), await server.agent.write("f", b"1")
        server.write_files({"f": b"mine"})
        await executor.stop_serving()
        executor.version = "2"
        await executor.start_serving()
        await server.reviewer.thaw()
        states = [get_state(await server.agent.get(a.id)) for a in (no_executor, old_version, stale)]
        assert states == ["APPROVED_NOT_EXECUTING", "APPROVED_NOT_EXECUTING", "FAILED"]
        assert (executor.started, server.read_files()) == ([], {"f": b"mine"})


async def test_thaw_skips_actions_of_revoked_agent(tmp_path):
    async with InProcessServer(tmp_path, "flow") as server:
        await server.reviewer.freeze()
        revoked_action = await server.create_client("bo", "agent").write("a", b"1")
        other = await server.agent.write("b", b"1")
        await server.reviewer.revoke_tokens("bo")
        await server.reviewer.thaw()
        await server.wait_for_state(other, "EXECUTED")
        assert (get_state(await server.reviewer.get(revoked_action.id)), server.read_files()) == (
            "PENDING",
            {"b": b"1"},
        )


async def test_thaw_runs_blocked_action_after_intent_is_released(tmp_path):
    async with InProcessServer(tmp_path, "flow") as server:
        await server.reviewer.freeze()
        action = await server.agent.write("f", b"1")
        intent = await server.reviewer.claim("f")
        await server.reviewer.thaw()
        assert get_state(await server.agent.get(action.id)) == "PENDING"
        await server.reviewer.release(intent.id)
        await server.wait_for_state(action, "EXECUTED")
