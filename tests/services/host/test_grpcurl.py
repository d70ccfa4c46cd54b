"""Runs the grpcurl commands in docs/api.md verbatim: a client with only reflection."""

import json
import shutil
import subprocess
from pathlib import Path

from support.checks import require_available
from support.manual import read_code_blocks
from support.subprocess_server import INTERLOCK


def test_documented_commands_propose_approve_undo_and_watch(server):
    require_available(shutil.which("grpcurl"), "grpcurl")
    setup, listing, propose, approve, undo, watch = read_code_blocks("api", "With grpcurl")
    env = server.env | {"INTERLOCK_ADDRESS": server.address}
    env["PATH"] = f"{Path(INTERLOCK).parent}:{env['PATH']}"

    def run_commands(commands, **variables):
        shell = ["sh", "-c", setup + commands]
        process = subprocess.run(shell, env=env | variables, capture_output=True, text=True, timeout=60)
        assert process.stdout, process.stderr
        return process.stdout

    server.write_files({"app.py": b"retries = 1\n"})
    assert "interlock.v1.GuardedActionService" in run_commands(listing)

    action = json.loads(run_commands(propose))["action"]
    assert (action["state"], server.read_files()) == ("ACTION_STATE_PENDING", {"app.py": b"retries = 1\n"})
    assert "ACTION_STATE_EXECUTED" in run_commands(approve, ID=action["id"], DIGEST=action["digest"])
    assert server.read_files() == {"app.py": b"retries = 3\n"}

    undone = json.loads(run_commands(undo, ID=action["id"]))["action"]
    assert server.read_files() == {"app.py": b"retries = 1\n"}
    assert undone["id"] in run_commands(watch)
