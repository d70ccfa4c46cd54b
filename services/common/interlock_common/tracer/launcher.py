"""Starts a program under the seccomp filter."""

import errno
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from interlock_common.tracer.seccomp import install_filter
from interlock_common.tracer.syscalls import ARCHITECTURES

_MIN_KERNEL_VERSION = (5, 5)  # The first that lets an intercepted call continue.
_EXIT_CANNOT_EXECUTE = 126


class TracingUnavailableError(Exception):
    """The filter could not be installed, so the program was not started."""


def is_tracing_available() -> str:
    """Returns "" if this process can trace a child, or else the reason why not."""
    if reason := _check_platform():
        return reason
    reasons = []

    def probe_filter() -> None:
        try:
            os.close(install_filter(ARCHITECTURES[os.uname().machine]))
        except OSError as error:
            reasons.append(_describe_filter_error(error.errno or 0))

    thread = threading.Thread(target=probe_filter)  # A filter applies to one thread, and ends with it.
    thread.start()
    thread.join()
    return "".join(reasons)


def spawn_traced(
    arguments: Sequence[str], environment: Mapping[str, str], prepare_child: Callable[[], None] | None
) -> tuple[int, int]:
    """Implements `Tracer.spawn`. Returns the child's pid and the filter's listener."""
    if reason := _check_platform():
        raise TracingUnavailableError(reason)
    name = os.fsdecode(arguments[0])
    programs = [name] if "/" in name else [os.path.join(path, name) for path in os.get_exec_path(environment)]
    parent_socket, child_socket = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with parent_socket:
        with child_socket:
            if not (pid := os.fork()):
                try:
                    _run_child(child_socket, programs, arguments, environment, prepare_child)
                finally:
                    os._exit(_EXIT_CANNOT_EXECUTE)
        message, descriptors, _, _ = socket.recv_fds(parent_socket, 8192, 1)
        if descriptors and not (message := parent_socket.recv(8192)):  # A successful exec closes the socket.
            return pid, descriptors[0]
    for descriptor in descriptors:
        os.close(descriptor)
    os.waitpid(pid, 0)
    step, number, filename = (message or b"exec %d " % errno.ECHILD).split(b" ", 2)
    if step == b"filter":
        raise TracingUnavailableError(_describe_filter_error(int(number)))
    raise OSError(int(number), os.strerror(int(number)), os.fsdecode(filename) or name)


def _run_child(
    channel: socket.socket,
    programs: list[str],
    arguments: Sequence[str],
    environment: Mapping[str, str],
    prepare_child: Callable[[], None] | None,
) -> None:
    step = b"prepare"
    try:
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        if prepare_child:
            prepare_child()
        step = b"filter"
        listener = install_filter(ARCHITECTURES[os.uname().machine])
        # Nobody answers notifications until the exec, so nothing below may import a module or write a file.
        step = b"exec"
        rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, listener.to_bytes(4, sys.byteorder))
        channel.sendmsg([b"listener"], [rights])
        error_number = errno.ENOENT
        for program in programs:
            try:
                os.execve(program, list(arguments), environment)
            except OSError as error:
                if error_number in (errno.ENOENT, errno.ENOTDIR):
                    error_number = error.errno or 0
        channel.send(b"exec %d " % error_number)
    except OSError as error:
        channel.send(b"%s %d %s" % (step, error.errno or 0, os.fsencode(str(error.filename or ""))))
    except ValueError:  # A null byte in an argument.
        channel.send(b"exec %d " % errno.EINVAL)


def _check_platform() -> str:
    system = os.uname()
    if system.sysname != "Linux":
        return "write tracing needs Linux"
    if system.machine not in ARCHITECTURES or sys.maxsize < 2**32:
        return f"write tracing needs a 64-bit Python on x86-64 or arm64, and this machine is {system.machine}"
    if tuple(map(int, system.release.replace("-", ".").split(".")[:2])) < _MIN_KERNEL_VERSION:
        return f"write tracing needs Linux 5.5 or later, and this kernel is {system.release}"
    if os.path.realpath("/proc/self") != f"/proc/{os.getpid()}":
        return "/proc is not mounted for this PID namespace"
    with suppress(OSError), open("/proc/sys/kernel/yama/ptrace_scope", "rb") as file:
        if (scope := int(file.read())) > (2 if os.geteuid() == 0 else 1):
            return f"kernel.yama.ptrace_scope is {scope}, which forbids reading a child's memory"
    return ""


def _describe_filter_error(error_number: int) -> str:
    if error_number == errno.EBUSY:
        return "this process already runs under another seccomp listener"
    return f"the kernel refused the seccomp filter: {os.strerror(error_number)}"
