"""Grants from `review` and `approve`."""

from support.checks import get_state


def test_review_shows_grant_scope_before_creating_grant(cli, start_terminal):
    action = cli.agent.run("touch a")
    review = start_terminal(cli, "review", "--once")
    for key in ("x", "u"):
        review.expect_output("[?] help: ")
        review.send_keys("g")
        assert "`touch ...`" in review.expect_output("go back: ")
        assert cli.workspace_name not in [grant.workspace for grant in cli.reviewer.grants()]
        review.send_keys(key)
    assert review.wait_for_exit() == 0
    assert get_state(cli.reviewer.get(action.id)) == get_state(cli.agent.run("touch b")) == "EXECUTED"
    assert b"19 uses left" in cli.run_cli("grants").stdout


def test_approve_grant_applies_only_after_approval_and_until_revoked(cli):
    action = cli.agent.write("src/a", "1")
    assert cli.run_cli("approve", action.id, "--grant", "30").returncode == 2
    assert cli.run_cli("approve", action.id, "--grant", "30m", "--digest", "0" * 64).returncode == 1
    assert get_state(cli.agent.write("src/b", "1")) == "PENDING"
    assert b"under src/" in cli.run_cli("approve", action.id, "--grant", "30m").stdout
    (grant,) = cli.agent.write("src/c", "1").verdict.grants
    assert cli.run_cli("grants", "revoke", grant[:8]).returncode == 0
    assert get_state(cli.agent.write("src/d", "1")) == "PENDING"
