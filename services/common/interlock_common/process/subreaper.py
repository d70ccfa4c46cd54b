"""A command's parent process, which terminates every descendant that the command leaves running.

It runs as a script in its own session, and supervises one command at a time. Its stdin is a control socket on
which the owner sends an output pipe, optionally sockets for the command's stdin and stdout, and then the
command. The response is three bytes: the exit code, whether the command left processes running, and whether
it exited by itself. EOF on the socket, whether the owner shut it down or died, terminates the command and the
subreaper.

It also hosts the tracer of a traced command, which must be an untraced ancestor of every traced process.
While such a command runs, the owner may send new write rules.
"""

import marshal
import os
import select
import signal
import socket
import sys
import time
from contextlib import suppress

TYPE_CHECKING = False  # Importing `typing` would slow the start of an untraced command.
if TYPE_CHECKING:
    from typing import Any

    from interlock_common.process.traced_command import TracedCommand

_GRACE_SECONDS = 1.0  # Between SIGTERM and SIGKILL, so that git can remove its locks.
_LINGER_SECONDS = 0.2  # For processes about to exit, such as the `tee` in `make > >(tee log)`.
_KILL_TIMEOUT_SECONDS = 4.0
_POLL_INTERVAL_SECONDS = 0.001
_PR_SET_CHILD_SUBREAPER = 36
_TERMINATION_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_EXIT_CANNOT_EXECUTE = 126


class _ProcessTree:
    """The process `child` and its descendants. With `is_wrapper`, `child` gets no SIGTERM."""

    def __init__(self, child: int, is_wrapper: bool, traced_command: "TracedCommand | None") -> None:
        self._child = child
        self.traced_command = traced_command
        self._sigterm_exempt = {child} if is_wrapper else set()
        self.exit_code: int | None = None

    def reap_children(self) -> bool:
        """Reaps the children that have exited. Returns whether any remain."""
        try:
            while (wait_result := os.waitpid(-1, os.WNOHANG))[0]:
                if wait_result[0] == self._child:
                    code = os.waitstatus_to_exitcode(wait_result[1])
                    self.exit_code = code if code >= 0 else 128 - code
        except ChildProcessError:
            return False
        return True

    def wait_for_input(self, descriptors: list[int], timeout_seconds: float | None = None) -> list[int]:
        """Returns those of `descriptors` that are readable, and serves the tracer meanwhile."""
        if self.traced_command:
            return self.traced_command.wait_for_input(descriptors, timeout_seconds)
        return select.select(descriptors, [], [], timeout_seconds)[0]

    def terminate_descendants(self) -> bool:
        """Sends SIGTERM, then SIGKILL. Returns whether any process had to be signalled."""
        if self._wait_for_exit(0 if self.exit_code is None else _LINGER_SECONDS):
            return False
        _send_signal(signal.SIGTERM, _list_descendants() - self._sigterm_exempt)
        if not self._wait_for_exit(_GRACE_SECONDS):
            deadline = time.monotonic() + _KILL_TIMEOUT_SECONDS
            while not self._wait_for_exit(_POLL_INTERVAL_SECONDS) and time.monotonic() < deadline:
                _send_signal(signal.SIGKILL, _list_descendants())  # Repeated, since they may be forking.
        return True

    def _wait_for_exit(self, timeout_seconds: float) -> bool:
        deadline = time.monotonic() + timeout_seconds
        while self.reap_children() or (sys.platform != "linux" and _list_descendants()):
            if time.monotonic() >= deadline:
                return False
            self.wait_for_input([], _POLL_INTERVAL_SECONDS)
        return True


def _list_descendants() -> set[int]:
    """Returns the pids of this process's descendants, and of the orphans in its session."""
    children: dict[int, list[int]] = {}
    own_pid = os.getpid()
    for pid, parent in _list_processes():
        try:
            if pid != own_pid:
                children.setdefault(own_pid if os.getsid(pid) == own_pid else parent, []).append(pid)
        except OSError:
            continue
    descendants = children.pop(own_pid, [])
    for pid in descendants:
        descendants += children.pop(pid, [])
    return set(descendants)


def _list_processes() -> list[tuple[int, int]]:
    """Returns the pid and parent pid of every process."""
    if sys.platform != "linux":
        with os.popen("/bin/ps -A -o pid= -o ppid=") as listing:
            return [(int(pid), int(parent)) for pid, parent in map(str.split, listing)]
    processes = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{name}/stat", "rb") as stat:
                processes.append((int(name), int(stat.read().rpartition(b")")[2].split()[1])))
        except (OSError, IndexError):
            continue
    return processes


def _send_signal(signal_number: int, pids: set[int]) -> None:
    for pid in pids:
        try:
            os.kill(pid, signal_number)
        except OSError:
            continue


def _adopt_orphans() -> None:
    """On Linux, makes this process the parent of orphaned descendants, in place of init."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _open_signal_pipe() -> int:
    """Returns a descriptor from which the number of each received signal can be read."""
    read_fd, write_fd = os.pipe()
    os.set_blocking(write_fd, False)
    signal.set_wakeup_fd(write_fd, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, *_TERMINATION_SIGNALS):
        signal.signal(number, lambda _number, _frame: None)
    return read_fd


def _start_watchdog(group: int, liveness_fd: int) -> int:
    """Starts a process that kills `group` at EOF on `liveness_fd`, as when this process gets SIGKILL."""
    arguments = ["sh", "-c", f"read _; kill -s KILL -- -{group} 2> /dev/null"]
    return os.posix_spawn("/bin/sh", arguments, {}, file_actions=[(os.POSIX_SPAWN_DUP2, liveness_fd, 0)])


def _create_traced_command(tracer_values: "tuple[Any, ...]", output: int) -> "TracedCommand":
    package_parent = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    if package_parent not in sys.path:
        sys.path.append(package_parent)  # Last, so that no installed package shadows the standard library.
    from interlock_common.process.traced_command import TracedCommand

    return TracedCommand(tracer_values, output)


def _spawn_untraced(
    arguments: list[bytes], environment: dict[bytes, bytes], redirections: dict[int, int]
) -> int:
    return os.posix_spawn(
        arguments[0],
        arguments,
        environment,
        file_actions=[(os.POSIX_SPAWN_DUP2, source, target) for target, source in redirections.items()],
        setpgroup=0,  # Otherwise the command's `kill 0` would signal the subreaper.
        setsigdef=(signal.SIGPIPE, signal.SIGXFSZ, signal.SIGQUIT),
    )


def _supervise_command(
    signal_fd: int, liveness_fd: int, output: int, *streams: int
) -> tuple[int, bool, bool]:
    arguments, environment, directory, is_wrapper, tracer_values = marshal.load(sys.stdin.buffer)
    null_fd, traced_command = os.open(os.devnull, os.O_RDONLY), None
    try:
        try:
            traced_command = _create_traced_command(tracer_values, output) if tracer_values else None
            os.chdir(directory)
            spawn = traced_command.spawn if traced_command else _spawn_untraced
            child = spawn(
                arguments, environment, {0: null_fd, 1: output, 2: output} | dict(enumerate(streams))
            )
        except OSError as error:
            os.write(
                output, os.fsencode(f"interlock: {os.fsdecode(error.filename or '')}: {error.strerror}\n")
            )
            return _EXIT_CANNOT_EXECUTE, False, True
        finally:
            for descriptor in (null_fd, output, *streams):
                os.close(descriptor)
            os.chdir("/")  # Otherwise an idle subreaper would prevent unmounting the workspace.
        return _wait_for_tree(
            _ProcessTree(child, is_wrapper, traced_command), _start_watchdog(child, liveness_fd), signal_fd
        )
    except Exception:  # The tracer failed, and the watchdog reaches only the command's process group.
        _send_signal(signal.SIGKILL, _list_descendants())
        raise
    finally:
        if traced_command:
            traced_command.finish()


def _wait_for_tree(tree: _ProcessTree, watchdog: int, signal_fd: int) -> tuple[int, bool, bool]:
    while tree.reap_children() and tree.exit_code is None:
        if 0 in tree.wait_for_input([0, signal_fd]):
            if not (tree.traced_command and tree.traced_command.read_write_rules(sys.stdin.buffer)):
                break
        elif set(os.read(signal_fd, 4096)) & set(_TERMINATION_SIGNALS):
            break
    _send_signal(signal.SIGKILL, {watchdog})
    with suppress(ChildProcessError):
        os.waitpid(watchdog, 0)  # Otherwise every command would wait one poll interval for it.
    tree.reap_children()
    has_exited = tree.exit_code is not None
    left_running = tree.terminate_descendants()
    return 128 + signal.SIGKILL if tree.exit_code is None else tree.exit_code, left_running, has_exited


def _serve_commands() -> None:
    _adopt_orphans()
    control, signal_fd = socket.socket(fileno=0), _open_signal_pipe()
    liveness_fd, _liveness_write_fd = os.pipe()
    while descriptors := socket.recv_fds(control, 1, 3)[1]:
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        while select.select([signal_fd], [], [], 0)[0]:  # Discard signals received while idle.
            os.read(signal_fd, 4096)
        control.sendall(bytes(_supervise_command(signal_fd, liveness_fd, *descriptors)))


if __name__ == "__main__":
    try:
        _serve_commands()
    except (EOFError, OSError):  # The owner has exited.
        os._exit(1)
    os._exit(0)
