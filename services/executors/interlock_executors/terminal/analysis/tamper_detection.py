"""Detects a shell line that acts as the operator, or modifies the home or an agent's hook files.

This guards against a well-meaning agent, not an attacker: script files are not analyzed.
"""

import glob
import os
import re
import time
from collections.abc import Iterator
from itertools import islice, pairwise
from pathlib import Path

from interlock.home import OPERATOR_TOKEN_FILE
from interlock_common.shell.parser import Command, TooComplexError
from interlock_common.shell.words import Word
from interlock_common.shell.wrappers import find_commands, get_program_name
from interlock_common.workspace.hook_files import is_hook_file, is_inside_directory

_ANALYSIS_TIMEOUT_SECONDS = 5
_MAX_GLOB_MATCHES = 1000
_INTERLOCK_PROGRAM = re.compile(r"interlock(-hook)?(@.*)?")
_INTERPRETER = re.compile(r"python[\d.]*|node|perl|ruby")
# These use the operator's token, but modify nothing and print no file content.
_READ_ONLY_CLI_ARGUMENTS = re.compile(
    r"((--json|-C \S+) )*((status|pending|log|watch|intents|executors|doctor|policy|completion"
    r"|(workspace|grants) list|config validate)( .*)?|(?!run \S+ )([a-z]+ ){0,2}(--help|-h|--version)|)"
)
_ACCOUNT_WIDE_SUBCOMMANDS = {"connect", "service"}  # They modify files outside the home.
_READERS = {"cat", "diff", "echo", "grep", "head", "jq", "ls", "rg", "stat", "tail", "test", "wc"}
_GIT_READERS = {"add", "blame", "check-ignore", "commit", "diff", "log", "ls-files", "show", "status"}
_REMOVERS = {"chmod", "ln", "mv", "rm", "rmdir", "trash"}
_VARIABLE = re.compile(r"\$\{?(\w+)(?::-[^}]*)?\}?")
_SCRIPT_TOKEN = re.compile(r"""[^\s'"=:,()]+""")


def is_tampering(line: str, directory: str, home: Path) -> bool:
    """Whether `line`, run in `directory`, acts as the operator, accesses `home` or writes a hook file."""
    try:
        commands = find_commands(line, time.monotonic() + _ANALYSIS_TIMEOUT_SECONDS)
    except TooComplexError:  # Reported as FLAG_TOO_COMPLEX.
        return False
    variables = {
        "HOME": os.path.expanduser("~"),
        "PWD": directory,
        "INTERLOCK_HOME": str(home),
        "XDG_STATE_HOME": os.environ.get("XDG_STATE_HOME", os.path.expanduser("~/.local/state")),
        "CODEX_HOME": "/.codex",
        "CLAUDE_CONFIG_DIR": "/.claude",
    }
    for command in commands:
        words = [word.text for word in command.words] or [""]
        program = get_program_name(words[0])
        if _is_operator_command(program, words[1:]) and not _has_other_home(command, directory, variables):
            return True
        is_read_only = program in _READERS or (program == "git" and not _GIT_READERS.isdisjoint(words[1:2]))
        for word, is_written in _iter_path_arguments(command, program, is_read_only):
            for path in _expand_paths(word, directory, variables):
                if is_inside_directory(path, str(home)) or (
                    program in _REMOVERS and path == str(home.parent)
                ):
                    return True
                is_file = os.path.splitext(path)[1] in (".json", ".toml")
                if is_written and (is_file or program in _REMOVERS) and is_hook_file(path):
                    return True
        if program == "cd" and len(words) == 2:
            directory = next(_expand_paths(command.words[1], directory, variables), directory)
    return False


def _is_operator_command(program: str, arguments: list[str]) -> bool:
    if _INTERLOCK_PROGRAM.fullmatch(program):
        return not _READ_ONLY_CLI_ARGUMENTS.fullmatch(" ".join(word.replace(" ", "_") for word in arguments))
    names = ("interlock_cli", OPERATOR_TOKEN_FILE)
    return program.startswith("python") and any(
        option in ("-m", "-c") and any(name in value for name in names)
        for option, value in pairwise(arguments)
    )


def _has_other_home(command: Command, directory: str, variables: dict[str, str]) -> bool:
    """Whether `command` sets INTERLOCK_HOME to another home, whose token and key are invalid here."""
    assignments = [word for word in command.assignments if word.text.startswith("INTERLOCK_HOME=")]
    if not assignments or any(word.text in _ACCOUNT_WIDE_SUBCOMMANDS for word in command.words):
        return False
    home = Word(assignments[-1].text.partition("=")[2], assignments[-1].is_literal)
    return bool(home.text) and not any(
        "$" in path or "`" in path or is_inside_directory(path, variables["INTERLOCK_HOME"])
        for path in _expand_paths(home, directory, variables)
    )


def _iter_path_arguments(command: Command, program: str, is_read_only: bool) -> Iterator[tuple[Word, bool]]:
    """Yields each word of `command` that may be a path, and whether it may be written."""
    yield from ((word, True) for word in command.targets)
    yield from ((word, False) for word in command.sources)
    for word in command.words[1:]:
        yield word, not is_read_only
        if "=" in word.text and " " not in word.text:
            yield Word(word.text.partition("=")[2], word.is_literal), not is_read_only
    if _INTERPRETER.fullmatch(program):  # Its script may be inline.
        script = " ".join([command.stdin, *(word.text for word in command.words[1:])])
        yield from (
            (Word(token, is_literal=False), True)
            for token in set(_SCRIPT_TOKEN.findall(script))
            if "/" in token
        )


def _expand_paths(word: Word, directory: str, variables: dict[str, str]) -> Iterator[str]:
    """Yields the absolute paths that `word` can name, before and after symlink resolution."""
    text = word.text
    if not word.is_literal:
        text = os.path.expanduser(_VARIABLE.sub(lambda match: variables.get(match[1], match[0]), text))
    path = os.path.normpath(os.path.join(directory, text))
    is_glob = bool(word.glob) or (not word.is_literal and "*" in text)
    for candidate in (path, *(_expand_glob(path) if is_glob else ())):
        yield candidate
        yield os.path.realpath(candidate)


def _expand_glob(pattern: str) -> list[str]:
    """Expands `pattern` with a limit at each depth. `glob` recurses per `/` and follows symlink loops."""
    matches = ["/"]
    for part in re.findall("[^/]+/?", pattern):  # With its slash, a part matches only directories.
        children = (path for parent in matches for path in glob.iglob(glob.escape(parent) + part))
        matches = list(islice(children, _MAX_GLOB_MATCHES))
    return matches
