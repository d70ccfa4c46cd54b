"""Applies a parsed patch to an overlay."""

from dataclasses import replace
from functools import partial

from interlock.errors import Reason, RequestError
from interlock.v1.change_set_pb2 import PathState
from interlock_common.workspace import paths
from interlock_file_mutation.fs.node import ABSENT, DIRECTORY, FILE, NEW_FILE_MODE, SYMLINK, Node
from interlock_file_mutation.patches.apply import apply_hunks
from interlock_file_mutation.patches.binary import apply_binary
from interlock_file_mutation.patches.blob_ids import has_id
from interlock_file_mutation.patches.line_reader import make_patch_error
from interlock_file_mutation.patches.model import Commit, Effect, Section
from interlock_file_mutation.patches.parser import parse_patch
from interlock_file_mutation.planning.overlay import WorkspaceOverlay
from interlock_file_mutation.planning.path_resolver import PathResolver

_MAX_SECTIONS_PER_PATH = 2  # A file that becomes a symlink takes two.
_MAX_READ_BYTES_FACTOR = 8  # Multiplies `request_bytes`. Each section rereads its whole file.
_MAX_SYMLINK_TARGET_BYTES = 1023  # The limit on macOS.


class PatchPlanner:
    """Validates a patch's sections against the files in `overlay`, and applies them."""

    def __init__(
        self, overlay: WorkspaceOverlay, resolver: PathResolver, *, final_newline: bool = False
    ) -> None:
        self._overlay = overlay
        self._resolver = resolver
        self._final_newline = final_newline
        self._bytes_read = 0

    def plan(self, patch: bytes) -> None:
        """Parses `patch` and applies its commits in order."""
        for commit in parse_patch(patch, _MAX_SECTIONS_PER_PATH * self._overlay.limits.paths):
            self._plan_commit(commit)
            self._overlay.collect_garbage()

    def _plan_commit(self, commit: Commit) -> None:
        """Sources are read and removed first: names may be swapped, and a file may become a directory."""
        sources_by_index, modified_paths = {}, set()
        for index, section in enumerate(commit):
            if section.effect == Effect.MODIFY:
                modified_paths.add(paths.normalize_request_path(section.path))
            elif section.effect != Effect.CREATE:
                path = self._resolve_source(section)
                carries_edit = paths.normalize_request_path(section.source or section.path) in modified_paths
                if self._overlay.get(path).kind in (FILE, SYMLINK) and (
                    section.effect == Effect.COPY or not carries_edit
                ):
                    sources_by_index[index] = path, self._require_node(path, section)
        for index, (path, node) in sources_by_index.items():
            self._remove_source(commit[index], path, node)

        for index, section in enumerate(commit):
            if section.effect == Effect.MODIFY:
                self._modify_file(section)
            elif section.effect == Effect.CREATE:
                self._create_file(section)
            else:
                if index in sources_by_index:
                    _, node = sources_by_index[index]
                else:
                    path = self._resolve_source(section)
                    self._remove_source(section, path, node := self._require_node(path, section))
                if section.effect != Effect.DELETE:
                    self._write_destination(section, node)

    def _resolve_source(self, section: Section) -> str:
        return self._resolver.resolve_for_write(section.source or section.path, follow=False)

    def _modify_file(self, section: Section) -> None:
        path = self._resolver.resolve_for_write(section.path, follow=not section.is_symlink)
        adds_only = section.hunks and not any(
            hunk.old_lines or hunk.start_index != 0 for hunk in section.hunks
        )
        if adds_only and self._overlay.get(path).kind == ABSENT:
            self._create_file(section)
        else:
            self._apply_section(section, path, self._require_node(path, section))

    def _create_file(self, section: Section) -> None:
        for hunk in section.hunks:
            if hunk.old_lines:
                raise make_patch_error(
                    hunk.patch_line, "starts a new file's lines, and not all of them have a `+`."
                )
        empty = PathState(kind=SYMLINK) if section.is_symlink else PathState(kind=FILE, mode=NEW_FILE_MODE)
        self._apply_section(section, self._resolve_new_path(section), Node(empty))

    def _write_destination(self, section: Section, node: Node) -> None:
        path = self._resolve_new_path(section)
        self._overlay.put(path, node)  # Before the hunks, so that an error's hint is traced to its source.
        if node.kind == SYMLINK and not section.is_symlink and section.has_content:
            message = f"{section.source} is a symlink. Move the link and patch its file separately."
            raise RequestError(Reason.INVALID_PATH, message, path=path)
        self._apply_section(section, path, node)

    def _remove_source(self, section: Section, path: str, node: Node) -> None:
        if section.effect == Effect.COPY:
            return
        if section.effect == Effect.DELETE:
            verified = self._verify_deleted(section, path, node)
        else:
            verified = section.binary is not None
        if not verified:
            self._overlay.pinned_paths.add(path)
        self._overlay.kinds.add("delete" if section.effect == Effect.DELETE else "move")
        self._overlay.remove(path)
        if not self._resolver.get_request_path(
            path
        ):  # Pruning would leave the symlink that led here dangling.
            self._prune_empty_directories(paths.get_parent(path))

    def _verify_deleted(self, section: Section, path: str, node: Node) -> bool:
        """Checks `node` against `section`, and returns whether that verified all the deleted content."""
        if not (section.has_content or section.old_id):
            return False
        through_link = node.kind == SYMLINK and not section.is_symlink
        if through_link:
            node = self._require_node(path := self._resolver.resolve_for_read(section.path), section)
        if not section.has_content:
            _check_blob_id(section, path, self._read_content(path, node))
        elif self._compute_new_content(section, path, node):
            message = f"The patch deletes {path}, which has lines that it doesn't list. Read the file again."
            raise RequestError(Reason.NO_MATCH, message, path=path, patch_line=section.patch_line)
        return not through_link

    def _prune_empty_directories(self, directory: str) -> None:
        while directory and not paths.is_within(self._resolver.working_directory, {directory}):
            if self._overlay.get(directory).kind != DIRECTORY or not self._overlay.is_empty(directory):
                return
            self._overlay.remove(directory)
            self._overlay.implied_paths.add(directory)
            directory = paths.get_parent(directory)

    def _apply_section(self, section: Section, path: str, node: Node) -> None:
        state = PathState()
        state.CopyFrom(node.state)
        if node.kind == SYMLINK:
            state.target = self._compute_new_content(section, path, node)
            if not 0 < len(state.target) <= _MAX_SYMLINK_TARGET_BYTES or any(
                byte in state.target for byte in b"\0\n"
            ):
                problem = "starts a symlink whose target is not one path, marked `\\ No newline`."
                raise make_patch_error(section.patch_line, problem)
        else:
            state.mode = _with_executable(state.mode, section.executable)
            if section.has_content or not state.sha256:
                data = self._compute_new_content(section, path, node)
                self._overlay.check_size(path, len(data))
                state = self._overlay.blob_cache.add_content(data, state.mode)
        self._overlay.put(path, replace(node, state=state))

    def _compute_new_content(self, section: Section, path: str, node: Node) -> bytes:
        old = self._read_content(path, node)
        if section.binary:
            _check_blob_id(section, path, old)
            new = apply_binary(section.binary, old, partial(self._overlay.check_size, path))
            if not (has_id(new, section.new_id) if section.new_id else not new):
                raise make_patch_error(
                    section.binary.patch_line,
                    "starts a binary hunk whose result doesn't have the blob id on its `index` line.",
                )
            return new
        section = replace(section, final_newline=self._final_newline)
        return apply_hunks(path, old, section) if section.hunks else old

    def _read_content(self, path: str, node: Node) -> bytes:
        self._overlay.check_size(path, node.state.size)
        self._bytes_read += node.state.size
        if self._bytes_read > _MAX_READ_BYTES_FACTOR * self._overlay.limits.request_bytes:
            message = (
                f"The patch reads more than {_MAX_READ_BYTES_FACTOR} times the limit `request_bytes`. "
                "Split it."
            )
            raise RequestError(Reason.LIMIT_EXCEEDED, message, limit="request_bytes", path=path)
        return node.state.target or self._overlay.blob_cache.read(node.state)

    def _require_node(self, path: str, section: Section) -> Node:
        node = self._overlay.get(path)
        if node.kind == ABSENT:
            raise RequestError(
                Reason.NOT_FOUND, f"{path} doesn't exist.", path=path, patch_line=section.patch_line
            )
        if node.kind == DIRECTORY:
            raise RequestError(
                Reason.INVALID_PATH,
                f"{path} is a directory, and a patch can change only files and symlinks.",
                path=path,
            )
        if section.is_symlink and node.kind != SYMLINK:
            raise RequestError(
                Reason.NO_MATCH, f"The patch treats {path} as a symlink, but it is a regular file.", path=path
            )
        return node

    def _resolve_new_path(self, section: Section) -> str:
        if section.path.endswith("/"):
            raise RequestError(Reason.INVALID_PATH, "A file path in a patch can't end in `/`.")
        path = self._resolver.resolve_for_write(section.path, follow=False)
        if self._overlay.get(path).kind != ABSENT:
            message = (
                f"{path} exists, and a patch never overwrites. Change it with hunks, or delete it first."
            )
            raise RequestError(Reason.ALREADY_EXISTS, message, path=path, patch_line=section.patch_line)
        return path


def _check_blob_id(section: Section, path: str, data: bytes) -> None:
    if not (has_id(data, section.old_id) if section.old_id else not data):
        message = f"{path} is not the file that the patch was made from: its blob id differs."
        raise RequestError(Reason.NO_MATCH, message, path=path, patch_line=section.patch_line)


def _with_executable(mode: int, executable: bool | None) -> int:
    """Returns `mode` with the execute bits set by `executable`, the only permission that git records."""
    if executable is None or executable == bool(mode & 0o100):
        return mode
    return mode | 0o100 | (mode & 0o044) >> 2 if executable else mode & ~0o111
