"""The seccomp filter, and the listener on which its notifications arrive."""

import ctypes
import errno
import fcntl
import os
import struct
from contextlib import suppress

from interlock_common.tracer.libc import call_libc
from interlock_common.tracer.syscalls import IO_URING_SETUP, OPEN, OPEN_HANDLE, WRITE_FLAGS, Architecture

_LOAD, _JUMP_IF_EQUAL, _JUMP_IF_AT_LEAST, _JUMP_IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_ALLOW, _NOTIFY, _FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000
_NUMBER_OFFSET, _ARCH_OFFSET, _ARGUMENTS_OFFSET = 0, 4, 16
_X32_SYSCALL_BIT = 0x40000000
_SKIPPED_SYSCALL = 0xFFFFFFFF  # A debugger cancels a call by setting its number to -1.

_PR_SET_NO_NEW_PRIVS = 38
_SET_MODE_FILTER = 1
_FLAG_SPEC_ALLOW, _FLAG_NEW_LISTENER, _FLAG_WAIT_KILLABLE_RECV = 4, 8, 32
_IOCTL_RECEIVE, _IOCTL_SEND, _IOCTL_SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_IOCTL_ID_VALID = 0x80082102  # The original number, which every kernel accepts.
_SYNC_WAKE_UP = 1
_RESPONSE_CONTINUE = 1
_NOTIFICATION = struct.Struct("QIIiIQ6Q")
_RESPONSE = struct.Struct("QqiI")
_NOTIFICATION_ID = struct.Struct("Q")


def build_filter(architecture: Architecture) -> bytes:
    """Returns a BPF program that notifies of path-changing calls, and of every call of a foreign ABI."""
    program = [
        (_LOAD, 0, 0, _ARCH_OFFSET),
        (_JUMP_IF_EQUAL, 1, 0, architecture.audit_arch),
        (_RETURN, 0, 0, _NOTIFY),
        (_LOAD, 0, 0, _NUMBER_OFFSET),
        (_JUMP_IF_EQUAL, 2, 0, _SKIPPED_SYSCALL),
        (_JUMP_IF_AT_LEAST, 0, 1, _X32_SYSCALL_BIT),
        (_RETURN, 0, 0, _NOTIFY),
        (_JUMP_IF_EQUAL, 0, 1, IO_URING_SETUP),  # The operations of a ring bypass seccomp.
        (_RETURN, 0, 0, _FAIL | errno.ENOSYS),
    ]
    for number, syscall in architecture.syscalls.items():
        body = [(_RETURN, 0, 0, _NOTIFY)]
        if syscall.operation in (OPEN, OPEN_HANDLE) and syscall.flags is not None:
            load_flags = (_LOAD, 0, 0, _ARGUMENTS_OFFSET + 8 * syscall.flags)
            body = [load_flags, (_JUMP_IF_ANY_BIT, 0, 1, WRITE_FLAGS), *body, (_RETURN, 0, 0, _ALLOW)]
        program += [(_JUMP_IF_EQUAL, 0, len(body), number), *body]
    program.append((_RETURN, 0, 0, _ALLOW))
    return b"".join(struct.pack("HBBI", *instruction) for instruction in program)


def install_filter(architecture: Architecture) -> int:
    """Installs the filter on the calling thread and its future descendants. Returns the listener."""
    instructions = build_filter(architecture)
    buffer = ctypes.create_string_buffer(instructions)
    program = struct.pack("HP", len(instructions) // 8, ctypes.addressof(buffer))
    call_libc("prctl", *map(ctypes.c_long, (_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)))
    arguments = ctypes.c_long(architecture.seccomp_number), _SET_MODE_FILTER
    flags = _FLAG_NEW_LISTENER | _FLAG_SPEC_ALLOW  # Before Linux 5.16, a filter otherwise slows all code.
    try:
        return call_libc("syscall", *arguments, flags | _FLAG_WAIT_KILLABLE_RECV, program)
    except OSError as error:
        if error.errno != errno.EINVAL:  # EINVAL: before Linux 5.19.
            raise
    return call_libc("syscall", *arguments, flags, program)


class Notification:
    """A system call of the thread `thread_id`, which waits for a response."""

    __slots__ = ("arguments", "audit_arch", "id", "number", "thread_id")

    def __init__(self, data: bytearray) -> None:
        values: tuple[int, ...] = _NOTIFICATION.unpack(data)
        self.id, self.thread_id, _, self.number, self.audit_arch = values[:5]
        self.arguments = values[6:]


class Listener:
    """Receives and answers the notifications on `descriptor`."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        os.set_inheritable(descriptor, False)
        with suppress(OSError):  # Before Linux 6.6.
            fcntl.ioctl(descriptor, _IOCTL_SET_FLAGS, _SYNC_WAKE_UP)

    def receive_notification(self) -> Notification | None:
        """Returns the next notification, or None if its call was interrupted. Blocks unless one is ready."""
        buffer = bytearray(_NOTIFICATION.size)
        try:
            fcntl.ioctl(self.descriptor, _IOCTL_RECEIVE, buffer)
        except (FileNotFoundError, InterruptedError):
            return None
        return Notification(buffer)

    def is_waiting(self, notification: Notification) -> bool:
        """Returns whether the caller still waits, which proves that its thread id was not reused."""
        return self._send_request(_IOCTL_ID_VALID, _NOTIFICATION_ID.pack(notification.id))

    def send_response(self, notification: Notification, error_number: int = 0) -> None:
        """Fails the call with `error_number`, or lets it continue if that is 0."""
        flags = 0 if error_number else _RESPONSE_CONTINUE
        self._send_request(_IOCTL_SEND, _RESPONSE.pack(notification.id, 0, -error_number, flags))

    def _send_request(self, request: int, data: bytes) -> bool:
        while True:
            try:
                fcntl.ioctl(self.descriptor, request, data)
            except InterruptedError:
                continue
            except FileNotFoundError:  # The caller was killed or interrupted.
                return False
            return True
