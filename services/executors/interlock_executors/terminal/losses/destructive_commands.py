"""Matches commands against destructive_commands.toml, the list of those that destroy more than files."""

import re
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from importlib.resources import files
from typing import Any

from interlock_common.shell.wrappers import get_program_name
from interlock_executors.terminal.losses.invocation import Invocation


@dataclass(frozen=True)
class DestructiveCommand:
    """One `[[command]]` of the list, which documents the fields."""

    destroys: str
    programs: Sequence[str]
    examples: Sequence[str]
    counterexamples: Sequence[str]
    arguments: str = ""
    input: str = ""
    unless: str = ""


@cache
def _load_document() -> dict[str, Any]:
    return tomllib.loads(files(__package__).joinpath("destructive_commands.toml").read_text())


@cache
def load_commands() -> list[DestructiveCommand]:
    """Returns the entries of the list."""
    return [DestructiveCommand(**entry) for entry in _load_document()["command"]]


def is_listed_program(program: str) -> bool:
    """Whether `program` has an entry in the list, or can launch a program that has."""
    return _is_launcher(program) or bool(_get_entries(program))


def find_destroyed_resources(call: Invocation) -> Iterator[str]:
    """Yields the `destroys` of each entry that `call` matches."""
    words = [call.program, *call.arguments]
    if is_launcher := _is_launcher(call.program):
        is_remote = call.program in _load_document()["remote_launchers"]
        words = [part.strip("'\"") for word in words for part in (word.split() if is_remote else [word])]
    for index, word in enumerate(words if is_launcher else words[:1]):
        for entry in _get_entries(get_program_name(word).partition("@")[0]):
            # Text inside one argument, such as a title, is no subcommand.
            arguments = " ".join(argument.replace(" ", "_") for argument in words[index + 1 :])
            if _search_words(f"{_load_document()['unless']}|{entry.unless or '--help'}", arguments):
                continue
            if entry.arguments and not _search_words(entry.arguments, arguments):
                continue
            text = " ".join([*words[index + 1 :], call.stdin()]) if entry.input else ""
            if re.search(entry.input, text, re.IGNORECASE):
                yield entry.destroys


def _search_words(pattern: str, arguments: str) -> bool:
    return bool(re.search(rf"(?<!\S)(?:{pattern})(?!\S)", arguments, re.IGNORECASE))


def _is_launcher(program: str) -> bool:
    document = _load_document()
    return any(fnmatchcase(program, name) for name in (*document["launchers"], *document["remote_launchers"]))


def _get_entries(program: str) -> list[DestructiveCommand]:
    return [entry for entry in load_commands() if any(fnmatchcase(program, name) for name in entry.programs)]
