"""A hook answers `allow`, which skips the agent's own prompt, only for what a person allowed."""

from support.checks import get_state


def test_call_allowed_by_preset_is_started_silently(claude):
    assert claude.send_before_event("Write", file_path="a.txt", content="").verdict == "silent"
    assert get_state(claude.list_actions()[0]) == "EXECUTING"


def test_call_allowed_by_user_rule_is_allowed(claude):
    assert claude.send_before_event("Bash", command="make").verdict == "allow"


def test_call_allowed_partly_by_preset_is_silent(claude):
    assert claude.send_before_event("Bash", command="make && ls").verdict == "silent"


def test_sandbox_override_is_left_to_agent(claude):
    assert (
        claude.send_before_event("Bash", command="make", dangerouslyDisableSandbox=True).verdict == "silent"
    )


def test_approved_and_granted_calls_are_allowed(server, claude):
    assert claude.send_before_event("Bash", command="cargo build").verdict == "PENDING"
    (action,) = claude.list_actions()
    server.approve_action(action, "APPROVED")
    assert claude.send_before_event("Bash", command="cargo build").verdict == "allow"
    claude.send_after_event()
    assert claude.send_before_event("Bash", command="cargo build").verdict == "PENDING"
    pending = claude.list_actions()[0]
    server.reviewer.grant(pending.id, server.reviewer.draft_grant(pending.id, "session"), "session")
    server.reviewer.cancel(pending.id)
    assert claude.send_before_event("Bash", command="cargo build").verdict == "allow"
