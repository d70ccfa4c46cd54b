"""Detects whether bubblewrap is usable, and defines the arguments common to every invocation."""

import shutil
import subprocess
import sys
from dataclasses import dataclass

# No --die-with-parent: it would SIGKILL leftover processes, such as `git gc`, before they can clean up. Root
# keeps its capabilities unless they are dropped, and could remount everything writable.
_ISOLATION_OPTIONS = ("--unshare-pid", "--unshare-ipc", "--cap-drop", "ALL")
READ_ONLY_SYSTEM = ("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc")
NO_NETWORK_OPTION = "--unshare-net"
_PROBE_TIMEOUT_SECONDS = 3


@dataclass(frozen=True)
class Bubblewrap:
    """The result of probing bubblewrap. `command` is the prefix of every invocation."""

    unavailable_reason: str = ""  # Empty if bubblewrap is usable.
    command: tuple[str, ...] = ()
    can_isolate_network: bool = False


def find_bubblewrap() -> Bubblewrap:
    """Locates `bwrap` and probes which namespaces it can create. Blocks."""
    if sys.platform != "linux":
        return Bubblewrap("bubblewrap runs only on Linux")
    if not (program := shutil.which("bwrap")):
        return Bubblewrap("bubblewrap is not installed")
    command = (program, *_ISOLATION_OPTIONS)
    can_isolate_network = _can_run_shell(*command, NO_NETWORK_OPTION)
    if can_isolate_network or _can_run_shell(*command):
        return Bubblewrap(command=command, can_isolate_network=can_isolate_network)
    return Bubblewrap("bubblewrap may not make namespaces here, as in most containers")


def _can_run_shell(*command: str) -> bool:
    probe_command = [*command, *READ_ONLY_SYSTEM, "/bin/sh", "-c", ":"]
    try:
        return (
            subprocess.run(probe_command, capture_output=True, timeout=_PROBE_TIMEOUT_SECONDS).returncode == 0
        )
    except (OSError, subprocess.TimeoutExpired):
        return False
