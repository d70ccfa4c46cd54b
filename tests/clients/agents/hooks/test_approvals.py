"""A delegated action waits for approval, and starts at most once."""

import time

import pytest

from interlock import InterlockError, proposals
from interlock_agents.hooks.errors import ToolBlockedError
from interlock_agents.hooks.gateway import GatewayClient
from interlock_agents.hooks.home import Home
from support.checks import assert_raises_reason, generate_timeouts, get_state, wait_until
from support.hooks import HookResponse, HookSession, write_agent_tokens
from support.subprocess_server import SubprocessServer

WRITE = {"file_path": "asked.txt", "content": "new"}
EDIT = {"file_path": "asked.txt", "old_string": "one", "new_string": "1"}


def propose_and_approve(session, tool, **arguments):
    assert session.send_before_event(tool, **arguments).verdict == "PENDING"
    return session.server.approve_action(session.list_actions()[0], "APPROVED")


def test_hook_waits_for_approval(server, claude):
    hook = claude.start_before_event("Write", WRITE, wait=30)
    (action,) = wait_until(claude.list_actions)
    assert not server.reviewer.detail(action.id).divisible
    with assert_raises_reason("INVALID_REQUEST"):
        server.reviewer.approve(action.id, action.digest, only=["asked.txt"])
    assert server.run_cli("approve", action.id, "--digest", action.digest).returncode == 0
    assert HookResponse(hook).verdict == "allow"
    assert server.read_files() == {}


def test_retry_joins_action_and_uses_approval_once(server, claude):
    assert claude.send_before_event("Bash", command="rm a", description="Remove").verdict == "PENDING"
    first = propose_and_approve(claude, "Bash", command="rm a", description="Try again")
    hooks = [claude.start_before_event("Bash", {"command": "rm a"}) for _ in range(3)]
    assert sorted(HookResponse(hook).verdict for hook in hooks) == ["PENDING", "PENDING", "allow"]
    assert [action.id for action in claude.list_actions() if get_state(action) != "PENDING"] == [first.id]


def test_other_session_cannot_use_approval(server, claude):
    propose_and_approve(claude, "Write", **WRITE)
    assert HookSession(server).send_before_event("Write", **WRITE).verdict == "PENDING"


def test_rejection_between_retries_is_reported_once(server, gemini):
    assert gemini.send_before_event("write_file", **WRITE).verdict == "PENDING"
    server.reviewer.reject(gemini.list_actions()[0].id, "Call it notes.txt")
    response = gemini.send_before_event("write_file", **WRITE)
    assert (response.verdict, "Call it notes.txt" in response.message) == ("REJECTED", True)
    assert gemini.send_before_event("write_file", **WRITE).verdict == "PENDING"


@pytest.mark.parametrize("shell", [[], ["sh", "-c", '"$@" || exit 2', "sh"]], ids=["hook", "its-shell"])
def test_approval_after_hook_is_killed_starts_nothing(server, claude, shell):
    claude.launcher = shell
    with claude.start_before_event("Write", WRITE, wait=30) as hook:
        (action,) = wait_until(claude.list_actions)
        time.sleep(0.2)
        hook.kill()
    time.sleep(0.1)
    server.approve_action(action, "APPROVED")
    assert get_state(server.reviewer.wait(action.id, 0.2)) == "APPROVED"


def test_file_change_after_approval_requires_new_approval(server, claude):
    server.write_files({"asked.txt": b"one\n"})
    first = propose_and_approve(claude, "Edit", **EDIT)
    server.write_files({"asked.txt": b"one\ntwo\n"})
    assert claude.send_before_event("Edit", **EDIT).verdict == "PENDING"
    (replanned,) = claude.list_actions()
    assert (replanned.id, replanned.digest != first.digest) == (first.id, True)
    server.approve_action(replanned, "APPROVED")
    assert claude.send_before_event("Edit", **EDIT).verdict == "allow"


def test_claim_after_approval_blocks_start(server, claude):
    propose_and_approve(claude, "Write", **WRITE)
    intent = server.agent.claim(["asked.txt"])
    assert claude.send_before_event("Write", **WRITE).verdict == "INTENT_CONFLICT"
    server.agent.release(intent.id)


def test_freeze_or_deny_rule_after_approval_blocks_start(server, claude):
    propose_and_approve(claude, "Write", **WRITE)
    server.reviewer.freeze()
    verdict = claude.send_before_event("Write", **WRITE).verdict
    server.reviewer.thaw()
    assert verdict == "PENDING"
    server.approve_action(claude.list_actions()[0], "APPROVED")
    server.write_files({".interlock/policy.toml": b'[[rule]]\nname = "none"\ndecision = "deny"\n'})
    assert claude.send_before_event("Write", **WRITE).verdict == "DENIED"


def test_cancel_discards_unused_approval(server, claude):
    assert get_state(server.reviewer.cancel(propose_and_approve(claude, "Write", **WRITE).id)) == "CANCELLED"
    assert claude.send_before_event("Write", **WRITE).verdict == "PENDING"


def test_start_by_other_agent_and_delegated_undo_are_rejected(server, claude):
    action = propose_and_approve(claude, "Write", **WRITE)
    with pytest.raises(ToolBlockedError, match="PERMISSION_DENIED"):
        GatewayClient(Home(str(server.home)), "codex", 30).call("StartAction", id=action.id, call={"id": "a"})
    undo = proposals.undo([server.agent.write("a.txt", "a").id], None, ())
    undo.delegated = True
    with assert_raises_reason("INVALID_REQUEST"):
        server.agent.propose(undo)


def test_start_timeout_ends_action(server, claude):
    server.write_files({f"file-{number}": b"%d" % number for number in range(300)})
    action = propose_and_approve(claude, "Bash", command="rm a")
    start = {"id": action.id, "call": {"id": "a"}, "timeout": "0s"}
    with pytest.raises(ToolBlockedError, match="TIMED_OUT"):
        GatewayClient(Home(str(server.home)), "claude", 30).call("StartAction", **start)
    assert server.reviewer.wait(action.id, 20).reason == "TIMED_OUT"


def test_unused_approval_expires_and_unreported_run_fails(tmp_path):
    for seconds in generate_timeouts(1):
        settings = {"actions__pending_for": seconds, "actions__delegated_for": "300ms"}
        with SubprocessServer(tmp_path / str(seconds), **settings) as server:
            write_agent_tokens(server)
            session = HookSession(server)
            try:
                unused = propose_and_approve(session, "Write", **WRITE)
                used = propose_and_approve(session, "Write", file_path="b", content="b")
            except (InterlockError, AssertionError):  # One expired before it was approved.
                continue
            if session.send_before_event("Write", file_path="b", content="b").verdict == "allow":
                assert [get_state(server.reviewer.wait(action.id)) for action in (used, unused)] == [
                    "FAILED",
                    "EXPIRED",
                ]
                return
