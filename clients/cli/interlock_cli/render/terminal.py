"""All output goes through this module, which escapes control and invisible characters for every caller."""

import codecs
import io
import os
import re
import sys
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, Literal, TextIO

from google.protobuf.message import Message

Style = Literal["", "bold", "dim", "red", "green", "yellow", "cyan"]
Span = str | tuple[str, Style]

_ANSI_CODES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "cyan": 36}
_NOT_PLAIN_ASCII = re.compile(r"[^ -~]")
# Printable by Unicode's definition, but invisible: fillers, joiners and variation selectors.
_INVISIBLE = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u3164\ufe00-\ufe0e\uffa0\U000e0100-\U000e01ef]"
)


def decode_bytes(data: bytes) -> str:
    """Decodes `data` as UTF-8. Invalid bytes become surrogates, which are displayed as `<FF>`."""
    return data.decode(errors="surrogateescape")


def escape_text(text: str, *, tabs: bool = False, template: str = "{}") -> str:
    """Escapes each character of `text` that is invisible or moves the cursor.

    Each escape is formatted with `template`. With `tabs`, tab characters are preserved.
    """

    def escape_character(match: re.Match[str]) -> str:
        character, code = match[0], ord(match[0])
        if (character.isprintable() and not _INVISIBLE.match(character)) or (tabs and character == "\t"):
            return character
        if code < 0x80:
            return template.format(f"^{chr(code ^ 0x40)}")
        return template.format(f"<{code - 0xDC00:02X}>" if 0xDC80 <= code <= 0xDCFF else f"<U+{code:04X}>")

    return _NOT_PLAIN_ASCII.sub(escape_character, text)


class Screen:
    """An output stream that escapes all text, and uses colour only on a terminal."""

    def __init__(self, file: TextIO | None) -> None:
        self._file = file or io.TextIOWrapper(io.BytesIO())  # Python gives None for a closed descriptor.
        if isinstance(self._file, io.TextIOWrapper):
            self._file.reconfigure(errors="backslashreplace")
        self.is_terminal = self._file.isatty()
        self._colour = (
            self.is_terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        )

    def write_line(self, *spans: Span, tabs: bool = False, end: Literal["\n", ""] = "\n") -> None:
        """Writes `spans`, escaped and styled, followed by `end`.

        With `tabs`, tab characters are preserved.
        """
        self._file.write("".join(self._render_span(span, tabs) for span in spans) + end)

    def write_table(
        self, rows: Iterable[Sequence[Span]], indent: str = "", headings: Sequence[str] = ()
    ) -> None:
        """Writes `rows` in aligned columns, omitting empty columns. Writes `headings` only to a terminal."""
        columns: list[Sequence[Span]] = [
            [(headings[index], "dim"), *column] if headings and self.is_terminal else column
            for index, column in enumerate(zip(*rows, strict=True))
            if any(map(_get_text, column))
        ]
        widths = [max(map(_measure_width, column)) for column in columns[:-1]]
        for row in zip(*columns, strict=True):
            last = max((index for index, cell in enumerate(row) if _get_text(cell)), default=0)
            padded = [
                (cell, " " * (widths[index] - _measure_width(cell) + 2))
                for index, cell in enumerate(row[:last])
            ]
            self.write_line(indent, *(span for pair in padded for span in pair), row[last])

    def write_fields(self, fields: Iterable[tuple[str, Span]], indent: str = "") -> None:
        """Writes `fields` as a table of labels and values, omitting those with an empty value."""
        self.write_table([((label, "dim"), value) for label, value in fields if _get_text(value)], indent)

    def write_hint(self, text: str, *, tabs: bool = False) -> None:
        """Writes `text` with the prefix "hint: "."""
        self.write_line(("hint: ", "yellow"), text, tabs=tabs)

    def write_json(self, value: Message | dict[str, Any]) -> None:
        """Writes `value` as one line of ASCII JSON. A message uses protobuf's JSON mapping."""
        import json

        from google.protobuf.json_format import MessageToDict  # Lazy, to keep start-up fast.

        self.write_line(json.dumps(value, default=MessageToDict))

    def write_bytes(self, data: bytes) -> None:
        """Writes `data`: unchanged to a pipe, and escaped to a terminal."""
        self.write_chunks([data])

    def write_chunks(self, chunks: Iterable[bytes]) -> None:
        """Like `write_bytes`, for content that arrives in `chunks`."""
        if not self.is_terminal:
            self._file.flush()
            self._file.buffer.writelines(chunks)
            return
        text = "\n"
        for text in codecs.iterdecode(chunks, "utf-8", "surrogateescape"):
            self.write_text(text)
        if not text.endswith("\n"):
            self.write_line()

    def write_text(self, text: str) -> None:
        """Writes the lines of `text`, escaped, without adding a final newline."""
        *lines, unfinished = text.split("\n")
        for line in lines:
            self.write_line(line, tabs=True)
        self.write_line(unfinished, tabs=True, end="")

    def flush(self) -> None:
        """Flushes the underlying file."""
        self._file.flush()

    def _render_span(self, span: Span, tabs: bool) -> str:
        text, style = (span, "") if isinstance(span, str) else span
        if not self._colour:
            return escape_text(text, tabs=tabs)
        # Reverse video distinguishes an escape from the same characters in the text.
        text = escape_text(text, tabs=tabs, template="\x1b[7m{}\x1b[27m")
        return f"\x1b[{_ANSI_CODES[style]}m{text}\x1b[0m" if style and text else text


def split_lines(data: bytes) -> list[str]:
    """Decodes `data` and splits it at LF only, so that a CR or a form feed is escaped and displayed."""
    return decode_bytes(data).removesuffix("\n").split("\n") if data else []


def _get_text(span: Span) -> str:
    return span if isinstance(span, str) else span[0]


def _measure_width(span: Span) -> int:
    text = escape_text(_get_text(span))
    if text.isascii():
        return len(text)
    return sum(
        1 + (unicodedata.east_asian_width(character) in "WF")
        for character in text
        if not unicodedata.combining(character)
    )


out = Screen(sys.stdout)
err = Screen(sys.stderr)
