"""Matches relative paths against gitignore-style patterns."""

import re
from collections.abc import Sequence

import re2
from pathspec import PathSpec

from interlock_common.tracer.write_rules import fold_case as fold_case


class PathMatcher:
    """Compiled `patterns`. Raises ValueError if one is invalid.

    With `match_aliases`, case and Unicode variants match, and a directory pattern also matches a symlink. Use
    it for patterns that restrict access. Patterns that grant access must match exactly.
    """

    def __init__(self, patterns: Sequence[str], *, match_aliases: bool) -> None:
        self._match_aliases = match_aliases
        lines = [fold_case(pattern) if match_aliases else pattern for pattern in patterns]
        try:
            self._spec = PathSpec.from_lines(
                "gitignore", lines, backend="re2" if len(lines) > 3 else "simple"
            )
        except re.error as error:
            raise ValueError(f"a pattern has a {error.msg}") from None
        except re2.error:
            raise ValueError("the patterns are too many, or one has a class such as [:digit:]") from None

    def matches_path(self, path: str) -> bool:
        """Whether the patterns select the relative `path`."""
        path = path.replace("\n", "\r")  # The patterns' wildcards stop at a newline.
        if not self._match_aliases:
            return self._spec.match_file(path)
        path = fold_case(path)
        return self._spec.match_file(path) or self._spec.match_file(f"{path}/")

    def list_expressions(self) -> list[tuple[str, bool]]:
        """Returns each pattern's regular expression and whether it is negated. The last match wins."""
        return [
            (pattern.regex.pattern, not pattern.include)
            for pattern in self._spec.patterns
            if pattern.regex is not None
        ]
