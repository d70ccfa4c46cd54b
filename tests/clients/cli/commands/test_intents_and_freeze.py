"""The intent commands, `freeze` and `thaw`."""

from support.checks import get_state
from support.cli_output import get_error_reason, get_stdout, parse_json_lines


def test_claim_renew_and_release_update_intent(cli):
    cli.write_files({"src/a": b"a"})
    bob = cli.issue_token("bob", "agent")
    arguments = ("claim", "a", "--ttl", "1m", "b", "--session", "s1", "--json")
    (intent,) = parse_json_lines(cli.run_cli(*arguments, token=cli.agent_token, cwd=cli.root / "src"))
    assert (intent["paths"], intent["session"]) == (["src/a", "src/b"], "s1")
    assert get_error_reason(cli.run_cli("rm", "src/a", token=bob)) == "INTENT_CONFLICT"
    assert "ada/s1" in get_stdout(cli.run_cli("intents"))
    assert intent in parse_json_lines(cli.run_cli("status", "--json"))[0]["intents"]

    (renewed,) = parse_json_lines(
        cli.run_cli("renew", intent["id"][:8], "--ttl", "1h", "--json", token=cli.agent_token)
    )
    assert renewed["expiresAt"] > intent["expiresAt"]
    assert get_error_reason(cli.run_cli("release", intent["id"], token=bob)) == "PERMISSION_DENIED"
    assert parse_json_lines(
        cli.run_cli("release", "--mine", "--session", "s1", "--json", token=cli.agent_token)
    ) == [renewed]
    assert get_error_reason(cli.run_cli("release", intent["id"])) == "NOT_FOUND"


def test_claim_override_by_reviewer_replaces_conflicting_intent(cli):
    cli.agent.claim(["src"])
    assert get_error_reason(cli.run_cli("claim", ".")) == "INTENT_CONFLICT"
    claimed = get_stdout(cli.run_cli("claim", ".", "--override"))
    assert [intent["holder"] for intent in parse_json_lines(cli.run_cli("intents", "--json"))] == ["operator"]
    get_stdout(cli.run_cli("release", claimed[:8]))
    assert parse_json_lines(cli.run_cli("intents", "--json")) == []


def test_freeze_holds_proposals_and_appears_in_status_and_watch(cli, start_terminal):
    cli.write_files({"a": b"a"})
    terminal = start_terminal(cli, "watch", "--from-start")
    cli.agent.claim(["src"])
    terminal.expect_output("claimed    ada  src")
    assert get_error_reason(cli.run_cli("freeze", token=cli.agent_token)) == "PERMISSION_DENIED"
    get_stdout(cli.run_cli("freeze"))
    try:
        held = cli.agent.read("a")
        assert get_state(held) == "PENDING"
        assert "frozen by operator" in get_stdout(cli.run_cli("status"))
        terminal.expect_output("frozen by operator")
    finally:
        get_stdout(cli.run_cli("thaw"))
    terminal.expect_output("thawed by operator")
    assert get_state(cli.agent.wait(held.id, 20)) == "EXECUTED"
    assert "of 10 GiB, kept for 30d" in get_stdout(cli.run_cli("status"))
