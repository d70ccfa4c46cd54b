"""Derives from a command line what it may remove in the locations that a scan doesn't read."""

import time
from enum import Enum, auto

from interlock_common.shell.parser import TooComplexError, parse_line
from interlock_common.workspace.paths import GENERATED_DIRECTORIES

_PARSE_TIMEOUT_SECONDS = 1
_DEPENDENCY_DIRECTORIES = GENERATED_DIRECTORIES - {"__pycache__"}  # Nobody edits bytecode by hand.
_NON_REMOVING_PROGRAMS = frozenset(
    {"tar", "unzip", "cp", "curl", "wget", "mkdir", "cd", "ls", "cat", "echo", "head", "tail", "wc", "pwd"}
)
_REMOVING_OPTION_PREFIXES = ("--rem", "--to-command", "--checkpoint-action")  # Of tar.
_REMOVING_WORDS = frozenset({"rm", "unlink", "shred", "rimraf", "--remove-files", "--remove-source-files"})


class RemovalScope(Enum):
    """What a command line shows about removals that a scan can't detect."""

    UNKNOWN = auto()
    NONE = auto()  # It only copies or extracts, so a new file with an old timestamp was not moved in.
    DEPENDENCY_CONTENT = auto()  # It removes a path inside `node_modules` or `.venv`.


def find_removal_scope(line: str) -> RemovalScope:
    """Returns the scope of the shell command `line`."""
    try:
        commands = parse_line(line, time.monotonic() + _PARSE_TIMEOUT_SECONDS)
    except TooComplexError:
        return RemovalScope.UNKNOWN
    word_lists = [[word.text for word in command.words] for command in commands if command.words]
    for words in word_lists:
        if not _REMOVING_WORDS.isdisjoint(words) and any(map(_is_inside_dependency_directory, words)):
            return RemovalScope.DEPENDENCY_CONTENT
    is_non_removing = all(
        program in _NON_REMOVING_PROGRAMS
        and not any(argument.startswith(_REMOVING_OPTION_PREFIXES) for argument in arguments)
        for program, *arguments in word_lists
    )
    if word_lists and is_non_removing and not any(command.misparsed for command in commands):
        return RemovalScope.NONE
    return RemovalScope.UNKNOWN


def _is_inside_dependency_directory(path: str) -> bool:
    return not _DEPENDENCY_DIRECTORIES.isdisjoint(path.rstrip("/").split("/")[:-1])
