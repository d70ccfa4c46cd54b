"""Once and Truthful: for any executor behaviour, a run starts at most once and records its actual outcome."""

import asyncio

import pytest

from interlock import InterlockError, proposals
from interlock.errors import Reason, RequestError
from interlock.v1 import executor_pb2 as pb
from interlock_guarded_action.handlers import review
from support.checks import assert_raises_reason, get_state
from support.in_process_server import JOB, SUCCEEDED, InProcessServer, run_until_stopped

PRIVATE = "password=hunter2 in /home/ada/notes"


def make_raising_script(error):
    async def run_script(_run):
        raise error

    return run_script


def make_returning_script(result):
    async def run_script(_run):
        return result

    return run_script


def serialize_messages(messages):
    return b"".join(message.SerializeToString() for message in messages)


async def test_run_records_identities_times_and_output(tmp_path):
    async def run_script(run):
        run.write(b"hello")
        return pb.Result(outcome=pb.OUTCOME_SUCCEEDED, summary="Said hello.", exit_code=0)

    async with InProcessServer(tmp_path) as server:
        executor = await server.start_executor(run_script)
        action = await server.approve_action(await server.agent.propose(JOB))
        run = action.run
        assert (action.requester, action.verdict.reviewer, action.executor_version) == ("ada", "rex", "1")
        assert (executor.started, run.summary, action.HasField("exit_code")) == (
            [run.id],
            "Said hello.",
            True,
        )
        times = [
            t.ToNanoseconds() for t in (action.created_at, run.queued_at, run.started_at, run.completed_at)
        ]
        assert times == sorted(times)
        assert await server.agent.output(action.id) == b"hello"
        states = [
            get_state(event.action) for event in await server.list_events() if event.action_id == action.id
        ]
        assert states == ["PENDING", "APPROVED", "EXECUTING", "EXECUTED"]


@pytest.mark.parametrize(
    ("script", "expected_state", "reason"),
    [
        (make_raising_script(RuntimeError(PRIVATE)), "FAILED", "EXECUTOR_FAILED"),
        (make_raising_script(RequestError(Reason.NOT_FOUND, PRIVATE)), "FAILED", "NOT_FOUND"),
        (make_raising_script(InterlockError("OWN_REASON", PRIVATE)), "FAILED", "EXECUTOR_FAILED"),
        (make_raising_script(asyncio.CancelledError()), "INTERRUPTED", "CUT_OFF"),
        (make_returning_script(None), "FAILED", "EXECUTOR_FAILED"),
        (
            make_returning_script(pb.Result(reason=9999, started_at={"seconds": 2**62})),
            "FAILED",
            "EXECUTOR_FAILED",
        ),
        (
            make_returning_script(pb.Result(outcome=pb.OUTCOME_SUCCEEDED, summary=PRIVATE + " x" * 9000)),
            "EXECUTED",
            "",
        ),
    ],
)
async def test_any_outcome_is_final_bounded_and_redacted(tmp_path, caplog, script, expected_state, reason):
    async with InProcessServer(tmp_path, "record") as server:
        executor = await server.start_executor(script, paths=["/home/ada/notes"])
        action = await server.agent.propose(JOB, title=PRIVATE)
        assert (get_state(action), action.reason, len(executor.started)) == (expected_state, reason, 1)
        assert action.run.started_at.ToDatetime() <= action.run.completed_at.ToDatetime()
        assert action.ByteSize() < 3000
        visible_bytes = serialize_messages([action, *await server.list_events()]) + caplog.text.encode()
        assert [word for word in (b"hunter2", b"/home/ada", b"plum-otter") if word in visible_bytes] == []


async def test_run_past_deadline_times_out(tmp_path):
    async with InProcessServer(tmp_path, "record") as server:
        await server.start_executor(run_until_stopped, timeout=0.1)
        action = await server.agent.propose(JOB)
        assert (get_state(action), action.reason, action.cancelled_by) == ("FAILED", "TIMED_OUT", "")


async def test_cancel_stops_run_and_records_caller(tmp_path):
    async with InProcessServer(tmp_path, "record") as server:
        executor = await server.start_executor(run_until_stopped)
        action = await server.agent.propose(JOB, detach=True)
        await executor.wait_until_started()
        with assert_raises_reason("PERMISSION_DENIED"):
            await server.create_client("bo", "agent").cancel(action.id)
        with assert_raises_reason("PERMISSION_DENIED"):
            await server.agent.cancel(action.id, force=True)
        cancelled = await server.reviewer.cancel(action.id, request_id="c")
        assert (get_state(cancelled), cancelled.cancelled_by) == ("CANCELLED", "rex")
        assert await server.reviewer.cancel(action.id, request_id="c") == cancelled


async def test_run_survives_disconnect_and_restart_with_complete_output(tmp_path):
    resumed = asyncio.Event()

    async def run_script(run):
        run.write(b"one ")
        await resumed.wait()
        run.write(b"two")
        return SUCCEEDED

    async with InProcessServer(tmp_path, "record") as server:
        executor = await server.start_executor(run_script)
        action = await server.agent.propose(JOB, detach=True)
        output = server.agent.stream_output(action.id)
        assert (await anext(output)).data == b"one "
        await output.aclose()
        await executor.stop_serving()
        resumed.set()
        await server.restart("guarded-action")
        assert get_state(await server.agent.wait(action.id, timeout=0.3)) == "EXECUTING"
        await executor.start_serving()
        assert get_state(await server.agent.wait(action.id)) == "EXECUTED"
        assert (len(executor.started), await server.agent.output(action.id)) == (1, b"one two")


async def approve_with_unavailable_executor(server, executor):
    """Approves an action whose executor passes its probe, but stops before the run reaches it."""
    action = await server.agent.propose(JOB)
    executor.reject_runs()
    action = await server.approve_action(action, "EXECUTING", detach=True)
    await executor.stop_serving()
    return action


async def test_cancel_while_executor_unavailable_prevents_start(tmp_path):
    async with InProcessServer(tmp_path) as server:
        executor = await server.start_executor()
        action = await approve_with_unavailable_executor(server, executor)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(server.reviewer.cancel(action.id), 0.3)
        await server.restart("guarded-action")
        await executor.start_serving()
        action = await server.agent.wait(action.id)
        assert (get_state(action), action.cancelled_by, executor.started) == ("CANCELLED", "rex", [])


async def test_cancel_before_execute_writes_no_file(tmp_path):
    async with InProcessServer(tmp_path) as server:
        uncancelled, cancelled = (
            await server.agent.write("kept", b"1"),
            await server.agent.write("withdrawn", b"1"),
        )
        servicers = server.contexts["file-mutation"].servicers
        executor = servicers.pop("interlock.v1.ExecutorService")
        for action in (uncancelled, cancelled):
            await server.approve_action(action, "EXECUTING", detach=True)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(server.agent.cancel(cancelled.id), 0.3)
        servicers["interlock.v1.ExecutorService"] = executor
        states = [get_state(await server.agent.wait(action.id)) for action in (uncancelled, cancelled)]
        assert (states, server.read_files()) == (["EXECUTED", "CANCELLED"], {"kept": b"1"})


async def test_timeout_while_executor_unavailable_prevents_start(tmp_path):
    async with InProcessServer(tmp_path) as server:
        executor = await server.start_executor(timeout=0.05)
        action = await approve_with_unavailable_executor(server, executor)
        await asyncio.sleep(0.1)
        await executor.start_serving()
        action = await server.agent.wait(action.id)
        assert (get_state(action), action.reason, executor.started) == ("FAILED", "TIMED_OUT", [])


async def test_other_executor_version_does_not_run_plan(tmp_path):
    async with InProcessServer(tmp_path) as server:
        executor = await server.start_executor()
        waiting = await server.agent.propose(JOB)
        dispatched = await approve_with_unavailable_executor(server, executor)
        executor.version = "2"
        await executor.start_serving()
        dispatched = await server.agent.wait(dispatched.id)
        assert (get_state(dispatched), dispatched.reason) == ("FAILED", "EXECUTOR_NOT_READY")
        await server.approve_action(waiting, "APPROVED_NOT_EXECUTING")
        assert executor.started == []


async def test_forced_cancel_interrupts_run_of_unavailable_executor(tmp_path, monkeypatch):
    monkeypatch.setattr(review, "_FORCE_TIMEOUT_SECONDS", 0.1)
    async with InProcessServer(tmp_path) as server:
        executor = await server.start_executor()
        action = await approve_with_unavailable_executor(server, executor)
        waiter = asyncio.create_task(server.agent.wait(action.id))
        action = await server.reviewer.cancel(action.id, force=True)
        assert (get_state(action), action.reason, action.cancelled_by) == ("INTERRUPTED", "CUT_OFF", "rex")
        assert await waiter == action
        await executor.start_serving()
        await server.restart("guarded-action")
        await server.approve_action(await server.agent.propose(JOB))
        assert action.run.id not in executor.started


async def test_always_stale_plan_fails_after_max_attempts(tmp_path):
    async with InProcessServer(tmp_path, "record") as server:
        executor = await server.start_executor(make_returning_script(pb.Result(outcome=pb.OUTCOME_STALE)))
        action = await server.agent.propose(JOB)
        assert (get_state(action), action.reason) == ("FAILED", "FILE_CHANGED")
        assert len(set(executor.started)) == action.run.attempt > 1


async def test_action_without_ready_executor_never_runs_and_has_guidance(tmp_path):
    async with InProcessServer(tmp_path) as server:
        for entry in await server.agent.entries():
            if not entry.version:
                action = await server.agent.propose(
                    proposals.other(entry.family, entry.kind.name, {"n": "plum"})
                )
                assert "plum" in (await server.reviewer.detail(action.id)).preview.text
                action = await server.approve_action(action, "APPROVED_NOT_EXECUTING")
                assert (action.reason, action.HasField("run")) == ("EXECUTOR_NOT_READY", False)
                assert entry.guidance in action.guidance
        early = await server.agent.propose(JOB)
        executor = await server.start_executor()
        await server.approve_action(early, "APPROVED_NOT_EXECUTING")
        await server.restart("guarded-action")
        assert (executor.started, [action async for action in server.agent.actions(with_run=True)]) == (
            [],
            [],
        )


async def test_long_output_keeps_head_and_tail(tmp_path):
    full_output = b"".join(b"%07d\n" % n for n in range(250_000))

    async def run_script(run):
        run.write(full_output)
        return SUCCEEDED

    async with InProcessServer(tmp_path, "record", limits={"output_bytes": "512KiB"}) as server:
        await server.start_executor(run_script)
        action = await server.agent.propose(JOB)
        chunks = [chunk async for chunk in server.agent.stream_output(action.id)]
        assert all(full_output.startswith(chunk.data, chunk.offset) for chunk in chunks)
        stored_output = b"".join(chunk.data for chunk in chunks)
        assert (stored_output[: 2**18], stored_output[-(2**18) :]) == (
            full_output[: 2**18],
            full_output[-(2**18) :],
        )
        assert len(stored_output) <= 2**20
