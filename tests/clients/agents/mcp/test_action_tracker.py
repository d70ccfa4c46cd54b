"""Calls that wait for a reviewer: retries, cancellation and the results that the model receives."""

from interlock.v1.selection_pb2 import Choice
from support.checks import get_state, wait_until
from support.mcp_client import extract_action_id, get_text

TWO_FILES = "*** Begin Patch\n*** Add File: asked-1\n+kept\n*** Add File: asked-2\n+dropped\n*** End Patch"


def test_retry_joins_action_until_result_is_delivered(short_wait_model, clean_server):
    before = clean_server.count_actions()
    first = extract_action_id(
        short_wait_model.call_expecting_error("PENDING", "write_file", path="asked", content="x")
    )
    assert (
        extract_action_id(
            short_wait_model.call_expecting_error(
                "PENDING", "write_file", path=str(clean_server.root / "asked"), content="x"
            )
        )
        == first
    )
    short_wait_model.call_expecting_error("PENDING", "wait", id=first)
    clean_server.approve_action(clean_server.wait_for_pending_action())
    joined = short_wait_model("write_file", path="asked", content="x")
    assert extract_action_id(joined) == first
    assert "earlier" in joined
    assert clean_server.count_actions() == before + 1
    assert extract_action_id(short_wait_model("write_file", path="asked", content="x")) != first


def test_retried_command_runs_once(short_wait_model, clean_server):
    command = "touch ran && echo once >> ran"
    first = extract_action_id(short_wait_model.call_expecting_error("PENDING", "run", command=command))
    short_wait_model.call_expecting_error("PENDING", "run", command=command)
    clean_server.approve_action(clean_server.wait_for_pending_action())
    assert "earlier" in short_wait_model("run", command=command)
    assert clean_server.read_files() == {"ran": b"once\n"}
    assert (
        extract_action_id(short_wait_model.call_expecting_error("PENDING", "run", command=command)) != first
    )
    assert short_wait_model("cancel", id=clean_server.wait_for_pending_action().id).startswith("CANCELLED")


def test_wait_returns_result_of_original_call(short_wait_model, clean_server):
    clean_server.write_files({".env": b"KEY=1\n"})
    action_id = extract_action_id(
        short_wait_model.call_expecting_error("PENDING", "read_text_file", path=".env")
    )
    clean_server.approve_action(clean_server.wait_for_pending_action())
    assert short_wait_model("wait", id=action_id) == "KEY=1\n"
    action_id = extract_action_id(
        short_wait_model.call_expecting_error("PENDING", "write_file", path=".env", content="KEY=2\n")
    )
    clean_server.approve_action(clean_server.wait_for_pending_action())
    assert short_wait_model("wait", id=action_id).startswith("Successfully wrote to .env")
    assert extract_action_id(short_wait_model("wait", id=action_id)) == action_id
    short_wait_model.call_expecting_error("NOT_FOUND", "wait", id="0" * 12)


def test_late_read_result_notes_file_change(short_wait_model, clean_server):
    clean_server.write_files({".env": b"KEY=1\n"})
    short_wait_model.call_expecting_error("PENDING", "read_text_file", path=".env")
    clean_server.approve_action(clean_server.wait_for_pending_action())
    (clean_server.root / ".env").unlink()
    assert short_wait_model("read_text_file", path=".env").startswith("KEY=1\n\n[")


def test_create_existing_directory_creates_no_action(short_wait_model, clean_server):
    clean_server.write_files({"asked/a": b""})
    before = clean_server.count_actions()
    short_wait_model("create_directory", path="asked")
    assert clean_server.count_actions() == before


def test_replanned_edit_returns_executed_diff(model, clean_server):
    clean_server.write_files({"asked": b"a\n"})
    edit_future = model.start("edit_file", path="asked", edits=[{"oldText": "a\n", "newText": "b\n"}])
    action_id = clean_server.wait_for_pending_action().id
    clean_server.write_files({"asked": b"a\nlater\n"})
    clean_server.approve_action(clean_server.reviewer.get(action_id))
    assert "-a\n+b\n later\n" in get_text(edit_future.result())


def test_rejection_includes_reviewer_comment(model, clean_server):
    write_future = model.start("write_file", path="asked", content="x")
    clean_server.reviewer.reject(clean_server.wait_for_pending_action().id, "Use the config file.")
    assert write_future.result().is_error
    assert get_text(write_future.result()).startswith("REJECTED:")
    assert "Use the config file." in get_text(write_future.result())
    assert clean_server.read_files() == {}


def test_partial_approval_reports_applied_changes(model, clean_server):
    patch_future = model.start("apply_patch", patch=TWO_FILES)
    action = clean_server.wait_for_pending_action()
    applied = clean_server.reviewer.approve(
        action.id, action.digest, only=["asked-1"], comment="One is enough."
    )
    text = get_text(patch_future.result())
    assert text.startswith("SUPERSEDED:")
    assert all(part in text for part in ("One is enough.", "+kept", applied.id[:12]))
    assert "dropped" not in text


def test_overwrite_of_amended_file_requires_read(short_wait_model, clean_server):
    action_id = extract_action_id(
        short_wait_model.call_expecting_error("PENDING", "write_file", path="asked-amended", content="mine\n")
    )
    action = clean_server.wait_for_pending_action()
    clean_server.reviewer.approve(
        action.id, action.digest, only=[Choice(path="asked-amended", content=b"theirs\n")]
    )
    assert "+theirs" in short_wait_model.call_expecting_error("SUPERSEDED", "wait", id=action_id)
    short_wait_model.call_expecting_error(
        "HASH_REQUIRED", "write_file", path="asked-amended", content="mine\n"
    )


def test_cancelled_call_withdraws_action(model, clean_server):
    write_future = model.start("write_file", path="asked", content="x")
    action = clean_server.wait_for_pending_action()
    write_future.cancel()
    assert get_state(clean_server.reviewer.wait(action.id, 15)) == "CANCELLED"
    retry_future = model.start("write_file", path="asked", content="x")
    clean_server.approve_action(clean_server.wait_for_pending_action())
    assert not retry_future.result().is_error


def test_cancelled_call_stops_command(model, clean_server):
    run_future = model.start("run", command="echo > started; sleep 60")
    wait_until((clean_server.root / "started").exists)
    run_future.cancel()
    assert get_state(clean_server.reviewer.wait(next(clean_server.reviewer.actions()).id, 15)) == "CANCELLED"


def test_cancelling_wait_or_one_of_two_callers_keeps_action(model, clean_server):
    one, other = (model.start("write_file", path="asked", content="x") for _ in range(2))
    wait_future = model.start("wait", id=clean_server.wait_for_pending_action().id)
    model("list_directory", path=".")
    one.cancel()
    wait_future.cancel()
    model("list_directory", path=".")
    clean_server.approve_action(clean_server.wait_for_pending_action())
    assert not other.result().is_error


def test_wait_for_running_command_returns_partial_output(short_wait_model, clean_server):
    action_id = extract_action_id(
        short_wait_model.call_expecting_error(
            "EXECUTING", "run", command="echo early; until [ -e go ]; do sleep 0.02; done"
        )
    )
    wait_until(lambda: "early" in short_wait_model.call_expecting_error("EXECUTING", "wait", id=action_id))
    clean_server.write_files({"go": b""})
    clean_server.reviewer.wait(action_id)
    assert short_wait_model("wait", id=action_id).startswith("early\n")
