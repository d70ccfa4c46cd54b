"""Passes each program to the code that knows what it destroys, looking through wrappers."""

import os
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise

from interlock_common.shell.wrappers import SHELLS, find_wrapped_command, get_program_name
from interlock_executors.terminal.analysis.path_access import UnverifiableCommandError
from interlock_executors.terminal.losses.archive_programs import ARCHIVE_HANDLERS
from interlock_executors.terminal.losses.collector import LossCollector, UnresolvedError
from interlock_executors.terminal.losses.destructive_commands import (
    find_destroyed_resources,
    is_listed_program,
)
from interlock_executors.terminal.losses.file_programs import FILE_HANDLERS, Handler
from interlock_executors.terminal.losses.find_program import EXEC_ACTIONS, FindCommand, FindTerm
from interlock_executors.terminal.losses.git_program import record_git
from interlock_executors.terminal.losses.invocation import UNKNOWN, Invocation

_HANDLERS: dict[str, Handler] = {**FILE_HANDLERS, **ARCHIVE_HANDLERS, "git": record_git}
_CHDIR_OPTION = re.compile(r"(?:--chdir|--directory|--workspace)(?:=(.*))?|-[CDw](.*)")
# They run a command that is somewhere among their arguments.
_OPAQUE_WRAPPERS = {"parallel", "fd", "fdfind", "flock", "su", "chroot", "entr"}
_PACKAGE_MANAGERS = {"yarn", "pnpm", "bun"}
_XARGS_OPTIONS = "-a --arg-file -d --delimiter -E -I -L -n -P -s --max-args --max-procs"


class Dispatcher:
    """Routes commands to their handlers.

    `run_script` takes a script, and the invocation whose arguments are its `$0`, `$1` and so on.
    """

    def __init__(self, collector: LossCollector, run_script: Callable[[str, Invocation], None]) -> None:
        self._collector = collector
        self._run_script = run_script

    @staticmethod
    def is_relevant(words: Sequence[str]) -> bool:
        """Whether a command that starts with `words` may be destructive, or run one that is."""
        program = _get_program(words[0])
        return (
            program in {*_HANDLERS, *SHELLS, *_OPAQUE_WRAPPERS, *_PACKAGE_MANAGERS, "find"}
            or bool(find_wrapped_command(list(words)))
            or is_listed_program(program)
        )

    @contextmanager
    def catch_unresolved(self, program: str) -> Iterator[None]:
        """Records `program` as unresolved if the block can't determine its targets."""
        try:
            yield
        except (UnresolvedError, UnverifiableCommandError, OSError):
            self._collector.losses.unresolved_programs.add(program)

    def dispatch_command(self, words: Sequence[str], parent: Invocation) -> None:
        """Records the losses of the command `words`, run in the directory and environment of `parent`."""
        if not words:
            return
        call = replace(parent, program=_get_program(words[0]), arguments=words[1:])
        self._collector.losses.external_resources.update(find_destroyed_resources(call))
        with self.catch_unresolved(call.program):
            if call.program in _HANDLERS:
                _HANDLERS[call.program](call, self._collector)
            if call.program == "find":
                self._dispatch_find(call)
            elif call.program in SHELLS:
                self._dispatch_shell(call)
            elif start := find_wrapped_command(list(words)):
                self._dispatch_wrapped(call, words[1:start], words[start:])
            elif call.program in _PACKAGE_MANAGERS:
                self._dispatch_package_binary(call)
            elif call.program in _OPAQUE_WRAPPERS or (call.program == "git" and "foreach" in words):
                self._dispatch_opaque(call)

    def _dispatch_shell(self, call: Invocation) -> None:
        for index, argument in enumerate(call.arguments):
            if re.fullmatch("-[a-zA-Z]*c[a-zA-Z]*", argument):
                remaining = call.arguments[index + 1 :]
                script, *parameters = remaining[remaining[:1] == ["--"] :] or [""]
                self._run_script(script, replace(call, arguments=parameters))
                return
        self._run_script(call.stdin(), replace(call, arguments=[]))

    def _dispatch_wrapped(self, call: Invocation, prelude: Sequence[str], words: Sequence[str]) -> None:
        for word, following in pairwise([*prelude, ""]):
            if option := _CHDIR_OPTION.fullmatch(word):
                call = replace(call, directory=call.get_path(option[1] or option[2] or following))
            elif assignment := re.fullmatch(r"(\w+)=(.*)", word):
                call = replace(call, variables=call.variables | {assignment[1]: assignment[2]})
        if call.program == "xargs":
            if words and self.is_relevant(words):
                self._dispatch_xargs(call, prelude, words)
        elif words and " " in words[0]:  # As in `watch 'rm x'`, `env -S 'rm x'` and `npx -c 'rm x'`.
            self._run_script(f"{words[0]} {shlex.join(words[1:])}", replace(call, arguments=[]))
        else:
            self.dispatch_command(words, call)

    def _dispatch_package_binary(self, call: Invocation) -> None:
        words = call.arguments[1:] if call.arguments[:1] in (["dlx"], ["exec"], ["x"]) else call.arguments
        if words[:1] in (["rimraf"], ["del-cli"]):  # `rm` and `install` are these programs' own subcommands.
            self.dispatch_command(words, call)

    def _dispatch_opaque(self, call: Invocation) -> None:
        for index, word in enumerate(call.arguments):
            if (words := word.split()) and self.is_relevant(words):
                script = f"{word} {shlex.join([*call.arguments[index + 1 :], UNKNOWN])}"
                self._run_script(script, Invocation(call.program, [], UNKNOWN))
                return

    def _dispatch_xargs(self, call: Invocation, prelude: Sequence[str], words: Sequence[str]) -> None:
        options = replace(call, arguments=prelude).parse_arguments(_XARGS_OPTIONS)
        text = UNKNOWN if options.has_option("-a --arg-file") else call.stdin()
        if any(delimiter not in ("\n", "\\n") for delimiter in options.get_values("-d --delimiter")):
            text = UNKNOWN
        placeholders = [value or "{}" for value in options.get_values("-I -i --replace")]
        if placeholders or options.has_option("-0 --null -d --delimiter"):
            items = [line for line in text.split("\n") if line]
        else:
            items = [UNKNOWN] if re.search(r"""['"\\]""", text) else text.split()
        call = Invocation(call.program, [], call.directory, variables=call.variables)
        if placeholders:
            for item in items:
                self.dispatch_command([word.replace(placeholders[-1], item) for word in words], call)
        elif options.get_values("-n --max-args -L") == ["1"]:
            for item in items:
                self.dispatch_command([*words, item], call)
        else:
            self.dispatch_command([*words, *items], call)

    def _dispatch_find(self, call: Invocation) -> None:
        command = FindCommand(call)
        for term in command.terms:
            if term.name == "-delete":
                for name in command.list_matches(term, self._collector):
                    self._collector.record_removal(call.get_path(name), recursive=False)
            elif term.name in EXEC_ACTIONS and term.arguments and self.is_relevant(term.arguments):
                self._dispatch_find_exec(call, command, term)

    def _dispatch_find_exec(self, call: Invocation, command: FindCommand, term: FindTerm) -> None:
        try:
            names = command.list_matches(term, self._collector)
        except UnresolvedError:
            names = [UNKNOWN]
        for name in names:
            parent = call
            if term.name.endswith("dir"):
                directory, base_name = os.path.split(call.get_path(name))
                parent, name = replace(call, directory=directory), f"./{base_name}"
            self.dispatch_command([word.replace("{}", name) for word in term.arguments], parent)


def _get_program(word: str) -> str:
    """Returns the program's name without its directory, or a version as in `npx prisma@latest`."""
    return get_program_name(word).partition("@")[0]
