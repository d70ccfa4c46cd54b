"""Reloading, a workspace's own policy, and explaining, on a running server."""

import pytest

from interlock.v1.action_pb2 import DECISION_ALLOW, DECISION_ASK, DECISION_DENY, EFFECT_READ
from interlock_common.known_kinds import KNOWN_KINDS
from support.checks import assert_raises_reason, get_state, wait_until
from support.subprocess_server import SubprocessServer

WORKSPACE_POLICY = ".interlock/policy.toml"
FLOW = """extends = "flow"
[[rule]]
name = "cut-off"
decision = "ask"
who = "ada"
commands = "touch"
network = false
"""


def format_rule(decision, path):
    return f'[[rule]]\nname = "mine"\ndecision = "{decision}"\npaths = "{path}"\n'.encode()


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("policy")
    (directory / "mine.toml").write_text(FLOW)
    with SubprocessServer(directory, directory / "mine.toml") as running:
        yield running


@pytest.fixture
def server(shared_server, tmp_path):
    shared_server.root = tmp_path / "project"
    shared_server.root.mkdir()
    shared_server.name = shared_server.reviewer.add_workspace(shared_server.root).name
    shared_server.agent, shared_server.reviewer = (
        shared_server.create_client("ada", "agent"),
        shared_server.create_client("rex", "reviewer"),
    )
    return shared_server


def test_reload_applies_change_and_keeps_last_good_policy_on_error(shared_server, server):
    def list_problems():
        return [message for message in server.reviewer.status().policy_problems if "mine.toml" in message]

    waiting = server.agent.write("a.key", "1")
    valid_content = FLOW.encode() + format_rule("deny", "a*")
    server.policy.write_bytes(valid_content)
    wait_until(lambda: server.reviewer.explain_path("a").ruling.decision == DECISION_DENY)
    assert get_state(server.reviewer.approve(waiting.id, waiting.digest)) == "DENIED"
    for break_policy in (lambda: server.policy.write_text("curly = 1"), server.policy.unlink):
        break_policy()
        (problem,) = wait_until(list_problems)
        assert [get_state(server.agent.write(name, "1")) for name in ("a", f"b{len(problem)}")] == [
            "DENIED",
            "EXECUTED",
        ]
        assert problem.encode() in server.run_cli("status").stdout
        assert "curly" not in str(server.monitor.status())
        server.policy.write_bytes(valid_content)
        wait_until(lambda: not list_problems())
    events = (event.policy for event in server.monitor.watch(types=["policy"]) if not event.workspace)
    assert [next(events).broken for _ in range(5)] == [False, True, False, True, False]
    server.policy.write_text(FLOW)
    wait_until(lambda: server.reviewer.explain_path("a").ruling.decision == DECISION_ALLOW)


def test_workspace_policy_applies_immediately_and_cannot_remove_flags(server):
    server.write_files(
        {
            WORKSPACE_POLICY: b'sensitive = ["*.db", "!.env"]\n' + format_rule("deny", "vault/"),
            "vault/a": b"1",
            "d/a.db": b"1",
        }
    )
    proposed = [server.agent.write(name, "1") for name in ("vault/b", "b.db", ".env", "b")]
    proposed += [server.agent.run(line) for line in ("cat vault/a", "grep -r 1 d")]
    assert list(map(get_state, proposed)) == ["DENIED", "PENDING", "PENDING", "EXECUTED", "DENIED", "PENDING"]
    assert get_state(server.agent.delete(WORKSPACE_POLICY)) == "PENDING"


@pytest.mark.parametrize(
    "content",
    [
        b"[[rule",
        b"\xff",
        format_rule("allow", "a"),
        format_rule("deny", "[z-a]"),
        b'extends = "record"',
        None,
    ],
)
def test_invalid_workspace_policy_asks_for_everything_and_keeps_deny_rules(server, content):
    server.write_files({WORKSPACE_POLICY: format_rule("deny", "vault/"), "a": b"1"})
    assert get_state(server.agent.read("a")) == "EXECUTED"
    if content:
        server.write_files({WORKSPACE_POLICY: content})
    else:
        (server.root / WORKSPACE_POLICY).unlink()
        (server.root / WORKSPACE_POLICY).symlink_to("../a")
    assert [get_state(server.agent.read("a")), get_state(server.agent.write("vault/a", "1"))] == [
        "PENDING",
        "DENIED",
    ]
    assert any(f" {server.name} " in problem for problem in server.monitor.status().policy_problems)
    (server.root / WORKSPACE_POLICY).unlink()
    assert get_state(server.agent.read("a")) == "EXECUTED"


def test_workspace_policy_applies_on_thaw_and_approval(server):
    flagged = server.agent.write("a.key", "1")
    server.reviewer.freeze()
    held = server.agent.write("a", "1")
    server.write_files({WORKSPACE_POLICY: format_rule("deny", "a*")})
    server.reviewer.thaw()
    assert (
        get_state(server.reviewer.get(held.id))
        == get_state(server.reviewer.approve(flagged.id, flagged.digest))
        == "DENIED"
    )


def test_linked_worktree_uses_main_workspace_policy(server):
    server.run_git("init", "-q")
    server.run_git("commit", "-qm", "first", "--allow-empty")
    server.run_git("worktree", "add", "-q", "../side")
    server.write_files({WORKSPACE_POLICY: format_rule("deny", "a")})
    assert (
        get_state(server.create_client("ada", "agent", workspace=server.root.parent / "side").write("a", "1"))
        == "DENIED"
    )


def test_operator_policy_inside_workspace_is_flagged_and_not_reloaded(tmp_path):
    server = SubprocessServer(tmp_path, tmp_path / "project/rules[1].toml")
    server.policy.write_text(FLOW)
    with server:
        assert server.agent.edit("rules[1].toml", "flow", "record").verdict.rule == "flagged"
        server.policy.write_text('extends = "record"')
        wait_until(lambda: server.reviewer.status().policy_problems)
        assert get_state(server.agent.run("mkdir a")) == "PENDING"


def test_approve_keeps_network_ban(server):
    action = server.agent.run("touch a")
    assert action.verdict.offline
    assert server.reviewer.approve(action.id, action.digest).verdict.offline


def test_explain_returns_rule_of_each_part_without_side_effects(server):
    response = server.reviewer.explain_command("ls && touch a", agent="ada")
    assert (response.ruling.decision, response.ruling.rule, response.offline) == (
        DECISION_ASK,
        "cut-off",
        True,
    )
    assert [(part.subject, part.rule) for part in response.parts] == [
        ("ls", "read-only-commands"),
        ("touch a", "cut-off"),
    ]
    assert server.reviewer.explain_command("touch a", agent="bo").ruling.rule == "default"
    assert server.reviewer.explain_path(".env", EFFECT_READ).ruling.rule == "flagged"
    assert server.run_cli("policy", "explain", "--agent", "ada", "touch", "a").stdout.startswith(
        b"ask by cut-off"
    )
    assert server.run_cli("policy", "explain", "--path", ".env").stdout.startswith(b"ask by flagged")
    assert (server.read_files(), list(server.reviewer.actions(workspaces=[server.name]))) == ({}, [])
    with assert_raises_reason("PERMISSION_DENIED"):
        server.agent.explain_command("ls")


def test_screen_paths_resolves_from_caller_directory(server):
    server.write_files({WORKSPACE_POLICY: format_rule("deny", "/src/own"), "src/a": b"1"})
    agent = server.create_client("ada", "agent", workspace=server.root / "src")
    spellings = {"own", "./own", "../src/own"}
    assert agent.unreadable([*spellings, "../own", "a"]) == spellings


def test_policy_check_distinguishes_workspace_and_operator_files(server):
    server.write_files({WORKSPACE_POLICY: format_rule("allow", "a"), "other.toml": format_rule("allow", "a")})
    assert [
        server.run_cli("policy", "check", name).returncode for name in (WORKSPACE_POLICY, "other.toml")
    ] == [1, 0]


def test_known_kinds_include_every_registered_kind(server):
    registered = {(entry.family, entry.kind.name) for entry in server.reviewer.entries()}
    known = {(family, kind) for family, kinds in KNOWN_KINDS.items() for kind in kinds.split()}
    assert registered - known == {("file", "change")}  # It is evaluated as the kinds that it combines.
