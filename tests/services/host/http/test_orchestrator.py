"""The orchestrator example, run against a real server."""

import subprocess
import sys
from pathlib import Path

from support.locations import REPOSITORY_ROOT

EXAMPLE = REPOSITORY_ROOT / "examples" / "orchestrator.py"


def test_orchestrator_undoes_one_session_and_keeps_others(server):
    env = server.env | {
        f"{role.upper()}_TOKEN": server.issue_token(role, role) for role in ("agent", "reviewer")
    }
    output = subprocess.check_output([sys.executable, EXAMPLE, server.root], env=env, text=True)
    assert "INTENT_CONFLICT" in output
    assert {Path(path).parent.name: content for path, content in server.read_files().items()} == {
        part: f"# {part}\n\nstatus: done\n".encode() for part in ("api", "tests")
    }
    assert server.monitor.intents() == []
