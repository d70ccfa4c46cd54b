"""Decides which paths a tracer records, and which writes it blocks.

The input is plain data that `marshal` can serialize, built by `interlock_common.service.tracer_rules`.
"""

import os
import time
import unicodedata

TYPE_CHECKING = False  # Importing `typing` would add milliseconds to a tracer's start.
if TYPE_CHECKING:
    import re
    from typing import Any

CREATE, MODIFY, DELETE = 2, 3, 4  # The values of the protos' `Effect`.


class WriteRules:
    """The path coverage and the write rules in `data`. Empty `data` covers every path and blocks nothing.

    `data["coverage"]` maps an absolute path to whether it and its descendants are covered. The longest
    matching key wins, and a key that ends in `*` matches by prefix. `data["rules"]` has one dictionary for
    each `WriteRule` of the protos, with absolute paths as bytes.
    """

    def __init__(self, data: "dict[str, Any]") -> None:
        self._coverage = sorted(
            (
                (path[:-1] if path.endswith(b"*") else _to_prefix(path), is_covered)
                for path, is_covered in data.get("coverage", {}).items()
            ),
            key=lambda entry: -len(entry[0]),
        )
        self._rules = [_Rule(rule) for rule in data.get("rules", ())]
        self._rule_prefixes = tuple(prefix for rule in self._rules for prefix in rule.prefixes)
        self._rule_ancestors = {ancestor for rule in self._rules for ancestor in rule.ancestors}

    def is_covered(self, path: bytes) -> bool:
        """Returns whether changes to the real, absolute `path` are recorded and checked against the rules."""
        path += b"/"
        for prefix, is_covered in self._coverage:
            if path.startswith(prefix):
                return bool(is_covered)
        return True

    def has_rules_below(self, directory: bytes) -> bool:
        """Returns whether a rule may block a change to a descendant of `directory`."""
        return directory in self._rule_ancestors or _to_prefix(directory).startswith(self._rule_prefixes)

    def find_blocking_rule(
        self, path: bytes, effect: int, is_directory: bool = False, is_top_level: bool = False
    ) -> tuple[str, str] | None:
        """Returns the name and reason of the first rule that blocks `effect` on the covered `path`, if any.

        `is_top_level` says that the caller is the agent's own process, not one of its descendants.
        """
        if self.has_rules_below(path):
            for rule in self._rules:
                if rule.blocks_write(path, effect, is_directory, is_top_level):
                    return rule.name, rule.reason
        return None


class _Rule:
    """One `WriteRule`. The proto documents the fields."""

    def __init__(self, data: "dict[str, Any]") -> None:
        self.name: str = data["name"]
        self.reason: str = data["reason"]
        self.prefixes = tuple(map(_to_prefix, data["paths"]))
        self.ancestors = {ancestor for path in data["paths"] for ancestor in _list_ancestors(path)}
        self._root_prefix = _to_prefix(data["root"]) if data.get("root") else b""
        self._exempt_prefixes = tuple(map(_to_prefix, data.get("exempt_paths", ())))
        self._exempt_names = [b"/%s/" % name for name in data.get("exempt_names", ())]
        self._effects = data.get("effects", ())
        self._exempts_top_level = data.get("exempts_top_level", False)
        self._expires_at = data.get("expires_at", 0)
        self._pattern_lists = [_compile_patterns(patterns) for patterns in data.get("pattern_lists", ())]

    def blocks_write(self, path: bytes, effect: int, is_directory: bool, is_top_level: bool) -> bool:
        """Returns whether all of the rule's conditions hold for `effect` on `path`."""
        if (self._effects and effect not in self._effects) or (is_top_level and self._exempts_top_level):
            return False
        if self._expires_at and self._expires_at <= time.time():
            return False
        prefix = path + b"/"
        if not prefix.startswith(self.prefixes):
            # A file or symlink in place of an ancestor directory would hide or redirect the rule's paths.
            is_below_root = bool(self._root_prefix) and path.startswith(self._root_prefix)
            return is_below_root and path in self.ancestors and not is_directory and not self._pattern_lists
        relative_path = prefix[len(self._root_prefix) : -1]
        if prefix.startswith(self._exempt_prefixes) or any(
            name in b"/%s/" % relative_path for name in self._exempt_names
        ):
            return False
        if not self._pattern_lists:
            return True
        name = fold_case(os.fsdecode(relative_path).replace("\n", "\r"))  # Wildcards stop at a newline.
        return bool(name) and all(
            _matches_patterns(patterns, name) or _matches_patterns(patterns, f"{name}/")
            for patterns in self._pattern_lists
        )


def fold_case(path: str) -> str:
    """Returns one canonical form for all names that a case-insensitive file system treats as `path`."""
    return path.lower() if path.isascii() else unicodedata.normalize("NFC", path.casefold())


def _to_prefix(path: bytes) -> bytes:
    return path.rstrip(b"/") + b"/"


def _list_ancestors(path: bytes) -> list[bytes]:
    names = path.split(b"/")
    return [b"/".join(names[:count]) or b"/" for count in range(1, len(names))]


def _compile_patterns(patterns: "list[tuple[str, bool]]") -> "list[tuple[re.Pattern[str], bool]]":
    import re  # Deferred: it adds milliseconds to a tracer's start, and most policies have no pattern.

    return [(re.compile(expression), is_negated) for expression, is_negated in reversed(patterns)]


def _matches_patterns(patterns: "list[tuple[re.Pattern[str], bool]]", path: str) -> bool:
    for expression, is_negated in patterns:
        if expression.search(path):
            return not is_negated
    return False
