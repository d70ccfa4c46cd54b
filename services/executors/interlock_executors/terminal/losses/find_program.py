"""Lists the paths that an action of `find` applies to, by running find with no action but printing."""

import os
import re
from dataclasses import dataclass
from itertools import takewhile

from interlock_executors.terminal.losses.collector import LossCollector, UnresolvedError
from interlock_executors.terminal.losses.invocation import UNKNOWN, UNKNOWN_NAME, Invocation

EXEC_ACTIONS = ("-exec", "-execdir", "-ok", "-okdir")
PRINT_ACTIONS = ("-print", "-print0")

_NULLARY = re.compile(
    r"[()!,]|-(a|and|o|or|not|true|false|prune|empty|depth|xdev|mount|follow|daystart|noleaf|nouser|nogroup"
    r"|readable|writable|executable)"
)
_UNARY = re.compile(
    r"-(i?(l?name|path|wholename|regex)|regextype|x?type|(max|min)depth|[acm](time|min)|[ac]?newer\w*|size"
    r"|perm|user|group|uid|gid|links|inum|samefile|fstype)"
)


@dataclass(frozen=True)
class FindTerm:
    """A test, operator or action in find's expression, with its arguments."""

    name: str
    arguments: tuple[str, ...] = ()


class FindCommand:
    """The parsed arguments of one `find`."""

    def __init__(self, call: Invocation) -> None:
        self._call = call
        self._options = list(takewhile(re.compile(r"-[HLPE]").fullmatch, call.arguments))
        words = call.arguments[len(self._options) :]
        start_paths = list(takewhile(lambda word: not re.match(r"-|[(!]$", word), words))
        self.start_paths = start_paths or ["."]
        self.terms: list[FindTerm] = []
        remaining = iter(words[len(start_paths) :])
        for name in remaining:
            if name in EXEC_ACTIONS:
                arguments = tuple(takewhile(lambda word: word not in (";", "+"), remaining))
            else:
                arguments = (next(remaining, ""),) if _UNARY.fullmatch(name) or name == "-printf" else ()
            self.terms.append(FindTerm(name, arguments))

    def list_matches(self, action: FindTerm | None, collector: LossCollector) -> list[str]:
        """Returns the paths that reach `action`, which is one of `terms`, or None for the default action."""
        expression, follows_exec = [], False
        for term in self.terms:
            if term is action:
                expression.append("-print0")
            elif term.name in (*EXEC_ACTIONS, *PRINT_ACTIONS, "-delete", "-ls", "-printf", "-quit"):
                follows_exec |= term.name in EXEC_ACTIONS
                if term.name in EXEC_ACTIONS and expression[-1:] in (["!"], ["-not"]):
                    expression.pop()
                expression.append("-true")
            elif term.name in ("-o", "-or") and follows_exec:
                expression.append(",")  # The command may fail, so both sides may be evaluated.
            elif _NULLARY.fullmatch(term.name) or _UNARY.fullmatch(term.name):
                expression += (term.name, *term.arguments)
            else:
                raise UnresolvedError
        if action is None:
            expression = ["(", *(expression or ["-true"]), ")", "-print0"]
        if any(term.name == "-delete" for term in self.terms):
            expression.insert(0, "-depth")  # -delete implies it, which disables -prune.
        words = ["find", *self._options, *self.start_paths, *expression]
        if any(UNKNOWN in word or UNKNOWN_NAME in word for word in (self._call.directory, *words)):
            raise UnresolvedError
        if not os.path.isdir(self._call.directory):  # An earlier command of the line creates it.
            return self.start_paths
        return collector.analyzer.run_query(self._call.directory, *words).split("\0")[:-1]
