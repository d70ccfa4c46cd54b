"""Finds the part of a file most similar to text that did not match. The result is only a hint."""

import difflib
import heapq
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise

from interlock.errors import Reason, RequestError
from interlock_file_mutation.text.encoding import split_lines

_MAX_COMPARED_LINES = 200
_MAX_INDEXES_PER_LINE = 50
_MAX_RANKED_LINES = 20_000
_MAX_CANDIDATE_LINES = 20
_MAX_COMPARED_CHARACTERS = 200
_MAX_HINT_LINES = 12


def make_no_match_error(message: str, text: str, expected_text: str, **metadata: object) -> RequestError:
    """Returns a NO_MATCH error whose `hint` metadata has the lines of `text` closest to `expected_text`.

    Only the hint may quote the file; `message` must not.
    """
    lines, expected_lines = split_lines(text), split_lines(expected_text)[:_MAX_COMPARED_LINES]
    start = _find_closest_index(
        [_normalize_line(line) for line in lines], [_normalize_line(line) for line in expected_lines]
    )
    if start is None:
        return RequestError(Reason.NO_MATCH, f"{message} Read the file again.", **metadata)
    hint = "".join(lines[start : start + min(len(expected_lines), _MAX_HINT_LINES)])
    message = (
        f"{message} The nearest match is at line {start + 1}. Copy the text exactly, with its whitespace."
    )
    return RequestError(Reason.NO_MATCH, message, line=start + 1, hint=hint, **metadata)


def _normalize_line(line: str) -> str:
    return "".join(line[: _MAX_COMPARED_CHARACTERS * 4].split())[:_MAX_COMPARED_CHARACTERS]


def _find_closest_index(lines: Sequence[str], expected_lines: Sequence[str]) -> int | None:
    """Returns the index in `lines` at which `expected_lines` match best, or None if nothing is similar."""
    indexes_by_line = defaultdict[str, list[int]](list)
    for index, line in enumerate(lines):
        if line and len(indexes_by_line[line]) < _MAX_INDEXES_PER_LINE:
            indexes_by_line[line].append(index)
    votes = Counter(
        index - offset
        for offset, line in enumerate(expected_lines)
        for index in indexes_by_line.get(line, ())
    )
    if votes:
        return max(0, votes.most_common(1)[0][0])
    longest_line = max(expected_lines, key=len, default="")
    if not longest_line:
        return None
    candidates = list(indexes_by_line)
    close_matches = [line for line in candidates if longest_line in line]
    close_matches = close_matches or difflib.get_close_matches(
        longest_line, _select_candidates(longest_line, candidates), n=1
    )
    return (
        max(0, indexes_by_line[close_matches[0]][0] - expected_lines.index(longest_line))
        if close_matches
        else None
    )


def _select_candidates(expected_line: str, lines: Sequence[str]) -> list[str]:
    """Returns the `lines` that share the most bigrams with `expected_line`.

    This is a prefilter for difflib, which takes milliseconds per line.
    """
    bigrams = set(pairwise(expected_line))

    def compute_similarity(line: str) -> float:
        return len(bigrams.intersection(pairwise(line))) / (len(line) + len(expected_line))

    return heapq.nlargest(_MAX_CANDIDATE_LINES, lines[:_MAX_RANKED_LINES], key=compute_similarity)
