"""Decodes the part of a file that a model receives. `start` is the byte offset at which `data` was read."""

import codecs
from dataclasses import dataclass

MAX_TEXT_BYTES = 256 * 1024


@dataclass(frozen=True)
class Excerpt:
    """Decoded `text`, and a `note` for the model about truncation or invalid bytes."""

    text: str
    note: str
    is_complete: bool  # `text` is the entire file, decoded losslessly.


def extract_head(data: bytes, encoding: str, start: int, line_count: int) -> Excerpt:
    """Returns the first `line_count` lines of `data`. Zero means as many as fit in MAX_TEXT_BYTES."""
    is_truncated = len(data) > MAX_TEXT_BYTES
    if is_truncated:
        data = _trim_to_boundary(data[:MAX_TEXT_BYTES], encoding)
    text, note = _decode_text(data, encoding)
    lines = text.removesuffix("\n").split("\n")
    if line_count and len(lines) > line_count:
        return Excerpt("\n".join(lines[:line_count]), note, is_complete=False)
    if is_truncated:
        note += f"[The file goes on. Call read_text_file with offset {start + len(data)} for more.]"
    return Excerpt("\n".join(lines) if line_count else text, note, is_complete=not (start or note))


def extract_tail(data: bytes, encoding: str, start: int, line_count: int) -> Excerpt:
    """Returns the last `line_count` lines of `data`, up to MAX_TEXT_BYTES."""
    text, note = _decode_text(data[-MAX_TEXT_BYTES:], encoding, may_start_mid_character=bool(start))
    lines = text.removesuffix("\n").split("\n")
    is_truncated = bool(start) or len(data) > MAX_TEXT_BYTES
    if is_truncated and len(lines) <= line_count:
        note += "[Only the last 256 KiB are shown, so the first line may be incomplete.]"
    final_newline = "\n" if text.endswith("\n") else ""
    return Excerpt(
        "\n".join(lines[-line_count:]) + final_newline,
        note,
        is_complete=len(lines) <= line_count and not note,
    )


def _trim_to_boundary(data: bytes, encoding: str) -> bytes:
    """Trims `data` to its last newline in UTF-8, or else to its last complete character."""
    if encoding == "utf-8" and (end := data.rfind(b"\n") + 1):
        return data[:end]
    decoder = codecs.getincrementaldecoder(encoding)("replace")
    decoder.decode(data)
    unfinished, _ = decoder.getstate()
    return data[: len(data) - len(unfinished)]


def _decode_text(data: bytes, encoding: str, *, may_start_mid_character: bool = False) -> tuple[str, str]:
    """Returns the text, and a note if invalid bytes were replaced."""
    text = data.decode(encoding, "replace")
    if may_start_mid_character or text.encode(encoding) == data:
        return text, ""
    return text, f"[Bytes that are not {encoding} are shown as \ufffd. edit_file keeps them as they are.]"
