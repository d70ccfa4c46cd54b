"""Determines which directories of a workspace git ignores."""

import codecs
import io
import os
import time
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path

import pygit2
from dulwich.config import ConfigFile, StackedConfig
from dulwich.ignore import Pattern, default_user_ignore_filter_path, read_ignore_patterns
from dulwich.wildmatch import MalformedPattern

from interlock_common.workspace import paths
from interlock_common.workspace.repository import Repository, find_repository

_GIT_CONFIG_TTL_SECONDS = 5  # The delay until a change to git's configuration applies.
_MAX_CACHE_ENTRIES = 10_000

_Signature = tuple[object, ...]
_unignored_cache: dict[str, _Signature] = {}


class IgnoredDirectories:
    """Answers ignore queries for one job.

    Loading git's rules takes longer than an edit, so negative results are cached across jobs until the rules
    change.
    """

    def __init__(self, root: str) -> None:
        self._root = Path(root)
        self._rules: dict[Repository, _IgnoreRules] = {}
        self._results: dict[str, bool] = {}

    def is_ignored(self, directory: str) -> bool:
        """Returns whether git ignores `directory` and tracks nothing in it."""
        if directory not in self._results:
            key, signature = f"{self._root}/{directory}", self._compute_signature(directory)
            self._results[directory] = _unignored_cache.get(key) != signature and self._evaluate_rules(
                directory
            )
            if not self._results[directory]:
                if len(_unignored_cache) >= _MAX_CACHE_ENTRIES:
                    _unignored_cache.clear()
                _unignored_cache[key] = signature
        return self._results[directory]

    def is_current(self) -> bool:
        """Returns whether every earlier `is_ignored` call would have the same result now."""
        current = IgnoredDirectories(str(self._root))
        return all(current.is_ignored(directory) == result for directory, result in self._results.items())

    def _compute_signature(self, directory: str) -> _Signature:
        rule_files = [paths.join_path(ancestor, ".gitignore") for ancestor in paths.iter_ancestors(directory)]
        file_signatures = (
            _get_file_signature(f"{self._root}/{paths.to_system(name)}")
            for name in [*rule_files, ".git/info/exclude"]
        )
        return time.monotonic() // _GIT_CONFIG_TTL_SECONDS, *file_signatures

    @cached_property
    def _repository(self) -> Repository | None:
        return find_repository(self._root)

    def _evaluate_rules(self, directory: str) -> bool:
        """Checks `directory` against the workspace's repository, and a nested repository that contains it."""
        absolute_path = self._root / paths.to_system(directory)
        for repository in {self._repository, find_repository(absolute_path)}:
            if repository:
                rules = self._rules.get(repository) or self._rules.setdefault(
                    repository, _IgnoreRules(repository)
                )
                # A workspace that its repository ignores is not subject to that repository's rules.
                if rules.is_excluded(absolute_path) and not rules.is_excluded(self._root):
                    return True
        return False


class _IgnoreRules:
    """One repository's ignore rules.

    dulwich matches each pattern. Its own directory walk is not used: it fails on a BOM, logs absolute paths
    and takes cubic time in the depth.
    """

    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self._patterns_by_directory: dict[str, list[Pattern]] = {}
        common_directory = repository.common_directory
        try:
            repository_configs = (
                [ConfigFile.from_path(str(common_directory / "config"))]
                if (common_directory / "config").is_file()
                else []
            )
            config = StackedConfig([*repository_configs, *StackedConfig.default_backends()])
            self._ignore_case = bool(config.get_boolean(b"core", b"ignorecase", False))
        except (ValueError, OSError):
            config, self._ignore_case = StackedConfig([]), False
        user_ignore_file = os.path.expanduser(default_user_ignore_filter_path(config))
        self._global_patterns = self._read_patterns(user_ignore_file) + self._read_patterns(
            f"{common_directory}/info/exclude"
        )

    def is_excluded(self, absolute_path: Path) -> bool:
        """Returns whether `absolute_path` or an ancestor is an ignored directory with no tracked file."""
        if not absolute_path.is_relative_to(self._repository.worktree):
            return False
        names = absolute_path.relative_to(self._repository.worktree).parts
        directory, active_patterns, is_ignored = "", [("", self._global_patterns)], False
        for depth, name in enumerate(names, 1):
            if patterns := self._get_patterns(directory):
                active_patterns.append((directory, patterns))
            directory = paths.join_path(directory, name)
            is_ignored = is_ignored or _matches_patterns(
                active_patterns, directory, match_contents=depth == len(names)
            )
            if is_ignored and directory not in self._tracked_directories:
                return True
        return False

    def _get_patterns(self, directory: str) -> list[Pattern]:
        if directory not in self._patterns_by_directory:
            file = os.path.join(self._repository.worktree, directory, ".gitignore")
            self._patterns_by_directory[directory] = [] if os.path.islink(file) else self._read_patterns(file)
        return self._patterns_by_directory[directory]

    def _read_patterns(self, file: str) -> list[Pattern]:
        """Returns the patterns in `file`. Like git, it skips an unreadable file."""
        if not (os.path.isfile(file) and os.access(file, os.R_OK)):
            return []
        return _compile_patterns(Path(file).read_bytes(), self._ignore_case)

    @cached_property
    def _tracked_directories(self) -> set[str]:
        try:
            entries = pygit2.Index(str(self._repository.git_directory / "index"))
            directories = {paths.get_parent(str(entry.path)) for entry in entries}
        except (pygit2.GitError, OSError):  # An index format that libgit2 can't read.
            return set()
        return directories | paths.collect_ancestors(directories)


@lru_cache(maxsize=64)
def _compile_patterns(content: bytes, ignore_case: bool) -> list[Pattern]:
    patterns = []
    for line in read_ignore_patterns(io.BytesIO(content.removeprefix(codecs.BOM_UTF8))):
        with suppress(MalformedPattern):  # In git, a malformed pattern matches nothing.
            patterns.append(Pattern(line, ignore_case))
    return patterns


def _matches_patterns(
    active_patterns: list[tuple[str, list[Pattern]]], directory: str, match_contents: bool
) -> bool:
    """Returns whether the last pattern that matches `directory` excludes it.

    With `match_contents`, `directory/*` also matches, unless it has exceptions.
    """
    for base, patterns in reversed(active_patterns):
        name = os.fsencode(directory[len(base) :].lstrip("/"))
        for pattern in reversed(patterns):
            if pattern.matches(name, is_dir=True):
                return pattern.is_exclude
            if not pattern.is_exclude and name + b"/" in pattern.pattern:
                match_contents = False
            elif match_contents and pattern.is_exclude and pattern.reaches_inside(name):
                return True
    return False


def _get_file_signature(path: str) -> _Signature:
    try:
        status = os.stat(path)
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_ctime_ns
