"""Applies text hunks to a file's bytes, preserving every byte outside the removed lines."""

import codecs
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, repeat

from interlock.errors import Reason, RequestError
from interlock_common.workspace.diff import detect_wide_encoding
from interlock_file_mutation.patches.ambiguity import check_ignored_lines
from interlock_file_mutation.patches.blob_ids import has_id, is_verifiable, verify_result
from interlock_file_mutation.patches.line_reader import make_patch_error
from interlock_file_mutation.patches.locate import HunkLocator
from interlock_file_mutation.patches.model import ADDED, CONTEXT, Effect, Hunk, Section
from interlock_file_mutation.patches.truncation import check_missing_lines, check_truncation
from interlock_file_mutation.text.encoding import decode_file, split_lines

_BOM = codecs.BOM_UTF8


@dataclass(frozen=True)
class _Splice:
    """Replaces the file's lines `[start:end]` with `added`. One run of changed lines in `hunk`."""

    start: int
    end: int
    added: list[bytes]
    hunk: Hunk


def apply_hunks(path: str, data: bytes, section: Section) -> bytes:
    """Returns `data` with the hunks of `section` applied, verified by its blob ids or else by its counts."""
    verifiable = is_verifiable(section, data)
    result = _apply_in_encoding(path, data, section, check_counts=not verifiable)
    if verifiable:
        verify_result(path, section, data, result)
    return result


def _apply_in_encoding(path: str, data: bytes, section: Section, check_counts: bool) -> bytes:
    old = b"".join(line for hunk in section.hunks for line in hunk.old_lines)
    new = b"".join(line for hunk in section.hunks for line in hunk.new_lines)
    # `git diff --text` emits a UTF-16 file's raw bytes, including NULs. Such hunks need no decoding.
    if detect_wide_encoding(data) and b"\0" not in old + new and not detect_wide_encoding(old):
        decoded = decode_file(path, data)
        if not _is_utf8(new):
            raise _make_encoding_error(path)
        result = _apply_to_bytes(path, decoded.text.encode(errors="surrogatepass"), section, check_counts)
        return decoded.encode(result.decode(errors="surrogatepass"))
    # Only matching non-ASCII text, or the blob id, proves that the patch and the file share an encoding.
    encoding_unproven = old.isascii() and not new.isascii() and not data.isascii()
    if encoding_unproven and _is_utf8(data) != _is_utf8(new) and not has_id(data, section.old_id):
        raise _make_encoding_error(path)
    result = _apply_to_bytes(path, data, section, check_counts)
    # In a hunk without context, only the blob ids can confirm an LF in a CRLF file or a line above the BOM.
    if not all(hunk.old_lines for hunk in section.hunks) and has_id(data, section.old_id):
        verbatim = _apply_to_bytes(path, data, section, check_counts, verbatim=True)
        return verbatim if has_id(verbatim, section.new_id) else result
    return result


def _apply_to_bytes(
    path: str, data: bytes, section: Section, check_counts: bool, verbatim: bool = False
) -> bytes:
    hunks = section.hunks
    matches_bom = verbatim or any(hunk.old_lines[0].startswith(_BOM) for hunk in hunks if hunk.old_lines)
    bom = _BOM if data.startswith(_BOM) and not matches_bom else b""
    lines = split_lines(data[len(bom) :])
    # If no hunk mentions the missing final newline, add one for matching and remove it afterwards.
    temporary_ending = b""
    if (
        lines
        and _is_unterminated(lines[-1])
        and not any(_is_unterminated(text) for hunk in hunks for _, text in hunk.lines)
    ):
        temporary_ending = _get_line_ending(lines, len(lines))
        lines[-1] += temporary_ending

    locator = HunkLocator(path, lines, hunks)
    start_indexes = locator.locate_hunks()
    if check_counts:
        check_truncation(section, lines[start_indexes[-1] + len(hunks[-1].old_lines) :])
        for hunk, index in zip(hunks, start_indexes, strict=True):
            check_missing_lines(section, hunk, lines, index + len(hunk.old_lines))
        check_ignored_lines(section, lines)
    splices = [
        splice
        for hunk, start_index in zip(hunks, start_indexes, strict=True)
        for splice in _iter_splices(hunk, start_index, lines, verbatim)
    ]
    splices.sort(key=lambda splice: (splice.start, splice.end))
    result = _apply_splices(path, lines, splices)
    if not all(map(bytes.endswith, result[:-1], repeat(b"\n"))):
        raise locator.make_no_match_error(
            len(hunks) - 1, hunks[-1].old_lines, "doesn't match the end of the file"
        )
    removes_last_line = splices and splices[-1].end == len(lines) and not splices[-1].added
    if temporary_ending and result and not (removes_last_line or section.final_newline):
        result[-1] = result[-1].removesuffix(b"\n").removesuffix(temporary_ending[:-1])
    text = b"".join(result)
    if section.effect == Effect.DELETE or text.startswith(_BOM):
        return text
    return bom + text


def _iter_splices(hunk: Hunk, index: int, lines: list[bytes], verbatim: bool) -> Iterator[_Splice]:
    # If the old lines match exactly, including their line endings, the added lines keep the patch's endings.
    is_exact_match = (
        hunk.old_lines
        and not _is_unterminated(hunk.old_lines[0])
        and lines[index : index + len(hunk.old_lines)] == hunk.old_lines
    )
    for is_context, group in groupby(hunk.lines, key=lambda line: line[0] == CONTEXT):
        run = list(group)
        added = [text for sign, text in run if sign == ADDED]
        end = index + len(run) - len(added)
        if not is_context:
            if not (verbatim or is_exact_match or hunk.has_cr):
                added = [text.replace(b"\n", _get_line_ending(lines, index)) for text in added]
            yield _Splice(index, end, added, hunk)
        index = end


def _apply_splices(path: str, lines: list[bytes], splices: list[_Splice]) -> list[bytes]:
    result: list[bytes] = []
    next_index, previous = 0, None
    for splice in splices:
        if previous and (
            splice.start < next_index or (splice.end == previous.start and splice.hunk.old_lines)
        ):
            other_patch_line = previous.hunk.patch_line
            problem = (
                f"starts a hunk that changes the same lines of {path} as the one at line {other_patch_line}."
            )
            raise make_patch_error(splice.hunk.patch_line, problem)
        result += lines[next_index : splice.start] + splice.added
        next_index, previous = splice.end, splice
    return result + lines[next_index:]


def _get_line_ending(lines: list[bytes], index: int) -> bytes:
    """Returns the line ending of `lines[index]`. An unterminated last line uses that of the line before."""
    last_index = len(lines) - 1 - bool(lines and _is_unterminated(lines[-1]))
    return b"\r\n" if last_index >= 0 and lines[min(index, last_index)].endswith(b"\r\n") else b"\n"


def _is_unterminated(line: bytes) -> bool:
    return not line.endswith(b"\n")


def _is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeError:
        return False
    return True


def _make_encoding_error(path: str) -> RequestError:
    message = (
        f"{path} and the patch are in different encodings. Use only ASCII in the patch, or use an edit with "
        "`encoding` set."
    )
    return RequestError(Reason.ENCODING_REQUIRED, message, path=path)
