"""Kills, full disks and I/O errors, injected from outside the product.

`python faults.py CALL N serve ...` runs a server that dies after its Nth such call in a workspace.
"""

import errno
import itertools
import os
import signal
import sys
from contextlib import ExitStack, contextmanager
from functools import partial
from unittest import mock

from interlock.errors import Reason, RequestError
from interlock_common.database import Database
from interlock_file_mutation.fs import renames

WRITE_CALLS = {"create", "write", "ftruncate", "fchmod", "fchown", "chown", "setxattr", "fsync", "commit"}
WRITE_CALLS |= {"mkdir", "rmdir", "symlink", "link", "rename", "unlink"}
READ_CALLS = {"open", "read", "listdir", "readlink", "stat"}
_PAGE_SIZE = 4096


@contextmanager
def intercept_calls(hook, calls=WRITE_CALLS):
    """Calls `hook(name, *arguments, **keywords)` before each of these system calls and database commits."""

    def call_with_hook(name, original, *arguments, **keywords):
        if name == "open" and arguments[1] & os.O_CREAT:
            name = "create"
        # Write one page at a time, so that a write can be partial.
        if name == "write" and len(arguments[1]) < 4 * _PAGE_SIZE:
            arguments = arguments[0], arguments[1][:_PAGE_SIZE]
        if name in calls:
            hook(name, *arguments, **keywords)
        # The tests check when fsync is called. Waiting for each would take minutes.
        return None if name == "fsync" else original(*arguments, **keywords)

    def commit_with_hook(database, work, original=Database.commit):
        try:
            hook("commit")
        except OSError as error:
            raise RequestError(Reason.STORAGE_FAILED, error.strerror) from None
        return original(database, work)

    with ExitStack() as patches:
        for name in {"open", *calls} & set(dir(os)):
            patches.enter_context(
                mock.patch.object(os, name, partial(call_with_hook, name, getattr(os, name)))
            )
        flagged_rename = partial(call_with_hook, "rename", renames.rename_with_flags)
        patches.enter_context(mock.patch.object(renames, "rename_with_flags", flagged_rename))
        patches.enter_context(mock.patch.object(Database, "commit", commit_with_hook))
        yield


class SimulatedCrash(BaseException):
    """Stops a run as a kill would, since nothing in the product handles it."""


class FaultInjector:
    """A hook that calls `fault` at the zero-based `step`, and with `onwards` at every later step too."""

    def __init__(self, step, fault, onwards=False):
        self.fired = False
        self._step, self._fault, self._onwards = step, fault, onwards
        self._count = itertools.count()

    def __call__(self, *call, **keywords):
        if next(self._count) == self._step or (self.fired and self._onwards):
            self.fired = True
            self._fault(*call, **keywords)


def kill_self(*_call, **_keywords):
    os.kill(os.getpid(), signal.SIGKILL)


def raise_io_error(*_call, **_keywords):
    raise OSError(errno.EIO, os.strerror(errno.EIO))


def raise_no_space(name, *arguments, **keywords):
    """Raises ENOSPC if the system call `name` needs a new block, directory entry or inode."""
    if name == "write":
        needs_space = (
            os.lseek(arguments[0], 0, os.SEEK_CUR) + len(arguments[1]) > os.fstat(arguments[0]).st_size
        )
    elif name == "rename":
        needs_space = not os.access(
            arguments[1], os.F_OK, dir_fd=keywords.get("dst_dir_fd"), follow_symlinks=False
        )
    else:
        needs_space = name in ("create", "mkdir", "symlink", "link", "setxattr", "commit")
    if needs_space:
        raise_no_space_always()


def raise_no_space_always(*_call, **_keywords):
    """Raises ENOSPC for any call, like a copy-on-write file system on which even unlink needs space."""
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def _serve_until_call(name, number):
    from interlock_cli.main import main

    module, name = (renames, "rename_with_flags") if name == "rename" else (os, name)
    original, count = getattr(module, name), itertools.count(1)

    def call_then_kill(*arguments, **keywords):
        result = original(*arguments, **keywords)
        if any(key.endswith("dir_fd") for key in keywords) and next(count) == int(number):
            kill_self()
        return result

    setattr(module, name, call_then_kill)
    sys.exit(main())


if __name__ == "__main__":
    _serve_until_call(sys.argv.pop(1), sys.argv.pop(1))
