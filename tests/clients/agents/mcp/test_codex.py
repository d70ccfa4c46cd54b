"""A real Codex, with a scripted model, working through `interlock mcp`."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from support.checks import read_tree, wait_until
from support.codex import Codex
from support.scripted_model import make_tool_call
from support.subprocess_server import INTERLOCK

pytestmark = pytest.mark.codex

make_interlock_call = partial(make_tool_call, namespace="mcp__interlock")


def test_codex_session_is_reviewed_and_undone(server, tmp_path):
    server.write_files({"app.py": b"retries = 3\n", "notes/todo": b"keep\n"})
    before = read_tree(server.root)
    codex = Codex(tmp_path / "codex", server)
    codex.append_config(f"""
        [mcp_servers.interlock]
        command = {json.dumps(INTERLOCK)}
        args = ["mcp", "--name", "codex"]
        env.INTERLOCK_HOME = {json.dumps(str(server.home))}
        default_tools_approval_mode = "approve"
        required = true
        startup_timeout_sec = 60
    """)
    steps = [
        make_interlock_call("read_text_file", path=str(server.root / "app.py")),
        make_interlock_call("edit_file", path="app.py", edits=[{"oldText": "3", "newText": "5"}]),
        make_interlock_call("write_file", path="app.py", content="wiped\n"),
        make_interlock_call("run", command="rm -r notes && echo built | tee out.txt"),
        make_interlock_call("run", command="rm app.py"),
    ]

    with ThreadPoolExecutor() as pool:
        session = pool.submit(codex.run, *steps)

        def find_pending_action():
            assert not session.done(), session.result().results
            return next(server.reviewer.actions(states=["ACTION_STATE_PENDING"]), None)

        edit = server.approve_action(wait_until(find_pending_action))
        server.reviewer.reject(wait_until(find_pending_action).id, "Keep the retry setting.")
        server.approve_action(wait_until(find_pending_action))
        server.reviewer.reject(wait_until(find_pending_action).id, "We need that file.")
        read, edited, rejected, run_result, rejected_run = session.result().results

    assert "retries = 3" in read
    assert "+retries = 5" in edited
    assert "Keep the retry setting." in rejected
    assert "built" in run_result
    assert "We need that file." in rejected_run
    assert server.read_files() == {"app.py": b"retries = 5\n", "out.txt": b"built\n"}

    undo_result = server.run_cli("undo", "--agent", "codex", "--session", edit.session, "--yes")
    assert undo_result.returncode == 0, undo_result.stderr
    assert read_tree(server.root) == before
