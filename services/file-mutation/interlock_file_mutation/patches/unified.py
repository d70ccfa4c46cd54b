"""Parses one file's section of a unified diff, with or without git's extended headers."""

import re

from interlock_file_mutation.patches import file_names
from interlock_file_mutation.patches.binary import read_binary_hunk
from interlock_file_mutation.patches.blob_ids import has_id
from interlock_file_mutation.patches.hunks import read_hunk
from interlock_file_mutation.patches.line_reader import LineReader, make_patch_error
from interlock_file_mutation.patches.model import Effect, Section

GIT_LINE_PREFIX = b"diff --git "
_EXTENDED_HEADER = re.compile(
    rb"(old mode|new mode|new file mode|deleted file mode|(?:rename|copy) (?:from|to)"
    rb"|(?:dis)?similarity index|index) (.*)"
)
SUBMODULE_PROBLEM = "changes a submodule, which patches don't support. Use git instead."
MISSING_BINARY_DATA_PROBLEM = (
    "says that binary files differ, without their bytes. Make it with `git diff --binary`."
)

_INDEX = re.compile(rb"([0-9a-f]{4,64})\.\.([0-9a-f]{4,64})(?: (\d+))?")
_FILE_MODE = re.compile(rb"(?:100)?[0-7]{3}")
_EFFECTS = {
    b"new file mode": Effect.CREATE,
    b"deleted file mode": Effect.DELETE,
    b"rename from": Effect.RENAME,
    b"rename to": Effect.RENAME,
    b"copy from": Effect.COPY,
    b"copy to": Effect.COPY,
}


def read_plain_section(reader: LineReader, in_mail: bool) -> Section:
    """Parses a section that starts with `---` and `+++` lines."""
    section = Section(reader.line_number)
    old, new = _read_file_headers(reader, section)
    _read_hunks(reader, section, in_mail)
    if old.at_epoch and not any(hunk.old_lines for hunk in section.hunks):
        _set_effect(section, Effect.CREATE)
    elif new.at_epoch and not any(hunk.new_lines for hunk in section.hunks):
        _set_effect(section, Effect.DELETE)
    section.path = file_names.decode_path(
        file_names.select_target_name(old.name, new.name), section.patch_line
    )
    return section


def read_git_section(reader: LineReader, in_mail: bool) -> Section:
    """Parses a section that starts with a `diff --git` line."""
    section = Section(reader.line_number)
    name = file_names.parse_git_line_name(reader.read_line().removeprefix(GIT_LINE_PREFIX))
    source, destination = _read_extended_headers(reader, section)
    if section.effect in (Effect.RENAME, Effect.COPY):
        if not (source and destination):
            raise make_patch_error(
                section.patch_line, "starts a rename or copy that lacks its `from` or `to` line."
            )
        name, section.source = destination, file_names.decode_path(source, section.patch_line)
    if reader.peek().startswith(b"--- ") and reader.peek(1).startswith(b"+++ "):
        old, new = _read_file_headers(reader, section)
        name = name or file_names.select_target_name(old.name, new.name)
        for header_name, expected_name in ((old.name, source or name), (new.name, name)):
            if header_name and not file_names.matches_header_name(header_name, expected_name):
                problem = "has headers that name different files. A rename needs `rename from` and `to`."
                raise make_patch_error(section.patch_line, problem)
    if not name:
        raise make_patch_error(
            section.patch_line, "doesn't name one file. A rename needs `rename from` and `to`."
        )
    section.path = file_names.decode_path(name, section.patch_line)
    _read_content(reader, section, in_mail)
    changes_content = bool(section.old_id and section.new_id) and section.old_id != section.new_id
    needs_content = changes_content or (section.effect == Effect.MODIFY and section.executable is None)
    if needs_content and not section.has_content:
        raise make_patch_error(
            section.patch_line, "starts a file's section that has no hunk. Is the patch cut off?"
        )
    return section


def _read_extended_headers(reader: LineReader, section: Section) -> tuple[bytes, bytes]:
    """Parses git's extended headers into `section`. Returns the names on the `from` and `to` lines."""
    names, symlink_flags = {b"from": b"", b"to": b""}, set()
    while header := _EXTENDED_HEADER.match(reader.peek()):
        key, value, mode = header[1], header[2], b""
        if key in _EFFECTS:
            _set_effect(section, _EFFECTS[key])
        if key.endswith(b"mode"):
            mode = value.strip()
        elif key.startswith((b"rename", b"copy")):
            names[key.split()[1]] = file_names.unquote_name(value)
        elif key == b"index" and (index := _INDEX.match(value)):
            section.old_id, section.new_id = (
                blob_id.decode() if blob_id.strip(b"0") else "" for blob_id in index.group(1, 2)
            )
            mode = index[3]
        if mode:
            if mode == b"160000":
                raise reader.make_error(SUBMODULE_PROBLEM)
            if mode != b"120000" and not _FILE_MODE.fullmatch(mode):
                raise reader.make_error("has a mode other than 100644, 100755 and 120000.")
            section.is_symlink = mode == b"120000"
            symlink_flags.add(section.is_symlink)
            if len(symlink_flags) > 1:
                raise reader.make_error("turns a file into a symlink or back. Delete one and add the other.")
            if key.startswith(b"new") and not section.is_symlink:
                section.executable = bool(int(mode, 8) & 0o100)
        reader.read_line()
    return names[b"from"], names[b"to"]


def _read_file_headers(
    reader: LineReader, section: Section
) -> tuple[file_names.FileHeader, file_names.FileHeader]:
    old, new = (
        file_names.parse_file_header(reader.read_line()[4:]),
        file_names.parse_file_header(reader.read_line()[4:]),
    )
    section.has_timestamp = new.has_timestamp
    if old.name is None:
        _set_effect(section, Effect.CREATE)
    if new.name is None:
        _set_effect(section, Effect.DELETE)
    return file_names.drop_labels(old, new)


def _read_content(reader: LineReader, section: Section, in_mail: bool) -> None:
    if reader.peek().rstrip() == b"GIT binary patch":
        if not (section.old_id or section.new_id):
            raise reader.make_error("starts a binary hunk that has no `index` line to check it by.")
        section.binary = read_binary_hunk(reader)
    elif reader.peek().startswith(b"Binary files "):
        if not (section.effect == Effect.DELETE and section.old_id):
            raise reader.make_error(MISSING_BINARY_DATA_PROBLEM)
        reader.read_line()
    else:
        _read_hunks(reader, section, in_mail)
        if section.effect == Effect.CREATE and not section.hunks and not _may_be_empty(section.new_id):
            raise make_patch_error(
                section.patch_line, "adds a file without its content. Is the patch cut off?"
            )


def _read_hunks(reader: LineReader, section: Section, in_mail: bool) -> None:
    reader.skip_blank_lines()
    while reader.peek().startswith(b"@@"):
        section.hunks.append(read_hunk(reader, in_mail))
        reader.skip_blank_lines()


def _may_be_empty(blob_id: str) -> bool:
    return not blob_id or has_id(b"", blob_id)


def _set_effect(section: Section, effect: Effect) -> None:
    if section.effect not in (Effect.MODIFY, effect):
        raise make_patch_error(section.patch_line, "starts headers that contradict each other.")
    section.effect = effect
