"""Splits a patch into sections, and checks that the text around them contains no change."""

import re

from interlock.errors import Reason, RequestError
from interlock_file_mutation.patches import codex_format, unified
from interlock_file_mutation.patches.ambiguity import is_prose
from interlock_file_mutation.patches.hunks import (
    COMBINED_DIFF_PROBLEM,
    is_at_file_header,
    is_at_signature,
    is_at_signature_separator,
)
from interlock_file_mutation.patches.line_reader import LineReader, make_patch_error
from interlock_file_mutation.patches.model import Commit, Section

_MAIL = re.compile(rb"From [0-9a-f]{40,64} |From: .*@|Subject: \[")
_COMMIT = re.compile(rb"commit [0-9a-f]{40}")
_FENCE = re.compile(rb"```|~~~")
_LIST_OR_RULE = re.compile(rb"- +\S|---+\s*$")
_HEADER_LINE = re.compile(rb"@@|(?:---|\+\+\+) +\S")
_STRAY_LINE_PROBLEM = (
    "looks like a change, but is in no hunk. A hunk needs `---`, `+++` and `@@` lines above it."
)
_COMBINED = re.compile(rb"diff --(?:cc|combined) ")
_INCOMPLETE_HEADER = re.compile(rb"diff -|Index: |={67}|@$")
_UNSUPPORTED_LINES = [
    (re.compile(rb"Submodule \S+ (?:[0-9a-f]+\.\.|contains )"), unified.SUBMODULE_PROBLEM),
    (re.compile(rb"(?:Binary files|Files) .* differ$"), unified.MISSING_BINARY_DATA_PROBLEM),
    (re.compile(rb"Only in .*: "), "names a file without its content. Make it with `diff -ruN`."),
    (
        re.compile(rb"File .* while file |Symbolic links .* differ$"),
        "reports a change that `diff` can't write. Make it with `git diff`.",
    ),
    (re.compile(rb"\*{15}$|\d+(?:,\d+)?[acd]\d+(?:,\d+)?$"), "is not in unified format. Use `diff -u`."),
    (re.compile(rb"\x1b\["), "has a terminal's colour codes. Make it with `--no-color`."),
    (codex_format.FILE_MARKER, "is outside `*** Begin Patch` and `*** End Patch`."),
    (
        re.compile(
            rb"(?:old|new|new file|deleted file) mode \d|(?:rename|copy) (?:from|to) |GIT binary patch"
        ),
        "is one of git's headers, but no `diff --git` line comes right above it.",
    ),
]


def parse_patch(patch: bytes, max_sections: int) -> list[Commit]:
    """Parses `patch` into commits. Raises INVALID_PATCH, or LIMIT_EXCEEDED above `max_sections` sections."""
    return _PatchParser(LineReader(patch), max_sections).parse_commits()


class _PatchParser:
    """Finds the sections of one patch among prose, Markdown fences and email headers."""

    def __init__(self, reader: LineReader, max_sections: int) -> None:
        self._reader = reader
        self._max_sections = max_sections
        self._section_count = 0
        self._commits: list[Commit] = [[]]
        self._in_mail = False
        self._in_message = False  # In a commit message or an email signature, which may contain any text.
        self._in_fence = False
        self._has_seen_fence = False
        self._list_item_line = 0  # The number of the first line after a fence that was parsed as a list item.
        self._last_section: Section | None = None  # None after `*** End Patch`.
        self._after_blank = False  # A blank line or a signature separator follows the last section.
        self._in_signature = False

    def parse_commits(self) -> list[Commit]:
        reader = self._reader
        while reader.has_line():
            line = reader.peek()
            if line.startswith(unified.GIT_LINE_PREFIX):
                self._add_section(unified.read_git_section(reader, self._in_mail))
            elif is_at_file_header(reader):
                self._add_section(unified.read_plain_section(reader, self._in_mail))
            elif line.strip() == codex_format.BEGIN_MARKER and not self._in_message:
                sections = codex_format.read_envelope(reader)
                # Each section applies to the result of the one before.
                self._commits += [*([section] for section in sections), []]
                self._finish_sections(len(sections))
            else:
                self._handle_other_line(line)
                reader.read_line()
        if self._in_fence and self._list_item_line:  # An unclosed fence: the preceding fence was a hunk line.
            raise make_patch_error(self._list_item_line, _STRAY_LINE_PROBLEM)
        if not self._section_count:
            raise make_patch_error(
                1,
                "starts no diff, and neither does any other line. Send a unified diff or `*** Begin Patch`.",
            )
        return [commit for commit in self._commits if commit]

    def _add_section(self, section: Section) -> None:
        self._commits[-1].append(section)
        self._finish_sections(1)
        self._last_section = section

    def _finish_sections(self, added_count: int) -> None:
        self._in_message = self._in_signature = False
        self._last_section, self._after_blank = None, not self._reader.peek(-1).strip()
        self._section_count += added_count
        if self._section_count > self._max_sections:
            message = (
                f"The patch has more than {self._max_sections} files, which exceeds the limit `paths`. "
                "Split it."
            )
            raise RequestError(Reason.LIMIT_EXCEEDED, message, limit="paths")

    def _handle_other_line(self, line: bytes) -> None:
        if _COMBINED.match(line):
            raise self._reader.make_error(COMBINED_DIFF_PROBLEM)
        if _MAIL.match(line):
            self._commits.append([])
            self._in_mail = self._in_message = True
        elif _COMMIT.match(line):
            self._commits.append([])
        elif is_at_signature(self._reader, self._in_mail):
            self._in_message, self._in_signature = self._in_mail, True
        elif self._in_message:
            if line.startswith(b"@@ -"):
                raise self._reader.make_error(_STRAY_LINE_PROBLEM)
        elif _FENCE.match(line):
            self._in_fence, self._has_seen_fence = not self._in_fence, True
        else:
            self._check_prose(line)

    def _check_prose(self, line: bytes) -> None:
        for pattern, problem in _UNSUPPORTED_LINES:
            if pattern.match(line):
                raise self._reader.make_error(problem)
        if self._section_count and _INCOMPLETE_HEADER.match(line) and self._reader.is_remainder_blank(1):
            raise self._reader.make_error("is a header that nothing follows. Is the patch cut off?")
        self._after_blank |= not line.strip()
        if not line.startswith((b"+", b"-", b"@@")):
            return
        is_outside_diff = not self._in_fence and (self._has_seen_fence or not self._section_count)
        if is_outside_diff and _LIST_OR_RULE.match(line):
            if self._section_count:
                self._list_item_line = self._list_item_line or self._reader.line_number
        elif _HEADER_LINE.match(line) or not self._accept_trailing_line(line):
            raise self._reader.make_error(_STRAY_LINE_PROBLEM)

    def _accept_trailing_line(self, line: bytes) -> bool:
        """Returns whether `line`, which starts with `+` or `-`, may be a comment on the last section."""
        if self._in_signature:
            return True
        self._in_signature = is_at_signature_separator(self._reader)
        if not (self._section_count and (self._after_blank or self._in_signature)):
            return False
        section = self._last_section
        if not (section and section.hunks):
            return is_prose(line)
        section.trailing_lines[self._reader.line_number] = line  # Checked against the file later.
        return section.hunks[-1].counts_met
