"""Converts the line ranges in a hunk's `@@` header to list slices."""


def to_line_slice(start_line: int, line_count: int) -> slice:
    """Returns the slice of a file's lines that one side of a hunk covers.

    `start_line` is 1-based. If `line_count` is 0, it is the number of the line before the empty range.
    """
    start_index = start_line - 1 if line_count else start_line
    return slice(start_index, start_index + line_count)
