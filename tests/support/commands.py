"""Detects whether a command's processes are running, and whether confinement and tracing are available."""

import fcntl
import os
import shutil
import subprocess
import sys
from functools import cache

from interlock_common.tracer.tracer import is_tracing_available
from support.checks import require_available

PYTHON = os.path.realpath(sys.executable)  # A virtual environment may lie where confinement hides it.


def make_lock_command(name):
    """Returns a command that locks the file `name` and sleeps. The lock is visible from any PID namespace."""
    script = "import fcntl,sys,time; f=open(sys.argv[1],chr(97)); fcntl.flock(f,2); print(file=f,flush=1)"
    return f"{PYTHON} -ISc '{script}; time.sleep(60)' {name}"


def is_locked(path):
    if not path.exists() or not path.stat().st_size:
        return False
    with path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def require_bubblewrap():
    require_available(_can_run_bubblewrap(), "bubblewrap")


def require_tracing():
    require_available(not is_tracing_available(), "write tracing")


@cache
def _can_run_bubblewrap():
    command = ["bwrap", "--ro-bind", "/", "/", "--proc", "/proc", "--unshare-pid", "--unshare-net", "true"]
    return shutil.which("bwrap") and subprocess.run(command, capture_output=True).returncode == 0
