"""Grants: their scope, their expiry, and the rules that they never override."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from interlock_cli.render.grants import format_grant_scope
from support.checks import assert_raises_reason, get_state, wait_until
from support.subprocess_server import SubprocessServer

POLICY = """
[[rule]]
name = "careful"
decision = "ask"
paths = "migrations/"
[[rule]]
name = "never"
decision = "deny"
paths = "vault/"
"""


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("grants")
    (directory / "policy.toml").write_text(POLICY)
    with SubprocessServer(directory, directory / "policy.toml") as running:
        yield running


@pytest.fixture
def server(shared_server, tmp_path):
    shared_server.root = tmp_path / "project"
    shared_server.root.mkdir()
    shared_server.reviewer.add_workspace(shared_server.root)
    shared_server.agent = shared_server.create_client("ada", "agent", session="one")
    return shared_server


def create_grant(server, action, term="always"):
    return server.reviewer.grant(action.id, server.reviewer.draft_grant(action.id, term), term)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("npm test -- -u", "`npm test ...`"),
        ("npm run lint:js --fix", "`npm run lint:js ...`"),
        ("pytest -x a 2>&1 | tail -3", "`pytest ...`, any read-only command"),
        ("python3 -m pytest a", "`python3 -m pytest ...`"),
        ("python tools/gen.py a", "`python tools/gen.py ...`"),
        ("uv run pytest a", "`uv run pytest ...`, `pytest ...`"),
        ("git add a && git commit -m b", "`git add ...`, `git commit ...`"),
        ("npm install left-pad", "`npm install left-pad`"),
        ("git reset --hard", "`git reset --hard`"),
    ],
)
def test_draft_grant_for_command_has_expected_scope(server, line, expected):
    assert format_grant_scope(server.reviewer.draft_grant(server.agent.run(line).id).likeness) == expected


@pytest.mark.parametrize(
    "line",
    [
        *("rm a", "/bin/rm a", "timeout 5 rm a", "python", "python3.12 -c a", "node -e a", "bash -c pytest"),
        *("sudo pytest", "env pytest", "xargs pytest", "uv run", "pytest > a", "git push", "cat .env"),
    ],
)
def test_draft_grant_for_unsafe_command_is_refused(server, line):
    action = server.agent.run(line)
    with assert_raises_reason("INVALID_REQUEST"):
        server.reviewer.draft_grant(action.id)


def test_command_grant_covers_only_its_agent_and_words(server):
    created = create_grant(server, server.agent.run("touch a && cp a b"))
    action = server.agent.run("touch a c && cp a b")
    assert (get_state(action), action.verdict.grants) == ("EXECUTED", [created.id])
    assert created.id[:8] in action.verdict.rule
    for line in (
        "cp a b c",
        "touch d; mkdir e",
        "touch $(ls)",
        "touch .env",
        "./touch d",
        "touch migrations/a",
    ):
        assert get_state(server.agent.run(line)) == "PENDING"
    assert get_state(server.create_client("bo", "agent").run("touch d")) == "PENDING"


def test_file_grant_covers_only_edits_in_its_directory(server):
    create_grant(server, server.agent.write("src/app/a", "1"))
    assert (
        get_state(server.agent.write("src/app/new/b", "1"))
        == get_state(server.agent.edit("src/app/new/b", "1", "2"))
        == "EXECUTED"
    )
    for action in (
        server.agent.write("src/b", "1"),
        server.agent.write("src/apps/b", "1"),
        server.agent.delete("src/app/new/b"),
    ):
        assert get_state(action) == "PENDING"


def test_draft_grant_for_action_without_changes_is_refused(server):
    server.write_files({"src/a": b"1"})
    for action in (server.agent.edit("src/a", "1", "1"), server.agent.mkdir("src")):
        with assert_raises_reason("INVALID_REQUEST"):
            server.reviewer.draft_grant(action.id)


def test_grant_overrides_no_deny_flag_freeze_workspace_policy_or_other_rule(server):
    created = create_grant(server, server.agent.write("a", "1"))
    server.write_files({".interlock/policy.toml": b'[[rule]]\nname = "own"\ndecision = "ask"\npaths = "b"'})
    actions = [server.agent.write(path, "1") for path in ("vault/a", ".env", "b", "migrations/a")]
    assert [action.verdict.rule for action in actions] == ["never", "flagged", "own", "careful"]
    with assert_raises_reason("INVALID_REQUEST"):
        create_grant(server, actions[2])
    create_grant(server, actions[3])
    assert get_state(server.agent.write("migrations/c", "1")) == "EXECUTED"
    server.reviewer.freeze()
    held = server.agent.write("c", "1")
    server.reviewer.thaw()
    assert (get_state(held), server.reviewer.wait(held.id).verdict.grants) == ("PENDING", [created.id])
    assert [listed.uses for listed in server.reviewer.grants() if listed.id == created.id] == [1]


def test_grant_use_count_is_exact_across_races_retries_and_restarts(server):
    create_grant(server, server.agent.write("a", "1"), 5)
    assert {server.agent.write("b", "1", request_id="b").id for _ in range(3)} == {
        server.agent.write("b", "1", request_id="b").id
    }
    server.restart()
    with ThreadPoolExecutor(12) as pool:
        states = list(pool.map(lambda name: get_state(server.agent.write(str(name), "1")), range(12)))
    assert sorted(states) == ["EXECUTED"] * 4 + ["PENDING"] * 8


def test_grant_ends_on_expiry_session_change_or_revocation(server):
    asked = server.agent.write("a", "1")
    short_grant = create_grant(server, asked, timedelta(milliseconds=50))
    wait_until(lambda: short_grant.id not in [listed.id for listed in server.reviewer.grants()])
    assert get_state(server.agent.write("b", "1")) == "PENDING"
    created = create_grant(server, asked, "session")
    other = server.create_client("ada", "agent", session="two")
    assert [get_state(agent.write("c", "1")) for agent in (other, server.agent)] == ["PENDING", "EXECUTED"]
    assert server.reviewer.revoke_grant(created.id[:8]) == server.reviewer.revoke_grant(created.id)
    assert get_state(server.agent.write("d", "1")) == "PENDING"


def test_create_grant_requires_shown_scope_and_is_idempotent(server):
    wide, narrow = server.agent.write("a", "1"), server.agent.write("src/a", "1")
    shown = server.reviewer.draft_grant(narrow.id)
    with assert_raises_reason("DIGEST_MISMATCH"):
        server.reviewer.grant(wide.id, shown, 1)
    with assert_raises_reason("INVALID_REQUEST"):
        server.reviewer.grant(narrow.id, shown, 0)
    first = server.reviewer.grant(narrow.id, shown, 1, request_id="once")
    server.approve_action(narrow)
    assert server.reviewer.grant(narrow.id, shown, 1, request_id="once") == first
    with assert_raises_reason("ALREADY_DECIDED"):
        server.reviewer.grant(narrow.id, shown, 1)


def test_grant_commands_are_visible_only_to_reviewers(server):
    action = server.agent.run("./frobnicate")
    created = create_grant(server, action)
    event = next(event for event in server.monitor.watch(types=["grant"]) if event.grant.id == created.id)
    assert "frobnicate" not in str(event)
    for client in (server.agent, server.monitor):
        for call, *arguments in (
            (client.grants,),
            (client.draft_grant, action.id),
            (client.revoke_grant, created.id),
        ):
            with assert_raises_reason("PERMISSION_DENIED"):
                call(*arguments)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("release --token plum-otter /srv/app", ["release", "--token", "[redacted]", "/srv/app"]),
        ("release '--password=plum, otter'", ["release", "--password=[redacted]"]),
        ("release --secret 'plum otter' -v", ["release", "--secret", "[redacted]", "-v"]),
        ("curl -s -u me:plum-otter x", ["curl", "-s", "-u", "[redacted]", "x"]),
        ("release -H 'Authorization: Bearer plum'", ["release", "-H", "Authorization: [redacted]"]),
    ],
)
def test_grant_responses_redact_secret_arguments(server, line, expected):
    action = server.agent.run(line)
    created = server.reviewer.grant(action.id, server.reviewer.draft_grant(action.id), "always")
    assert (
        server.create_client("rex", "reviewer")
        .explain_command(line, agent="ada")
        .ruling.rule.startswith("(grant")
    )
    (listed,) = [grant for grant in server.reviewer.grants() if grant.id == created.id]
    for grant in (created, listed, server.reviewer.revoke_grant(created.id)):
        assert grant.likeness.commands[0].words == expected
