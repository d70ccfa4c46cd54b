"""Changes one value in TOML text, and leaves every other line where it is.

tomlkit gets one table's lines at a time. Given a whole file, it takes the comment above a header for part
of the table before, and gathers `[[tables]]` that stand apart.
"""

import re
import tomllib
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import tomlkit
from tomlkit.exceptions import TOMLKitError

from interlock_agents.setup.config_editor.key_paths import (
    KeyPath,
    delete_value,
    has_key,
    set_value,
    wrap_value,
)

_HEADER = re.compile(r"^[ \t]*\[.*\n?", re.MULTILINE)


class _Table(NamedTuple):
    """The source text of one table."""

    key_path: KeyPath
    header: str
    body: str


def parse_document(text: str) -> Any:
    """Parses `text`, keeping floats as strings. Raises ValueError."""
    return tomllib.loads(text, parse_float=str)  # As a float, `nan` would differ from itself.


def iter_edit_candidates(text: str, key_path: KeyPath, value: Any, newline: str) -> Iterator[str]:
    """Yields candidate texts, best first, that set `value` at `key_path` or delete it if `value` is None.

    The caller must verify a candidate by parsing it.
    """
    tables = _split_tables(text)
    if isinstance(value, dict):
        gap = "" if not text else newline if text.endswith("\n") else newline * 2
        yield text + gap + tomlkit.dumps(wrap_value(key_path, value)).replace("\n", newline)
    if value is None:
        tables = _remove_tables(tables, key_path)
        yield _join_tables(tables)
    owner_index = max(
        (index for index, table in enumerate(tables) if _is_within(key_path[:-1], table.key_path)),
        key=lambda index: len(tables[index].key_path),
    )
    with suppress(TOMLKitError, LookupError, TypeError):
        body = _edit_table_body(
            tables[owner_index].body, key_path[len(tables[owner_index].key_path) :], value
        )
        if newline == "\r\n":
            body = re.sub(r"\r?\n", newline, body)
        yield _join_tables(
            [*tables[:owner_index], tables[owner_index]._replace(body=body), *tables[owner_index + 1 :]]
        )


def _edit_table_body(body: str, key_path: KeyPath, value: Any) -> str:
    document = tomlkit.parse(body)
    if value is None:
        delete_value(document, key_path)
        return document.as_string()
    container, depth = document, 1
    while depth < len(key_path) and has_key(container, key_path[depth - 1]):
        container, depth = container[key_path[depth - 1]], depth + 1  # type: ignore[index]
    set_value(document, key_path[:depth], _to_inline_item(wrap_value(key_path[depth:], value)))
    return document.as_string()


def _to_inline_item(value: Any) -> Any:
    array = tomlkit.array()
    array.append(value)  # Inside an array, tables have no headers.
    return array.item(0)


def _remove_tables(tables: list[_Table], key_path: KeyPath) -> list[_Table]:
    """Removes the tables under `key_path`. Keeps comments, since trailing ones describe the next table."""
    retained: list[_Table] = []
    for table in tables:
        if not _is_within(table.key_path, key_path):
            retained.append(table)
            continue
        lines = re.findall(r".*\n|.+", table.body)
        last = max(
            (line_number for line_number, line in enumerate(lines, 1) if line.strip()[:1] not in ("", "#")),
            default=0,
        )
        comments = [line for line in lines[:last] if line.lstrip().startswith("#")] + lines[last:]
        before = re.sub(r"(?:\A|(?<=\n))\r?\n\Z", "", retained[-1].body)  # The blank line that set it apart.
        retained[-1] = retained[-1]._replace(body=before + "".join(comments))
    return retained


def _split_tables(text: str) -> list[_Table]:
    """Splits `text` into tables in source order, starting with the keys before the first header."""
    tables: list[_Table] = []
    lengths: Counter[KeyPath] = Counter()
    key_path: KeyPath = ()
    header, start = "", 0
    for line in _HEADER.finditer(text):
        body = text[start : line.start()]
        with suppress(tomllib.TOMLDecodeError):  # Then the line is inside a string or an array.
            tomllib.loads(body)
            tables.append(_Table(key_path, header, body))
            header, start, key_path = line[0], line.end(), _parse_header(line[0], lengths)
    return [*tables, _Table(key_path, header, text[start:])]


def _parse_header(header: str, lengths: Counter[KeyPath]) -> KeyPath:
    """Returns the key path of `header`. `lengths` counts the `[[tables]]` seen so far."""
    key_path: KeyPath = ()
    data: Any = tomllib.loads(header)
    while data and isinstance(data, dict):
        ((key, data),) = data.items()
        key_path += (key,)
        if isinstance(data, list):
            lengths[key_path] += 1
        if lengths[key_path]:
            key_path += (lengths[key_path] - 1,)
    return key_path


def _is_within(key_path: KeyPath, prefix: KeyPath) -> bool:
    return key_path[: len(prefix)] == prefix


def _join_tables(tables: list[_Table]) -> str:
    return "".join(table.header + table.body for table in tables)
