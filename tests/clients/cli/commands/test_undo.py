"""Selective undo, and reading backups with `show`."""

import base64
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

from interlock import proposals
from interlock.v1 import action_pb2 as pb
from interlock_cli.undo_selection import select_actions
from support.checks import wait_until
from support.cli_output import get_error_reason, get_stdout, parse_json_lines
from support.subprocess_server import SubprocessServer


@pytest.fixture
def scanning_cli(tmp_path):
    with SubprocessServer(tmp_path, capture__trace=False) as server:
        yield server


def test_undo_intermixed_ids_options_and_paths_restores_selection(cli):
    first, second, _ = (cli.approve_action(cli.agent.write(name, "x\n")) for name in ("src/a", "src/b", "c"))
    output = get_stdout(cli.run_cli("undo", first.id[:8], "--except", "src/b", second.id[:4], "--yes", "src"))
    assert ("delete file src/a" in output, "delete file src/b" in output) == (True, False)
    assert sorted(cli.read_files()) == ["c", "src/b"]


def test_undo_ambiguous_id_or_path_is_usage_error(cli):
    action = cli.approve_action(cli.agent.write("cafe", "x"))
    get_stdout(cli.run_cli("undo", action.id, "cafe"), 2)
    get_stdout(cli.run_cli("undo", action.id, "./cafe"))
    assert cli.read_files() == {}


def test_undo_agent_and_session_filters_select_matching_actions(cli):
    cli.approve_action(cli.agent.write("plain", "x"))
    cli.approve_action(cli.create_client("ada", "agent", session="s1").write("in-session", "x"))
    cli.approve_action(cli.create_client("bob", "agent").write("bobs", "x"))
    cli.agent.read("bobs")
    cli.agent.write("never-approved", "x")

    assert "delete file plain" in get_stdout(cli.run_cli("undo", "--agent", "ada", "--dry-run"))
    get_stdout(cli.run_cli("undo", "--session", "s1"))
    assert sorted(cli.read_files()) == ["bobs", "plain"]
    get_stdout(cli.run_cli("undo", "--agent", "ada"))
    assert sorted(cli.read_files()) == ["bobs"]
    assert get_error_reason(cli.run_cli("undo", "--agent", "nobody")) == "NOTHING_TO_UNDO"


def test_undo_since_uses_run_time_and_skips_reviewer_undos(cli):
    cli.approve_action(cli.agent.write("old", "x"))
    undone, approved_late = (
        cli.approve_action(cli.agent.write("undone", "x")),
        cli.agent.write("waited", "x"),
    )
    start = time.time_ns()
    cli.approve_action(approved_late)
    reviewer_undo = cli.undo_action(undone)

    # Freeze the command's clock, or its start-up time would shift the time window.
    freeze_clock = f"undo_selection.time = SimpleNamespace(time_ns=lambda: {start + 60 * 10**9})"
    imports = "from types import *; from interlock_cli import main, undo_selection"
    script = f"{imports}; {freeze_clock}; exit(main.main())"
    command = [sys.executable, "-c", script, "undo", "--since", "1m"]
    assert reviewer_undo.id[:8] in get_stdout(
        subprocess.run(command, cwd=cli.root, env=cli.env, capture_output=True)
    )
    assert sorted(cli.read_files()) == ["old"]


def test_undo_repeated_selection_returns_first_undo(cli):
    cli.approve_action(cli.agent.write("a", "x"))
    first, repeated = (parse_json_lines(cli.run_cli("undo", "--since", "1h", "--json"))[0] for _ in range(2))
    assert (repeated["id"], cli.read_files()) == (first["id"], {})


def test_undo_session_includes_agent_undo_of_earlier_action(cli):
    earlier = cli.approve_action(cli.agent.write("a", "good"))
    cli.approve_action(cli.create_client("ada", "agent", session="s2").undo(earlier.id))
    get_stdout(cli.run_cli("undo", "--session", "s2"))
    assert cli.read_files() == {"a": b"good"}


def test_undo_conflict_hint_is_relative_to_current_directory(cli):
    cli.write_files({"src/my file": b"1\n", "src/b": b"1\n"})
    edits = [proposals.edit(path, "1", "2") for path in cli.read_files()]
    action = cli.approve_action(cli.agent.propose(proposals.together(*edits)))
    cli.write_files({"src/my file": b"mine\n"})
    result = cli.run_cli("undo", action.id, cwd=cli.root / "src")
    get_stdout(result, 1)
    assert b"UNDO_CONFLICT" in result.stderr
    assert b"--except 'my file'" in result.stderr
    get_stdout(cli.run_cli("undo", action.id, "--except", "my file", cwd=cli.root / "src"))
    assert cli.read_files() == {"src/my file": b"mine\n", "src/b": b"1\n"}


@pytest.mark.parametrize(("key", "code", "files"), [("y", 0, {}), ("n", 4, {"a": b"new\n"})])
def test_undo_on_terminal_prompts_for_confirmation(cli, start_terminal, key, code, files):
    terminal = start_terminal(cli, "undo", cli.approve_action(cli.agent.write("a", "new\n")).id)
    assert "-new" in terminal.expect_output("[y/N] ")
    terminal.send_keys(key)
    assert (terminal.wait_for_exit(), cli.read_files()) == (code, files)


def test_undo_stale_preview_prompts_again(cli, start_terminal):
    cli.write_files({"a": b"one\n\n\n"})
    terminal = start_terminal(cli, "undo", cli.approve_action(cli.agent.edit("a", "one", "1")).id)
    terminal.expect_output("[y/N] ")
    cli.write_files({"a": b"1\n\n\nmine\n"})
    terminal.send_keys("y")
    assert " mine" in terminal.expect_output("[y/N] ")
    terminal.send_keys("y")
    assert (terminal.wait_for_exit(), cli.read_files()) == (0, {"a": b"one\n\n\nmine\n"})


_SAVE_JUST_BEFORE_PROPOSING = """
import pathlib, sys
from interlock import Client
from interlock_cli.main import main

def propose(*arguments, real=Client.propose, **options):
    pathlib.Path("a").write_text("1\\n\\n\\nmine\\n")
    return real(*arguments, **options)

Client.propose = propose
sys.exit(main())
"""


def test_undo_yes_with_concurrent_edit_prints_new_preview(cli):
    cli.write_files({"a": b"one\n\n\n"})
    action = cli.approve_action(cli.agent.edit("a", "one", "1"))
    command = [sys.executable, "-c", _SAVE_JUST_BEFORE_PROPOSING, "undo", action.id, "--yes"]
    output = get_stdout(subprocess.run(command, cwd=cli.root, env=cli.env, capture_output=True, timeout=60))
    assert (output.count("+one"), output.count(" mine")) == (2, 1)
    assert cli.read_files() == {"a": b"one\n\n\nmine\n"}


@pytest.mark.parametrize(
    ("state", "running"), [("EXECUTING", [True]), ("PENDING", [False]), ("REJECTED", []), ("EXPIRED", [])]
)
def test_select_actions_excludes_action_with_stale_run(state, running):
    common = {"workspace": "w", "family": "file", "paths": [{"path": "a", "effect": pb.EFFECT_MODIFY}]}
    executed = pb.Action(id="1", state=pb.ACTION_STATE_EXECUTED, **common)
    other = pb.Action(id="2", state=f"ACTION_STATE_{state}", run={"id": "r"}, **common)
    client = SimpleNamespace(actions=lambda **_filter: [other, executed])
    selected, notes = select_actions(client, "w", "ada", None, None)
    assert (selected, ["running" in note for note in notes]) == ([executed], running)


def test_commit_log_and_summary_list_workspace_files_before_git_state(cli):
    cli.run_git("init", "--quiet")
    reviewer = cli.create_client("rex", "reviewer")
    both = reviewer.run("echo 1 > a && echo 2 > b && git add . && git commit -qm one")
    only_git = reviewer.run("git commit -q --allow-empty -m two")
    summaries = [action.run.summary for action in (both, only_git, cli.undo_action(only_git))]
    assert "Changed 2 paths and git's state." in summaries[0]
    assert all("Changed git's state." in summary for summary in summaries[1:])
    log = get_stdout(cli.run_cli("log"))
    assert ("a, 1 more and git's state" in log, log.count("git's state"), ".git/" in log) == (True, 3, False)


def test_show_path_prints_diff_or_exact_backup(cli, start_terminal):
    old = b"\x1b[2J\xff\r\n" + "é".encode() * 2**20
    cli.write_files({"src/a": old, "b": b"other\n"})
    change = proposals.together(proposals.edit("src/a", "[2J", "!"), proposals.edit("b", "other", "new"))
    action = cli.agent.propose(change)
    assert get_error_reason(cli.run_cli("show", action.id, "b", "--before")) == "NOT_FOUND"
    cli.approve_action(action)

    assert cli.run_cli("show", action.id, "--before", "a", cwd=cli.root / "src").stdout == old
    assert (
        base64.b64decode(
            parse_json_lines(cli.run_cli("show", action.id, "b", "--after", "--json"))[0]["data"]
        )
        == b"new\n"
    )
    assert (
        get_stdout(cli.run_cli("show", action.id, "b")) == "\nmodify file b\n@@ -1,1 +1,1 @@\n-other\n+new\n"
    )
    assert get_error_reason(cli.run_cli("show", action.id, "c")) == "NOT_FOUND"
    terminal = start_terminal(cli, "show", action.id, "src/a", "--before")
    assert terminal.wait_for_exit() == 0
    assert terminal.text == "^[[2J<FF>^M\n" + "é" * 2**20 + "\n"


def test_undo_command_restores_uncertain_path_only_if_named(scanning_cli):
    cli = scanning_cli
    reviewer = cli.create_client("rex", "reviewer")
    waiting = reviewer.run("touch began; until [ -e made ]; do sleep 0.05; done", detach=True)
    wait_until((cli.root / "began").exists)
    command = reviewer.run("echo new > made")
    reviewer.wait(waiting.id)
    assert "+new" in get_stdout(cli.run_cli("show", command.id, "made"))
    result = cli.run_cli("undo", command.id, "--yes")
    assert "made  uncertain" in get_stdout(result, 1)
    assert b"UNDO_CONFLICT" in result.stderr
    get_stdout(cli.run_cli("undo", command.id, "made"))
    assert sorted(cli.read_files()) == ["began"]


def test_expired_backup_fails_undo_and_show_and_appears_in_log(tmp_path):
    with SubprocessServer(tmp_path, backups__max_age="1s") as server:
        old = server.reviewer.write("old", "x")
        time.sleep(1)
        server.restart()
        wait_until(lambda: server.reviewer.get(old.id).backup_expired)
        server.reviewer.write("new", "x")
        assert get_error_reason(server.run_cli("undo", "--since", "1h")) == "BACKUP_EXPIRED"
        assert get_error_reason(server.run_cli("show", old.id, "old")) == "BACKUP_EXPIRED"
        assert "backup expired" in get_stdout(server.run_cli("log", "old"))
        assert sorted(server.read_files()) == ["new", "old"]


def test_undo_output_names_unrestored_and_retained_paths(scanning_cli):
    cli = scanning_cli
    cli.write_files({".venv/lib/patched.py": b"fix\n", "removed": b"1\n"})
    command = cli.create_client("rex", "reviewer").run("mv .venv renamed; rm removed")
    output = get_stdout(cli.run_cli("undo", command.id, "--yes"))
    assert ".venv" in output.splitlines()[-1]
    assert "renamed" in output.splitlines()[-1]
    assert cli.read_files() == {"renamed/lib/patched.py": b"fix\n", "removed": b"1\n"}
