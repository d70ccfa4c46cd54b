"""Decodes a system call into the changes that it would make."""

import errno
import os
import stat
import struct
from collections.abc import Callable

from interlock_common.tracer import syscalls
from interlock_common.tracer.caller import UntraceableCallError, read_memory, read_path
from interlock_common.tracer.hard_links import HardLinkIndex
from interlock_common.tracer.libc import AT_FDCWD, get_status
from interlock_common.tracer.resolver import NO_LOCATION, Location, resolve_path
from interlock_common.tracer.seccomp import Notification
from interlock_common.tracer.syscalls import Syscall

OPEN = 0  # The file is opened for writing, and created if absent.
TRUNCATE = 1
SET_METADATA = 2
SET_TIMES = 3
CREATE = 4
UNLINK = 5  # The entry is removed or replaced.
MOVE = 6  # The entry leaves the path, and continues to exist under another.

_AT_SYMLINK_NOFOLLOW, _AT_SYMLINK_FOLLOW, _AT_EMPTY_PATH = 0x100, 0x400, 0x1000
_RENAME_NOREPLACE, _RENAME_EXCHANGE = 1, 2
_RESOLVE_IN_ROOT = 0x10
_OPEN_HOW = struct.Struct("QQQ")
_ATTRIBUTE_ACTIONS = {
    syscalls.TRUNCATE: TRUNCATE,
    syscalls.SET_METADATA: SET_METADATA,
    syscalls.SET_TIMES: SET_TIMES,
}


class Intent:
    """A change that a call would make to the host's `path`, whose current `lstat` is `status`.

    A rename moves the entry at `source`, whose `lstat` is `source_status`, to `path`.
    """

    __slots__ = ("action", "creates_directory", "path", "source", "source_status", "status")

    def __init__(self, action: int, path: bytes, status: os.stat_result | None) -> None:
        self.action = action
        self.path = path
        self.status = status
        self.source: bytes | None = None
        self.source_status: os.stat_result | None = None
        self.creates_directory = False


class IntentDecoder:
    """Decodes the calls of one process tree.

    `wait_for_calls(directory)` returns once the running calls under `directory` have taken effect.
    """

    def __init__(self, hard_links: HardLinkIndex, wait_for_calls: Callable[[bytes], None]) -> None:
        self._hard_links = hard_links
        self._wait_for_calls = wait_for_calls

    def decode_call(self, syscall: Syscall, call: Notification) -> list[Intent]:
        """Returns the intents of `call`: none if it must fail. Raises UntraceableCallError."""
        flags = 0 if syscall.flags is None else call.arguments[syscall.flags]
        try:
            return self._decode_operation(syscall, call, flags)
        except OSError as error:
            if error.errno == errno.EFAULT:
                return []
            raise UntraceableCallError from error

    def _decode_operation(self, syscall: Syscall, call: Notification, flags: int) -> list[Intent]:
        operation = syscall.operation
        if operation == syscalls.OPEN:
            return self._decode_open(syscall, call, syscalls.WRITE_FLAGS if syscall.flags is None else flags)
        if operation == syscalls.OPEN_HOW:
            how = read_memory(call.thread_id, flags, _OPEN_HOW.size).ljust(_OPEN_HOW.size, b"\0")
            flags, _, resolve_flags = _OPEN_HOW.unpack(how)
            return self._decode_open(syscall, call, flags, bool(resolve_flags & _RESOLVE_IN_ROOT))
        if operation in _ATTRIBUTE_ACTIONS:
            follows_symlink = syscall.follows_symlink and not flags & _AT_SYMLINK_NOFOLLOW
            allows_empty = bool(flags & _AT_EMPTY_PATH) or operation == syscalls.SET_TIMES
            location = _locate(call, syscall.descriptor, syscall.path, follows_symlink, allows_empty)
            return self._list_inode_intents(_ATTRIBUTE_ACTIONS[operation], location)
        if operation == syscalls.RENAME:
            return self._decode_rename(syscall, call, flags)
        if operation == syscalls.LINK:
            return self._decode_link(syscall, call, flags)
        if operation == syscalls.OPEN_HANDLE:
            raise UntraceableCallError
        path, status = _locate(call, syscall.descriptor, syscall.path)
        if operation == syscalls.UNLINK:
            return [Intent(UNLINK, path, status)] if path and status else []
        intent = Intent(CREATE, path, None)
        intent.creates_directory = operation == syscalls.MKDIR
        return [intent] if path and not status else []

    def _decode_open(
        self, syscall: Syscall, call: Notification, flags: int, is_descriptor_root: bool = False
    ) -> list[Intent]:
        if not flags & syscalls.WRITE_FLAGS or flags & (os.O_PATH | os.O_DIRECTORY):  # O_TMPFILE has no name.
            return []
        is_exclusive = flags & os.O_CREAT and flags & os.O_EXCL
        follows_symlink = not (is_exclusive or flags & os.O_NOFOLLOW)
        path, status = _locate(
            call, syscall.descriptor, syscall.path, follows_symlink, False, is_descriptor_root
        )
        if not status:
            return [Intent(OPEN, path, None)] if path and flags & os.O_CREAT else []
        if is_exclusive or not stat.S_ISREG(status.st_mode) or not flags & syscalls.WRITE_FLAGS & ~os.O_CREAT:
            return []
        return self._list_inode_intents(OPEN, (path, status))

    def _list_inode_intents(self, action: int, location: Location) -> list[Intent]:
        """Returns an intent for each name of the inode at `location`."""
        path, status = location
        if not status:
            return []
        if stat.S_ISDIR(status.st_mode) or status.st_nlink <= bool(path):
            return [Intent(action, path, status)] if path else []
        if not path and not stat.S_ISREG(status.st_mode):  # A pipe or socket.
            return []
        return [Intent(action, name, status) for name in self._hard_links.find_paths(path, status)]

    def _decode_link(self, syscall: Syscall, call: Notification, flags: int) -> list[Intent]:
        path, status = _locate(call, syscall.target_descriptor, syscall.target_path)
        if not path or status:
            return []
        follows_symlink, allows_empty = bool(flags & _AT_SYMLINK_FOLLOW), bool(flags & _AT_EMPTY_PATH)
        source, source_status = _locate(call, syscall.descriptor, syscall.path, follows_symlink, allows_empty)
        if source_status:
            self._hard_links.add_path(source_status.st_ino, source)
            self._hard_links.add_path(source_status.st_ino, path)
        return [Intent(CREATE, path, None)]

    def _decode_rename(self, syscall: Syscall, call: Notification, flags: int) -> list[Intent]:
        source, source_status = _locate(call, syscall.descriptor, syscall.path)
        target, target_status = _locate(call, syscall.target_descriptor, syscall.target_path)
        if not (source and target and source_status) or (target + b"/").startswith(source + b"/"):
            return []
        if os.lstat(os.path.dirname(source)).st_dev != os.lstat(os.path.dirname(target)).st_dev:
            return []
        if source.startswith(target + b"/") or flags & (
            _RENAME_NOREPLACE if target_status else _RENAME_EXCHANGE
        ):
            return []
        if target_status and os.path.samestat(source_status, target_status):
            return []
        moves = [(source, target, self._list_tree(source, source_status))]
        intents = {}
        if target_status and flags & _RENAME_EXCHANGE:
            moves.append((target, source, self._list_tree(target, target_status)))
        elif target_status:
            if stat.S_ISDIR(source_status.st_mode) != stat.S_ISDIR(target_status.st_mode):
                return []
            if len(self._list_tree(target, target_status)) > 1:
                return []
            intents[target] = Intent(UNLINK, target, target_status)
        for old_root, _, tree in moves:
            intents.update(
                {old_root + suffix: Intent(MOVE, old_root + suffix, status) for suffix, status in tree}
            )
        for old_root, new_root, tree in moves:
            for suffix, status in tree:
                path = new_root + suffix
                intent = intents.setdefault(path, Intent(CREATE, path, None))
                intent.source, intent.source_status = old_root + suffix, status
                intent.creates_directory = stat.S_ISDIR(status.st_mode)
                if status.st_nlink > 1 and not intent.creates_directory:
                    self._hard_links.add_path(status.st_ino, path)
        return list(intents.values())

    def _list_tree(self, root: bytes, root_status: os.stat_result) -> list[tuple[bytes, os.stat_result]]:
        """Returns the path suffix and `lstat` of `root` and of each of its descendants."""
        if stat.S_ISDIR(root_status.st_mode):
            self._wait_for_calls(root)
        tree = [(b"", root_status)]
        for suffix, status in tree:
            if stat.S_ISDIR(status.st_mode):
                for name in os.listdir(root + suffix):
                    if entry_status := get_status(root + suffix + b"/" + name):
                        tree.append((suffix + b"/" + name, entry_status))
        return tree


def _locate(
    call: Notification,
    descriptor_index: int | None,
    path_index: int | None,
    follows_symlink: bool = False,
    allows_empty: bool = False,
    is_descriptor_root: bool = False,
) -> Location:
    descriptor = AT_FDCWD
    if descriptor_index is not None:
        descriptor = ((call.arguments[descriptor_index] & 0xFFFFFFFF) ^ 0x80000000) - 0x80000000  # A C int.
    path = b""
    if path_index is not None:
        if address := call.arguments[path_index]:
            path = read_path(call.thread_id, address)
        if not path and not allows_empty:
            return NO_LOCATION
    return resolve_path(call.thread_id, descriptor, path, follows_symlink, is_descriptor_root)
