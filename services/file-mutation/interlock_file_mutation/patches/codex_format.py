"""Parses Codex's `*** Begin Patch` format."""

import re
from itertools import count, takewhile

from interlock_file_mutation.patches.file_names import decode_path
from interlock_file_mutation.patches.hunks import read_hunk_body, read_hunk_header
from interlock_file_mutation.patches.line_reader import LineReader, make_patch_error
from interlock_file_mutation.patches.model import ADDED, CONTEXT, REMOVED, Effect, Hunk, Section

BEGIN_MARKER = b"*** Begin Patch"
FILE_MARKER = re.compile(rb"([ \t]*)\*\*\* (Add|Delete|Update) File:(.*)")

_END_MARKER = b"*** End Patch"
_END_OF_FILE_MARKER = b"*** End of File"
_MOVE_MARKER = b"*** Move to:"
_EFFECTS = {b"Add": Effect.CREATE, b"Delete": Effect.DELETE, b"Update": Effect.MODIFY}


def read_envelope(reader: LineReader) -> list[Section]:
    """Parses the sections from `*** Begin Patch` at `reader` through `*** End Patch`."""
    first_line_number, sections = reader.line_number, []
    reader.read_line()
    reader.skip_blank_lines()
    while reader.peek().strip() != _END_MARKER:
        if not reader.has_line():
            raise make_patch_error(
                first_line_number, "has no `*** End Patch` to match it. Is the patch cut off?"
            )
        sections.append(_read_section(reader))
        reader.skip_blank_lines()
    reader.read_line()
    return sections


def _read_section(reader: LineReader) -> Section:
    if not (header := FILE_MARKER.match(reader.peek())):
        raise reader.make_error("should be `*** Add File:`, `Update File:`, `Delete File:` or `End Patch`.")
    section = Section(
        reader.line_number, _EFFECTS[header[2]], decode_path(header[3].strip(), reader.line_number)
    )
    reader.read_line()
    if section.effect == Effect.DELETE:
        return section
    indent = header[1] if section.effect == Effect.MODIFY else None
    if section.effect == Effect.MODIFY and reader.peek().lstrip().startswith(_MOVE_MARKER):
        _record_marker(reader, section)
        section.effect, section.source = Effect.RENAME, section.path
        section.path = decode_path(
            reader.read_line().strip().removeprefix(_MOVE_MARKER).strip(), section.patch_line + 1
        )
    while (
        reader.peek().startswith(b"@@") or _count_body_lines(reader, indent) or _skip_to_hunk_header(reader)
    ):
        section.hunks.append(_read_hunk(reader, section, indent))
    if section.effect == Effect.MODIFY and not section.hunks:
        raise make_patch_error(section.patch_line, "updates a file, but no hunk follows.")
    _record_marker(reader, section)
    return section


def _record_marker(reader: LineReader, section: Section) -> None:
    """Records the marker at `reader` in `section` if it starts like a context line."""
    if reader.peek().startswith(CONTEXT):
        section.indented_markers[reader.line_number] = reader.peek()


def _skip_to_hunk_header(reader: LineReader) -> bool:
    reader.skip_blank_lines()
    return reader.peek().startswith(b"@@")


def _read_hunk(reader: LineReader, section: Section, indent: bytes | None) -> Hunk:
    hunk, counts = Hunk(reader.line_number), None
    while reader.peek().startswith(b"@@"):
        header, counts = read_hunk_header(reader)
        hunk.start_index = header.start_index
        hunk.anchors += [header.heading] if header.heading else []
    read_hunk_body(reader, hunk, _count_body_lines(reader, indent), counts)
    reader.skip_blank_lines()
    if reader.peek().strip() == _END_OF_FILE_MARKER:
        _record_marker(reader, section)
        reader.read_line()
        hunk.at_end = True
    # In this format, a hunk with only added lines appends to the file.
    if not (hunk.old_lines or hunk.anchors or counts):
        hunk.at_end = True
    return hunk


def _count_body_lines(reader: LineReader, indent: bytes | None) -> int:
    """Returns the number of patch lines in the hunk at `reader`, excluding trailing empty lines."""
    line_count = offset = 0
    while reader.has_line(offset) and not (
        reader.peek(offset).startswith(b"@@") or _is_at_marker(reader, offset, indent)
    ):
        offset += 1
        if reader.peek(offset - 1):
            line_count = offset
    return line_count


def _is_at_marker(reader: LineReader, offset: int, indent: bytes | None) -> bool:
    """Whether the line at `offset` is a `***` marker, as opposed to a context line that quotes one.

    `indent` is the indentation of the section's `Update File` marker, or None in an added file.
    """
    line = reader.peek(offset)
    if not line.lstrip().startswith(b"*** "):
        return False
    if indent is None or not line.startswith(CONTEXT):
        return True
    if line.strip() == _END_MARKER:
        later_lines = map(reader.peek, takewhile(reader.has_line, count(offset + 1)))
        return (
            next(
                (later for later in later_lines if later == BEGIN_MARKER or later.strip() == _END_MARKER),
                BEGIN_MARKER,
            )
            == BEGIN_MARKER
        )
    if line.strip() == _END_OF_FILE_MARKER:
        return not reader.peek(offset + 1).startswith((ADDED, REMOVED))
    return (header := FILE_MARKER.match(line)) is not None and header[1] == indent
