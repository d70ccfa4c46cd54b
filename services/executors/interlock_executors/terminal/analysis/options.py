"""Parses a program's arguments against an allowlist of options."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from interlock_executors.terminal.analysis.path_access import GlobMatch, UnverifiableCommandError


@dataclass
class Arguments:
    """Parsed options and operands. Each method takes `names` as space-separated option names."""

    options: list[tuple[str, str | None]] = field(default_factory=list)
    operands: list[str] = field(default_factory=list)

    def has_option(self, names: str) -> bool:
        """Whether any of `names` is present."""
        return any(name in names.split() for name, _ in self.options)

    def get_values(self, names: str) -> list[str]:
        """Returns the values of the options in `names`, in order."""
        return [value or "" for name, value in self.options if name in names.split()]

    def format_options(self, names: str) -> list[str]:
        """Returns the options in `names` as one argument each, to pass to the same program."""
        return [
            name if value is None else f"{name}{'=' * name.startswith('--')}{value}"
            for name, value in self.options
            if name in names.split()
        ]


class OptionParser:
    """A parser for the options in `spec`.

    `-abc` declares three switches. `-n=` and `--lines=` take a value; `--color?` may have one attached. `-#`
    accepts a count, as in `head -5`.
    """

    def __init__(self, spec: str) -> None:
        self._kinds: dict[str, str] = {}
        for entry in spec.split():
            name, kind = (entry[:-1], entry[-1]) if entry[-1] in "=?" else (entry, "")
            names = [name] if name.startswith("--") else [f"-{letter}" for letter in name[1:]]
            self._kinds |= dict.fromkeys(names, kind)
        self.names = " ".join(self._kinds)

    def parse_arguments(self, words: Sequence[str]) -> Arguments:
        """Parses `words`. Raises UnverifiableCommandError for an unlisted or abbreviated option."""
        arguments, remaining = Arguments(), iter(words)
        for word in remaining:
            if word == "-" or not word.startswith("-"):
                arguments.operands.append(word)
            elif isinstance(word, GlobMatch):
                raise UnverifiableCommandError
            elif word == "--":
                arguments.operands += remaining
            elif word.startswith("--"):
                name, equals, value = word.partition("=")
                arguments.options.append(self._parse_option(name, value if equals else None, remaining))
            elif word[1:].isdigit() and "-#" in self._kinds:
                arguments.options.append(("-n", word[1:]))
            else:
                arguments.options += self._parse_short_options(word, remaining)
        return arguments

    def _parse_short_options(self, word: str, remaining: Iterator[str]) -> Iterator[tuple[str, str | None]]:
        for index, letter in enumerate(word[1:], start=2):
            if self._kinds.get(f"-{letter}"):
                yield self._parse_option(f"-{letter}", word[index:] or None, remaining)
                return
            yield self._parse_option(f"-{letter}", None, remaining)

    def _parse_option(self, name: str, value: str | None, remaining: Iterator[str]) -> tuple[str, str | None]:
        kind = self._kinds.get(name)
        if kind is None or (value is not None and not kind):
            raise UnverifiableCommandError
        return name, require_literal(next(remaining, None)) if kind == "=" and value is None else value


def require_literal(word: str | None) -> str:
    """Returns `word` unless it is missing or came from a glob, which could shift the other arguments."""
    if word is None or isinstance(word, GlobMatch):
        raise UnverifiableCommandError
    return word
