"""Runs programs under `interlock exec`, in the session `SESSION`."""

import os
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

from interlock.states import is_final
from support.subprocess_server import INTERLOCK

SESSION = "s1"
EXEC = (INTERLOCK, "exec", "--session", SESSION, "--")


@contextmanager
def start_script(server, script, **options):
    """Yields the Popen of `interlock exec` for the bash `script`, with text pipes."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    options = (
        {"cwd": server.root, "env": server.env, "text": True, "start_new_session": True} | pipes | options
    )
    with subprocess.Popen([*EXEC, "bash", "-c", script], **options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def run_script(server, script, **options):
    """Runs the bash `script` under `interlock exec`, and returns its CompletedProcess."""
    with start_script(server, script, **options) as process:
        output, errors = process.communicate(timeout=60)
    return subprocess.CompletedProcess(script, process.returncode, output, errors)


def list_changes(server):
    """Returns the changed paths of each final action of the session that has any, oldest first."""
    actions = [action for action in server.reviewer.actions(session=SESSION) if is_final(action)]
    return [sorted(touched.path for touched in action.paths) for action in actions[::-1] if action.paths]


def undo_session(server, *paths):
    result = server.run_cli("undo", "--session", SESSION, "--yes", *paths)
    assert result.returncode == 0, result.stdout + result.stderr


def get_process_state(pid):
    """Returns the state letter of the process `pid`, or an empty string if it has exited."""
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0].replace("Z", "")
    return ""
