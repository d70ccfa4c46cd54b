"""Changes one value in JSON text, comments allowed, and leaves every other character where it is."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from interlock_agents.setup.config_editor.key_paths import KeyPath, wrap_value

_STRING_OR_COMMENT = re.compile(r'"(?:[^"\\\n]|\\.)*+"?|(?P<comment>//[^\r\n]*|/\*.*?\*/)|/\*.*', re.DOTALL)
_SEPARATORS = re.compile(r"[\s,:]*")
_DECODER = json.JSONDecoder()


class _Member(NamedTuple):
    """The offsets of an object's member or an array's element. `key` is an index in an array."""

    key: str | int
    start: int  # Includes the key, in an object.
    value_start: int
    end: int


def parse_document(text: str, *, comments: bool) -> Any:
    """Parses `text`, allowing comments if `comments` is set. Raises ValueError, also for a duplicate key."""
    return (
        json.loads(_mask_comments(text) if comments else text, object_pairs_hook=_build_unique_object)
        if text.strip()
        else {}
    )


def iter_edit_candidates(text: str, key_path: KeyPath, value: Any, newline: str) -> Iterator[str]:
    """Yields `text` with `value` set at `key_path`, or with that key deleted if `value` is None."""
    if not text.strip():
        text = f"{{}}{newline}"
    masked_text = _mask_comments(text)
    opening = len(masked_text) - len(masked_text.lstrip())
    for depth, key in enumerate(key_path):
        members, closing = _parse_members(masked_text, opening)
        target = next((member for member in members if member.key == key), None)
        if target is None:
            layout = _Layout(text, masked_text, newline)
            yield layout.append_member(
                opening, members, closing, key, wrap_value(key_path[depth + 1 :], value)
            )
            return
        opening = target.value_start
    assert target
    if value is None:
        yield _remove_member(text, masked_text, members, target)
    else:
        yield text[: target.value_start] + json.dumps(value, ensure_ascii=False) + text[target.end :]


class _Layout:
    """Inserts members with the indentation and newlines that `text` already uses."""

    def __init__(self, text: str, masked_text: str, newline: str) -> None:
        self._text, self._masked_text, self._newline = text, masked_text, newline
        indented = re.search(r'^([ \t]+)"', text, re.MULTILINE)
        self._indent_unit = indented[1] if indented else "  "

    def append_member(
        self, opening: int, members: list[_Member], closing: int, key: str | int, value: Any
    ) -> str:
        """Returns the text with `value` added to the container between offsets `opening` and `closing`."""
        text = self._text
        prefix = f"{json.dumps(key)}: " if isinstance(key, str) else ""
        end, comma = (members[-1].end, ",") if members else (opening + 1, "")
        if members and "\n" not in text[opening:closing]:
            return f"{text[:end]}, {prefix}{json.dumps(value, ensure_ascii=False)}{text[end:]}"
        indent = (
            self._get_indent(members[-1].start) if members else self._get_indent(opening) + self._indent_unit
        )
        lines = (prefix + json.dumps(value, ensure_ascii=False, indent=self._indent_unit)).split("\n")
        added = "".join(f"{self._newline}{indent}{line}" for line in lines)
        comments = text[end:closing].rstrip()
        rest = text[end + len(comments) : closing]
        if not members and "\n" not in rest:
            rest = self._newline + self._get_indent(opening)
        blanks = rest[: len(rest) - len(rest.lstrip(" \t"))] if "\n" in rest else ""
        return text[:end] + comma + comments + blanks + added + rest[len(blanks) :] + text[closing:]

    def _get_indent(self, position: int) -> str:
        line = self._text[self._text.rfind("\n", 0, position) + 1 : position]
        return line[: len(line) - len(line.lstrip(" \t"))]


def _remove_member(text: str, masked_text: str, members: list[_Member], member: _Member) -> str:
    start = len(text[: member.start].rstrip(" \t"))
    if text.endswith("\n", 0, start) and re.compile(r",?[ \t]*\r?\n").match(text, member.end):
        start -= 2 if text.endswith("\r\n", 0, start) else 1  # The member has its own lines.
    removed_ranges = [(start, member.end)]
    if len(members) > 1:
        comma = masked_text.index(",", members[-2].end if member == members[-1] else member.end)
        removed_ranges.append((comma, comma + 1))
    for start, end in sorted(removed_ranges, reverse=True):
        text = text[:start] + text[end:]
    return text


def _parse_members(masked_text: str, opening: int) -> tuple[list[_Member], int]:
    """Returns the members of the container at the offset `opening`, and the offset of its closing bracket."""
    members: list[_Member] = []
    start = _skip_separators(masked_text, opening + 1)
    while masked_text[start] not in "]}":
        key, value_start = len(members), start
        if masked_text[opening] == "{":
            key, end = _DECODER.raw_decode(masked_text, start)
            value_start = _skip_separators(masked_text, end)
        members.append(_Member(key, start, value_start, _DECODER.raw_decode(masked_text, value_start)[1]))
        start = _skip_separators(masked_text, members[-1].end)
    return members, start


def _skip_separators(masked_text: str, position: int) -> int:
    separators = _SEPARATORS.match(masked_text, position)
    return separators.end() if separators else position


def _mask_comments(text: str) -> str:
    """Replaces comments with spaces, which preserves every offset."""
    return _STRING_OR_COMMENT.sub(
        lambda match: re.sub(r"[^\n]", " ", match[0]) if match["comment"] else match[0], text
    )


def _build_unique_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members:
            raise ValueError(f"the key {json.dumps(key)} occurs twice in one object")
        members[key] = value
    return members
