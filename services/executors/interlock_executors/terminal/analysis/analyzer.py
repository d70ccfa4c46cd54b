"""Derives the facts for policy evaluation from a shell line."""

import os
from contextlib import suppress

from interlock.v1 import action_pb2 as pb
from interlock.v1.command_pb2 import ParsedCommand
from interlock.v1.executor_pb2 import Facts, Job
from interlock_common.config.settings import Settings
from interlock_common.shell.flags import get_command_flags
from interlock_common.shell.parser import Command, TooComplexError
from interlock_common.shell.words import Word
from interlock_common.shell.wrappers import find_commands
from interlock_common.workspace import paths
from interlock_executors.terminal.analysis.git_pruning import can_prune_before_backup
from interlock_executors.terminal.analysis.path_access import PathAccessAnalyzer, UnverifiableCommandError
from interlock_executors.terminal.analysis.read_only_commands import BUILTINS, PROGRAMS

_MAX_WORKING_DIRECTORIES = 32


def analyze_command_line(job: Job, settings: Settings) -> Facts:
    """Returns the commands, paths and flags of `job.proposal.command.line`. Modifies nothing. Blocks."""
    analyzer, facts = PathAccessAnalyzer(job, settings.limits.paths), Facts()
    try:
        commands = find_commands(job.proposal.command.line, analyzer.deadline)
        if any(command.misparsed for command in commands):
            analyzer.flags.add(pb.FLAG_TOO_COMPLEX)
        parsed = [
            ParsedCommand(words=[word.text for word in command.words], plain=command.plain)
            for command in commands
        ]
        try:
            _analyze_commands(analyzer, str(paths.get_working_directory(job.place)), commands, parsed)
        finally:
            facts.commands.extend(command for command in parsed if command.words)
    except TooComplexError:
        analyzer.flags.add(pb.FLAG_TOO_COMPLEX)
    if can_prune_before_backup(facts.commands):
        analyzer.flags.add(pb.FLAG_IRREVERSIBLE)
    facts.flags.extend(
        sorted(analyzer.flags.union(*(get_command_flags(command.words) for command in facts.commands)))
    )
    facts.paths.extend(analyzer.paths[key] for key in sorted(analyzer.paths))
    return facts


def _analyze_commands(
    analyzer: PathAccessAnalyzer, start_directory: str, commands: list[Command], parsed: list[ParsedCommand]
) -> None:
    """Analyzes each of `commands` in every possible working directory, and sets `read_only` in `parsed`."""
    directories, visited, after_cd = {start_directory}, {start_directory}, False
    for command, result in zip(commands, parsed, strict=True):
        if command.operator in (";", "||") or (command.operator == "|" and after_cd):
            directories = set(visited)  # The `cd` may have failed or run in a subshell.
        for directory in directories:
            for word in command.sources:
                analyzer.record_possible_path(directory, word, is_read=True)
            for word in command.targets:
                analyzer.record_possible_path(directory, word)
        if after_cd := result.words[:1] == ["cd"]:
            entered = {
                _resolve_cd_target(analyzer, directory, command.words[1:]) for directory in directories
            }
            is_safe = None not in entered
            reached = {directory for directory in entered if directory}
            directories = reached if is_safe and command.operator in (";", "&&") else directories | reached
            visited |= reached
            if len(visited) > _MAX_WORKING_DIRECTORIES:
                raise TooComplexError
        else:
            is_safe = False not in {
                _is_read_only(analyzer, directory, command.words) for directory in directories
            }
        if any(word.from_heredoc for word in command.words):
            is_safe = is_safe and all(_is_installed(analyzer, directory, "cat") for directory in visited)
        result.read_only = is_safe and command.plain


def _resolve_cd_target(analyzer: PathAccessAnalyzer, directory: str, words: list[Word]) -> str | None:
    """Returns the target of `cd` with the arguments `words`, or None if unknown or outside the workspace."""
    if len(words) == 1 and words[0].is_literal and not words[0].glob:
        name = words[0].text
        with suppress(UnverifiableCommandError):
            # After a symlink, bash resolves `..` differently from the file system.
            if not name.startswith("-") and analyzer.record_stat(directory, name) == (
                path := os.path.normpath(os.path.join(directory, name))
            ):
                return path
    _record_path_arguments(analyzer, directory, words)
    return None


def _is_read_only(analyzer: PathAccessAnalyzer, directory: str, words: list[Word]) -> bool:
    program = words[0].text if words else ""
    reader = BUILTINS.get(program) or PROGRAMS.get(program)
    if reader and (program in BUILTINS or _is_installed(analyzer, directory, program)):
        with suppress(UnverifiableCommandError, OSError):
            reader(
                analyzer,
                directory,
                [name for word in words[1:] for name in analyzer.expand_word(directory, word)],
            )
            return True
    _record_path_arguments(analyzer, directory, words[1:])
    return False


def _is_installed(analyzer: PathAccessAnalyzer, directory: str, program: str) -> bool:
    """Whether PATH resolves `program` to an executable that no workspace file can shadow."""
    for entry in os.get_exec_path():
        path = os.path.join(directory, entry, program)
        if os.path.isfile(path):
            if any(
                map(
                    analyzer.is_in_workspace,
                    (os.path.realpath(os.path.dirname(path)), os.path.realpath(path)),
                )
            ):
                return False
            if os.access(path, os.X_OK):
                return True
    return False


def _record_path_arguments(analyzer: PathAccessAnalyzer, directory: str, words: list[Word]) -> None:
    for word in words:
        # As in `--env-file=.env`, `if=.env`, `-d @.env` and `HEAD:.env`.
        value = word.text.rpartition("=")[2].removeprefix("@")
        value = value if "://" in value else value.rpartition(":")[2]
        if value != word.text and not any(map(str.isspace, word.text)):
            analyzer.record_possible_path(directory, Word(value, word.is_literal))
        elif not word.text.startswith("-"):
            analyzer.record_possible_path(directory, word)
