"""Detects changes that the scope check doesn't see and that could make a goal pass falsely.

These are changes to installed packages, to very large files, and by background runs. A scan can't attribute
or undo them, so they stop the delivery for a reviewer instead of causing a retry.
"""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from interlock.errors import Reason, RequestError, format_truncated_list
from interlock_common.config.settings import Capture
from interlock_common.durable_io import write_private_file
from interlock_common.workflows.schema import AgentStep, Workflow
from interlock_common.workspace.paths import GENERATED_DIRECTORIES, collect_ancestors, iter_ancestors
from interlock_common.workspace.patterns import PathMatcher
from interlock_delivery.engine import state_machine
from interlock_delivery.scope.rules import TOOL_CACHES, Effects, ScopeRules, get_recorded_content
from interlock_delivery.scope.traced_paths import is_traced_only
from interlock_delivery.scope.worktree import find_ignored_paths, read_content
from interlock_delivery.store.model import DeliveryRecord

_SKIPPED_DIRECTORIES = {".git", "__pycache__"}
_WRITTEN_BY_TESTS = PathMatcher(
    [".cache/", ".vite/", ".vite-temp/", ".vitest/", ".tmp/", ".lock"], match_aliases=False
)

_StatsByPath = dict[str, list[int]]
"""Size, mtime, inode and mode. Not `ctime`, which changes when another project hard-links the package."""


class UncapturedChangeError(RequestError):
    """Paths that capture does not cover changed during an agent's turn."""

    def __init__(self, step: str, paths: list[str]) -> None:
        message = (
            f"{format_truncated_list(paths)} changed during step {step}. That could "
            "make a goal pass falsely. Check it and recover the delivery, or abandon it."
        )
        super().__init__(Reason.PATH_PROTECTED, message.encode(errors="replace").decode())


class WorktreeSnapshot:
    """The worktree's file metadata before an agent's turn, stored in `file`. All methods block."""

    def __init__(self, record: DeliveryRecord, file: Path, capture: Capture) -> None:
        self._worktree = Path(record.manifest.worktree)
        self._file = file
        self._max_captured_bytes = capture.file_bytes
        self._uncaptured = PathMatcher(
            [*GENERATED_DIRECTORIES, *capture.skip_directories], match_aliases=False
        )

    def save(self) -> None:
        """Writes the current metadata to the snapshot file."""
        write_private_file(self._file, json.dumps(_stat_files(self._worktree)).encode())

    def check_changes(
        self, record: DeliveryRecord, workflow: Workflow, effects: Effects, had_background_run: bool
    ) -> None:
        """Raises UncapturedChangeError if a path changed since `save`, outside `effects` and the step's
        scope.
        """
        before: _StatsByPath = json.loads(self._file.read_bytes()) if self._file.exists() else {}
        after = _stat_files(self._worktree)
        package_directories, uncaptured_paths = set(), set()
        changed = [path for path, file_stat in after.items() if before.get(path) != file_stat]
        for path in (*changed, *before.keys() - after.keys()):
            if uncaptured_ancestors := [
                directory
                for directory in iter_ancestors(path)
                if directory and self._uncaptured.matches_path(f"{directory}/")
            ]:
                if not _WRITTEN_BY_TESTS.matches_path(path):
                    package_directories.add(uncaptured_ancestors[-1])
            elif (
                had_background_run
                or max(stats.get(path, [0])[0] for stats in (before, after)) > self._max_captured_bytes
            ):
                uncaptured_paths.add(path)

        step = state_machine.get_current_step(record, workflow)
        allowed = step.paths if isinstance(step, AgentStep) else []
        allowed_names = {
            part for pattern in allowed if not pattern.startswith("!") for part in pattern.split("/")
        }
        violations = [
            directory for directory in package_directories if os.path.basename(directory) not in allowed_names
        ]
        violations += self._iter_violations(record, workflow, effects, uncaptured_paths, before)
        if violations:
            raise UncapturedChangeError(step.id, sorted(violations))

    def _iter_violations(
        self,
        record: DeliveryRecord,
        workflow: Workflow,
        effects: Effects,
        paths: set[str],
        before: _StatsByPath,
    ) -> Iterator[str]:
        changes = [change for _, changed in effects for change in changed.changes if change.path in paths]
        latest = {change.path: get_recorded_content(change.after) for change in changes}
        original = {change.path: get_recorded_content(change.before) for change in reversed(changes)}
        ignored_paths = find_ignored_paths(self._worktree, collect_ancestors(paths))
        rules = ScopeRules(record, workflow, ignored_paths)
        for path in paths:
            is_new = original[path] is None if path in original else path not in before
            recorded = path in latest and latest[path] == read_content(self._worktree / path)
            if not recorded and rules.describe_violation(None, path, is_new=is_new):
                yield path


def compute_fingerprint(worktree: str) -> str:
    """Returns a hash of the metadata of the files in `worktree`, other than test tools' caches. Blocks."""
    stats = [
        (path, file_stat)
        for path, file_stat in sorted(_stat_files(Path(worktree)).items())
        if not _is_cache(path)
    ]
    return hashlib.sha256(json.dumps(stats).encode()).hexdigest()


def has_source_file(worktree: str, paths: list[str]) -> bool:
    """Returns whether one of `paths` is in the worktree, and not generated, ignored or git's own. Blocks."""
    candidates = {
        path for path in paths if not (path.startswith(".git/") or is_traced_only(path) or _is_cache(path))
    }
    return bool(candidates.difference(find_ignored_paths(Path(worktree), (), candidates)))


def _is_cache(path: str) -> bool:
    return bool(TOOL_CACHES.matches_path(path) or _WRITTEN_BY_TESTS.matches_path(path))


def _stat_files(worktree: Path) -> _StatsByPath:
    stats, directories = {}, [""]
    while directories:
        directory = directories.pop()
        with suppress(OSError), ExitStack() as exit_stack:
            # By descriptor, or the kernel walks the whole path again for each file.
            descriptor = os.open(f"{worktree}/{directory}", os.O_RDONLY | os.O_DIRECTORY)
            exit_stack.callback(os.close, descriptor)
            for entry in exit_stack.enter_context(os.scandir(descriptor)):
                try:
                    if not entry.is_dir(follow_symlinks=False):
                        result = entry.stat(follow_symlinks=False)
                        stats[directory + entry.name] = [
                            result.st_size,
                            result.st_mtime_ns,
                            result.st_ino,
                            result.st_mode,
                        ]
                    elif entry.name not in _SKIPPED_DIRECTORIES:
                        directories.append(f"{directory}{entry.name}/")
                except OSError:  # A file that was just deleted must not abort the scan.
                    continue
    return stats
