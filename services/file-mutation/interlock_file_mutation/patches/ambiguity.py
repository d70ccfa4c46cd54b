"""Decides whether lines outside a hunk, which start like hunk lines, can safely be ignored."""

import re

from interlock_file_mutation.patches.line_reader import make_patch_error
from interlock_file_mutation.patches.model import ADDED, Section

SIGNATURE_SEPARATORS = (b"-- ", b"--")

_PROSE = re.compile(rb"[-+] \S|[-+]1(?:[\s,.!:]|$)|--+\s*$|-- ?[A-Z]")


def is_prose(line: bytes) -> bool:
    """Whether `line` has the form of a list item, a vote such as `+1`, a horizontal rule or a sign-off."""
    return bool(_PROSE.match(line))


def check_ignored_lines(section: Section, file_lines: list[bytes]) -> None:
    """Raises INVALID_PATCH if a trailing line or indented marker of `section` may be a hunk line."""
    if not (section.trailing_lines or section.indented_markers):
        return
    stripped_lines = {line.strip() for line in file_lines}
    for line_number, line in section.trailing_lines.items():
        if not is_prose(line) or (not line.startswith(ADDED) and line[1:].strip() in stripped_lines):
            raise make_patch_error(
                line_number,
                "may be a change or a comment: the hunk above it already has the lines that it counts. "
                "Correct the counts in the `@@` line, or delete the text after the hunk.",
            )
    for line_number, line in section.indented_markers.items():
        if line.strip() in stripped_lines:
            raise make_patch_error(
                line_number, "may be a `***` marker or a context line. Don't indent the markers."
            )
