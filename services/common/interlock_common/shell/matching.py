"""Matches a command's words against a pattern such as `git push` or `npm run test:*`."""

import shlex
from collections.abc import Sequence
from fnmatch import fnmatchcase

from interlock_common.shell.wrappers import get_program_name


class CommandPattern:
    """A program name, operands and options, each of which may contain wildcards."""

    def __init__(self, pattern: str) -> None:
        self.words = shlex.split(pattern)
        self._options = [word for word in self.words[1:] if _is_option(word)]
        self._operands = [word for word in self.words[1:] if not _is_option(word)]

    def matches_prefix(self, words: Sequence[str]) -> bool:
        """Whether `words` start with the pattern's words. For rules that allow."""
        return len(words) >= len(self.words) and all(map(_matches_word, words, self.words))

    def matches_loosely(self, words: Sequence[str]) -> bool:
        """Whether `words` are any spelling of the pattern. For rules that restrict.

        The program may be given by path, and options may be in any position or combined.
        """
        if not words or not fnmatchcase(get_program_name(words[0]), get_program_name(self.words[0])):
            return False
        arguments = words[1:]
        return self._has_operands(arguments) and all(
            _has_option(arguments, option) for option in self._options
        )

    def _has_operands(self, arguments: Sequence[str]) -> bool:
        reached, previous = {0}, ""  # The possible counts of pattern operands matched so far.
        for word in arguments:
            if len(self._operands) in reached or not reached:
                break
            if not _is_option(word):
                matched = {count + 1 for count in reached if fnmatchcase(word, self._operands[count])}
                # It may be the option's value.
                reached = matched | reached if _is_option(previous) else matched
            previous = word
        return len(self._operands) in reached


def _matches_word(word: str, pattern: str) -> bool:
    """Whether `word` matches `pattern`. A wildcard never matches a path with a `..` component."""
    return word == pattern or (fnmatchcase(word, pattern) and ".." not in word.split("/"))


def _is_option(word: str) -> bool:
    return word.startswith("-")


def _has_option(arguments: Sequence[str], option: str) -> bool:
    if any(fnmatchcase(word, option) or word.startswith(f"{option}=") for word in arguments):
        return True
    letters = {letter for word in arguments if _is_option(word) and word[1:].isalnum() for letter in word[1:]}
    return option[1:].isalnum() and letters.issuperset(option[1:])
