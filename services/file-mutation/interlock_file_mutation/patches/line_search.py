"""Finds a sequence of lines in a file, in linear time even if the file is repetitive."""

import sys
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

from interlock.errors import Reason, RequestError

_MAX_PASSES = 200  # The search budget, in passes over the file, for all of its hunks together.
_BASE_BUDGET_LINES = 10**7


class LineIndex:
    """A search index that encodes each distinct line as one character, so that a search is a `str.find`."""

    def __init__(self, path: str, lines: Sequence[bytes]) -> None:
        self.lines = lines
        self._path = path
        self._remaining_budget = _MAX_PASSES * len(lines) + _BASE_BUDGET_LINES

    def matches_at(self, expected_lines: list[bytes], start_index: int) -> bool:
        """Whether `expected_lines` occur at `start_index`."""
        return (
            0 <= start_index <= len(self.lines) - len(expected_lines)
            and self.lines[start_index : start_index + len(expected_lines)] == expected_lines
        )

    def find_matches(self, expected_lines: list[bytes], first_index: int, last_index: int) -> Iterator[int]:
        """Yields each index from `first_index` to `last_index` at which `expected_lines` start.

        Matches may overlap. Raises AMBIGUOUS_MATCH once the search budget is exhausted.
        """
        if not all(line in self.indexes_by_line for line in expected_lines):
            return
        offset = min(
            range(len(expected_lines)), key=lambda offset: len(self.indexes_by_line[expected_lines[offset]])
        )
        rarest_indexes = self.indexes_by_line[expected_lines[offset]]
        pattern, end = (
            self._encode_lines(expected_lines),
            min(last_index, rarest_indexes[-1] - offset) + len(expected_lines),
        )
        first_index = max(first_index, 0)
        while (next_rarest := bisect_left(rarest_indexes, first_index + offset)) < len(rarest_indexes):
            first_index = rarest_indexes[next_rarest] - offset
            match_index = self._encoded_lines.find(pattern, first_index, max(end, 0))
            self._consume_budget(
                max(0, (end if match_index < 0 else match_index + len(expected_lines)) - first_index)
            )
            if match_index < 0:
                return
            # Distinct lines can share a character in a file of over a million lines.
            if self.matches_at(expected_lines, match_index):
                yield match_index
            first_index = match_index + 1

    @cached_property
    def indexes_by_line(self) -> dict[bytes, list[int]]:
        """The ascending indexes at which each distinct line occurs."""
        indexes_by_line = defaultdict(list)
        for index, line in enumerate(self.lines):
            indexes_by_line[line].append(index)
        return dict(indexes_by_line)

    @cached_property
    def _encoded_lines(self) -> str:
        return self._encode_lines(self.lines)

    def _encode_lines(self, lines: Sequence[bytes]) -> str:
        return "".join([chr(self.indexes_by_line[line][0] % sys.maxunicode) for line in lines])

    def _consume_budget(self, line_count: int) -> None:
        self._remaining_budget -= line_count
        if self._remaining_budget < 0:
            message = (
                f"{self._path} is too repetitive to search for this many hunks. Give the hunks correct "
                "line numbers."
            )
            raise RequestError(Reason.AMBIGUOUS_MATCH, message, path=self._path)
