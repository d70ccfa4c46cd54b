"""The writes of a program under `interlock exec` become actions of its session."""

import json
import os
import signal
import subprocess

import pytest

from interlock.v1.delegation_pb2 import Burst
from interlock.v1.proposal_pb2 import Proposal
from support.checks import assert_raises_reason, get_state, read_tree, wait_until
from support.exec_sessions import (
    EXEC,
    SESSION,
    get_process_state,
    list_changes,
    run_script,
    start_script,
    undo_session,
)
from support.subprocess_server import INTERLOCK


def test_burst_under_review_preset_is_executed_and_undone(any_layout_server, user_home):
    server = any_layout_server
    server.write_files({"app.py": b"v1\n", "old/a.txt": b"a\n"})
    (user_home / "letter.txt").write_text("only copy\n")
    before = read_tree(server.root)
    result = run_script(server, "echo v2 > app.py; rm -r old ~/letter.txt; echo done; exit 7")
    assert (result.returncode, result.stdout) == (7, "done\n")
    (summary,) = result.stderr.splitlines()
    assert f"`interlock undo --session {SESSION}`" in summary
    for action in server.reviewer.actions():
        assert (get_state(action), action.requester, action.session) == ("EXECUTED", "bash", SESSION)
        assert (action.verdict.rule, action.verdict.reviewer) == ("(exec)", "operator")
        assert server.run_cli("show", action.id).returncode == 0
    undo_session(server)
    assert read_tree(server.root) == before
    assert (user_home / "letter.txt").read_text() == "only copy\n"
    wait_until(lambda: not [*server.home.glob("spools/*"), *server.home.glob("exec/*")])


def test_bursts_are_recorded_while_agent_runs_and_undone_together(server):
    with start_script(server, "echo 1 > a; read; echo 2 > a; touch b") as process:
        wait_until(lambda: list_changes(server) == [["a"]])
        process.communicate("\n")
    assert list_changes(server)[1:] in ([["a", "b"]], [["a"], ["b"]])
    undo_session(server)
    assert server.read_files() == {}


def test_undo_reverses_commit_made_in_burst(server):
    server.write_files({"app.py": b"v1\n"})
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "first"]):
        server.run_git(*arguments)
    head = server.run_git("rev-parse", "HEAD")
    assert run_script(server, "echo v2 > app.py; git commit -qam second").returncode == 0
    undo_session(server)
    assert (server.run_git("rev-parse", "HEAD"), server.run_git("status", "--porcelain")) == (head, b"")


def test_program_without_net_change_leaves_no_action(server):
    assert run_script(server, "ls; touch scratch; rm scratch").returncode == 0
    assert list_changes(server) == []


def test_burst_proposed_by_agent_is_refused(server):
    proposal = Proposal(family="terminal", kind="run", burst=Burst(agent="ada", spool_id="exec-0-0"))
    with assert_raises_reason("PERMISSION_DENIED"):
        server.agent.propose(proposal)


def test_burst_with_spool_of_other_run_is_refused(server):
    proposal = Proposal(family="terminal", kind="run", burst=Burst(agent="ada", spool_id="../agents"))
    with assert_raises_reason("INVALID_REQUEST"):
        server.reviewer.propose(proposal)


def test_agent_gets_agent_token_in_place_of_reviewer_token(server):
    environment = server.env | {"INTERLOCK_TOKEN": server.issue_token("rex", "reviewer")}
    result = run_script(server, f"{INTERLOCK} freeze", env=environment)
    assert "PERMISSION_DENIED" in result.stderr


def test_exec_with_agent_token_is_refused(server):
    result = server.run_cli("exec", "--", "touch", "a", token=server.issue_token("ada", "agent"))
    assert b"PERMISSION_DENIED" in result.stderr
    assert server.read_files() == {}


def test_nested_exec_is_refused(server):
    result = run_script(server, f"env -u INTERLOCK_TOKEN {INTERLOCK} exec -- touch a")
    assert "EXECUTOR_NOT_READY" in result.stderr
    assert server.read_files() == {}


def test_intent_claimed_during_session_blocks_write(server):
    server.write_files({"api/routes.py": b"v1\n"})
    with start_script(server, "echo up; while echo >> api/routes.py; do sleep 0.1; done") as process:
        process.stdout.readline()
        server.agent.claim(["api"], ttl=60)
        assert "(intent)" in process.communicate(timeout=60)[1]


def test_leftover_process_is_traced_without_holding_prompt(server, tmp_path):
    os.mkfifo(tmp_path / "resume")
    script = f"(read < {tmp_path}/resume; echo late > late.txt) &> /dev/null < /dev/null & echo $PPID"
    with start_script(server, script) as process:
        supervisor_pid = int(process.communicate(timeout=60)[0])
        (tmp_path / "resume").write_text("\n")
        wait_until(lambda: list_changes(server) == [["late.txt"]])
    wait_until(lambda: not get_process_state(supervisor_pid))


def test_writes_during_server_restart_are_recorded(server):
    server.write_files({"a": b"v1\n"})
    with start_script(server, "echo up; read; rm a; echo removed; read") as process:
        process.stdout.readline()
        server.kill()
        print(file=process.stdin, flush=True)
        assert process.stdout.readline() == "removed\n"
        server.start()
        process.communicate("\n", timeout=60)
    undo_session(server)
    assert server.read_files() == {"a": b"v1\n"}


def test_spool_left_without_server_is_recorded_by_next_exec(server):
    server.write_files({"a": b"v1\n"})
    with start_script(server, "echo $PPID; read; rm a") as process:
        supervisor_pid = int(process.stdout.readline())
        server.kill()
        assert "UNAVAILABLE" in process.communicate("\n", timeout=60)[1]
    os.kill(supervisor_pid, signal.SIGKILL)
    server.start()
    assert server.run_cli("exec", "--", "true").returncode == 0
    undo_session(server)
    assert server.read_files() == {"a": b"v1\n"}


def test_tracer_death_terminates_agent_and_records_spool(server):
    server.write_files({"a": b"v1\n"})
    with start_script(server, "trap '' TERM; setsid sleep 600 & rm a; echo $PPID $$ $!; read") as process:
        supervisor_pid, *agent_pids = map(int, process.stdout.readline().split())
        os.kill(supervisor_pid, signal.SIGKILL)
        assert process.wait(60) == 125
    assert not any(map(get_process_state, agent_pids))
    undo_session(server, "a")  # A write whose end the tracer didn't see is uncertain, so it must be named.
    assert server.read_files() == {"a": b"v1\n"}


def test_exec_without_server_starts_one_and_adds_repository(tmp_path):
    home, root = tmp_path / "home", tmp_path / "project"
    (root / "src").mkdir(parents=True)
    subprocess.run(["git", "init", "-q", root], check=True)
    addresses = dict.fromkeys(("INTERLOCK_LISTEN", "INTERLOCK_WEB"), "127.0.0.1:0")
    environment = os.environ | addresses | {"INTERLOCK_HOME": str(home), "MODEL_API_KEY": "dummy"}
    options = {"env": environment, "cwd": root / "src", "capture_output": True, "timeout": 100}
    try:
        assert subprocess.run([*EXEC, "touch", "a"], **options).returncode == 0
        assert json.loads((home / "workspaces.json").read_text())["roots"] == [str(root)]
        with open(f"/proc/{json.loads((home / 'server.json').read_text())['pid']}/environ") as file:
            assert "MODEL_API_KEY" not in file.read()
        assert subprocess.run([INTERLOCK, "undo", "--session", SESSION, "--yes"], **options).returncode == 0
        assert not (root / "src/a").exists()
    finally:
        os.kill(json.loads((home / "server.json").read_text())["pid"], signal.SIGKILL)


@pytest.mark.parametrize("directory", [".", ".."])
def test_user_home_and_its_ancestors_are_not_added_as_workspace(server, user_home, directory):
    result = run_script(server, "touch ~/a", cwd=user_home / directory)
    assert "INVALID_PATH" in result.stderr
    assert not (user_home / "a").exists()
