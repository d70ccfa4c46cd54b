"""Atomicity: a change is applied completely or not at all, whenever the process is killed."""

import multiprocessing
import shutil
import signal
import sys
from concurrent.futures import ProcessPoolExecutor

import pytest

from interlock import proposals as p
from interlock.v1.executor_pb2 import OUTCOME_INTERRUPTED
from support import crash_points, faults
from support.checks import assert_raises_reason, get_state
from support.file_executor_harness import read_tree_with_attributes
from support.mixed_change import MIXED, ChangeScenario, write_initial_tree
from support.subprocess_server import INTERLOCK, SubprocessServer

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def run_in_subprocess():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield lambda *call: pool.submit(*call).result()


@pytest.mark.parametrize("undo", [False, True], ids=["apply", "undo"])
def test_change_killed_at_any_step_is_atomic(run_in_subprocess, memory_directory, undo):
    outcomes = run_in_subprocess(crash_points.kill_at_every_step, memory_directory, undo)
    assert outcomes["OUTCOME_FAILED"] > 40
    assert outcomes["OUTCOME_SUCCEEDED"] > 1


def test_recovery_killed_at_any_step_is_atomic(run_in_subprocess, memory_directory):
    outcomes = run_in_subprocess(crash_points.kill_at_every_recovery_step, memory_directory)
    assert outcomes["OUTCOME_FAILED"] > 40
    assert outcomes["OUTCOME_SUCCEEDED"] > 1


def test_recovery_after_external_save_keeps_save(run_in_subprocess, memory_directory):
    assert run_in_subprocess(crash_points.kill_and_save_before_restart, memory_directory) > 10


def crash_at_call(scenario, call):
    def raise_crash(name, *_, **keywords):
        if name == call and keywords:
            raise faults.SimulatedCrash

    scenario.reset_workspace()
    with (
        scenario.harness as harness,
        faults.intercept_calls(raise_crash),
        pytest.raises(faults.SimulatedCrash),
    ):
        harness.execute(scenario.request)


def test_recovery_with_removed_directory_restores_other_paths(memory_directory):
    change = p.together(p.edit("edited", "a", "A"), p.delete("tree/one"), p.delete("was_directory"))
    scenario = ChangeScenario(memory_directory, change)
    crash_at_call(scenario, "rmdir")
    (scenario.harness.root / "tree/inner").chmod(0o755)
    shutil.rmtree(scenario.harness.root / "tree")
    with scenario.harness as harness:
        (result,) = harness.run_recovery()
    assert (result.outcome, [touched.path for touched in result.facts.paths]) == (
        OUTCOME_INTERRUPTED,
        ["tree/one"],
    )
    assert scenario.read_workspace() == {
        name: node for name, node in scenario.before.items() if not name.startswith("tree")
    }


def test_rollback_of_move_preserves_inode(memory_directory):
    scenario = ChangeScenario(memory_directory, p.together(p.move("shrinks", "z"), p.delete("empty")))
    crash_at_call(scenario, "rmdir")
    assert not (scenario.harness.root / "shrinks").exists()
    with scenario.harness as harness:
        scenario.assert_atomic(*harness.run_recovery(), where="the restart")
    assert (harness.root / "shrinks").samefile(harness.root / "shrinks.twin")


@pytest.mark.parametrize(
    ("call", "call_number", "has_external_save", "expected_state"),
    [("rename", 4, False, "FAILED"), ("unlink", 8, False, "EXECUTED"), ("rmdir", 2, True, "INTERRUPTED")],
)
def test_restart_after_server_kill_records_state_of_files(
    tmp_path, call, call_number, has_external_save, expected_state
):
    scenario = ChangeScenario(tmp_path / "model")
    with SubprocessServer(
        tmp_path, command=(sys.executable, "-P", faults.__file__, call, str(call_number))
    ) as server:
        write_initial_tree(server.root)
        action = server.agent.propose(MIXED)
        with assert_raises_reason("UNAVAILABLE"):
            server.create_client("rex", "reviewer", patience=0).approve(action.id, action.digest)
        assert server.processes["all"].wait(30) == -signal.SIGKILL
        if has_external_save:
            server.write_files({"edited": b"mine\n"})
        server.command = (INTERLOCK,)
        server.restart()
        action = server.create_client("rex", "reviewer").wait(action.id, 30)
        assert get_state(action) == expected_state
        if has_external_save:
            assert [touched.path for touched in action.paths] == ["edited"]
            assert server.read_files()["edited"] == b"mine\n"
            with assert_raises_reason("UNDO_CONFLICT"):
                server.create_client("rex", "reviewer").undo(action.id)
            server.write_files({"edited": scenario.before["edited"][1]})
        if expected_state == "EXECUTED":
            assert read_tree_with_attributes(server.root) == scenario.after
            assert get_state(server.create_client("rex", "reviewer").undo(action.id)) == "EXECUTED"
        assert read_tree_with_attributes(server.root) == scenario.before
