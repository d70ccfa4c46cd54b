"""Replaces literal text, preserving every byte outside the match."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import islice

from interlock.errors import Reason, RequestError
from interlock.v1.operations_pb2 import Edit
from interlock_file_mutation.text.closest_match import make_no_match_error
from interlock_file_mutation.text.encoding import decode_file

_MAX_REPORTED_LINES = 10


def apply_edit(path: str, data: bytes, edit: Edit, check_size: Callable[[int], None]) -> bytes:
    """Returns `data`, the content of `path`, with `edit` applied.

    Calls `check_size` with the estimated size of the result before building it.
    """
    old, new = edit.old_text, edit.new_text
    if not old:
        raise RequestError(
            Reason.INVALID_REQUEST, "old_text is empty. To create or replace a whole file, use a write."
        )
    if edit.all and edit.count:
        raise RequestError(Reason.INVALID_REQUEST, "An edit can set `count` or `all`, but not both.")
    decoded = decode_file(path, data, edit.encoding)
    decoded.check_compatible(old, new)
    view = _SearchView(decoded.text, without_cr=old not in decoded.text and "\r" not in old)
    match_count = _count_matches(path, view.text, edit, decoded.text)
    check_size(len(data) + match_count * (len(new) - len(old)))
    del data  # The file may be large, and its text is about to be copied twice.
    return decoded.encode("".join(_iter_replaced_chunks(decoded.text, view, old, new)))


def _iter_replaced_chunks(text: str, view: "_SearchView", old: str, new: str) -> Iterator[str]:
    """Yields the chunks of `text` with each match of `old` replaced by `new`."""
    # The common prefix and suffix of `old` and `new` are not rewritten, which preserves mixed line endings.
    prefix_length = suffix_length = 0
    if "\r" not in old + new:
        prefix_length = _get_common_prefix_length(old, new)
        suffix_length = _get_common_prefix_length(old[prefix_length:][::-1], new[prefix_length:][::-1])
    added = new[prefix_length : len(new) - suffix_length]
    added_with_crlf = added if "\r" in new else added.replace("\n", "\r\n")
    endings, next_offset = _LineEndingScanner(text), 0
    for match_offset in _iter_match_offsets(view.text, old, step=len(old)):
        start, end = (
            view.to_original_offset(match_offset + prefix_length),
            view.to_original_offset(match_offset + len(old) - suffix_length),
        )
        if "\r" not in old + new and start > next_offset and text[start - 1 : start + 1] == "\r\n":
            # A match that starts at the LF of a CRLF includes the CR.
            start, end = start - 1, end - (start == end)
        yield text[next_offset:start]
        yield added_with_crlf if endings.is_crlf(view.to_original_offset(match_offset)) else added
        next_offset = end
    yield text[next_offset:]


class _SearchView:
    """The text to search: the file's text, with CRLF converted to LF if `without_cr` is set."""

    def __init__(self, text: str, without_cr: bool) -> None:
        self._original = text
        self._without_cr = without_cr
        self.text = text.replace("\r\n", "\n") if without_cr else text

    @cached_property
    def _removed_cr_offsets(self) -> list[int]:
        return [match.start() - count for count, match in enumerate(re.finditer("\r\n", self._original))]

    def to_original_offset(self, position: int) -> int:
        """Maps `position` in `text` to the original. A position at a removed CR maps to before the CR."""
        return position + bisect_left(self._removed_cr_offsets, position) if self._without_cr else position


class _LineEndingScanner:
    """Looks up line endings at ascending positions, in one pass over the text."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._last_newline_offset = text.rfind(
            "\n"
        )  # An unterminated last line uses the ending of the line before.
        self._next_newline_offset = -1

    def is_crlf(self, position: int) -> bool:
        """Whether the line that contains `position` ends in CRLF."""
        if position > self._next_newline_offset:
            self._next_newline_offset = (
                self._last_newline_offset
                if position >= self._last_newline_offset
                else self._text.index("\n", position)
            )
        return self._next_newline_offset > 0 and self._text[self._next_newline_offset - 1] == "\r"


def _get_common_prefix_length(left: str, right: str) -> int:
    lengths = range(1, min(len(left), len(right)) + 1)
    return bisect_left(lengths, True, key=lambda length: left[:length] != right[:length])


def _iter_match_offsets(text: str, old: str, step: int) -> Iterator[int]:
    offset = text.find(old)
    while offset >= 0:
        yield offset
        offset = text.find(old, offset + step)


def _count_matches(path: str, text: str, edit: Edit, original: str) -> int:
    old, allows_multiple = edit.old_text, edit.all or edit.count
    match_count = (
        text.count(old) if allows_multiple else len(list(islice(_iter_match_offsets(text, old, step=1), 2)))
    )
    if not match_count:
        raise make_no_match_error(f"The old text is not in {path}.", original, old, path=path)
    if edit.all or match_count == (edit.count or 1):
        return match_count
    starts = islice(
        _iter_match_offsets(text, old, step=len(old) if allows_multiple else 1), _MAX_REPORTED_LINES
    )
    lines = ", ".join(str(text.count("\n", 0, start) + 1) for start in starts)
    if match_count < edit.count:
        message = f"The old text occurs {match_count} times in {path}, not {edit.count}: at lines {lines}."
        raise RequestError(Reason.NO_MATCH, message, path=path, lines=lines)
    message = f"The old text occurs in {path} at lines {lines}. Include more context, or replace all."
    raise RequestError(Reason.AMBIGUOUS_MATCH, message, path=path, lines=lines)
