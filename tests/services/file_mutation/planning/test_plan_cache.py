"""A run reuses the cached plan only while every path that the plan read is unchanged."""

import os
import subprocess
import sys

import pytest

from interlock import proposals
from interlock.v1 import executor_pb2 as pb
from interlock_file_mutation.planning.operations import OperationPlanner
from interlock_file_mutation.planning.plan_cache import PlanCache
from support.checks import get_state
from support.file_executor_harness import FileExecutorHarness, read_tree_with_attributes

EDIT = proposals.edit("src/a.txt", "one", "two")


@pytest.fixture
def harness(memory_directory):
    with FileExecutorHarness(memory_directory) as executor_harness:
        (executor_harness.root / "src").mkdir()
        (executor_harness.root / "src/a.txt").write_text("one\n")
        yield executor_harness


@pytest.mark.parametrize("proposal", [EDIT, proposals.write("new/b.txt", "b"), proposals.move("src", "lib")])
def test_execute_immediately_reuses_cached_plan(harness, proposal, monkeypatch):
    request = harness.plan(proposal)
    monkeypatch.delattr(OperationPlanner, "plan")
    assert harness.execute(request).outcome == pb.OUTCOME_SUCCEEDED


def _save_keeping_times(root):
    before = os.stat(root / "src/a.txt")
    (root / "src/a.txt").write_text("one!")
    os.utime(root / "src/a.txt", ns=(before.st_atime_ns, before.st_mtime_ns))


def _add_hard_link(root):
    os.link(root / "src/a.txt", root / "twin.txt")


def _replace_with_symlink(root):
    (root / "src").rename(root / "other")
    (root / "src").symlink_to("other")


def _add_ignore_rule(root):
    subprocess.run(["git", "init", "--quiet", root], check=True)
    (root / ".gitignore").write_text("src/\n")


def _add_file(root):
    (root / "src/b.txt").write_text("mine")


@pytest.mark.parametrize(
    ("proposal", "modify_workspace"),
    [
        *(
            (EDIT, modify_workspace)
            for modify_workspace in (
                _save_keeping_times,
                _add_hard_link,
                _replace_with_symlink,
                _add_ignore_rule,
            )
        ),
        (proposals.delete("src"), _add_file),
    ],
)
def test_execute_after_external_change_is_stale_without_journal_entry(harness, proposal, modify_workspace):
    request = harness.plan(proposal)
    modify_workspace(harness.root)
    before = read_tree_with_attributes(harness.root)
    assert harness.execute(request).outcome == pb.OUTCOME_STALE
    assert read_tree_with_attributes(harness.root) == before
    with harness.database.open_snapshot() as tx:
        assert not tx.fetch_value("SELECT count(*) FROM journal")


def test_execute_after_external_symlink_change_is_stale(harness):
    alias = harness.root.parent / "alias"
    alias.symlink_to(harness.root)
    (harness.root / "way").symlink_to(alias / "src")
    request = harness.plan(proposals.edit("way/a.txt", "one", "two"))
    alias.unlink()
    assert harness.execute(request).outcome == pb.OUTCOME_STALE


@pytest.mark.skipif(sys.platform != "linux", reason="Extended attributes are kept on Linux.")
@pytest.mark.parametrize(("attribute_path", "destination_path"), [("src", "lib"), ("src/a.txt", "lib/a.txt")])
def test_execute_preserves_attribute_set_after_planning(tmp_path, attribute_path, destination_path):
    with FileExecutorHarness(tmp_path) as harness:
        harness.apply_proposal(proposals.write("src/a.txt", "one"))
        request = harness.plan(proposals.together(EDIT, proposals.move("src", "lib")))
        os.setxattr(harness.root / attribute_path, "user.note", b"mine")
        assert harness.execute(request).outcome == pb.OUTCOME_SUCCEEDED
        assert os.getxattr(harness.root / destination_path, "user.note") == b"mine"


def test_execute_in_workspace_nested_after_planning_fails(workspace):
    workspace.write_files({"src/a.txt": b"one\n"})
    action = workspace.agent.propose(EDIT)
    workspace.reviewer.add_workspace(workspace.root / "src", name="added-since-the-plan")
    workspace.reviewer.approve(action.id, action.digest, detach=True)
    assert get_state(workspace.reviewer.wait(action.id)) == "FAILED"
    assert (workspace.root / "src/a.txt").read_text() == "one\n"


def test_plan_cache_evicts_by_size_and_age():
    cache = PlanCache(max_bytes=10, ttl_seconds=60)
    for key, size in (("a", 4), ("b", 4), ("b", 4), ("c", 4), ("huge", 11)):
        cache.put(key, key, size)
    assert [cache.pop(key) for key in ("a", "b", "b", "c", "huge")] == [None, "b", None, "c", None]
    expired_cache = PlanCache(max_bytes=10, ttl_seconds=0)
    expired_cache.put("a", "a", 1)
    assert expired_cache.pop("a") is None
