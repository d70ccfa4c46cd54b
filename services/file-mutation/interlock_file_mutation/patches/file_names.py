"""Parses the file names in a diff's headers."""

import codecs
import re
from dataclasses import dataclass, replace
from datetime import datetime

from interlock_file_mutation.patches.line_reader import make_patch_error

_QUOTED = re.compile(rb'"(?:[^"\\]|\\[abfnrtv"\\]|\\[0-3][0-7]{2})*+"')
_TIMESTAMP = re.compile(rb"\s(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(?:\.\d{1,9})?)(?: ([-+]\d\d:?\d\d))?$")
# What other diff programs append to a name: `(revision 7)`, or a timestamp in another format.
_LABEL = re.compile(rb"\t(?:\(.*\)|[^\t]*\d\d:\d\d.*|\d{4}-\d\d-\d\d)$")
_MAX_PREFIX_BYTES = 64


@dataclass(frozen=True)
class FileHeader:
    """A parsed `---` or `+++` line. `name` is None for `/dev/null`.

    `diff -N` marks a missing file with a timestamp at the epoch, which sets `at_epoch`.
    """

    name: bytes | None
    has_timestamp: bool
    at_epoch: bool
    has_bare_tab: bool = False  # Neither quotes nor a timestamp show that the tab is part of `name`.


def parse_file_header(text: bytes) -> FileHeader:
    """Parses `text`, the part of a header line after `--- ` or `+++ `."""
    text, at_epoch = text.strip(), False
    if timestamp := _TIMESTAMP.search(text):
        text, at_epoch = text[: timestamp.start()], _is_epoch(timestamp[1], timestamp[2] or b"Z")
    elif label := _LABEL.search(text):
        text = text[: label.start()]
    first_field = text.partition(b"\t")[0].rstrip()
    if first_field == b"/dev/null":
        return FileHeader(None, bool(timestamp), at_epoch)
    name = unquote_name(first_field) if _QUOTED.fullmatch(first_field) else unquote_name(text.rstrip())
    return FileHeader(
        name, bool(timestamp), at_epoch, has_bare_tab=not timestamp and b"\t" in text and name == text
    )


def drop_labels(old: FileHeader, new: FileHeader) -> tuple[FileHeader, FileHeader]:
    """Removes the text after a tab if it is unrelated in `old` and `new`, as in `before` and `after`."""
    if not (old.name and new.name and old.has_bare_tab and new.has_bare_tab):
        return old, new
    old_name, _, old_label = old.name.rpartition(b"\t")
    new_name, _, new_label = new.name.rpartition(b"\t")
    if old_label.startswith(new_label) or new_label.startswith(old_label):
        return old, new
    return replace(old, name=old_name), replace(new, name=new_name)


def unquote_name(text: bytes) -> bytes:
    """Decodes git's C-style quoting. Returns `text` unchanged if it is not quoted."""
    if _QUOTED.fullmatch(text):
        return codecs.decode(text[1:-1], "unicode_escape").encode("latin-1")
    return text


def parse_git_line_name(text: bytes) -> bytes | None:
    """Returns the file name in `text`, the rest of a `diff --git` line, or None if its halves differ."""
    if quoted_name := _QUOTED.match(text):
        return _find_common_name(unquote_name(quoted_name[0]), unquote_name(text[quoted_name.end() + 1 :]))
    middle = len(text) // 2
    candidate_indexes = range(max(0, middle - _MAX_PREFIX_BYTES), min(len(text), middle + _MAX_PREFIX_BYTES))
    for split_index in sorted(
        (index for index in candidate_indexes if text[index] == ord(" ")),
        key=lambda index: abs(index - middle),
    ):
        if name := _find_common_name(text[:split_index], text[split_index + 1 :]):
            return name
    return None


def select_target_name(old: bytes | None, new: bytes | None) -> bytes:
    """Returns the name of the file to patch, given the names on the `---` and `+++` lines."""
    if old is None or new is None:
        return (old or b"").removeprefix(b"a/") or (new or b"").removeprefix(b"b/")
    if name := _find_common_name(old, new):
        return name
    if old.startswith(b"a/") and new.startswith(b"b/"):
        old, new = old[2:], new[2:]
    is_scratch_copy = new.startswith((old, b"/")) or new.endswith(b"/" + old) or new == b"-"
    return old if is_scratch_copy else new


def matches_header_name(header_name: bytes, name: bytes) -> bool:
    """Whether `header_name` refers to `name`, allowing for a directory prefix and trimmed whitespace."""
    return header_name == name or header_name.endswith(b"/" + name) or header_name == name.strip()


def decode_path(name: bytes, line_number: int) -> str:
    """Decodes `name` as UTF-8, or raises INVALID_PATCH for `line_number`."""
    try:
        return name.decode()
    except UnicodeError:
        raise make_patch_error(line_number, "names a file in bytes that are not UTF-8.") from None


def _find_common_name(old: bytes, new: bytes) -> bytes | None:
    """Returns the name common to `old` and `new`, or None. If they differ, strips one directory from each."""
    if old == new:
        return old
    old_rest, new_rest = old.partition(b"/")[2], new.partition(b"/")[2]
    return old_rest if old_rest and old_rest == new_rest else None


def _is_epoch(time: bytes, zone: bytes) -> bool:
    try:
        return datetime.fromisoformat((time + zone).decode()).timestamp() == 0
    except ValueError:
        return False
