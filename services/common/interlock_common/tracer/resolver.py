"""Resolves a path argument as the calling thread sees it: with its root, directory and descriptors."""

import errno
import os
import stat

from interlock_common.tracer.caller import UntraceableCallError
from interlock_common.tracer.host_paths import find_host_path
from interlock_common.tracer.libc import AT_FDCWD, is_on_procfs, open_without_symlinks

Location = tuple[bytes, os.stat_result | None]  # A real host path, or b"" if there is none, and its `lstat`.
NO_LOCATION: Location = (b"", None)

_MAX_SYMLINKS = 40
_DIRECTORY_FLAGS = os.O_PATH | os.O_DIRECTORY
_CALLER_ERRORS = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EACCES)  # The call fails in the same way.


def resolve_path(
    thread_id: int, descriptor: int, path: bytes, follows_symlink: bool, is_descriptor_root: bool = False
) -> Location:
    """Returns the location of `path` relative to the thread's `descriptor`. An empty path names that.

    Returns NO_LOCATION if the path can't be resolved, is mounted read-only or is private to a sandbox.
    """
    base = b"cwd" if descriptor == AT_FDCWD else b"fd/%d" % descriptor
    root = base if is_descriptor_root else b"root"
    walk = _Walk(thread_id, root)
    try:
        walk.enter_process_link(root if path.startswith(b"/") else base)
        return walk.resolve(path, follows_symlink)
    except OSError as error:
        if error.errno in _CALLER_ERRORS or max(map(len, path.split(b"/"))) > 255:
            return NO_LOCATION
        raise UntraceableCallError from error
    finally:
        walk.close()


class _Walk:
    """One path lookup. It holds an O_PATH descriptor of the current component."""

    def __init__(self, thread_id: int, root_link: bytes) -> None:
        self._thread_id = thread_id
        self._root_link = root_link
        self._descriptor = -1

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)

    def enter_process_link(self, link: bytes) -> None:
        try:
            self._enter(os.open(b"/proc/%d/%s" % (self._thread_id, link), os.O_PATH))
        except PermissionError as error:
            raise UntraceableCallError from error

    def resolve(self, path: bytes, follows_symlink: bool) -> Location:
        names = self._enter_parent(path)
        symlink_count = 0
        while names:
            name = names.pop()
            if name == b"..":
                root_status = os.stat(b"/proc/%d/%s" % (self._thread_id, self._root_link))
                if not os.path.samestat(os.fstat(self._descriptor), root_status):
                    self._enter(os.open(name, _DIRECTORY_FLAGS, dir_fd=self._descriptor))
                continue
            if not names and not follows_symlink and name != b".":
                return self._locate_entry(name)
            try:
                mode = os.lstat(name, dir_fd=self._descriptor).st_mode
            except FileNotFoundError:
                return NO_LOCATION if names else self._locate_entry(name)
            if not stat.S_ISLNK(mode):
                self._enter(os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=self._descriptor))
            elif (symlink_count := symlink_count + 1) > _MAX_SYMLINKS:
                return NO_LOCATION
            else:
                names += self._follow_symlink(name)
        return self._locate_current()

    def _enter(self, descriptor: int) -> None:
        self.close()
        self._descriptor = descriptor

    def _enter_parent(self, path: bytes) -> list[bytes]:
        """Enters the parent of `path` in one step where possible. Returns the remaining names, reversed."""
        parent, _, name = path.strip(b"/").rpartition(b"/")
        if parent and b".." not in parent:
            try:
                self._enter(open_without_symlinks(parent, _DIRECTORY_FLAGS, self._descriptor))
                path = name
            except OSError as error:
                if error.errno == errno.ENOENT:
                    raise
        return _split_reversed(path)

    def _follow_symlink(self, name: bytes) -> list[bytes]:
        """Returns the names of the target of the symlink `name` that remain to be resolved, reversed."""
        if not is_on_procfs(self._descriptor):
            target = os.readlink(name, dir_fd=self._descriptor)
            if target.startswith(b"/"):
                self.enter_process_link(self._root_link)
            return _split_reversed(target)
        if name in (b"self", b"thread-self"):
            self.enter_process_link(b".")
        else:  # A link such as fd/3 refers to a file, whatever its text says.
            self._enter(os.open(name, os.O_PATH, dir_fd=self._descriptor))
        return []

    def _locate_current(self) -> Location:
        status = os.fstat(self._descriptor)
        if stat.S_ISCHR(status.st_mode) or os.statvfs(self._descriptor).f_flag & os.ST_RDONLY:
            return NO_LOCATION
        return find_host_path(self._thread_id, self._descriptor, status), status

    def _locate_entry(self, name: bytes) -> Location:
        directory, _ = self._locate_current()
        if not directory:
            return NO_LOCATION
        path = directory.rstrip(b"/") + b"/" + name
        try:
            return path, os.lstat(path)
        except FileNotFoundError:
            return path, None


def _split_reversed(path: bytes) -> list[bytes]:
    """Returns the names in `path`, last first. A final "." is kept, since it makes a symlink be followed."""
    names = path.rstrip(b"/").split(b"/")
    names.reverse()
    return [name for index, name in enumerate(names) if name and (name != b"." or not index)]
