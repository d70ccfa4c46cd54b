"""Computes the diff hunks between two versions of a file."""

import codecs
import re
from itertools import pairwise

import pygit2
from pygit2.enums import DiffOption

from interlock.v1.change_set_pb2 import Hunk

MAX_FILE_PREVIEW_BYTES = 2**20  # A preview has no hunks for larger content that is already there.
MAX_PREVIEW_BYTES = 16 * 2**20
_BOMS = [  # UTF-32's little-endian mark starts like UTF-16's.
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
]
_HUNK_HEADER = re.compile(rb"\n@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@.*\n")
_BLOCK_BYTES = 2**19  # A file of less than two blocks is never trimmed before its diff.


def detect_wide_encoding(data: bytes) -> str | None:
    """Returns the UTF-16 or UTF-32 encoding that the BOM of `data` declares, or None."""
    return next((name for bom, name in _BOMS if data.startswith(bom)), None)


def to_diffable_bytes(data: bytes) -> bytes | None:
    """Returns `data` in an encoding whose lines end with the byte LF, or None if it is binary."""
    try:
        if encoding := detect_wide_encoding(data):
            return data.decode(encoding).encode()
        if b"\0" in data:  # One NUL must not hide a script from its reviewer.
            data.decode()
            return data if data.count(0) * 20 < len(data) else None
    except UnicodeError:
        return None
    return data


def compute_hunks(old: bytes, new: bytes, context: int = 3) -> list[Hunk]:
    """Returns the unified diff hunks from `old` to `new`, with `context` lines."""
    head, tail = _measure_common_ends(old, new, context)
    skipped_lines = old.count(b"\n", 0, head)
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    patch = pygit2.Patch.create_from(old, new, flag=DiffOption.FORCE_TEXT, context_lines=context).data
    return [
        Hunk(
            old_start=int(header[1]) + skipped_lines,
            old_lines=int(header[2] or 1),
            new_start=int(header[3]) + skipped_lines,
            new_lines=int(header[4] or 1),
            text=patch[header.end() : next_header.start() + 1 if next_header else None],
        )
        for header, next_header in pairwise([*_HUNK_HEADER.finditer(patch), None])
        if header
    ]


def _measure_common_ends(old: bytes, new: bytes, context: int) -> tuple[int, int]:
    """Returns the sizes of the common prefix and suffix to trim, since libgit2 indexes all of its input.

    Both consist of whole lines that are far from any change.
    """
    head, tail, shortest = 0, 0, min(len(old), len(new))
    while head + _BLOCK_BYTES <= shortest and old.startswith(new[head : head + _BLOCK_BYTES], head):
        head += _BLOCK_BYTES
    while head + tail + _BLOCK_BYTES <= shortest and old.endswith(
        new[-tail - _BLOCK_BYTES : len(new) - tail], 0, len(old) - tail
    ):
        tail += _BLOCK_BYTES
    # Keep one block, since libgit2 can shift a change among repeated lines.
    start, end = max(head - _BLOCK_BYTES, 0), len(old) - max(tail - _BLOCK_BYTES, 0)
    for _ in range(context + 1):
        start = old.rfind(b"\n", 0, max(start - 1, 0)) + 1
        end = old.find(b"\n", end) + 1 or len(old)
    return start, len(old) - end
