"""The guarantees that OutsideExecutor provides to its functions."""

import signal

import pytest

from interlock import proposals
from interlock.rpc.connection import AsyncConnection, RemoteChannel
from interlock.v1 import executor_pb2 as pb
from interlock.v1.executor_pb2_grpc import ExecutorServiceStub
from interlock.v1.registry_pb2 import RegisterRequest
from support.checks import assert_raises_reason, get_state, wait_until
from support.tables import run_sql

PRIVATE = "plum-otter"


@pytest.fixture(autouse=True)
def _worker(executors):
    if "worker" not in executors.processes:
        executors.start("worker")


def make_proposal(kind, **data):
    return proposals.other("worker", kind, data)


def start_action(shared_server, kind, **data):
    action = shared_server.agent.propose(make_proposal(kind, **data), detach=True)
    wait_until((shared_server.root / action.id).exists)
    return action


async def call_executor(shared_server, method, request, secret=None):
    """Calls the executor as guarded-action does, by the route that it registered."""
    ((saved,),) = run_sql(
        shared_server.home, "registry", "SELECT registration FROM registrations WHERE family = 'worker'"
    )
    route = RegisterRequest.FromString(saved).route
    connection = AsyncConnection(lambda: route.address)
    stub = ExecutorServiceStub(
        RemoteChannel(connection, lambda: route.secret if secret is None else secret).stub_channel
    )
    try:
        call = getattr(stub, method)(request)
        return [response async for response in call] if method == "Execute" else await call
    finally:
        await connection.close()


def test_function_receives_integers_and_output_is_ordered(shared_server):
    action = shared_server.agent.propose(make_proposal("echo", n=3, parts=[1.5, True]))
    assert (get_state(action), list(action.flags), action.undoable) == ("EXECUTED", [], False)
    assert shared_server.agent.output(action.id) == b"got {'n': 3, 'parts': [1.5, True]}"


def test_input_is_validated_against_unredacted_schema(shared_server):
    assert "/dev/null" not in str(shared_server.monitor.entries("worker"))
    assert get_state(shared_server.agent.propose(make_proposal("echo", path="/dev/null"))) == "EXECUTED"
    with assert_raises_reason("INVALID_REQUEST"):
        shared_server.agent.propose(make_proposal("echo", path="[path]"))


@pytest.mark.parametrize("secret", ["", "guess"])
async def test_call_with_wrong_secret_is_unauthenticated(shared_server, secret):
    with assert_raises_reason("UNAUTHENTICATED"):
        await call_executor(shared_server, "Probe", pb.ProbeRequest(family="worker"), secret)


async def test_execute_requires_digest_and_retry_returns_recorded_result(shared_server, executors):
    job = pb.Job(
        action_id="direct",
        proposal=make_proposal("echo"),
        place={"workspace": {"root": str(shared_server.root)}},
    )
    digest = (await call_executor(shared_server, "Plan", pb.PlanRequest(job=job))).plan.digest
    for run_id, fields, outcome in [
        ("direct.1", {"digest": "another"}, pb.OUTCOME_STALE),
        ("direct.1", {"digest": digest}, pb.OUTCOME_STALE),
        ("direct.2", {"digest": digest, "stop_reason": "CANCELLED"}, pb.OUTCOME_STALE),
        ("direct.3", {"digest": digest, "offline": True}, pb.OUTCOME_FAILED),
    ]:
        (end,) = await call_executor(
            shared_server, "Execute", pb.ExecuteRequest(run_id=run_id, job=job, **fields)
        )
        assert (end.result.outcome, (shared_server.root / "direct").exists()) == (outcome, False)
    for _ in range(2):
        request = pb.ExecuteRequest(run_id="direct.4", job=job, digest=digest)
        *chunks, end = await call_executor(shared_server, "Execute", request)
        assert end.result.outcome == pb.OUTCOME_SUCCEEDED
        assert b"".join(chunk.output.data for chunk in chunks) == b"got {}"
        assert (shared_server.root / "direct").read_text() == "started\n"
        executors.start("worker")


def test_exception_text_is_absent_from_responses_and_logs(shared_server, executors):
    actions = [
        shared_server.agent.propose(make_proposal("crash", how=how, text=PRIVATE))
        for how in ("value", "exit", "stop", "disk")
    ]
    assert {(get_state(action), action.reason) for action in actions} == {("FAILED", "EXECUTOR_FAILED")}
    with assert_raises_reason("EXECUTOR_FAILED") as caught:
        shared_server.agent.propose(make_proposal("unplannable", deliberate=False, text=PRIVATE))
    (shared_server.home / "broken").write_text(PRIVATE)
    entries = shared_server.reviewer.probe("worker")
    (shared_server.home / "broken").unlink()
    assert entries[0].unmet_requirements
    log = executors.kill("worker")
    assert "chores.py" in log
    assert PRIVATE not in str([actions, caught.value, entries, log, shared_server.log.read_text()])


def test_preview_raising_failed_rejects_proposal(shared_server):
    with assert_raises_reason("INVALID_REQUEST") as caught:
        shared_server.agent.propose(make_proposal("unplannable", deliberate=True, text="No such queue."))
    assert caught.value.message == "No such queue."


@pytest.mark.parametrize(
    ("kind", "then", "expected"),
    [
        ("sleep", "", "INTERRUPTED"),
        ("block", "give up", "CANCELLED"),
        ("block", "finish", "EXECUTED"),
        ("block", "hang", "INTERRUPTED"),
    ],
)
def test_cancel_state_depends_on_function_outcome(shared_server, kind, then, expected):
    action = shared_server.agent.cancel(start_action(shared_server, kind, then=then).id)
    assert (get_state(action), action.reason) == (expected, "" if expected == "EXECUTED" else "CANCELLED")


def test_run_exceeding_timeout_is_interrupted(shared_server):
    def try_start_action():  # On a busy machine, the timeout may expire before the function starts.
        action = shared_server.agent.propose(make_proposal("overdue"))
        return (shared_server.root / action.id).exists() and action

    action = wait_until(try_start_action)
    assert (get_state(action), action.reason) == ("INTERRUPTED", "TIMED_OUT")


def test_second_process_on_same_run_store_exits_in_use(executors):
    second = executors.spawn_process("worker")
    assert "IN_USE" in second.communicate(timeout=30)[1]
    wait_until(lambda: executors.is_ready("worker"))


def test_sigterm_finishes_short_runs_and_interrupts_others(shared_server, executors):
    hung, short = (
        start_action(shared_server, "block", then="hang"),
        start_action(shared_server, "sleep", seconds=0.7),
    )
    process = executors.processes["worker"]
    process.send_signal(signal.SIGTERM)
    assert process.wait(30) == 0
    assert not executors.is_ready("worker")
    assert [get_state(shared_server.agent.wait(action.id, 15)) for action in (short, hung)] == [
        "EXECUTED",
        "INTERRUPTED",
    ]
    executors.kill("worker")
