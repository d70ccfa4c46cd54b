"""Atomicity and durability: full disks, I/O errors, and the write order that a power failure requires."""

import itertools
import os
from collections import Counter
from contextlib import suppress

import pytest

from interlock import proposals as p
from interlock.v1.executor_pb2 import OUTCOME_STALE
from support import faults
from support.faults import FaultInjector, intercept_calls
from support.mixed_change import MIXED, PLAIN, ChangeScenario

pytestmark = pytest.mark.slow

APPLY_AND_UNDO = pytest.mark.parametrize("undo", [False, True], ids=["apply", "undo"])


def inject_at_each_step(
    scenario, raise_fault, persistent=False, calls=faults.WRITE_CALLS, during_fault=lambda step: None
):
    """Injects `raise_fault` at each step in turn, and counts the outcomes.

    A run without one is retried after the fault.
    """
    outcomes = Counter()
    for step in itertools.count():
        scenario.reset_workspace()
        with scenario.harness as harness:
            with intercept_calls(hook := FaultInjector(step, raise_fault, persistent), calls):
                result = harness.execute(scenario.request)
            if not hook.fired:
                break
            during_fault(step)
            outcomes[scenario.assert_atomic(result or harness.execute(scenario.request), where=step)] += 1
    return outcomes


@pytest.mark.parametrize(
    ("undo", "raise_fault"),
    [(False, faults.raise_no_space), (True, faults.raise_no_space), (False, faults.raise_no_space_always)],
)
def test_change_with_full_disk_from_any_step_is_atomic(memory_directory, undo, raise_fault):
    assert (
        inject_at_each_step(ChangeScenario(memory_directory, MIXED, undo), raise_fault, persistent=True)[
            "OUTCOME_FAILED"
        ]
        > 30
    )


def test_rollback_on_full_disk_succeeds(memory_directory):
    scenario = ChangeScenario(memory_directory, PLAIN)

    def assert_atomic_on_full_disk(step):
        assert scenario.read_workspace() in (scenario.before, scenario.after), step

    assert (
        inject_at_each_step(
            scenario, faults.raise_no_space, persistent=True, during_fault=assert_atomic_on_full_disk
        )["OUTCOME_FAILED"]
        > 20
    )


@APPLY_AND_UNDO
def test_change_with_io_error_at_any_step_is_atomic(memory_directory, undo):
    calls = faults.WRITE_CALLS if undo else faults.WRITE_CALLS | faults.READ_CALLS
    assert (
        inject_at_each_step(
            ChangeScenario(memory_directory, MIXED, undo), faults.raise_io_error, calls=calls
        )["OUTCOME_FAILED"]
        > 50
    )


@pytest.mark.parametrize("name", ["edited", "grows", "tree/one", "tree/late", "new", "was_directory/late"])
def test_change_with_save_during_staging_is_stale(memory_directory, name):
    scenario = ChangeScenario(memory_directory)
    scenario.reset_workspace()

    def save_file(call, *_, **keywords):
        if call == "mkdir" and keywords:
            (scenario.harness.root / name).write_bytes(b"mine")

    with scenario.harness as harness, intercept_calls(save_file):
        assert harness.execute(scenario.request).outcome == OUTCOME_STALE
    current_tree = scenario.read_workspace()
    assert current_tree[name][1] == b"mine"
    assert {
        other
        for other in current_tree | scenario.before
        if current_tree.get(other) != scenario.before.get(other)
    } <= {
        name,
        f"{name}.twin",
    }


def test_change_with_symlink_swap_during_backup_is_stale(memory_directory):
    scenario = ChangeScenario(memory_directory, p.write("tree/new", b"x"))
    scenario.reset_workspace()
    root, outside = scenario.harness.root, memory_directory / "outside"

    def replace_with_symlink(*_):
        (root / "tree").rename(outside)
        (root / "tree").symlink_to(outside)

    with scenario.harness as harness, intercept_calls(FaultInjector(0, replace_with_symlink), {"commit"}):
        assert harness.execute(scenario.request).outcome == OUTCOME_STALE
    assert sorted(os.listdir(outside)) == ["inner", "link", "one"]


class SyncOrderChecker:
    """Tracks unsynced inodes, and fails at a step that depends on one."""

    def __init__(self, directory):
        self.commits = 0
        self._directory = directory
        self._unsynced = set()

    def __call__(self, name, *arguments, **keywords):
        directories = {os.fstat(value).st_ino for key, value in keywords.items() if key.endswith("dir_fd")}
        if name == "commit":  # The first commit marks the backup as durable, and the last the change.
            present = {
                path.lstat().st_ino: path for path in self._directory.rglob("*") if not path.is_symlink()
            }
            assert not [present[inode] for inode in self._unsynced & present.keys()]
            self.commits += 1
        elif name == "fsync":
            self._unsynced.discard(os.fstat(arguments[0]).st_ino)
        elif isinstance(arguments[0], int):
            assert self.commits, "A file changed before the journal was on disk."
            self._unsynced.add(os.fstat(arguments[0]).st_ino)
        else:
            assert self.commits or not directories, "A directory changed before the journal was on disk."
            if name in ("rename", "unlink", "rmdir"):
                descriptor = keywords.get("src_dir_fd", keywords.get("dir_fd"))
                inode = os.lstat(arguments[0], dir_fd=descriptor).st_ino
                assert name != "rename" or inode not in self._unsynced, (
                    "A file was renamed before its content was synced."
                )
                self._unsynced.discard(inode)
            if name == "link":
                directories = {os.fstat(keywords["dst_dir_fd"]).st_ino}
            if name == "rename" and not directories:
                directories = {os.stat(os.path.dirname(arguments[1])).st_ino}
            self._unsynced |= directories


@APPLY_AND_UNDO
def test_change_syncs_before_each_dependent_step(memory_directory, undo):
    scenario = ChangeScenario(memory_directory, undo=undo)
    scenario.reset_workspace()
    with scenario.harness as harness, intercept_calls(checker := SyncOrderChecker(memory_directory)):
        result = harness.execute(scenario.request)
        assert scenario.assert_atomic(result, where="the end") == "OUTCOME_SUCCEEDED", result
    assert checker.commits == 2


def test_recovery_syncs_unsynced_writes_of_killed_run(memory_directory):
    scenario = ChangeScenario(memory_directory)

    def raise_crash(*_, **__):
        raise faults.SimulatedCrash

    for step in itertools.count():
        scenario.reset_workspace()
        checker, crash_injector = (
            SyncOrderChecker(memory_directory / "project"),
            FaultInjector(step, raise_crash),
        )
        with (
            scenario.harness as harness,
            intercept_calls(chain_hooks(crash_injector, checker)),
            suppress(faults.SimulatedCrash),
        ):
            harness.execute(scenario.request)
        if not crash_injector.fired:
            break
        with scenario.harness as harness, intercept_calls(checker):
            for result in harness.run_recovery():
                scenario.assert_atomic(result, where=step)
    assert step > 50


def chain_hooks(crash_injector, checker):
    def call_hooks(*call, **keywords):
        crash_injector(*call, **keywords)
        checker(*call, **keywords)

    return call_hooks


def test_sync_order_checker_detects_missing_sync(memory_directory, monkeypatch):
    scenario = ChangeScenario(memory_directory, p.delete("edited"))
    scenario.reset_workspace()
    monkeypatch.setattr("interlock_file_mutation.journal.writer.sync_descriptor", lambda descriptor: None)
    with (
        scenario.harness as harness,
        intercept_calls(SyncOrderChecker(memory_directory)),
        pytest.raises(AssertionError),
    ):
        harness.execute(scenario.request)
