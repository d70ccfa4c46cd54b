"""Detects files that a process has open or mapped for writing, and identifies those processes."""

import os
import stat
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from interlock.errors import Reason, RequestError, format_truncated_list
from interlock_common.workspace import paths
from interlock_file_mutation.fs.leases import hold_lease, is_open_for_writing
from interlock_file_mutation.fs.tree import Tree
from interlock_file_mutation.git.state import is_git_state

_LSOF_TIMEOUT_SECONDS = 10
_LSOF_BATCH_SIZE = 200
_CLOSE_TIMEOUT_SECONDS = 0.25  # Long enough for a save in progress to finish.
_CLOSE_POLL_SECONDS = 0.002

_FileId = tuple[int, int]  # Device and inode number.


@dataclass(frozen=True, order=True)
class Process:
    """A process that has a file open or mapped for writing."""

    pid: int
    name: str

    def __str__(self) -> str:
        return f"{self.name} (pid {self.pid})"


def wait_until_closed(descriptor: int) -> bool:
    """Waits briefly for writers to close the file at `descriptor`. Returns False if one remains."""
    deadline = time.monotonic() + _CLOSE_TIMEOUT_SECONDS
    while is_open_for_writing(descriptor):
        if time.monotonic() > deadline:
            return False
        time.sleep(_CLOSE_POLL_SECONDS)
    return True


def check_closed(tree: Tree, path: str, descriptor: int, reason: Reason.ValueType) -> None:
    """Raises `reason` if `path`, open read-only at `descriptor`, stays open for writing."""
    if not wait_until_closed(descriptor):
        check_no_writers(tree, [path], reason)


@contextmanager
def open_exclusively(tree: Tree, path: str, reason: Reason.ValueType) -> Iterator[tuple[int, bool]]:
    """Yields a read-write descriptor of `path`, and whether a lease blocks every other `open` meanwhile.

    There is no lease while a reader keeps the file open. A writer causes a `RequestError` with `reason`.
    """
    deadline = time.monotonic() + _CLOSE_TIMEOUT_SECONDS
    while True:
        with tree.open_file(path) as descriptor:
            check_closed(tree, path, descriptor, reason)
        with (
            tree.open_file(path, os.O_RDWR) as descriptor,
            hold_lease(descriptor, exclusive=True) as is_granted,
        ):
            if is_granted is not False or time.monotonic() > deadline:
                yield descriptor, bool(is_granted)
                return
        time.sleep(_CLOSE_POLL_SECONDS)


def find_writers(tree: Tree, file_paths: Iterable[str]) -> dict[str, list[Process]]:
    """Maps each of `file_paths` that is open or mapped for writing to the processes that hold it.

    A list is empty if the process is not visible, as when it belongs to another user or container.
    Paths that are not regular files are skipped.
    """
    candidates: dict[str, _FileId] = {}
    confirmed_paths = set()
    for path in file_paths:
        if is_git_state(path) or not (status := tree.get_status(path)) or not stat.S_ISREG(status.st_mode):
            continue
        is_open = None
        with suppress(FileNotFoundError, PermissionError), tree.open_file(path) as descriptor:
            is_open = is_open_for_writing(descriptor)
        if is_open is not False:
            candidates[path] = status.st_dev, status.st_ino
        if is_open:
            confirmed_paths.add(path)
    if not candidates:
        return {}
    processes = defaultdict[_FileId, set[Process]](set)
    for file_id, process in _scan_proc() if sys.platform == "linux" else _run_lsof(tree, list(candidates)):
        processes[file_id].add(process)
    return {
        path: sorted(processes[file_id])
        for path, file_id in candidates.items()
        if path in confirmed_paths or processes[file_id]
    }


def check_no_writers(
    tree: Tree, file_paths: Iterable[str], reason: Reason.ValueType = Reason.UNDO_CONFLICT
) -> None:
    """Raises `reason`, naming the processes, if any of `file_paths` is open for writing."""
    if not (writers := find_writers(tree, file_paths)):
        return
    processes = sorted({process for holders in writers.values() for process in holders})
    names = format_truncated_list([str(process) for process in processes]) if processes else "Another process"
    message = (
        f"{names} {'have' if len(processes) > 1 else 'has'} "
        f"{paths.format_paths(sorted(writers))} open for writing, "
        "and later writes would be lost. Close the file or stop the process, then retry."
    )
    pids = "\n".join(str(process.pid) for process in processes)
    raise RequestError(reason, message, paths=paths.join_public_paths(sorted(writers)), pids=pids)


def _scan_proc() -> Iterator[tuple[_FileId, Process]]:
    """Yields each file that a visible process has open or mapped for writing."""
    for directory in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # The process exited, or belongs to another user.
            process = Process(int(directory.name), (directory / "comm").read_text(errors="replace").strip())
            for link in (directory / "fd").iterdir():
                with suppress(OSError):
                    if (
                        link.lstat().st_mode & stat.S_IWUSR
                    ):  # The link's mode is the descriptor's access mode.
                        status = link.stat()
                        yield (status.st_dev, status.st_ino), process
            for line in (directory / "maps").read_bytes().splitlines():
                _, permissions, _, device, inode, *_ = line.split()
                if permissions[1:2] == b"w" and permissions.endswith(b"s"):
                    major, minor = (int(number, 16) for number in device.split(b":"))
                    yield (os.makedev(major, minor), int(inode)), process


def _run_lsof(tree: Tree, file_paths: list[str]) -> Iterator[tuple[_FileId, Process]]:
    """Yields each of `file_paths` that `lsof` reports as open for writing, on a system without /proc."""
    for start in range(0, len(file_paths), _LSOF_BATCH_SIZE):
        batch = file_paths[start : start + _LSOF_BATCH_SIZE]
        arguments = [paths.to_absolute_path(tree.root, path) for path in batch]
        try:
            output = subprocess.run(
                [b"lsof", b"-w", b"-F", b"pcfaDi", b"--", *arguments],
                capture_output=True,
                timeout=_LSOF_TIMEOUT_SECONDS,
                check=False,
            ).stdout
        except (OSError, subprocess.TimeoutExpired) as error:
            message = "lsof is needed to check for open files, and it failed. Check that it runs, then retry."
            raise RequestError(Reason.STORAGE_FAILED, message) from error
        fields: dict[str, str] = {}
        for line in output.decode(errors="replace").splitlines():
            fields[line[:1]] = line[1:]
            if line.startswith("i") and fields.get("a") in ("w", "u"):  # The inode is a file's last field.
                yield (int(fields["D"], 16), int(fields["i"])), Process(int(fields["p"]), fields["c"])
