"""Sequential access to a patch's lines, and errors that name a line of the patch."""

import codecs
import re
from collections.abc import Iterator
from itertools import islice

from interlock.errors import Reason, RequestError
from interlock_common.workspace.diff import detect_wide_encoding

_FIRST_HEADER = re.compile(rb"^(?:diff |--- |[ \t]*\*\*\* Begin Patch).*", re.MULTILINE)


def make_patch_error(line_number: int, problem: str) -> RequestError:
    """Returns an INVALID_PATCH error. `problem` completes the sentence "Line N of the patch ...".

    `problem` must not quote the patch: error messages are stored in records that monitors can read.
    """
    return RequestError(
        Reason.INVALID_PATCH, f"Line {line_number} of the patch {problem}", patch_line=line_number
    )


class LineReader:
    """Reads a patch line by line. Lines are returned without their LF, and are empty past the end.

    `line_number` is 1-based. Each `offset` parameter counts lines from the current one.
    """

    def __init__(self, patch: bytes) -> None:
        if encoding := detect_wide_encoding(patch):
            try:
                patch = patch.decode(encoding).encode()
            except UnicodeError:
                raise make_patch_error(
                    1,
                    f"has the BOM of {encoding}, but the rest is not valid {encoding}. Save the patch as "
                    "UTF-8.",
                ) from None
        patch = patch.removeprefix(codecs.BOM_UTF8)
        # Only a header shows the patch's own line ending: a CR in a hunk may belong to the patched file.
        if (header := _FIRST_HEADER.search(patch)) and header[0].endswith(b"\r"):
            patch = patch.replace(b"\r\n", b"\n")
        if b"\r" in patch and b"\n" not in patch:
            raise make_patch_error(1, "ends in a bare CR. Save the patch with LF or CRLF.")
        self._lines = patch.removesuffix(b"\n").split(b"\n")
        self.is_unterminated = not patch.endswith(b"\n")
        self.line_number = 1

    def has_line(self, offset: int = 0) -> bool:
        """Whether the patch has a line at `offset`."""
        return self.line_number + offset <= len(self._lines)

    def peek(self, offset: int = 0) -> bytes:
        """Returns the line at `offset` without advancing."""
        index = self.line_number + offset - 1
        return self._lines[index] if index < len(self._lines) else b""

    def iter_remaining(self) -> Iterator[bytes]:
        """Iterates over the lines from the current one without advancing.

        Faster than repeated `peek` calls.
        """
        return map(self._lines.__getitem__, range(self.line_number - 1, len(self._lines)))

    def is_remainder_blank(self, offset: int = 0) -> bool:
        """Whether every line from `offset` to the end is blank."""
        return not any(map(bytes.strip, islice(self.iter_remaining(), offset, None)))

    def read_line(self) -> bytes:
        """Returns the current line and advances to the next."""
        line = self.peek()
        self.line_number += 1
        return line

    def skip_blank_lines(self) -> None:
        """Advances to the next line that is not blank."""
        while self.has_line() and not self.peek().strip():
            self.line_number += 1

    def make_error(self, problem: str) -> RequestError:
        """Returns an INVALID_PATCH error for the current line."""
        return make_patch_error(self.line_number, problem)
