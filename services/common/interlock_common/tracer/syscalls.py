"""The system calls that change paths, with their numbers and argument positions."""

import os
from typing import NamedTuple

OPEN, OPEN_HOW, OPEN_HANDLE, TRUNCATE, SET_METADATA, SET_TIMES, MKDIR, MKNOD, UNLINK, RENAME, LINK = range(11)
WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
IO_URING_SETUP = 425


class Syscall(NamedTuple):
    """A system call's operation and the indexes of its arguments. None means that it has no such argument.

    Without `path`, the call acts on `descriptor` itself. With both, `descriptor` is the base directory.
    """

    operation: int
    descriptor: int | None = None
    path: int | None = None
    flags: int | None = None
    follows_symlink: bool = False  # Unless `flags` says otherwise.
    target_descriptor: int | None = None
    target_path: int | None = None


class Architecture(NamedTuple):
    """The native system call interface of a machine."""

    audit_arch: int
    seccomp_number: int
    syscalls: dict[int, Syscall]


_SYSCALLS = (  # The number on x86-64, the number on arm64, and the call.
    (2, None, Syscall(OPEN, None, 0, 1)),  # open
    (85, None, Syscall(OPEN, None, 0)),  # creat
    (257, 56, Syscall(OPEN, 0, 1, 2)),  # openat
    (437, 437, Syscall(OPEN_HOW, 0, 1, 2)),  # openat2
    (304, 265, Syscall(OPEN_HANDLE, flags=2)),  # open_by_handle_at
    (76, 45, Syscall(TRUNCATE, None, 0, None, True)),  # truncate
    (77, 46, Syscall(TRUNCATE, 0)),  # ftruncate
    (90, None, Syscall(SET_METADATA, None, 0, None, True)),  # chmod
    (91, 52, Syscall(SET_METADATA, 0)),  # fchmod
    (268, 53, Syscall(SET_METADATA, 0, 1, None, True)),  # fchmodat
    (452, 452, Syscall(SET_METADATA, 0, 1, 3, True)),  # fchmodat2
    (92, None, Syscall(SET_METADATA, None, 0, None, True)),  # chown
    (93, 55, Syscall(SET_METADATA, 0)),  # fchown
    (94, None, Syscall(SET_METADATA, None, 0)),  # lchown
    (260, 54, Syscall(SET_METADATA, 0, 1, 4, True)),  # fchownat
    (188, 5, Syscall(SET_METADATA, None, 0, None, True)),  # setxattr
    (189, 6, Syscall(SET_METADATA, None, 0)),  # lsetxattr
    (190, 7, Syscall(SET_METADATA, 0)),  # fsetxattr
    (463, 463, Syscall(SET_METADATA, 0, 1, 2, True)),  # setxattrat
    (197, 14, Syscall(SET_METADATA, None, 0, None, True)),  # removexattr
    (198, 15, Syscall(SET_METADATA, None, 0)),  # lremovexattr
    (199, 16, Syscall(SET_METADATA, 0)),  # fremovexattr
    (466, 466, Syscall(SET_METADATA, 0, 1, 2, True)),  # removexattrat
    (132, None, Syscall(SET_TIMES, None, 0, None, True)),  # utime
    (235, None, Syscall(SET_TIMES, None, 0, None, True)),  # utimes
    (261, None, Syscall(SET_TIMES, 0, 1, None, True)),  # futimesat
    (280, 88, Syscall(SET_TIMES, 0, 1, 3, True)),  # utimensat
    (83, None, Syscall(MKDIR, None, 0)),  # mkdir
    (258, 34, Syscall(MKDIR, 0, 1)),  # mkdirat
    (133, None, Syscall(MKNOD, None, 0)),  # mknod
    (259, 33, Syscall(MKNOD, 0, 1)),  # mknodat
    (88, None, Syscall(MKNOD, None, 1)),  # symlink
    (266, 36, Syscall(MKNOD, 1, 2)),  # symlinkat
    (84, None, Syscall(UNLINK, None, 0)),  # rmdir
    (87, None, Syscall(UNLINK, None, 0)),  # unlink
    (263, 35, Syscall(UNLINK, 0, 1)),  # unlinkat
    (82, None, Syscall(RENAME, None, 0, target_path=1)),  # rename
    (264, 38, Syscall(RENAME, 0, 1, None, False, 2, 3)),  # renameat
    (316, 276, Syscall(RENAME, 0, 1, 4, False, 2, 3)),  # renameat2
    (86, None, Syscall(LINK, None, 0, target_path=1)),  # link
    (265, 37, Syscall(LINK, 0, 1, 4, False, 2, 3)),  # linkat
)

ARCHITECTURES = {
    "x86_64": Architecture(0xC000003E, 317, {number: call for number, _, call in _SYSCALLS}),
    "aarch64": Architecture(0xC00000B7, 277, {number: call for _, number, call in _SYSCALLS if number}),
}
