"""Distinguishes a truncated patch from a miscounted one, when no blob id can verify the result.

Models often declare too many lines, so a short hunk is rejected only on further evidence of truncation.
"""

from collections.abc import Iterable
from itertools import takewhile

from interlock.errors import RequestError
from interlock_file_mutation.patches.blob_ids import has_id
from interlock_file_mutation.patches.line_reader import make_patch_error
from interlock_file_mutation.patches.model import CONTEXT, REMOVED, Hunk, Section

_DEFAULT_CONTEXT_LINES = 3


def check_truncation(section: Section, following_lines: list[bytes]) -> None:
    """Raises INVALID_PATCH if the last hunk of `section` seems truncated.

    `following_lines` are the file's lines after that hunk.
    """
    *earlier_hunks, last_hunk = section.hunks
    has_unreliable_counts = _has_invented_id(section, last_hunk) or any(
        hunk.missing_counts != (0, 0) for hunk in earlier_hunks
    )
    if has_unreliable_counts or not last_hunk.may_be_truncated:
        return
    has_reliable_counts = section.has_timestamp or bool(earlier_hunks)
    ends_abruptly = last_hunk.is_unterminated or last_hunk.lines[-1][0] == REMOVED
    if (has_reliable_counts or ends_abruptly) and _is_plausible_prefix(last_hunk, following_lines):
        raise _make_truncation_error(last_hunk)


def check_missing_lines(section: Section, hunk: Hunk, file_lines: list[bytes], end_index: int) -> None:
    """Raises INVALID_PATCH if one count of `hunk` is exact and the other is too high.

    This indicates a lost `+` or `-` line. The hunk's old lines end at `file_lines[end_index]`.
    """
    context_count = min(hunk.missing_counts)
    if context_count < 0 or context_count == max(hunk.missing_counts) or _has_invented_id(section, hunk):
        return
    # Blank context at the end of a miscounted hunk is not parsed, or was trimmed from the patch.
    context = file_lines[end_index : end_index + context_count]
    if len(context) == context_count and not any(map(bytes.strip, context)):
        missing_count = max(hunk.missing_counts) - context_count
        sign = "-" if hunk.missing_counts[0] > context_count else "+"
        raise make_patch_error(
            hunk.patch_line,
            f"starts a hunk that has {missing_count} fewer `{sign}` lines than it counts. "
            "Send the whole hunk. If no line is missing, correct the counts or use a bare `@@`.",
        )


def _has_invented_id(section: Section, hunk: Hunk) -> bool:
    """Whether `new_id` is the empty blob's although `hunk` has content: a sign of invented counts."""
    return bool(hunk.new_lines) and has_id(b"", section.new_id)


def _is_plausible_prefix(hunk: Hunk, following_lines: list[bytes]) -> bool:
    """Whether `hunk` could be a prefix of a hunk that `diff` wrote with the same counts."""
    missing_old, missing_new = hunk.missing_counts
    if (
        min(missing_old, missing_new) < 0
        or missing_old > len(following_lines)
        or (hunk.new_lines and not hunk.new_lines[-1].endswith(b"\n"))
    ):
        return False
    if missing_old == missing_new and not any(line.strip() for line in following_lines[:missing_old]):
        return False  # Trimming the patch's trailing whitespace removes blank context lines.
    leading_count, trailing_count = (
        _count_leading_context(hunk.lines),
        _count_leading_context(reversed(hunk.lines)),
    )
    context_count = max(leading_count, _DEFAULT_CONTEXT_LINES) if hunk.start_index == 0 else leading_count
    if trailing_count < context_count or trailing_count in (0, len(hunk.lines)):
        return True
    # The hunk looks complete. A further change would need its own context, up to the end of the file.
    return missing_old == len(following_lines) or (
        min(missing_old, missing_new) >= context_count and max(missing_old, missing_new) > context_count
    )


def _count_leading_context(lines: Iterable[tuple[bytes, bytes]]) -> int:
    return sum(1 for _ in takewhile(lambda line: line[0] == CONTEXT, lines))


def _make_truncation_error(hunk: Hunk) -> RequestError:
    counts_text = f"{len(hunk.old_lines)} old and {len(hunk.new_lines)} new lines"
    remedy = "Send the whole patch. If it is complete, correct the counts and end it with a newline."
    return make_patch_error(
        hunk.patch_line, f"starts a hunk that seems cut off, after {counts_text}. {remedy}"
    )
