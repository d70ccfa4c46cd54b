"""Commands, git, undo and claims."""

import pytest

from support.checks import assert_raises_reason, get_state, read_tree, wait_until
from support.mcp_client import connect_client, extract_action_id, get_text, make_mcp_parameters
from support.subprocess_server import SubprocessServer


@pytest.fixture
def scanning_server(tmp_path):
    with SubprocessServer(tmp_path.resolve(), "record", capture__trace=False) as server:
        yield server


@pytest.fixture
def scanning_model(scanning_server):
    with connect_client(make_mcp_parameters(scanning_server), mode="legacy") as model:
        yield model


def test_undo_reverts_command_and_patch_together(scanning_model, scanning_server):
    model, clean_server = scanning_model, scanning_server
    clean_server.write_files({"src/a": b"a\n", "b": b"b\n"})
    before = read_tree(clean_server.root)
    run_result = model("run", command="rm -r src && echo gone")
    assert run_result.startswith("gone\n")
    patch_result = model("apply_patch", patch="--- a/b\n+++ b/b\n@@ -1 +1 @@\n-b\n+c\n")
    ids = [extract_action_id(run_result), extract_action_id(patch_result)]
    assert "-c\n+b" in model("undo", ids=ids, paths=[str(clean_server.root / "b")])
    assert clean_server.read_files() == {"b": b"b\n"}
    model.call_expecting_error("PENDING", "undo", ids=ids)  # The command's changes may be a person's.
    (undo,) = (action for action in clean_server.reviewer.actions() if get_state(action) == "PENDING")
    clean_server.approve_action(undo)
    assert read_tree(clean_server.root) == before


def test_undo_of_other_agents_action_is_denied(model, clean_server):
    other_action = clean_server.agent.write("theirs", "x")
    model.call_expecting_error("PERMISSION_DENIED", "undo", ids=[other_action.id])


def test_failed_run_returns_head_and_tail_of_output(model):
    text = model.call_expecting_error("FAILED", "run", command="seq 100000; echo broke >&2; exit 3")
    assert "code 3" in text
    assert "\n1\n2\n" in text
    assert text.endswith("\n100000\nbroke")
    assert len(text) < 34_000
    assert "TIMED_OUT" in model.call_expecting_error("FAILED", "run", command="sleep 60", timeout=0.05)


def test_repeated_background_run_starts_once_and_can_be_cancelled(model, clean_server):
    action_id = extract_action_id(model("run", command="echo up; sleep 60", background=True))
    assert extract_action_id(model("run", command="echo up; sleep 60", background=True)) == action_id
    wait_until(lambda: get_text(model.call_tool("wait", id=action_id, timeout=0.05)).endswith("up"))
    model("cancel", id=action_id)
    assert get_state(clean_server.reviewer.get(action_id)) == "CANCELLED"


def test_git_runs_valid_operations_and_rejects_invalid_ones(model, clean_server):
    clean_server.run_git("init", "--quiet", "--initial-branch", "main")
    model("write_file", path="new", content="x\n")
    assert "?? new" in model("git", operation="status")
    commit = {"message": "Add it", "paths": [str(clean_server.root / "new")]}
    assert (
        clean_server.reviewer.get(extract_action_id(model("git", operation="commit", arguments=commit))).kind
        == "commit"
    )
    model("git", operation="switch", arguments={"branch": "next", "create": True})
    assert (
        clean_server.run_git("log", "--format=%s %D", "--name-only").split()
        == b"Add it HEAD -> next, main new".split()
    )
    model.call_expecting_error("INVALID_REQUEST", "git", operation="unconfined")
    model.call_expecting_error("INVALID_REQUEST", "git", operation="commit", arguments={"mesage": "x"})
    model.call_expecting_error("INVALID_REQUEST", "git", operation="commit", arguments={"paths": "new"})
    model.call_expecting_error("NOT_FOUND", "git", operation="switch", arguments={"branch": "missing"})


def test_claim_blocks_other_sessions_until_released(model, short_wait_model, clean_server):
    claim = extract_action_id(model("claim", paths=[str(clean_server.root / "src")]))
    assert extract_action_id(model("claim", paths=["src"], ttl=60)) == claim
    assert "mcp" in short_wait_model.call_expecting_error(
        "INTENT_CONFLICT", "write_file", path="src/a", content=""
    )
    model("write_file", path="src/a", content="")
    model("release", id=claim)
    assert extract_action_id(model("claim", paths=["src"])) != claim
    with assert_raises_reason("INTENT_CONFLICT"):
        clean_server.agent.delete("src/a")
    model("release")
    short_wait_model("delete_file", path="src/a")
