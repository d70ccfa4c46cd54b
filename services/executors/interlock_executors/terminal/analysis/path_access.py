"""Resolves a shell line's path arguments in the workspace, and records the accesses."""

import os
import re
import stat
import subprocess
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path

from interlock.v1 import action_pb2 as pb
from interlock.v1.executor_pb2 import Job
from interlock_common.shell.parser import TooComplexError, check_deadline
from interlock_common.shell.words import Word
from interlock_common.workspace.git_config import disable_all_programs
from interlock_common.workspace.paths import GENERATED_DIRECTORIES
from interlock_common.workspace.patterns import PathMatcher
from interlock_executors.runtime.environment import build_command_environment, to_read_only_environment

_ANALYSIS_TIMEOUT_SECONDS = 5
_MAX_PATHS = 1000
_MAX_SYMLINKS = 40
_PATH_MAX = 4096
_GIT_DIRECTORY_PATTERN = re.compile(r"(^|[/=])\.git(/|$)", re.IGNORECASE)


class UnverifiableCommandError(Exception):
    """Static analysis can't establish that the command is read-only, or which paths it accesses."""


class GlobMatch(str):
    """An argument produced by a glob. bash may produce fewer matches, in a different order."""


class PathAccessAnalyzer:
    """Accumulates the `paths` and `flags` of one line. Raises TooComplexError after `deadline`."""

    def __init__(self, job: Job, max_paths: int) -> None:
        self.root = job.place.workspace.root
        self.deadline = time.monotonic() + _ANALYSIS_TIMEOUT_SECONDS
        self.flags: set[pb.Flag.ValueType] = set()
        self.paths: dict[tuple[str, str, bool], pb.TouchedPath] = {}
        self._max_paths = min(max_paths, _MAX_PATHS)
        self._sensitive = _compile_patterns(*job.watched.sensitive)
        self._configuration = _compile_patterns(*job.watched.configuration)
        # A negated pattern in one list must not exclude a path that another list matches.
        lines = (*job.watched.sensitive, *job.watched.configuration, *job.watched.ruled)
        self._watched = _compile_patterns(*(line for line in lines if not line.startswith("!")))

    def is_in_workspace(self, path: str) -> bool:
        """Whether the absolute `path` is the workspace root or below it."""
        return f"{path}/".startswith(f"{self.root}/")

    def resolve_path(self, directory: str, name: str) -> str:
        """Returns the real path of `name` in `directory`.

        Raises UnverifiableCommandError if resolution leaves the workspace, where a path such as /proc/self
        would resolve differently for the command.
        """
        check_deadline(self.deadline)
        if len(name) > _PATH_MAX:
            raise UnverifiableCommandError
        path, parts, symlink_count = "/", os.path.join(directory, name).split("/")[::-1], 0
        while parts:
            path = os.path.normpath(os.path.join(path, parts.pop()))
            if symlink_count > _MAX_SYMLINKS or not (
                self.is_in_workspace(path) or self.root.startswith(f"{path.rstrip('/')}/")
            ):
                raise UnverifiableCommandError
            if os.path.islink(path):
                target, symlink_count = os.readlink(path), symlink_count + 1
                path = "/" if target.startswith("/") else os.path.dirname(path)
                parts += target.split("/")[::-1]
        if not self.is_in_workspace(path):
            raise UnverifiableCommandError
        return path

    def expand_word(self, directory: str, word: Word, *, skip_outside: bool = False) -> list[str]:
        """Returns the possible expansions of `word`. `skip_outside` omits those outside the workspace."""
        if not word.is_literal:
            raise UnverifiableCommandError
        prefixes = [""]
        for part in word.glob.split("/") if word.glob else ():
            prefixes = [
                f"{start}{name}/"
                for start in prefixes
                for name in self._match_names(directory, start, part, skip_outside)
            ]
        names = (path[:-1] for path in prefixes if path)
        return [GlobMatch(name) for name in names if os.path.lexists(os.path.join(directory, name))] or [
            word.text
        ]

    def record_stat(self, directory: str, name: str) -> str:
        """Records a read of the metadata of `name`, and returns its real path."""
        path = self.resolve_path(directory, name)
        self._flag_git_directory(self._to_relative_path(path))
        return path

    def record_read(self, directory: str, name: str) -> str:
        """Records a read of the content of `name`, and returns its real path."""
        path = self.record_stat(directory, name)
        is_explicit_file = not isinstance(name, GlobMatch) and os.path.isfile(path)
        self._record_access(
            path,
            os.path.join(directory, name),
            pb.EFFECT_READ,
            always=is_explicit_file or _is_hard_link(path),
        )
        return path

    def record_tree_read(self, real_directory: str, should_skip: Callable[[os.DirEntry[str]], bool]) -> None:
        """Records reads of the files below `real_directory`, without following symlinks."""
        directories = [real_directory]
        while directories:
            with suppress(OSError), os.scandir(directories.pop()) as entries:
                for entry in entries:
                    if entry.name == ".git" or entry.is_symlink() or should_skip(entry):
                        continue
                    if entry.is_dir():
                        directories.append(entry.path)
                    else:
                        self.record_search_reads([entry.path])

    def record_search_reads(self, paths: Iterable[str]) -> None:
        """Records reads of those `paths`, found by a search, that are watched or hard-linked."""
        for path in paths:
            # Package managers hard-link whole directories from their stores.
            is_hard_link = GENERATED_DIRECTORIES.isdisjoint(
                self._to_relative_path(path).split("/")
            ) and _is_hard_link(path)
            self._record_access(path, path, pb.EFFECT_READ, always=is_hard_link)

    def record_possible_path(self, directory: str, word: Word, *, is_read: bool = False) -> None:
        """Records `word` as a possible path argument: a write, unless `is_read` is set."""
        if not word.is_literal:
            if not re.search(r"\s", word.text):
                self._flag_unlisted_paths(*re.split(r"[^\w./-]+", word.text))
            return
        for name in self.expand_word(directory, word, skip_outside=True):
            argument_path = os.path.join(directory, name)
            if len(name) > _PATH_MAX or (not os.path.lexists(argument_path) and re.search(r"\s|://", name)):
                continue  # It is data, prose or a URL.
            self._flag_git_directory(name)
            try:
                path = self.record_stat(directory, name)
            except UnverifiableCommandError:
                self._flag_unlisted_paths(name, os.path.realpath(argument_path))
                continue
            effect = pb.EFFECT_MODIFY if os.path.lexists(path) else pb.EFFECT_CREATE
            self._record_access(path, argument_path, pb.EFFECT_READ if is_read else effect)

    def run_query(
        self, directory: str, *command: str, stdin: str = "", override_git_config: bool = True
    ) -> str:
        """Runs the read-only `command` in `directory` and returns its stdout.

        With `override_git_config`, git runs no program that the repository configures.
        """
        environment = to_read_only_environment(build_command_environment(os.environ, ()), Path(self.root))
        try:
            if command[0] == "git" and override_git_config:
                environment = disable_all_programs(environment, directory, self.deadline - time.monotonic())
            process = subprocess.run(
                command,
                cwd=directory,
                input=os.fsencode(stdin),
                capture_output=True,
                env=environment | {"LANGUAGE": "en"},  # Some callers parse messages.
                timeout=self.deadline - time.monotonic(),
            )
        except subprocess.TimeoutExpired:
            raise TooComplexError from None
        if process.returncode not in (0, 1):  # 1 is for "nothing found".
            raise UnverifiableCommandError
        return os.fsdecode(process.stdout)

    def _flag_git_directory(self, name: str) -> None:
        if _GIT_DIRECTORY_PATTERN.search(name):
            self.flags.add(pb.FLAG_GIT_DIRECTORY)

    def _flag_unlisted_paths(self, *names: str) -> None:
        """Flags the action for `names`, which are outside the workspace or not yet known."""
        for name in (decode_path(name).strip("/") for name in names):
            self._flag_git_directory(name)
            if self._sensitive.matches_path(name):
                self.flags.add(pb.FLAG_SENSITIVE)
            if self._configuration.matches_path(name):
                self.flags.add(pb.FLAG_CONFIGURATION)

    def _match_names(self, directory: str, prefix: str, pattern: str, skip_outside: bool) -> list[str]:
        if "*" not in pattern and "[" not in pattern:
            return [pattern]
        try:
            names = [
                "..",
                ".",
                *os.listdir(self.resolve_path(directory, prefix)),
            ]  # Before 5.2, `.*` matches `..`.
        except OSError:
            return []
        except UnverifiableCommandError:
            if skip_outside:
                return []
            raise
        visible_names = (name for name in names if pattern.startswith(".") or not name.startswith("."))
        return [name for name in visible_names if fnmatchcase(name, pattern)]

    def _record_access(
        self, real_path: str, argument_path: str, effect: pb.Effect.ValueType, *, always: bool = False
    ) -> None:
        check_deadline(self.deadline)
        path, argument_path = self._to_relative_path(real_path), os.path.normpath(argument_path)
        via = (
            self._to_relative_path(argument_path)
            if argument_path != real_path and self.is_in_workspace(argument_path)
            else ""
        )
        if path and (always or self._watched.matches_path(path) or (via and self._watched.matches_path(via))):
            flags = [pb.FLAG_HARD_LINK] if _is_hard_link(real_path) else []
            touched = pb.TouchedPath(path=path, via=via, effect=effect, flags=flags)
            self.paths[path, via, effect == pb.EFFECT_READ] = touched
            if len(self.paths) > self._max_paths:
                raise TooComplexError

    def _to_relative_path(self, path: str) -> str:
        return decode_path(path[len(self.root) + 1 :])


@lru_cache(maxsize=32)
def _compile_patterns(*patterns: str) -> PathMatcher:
    return PathMatcher(patterns, match_aliases=True)


def decode_path(path: str) -> str:
    """Returns `path` as valid Unicode, with bytes that are not UTF-8 replaced."""
    return path if path.isascii() else os.fsencode(path).decode(errors="replace")


def _is_hard_link(path: str) -> bool:
    try:
        status = os.lstat(path)
    except OSError:
        return False
    return stat.S_ISREG(status.st_mode) and status.st_nlink > 1
