"""An editor's save survives, whichever step of a write, rollback or recovery it precedes."""

import itertools
import os
import shutil
import sys
import threading
from contextlib import ExitStack, suppress

import pytest

from interlock import proposals as p
from interlock.errors import Reason
from interlock.v1 import executor_pb2 as pb
from interlock_file_mutation.fs import open_files, renames
from support import faults
from support.faults import intercept_calls
from support.file_executor_harness import FileExecutorHarness
from support.open_files import hold_open

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Leases and /proc need Linux.")

ORIGINAL, FIRST_SAVE, SECOND_SAVE = b"version A\n", b"version 1\n", b"version 2\n"
# The proposal, and the path that the editor saves.
CHANGES = {
    "replace": (p.edit("file", "A", "B"), "file"),
    "delete": (p.delete("file"), "file"),
    "create": (p.write("new", b"new\n"), "new"),
    "move_source": (p.move("file", "new"), "file"),
    "move_destination": (p.move("file", "new"), "new"),
    "mode": (p.patch("diff --git a/file b/file\nold mode 100644\nnew mode 100755\n"), "file"),
    "in_place": (p.edit("linked", "A", "B"), "linked"),
    "directory_child": (p.delete("directory"), "directory/child"),
    "directory_new_child": (p.delete("directory"), "directory/new"),
}


@pytest.fixture(params=["exchange", "no_rename_flags"])
def file_system(request, monkeypatch):
    if request.param == "no_rename_flags":
        monkeypatch.setattr(renames, "_rename_function", None)


@pytest.fixture
def harness(memory_directory, monkeypatch):
    monkeypatch.setattr(open_files, "_CLOSE_TIMEOUT_SECONDS", 0)  # No injected writer closes meanwhile.
    with FileExecutorHarness(memory_directory) as executor_harness:
        yield executor_harness


class Editor:
    """Saves `path` by "rename", by "truncate", or through a "descriptor" that it writes to later."""

    def __init__(self, path, method):
        self.path, self.method = path, method
        self.content = None
        self._file = self._thread = None

    def save_content(self, content):
        self.finish_save()
        self.content = content
        self.path.parent.mkdir(exist_ok=True)
        if self.method == "rename":
            self.path.with_name("editor.swp").write_bytes(content)
            self.path.with_name("editor.swp").rename(self.path)
            return
        try:
            self._file = open(self.path, "r+b", opener=self._open_without_blocking)  # noqa: SIM115
        except BlockingIOError:  # An editor waits for the lease, which this thread holds.
            self._thread = threading.Thread(target=self.path.write_bytes, args=[content])
            self._thread.start()
        if self.method == "truncate" and self._file:
            self.finish_save()

    def finish_save(self):
        if self._thread:
            self._thread.join()
        if self._file:
            with self._file as file:
                file.truncate()
                file.write(self.content)
        self._file = self._thread = None

    @staticmethod
    def _open_without_blocking(path, flags, real_open=os.open):
        return real_open(path, flags | os.O_CREAT | os.O_NONBLOCK, 0o644)


def reset_and_plan(harness, proposal):
    shutil.rmtree(harness.root)
    (harness.root / "directory").mkdir(parents=True)
    for name in ("file", "linked", "directory/child"):
        (harness.root / name).write_bytes(ORIGINAL)
    os.link(harness.root / "linked", harness.root / "other_link")
    return harness.plan(proposal)


def inject_actions(actions):
    """Returns a context that calls `actions[step]` before that step, and the list of steps so far."""
    steps, is_nested = [], False

    def run_step_action(name, *_arguments, **_keywords):
        nonlocal is_nested
        if not is_nested:
            steps.append(name)
            is_nested = True
            try:
                actions.get(len(steps) - 1, lambda: None)()
            finally:
                is_nested = False

    return intercept_calls(run_step_action), steps


def list_steps(harness, proposal, step_name=None):
    request = reset_and_plan(harness, proposal)
    context, steps = inject_actions({})
    with context:
        assert harness.execute(request).outcome == pb.OUTCOME_SUCCEEDED
    return [index for index, name in enumerate(steps) if step_name in (None, name)]


def raise_crash():
    raise faults.SimulatedCrash


def assert_saved(harness, editor, result, step):
    """Asserts that the last save is at its path, and that `result` names every conflict file."""
    editor.finish_save()
    assert editor.path.read_bytes() == editor.content, (step, result)
    assert not list(harness.root.rglob(".interlock-*")), (step, result)
    for conflict_file in harness.root.rglob("*.conflict-*"):
        assert result.outcome == pb.OUTCOME_INTERRUPTED, step
        assert conflict_file.name in result.summary, step


@pytest.mark.parametrize("method", ["rename", "truncate", "descriptor"])
@pytest.mark.parametrize("change", CHANGES)
def test_write_keeps_save_at_any_step(harness, file_system, change, method):
    proposal, name = CHANGES[change]
    for step in list_steps(harness, proposal):
        request, editor = reset_and_plan(harness, proposal), Editor(harness.root / name, method)
        with inject_actions({step: lambda editor=editor: editor.save_content(FIRST_SAVE)})[0]:
            result = harness.execute(request)
        if (change, method) == ("move_source", "descriptor") and result.outcome == pb.OUTCOME_SUCCEEDED:
            editor.finish_save()  # The descriptor follows the file, unless it was opened after the move.
            assert FIRST_SAVE in [path.read_bytes() for path in harness.root.iterdir() if path.is_file()]
        else:
            assert_saved(harness, editor, result, step)


@pytest.mark.parametrize("change", ["replace", "delete", "create"])
def test_write_with_save_before_rename_is_stale(harness, change):
    proposal, name = CHANGES[change]
    step = list_steps(harness, proposal, "rename")[-1]
    request, editor = reset_and_plan(harness, proposal), Editor(harness.root / name, "rename")
    with inject_actions({step: lambda: editor.save_content(FIRST_SAVE)})[0]:
        assert harness.execute(request).outcome == pb.OUTCOME_STALE


@pytest.mark.parametrize("methods", list(itertools.product(["rename", "truncate"], repeat=2)), ids="-".join)
@pytest.mark.parametrize("change", ["replace", "delete"])
def test_write_keeps_newest_of_two_saves(harness, file_system, change, methods):
    proposal, name = CHANGES[change]
    conflict_contents = set()
    for first_step in list_steps(harness, proposal, "rename"):
        for second_step in itertools.count(first_step + 1):
            request = reset_and_plan(harness, proposal)
            first, second = (Editor(harness.root / name, method) for method in methods)
            context, _ = inject_actions(
                {
                    first_step: lambda editor=first: editor.save_content(FIRST_SAVE),
                    second_step: lambda editor=second: editor.save_content(SECOND_SAVE),
                }
            )
            with context:
                result = harness.execute(request)
            if second.content is None:
                break
            assert_saved(harness, second, result, (first_step, second_step))
            conflict_contents |= {path.read_bytes() for path in harness.root.glob("*.conflict-*")}
    assert conflict_contents == {FIRST_SAVE}


@pytest.mark.parametrize("method", ["rename", "truncate"])
@pytest.mark.parametrize("change", ["replace", "delete", "move_source", "directory_child"])
def test_recovery_restores_displaced_save_after_crash_at_any_step(harness, file_system, change, method):
    proposal, name = CHANGES[change]
    displaced_count = 0
    for save_step in list_steps(harness, proposal, "rename"):
        for crash_step in itertools.count(save_step + 1):
            request, editor = reset_and_plan(harness, proposal), Editor(harness.root / name, method)
            context, steps = inject_actions(
                {save_step: lambda e=editor: e.save_content(FIRST_SAVE), crash_step: raise_crash}
            )
            with context, suppress(faults.SimulatedCrash):
                harness.execute(request)
            if len(steps) <= crash_step:
                break
            displaced_count += any(path.read_bytes() == FIRST_SAVE for path in harness.root.rglob(".inter*"))
            (result,) = harness.run_recovery()
            assert_saved(harness, editor, result, (save_step, crash_step))
    assert displaced_count


def test_recovery_without_exchange_restores_file_after_crash_at_any_step(harness, monkeypatch):
    monkeypatch.setattr(renames, "_rename_function", None)
    proposal, name = CHANGES["replace"]
    for step in list_steps(harness, proposal)[1:]:
        request = reset_and_plan(harness, proposal)
        with inject_actions({step: raise_crash})[0], pytest.raises(faults.SimulatedCrash):
            harness.execute(request)
        (result,) = harness.run_recovery()
        expected = {pb.OUTCOME_FAILED: ORIGINAL, pb.OUTCOME_SUCCEEDED: b"version B\n"}[result.outcome]
        assert (harness.root / name).read_bytes() == expected
        assert not list(harness.root.glob(".interlock-*"))


@pytest.mark.parametrize("method", ["rename", "truncate", "descriptor"])
@pytest.mark.parametrize("change", ["replace", "delete", "create", "in_place"])
def test_rollback_keeps_save_at_any_step(harness, file_system, change, method):
    proposal, name = CHANGES[change]
    proposal = p.together(p.delete("directory"), proposal)
    crash_step = list_steps(harness, proposal, "rmdir")[-1]
    for step in itertools.count():
        request, editor = reset_and_plan(harness, proposal), Editor(harness.root / name, method)
        with inject_actions({crash_step: raise_crash})[0], pytest.raises(faults.SimulatedCrash):
            harness.execute(request)
        with inject_actions({step: lambda editor=editor: editor.save_content(FIRST_SAVE)})[0]:
            (result,) = harness.run_recovery()
        if editor.content is None:
            break
        assert_saved(harness, editor, result, step)
        assert (harness.root / "directory/child").read_bytes() == ORIGINAL
    assert step > 5


def test_rollback_of_failed_write_in_place_keeps_blocked_save(harness):
    proposal, name = CHANGES["in_place"]
    step = list_steps(harness, proposal, "ftruncate")[0]
    request, editor = reset_and_plan(harness, proposal), Editor(harness.root / name, "truncate")

    def save_and_fail():
        editor.save_content(FIRST_SAVE)
        faults.raise_io_error()

    with inject_actions({step: save_and_fail})[0]:
        result = harness.execute(request)
    assert_saved(harness, editor, result, step)


@pytest.mark.parametrize("change", ["replace", "delete"])
def test_write_keeps_save_that_opens_file_after_unlink(harness, change):
    proposal, name = CHANGES[change]
    step = list_steps(harness, proposal, "fsync")[-1]
    request = reset_and_plan(harness, proposal)
    resolved = os.open(harness.root / name, os.O_PATH)  # Like an `open` that is preempted after its lookup.

    def write_through_descriptor():
        with open(f"/proc/self/fd/{resolved}", "wb") as file:
            file.write(FIRST_SAVE)

    with inject_actions({step: write_through_descriptor})[0]:
        assert harness.execute(request).outcome == pb.OUTCOME_STALE
    os.close(resolved)
    assert (harness.root / name).read_bytes() == FIRST_SAVE


@pytest.mark.parametrize("change", ["replace", "delete", "in_place"])
def test_write_to_file_open_for_writing_fails_and_names_process(harness, change):
    proposal, name = CHANGES[change]
    request = reset_and_plan(harness, proposal)
    with hold_open(harness.root / name) as pid:
        result = harness.execute(request)
    assert (result.outcome, result.reason) == (pb.OUTCOME_FAILED, Reason.FILE_CHANGED)
    assert str(pid) in result.summary
    assert (harness.root / name).read_bytes() == ORIGINAL


@pytest.mark.parametrize(
    ("change", "access"), [("replace", "read"), ("in_place", "read"), ("move_source", "write")]
)
def test_write_succeeds_if_open_descriptor_loses_nothing(harness, change, access):
    proposal, name = CHANGES[change]
    request = reset_and_plan(harness, proposal)
    with hold_open(harness.root / name, access):
        assert harness.execute(request).outcome == pb.OUTCOME_SUCCEEDED


@pytest.mark.parametrize("access", ["write", "map"])
@pytest.mark.parametrize("change", ["replace", "create", "in_place"])
def test_undo_of_file_opened_after_planning_fails_and_names_process(harness, change, access):
    proposal, name = CHANGES[change]
    reset_and_plan(harness, proposal)
    request = harness.plan(p.undo([harness.apply_proposal(proposal)]))
    expected, pids = (harness.root / name).read_bytes(), []
    holders = ExitStack()
    context, _ = inject_actions(
        {0: lambda: pids.append(holders.enter_context(hold_open(harness.root / name, access)))}
    )
    with holders, context:
        result = harness.execute(request)
    assert (result.outcome, result.reason) == (pb.OUTCOME_FAILED, Reason.UNDO_CONFLICT)
    assert str(pids[0]) in result.summary
    assert (harness.root / name).read_bytes() == expected
