"""A separate process that holds a file open."""

import subprocess
import sys
from contextlib import contextmanager

_HOLDER = """
import ctypes, mmap, os, sys
path, access = sys.argv[1:]
descriptor = os.open(path, os.O_RDONLY if access == "read" else os.O_RDWR)
if access == "map":  # Python's mmap keeps a duplicate of the descriptor.
    length, offset = ctypes.c_size_t(1), ctypes.c_long(0)
    ctypes.CDLL(None).mmap(None, length, mmap.PROT_WRITE, mmap.MAP_SHARED, descriptor, offset)
    os.close(descriptor)
print(flush=True)
sys.stdin.read()
"""


@contextmanager
def hold_open(path, access="write"):
    """Yields the pid of a process that holds `path` with `access`: "read", "write" or "map"."""
    command = [sys.executable, "-c", _HOLDER, path, access]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"\n"
        yield process.pid
