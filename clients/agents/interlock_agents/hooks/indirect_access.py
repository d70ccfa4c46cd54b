"""Finds a directory that a shell line can reach without naming it: by a glob, an ancestor or recursion."""

import os
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

from interlock_agents.hooks.globs import expand_braces
from interlock_agents.hooks.shell_lines import SimpleCommand, split_commands

# These neither change nor print the files under a directory that is their argument.
_HARMLESS_PROGRAMS = {"[", "cd", "cut", "df", "du", "echo", "ls", "printf", "pushd", "pwd", "test", "tr"}
# These can act on the whole working directory with no path among their arguments.
_RECURSIVE_PROGRAMS = {"ack", "ag", "clean", "fd", "fdfind", "parallel", "rg", "stash", "xargs"}
_MAX_WORKING_DIRECTORIES = 16
_MAX_PATH_LENGTH = 1024


def find_reached_directory(line: str, cwd: str, directories: list[str]) -> str:
    """Returns the first of `directories` that `line` can reach from `cwd`, or an empty string."""
    commands, working_directories = split_commands(line), [cwd]
    # In a subshell, a pipeline or after a failure, a `cd` may not apply to the next command.
    is_sequential = all(command.terminator in ("", "&&") for command in commands)
    feeds_xargs = any(command.program in ("parallel", "read", "while", "xargs") for command in commands)
    has_substitution = "$(" in line or "`" in line
    for command in commands:
        is_harmless = command.program in _HARMLESS_PROGRAMS and not (feeds_xargs or has_substitution)
        words = command.redirections + ([] if is_harmless else _list_path_words(command))
        for pattern in _resolve_words(words, working_directories):
            if reached := next(
                (directory for directory in directories if _overlaps_directory(pattern, directory)), ""
            ):
                return reached
        if command.program in ("cd", "pushd"):
            arguments = [word for word in command.words[1:] if not word.startswith("-")] or ["~"]
            targets = list(_resolve_words(arguments, working_directories))
            candidates = targets if is_sequential else [*working_directories, *targets]
            working_directories = list(dict.fromkeys(candidates))[-_MAX_WORKING_DIRECTORIES:]
    return ""


def _list_path_words(command: SimpleCommand) -> list[str]:
    """Returns the words of `command` that can be paths, and `.` if it recurses from there by default."""
    words = [part for word in command.words for part in word.split("=") if part]
    names = [os.path.basename(word) for word in words]
    is_recursive = (
        not _RECURSIVE_PROGRAMS.isdisjoint(names)
        or ("grep" in names and any(re.match(r"-\w*[rR]|--.*recursive", word) for word in words))
        or any(
            name == "find" and following[:1] in "-!("
            for name, following in zip(names, [*words[1:], ""], strict=False)
        )
    )
    has_substituted_argument = command.terminator == "`" and command.program not in _HARMLESS_PROGRAMS
    return [*words, "."] if is_recursive or (words and has_substituted_argument) else words


def _resolve_words(words: list[str], working_directories: list[str]) -> Iterator[str]:
    """Yields each of `words` as absolute glob patterns. An expansion of unknown value becomes `*`."""
    for word in dict.fromkeys(words):
        if len(word) > _MAX_PATH_LENGTH or "\0" in word:
            continue
        word = re.sub(r"^\$\{?HOME\b\}?", "~", re.sub(r"^(\$\{?PWD\b\}?|~\+)", ".", word))
        word = re.sub(r"\$\{[^}]*\}|\$\(.*\)|`.*`|\$\w+|\$[@*]|\$$", "*", word)
        for alternative in expand_braces(word):
            for directory in working_directories if alternative else ():
                yield os.path.realpath(os.path.join(directory, os.path.expanduser(alternative)))


def _overlaps_directory(pattern: str, directory: str) -> bool:
    """Returns whether `pattern` can match `directory`, an ancestor of it or a path in it."""
    for part, name in zip(pattern.rstrip("/").split("/"), directory.split("/"), strict=False):
        if part == "**":
            return True
        if part != name and not fnmatchcase(name, re.sub(r"\[.*\]", "*", part)):
            return False
    return True
