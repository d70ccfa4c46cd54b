"""A script that makes random file-system calls in its directory. Arguments: a seed and a call count."""

import ctypes
import mmap
import os
import random
import struct
import sys
import threading
from contextlib import suppress

NAMES = (b"a", b"b", b"d", b"e", b"\xff\n")
_LIBC = ctypes.CDLL(None)


def fill_mapping(mapping):
    """Writes by a system call, which fails with EFAULT instead of SIGBUS if the file was truncated."""
    with suppress(OSError), open("/dev/zero", "rb", buffering=0) as file:
        file.readinto(mapping)


def make_call(generator, descriptors):
    def choose_path():
        return b"/".join(generator.choices(NAMES, k=generator.choice((1, 1, 2, 2, 3))))

    def open_path(flags):
        descriptors.append(os.open(path, flags | os.O_NONBLOCK, 0o644))
        return descriptors[-1]

    def write_through_map():
        with open(path, "r+b", buffering=0) as file:
            mapping = mmap.mmap(file.fileno(), 1)
        threading.Timer(0.02, fill_mapping, [mapping]).start()

    def link_temporary_file():
        descriptors.append(descriptor := os.open(".", os.O_TMPFILE | os.O_WRONLY, 0o600))
        os.link(f"/proc/self/fd/{descriptor}", path, src_dir_fd=descriptor)
        os.write(descriptor, data)

    def write_with_openat2():
        how = struct.pack("QQQ", os.O_RDWR | os.O_CREAT | os.O_NONBLOCK, 0o644, 0)
        descriptor = _LIBC.syscall(437, -100, path, how, ctypes.c_long(len(how)))
        with open(descriptor, "wb") as file:
            file.write(data)

    def write_file(name):
        descriptor = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NONBLOCK, 0o644)
        with open(descriptor, "wb") as file:
            file.write(data)

    path, other, name, data = choose_path(), choose_path(), generator.choice(NAMES), generator.randbytes(9)
    descriptor = generator.choice(descriptors)
    calls = (
        lambda: write_file(path),
        lambda: write_file(os.path.abspath(path)),
        lambda: write_file(b"d/../" + path),
        lambda: write_file(b"/proc/self/fd/%d/%s" % (descriptor, name)),
        lambda: write_file(b"/dev/fd/%d" % descriptor),
        lambda: os.write(open_path(os.O_WRONLY | os.O_APPEND), data),
        lambda: open_path(os.O_RDONLY),
        lambda: os.write(descriptor, data),
        lambda: os.ftruncate(descriptor, 3),
        lambda: os.fchmod(descriptor, 0o750),
        lambda: os.setxattr(descriptor, "user.key", data),
        lambda: os.unlink(name, dir_fd=descriptor),
        lambda: os.truncate(path, 5),
        lambda: os.chmod(path, 0o700),
        lambda: os.utime(path, (1, generator.randrange(10**9))),
        lambda: os.unlink(path),
        lambda: os.rmdir(path),
        lambda: os.mkdir(path),
        lambda: os.mkfifo(path + b".fifo"),
        lambda: os.symlink(generator.choice((other, os.path.abspath(other))), path),
        lambda: os.link(other, path),
        lambda: os.rename(other, path),
        lambda: _LIBC.renameat2(-100, other, -100, path, 2),  # RENAME_EXCHANGE
        write_through_map,
        link_temporary_file,
        write_with_openat2,
    )
    with suppress(OSError, ValueError):
        generator.choice(calls)()


def make_calls(seed, count):
    generator, descriptors = random.Random(seed), [os.open(".", os.O_RDONLY)]
    for _ in range(count):
        if generator.random() < 0.2:
            thread = threading.Thread(target=make_call, args=(generator, descriptors))
            thread.start()
            thread.join()
        else:
            make_call(generator, descriptors)


if __name__ == "__main__":
    read_fd, write_fd = os.pipe()
    if os.fork():
        make_calls(sys.argv[1], int(sys.argv[2]))
    else:  # A daemon, which starts when its parent has exited.
        os.setsid()
        os.close(write_fd)
        os.read(read_fd, 1)
        make_calls(sys.argv[1] + "daemon", int(sys.argv[2]) // 4)
