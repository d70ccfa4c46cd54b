"""One run of a program, with its arguments expanded as far as they can be known."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from interlock_executors.terminal.analysis.options import Arguments

# Private-use characters that stand, inside a string, for text that is not known before the line runs.
UNKNOWN = "\U0010ff00"  # Any text.
UNKNOWN_NAME = "\U0010ff01"  # Text without a slash, such as a process id or a date.

# Computes a program's output, only when a destructive program needs it. Output that holds a newline
# is a superset: the program may print any selection of its lines.
Output = Callable[[], str]


def get_unknown_output() -> str:
    """The `Output` of a program that is not modelled."""
    return UNKNOWN


@dataclass(frozen=True)
class Invocation:
    """A program's name without its directory, its arguments, and its working directory."""

    program: str
    arguments: Sequence[str]
    directory: str
    stdin: Output = get_unknown_output
    variables: dict[str, str] = field(default_factory=dict)

    def get_path(self, name: str) -> str:
        """Returns `name` as an absolute path, without resolving it."""
        return os.path.join(self.directory, name)

    def parse_arguments(self, valued_options: str = "") -> Arguments:
        """Splits the arguments as getopt does. Only `valued_options`, separated by spaces, take a value."""
        valued = valued_options.split()
        parsed, remaining = Arguments(), iter(self.arguments)
        for word in remaining:
            if word == "--":
                parsed.operands += remaining
            elif word == "-" or not word.startswith("-"):
                parsed.operands.append(word)
            elif word.startswith("--"):
                name, equals, value = word.partition("=")
                takes_next = name in valued and not equals
                parsed.options.append((name, next(remaining, "") if takes_next else value or None))
            else:
                for end, letter in enumerate(word[1:], start=2):
                    if f"-{letter}" in valued:
                        parsed.options.append((f"-{letter}", word[end:] or next(remaining, "")))
                        break
                    parsed.options.append((f"-{letter}", None))
        return parsed
