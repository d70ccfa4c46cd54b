"""Parses and applies git's binary hunks (`GIT binary patch`)."""

import base64
import re
import string
import zlib
from collections.abc import Callable, Iterator

from interlock_file_mutation.patches.line_reader import LineReader, make_patch_error
from interlock_file_mutation.patches.model import BinaryHunk

_HEADER = re.compile(rb"(literal|delta) (\d{1,15})")
# The first letter of a line encodes its decoded length, from 1 to 52 bytes.
_LENGTH_LETTERS = (string.ascii_uppercase + string.ascii_lowercase).encode()
_BASE_85 = re.compile(rb"[A-Za-z][0-9A-Za-z!#$%&()*+;<=>?@^_`{|}~-]+")
_DEFAULT_COPY_BYTES = 0x10000


def read_binary_hunk(reader: LineReader) -> BinaryHunk:
    """Parses the `GIT binary patch` block at `reader` and returns its forward hunk."""
    reader.read_line()
    forward = _read_block(reader)
    if _HEADER.fullmatch(reader.peek()):
        _read_block(reader)  # Skip the reverse hunk, which only `git apply -R` uses.
    return forward


def apply_binary(hunk: BinaryHunk, old: bytes, check_size: Callable[[int], None]) -> bytes:
    """Returns the content that `hunk` produces from `old`.

    Calls `check_size` before each allocation, since a small hunk can expand to gigabytes.
    """
    check_size(hunk.size)
    try:
        deflated = b"".join(base64.b85decode(line[1:])[: _get_decoded_length(line)] for line in hunk.lines)
        inflater = zlib.decompressobj()
        data = inflater.decompress(deflated, hunk.size + 1)
        if len(data) != hunk.size or not inflater.eof or inflater.unused_data:
            raise ValueError
        return _apply_delta(data, old, check_size) if hunk.is_delta else data
    except (zlib.error, ValueError, StopIteration):
        raise make_patch_error(hunk.patch_line, "starts a binary hunk that is damaged or cut off.") from None


def _read_block(reader: LineReader) -> BinaryHunk:
    if not (header := _HEADER.fullmatch(reader.peek())):
        raise reader.make_error("should be `literal` or `delta`, and a size.")
    first_line_number, lines = reader.line_number, []
    reader.read_line()
    while (line := reader.peek()) and not line.startswith((b"```", b"diff ", b"-- ")):
        if not _BASE_85.fullmatch(line) or len(line) - 1 != (_get_decoded_length(line) + 3) // 4 * 5:
            raise reader.make_error("is in a binary hunk, but is not git's base 85.")
        lines.append(reader.read_line())
    reader.skip_blank_lines()
    return BinaryHunk(first_line_number, header[1] == b"delta", int(header[2]), lines)


def _get_decoded_length(line: bytes) -> int:
    return _LENGTH_LETTERS.index(line[0]) + 1


def _apply_delta(delta: bytes, old: bytes, check_size: Callable[[int], None]) -> bytes:
    """Applies a delta in git's pack format: the old and new sizes, then copy and insert instructions."""
    stream, new = iter(delta), bytearray()
    old_size, new_size = _read_varint(stream), _read_varint(stream)
    check_size(new_size)
    for opcode in stream:
        if opcode & 0x80:
            fields = bytes([next(stream) if opcode >> bit & 1 else 0 for bit in range(7)])
            start = int.from_bytes(fields[:4], "little")
            length = int.from_bytes(fields[4:], "little") or _DEFAULT_COPY_BYTES
            chunk = old[start : start + length]
        else:
            length, chunk = opcode, bytes([next(stream) for _ in range(opcode)])
        if not length or len(chunk) != length or len(new) + length > new_size:
            raise ValueError
        new += chunk
    if (old_size, new_size) != (len(old), len(new)):
        raise ValueError
    return bytes(new)


def _read_varint(stream: Iterator[int]) -> int:
    value = 0
    for shift in range(0, 64, 7):
        byte = next(stream)
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value
    raise ValueError
