"""The commands that inspect actions and the server, and token management."""

import json
import os
import signal
import subprocess

from interlock import proposals
from support.cli_output import get_error_reason, get_stdout, normalize_output, parse_json_lines
from support.clocks import revoke_with_future_timestamp
from support.subprocess_server import INTERLOCK


def test_show_pending_action_prints_fields_and_diffs(cli):
    cli.write_files({"app.py": b"one\r\ntwo\r\n", "old": b"same\n"})
    change = proposals.together(proposals.edit("app.py", "two", "\t2"), proposals.move("old", "new"))
    action = cli.agent.propose(change, title="Tidy")
    assert normalize_output(get_stdout(cli.run_cli("show", action.id[:8]))).splitlines() == [
        "ID  pending  change app.py and 2 more",
        "  Title     Tidy",
        "  Asked by  ada in project, TIME",
        "  Rule      default",
        f"  Reason    {action.reason}",
        "  Undoable  yes",
        "  Digest    HASH",
        "",
        "modify file app.py",
        "@@ -1,2 +1,2 @@",
        " one^M",
        "-two^M",
        "+\t2^M",
        "",
        "move file old -> new",
    ]


def test_output_escapes_control_characters_from_agent(cli, start_terminal):
    action = cli.agent.write("a\u202e.txt", b"ok\rbad\x1b[2K\x1b]0;x\x07\n", title="t\x1b[8m\nfake row")
    for arguments in (["show", action.id], ["pending"], ["log"], ["pending", "--json"]):
        terminal = start_terminal(cli, *arguments, NO_COLOR="1")
        assert terminal.wait_for_exit() == 0
        assert b"\x1b" not in terminal.raw
        assert not set(terminal.text) & set("\r\x07\u202e")
        assert "\nfake row" not in terminal.text
    assert "+ok^Mbad^[[2K^[]0;x^G" in get_stdout(cli.run_cli("show", action.id))


def test_show_uses_colour_only_on_terminal(cli, start_terminal):
    action = cli.agent.write("a", "new\n")
    terminal = start_terminal(cli, "show", action.id)
    terminal.wait_for_exit()
    assert b"\x1b[32m+new\x1b[0m" in terminal.raw
    assert "\x1b" not in get_stdout(cli.run_cli("show", action.id))


def test_pending_defaults_to_current_workspace(cli, tmp_path):
    (tmp_path / "other").mkdir()
    (other,) = parse_json_lines(cli.run_cli("workspace", "add", "../other", "--json"))
    action = cli.create_client("ada", "agent", workspace=other["name"]).mkdir("a")
    default_result = cli.run_cli("pending")
    assert get_stdout(default_result) == ""
    assert b"--all" in default_result.stderr
    for arguments in (["--all"], ["-C", "../other"], ["-C", ".."], ["--workspace", "../other"]):
        assert action.id[:8] in get_stdout(cli.run_cli("pending", *arguments))
    assert action.id[:8] in get_stdout(cli.run_cli("pending", token=cli.issue_token("mo", "monitor")))
    get_stdout(cli.run_cli("workspace", "remove", other["name"]))
    assert other not in parse_json_lines(cli.run_cli("workspace", "list", "--json"))


def test_log_filters_select_matching_actions(cli):
    executed, pending = (
        cli.approve_action(cli.agent.write("src/a", "1")),
        cli.create_client("bo", "agent").mkdir("b"),
    )

    def list_action_ids(*arguments):
        return [action["id"] for action in parse_json_lines(cli.run_cli("log", "--json", *arguments))]

    assert list_action_ids("--since", "1h", ".") == [pending.id, executed.id]
    assert (
        list_action_ids("-n", 1)
        == list_action_ids("--agent", "bo")
        == list_action_ids("--state", "PENDING")
        == [pending.id]
    )
    assert list_action_ids("-C", "src", "a") == list_action_ids("--runs") == [executed.id]
    assert list_action_ids("--workspace", cli.workspace_name, cli.root / "src") == [executed.id]


def test_watch_exits_silently_on_sigint_and_resumes_after_cursor(cli):
    def start_watch(*arguments):
        command = [INTERLOCK, "watch", "--type", "action", *arguments]
        return subprocess.Popen(
            command, cwd=cli.root, env=cli.env, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        )

    action = cli.agent.mkdir("a")
    with start_watch("--from-start", "--json") as first:
        event = json.loads(first.stdout.readline())
        first.send_signal(signal.SIGINT)
        assert (event["actionId"], first.wait(), first.stderr.read()) == (action.id, 130, b"")
    cli.reviewer.reject(action.id)
    with start_watch("--after", event["cursor"]) as second:
        line = normalize_output(second.stdout.readline().decode())
        second.terminate()
    assert line == "TIME  ID  rejected   ada  mkdir a  decided by rex\n"


def test_approve_closed_stdout_exits_silently_without_approval(cli):
    action = cli.agent.write("a", "1")
    read_fd, write_fd = os.pipe()
    os.close(read_fd)
    with open(write_fd, "wb") as closed:
        result = subprocess.run(
            [INTERLOCK, "approve", action.id],
            env=cli.env,
            stdin=subprocess.DEVNULL,
            stdout=closed,
            stderr=subprocess.PIPE,
        )
    assert (result.returncode, result.stderr, cli.read_files()) == (141, b"", {})


def test_status_and_executors_report_server_state(cli):
    (status,) = parse_json_lines(cli.run_cli("status", "--json"))
    assert (status["address"], status["status"]["policy"]) == (cli.address, "review")
    assert str(cli.root) in get_stdout(cli.run_cli("status"))
    rows = dict(row.split()[:2] for row in get_stdout(cli.run_cli("executors", "--probe")).splitlines())
    assert (rows["file.edit"], rows["provider.call"]) == ("executor-ready", "observe-only")
    assert cli.reviewer.entries("container")[0].guidance in get_stdout(cli.run_cli("executors", "container"))


def test_token_create_after_future_dated_revocation_is_valid(cli):
    revoke_with_future_timestamp(cli, "late")
    token = get_stdout(cli.run_cli("token", "create", "late", "--role", "reviewer")).strip()
    get_stdout(cli.run_cli("pending", token=token))


def test_token_scoped_by_directory_is_valid_until_revoked(cli):
    token = get_stdout(cli.run_cli("token", "create", "brief", "--role", "agent", "--workspace", ".")).strip()
    assert [
        workspace["name"]
        for workspace in parse_json_lines(cli.run_cli("workspace", "list", "--json", token=token))
    ] == [cli.workspace_name]
    get_stdout(cli.run_cli("token", "revoke", "brief"))
    assert get_error_reason(cli.run_cli("pending", token=token)) == "UNAUTHENTICATED"
