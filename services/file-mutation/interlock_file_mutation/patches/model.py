"""The parsed form of a patch, independent of its format."""

from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property

CONTEXT, REMOVED, ADDED = b" ", b"-", b"+"


class Effect(Enum):
    """The file operation that a section performs."""

    MODIFY = auto()
    CREATE = auto()
    DELETE = auto()
    RENAME = auto()
    COPY = auto()


@dataclass
class Hunk:
    """A text hunk. `patch_line` is the 1-based line of the patch at which it starts."""

    patch_line: int
    lines: list[tuple[bytes, bytes]] = field(default_factory=list)  # (sign, text with its line ending)
    start_index: int | None = None  # The 0-based line index in the file, from the `@@` line.
    anchors: list[bytes] = field(default_factory=list)  # Lines that must precede the hunk, in order.
    heading: bytes = b""  # The text after `@@`: either a line that precedes the hunk, or a comment.
    at_end: bool = False
    missing_counts: tuple[int, int] = (0, 0)  # The header's old and new counts minus the actual ones.
    is_unterminated: bool = False  # The patch ends in this hunk, without a final newline.
    counts_met: bool = False  # The header has counts, and the hunk has at least that many lines.
    may_be_truncated: bool = False  # The patch ends before the counts are met, or within an added line.

    @cached_property
    def old_lines(self) -> list[bytes]:
        """The context and removed lines."""
        return [text for sign, text in self.lines if sign != ADDED]

    @cached_property
    def new_lines(self) -> list[bytes]:
        """The context and added lines."""
        return [text for sign, text in self.lines if sign != REMOVED]

    @cached_property
    def has_cr(self) -> bool:
        """Whether any line ends in CRLF."""
        return any(text.endswith(b"\r\n") for _, text in self.lines)


@dataclass(frozen=True)
class BinaryHunk:
    """A `literal` or `delta` block of a git binary patch. `size` is its inflated size in bytes."""

    patch_line: int
    is_delta: bool
    size: int
    lines: list[bytes]  # Base 85. Decoded only on use, since that is slow and the reverse hunk is never used.


@dataclass
class Section:
    """The part of a patch that changes one file."""

    patch_line: int
    effect: Effect = Effect.MODIFY
    path: str = ""
    source: str = ""  # The source path of a rename or copy.
    is_symlink: bool = False
    has_timestamp: bool = False  # The `+++` line has a timestamp, as in the output of `diff`.
    executable: bool | None = None
    old_id: str = ""  # Git blob ids, full or abbreviated.
    new_id: str = ""
    hunks: list[Hunk] = field(default_factory=list)
    binary: BinaryHunk | None = None
    final_newline: bool = False  # Whether to add a newline to an unterminated last line.
    # By patch line number: lines that were not parsed as hunk lines, although they start like one.
    trailing_lines: dict[int, bytes] = field(default_factory=dict)  # After a blank line or a signature.
    indented_markers: dict[int, bytes] = field(default_factory=dict)  # `***` markers after a space.

    @property
    def has_content(self) -> bool:
        """Whether the section has a text or binary hunk."""
        return bool(self.hunks or self.binary)


Commit = list[Section]
"""Sections that all apply to the same tree, so their order is not an order of execution."""
