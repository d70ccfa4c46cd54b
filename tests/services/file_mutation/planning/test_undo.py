"""An undo preserves all later edits, or fails without changing anything."""

import shutil

import pytest

from interlock import proposals as p
from support.checks import assert_raises_reason, compute_sha256, get_state, read_tree

TEN_LINES = b"".join(b"line %d\n" % n for n in range(10))
USER_EDITED = TEN_LINES.replace(b"line 8", b"MINE")


def undo_actions(workspace, *actions, paths=None, except_paths=()):
    proposal = p.undo([action.id for action in actions], paths)
    proposal.undo.except_paths.extend(except_paths)
    undone = workspace.reviewer.propose(proposal)
    assert get_state(undone) == "EXECUTED", undone
    return undone


def replace_in_file(workspace, name, old, new):
    workspace.write_files({name: workspace.read_files()[name].replace(old, new)})


def test_undo_preserves_later_user_edits_files_and_commits(workspace):
    workspace.run_git("init", "-q")
    workspace.write_files({"f": TEN_LINES})
    action = workspace.execute_proposal(p.edit("f", "line 1", "AGENT"))
    replace_in_file(workspace, "f", b"line 8", b"MINE")
    workspace.write_files({"out/run.csv": b"7,8\n", "b": b"1\n"})
    (workspace.root / "f").chmod(0o700)
    workspace.run_git("add", "b")
    workspace.run_git("commit", "-qm", "mine")
    head = workspace.run_git("rev-parse", "HEAD")
    undone = workspace.undo_action(action)
    assert workspace.read_files() == {"f": USER_EDITED, "out/run.csv": b"7,8\n", "b": b"1\n"}
    assert (workspace.run_git("rev-parse", "HEAD"), read_tree(workspace.root)["f"][0]) == (head, "-rwx------")
    workspace.undo_action(undone)
    assert workspace.read_files()["f"] == USER_EDITED.replace(b"line 1", b"AGENT")


@pytest.mark.parametrize("line", ["line 2", "line 9"])
@pytest.mark.parametrize(
    "encode",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: b"\xfc" + text.strip().encode(),
    ],
    ids=["CRLF", "UTF-16", "Latin-1 without a final newline"],
)
def test_undo_with_merge_preserves_encoding_and_line_endings(workspace, encode, line):
    text = TEN_LINES.decode()
    workspace.write_files({"f": encode(text)})
    action = workspace.execute_proposal(p.edit("f", "line 1", "A\nB"))
    workspace.write_files({"f": encode(text.replace("line 1", "A\nB").replace(line, "MINE"))})
    workspace.undo_action(action)
    assert workspace.read_files() == {"f": encode(text.replace(line, "MINE"))}


CONFLICTS = {
    "the same line": (
        p.edit("f", "line 8", "AGENT"),
        lambda server: server.write_files({"f": USER_EDITED}),
        "f",
    ),
    "an edited file was deleted": (
        p.edit("f", "line 8", "x"),
        lambda server: (server.root / "f").unlink(),
        "f",
    ),
    "a new file was rewritten": (
        p.write("new/f", b"agent\n"),
        lambda server: server.write_files({"new/f": b"mine\n"}),
        "new/f",
    ),
    "a new file was added to": (
        p.write("g", TEN_LINES),
        lambda server: server.write_files({"g": TEN_LINES + b"mine\n"}),
        "g",
    ),
    "a deleted file was made again": (
        p.delete("f"),
        lambda server: server.write_files({"f": USER_EDITED}),
        "f",
    ),
    "a deleted file is now a directory": (
        p.delete("f"),
        lambda server: server.write_files({"f/mine": b""}),
        "f",
    ),
    "a moved file's old name is taken": (
        p.move("f", "g"),
        lambda server: server.write_files({"f": b"mine"}),
        "f",
    ),
    "a binary file": (
        p.write("f", b"\0\n" + TEN_LINES, compute_sha256(TEN_LINES)),
        lambda server: server.write_files({"f": b"\0\n" + USER_EDITED}),
        "f",
    ),
}


@pytest.mark.parametrize(("proposal", "make_later_edit", "path"), CONFLICTS.values(), ids=CONFLICTS)
def test_undo_with_overlapping_edit_fails_and_names_path(workspace, proposal, make_later_edit, path):
    workspace.write_files({"f": TEN_LINES})
    action = workspace.execute_proposal(p.together(p.write("also", b""), proposal))
    make_later_edit(workspace)
    before = read_tree(workspace.root)
    with assert_raises_reason("UNDO_CONFLICT") as caught:
        workspace.reviewer.undo(action.id)
    assert (read_tree(workspace.root), caught.value.metadata["paths"]) == (before, path)
    undo_actions(workspace, action, except_paths=[path])
    del before["also"]
    assert read_tree(workspace.root) == before


def test_undo_of_move_preserves_later_edits(workspace):
    workspace.write_files({"d/f": TEN_LINES, "g": TEN_LINES, "old": b"old"})
    action = workspace.execute_proposal(
        p.together(
            p.move("d", "e"),
            p.edit("e/f", "line 1", "AGENT"),
            p.move("g", "old", None, compute_sha256(b"old")),
        )
    )
    for name in ("e/f", "old"):
        replace_in_file(workspace, name, b"line 8", b"MINE")
    workspace.write_files({"e/mine": b""})
    workspace.undo_action(action)
    assert workspace.read_files() == {"d/f": USER_EDITED, "g": USER_EDITED, "old": b"old", "e/mine": b""}


def test_undo_removes_created_directory_only_if_empty(workspace):
    action = workspace.execute_proposal(p.together(p.write("a/b/f", b""), p.write("c/d/f", b"")))
    workspace.write_files({"a/mine": b""})
    workspace.undo_action(action)
    assert set(read_tree(workspace.root)) == {"a", "a/mine"}


def test_undo_of_delete_recreates_missing_parents(workspace):
    workspace.write_files({"a/b/f": b"1"})
    action = workspace.execute_proposal(p.delete("a/b/f"))
    shutil.rmtree(workspace.root / "a")
    workspace.undo_action(action)
    assert workspace.read_files() == {"a/b/f": b"1"}


def test_undo_is_idempotent_and_repeatedly_undoable(workspace):
    action = workspace.execute_proposal(p.write("deep/er/f", b"1\n"))
    undone = workspace.undo_action(action)
    assert read_tree(workspace.root) == {}
    assert workspace.undo_action(action).id == undone.id
    redone = workspace.undo_action(undone)
    assert (workspace.undo_action(undone).id, workspace.read_files()) == (redone.id, {"deep/er/f": b"1\n"})
    second_undo = workspace.undo_action(action)
    assert (second_undo.id != undone.id, read_tree(workspace.root)) == (True, {})
    workspace.write_files({"deep/er/f": b"1\n"})
    assert (workspace.undo_action(action).id, workspace.read_files()) == (
        second_undo.id,
        {"deep/er/f": b"1\n"},
    )


@pytest.mark.parametrize(
    ("path_filter", "expected_paths"),
    [
        ({"paths": ["new/a"]}, {"new/b", "to"}),
        ({"paths": ["./new/"]}, {"to"}),
        ({"paths": ["gone/x"]}, {"new/a", "new/b", "to", "gone/x"}),
        ({"paths": ["to"]}, {"new/a", "new/b", "from"}),
        ({"paths": ["from"]}, {"new/a", "new/b", "from"}),
        ({"except_paths": ["new/b", "from"]}, {"new/b", "to", "gone/x", "gone/y"}),
        ({"paths": ["new"], "except_paths": ["new/a"]}, {"new/a", "to"}),
    ],
)
def test_undo_of_selected_then_remaining_paths_restores_all(workspace, path_filter, expected_paths):
    workspace.write_files({"from": b"1", "gone/x": b"x", "gone/y": b"y"})
    (workspace.root / "gone").chmod(0o700)
    before = read_tree(workspace.root)
    action = workspace.execute_proposal(
        p.together(p.write("new/a", b""), p.write("new/b", b""), p.move("from", "to"), p.delete("gone"))
    )
    undo_actions(workspace, action, **path_filter)
    assert set(workspace.read_files()) == expected_paths
    undo_actions(workspace, action)
    assert read_tree(workspace.root) == before


def test_undo_of_one_child_of_retyped_path_keeps_siblings(workspace):
    workspace.write_files({"f": b"1"})
    action = workspace.execute_proposal(p.together(p.delete("f"), p.write("f/a", b""), p.write("f/b", b"")))
    undo_actions(workspace, action, paths=["f/a"])
    assert workspace.read_files() == {"f/b": b""}
    undo_actions(workspace, action)
    assert workspace.read_files() == {"f": b"1"}


@pytest.mark.parametrize("filter_name", ["paths", "except_paths"])
def test_undo_with_unknown_path_is_rejected(workspace, filter_name):
    action = workspace.execute_proposal(p.write("spare", b"1"))
    with assert_raises_reason("NOT_FOUND"):
        undo_actions(workspace, action, **{filter_name: ["spar"]})
    assert workspace.read_files() == {"spare": b"1"}


def test_undo_of_several_actions_in_any_order_is_atomic(workspace):
    workspace.write_files({"f": TEN_LINES})
    steps = (
        p.edit("f", "line 1", "A"),
        p.edit("f", "A", "B"),
        p.move("f", "d/g"),
        p.edit("d/g", "B", "C"),
        p.read("d/g"),
    )
    actions = [workspace.execute_proposal(step) for step in steps]
    replace_in_file(workspace, "d/g", b"line 8", b"MINE")
    latest = read_tree(workspace.root)
    with assert_raises_reason("UNDO_CONFLICT"):
        undo_actions(workspace, actions[0], actions[2], actions[3])
    undone = undo_actions(workspace, *(actions[index] for index in (2, 0, 4, 3, 1)))
    assert (set(read_tree(workspace.root)), workspace.read_files()) == ({"f"}, {"f": USER_EDITED})
    assert workspace.undo_action(actions[1]).id == undone.id
    workspace.undo_action(undone)
    assert read_tree(workspace.root) == latest


def test_undo_by_agent_requires_ownership_and_approval(workspace):
    own_action, other_action = (
        workspace.execute_proposal(p.write("a", b"")),
        workspace.approve_action(workspace.create_client("bo", "agent").write("b", b"")),
    )
    for ids in ([other_action.id], [own_action.id, other_action.id]):
        with assert_raises_reason("PERMISSION_DENIED"):
            workspace.agent.propose(p.undo(ids))
    workspace.approve_action(workspace.agent.undo(own_action.id))
    assert workspace.read_files() == {"b": b""}


def test_pending_undo_preserves_concurrent_save(workspace):
    workspace.write_files({"f": TEN_LINES})
    pending = workspace.agent.undo(workspace.execute_proposal(p.edit("f", "line 1", "AGENT")).id)
    replace_in_file(workspace, "f", b"line 8", b"MINE")
    with assert_raises_reason("FILE_CHANGED"):
        workspace.reviewer.approve(pending.id, pending.digest)
    workspace.approve_action(workspace.reviewer.get(pending.id))
    assert workspace.read_files() == {"f": USER_EDITED}


def test_undo_of_action_without_changes_is_rejected(workspace):
    workspace.write_files({"f": b"1"})
    for action in (
        workspace.agent.read("f"),
        workspace.agent.write("g", b""),
        workspace.execute_proposal(p.write("f", b"1", compute_sha256(b"1"))),
    ):
        with assert_raises_reason("NOTHING_TO_UNDO"):
            workspace.reviewer.undo(action.id)
