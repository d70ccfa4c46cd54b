"""Each file operation's effect, preconditions and preserved metadata."""

import os
import random
import shutil
import stat
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from interlock import proposals as p
from interlock.v1.action_pb2 import FLAG_HARD_LINK
from interlock_file_mutation.fs import attributes
from support.checks import assert_raises_reason, compute_sha256, get_state, read_tree
from support.file_executor_harness import FileExecutorHarness, read_tree_with_attributes
from support.mixed_change import MIXED, write_initial_tree

INITIAL_FILES = {"a": b"A", "b": b"B", "d/x": b"X"}
TEN_LINES = b"".join(b"line %d\n" % n for n in range(10))
VALID_CASES = {
    "write with parents": (p.write("n/e/w", b""), INITIAL_FILES | {"n/e/w": b""}),
    "overwrite": (p.write("a", b"2", compute_sha256(b"A").upper()), INITIAL_FILES | {"a": b"2"}),
    "delete a file": (p.delete("a", compute_sha256(b"A")), {"b": b"B", "d/x": b"X"}),
    "delete a directory": (p.delete("d/"), {"a": b"A", "b": b"B"}),
    "move with parents": (p.move("a", "n/a"), {"n/a": b"A", "b": b"B", "d/x": b"X"}),
    "move over a known file": (p.move("a", "b", None, compute_sha256(b"B")), {"b": b"A", "d/x": b"X"}),
    "move a directory": (p.move("d", "e/f"), {"a": b"A", "b": b"B", "e/f/x": b"X"}),
    "rename": (p.rename("d/x", "X"), {"a": b"A", "b": b"B", "d/X": b"X"}),
    "mkdir": (p.mkdir("m/n"), INITIAL_FILES),
    "swap": (
        p.together(p.move("a", "t"), p.move("b", "a"), p.move("t", "b")),
        INITIAL_FILES | {"a": b"B", "b": b"A"},
    ),
    "each sees the last": (
        p.together(p.write("n", b"1"), p.edit("n", "1", "2"), p.move("n", "m")),
        INITIAL_FILES | {"m": b"2"},
    ),
    "a file into its own name": (
        p.together(p.move("a", "t"), p.move("t", "a/a")),
        {"a/a": b"A", "b": b"B", "d/x": b"X"},
    ),
    "a directory made again": (
        p.together(p.delete("d"), p.write("d/y", b"Y")),
        {"a": b"A", "b": b"B", "d/y": b"Y"},
    ),
}
INVALID_CASES = {
    "overwrite without a hash": (p.write("a", b"2"), "HASH_REQUIRED"),
    "overwrite with an old hash": (p.write("a", b"2", compute_sha256(b"old")), "FILE_CHANGED"),
    "a hash for a file that is gone": (p.write("c", b"2", compute_sha256(b"")), "FILE_CHANGED"),
    "not a hash": (p.write("a", b"2", "abc"), "INVALID_REQUEST"),
    "edit with an old hash": (p.edit("a", "A", "B", expected_sha256=compute_sha256(b"old")), "FILE_CHANGED"),
    "delete with an old hash": (p.delete("a", compute_sha256(b"old")), "FILE_CHANGED"),
    "move with an old hash": (p.move("a", "c", compute_sha256(b"old")), "FILE_CHANGED"),
    "move over another file than was named": (p.move("a", "b", None, compute_sha256(b"old")), "FILE_CHANGED"),
    "write over a directory": (p.write("d", b""), "INVALID_PATH"),
    "write under a file": (p.write("a/x", b""), "INVALID_PATH"),
    "write to a directory's path": (p.write("n/", b""), "INVALID_PATH"),
    "edit a directory": (p.edit("d", "a", "b"), "INVALID_PATH"),
    "edit nothing": (p.edit("c", "a", "b"), "NOT_FOUND"),
    "delete nothing": (p.delete("c"), "NOT_FOUND"),
    "move nothing": (p.move("c", "e"), "NOT_FOUND"),
    "move over a file": (p.move("a", "b"), "ALREADY_EXISTS"),
    "move over a directory": (p.move("a", "d"), "ALREADY_EXISTS"),
    "move onto itself": (p.move("a", "./a", None, compute_sha256(b"A")), "ALREADY_EXISTS"),
    "move into itself": (p.move("d", "d/e"), "INVALID_PATH"),
    "rename to a path": (p.rename("a", "d/a"), "INVALID_PATH"),
    "rename upwards": (p.rename("d/x", ".."), "INVALID_PATH"),
    "mkdir over a file": (p.mkdir("a"), "ALREADY_EXISTS"),
    "the last of several fails": (
        p.together(p.delete("a"), p.write("n/f", b""), p.edit("b", "?", "")),
        "NO_MATCH",
    ),
    "no operations": (p.together(), "INVALID_REQUEST"),
}
requires_root = pytest.mark.skipif(os.geteuid() != 0, reason="Only root can change a file's owner.")
requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="Extended attributes are kept on Linux.")


@pytest.mark.parametrize(("proposal", "after"), VALID_CASES.values(), ids=VALID_CASES)
def test_operation_applies_after_approval_and_supports_undo_and_redo(workspace, proposal, after):
    workspace.write_files(INITIAL_FILES)
    before, action = read_tree(workspace.root), workspace.agent.propose(proposal)
    assert read_tree(workspace.root) == before
    workspace.approve_action(action)
    changed_tree = read_tree(workspace.root)
    assert (workspace.read_files(), changed_tree != before) == (after, True)
    undone = workspace.undo_action(action)
    assert read_tree(workspace.root) == before
    workspace.undo_action(undone)
    assert read_tree(workspace.root) == changed_tree


@pytest.mark.parametrize(("proposal", "reason"), INVALID_CASES.values(), ids=INVALID_CASES)
def test_invalid_operation_is_rejected_without_changes(workspace, proposal, reason):
    workspace.write_files(INITIAL_FILES)
    before = read_tree(workspace.root)
    with assert_raises_reason(reason) as caught:
        workspace.agent.propose(proposal)
    assert read_tree(workspace.root) == before
    assert str(workspace.root) not in f"{caught.value} {caught.value.metadata}"


@pytest.mark.parametrize(
    ("proposal", "saved"),
    [
        (p.write("a", b"2", compute_sha256(b"A")), "a"),
        (p.write("c", b"2"), "c"),
        (p.edit("a", "A", "B"), "a"),
        (p.delete("a"), "a"),
        (p.delete("d"), "d/x"),
        (p.delete("d"), "d/new"),
        (p.move("a", "c"), "a"),
        (p.move("a", "c"), "c"),
        (p.move("a", "b", None, compute_sha256(b"B")), "b"),
        (p.mkdir("c/e"), "c"),
    ],
)
def test_approve_after_external_save_fails_and_keeps_save(workspace, proposal, saved):
    workspace.write_files(INITIAL_FILES)
    action = workspace.agent.propose(proposal)
    workspace.write_files({saved: b"mine"})
    with assert_raises_reason("FILE_CHANGED"):
        workspace.reviewer.approve(action.id, action.digest)
    assert workspace.read_files() == INITIAL_FILES | {saved: b"mine"}


def test_approve_two_pending_edits_of_one_file_applies_both(workspace):
    workspace.write_files({"f": TEN_LINES})
    first, second = workspace.agent.edit("f", "line 1", "ONE"), workspace.agent.edit("f", "line 8", "EIGHT")
    workspace.approve_action(first)
    workspace.approve_action(workspace.reviewer.get(second.id))
    assert workspace.read_files() == {"f": TEN_LINES.replace(b"line 1", b"ONE").replace(b"line 8", b"EIGHT")}


def test_concurrent_changes_to_shared_paths_all_execute(flow_server):
    flow_server.write_files({"f": "".join(f"<{n}>\n" for n in range(12)).encode()})
    changes = [c for n in range(12) for c in (p.edit("f", f"<{n}>", f"[{n}]"), p.write(f"new/dir/{n}", b""))]
    with ThreadPoolExecutor(12) as pool:
        assert set(map(get_state, pool.map(flow_server.agent.propose, changes))) == {"EXECUTED"}
    edited = "".join(f"[{n}]\n" for n in range(12)).encode()
    assert flow_server.read_files() == {"f": edited} | {f"new/dir/{n}": b"" for n in range(12)}


def test_change_and_undo_preserve_metadata_and_links(workspace):
    write_initial_tree(workspace.root)
    before, source_status = read_tree_with_attributes(workspace.root), (workspace.root / "from").stat()
    action = workspace.execute_proposal(MIXED)
    after = read_tree_with_attributes(workspace.root)
    assert after["edited"] == (before["edited"][0], b"A\nb\n", *before["edited"][2:])
    assert after["new/deep/file"][2] == after["new"][2] == workspace.root.stat().st_uid
    assert after["grows"] == after["grows.twin"] != before["grows"]
    destination_status = (workspace.root / "new/to").stat()
    assert (destination_status.st_ino, destination_status.st_mtime_ns, destination_status.st_nlink) == (
        source_status.st_ino,
        source_status.st_mtime_ns,
        1,
    )
    workspace.undo_action(action)
    assert read_tree_with_attributes(workspace.root) == before
    assert (workspace.root / "grows").samefile(workspace.root / "grows.twin")


@pytest.mark.parametrize("mode", [0o750, 0o444, 0o600, 0o4755])
def test_change_and_undo_preserve_mode(workspace, mode):
    workspace.write_files({"f": b"1"})
    (workspace.root / "f").chmod(mode)
    workspace.execute_proposal(p.together(p.edit("f", "1", "2"), p.write("f", b"3", compute_sha256(b"2"))))
    workspace.undo_action(workspace.execute_proposal(p.delete("f")))
    assert stat.S_IMODE((workspace.root / "f").stat().st_mode) == mode


@requires_linux
def test_undo_of_replacement_restores_non_utf8_attribute(workspace):
    workspace.write_files({"f": b"1"})
    os.setxattr(workspace.root / "f", b"user.gr\xfcn", b"\xff")
    before = read_tree_with_attributes(workspace.root)
    workspace.undo_action(workspace.execute_proposal(p.together(p.delete("f"), p.write("f", b"2"))))
    assert read_tree_with_attributes(workspace.root) == before


@requires_root
def test_edit_of_other_users_file_preserves_owner(memory_directory, monkeypatch):
    memory_directory.parent.chmod(0o777)
    monkeypatch.setattr(attributes, "_EFFECTIVE_UID", 1234)
    with FileExecutorHarness(memory_directory) as harness:
        (harness.root / "f").write_bytes(b"1")
        (harness.root / "f").chmod(0o666)
        harness.apply_proposal(p.write("first", b""))  # Loads what the other user may not be able to.
    for path in (memory_directory, *memory_directory.rglob("*")):
        os.chown(path, 0 if path.name == "f" else 1234, -1)
    os.seteuid(1234)
    try:
        with harness:
            harness.apply_proposal(p.edit("f", "1", "2"))
    finally:
        os.seteuid(0)
    assert read_tree_with_attributes(harness.root)["f"][:3] == ("-rw-rw-rw-", b"2", 0)


def test_edit_of_hard_link_is_flagged_and_rejects_second_name(workspace):
    workspace.write_files({"one": b"1"})
    os.link(workspace.root / "one", workspace.root / "two")
    assert FLAG_HARD_LINK in workspace.agent.edit("one", "1", "2").paths[0].flags
    for other in (p.edit("two", "1", "3"), p.delete("two"), p.move("two", "three")):
        with assert_raises_reason("INVALID_PATH"):
            workspace.agent.propose(p.together(p.edit("one", "1", "2"), other))
    workspace.undo_action(workspace.execute_proposal(p.together(p.delete("one"), p.delete("two"))))
    assert workspace.read_files() == {"one": b"1", "two": b"1"}


def test_request_over_limit_is_rejected_with_limit_name(workspace):
    workspace.write_files({"large": b"1" * 5 * 2**20} | {f"many/{n}": b"" for n in range(300)})
    for proposal, limit in [
        (p.edit("large", "1", "2"), "request_bytes"),
        (p.write("new", b"1" * 5 * 2**20), "request_bytes"),
        (p.read("large"), "output_bytes"),
        (p.delete("many"), "paths"),
        (p.together(*[p.mkdir("d")] * 301), "paths"),
        (p.together(*(p.write(f"{n}/{'d/' * 100}f", b"") for n in range(100))), "paths"),
    ]:
        with assert_raises_reason("LIMIT_EXCEEDED") as caught:
            workspace.agent.propose(proposal)
        assert caught.value.metadata["limit"] == limit


def test_move_delete_and_undo_of_oversized_file_succeed(workspace):
    workspace.write_files({"large": (content := random.Random(1).randbytes(5 * 2**20))})
    moved, deleted = (
        workspace.execute_proposal(p.move("large", "there")),
        workspace.execute_proposal(p.delete("there")),
    )
    workspace.undo_action(deleted)
    workspace.undo_action(moved)
    assert workspace.read_files() == {"large": content}


def test_change_with_unwritable_backup_fails_without_changes(flow_server):
    flow_server.write_files({"small": b"1", "large": (content := random.Random(2).randbytes(2**20))})
    shutil.rmtree(flow_server.home / "backups/incoming")
    change = p.together(p.edit("small", "1", "2"), p.delete("large"))
    action = flow_server.agent.propose(change)
    assert (get_state(action), flow_server.read_files()) == ("FAILED", {"small": b"1", "large": content})
    assert str(flow_server.home).encode() not in action.SerializeToString()
    with assert_raises_reason("NOTHING_TO_UNDO"):
        flow_server.reviewer.undo(action.id)
    (flow_server.home / "backups/incoming").mkdir()
    assert get_state(flow_server.agent.propose(change)) == "EXECUTED"


@pytest.mark.parametrize(
    ("offset", "length"), [(0, 10), (2**20 - 3, 7), (2**21, 0), (2**21, 2**40), (2**40, 0)]
)
def test_read_range_returns_bytes_and_full_file_hash(workspace, offset, length):
    workspace.write_files({"node_modules/f": (content := random.Random(3).randbytes(2**21 + 9))})
    action = workspace.agent.read("node_modules/f", offset, length)
    assert workspace.agent.output(action.id) == content[offset:][: length or None]
    assert action.paths[0].before_sha256 == compute_sha256(content)


def test_read_of_secret_through_symlink_needs_approval_and_returns_latest_bytes(workspace):
    workspace.write_files({".env": b"K=1", "d/f": b""})
    (workspace.root / "link").symlink_to(".env")
    os.mkfifo(workspace.root / "pipe")
    action = workspace.agent.read("link")
    workspace.write_files({".env": b"K=2"})
    assert workspace.approve_action(action).paths[0].before_sha256 == compute_sha256(b"K=2")
    assert workspace.agent.output(action.id) == b"K=2"
    for path, reason in {"d": "INVALID_PATH", "pipe": "INVALID_PATH", "gone": "NOT_FOUND"}.items():
        with assert_raises_reason(reason):
            workspace.agent.read(path)
