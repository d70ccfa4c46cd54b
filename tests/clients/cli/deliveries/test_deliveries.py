"""Deliveries from the command line, and the tools that their agents get."""

import subprocess
from contextlib import contextmanager

import pytest

from interlock.v1.delivery_pb2 import DELIVERY_STATE_SUCCEEDED, Goal
from interlock_cli.parser import parse_arguments
from interlock_common.workflows.archive import pack
from support.checks import get_state, wait_until
from support.cli_output import get_error_reason, get_stdout, normalize_output, parse_json_lines
from support.fake_agent import FakeAgent, make_message_step, make_verdict_step
from support.mcp_client import connect_client, extract_action_id, get_text, make_mcp_parameters
from support.providers import require_confinement
from support.subprocess_server import INTERLOCK, SubprocessServer

POLICY = """
extends = "record"

[[rule]]
name = "asked"
decision = "ask"
paths = ["asked*"]
effects = ["create"]

[[rule]]
name = "asked-commands"
decision = "ask"
commands = ["mkdir"]
"""
ASK = '[[steps]]\nkind = "person"\nid = "confirm"\nquestion = "Go on?"\n'
WORKFLOWS = {
    "ask": ASK,
    "make": f'[[steps]]\nkind = "action"\nid = "make"\ncommand = "mkdir made"\n{ASK}',
    "fail": '[[steps]]\nkind = "action"\nid = "fail"\ncommand = "exit 1"\n',
    "check": "[roles.coder]\n[roles.judge]\n"
    '[[steps]]\nkind = "agent"\nid = "code"\nrole = "coder"\nprompt = "p.md"\npaths = ["*"]\n'
    '[[steps]]\nkind = "checkpoint"\nid = "check"\nretry = "code"\nrole = "judge"\nprompt = "p.md"\n',
}


@pytest.fixture(scope="module")
def _shared_server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("deliveries")
    (directory / "policy.toml").write_text(POLICY)
    fake_agent = FakeAgent(directory / "fake")
    with SubprocessServer(
        directory, directory / "policy.toml", providers=fake_agent.render_setting()
    ) as server:
        server.fake_agent = fake_agent
        for name, steps in WORKFLOWS.items():
            (directory / name).mkdir()
            (directory / name / "workflow.toml").write_text(f'name = "{name}"\nversion = "1.0.0"\n{steps}')
            (directory / name / "p.md").write_text("Do it.")
            server.reviewer.publish_workflow(pack(directory / name))
        yield server


def start_delivery(server, workflow="ask", **options):
    """Creates a delivery in `server.root`, and returns it once it is no longer running."""
    reviewer = server.create_client("rex", "reviewer")
    return reviewer.wait_for_delivery(reviewer.create_delivery(workflow, "A task.", **options).id)


@contextmanager
def connect_delivery_agent(server, delivery, *options):
    variables = {
        "INTERLOCK_HOME": str(server.root.with_name("no-home")),
        "INTERLOCK_ADDRESS": server.address,
        "INTERLOCK_TOKEN": server.issue_token(delivery.agent, "agent", workspaces=[delivery.workspace]),
        "INTERLOCK_DELIVERY": delivery.id,
        "INTERLOCK_SESSION": "confirm.1",
    }
    with connect_client(make_mcp_parameters(server, "--wait", "100ms", *options, **variables)) as model:
        yield model
    assert not server.root.with_name("no-home").exists()


def wait_for_pending_action(server, agent):
    return wait_until(
        lambda: list(server.reviewer.actions(states=["ACTION_STATE_PENDING"], requester=agent))
    )[0]


def test_follow_across_restart_reports_pending_action_and_exits_by_outcome(cli):
    command = [INTERLOCK, "delivery", "create", "make", "Make it.", "--follow"]
    pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, cwd=cli.root, env=cli.env, text=True, **pipes) as process:
        message = next(line for line in process.stderr if line.startswith("pending: "))
        cli.restart()
        cli.approve_action(cli.reviewer.get(message.split()[1]))
        printed = normalize_output(process.stdout.read())
    assert process.returncode == 3
    assert printed.endswith("  Go on?\n")
    assert printed.index("TIME  make     passed\n") < printed.index("TIME  confirm  waiting\n")

    (delivery,) = parse_json_lines(cli.run_cli("delivery", "list", "--open", "--json"))
    delivery_id = delivery["id"][:4]
    assert (
        get_error_reason(cli.run_cli("delivery", "finish", delivery_id, "--step", "make")) == "DELIVERY_STATE"
    )
    revisions = parse_json_lines(cli.run_cli("delivery", "finish", delivery_id, "Yes", "--follow", "--json"))
    assert revisions[-1]["state"] == "DELIVERY_STATE_SUCCEEDED"
    assert get_error_reason(cli.run_cli("delivery", "recover", delivery_id)) == "DELIVERY_STATE"
    assert (cli.root / "made").exists()
    get_stdout(cli.run_cli("delivery", "abandon", delivery_id, "--undo"))
    assert not (cli.root / "made").exists()
    assert "failed" in get_stdout(cli.run_cli("delivery", "create", "fail", "Try.", "--follow"), 4)


def test_create_stores_task_goals_and_scope_and_status_escapes_them(cli, tmp_path):
    (tmp_path / "task").write_bytes(b"\xef\xbb\xbfFix it.\r\n\x1b[2JNow.\r\n\r\n")
    goals = "--goal", "true", "--goal", "echo ok", "--pattern", "^ok", "--protects", "tests/"
    options = "--from", tmp_path / "task", *goals, "--scope", "src/", "--title", "a\u202eb", "--json"
    (created,) = parse_json_lines(cli.run_cli("delivery", "create", "ask", *options))
    manifest = cli.reviewer.delivery_detail(created["id"]).manifest
    assert (manifest.task, manifest.scope) == ("Fix it.\n\x1b[2JNow.", ["src/"])
    assert list(manifest.goals) == [
        Goal(name="goal-1", verify_command="true"),
        Goal(name="goal-2", verify_command="echo ok", verify_pattern="^ok", protects=["tests/"]),
    ]
    output = get_stdout(cli.run_cli("delivery", "status", created["id"]))
    assert "\n  ^[[2JNow.\n" in output
    assert "\u202e" not in output
    monitored = get_stdout(
        cli.run_cli("delivery", "status", created["id"], token=cli.issue_token("mo", "monitor"))
    )
    assert "confirm" in monitored
    assert "Fix it" not in monitored
    assert get_error_reason(cli.run_cli("delivery", "create", "ask", stdin=b"A second.")) == "INTENT_CONFLICT"
    assert get_error_reason(cli.run_cli("delivery", "create", "ask", stdin=b"\xff\xfe")) == "INVALID_REQUEST"


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["goal"],
        ["create", "ask", "t", "--pattern", "ok"],
        ["create", "ask", "t", "--goal", ""],
        ["create", "ask", "t", "--goal", "true", "--pattern", "a", "--pattern", "b"],
        ["abandon", ""],
    ],
)
def test_delivery_invalid_arguments_exit_with_usage_error(arguments):
    with pytest.raises(SystemExit) as exit_info:
        parse_arguments(["delivery", *arguments])
    assert exit_info.value.code == 2


def test_goal_set_evaluate_and_remove_update_goal_list(cli):
    delivery_id = start_delivery(cli, goals=[Goal(name="fine", verify_command="true")]).id
    get_stdout(cli.run_cli("delivery", "goal", "set", delivery_id, "broken", "echo why; exit 1"))
    assert "why" in get_stdout(cli.run_cli("delivery", "goal", "evaluate", delivery_id), 4)
    assert [
        record["met"]
        for record in parse_json_lines(
            cli.run_cli("delivery", "goal", "evaluate", delivery_id, "fine", "--json")
        )
    ] == [True]
    get_stdout(cli.run_cli("delivery", "goal", "remove", delivery_id, "broken"))
    assert get_stdout(cli.run_cli("delivery", "goal", "list", delivery_id)) == "fine  met\n  $ true\n"


def test_linked_worktree_slot_appears_in_intents_status_and_watch(cli, start_terminal):
    main = cli.root
    cli.run_git("init", "-q")
    cli.run_git("commit", "-q", "--allow-empty", "-m", "first")
    cli.run_git("worktree", "add", "-q", "../linked")
    cli.root = main.with_name("linked")
    delivery_id = start_delivery(cli).id[:8]
    result = cli.run_cli("write", "a", token=cli.agent_token)
    assert get_error_reason(result) == "INTENT_CONFLICT"
    assert f"delivery abandon {delivery_id}" in result.stderr.decode()
    assert b"release" not in result.stderr

    cli.root = main
    assert f"the slot of delivery {delivery_id}" in get_stdout(cli.run_cli("intents"))
    assert f"{delivery_id} waiting at confirm (1/1)" in get_stdout(cli.run_cli("status"))
    watching = start_terminal(cli, "watch", "--from-start", "--all")
    watching.expect_output("workflow ask@1.0.0 published")
    # Two services publish these events, so they can arrive in either order.
    for line in (f"the slot of delivery {delivery_id}", f"{delivery_id}  waiting"):
        if line not in watching.text:
            watching.expect_output(line)


def test_delivery_with_bound_roles_logs_agent_messages(cli):
    require_confinement()
    assert "  Model    small\n" in get_stdout(cli.run_cli("providers"))
    unbound = cli.run_cli("delivery", "create", "check", "A task.")
    assert get_error_reason(unbound) == "INVALID_ROLES"
    assert b'\n  provider = "fake"\n' in unbound.stderr
    cli.write_files({".interlock/roles.toml": cli.fake_agent.render_roles("coder", "judge")})
    cli.fake_agent.set_script(
        [make_message_step("A \x1b[31mquince.\nAnother line.")], [make_verdict_step(True, "It is sound.")]
    )
    delivery = start_delivery(cli, "check", goals=[Goal(name="fine", verify_command="true")])
    assert delivery.state == DELIVERY_STATE_SUCCEEDED
    output = normalize_output(get_stdout(cli.run_cli("delivery", "log", "--search", "QUINCE")))
    assert "TIME  ID  code.1  note  coder\n  A ^[[31mquince.\n  Another line.\n" in output
    assert (
        "It is sound."
        in [
            record["text"]
            for record in parse_json_lines(cli.run_cli("delivery", "log", delivery.id, "--json"))
        ][-1]
    )


def test_mcp_in_delivery_serves_delivery_tools_and_pending_guidance(cli):
    delivery = start_delivery(cli)
    with connect_delivery_agent(cli, delivery) as model:
        assert {"claim", "release"}.isdisjoint(model.list_tools())
        model("add_note", text="The parser is fine.")
        model("set_goal", name="made", verify_command="mkdir made")
        model.call_expecting_error("ALREADY_EXISTS", "set_goal", name="made", verify_command="true")
        assert model.call_tool("give_verdict", passes=True, reason="I say so.").is_error
        for _ in range(2):
            model.call_expecting_error("EXECUTING", "evaluate_goals")
        cli.approve_action(wait_for_pending_action(cli, delivery.agent))
        assert get_text(
            wait_until(lambda: not (r := model.call_tool("evaluate_goals")).is_error and r)
        ).startswith("made: met")
        assert model("list_goals").startswith("made: met")

        message = model.call_expecting_error("PENDING", "write_file", path="asked", content="")
        assert "don't end your turn" in message
        assert cli.reviewer.get(extract_action_id(message)).session == "confirm.1"
    assert len(list(cli.reviewer.actions(requester=delivery.agent, family="terminal"))) == 1
    assert "The parser is fine." in [note.text for note in cli.reviewer.delivery_detail(delivery.id).notes]


def test_mcp_hold_keeps_call_open_until_decision(cli):
    delivery = start_delivery(cli)
    with connect_delivery_agent(cli, delivery, "--hold", "--wait", "3s") as model:
        call = model.start("write_file", path="asked", content="1")
        action = wait_for_pending_action(cli, delivery.agent)
        assert get_state(cli.reviewer.wait(action.id, 3.5)) == "PENDING"
        assert not call.done()
        cli.approve_action(action)
        assert not call.result().is_error
    assert cli.read_files() == {"asked": b"1"}
