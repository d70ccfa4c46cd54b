"""Parses text hunks. A hunk may exceed its header's counts, up to the next empty line or signature."""

import re
from itertools import islice

from interlock_file_mutation.patches.ambiguity import SIGNATURE_SEPARATORS, is_prose
from interlock_file_mutation.patches.line_reader import LineReader, make_patch_error
from interlock_file_mutation.patches.model import ADDED, CONTEXT, REMOVED, Hunk

COMBINED_DIFF_PROBLEM = "starts a merge's combined diff. Make a diff against one parent."

_MISSING_SIGN_PROBLEM = "is in a hunk, but doesn't start with a space, `+` or `-`."
_NUMBERED_HEADER = re.compile(rb"@@ ?-(\d{1,12})(?:,(\d{1,12}))? \+\d{1,12}(?:,(\d{1,12}))?(?: ?@@|\s*$)")
_VERSION = re.compile(rb"\d+\.\d+")
_NO_NEWLINE = b"\\ "  # Only the prefix of `\ No newline at end of file`, since the rest is localized.
_EMPTY_LINES = (b"", b"\r")
_SIGNS = {CONTEXT, REMOVED, ADDED}
_BODY_PREFIXES = (CONTEXT, REMOVED, ADDED, _NO_NEWLINE)
_TERMINATOR_PREFIXES = (b"@@", b"diff ", b"Index: ", b"From ", b"```", b"~~~", b"*** ", b"</")

LineCounts = tuple[int, int]


def is_at_file_header(reader: LineReader, offset: int = 0) -> bool:
    """Whether `---`, `+++` and `@@` lines start at `offset`."""
    return (
        reader.peek(offset).startswith(b"--- ")
        and reader.peek(offset + 1).startswith(b"+++ ")
        and reader.peek(offset + 2).startswith(b"@@")
    )


def is_at_signature(reader: LineReader, in_mail: bool, offset: int = 0) -> bool:
    """Whether an email signature starts at `offset`. Its `-- ` also parses as removing the line `- `."""
    if reader.peek(offset) not in SIGNATURE_SEPARATORS:
        return False
    next_line = reader.peek(offset + 1)
    return bool(
        _VERSION.match(next_line)
        or (in_mail and next_line and not next_line.startswith(_BODY_PREFIXES + _TERMINATOR_PREFIXES))
    )


def is_at_signature_separator(reader: LineReader, offset: int = 0) -> bool:
    """Whether the line at `offset` starts a signature, given that no hunk still needs lines."""
    return reader.peek(offset) in SIGNATURE_SEPARATORS and bool(reader.peek(offset + 1).strip())


def read_hunk_header(reader: LineReader) -> tuple[Hunk, LineCounts | None]:
    """Consumes the `@@` line. Returns an empty hunk and its old and new line counts, if the line has any."""
    hunk, line = Hunk(reader.line_number), reader.read_line()
    if line.startswith(b"@@@"):
        raise make_patch_error(hunk.patch_line, COMBINED_DIFF_PROBLEM)
    if numbers := _NUMBERED_HEADER.match(line):
        counts = int(numbers[2] or 1), int(numbers[3] or 1)
        # An empty range has the number of the line before it.
        hunk.start_index = max(0, int(numbers[1]) - bool(counts[0]))
        return hunk, counts
    hunk.heading = line[2:].rpartition(b"@@")[2].strip()
    return hunk, None


def read_hunk(reader: LineReader, in_mail: bool) -> Hunk:
    """Parses the unified diff hunk at `reader`. `in_mail` says that an email signature may follow it."""
    hunk, counts = read_hunk_header(reader)
    counted_line_count = _count_declared_lines(reader, counts) if counts else None
    line_count = offset = counted_line_count or 0
    remaining = (0, 0) if counted_line_count is not None else counts
    while reader.has_line(offset) and not (
        is_at_file_header(reader, offset) or is_at_signature(reader, in_mail, offset)
    ):
        line = reader.peek(offset)
        if remaining and max(remaining) <= 0 and _is_at_trailing_text(reader, offset):
            break
        if line.strip() and not line.startswith(_BODY_PREFIXES):
            if offset == line_count != counted_line_count and not line.startswith(_TERMINATOR_PREFIXES):
                reader.line_number += offset
                raise reader.make_error(_MISSING_SIGN_PROBLEM)
            break
        offset += 1
        if line.strip():
            line_count = offset
        if remaining and not line.startswith(_NO_NEWLINE):
            remaining = remaining[0] - (line[:1] != ADDED), remaining[1] - (line[:1] != REMOVED)
    if counted_line_count is None:
        _check_last_paragraph(reader, line_count)
    read_hunk_body(reader, hunk, line_count, counts)
    return hunk


def _is_at_trailing_text(reader: LineReader, offset: int) -> bool:
    """Whether a hunk whose counts are met ends before the line at `offset`."""
    if is_at_signature_separator(reader, offset):
        return True
    if reader.peek(offset - 1) not in _EMPTY_LINES or reader.peek(offset) in _EMPTY_LINES:
        return False
    while reader.has_line(offset) and (
        reader.peek(offset).startswith(CONTEXT) or not reader.peek(offset).strip()
    ):
        offset += 1
    return not reader.peek(offset).startswith(b"@@")  # Context between two hunks is not trailing text.


def _check_last_paragraph(reader: LineReader, line_count: int) -> None:
    """Raises INVALID_PATCH if a hunk whose counts don't confirm `line_count` ends in what may be prose."""
    start = line_count
    while start and reader.peek(start - 1) not in _EMPTY_LINES:
        start -= 1
    if start and reader.peek(start).startswith(ADDED) and is_prose(reader.peek(start)):
        raise make_patch_error(
            reader.line_number + start,
            "may be an added line or a comment. Give the hunk's `@@` line exact counts, or delete the text.",
        )


def read_hunk_body(reader: LineReader, hunk: Hunk, line_count: int, counts: LineCounts | None) -> None:
    """Consumes `line_count` patch lines into `hunk`, and records how they compare with `counts`."""
    if not line_count:
        raise reader.make_error("should start a hunk's lines, each with a space, `+` or `-`.")
    invalid_signs: set[bytes] = set()  # The signs that are invalid after a `\ No newline` marker.
    for line in islice(reader.iter_remaining(), line_count):
        if line.startswith(_NO_NEWLINE) and hunk.lines:
            sign, text = hunk.lines[-1]
            hunk.lines[-1], hunk.at_end = (sign, text.removesuffix(b"\n")), True
            invalid_signs |= {CONTEXT, REMOVED, ADDED} if sign == CONTEXT else {CONTEXT, sign}
        else:
            sign, text = line[:1], line[1:]
            if sign not in _SIGNS:
                if line.strip():
                    raise reader.make_error(_MISSING_SIGN_PROBLEM)
                sign, text = CONTEXT, line
            if sign in invalid_signs:
                raise reader.make_error("comes after the line that is marked as the file's last.")
            hunk.lines.append((sign, text + b"\n"))
        reader.line_number += 1
    if counts:
        hunk.missing_counts = counts[0] - len(hunk.old_lines), counts[1] - len(hunk.new_lines)
        hunk.counts_met = max(hunk.missing_counts) <= 0
        hunk.is_unterminated = reader.is_unterminated and not reader.has_line()
        ends_mid_line = hunk.is_unterminated and hunk.lines[-1][0] == ADDED
        hunk.may_be_truncated = ends_mid_line or (
            max(hunk.missing_counts) > 0 and reader.is_remainder_blank()
        )
        if (
            counts[0] and not hunk.old_lines
        ):  # The line number is ambiguous: insert before that line, or after it.
            hunk.start_index = None


def _count_declared_lines(reader: LineReader, counts: LineCounts) -> int | None:
    """Returns the number of patch lines that `counts` cover, or None if the lines don't match `counts`."""
    (old_count, new_count), line_count, has_context = counts, 0, False
    for line in reader.iter_remaining():
        if old_count <= 0 and new_count <= 0:
            break
        if (sign := line[:1]) == ADDED:
            new_count -= 1
        elif sign == REMOVED:
            # A hunk with context ends in context if another hunk follows, so this is the next file's header.
            if has_context and line.startswith(b"--- ") and is_at_file_header(reader, line_count):
                return None
            old_count -= 1
        elif sign == CONTEXT or not line.strip():
            old_count, new_count, has_context = old_count - 1, new_count - 1, True
        elif not line.startswith(_NO_NEWLINE):
            return None
        line_count += 1
    if old_count or new_count:
        return None
    return line_count + reader.peek(line_count).startswith(_NO_NEWLINE)
