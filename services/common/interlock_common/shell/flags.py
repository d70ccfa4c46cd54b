"""Derives action flags from a command's words alone."""

from collections.abc import Sequence

from interlock.v1 import action_pb2 as pb
from interlock_common.shell.matching import CommandPattern

_PUSH_PATTERN = CommandPattern("git push")
# Undo restores refs, which requires the commits that they pointed to.
_PRUNING_PATTERNS = [CommandPattern(line) for line in ("git prune", "git gc --prune", "git filter-repo")]
_FORCE_PUSH_PATTERNS = [
    CommandPattern(f"git push {option}") for option in ("-f", "-d", "--for*", "--de*", "--mi*", "--pru*")
]


def get_command_flags(words: Sequence[str]) -> set[pb.Flag.ValueType]:
    """Returns the irreversible and force-push flags that apply to the command `words`."""
    if not _PUSH_PATTERN.matches_loosely(words):
        return (
            {pb.FLAG_IRREVERSIBLE}
            if any(pattern.matches_loosely(words) for pattern in _PRUNING_PATTERNS)
            else set()
        )
    if any(word.startswith(("+", ":")) for word in words) or any(
        pattern.matches_loosely(words) for pattern in _FORCE_PUSH_PATTERNS
    ):
        return {pb.FLAG_IRREVERSIBLE, pb.FLAG_FORCE_PUSH}
    return {pb.FLAG_IRREVERSIBLE}
