"""Finds the host's path of a file that was reached through another mount namespace."""

import os
from collections.abc import Iterator


def find_host_path(thread_id: int, descriptor: int, status: os.stat_result) -> bytes:
    """Returns the tracer's path of `descriptor`, whose `fstat` is `status`, or b"" if it has none."""
    path = os.readlink(b"/proc/self/fd/%d" % descriptor)
    if not path.startswith(b"/") or not status.st_nlink:
        return b""
    if _is_same_file(path, status):
        return path
    candidates = _translate_bind_mount(thread_id, descriptor, path)
    return next((candidate for candidate in candidates if _is_same_file(candidate, status)), b"")


def _is_same_file(path: bytes, status: os.stat_result) -> bool:
    try:
        host_status = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return False
    return host_status.st_ino == status.st_ino and host_status.st_dev == status.st_dev


def _translate_bind_mount(thread_id: int, descriptor: int, path: bytes) -> Iterator[bytes]:
    """Yields the paths at which the host's mounts would show `path`, a path in the thread's namespace."""
    with open(b"/proc/self/fdinfo/%d" % descriptor, "rb") as file:
        mount_id = file.read().partition(b"mnt_id:")[2].split()[0]
    for candidate_id, device, root, mount_point in _read_mounts(b"%d" % thread_id):
        if candidate_id == mount_id and (path + b"/").startswith(mount_point + b"/"):
            path_on_device = (root + path[len(mount_point) :]).rstrip(b"/")
            for _, host_device, host_root, host_mount_point in _read_mounts(b"self"):
                if host_device == device and (path_on_device + b"/").startswith(host_root + b"/"):
                    yield host_mount_point + path_on_device[len(host_root) :] or b"/"


def _read_mounts(process: bytes) -> Iterator[tuple[bytes, bytes, bytes, bytes]]:
    """Yields each mount's id, device, root and mount point. The paths have no trailing slash."""
    with open(b"/proc/%s/mountinfo" % process, "rb") as file:
        lines = file.read().split(b"\n")[:-1]
    for line in lines:
        mount_id, _, device, root, mount_point, _ = line.split(b" ", 5)
        yield mount_id, device, _unescape_path(root), _unescape_path(mount_point)


def _unescape_path(field: bytes) -> bytes:
    first, *escaped = field.rstrip(b"/").split(b"\\")
    return first + b"".join(bytes([int(part[:3], 8)]) + part[3:] for part in escaped)
