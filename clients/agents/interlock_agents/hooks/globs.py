"""Brace expansion, for search patterns and shell words."""

import re

_MAX_GLOBS = 100


def expand_braces(pattern: str) -> list[str]:
    """Returns `*.{ts,tsx}` as two patterns, and only `*` for a `pattern` with too many alternatives."""
    pending, expanded = [pattern], list[str]()
    while pending:
        if len(pending) + len(expanded) > _MAX_GLOBS:
            return ["*"]
        glob = pending.pop()
        if braces := re.search(r"\{([^{}]*)\}", glob):
            pending += [
                glob[: braces.start()] + alternative + glob[braces.end() :]
                for alternative in braces[1].split(",")
            ]
        else:
            expanded.append(glob)
    return sorted(expanded)
