"""The spool's format: a directory with an append-only record file and an `images` directory.

Each record is a length, a CRC-32 and a marshalled tuple whose first item is the record type. A state in a
record names its image relative to `images`, so a finished spool can be renamed.
"""

import marshal
import os
import struct
import zlib
from collections.abc import Iterator
from typing import Any

from interlock_common.tracer.trace import BlockedWrite, FileState, ImageFailure, Trace, TracedPath

RECORDS_FILE = "records"
IMAGES_DIRECTORY = "images"

BEFORE = 1  # path, state, time
AFTER = 2  # path, state, time, source, is_contended, was_removed
REOPENED = 3  # path: its AFTER record is outdated.
UNCHANGED = 4  # path: its BEFORE record is withdrawn.
BLOCKED = 5  # path, rule, reason
IMAGE_FAILURE = 6  # path, error number
UNTRACED = 7
STARTED = 8
COMPLETE = 9
SKIPPED_REMOVAL = 10  # size, mtime

_HEADER = struct.Struct("<II")
_MARSHAL_VERSION = 4


def encode_record(record: tuple[Any, ...]) -> bytes:
    """Returns `record` as it is appended to the record file."""
    payload = marshal.dumps(record, _MARSHAL_VERSION)
    return _HEADER.pack(len(payload), zlib.crc32(payload)) + payload


def read_spool(directory: str | os.PathLike[str]) -> Trace:
    """Returns the trace in `directory`, whether its tracer is running, finished or was killed.

    A missing spool gives an empty, incomplete trace.
    """
    images_directory = os.path.join(directory, IMAGES_DIRECTORY)
    paths: dict[bytes, TracedPath] = {}
    blocked: list[BlockedWrite] = []
    image_failures: list[ImageFailure] = []
    skipped_removals: set[tuple[int, int]] = set()
    untraced = False
    start_count = complete_count = 0
    for payload in _read_payloads(os.path.join(directory, RECORDS_FILE)):
        record_type, *values = marshal.loads(payload)
        if record_type == BEFORE:
            path, state, time_ns = values
            paths[path] = TracedPath(path, _decode_state(state, images_directory), start_time_ns=time_ns)
        elif record_type == AFTER:
            path, state, time_ns, source, is_contended, was_removed = values
            before, start_time_ns = paths[path].before, paths[path].start_time_ns
            after = _decode_state(state, images_directory)
            paths[path] = TracedPath(
                path, before, after, True, source, is_contended, start_time_ns, time_ns, was_removed
            )
        elif record_type == REOPENED:
            paths[values[0]] = paths[values[0]]._replace(after=None, is_after_known=False, end_time_ns=0)
        elif record_type == UNCHANGED:
            del paths[values[0]]
        elif record_type == BLOCKED:
            blocked.append(BlockedWrite(*values))
        elif record_type == IMAGE_FAILURE:
            image_failures.append(ImageFailure(*values))
        elif record_type == SKIPPED_REMOVAL:
            skipped_removals.add((values[0], values[1]))
        elif record_type == UNTRACED:
            untraced = True
        elif record_type == STARTED:
            start_count += 1
        elif record_type == COMPLETE:
            complete_count += 1
    is_complete = complete_count >= max(1, start_count)
    sorted_paths = tuple(paths[path] for path in sorted(paths))
    return Trace(
        sorted_paths,
        untraced,
        tuple(blocked),
        tuple(image_failures),
        is_complete,
        frozenset(skipped_removals),
    )


def get_valid_size(path: str) -> int:
    """Returns the size of the record file `path` without a torn final record."""
    return sum(_HEADER.size + len(payload) for payload in _read_payloads(path))


def _read_payloads(path: str) -> Iterator[bytes]:
    """Yields the marshalled records up to the first torn one."""
    try:
        with open(path, "rb") as file:
            data = file.read()
    except FileNotFoundError:
        return
    offset = 0
    while offset + _HEADER.size <= len(data):
        length, checksum = _HEADER.unpack_from(data, offset)
        offset += _HEADER.size + length
        payload = data[offset - length : offset]
        if not payload or len(payload) != length or zlib.crc32(payload) != checksum:
            return
        yield payload


def _decode_state(values: tuple[Any, ...] | None, images_directory: str) -> FileState | None:
    if values is None:
        return None
    state = FileState(*values)
    if not state.image:
        return state
    image = f"{images_directory}/{state.image}"
    try:
        is_intact = os.stat(image).st_size == state.size  # A power failure can truncate an unsynced image.
    except FileNotFoundError:  # An after-image is evicted to make room for a before-image.
        is_intact = False
    return state._replace(image=image if is_intact else "")
