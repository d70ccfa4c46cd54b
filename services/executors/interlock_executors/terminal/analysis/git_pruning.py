"""Detects a shell line that can prune git objects before capture has backed them up."""

from collections.abc import Sequence

from interlock.v1.command_pb2 import ParsedCommand
from interlock_common.shell.matching import CommandPattern

_PRUNING_PATTERNS = [CommandPattern(line) for line in ("git gc", "git repack", "git maintenance run")]


def can_prune_before_backup(commands: Sequence[ParsedCommand]) -> bool:
    """Whether one of `commands` prunes objects that another can make unreachable.

    Capture backs up such objects only when the line has ended, which is too late for
    `git stash drop && git gc`.
    """
    is_pruning = {
        any(pattern.matches_loosely(command.words) for pattern in _PRUNING_PATTERNS)
        for command in commands
        if not command.read_only
    }
    return is_pruning == {True, False}
