"""Finds the position of each hunk in a file. Every line of a hunk must match; there is no fuzz factor."""

from bisect import bisect_left
from collections.abc import Iterator
from functools import cached_property

from interlock.errors import Reason, RequestError
from interlock_file_mutation.patches.line_search import LineIndex
from interlock_file_mutation.patches.model import CONTEXT, Hunk
from interlock_file_mutation.text.closest_match import make_no_match_error

_MIN_DISTANCE_RATIO = 2  # A shifted hunk's second-nearest match must be this many times as far away.


class HunkLocator:
    """Locates `hunks` in `lines`, the content of `path`. Raises NO_MATCH or AMBIGUOUS_MATCH on failure."""

    def __init__(self, path: str, lines: list[bytes], hunks: list[Hunk]) -> None:
        self._path = path
        self._lines = lines
        self._hunks = hunks
        self._exact_index = LineIndex(path, lines)

    def locate_hunks(self) -> list[int]:
        """Returns the index at which each hunk's old lines start."""
        start_indexes, shift, previous_end = [], 0, 0
        unnumbered_hunks: dict[int, LineIndex] = {}
        for hunk_index, hunk in enumerate(self._hunks):
            if hunk.at_end or not hunk.old_lines:
                start_index = self._locate_at_fixed_position(hunk_index, shift)
            elif hunk.start_index is not None:
                start_index = self._locate_by_line_number(hunk_index, hunk.start_index + shift)
                shift = start_index - hunk.start_index
            else:
                start_index, unnumbered_hunks[hunk_index] = self._locate_by_order(hunk_index, previous_end)
            start_indexes.append(start_index)
            trailing_context_count = next(
                (n for n, (sign, _) in enumerate(reversed(hunk.lines)) if sign != CONTEXT), 0
            )
            previous_end = start_index + len(hunk.old_lines) - trailing_context_count
        for hunk_index, line_index in unnumbered_hunks.items():
            self._check_unique(hunk_index, line_index, start_indexes)
        return start_indexes

    def make_no_match_error(
        self, hunk_index: int, expected_lines: list[bytes], problem: str = "doesn't match the file"
    ) -> RequestError:
        """Returns a NO_MATCH error for the hunk, with the closest match of `expected_lines` as its hint."""
        text, old = (b"".join(lines).decode(errors="replace") for lines in (self._lines, expected_lines))
        return make_no_match_error(
            f"{self._describe_hunk(hunk_index)} {problem}.", text, old, **self._get_error_metadata(hunk_index)
        )

    def _locate_at_fixed_position(self, hunk_index: int, shift: int) -> int:
        """Returns the start index of a hunk that has no old lines or must end at the end of the file."""
        hunk, line_count = self._hunks[hunk_index], len(self._lines)
        if hunk.old_lines or hunk.start_index is None:
            if line_count and not hunk.at_end:
                raise self._make_ambiguity_error(hunk_index, "has neither context nor a line number")
            start_index = line_count - len(hunk.old_lines)
        else:
            start_index = hunk.start_index + shift if hunk.start_index else 0
        matches = any(
            line_index.matches_at(hunk.old_lines, start_index) for line_index in self._iter_line_indexes(hunk)
        )
        if not matches or (hunk.at_end and start_index + len(hunk.old_lines) != line_count):
            raise self.make_no_match_error(hunk_index, hunk.old_lines, "doesn't match the end of the file")
        return start_index

    def _locate_by_line_number(self, hunk_index: int, expected_index: int) -> int:
        """Returns the start index of the match nearest to `expected_index`, if it is unambiguous."""
        hunk = self._hunks[hunk_index]
        if any(
            line_index.matches_at(hunk.old_lines, expected_index)
            for line_index in self._iter_line_indexes(hunk)
        ):
            return expected_index
        for line_index in self._iter_line_indexes(hunk):
            if (nearest := _find_nearest_match(line_index, hunk.old_lines, expected_index)) is None:
                continue
            radius = abs(nearest - expected_index) * _MIN_DISTANCE_RATIO - 1
            for other_index in line_index.find_matches(
                hunk.old_lines, expected_index - radius, expected_index + radius
            ):
                if other_index != nearest:
                    raise self._make_multiple_matches_error(hunk_index, nearest, other_index)
            return nearest
        raise self.make_no_match_error(hunk_index, hunk.old_lines)

    def _locate_by_order(self, hunk_index: int, previous_end: int) -> tuple[int, LineIndex]:
        """Returns the first match from `previous_end`, or else the first in the file, and the index used.

        `_check_unique` checks for a second match.
        """
        hunk = self._hunks[hunk_index]
        if (anchor_index := self._find_anchors(hunk, 0)) is None:
            raise self.make_no_match_error(
                hunk_index,
                [line + b"\n" for line in hunk.anchors],
                "has an `@@` line that is not in the file",
            )
        # An anchor before `previous_end` still applies: one function may have several hunks.
        next_anchor_index = self._find_anchors(hunk, previous_end)
        for first_index in (
            max(anchor_index, previous_end) if next_anchor_index is None else next_anchor_index,
            anchor_index,
        ):
            for line_index in self._iter_line_indexes(hunk):
                for start_index in line_index.find_matches(hunk.old_lines, first_index, len(self._lines)):
                    return start_index, line_index
        raise self.make_no_match_error(hunk_index, hunk.old_lines)

    def _check_unique(self, hunk_index: int, line_index: LineIndex, start_indexes: list[int]) -> None:
        """Raises AMBIGUOUS_MATCH if the hunk matches again before the next hunk. Hunks are in file order."""
        hunk, start_index, last_index = self._hunks[hunk_index], start_indexes[hunk_index], len(self._lines)
        if hunk_index + 1 < len(start_indexes) and start_indexes[hunk_index + 1] > start_index:
            last_index = start_indexes[hunk_index + 1] - 1
        if (first_index := self._find_anchors(hunk, start_index + 1)) is not None:
            for other_index in line_index.find_matches(hunk.old_lines, first_index, last_index):
                raise self._make_multiple_matches_error(hunk_index, start_index, other_index)

    def _find_anchors(self, hunk: Hunk, start: int) -> int | None:
        """Returns the index of the last of the hunk's anchors, searching from `start`, or None if one is
        missing.
        """
        known_heading = hunk.heading and hunk.heading in self._stripped_index.indexes_by_line
        for depth, anchor in enumerate([hunk.heading] if known_heading else hunk.anchors):
            anchor_indexes = self._stripped_index.indexes_by_line.get(anchor, [])
            if (position := bisect_left(anchor_indexes, start + bool(depth))) == len(anchor_indexes):
                return None
            start = anchor_indexes[position]
        return start

    def _iter_line_indexes(self, hunk: Hunk) -> Iterator[LineIndex]:
        yield self._exact_index
        if not hunk.has_cr and self._lf_index:
            yield self._lf_index

    @cached_property
    def _lf_index(self) -> LineIndex | None:
        lines = [line[:-2] + b"\n" if line.endswith(b"\r\n") else line for line in self._lines]
        return LineIndex(self._path, lines) if lines != self._lines else None

    @cached_property
    def _stripped_index(self) -> LineIndex:
        return LineIndex(self._path, [line.strip() for line in self._lines])

    def _make_multiple_matches_error(self, hunk_index: int, *start_indexes: int) -> RequestError:
        lines = ", ".join(str(start_index + 1) for start_index in sorted(start_indexes))
        return self._make_ambiguity_error(hunk_index, f"matches at lines {lines}", lines=lines)

    def _make_ambiguity_error(self, hunk_index: int, problem: str, **metadata: str) -> RequestError:
        message = (
            f"{self._describe_hunk(hunk_index)} {problem}. Include more context, or the correct line number."
        )
        return RequestError(
            Reason.AMBIGUOUS_MATCH, message, **self._get_error_metadata(hunk_index), **metadata
        )

    def _describe_hunk(self, hunk_index: int) -> str:
        patch_line = self._hunks[hunk_index].patch_line
        return f"Hunk {hunk_index + 1} of {self._path}, at line {patch_line} of the patch,"

    def _get_error_metadata(self, hunk_index: int) -> dict[str, object]:
        return {"path": self._path, "hunk": hunk_index + 1, "patch_line": self._hunks[hunk_index].patch_line}


def _find_nearest_match(
    line_index: LineIndex, expected_lines: list[bytes], expected_index: int
) -> int | None:
    """Returns the match nearest to `expected_index`, or None.

    Doubles the search radius, so the cost grows with the distance rather than the file size.
    """
    radius = max(1, expected_index - len(line_index.lines))
    while radius < 2 * max(expected_index, len(line_index.lines) - expected_index, 1):
        if match_indexes := list(
            line_index.find_matches(expected_lines, expected_index - radius, expected_index + radius)
        ):
            return min(match_indexes, key=lambda start_index: abs(start_index - expected_index))
        radius *= 2
    return None
