"""Line-based three-way merge."""

from typing import NamedTuple

from interlock_common.workspace.diff import compute_hunks, detect_wide_encoding
from interlock_file_mutation.text.encoding import split_lines
from interlock_file_mutation.text.hunk_ranges import to_line_slice


class _Replacement(NamedTuple):
    """Replaces the base's lines `[start:stop]` with `text`."""

    start: int
    stop: int
    text: bytes


def merge_three_way(base: bytes, ours: bytes, theirs: bytes) -> bytes | None:
    """Returns `base` with the changes of `ours` and `theirs`, or None if they overlap or are binary.

    Changes to adjacent lines don't conflict.
    """
    encoding = detect_wide_encoding(base)
    if encoding and encoding == detect_wide_encoding(ours) == detect_wide_encoding(theirs):
        try:
            merged = merge_three_way(*(data.decode(encoding).encode() for data in (base, ours, theirs)))
        except UnicodeError:
            return None
        return None if merged is None else merged.decode().encode(encoding)
    if any(b"\0" in data for data in (base, ours, theirs)):
        return None

    lines = split_lines(base)
    chunks: list[bytes] = []
    previous = _Replacement(-1, 0, b"")
    for replacement in sorted({*_compute_replacements(base, ours), *_compute_replacements(base, theirs)}):
        if replacement.start < previous.stop or replacement[:2] == previous[:2]:
            return None
        chunks += *lines[previous.stop : replacement.start], replacement.text
        previous = replacement
    chunks = [chunk for chunk in (*chunks, *lines[previous.stop :]) if chunk]
    if not all(chunk.endswith(b"\n") for chunk in chunks[:-1]):
        return None  # One side removes the final newline, and the other appends lines.
    return b"".join(chunks)


def _compute_replacements(base: bytes, side: bytes) -> list[_Replacement]:
    lines = split_lines(side)
    slices = (
        (to_line_slice(hunk.old_start, hunk.old_lines), to_line_slice(hunk.new_start, hunk.new_lines))
        for hunk in compute_hunks(base, side, 0)
    )
    return [_Replacement(old.start, old.stop, b"".join(lines[new])) for old, new in slices]
