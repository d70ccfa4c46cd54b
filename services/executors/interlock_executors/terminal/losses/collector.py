"""Collects the losses of one shell line from the paths that its programs remove or overwrite."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

from interlock.errors import format_truncated_list
from interlock_common.shell.parser import check_deadline
from interlock_executors.terminal.analysis.path_access import PathAccessAnalyzer, decode_path
from interlock_executors.terminal.losses.coverage import STREAM_DEVICE, Coverage, is_within
from interlock_executors.terminal.losses.invocation import UNKNOWN, UNKNOWN_NAME

_MAX_PATHS = 100
_MAX_SYMLINKS = 40


class UnresolvedError(Exception):
    """What a destructive program would reach can't be determined before it runs."""


@dataclass
class Losses:
    """What a line could destroy irreversibly or outside the workspace. Contains no absolute path."""

    workspace_paths: set[str] = field(default_factory=set)  # Relative to the root.
    outside_paths: set[str] = field(default_factory=set)  # From `~`, or relative to the root.
    unresolved_programs: set[str] = field(default_factory=set)
    external_resources: set[str] = field(default_factory=set)  # Such as "database contents".
    # Of a traced line. Undo restores these, but they are or may be outside the workspace.
    traced_outside_paths: set[str] = field(default_factory=set)
    traced_unresolved_programs: set[str] = field(default_factory=set)

    @property
    def is_irreversible(self) -> bool:
        """Whether undo might not restore something."""
        return bool(
            self.workspace_paths or self.outside_paths or self.unresolved_programs or self.external_resources
        )

    def format_notes(self) -> list[str]:
        """Returns the notes for a preview, which are empty if nothing would be lost."""
        templates = [
            (self.workspace_paths, "It would overwrite or remove {}, which undo can't bring back."),
            (
                self.outside_paths,
                "It would write or remove {}, outside the workspace. Undo can't reverse that.",
            ),
            (self.unresolved_programs, "The targets of {} are unknown until it runs, so undo may miss them."),
            (self.external_resources, "It would destroy {}, which undo can't bring back."),
            (self.traced_outside_paths, "It would write or remove {}, outside the workspace."),
            (
                self.traced_unresolved_programs,
                "The targets of {} are unknown until it runs, and may be outside the workspace.",
            ),
        ]
        return [
            template.format(format_truncated_list(sorted(names))) for names, template in templates if names
        ]


class LossCollector:
    """Takes absolute paths as a program would be given them. Raises UnresolvedError for an unknown one."""

    def __init__(self, analyzer: PathAccessAnalyzer, coverage: Coverage) -> None:
        self.analyzer = analyzer
        self.coverage = coverage
        self.losses = Losses()
        # What earlier commands of the line will have changed by the time a later one runs.
        self.removed_paths: set[str] = set()
        self.new_symlinks: dict[str, str] = {}
        self.moved_directories: dict[str, str] = {}  # The source, by destination.
        self.changes_ignore_rules = False
        self.untracks_files = False

    def record_removal(self, path: str, *, recursive: bool = True) -> None:
        """Records that `path` is unlinked or replaced. A symlink's target is unaffected."""
        real_path = self.resolve_path(path, follow=False)
        self.removed_paths.add(real_path)
        self._record_uncovered(real_path, recursive)

    def record_write(self, path: str, *, recursive: bool = False) -> None:
        """Records that `path` is written in place, through any symlink."""
        if STREAM_DEVICE.fullmatch(path):
            return
        real_path = self.resolve_path(path, follow=True)
        self._record_uncovered(real_path, recursive)
        if is_within(real_path, self.coverage.root) and self.coverage.has_unscanned_link(real_path):
            self._add_path(real_path)

    def is_covered(self, directory: str) -> bool:
        """Whether undo could restore everything in `directory`."""
        real_path = self.resolve_path(directory, follow=True)
        return not any(self.coverage.find_uncovered(real_path, recursive=True))

    def resolve_path(self, path: str, *, follow: bool) -> str:
        """Returns the real path, given the line's earlier commands. `follow` is for the last component."""
        check_deadline(self.analyzer.deadline)
        if UNKNOWN in path:
            raise UnresolvedError
        resolved, components, symlink_count = "/", path.split("/")[::-1], 0
        while components:
            resolved = os.path.normpath(os.path.join(resolved, components.pop()))
            if resolved == "/proc" or symlink_count > _MAX_SYMLINKS:  # /proc/self is another process here.
                raise UnresolvedError
            if (components or follow) and (target := self.read_symlink(resolved)):
                if UNKNOWN in target:
                    raise UnresolvedError
                resolved = "/" if target.startswith("/") else os.path.dirname(resolved)
                components += target.split("/")[::-1]
                symlink_count += 1
        return resolved

    def read_symlink(self, path: str) -> str | None:
        """Returns the target of the symlink that will be at the real path `path`, if any."""
        if path in self.new_symlinks:
            return self.new_symlinks[path]
        for candidate in self._get_origins(path):
            if os.path.islink(candidate):
                return os.readlink(candidate)
        return None

    def _get_origins(self, path: str) -> Iterator[str]:
        yield path
        for destination, source in self.moved_directories.items():
            if path.startswith(f"{destination}/"):
                yield source + path[len(destination) :]

    def _record_uncovered(self, real_path: str, recursive: bool) -> None:
        self.changes_ignore_rules |= os.path.basename(real_path) == ".gitignore"
        if not STREAM_DEVICE.fullmatch(real_path):
            for path in islice(self.coverage.find_uncovered(real_path, recursive=recursive), _MAX_PATHS):
                self._add_path(path)

    def _add_path(self, path: str) -> None:
        root, home = self.coverage.root, self.coverage.home
        names, name = self.losses.outside_paths, os.path.relpath(path, root)
        if is_within(path, root):
            names = self.losses.workspace_paths
        else:
            if self.coverage.can_restore_outside_path(path):
                names = self.losses.traced_outside_paths
            if is_within(path, home):
                name = f"~{path[len(home) :]}"
        if len(names) < _MAX_PATHS:
            names.add(decode_path(name.replace(UNKNOWN_NAME, "*")))
