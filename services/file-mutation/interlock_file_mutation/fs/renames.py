"""Renames that never unlink their destination. The parameters are those of `os.rename`."""

import ctypes
import errno
import os
import stat
import sys

if sys.platform == "darwin":
    _FUNCTION_NAME, NOREPLACE, EXCHANGE = "renameatx_np", 4, 2
else:
    _FUNCTION_NAME, NOREPLACE, EXCHANGE = "renameat2", 1, 2

LINK_UNSUPPORTED_ERRNOS = (errno.EXDEV, errno.EPERM, errno.ENOTSUP, errno.EMLINK, errno.ENOSYS)
_FLAG_UNSUPPORTED_ERRNOS = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP)

_rename_function = getattr(ctypes.CDLL(None, use_errno=True), _FUNCTION_NAME, None)


def rename_with_flags(
    source: bytes, destination: bytes, *, src_dir_fd: int, dst_dir_fd: int, flags: int
) -> bool:
    """Renames with `NOREPLACE` or `EXCHANGE`. Returns False, changing nothing, if `flags` is unsupported."""
    if _rename_function is None:
        return False
    if _rename_function(src_dir_fd, source, dst_dir_fd, destination, flags) == 0:
        return True
    if (code := ctypes.get_errno()) in _FLAG_UNSUPPORTED_ERRNOS:
        return False
    raise OSError(code, os.strerror(code))


def rename_exclusive(source: bytes, destination: bytes, *, src_dir_fd: int, dst_dir_fd: int) -> None:
    """Renames `source`, or raises `FileExistsError` if `destination` exists."""
    if rename_with_flags(source, destination, src_dir_fd=src_dir_fd, dst_dir_fd=dst_dir_fd, flags=NOREPLACE):
        return
    if not stat.S_ISDIR(os.lstat(source, dir_fd=src_dir_fd).st_mode):
        try:
            os.link(source, destination, src_dir_fd=src_dir_fd, dst_dir_fd=dst_dir_fd, follow_symlinks=False)
        except OSError as error:
            if error.errno not in LINK_UNSUPPORTED_ERRNOS:
                raise
        else:
            os.unlink(source, dir_fd=src_dir_fd)
            return
    try:
        os.lstat(destination, dir_fd=dst_dir_fd)
    except FileNotFoundError:
        os.rename(source, destination, src_dir_fd=src_dir_fd, dst_dir_fd=dst_dir_fd)
    else:
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST))


def exchange_entries(first: bytes, second: bytes, *, spare: bytes, dir_fd: int) -> None:
    """Swaps the entries `first` and `second` of the directory `dir_fd`.

    Without `EXCHANGE`, `second` passes through the unused name `spare`, and stays there after an error.
    """
    if not rename_with_flags(first, second, src_dir_fd=dir_fd, dst_dir_fd=dir_fd, flags=EXCHANGE):
        os.rename(second, spare, src_dir_fd=dir_fd, dst_dir_fd=dir_fd)
        rename_exclusive(first, second, src_dir_fd=dir_fd, dst_dir_fd=dir_fd)
        os.rename(spare, first, src_dir_fd=dir_fd, dst_dir_fd=dir_fd)


def wait_for_renames(name: bytes, *, dir_fd: int) -> None:
    """Returns once a rename that is in progress in the directory `dir_fd` has finished.

    `stat` takes no lock, so it reports the old file throughout another process's rename, which on ext4
    includes a flush. Exchanging `name` with itself changes nothing, but takes the directory's lock.
    """
    if sys.platform == "linux" and _rename_function:
        _rename_function(dir_fd, name, dir_fd, name, EXCHANGE)
