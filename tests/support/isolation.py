"""Runs a program in a network namespace that has only loopback, with selected ports forwarded to the test."""

import fcntl
import os
import signal
import socket
import struct
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress

UNSHARE = ("unshare", "--net") if os.getuid() == 0 else ("unshare", "--map-root-user", "--net")
_SET_FLAGS, _UP = 0x8914, 0x1


def can_isolate():
    with suppress(OSError):
        return subprocess.run([*UNSHARE, "true"], capture_output=True).returncode == 0
    return False


@contextmanager
def start_isolated(command, ports=(), **options):
    """Yields the Popen of `command`.

    Inside, each of `ports` on 127.0.0.1 is forwarded to the same port outside.
    """
    parent_socket, child_socket = socket.socketpair()
    launcher = [sys.executable, "-I", "-S", __file__, str(child_socket.fileno()), " ".join(map(str, ports))]
    with parent_socket, child_socket:
        process = subprocess.Popen(
            [*UNSHARE, *launcher, *map(str, command)],
            pass_fds=[child_socket.fileno()],
            start_new_session=True,
            **options,
        )
        child_socket.close()
        listeners = [
            socket.socket(fileno=descriptor)
            for descriptor in socket.recv_fds(parent_socket, 1, len(ports))[1]
        ]
    for listener in listeners:
        threading.Thread(target=_accept_connections, args=[listener], daemon=True).start()
    with process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            for listener in listeners:
                listener.shutdown(socket.SHUT_RDWR)


def _accept_connections(listener):
    with listener, suppress(OSError):
        while True:
            threading.Thread(target=_forward_connection, args=[listener.accept()[0]], daemon=True).start()


def _forward_connection(inner):
    with inner, suppress(OSError), socket.create_connection(inner.getsockname()) as outer:
        reverse_copy = threading.Thread(target=_copy_stream, args=[outer, inner], daemon=True)
        reverse_copy.start()
        _copy_stream(inner, outer)
        reverse_copy.join()


def _copy_stream(source, sink):
    with suppress(OSError):
        while data := source.recv(2**16):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


def _enter_namespace(descriptor, ports, *command):
    """Runs inside the namespace: enables loopback, sends the listening sockets to the parent and executes
    `command`.
    """
    with socket.socket(fileno=int(descriptor)) as outside, socket.socket() as control:
        fcntl.ioctl(control, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))
        listeners = [socket.create_server(("127.0.0.1", int(port))) for port in ports.split()]
        socket.send_fds(outside, [b"."], [listener.fileno() for listener in listeners])
    os.execvp(command[0], command)


if __name__ == "__main__":
    _enter_namespace(*sys.argv[1:])
