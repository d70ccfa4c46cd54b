"""The MCP process's identity, start-up, reconnection and shutdown."""

import json
import signal
import socket
import subprocess
from datetime import timedelta

from interlock_common.auth.agent_tokens import ensure_agent_token
from support.checks import get_state, wait_until
from support.mcp_client import connect_client, extract_action_id, get_text, make_mcp_parameters
from support.subprocess_server import INTERLOCK, SubprocessServer


def test_start_with_non_agent_token_fails(clean_server):
    for token in (
        (clean_server.home / "operator.token").read_text(),
        clean_server.issue_token("mo", "monitor"),
        "junk",
    ):
        result = clean_server.run_cli("mcp", token=token)
        assert (bool(result.returncode), result.stdout) == (True, b"")
        assert b"INTERLOCK_TOKEN" in result.stderr
    assert b"not a directory" in clean_server.run_cli("mcp", "missing").stderr


def test_end_of_input_exits_cleanly(clean_server):
    result = clean_server.run_cli("mcp", stdin=b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n')
    assert (result.returncode, result.stderr) == (0, b"")


def test_one_socket_works_as_stdin_and_stdout(clean_server):
    server = make_mcp_parameters(clean_server)
    client_socket, server_socket = socket.socketpair()
    with server_socket:
        command, streams = [server.command, *server.args], {"stdin": server_socket, "stdout": server_socket}
        process = subprocess.Popen(command, env=server.env, cwd=server.cwd, **streams)
    client_socket.settimeout(30)
    with process, client_socket, client_socket.makefile() as responses:
        for number in range(20):
            client_socket.sendall(b'{"jsonrpc": "2.0", "id": %d, "method": "ping"}\n' % number)
            assert json.loads(responses.readline())["id"] == number


def test_session_in_subdirectory_is_confined_and_cleaned_up_on_exit(clean_server):
    clean_server.write_files({"app/a": b"a\n", "other": b"other"})
    clean_server.run_git("init", "--quiet", "--initial-branch", "topic")
    (clean_server.root / "app/up").symlink_to("../other")
    server = make_mcp_parameters(
        clean_server,
        directory=clean_server.root / "app",
        INTERLOCK_TOKEN=clean_server.issue_token("given", "agent"),
    )
    with connect_client(server) as model:
        model("read_text_file", path="a")
        written = clean_server.reviewer.get(extract_action_id(model("write_file", path="a", content="b\n")))
        assert (written.requester, written.workspace, written.branch) == ("given", "project", "topic")
        model("undo", ids=[written.id], paths=["a"])
        assert clean_server.read_files()["app/a"] == b"a\n"
        for path in ("../other", "up"):
            model.call_expecting_error("PATH_OUTSIDE_WORKSPACE", "read_text_file", path=path)
        model("claim", paths=["."])
        assert [intent.session for intent in clean_server.reviewer.intents()] == [written.session]
        background = extract_action_id(model("run", command="sleep 60", background=True))
    assert clean_server.reviewer.intents() == []
    assert get_state(clean_server.reviewer.wait(background, 15)) == "CANCELLED"


def test_sigterm_releases_claims_and_cancels_calls(clean_server):
    start = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
    messages = [
        {"id": 1, "method": "initialize", "params": start},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": {"name": "claim", "arguments": {"paths": ["a"]}}},
        {"id": 3, "method": "tools/call", "params": {"name": "run", "arguments": {"command": "touch a"}}},
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL}
    with subprocess.Popen(
        [INTERLOCK, "mcp", clean_server.root], env=clean_server.env, text=True, **pipes
    ) as server:
        server.stdin.writelines(json.dumps({"jsonrpc": "2.0", **message}) + "\n" for message in messages)
        server.stdin.flush()
        action = clean_server.wait_for_pending_action()
        wait_until(clean_server.reviewer.intents)
        server.terminate()
        assert server.wait(15) == -signal.SIGTERM
    assert clean_server.reviewer.intents() == []
    assert get_state(clean_server.reviewer.get(action.id)) == "CANCELLED"


def test_process_survives_server_restart_and_renews_token_until_revoked(tmp_path):
    server = SubprocessServer(tmp_path)
    write = {"path": "a", "content": "x"}
    with connect_client(make_mcp_parameters(server, "--wait", "200ms")) as model:
        assert "interlock serve" in model.call_expecting_error("UNAVAILABLE", "write_file", **write)
        model.call_expecting_error("UNAVAILABLE", "list_directory", path=".")
        assert not server.home.exists()

        (server.home / "agents").mkdir(parents=True)
        (server.home / "agents/mcp.token").write_text(
            server.issue_token("mcp", "agent", timedelta(seconds=-1))
        )
        with server:
            action_id = extract_action_id(model.call_expecting_error("PENDING", "write_file", **write))
            server.kill()
            model.call_expecting_error("UNAVAILABLE", "write_file", **write)
            server.address = "127.0.0.1:0"
            server.start()
            reviewer = server.create_client("rex", "reviewer")
            reviewer.approve(action_id, reviewer.get(action_id).digest)
            assert extract_action_id(model("write_file", **write)) == action_id
            assert [action.requester for action in reviewer.actions()] == ["mcp"]

            def read_file():
                return get_text(model.call_tool("read_text_file", path="a"))

            reviewer.revoke_tokens("mcp")
            assert read_file().startswith("UNAUTHENTICATED:")
            (server.home / "agents/mcp.token").write_text((server.home / "operator.token").read_text())
            wait_until(lambda: read_file().startswith("PERMISSION_DENIED:"))
            ensure_agent_token(server.home, "mcp", force_new=True)
            wait_until(lambda: read_file() == "x")
