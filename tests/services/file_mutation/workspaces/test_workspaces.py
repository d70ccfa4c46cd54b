"""Adding, finding and removing workspaces."""

import os

from interlock import proposals as p
from support.checks import assert_raises_reason, get_state


def test_add_workspace_is_idempotent_and_assigns_unique_names(workspace):
    workspace.write_files({"../a/app/f": b"", "../b/app/f": b"", "../c/f": b""})
    base = workspace.root.parent
    (base / "link").symlink_to("a/app")
    first, second = (
        workspace.reviewer.add_workspace(base / "a/app"),
        workspace.reviewer.add_workspace(base / "b/app"),
    )
    assert (first.name, second.name) == ("app", "app-2")
    assert workspace.reviewer.add_workspace(base / "link") == first
    for root, name in ((base / "c", "app"), (base / "a/app", "other")):
        with assert_raises_reason("ALREADY_EXISTS"):
            workspace.reviewer.add_workspace(root, name)
    with assert_raises_reason("INVALID_REQUEST"):
        workspace.reviewer.add_workspace(base / "c", "no/slash")
    with assert_raises_reason("PERMISSION_DENIED"):
        workspace.agent.add_workspace(base / "c")


def test_add_workspace_with_invalid_root_is_rejected(workspace):
    workspace.write_files({"f": b"", ".git/hooks/f": b"", os.fsdecode(b"gr\xfcn/f"): b""})
    (workspace.root / "odd").symlink_to(os.fsdecode(b"gr\xfcn"))
    invalid_roots = [workspace.root / name for name in ("f", "gone", ".git/hooks", "odd", "a\0b")]
    for root in (*invalid_roots, workspace.home, workspace.home / "backups", workspace.home.parent, "/"):
        with assert_raises_reason("INVALID_PATH"):
            workspace.reviewer.add_workspace(root)


def test_remove_workspace_keeps_files_and_history(workspace):
    executed, pending = workspace.execute_proposal(p.write("f", b"1")), workspace.agent.write("g", b"2")
    removed = workspace.reviewer.remove_workspace(workspace.root)
    assert workspace.reviewer.remove_workspace(removed.name) == removed
    assert removed not in workspace.reviewer.workspaces()
    for call in (
        lambda: workspace.agent.write("h", b""),
        lambda: workspace.reviewer.undo(executed.id),
        lambda: workspace.reviewer.remove_workspace("never-added"),
    ):
        with assert_raises_reason("UNKNOWN_WORKSPACE"):
            call()
    workspace.approve_action(pending, expect="FAILED")
    assert workspace.read_files() == {"f": b"1"}
    assert workspace.reviewer.add_workspace(workspace.root) == removed
    workspace.undo_action(executed)
    assert workspace.read_files() == {}


def test_relative_path_resolves_from_client_directory_in_innermost_workspace(workspace):
    workspace.write_files({"src/f": b"1", "lib/deep/f": b"1", "library/f": b"1"})
    inner = workspace.reviewer.add_workspace(workspace.root / "lib")
    (workspace.root / "link").symlink_to("lib")
    action = workspace.create_client("ada", "agent", workspace=workspace.root / "src").edit("f", "1", "2")
    assert (action.workspace, action.paths[0].path) == (workspace.agent.locate().workspace.name, "src/f")
    action = workspace.create_client("ada", "agent", workspace=workspace.root / "lib/deep").edit(
        "f", "1", "2"
    )
    assert (action.workspace, action.paths[0].path) == (inner.name, "deep/f")
    assert get_state(workspace.agent.edit("library/f", "1", "2")) == "PENDING"
    for change in (p.read("lib/deep/f"), p.write("link/new", b""), p.move("src/f", "lib/f")):
        with assert_raises_reason("PATH_OUTSIDE_WORKSPACE"):
            workspace.agent.propose(change)
    limited = workspace.create_client(
        "bo", "agent", token=workspace.issue_token("bo", "agent", workspaces=[inner.name])
    )
    with assert_raises_reason("PERMISSION_DENIED"):
        limited.read("src/f")


def test_locate_adds_linked_worktree_and_rejects_forged_one(workspace):
    workspace.run_git("init", "-q")
    workspace.write_files({"src/f": b"1", ".gitignore": b"dist/\n"})
    workspace.run_git("add", ".")
    workspace.run_git("commit", "-qm", "start")
    linked, forged = workspace.root.with_name("fix"), workspace.root.with_name("pretender")
    workspace.run_git("worktree", "add", "-q", linked)
    workspace.write_files({"../pretender/.git": (linked / ".git").read_bytes()})
    agent = workspace.create_client("ada", "agent", workspace=linked / "src")
    action = workspace.approve_action(agent.edit("f", "1", "2"))
    assert action.workspace == f"{workspace.agent.locate().workspace.name}@fix"
    assert ((linked / "src/f").read_bytes(), workspace.read_files()["src/f"]) == (b"2", b"1")
    with assert_raises_reason("PATH_PROTECTED"):
        agent.write("dist/f", b"")
    with assert_raises_reason("UNKNOWN_WORKSPACE"):
        workspace.create_client("ada", "agent", workspace=forged).write("f", b"")
    workspace.reviewer.remove_workspace(linked)
    with assert_raises_reason("UNKNOWN_WORKSPACE"):
        agent.write("g", b"")


def test_write_with_missing_root_reports_unknown_workspace(workspace):
    workspace.root.rmdir()
    with assert_raises_reason("UNKNOWN_WORKSPACE"):
        workspace.agent.write("f", b"")
    assert not workspace.root.exists()
