"""Kills a run at each of its steps. These fork, so they run in a process that has never started gRPC."""

import itertools
import os
import signal
import traceback
from collections import Counter

from interlock.v1.executor_pb2 import OUTCOME_FAILED, OUTCOME_INTERRUPTED, Result
from support.faults import FaultInjector, intercept_calls, kill_self
from support.mixed_change import ChangeScenario


def kill_at_every_step(directory, undo):
    """Kills the change, or with `undo` its undo, at each step.

    Returns the count of each outcome after recovery.
    """
    scenario, outcomes = ChangeScenario(directory, undo=undo), Counter()
    for step in itertools.count():
        scenario.reset_workspace()
        if not _run_until_killed(scenario, step):
            break
        outcomes[_recover_and_check(scenario, step)] += 1
    return outcomes


def kill_at_every_recovery_step(directory):
    """Kills recovery at each step, after a kill with the most to roll back and after one with everything
    written.
    """
    scenario, outcomes = ChangeScenario(directory), Counter()
    steps = _list_steps(scenario)
    last = max(step for step, name in enumerate(steps) if name in ("rmdir", "rename"))
    for first in (last, len(steps) - 1):
        for second in itertools.count():
            scenario.reset_workspace()
            assert _run_until_killed(scenario, first)
            if not _run_until_killed(scenario, second, recovering=True):
                break
            outcomes[_recover_and_check(scenario, (first, second))] += 1
    return outcomes


def kill_and_save_before_restart(directory):
    """Saves a file between each kill and the restart. Returns how many runs were reported as interrupted."""
    scenario, interrupted = ChangeScenario(directory), 0
    saved_paths = itertools.cycle(
        ["edited", "grows", "new/to", "tree/one", "was_file/mine", "new/deep/file", "from"]
    )
    for step, name in zip(range(len(_list_steps(scenario))), saved_paths, strict=False):
        scenario.reset_workspace()
        assert _run_until_killed(scenario, step)
        path = scenario.harness.root / name
        if not path.parent.is_dir():
            continue
        path.write_bytes(b"my own work\n")
        saved_names = {
            other for other, node in scenario.read_workspace().items() if node[1] == b"my own work\n"
        }
        saved_names = {
            other for other in saved_names if ".interlock-" not in other
        }  # A moved file is staged as a link.
        with scenario.harness as harness:
            results = harness.run_recovery()
        tree = scenario.read_workspace()
        assert all(tree[other][1] == b"my own work\n" for other in saved_names), step
        assert not [other for other in tree if ".interlock-" in other], step
        for result in results:
            if result.outcome == OUTCOME_INTERRUPTED:
                interrupted += 1
                reported = {touched.path for touched in result.facts.paths}
                changed = {other for other in scenario.before if tree.get(other) != scenario.before[other]}
                assert changed <= reported | saved_names, (step, changed, reported)
    return interrupted


def _list_steps(scenario):
    steps = []
    scenario.reset_workspace()
    with scenario.harness as harness, intercept_calls(lambda name, *_, **__: steps.append(name)):
        harness.execute(scenario.request)
    return steps


def _run_until_killed(scenario, step, recovering=False):
    """Returns True if the process was killed at `step`, and False if the work has fewer steps."""
    if not (child := os.fork()):
        try:
            with scenario.harness as harness, intercept_calls(FaultInjector(step, kill_self)):
                harness.run_recovery() if recovering else harness.execute(scenario.request)
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code in (0, -signal.SIGKILL)
    return bool(code)


def _recover_and_check(scenario, label):
    with scenario.harness as harness:
        recovered = harness.run_recovery()
        assert not list((harness.home / "backups/incoming").iterdir())
        if recovered:
            assert harness.execute(scenario.request) == recovered[0]  # A repeat runs nothing.
        return scenario.assert_atomic(
            recovered[0] if recovered else Result(outcome=OUTCOME_FAILED), where=label
        )
