"""Unwraps programs that run other commands, such as `env`, `xargs` and `sh -c`."""

import re
from collections.abc import Iterator
from itertools import takewhile

from interlock_common.shell.parser import Command, TooComplexError, parse_line

SHELLS = frozenset({"sh", "bash", "zsh", "dash", "ksh", "fish"})
# Maps each wrapper to its options that take a value.
_WRAPPERS = {
    "builtin": "",
    "bundle exec": "",
    "bunx": "-p --package",
    "busybox": "",
    "command": "",
    "coproc": "",
    "doas": "-u -C",
    "env": "-u -C --unset --chdir",
    "exec": "-a",
    "ionice": "-c -n",
    "nice": "-n --adjustment",
    "nohup": "",
    "npm exec": "-p --package -w --workspace",
    "npx": "-p --package",
    "pipenv run": "",
    "pnpm exec": "",
    "poetry run": "",
    "setsid": "",
    "stdbuf": "-i -o -e",
    "sudo": "-u -g -h -p -C -D -R -T -U --user --group --chdir",
    "time": "-f -o",
    "timeout": "-k -s --kill-after --signal",
    "uv run": "-p --python --with --project --directory --group --extra --package --env-file",
    "uvx": "-p --python --with --from",
    "watch": "-n --interval",
    "xargs": "-a -d -E -I -L -n -P -s --max-args --max-procs --delimiter --arg-file",
}
_PRELUDE = re.compile(r"-.*|\w+=.*|[\d.]+[smhd]?", re.DOTALL)  # An option, an assignment or a duration.
_MAX_WRAPPER_DEPTH = 16
_MAX_COMMANDS = 2000


def find_commands(line: str, deadline: float) -> list[Command]:
    """Returns every command in `line`, with each wrapper followed by the commands that it runs."""
    commands: list[Command] = []
    stack = [(command, 0) for command in reversed(parse_line(line, deadline))]
    while stack:
        command, depth = stack.pop()
        commands.append(command)
        if depth > _MAX_WRAPPER_DEPTH or len(commands) > _MAX_COMMANDS:
            raise TooComplexError
        stack += [(inner, depth + 1) for inner in reversed(list(_iter_inner_commands(command, deadline)))]
    return commands


def get_program_name(word: str) -> str:
    """Returns the lowercase base name of the program path `word`."""
    return word.rpartition("/")[2].lower()


def find_wrapped_command(words: list[str]) -> int:
    """Returns the index in `words` of the wrapped command, or 0 if the program is no wrapper."""
    program = get_program_name(words[0])
    wrapper = program if program in _WRAPPERS else " ".join([program, *words[1:2]])
    if wrapper not in _WRAPPERS or (wrapper == "command" and words[1:2] in (["-v"], ["-V"])):
        return 0
    valued_options, index = _WRAPPERS[wrapper].split(), len(wrapper.split())
    while index < len(words) and _PRELUDE.fullmatch(words[index]):
        index += 2 if words[index] in valued_options else 1
    return min(index, len(words))


def _iter_inner_commands(command: Command, deadline: float) -> Iterator[Command]:
    if not command.words:
        return
    program, *arguments = (word.text for word in command.words)
    program = get_program_name(program)
    for script in _extract_scripts(program, arguments, command.stdin):
        for inner in parse_line(script, deadline):
            inner.plain = inner.plain and command.plain
            yield inner
    if program == "find":
        for index, argument in enumerate(arguments):
            if argument in ("-exec", "-execdir", "-ok", "-okdir"):
                words = takewhile(lambda word: word.text not in (";", "+"), command.words[index + 2 :])
                yield Command(list(words))
    if (start := find_wrapped_command([program, *arguments])) and (wrapped := command.words[start:]):
        # xargs adds arguments of its own.
        inner = Command(wrapped, stdin=command.stdin, plain=command.plain and program != "xargs")
        prelude = command.words[1:start]
        if program not in ("sudo", "doas") and not any(word.text.startswith("-") for word in prelude):
            inner.assignments = [*command.assignments, *(word for word in prelude if "=" in word.text)]
        yield inner


def _extract_scripts(program: str, arguments: list[str], stdin: str) -> list[str]:
    if program == "eval":
        return [" ".join(arguments)]
    if program == "trap":
        return arguments[:1]
    if program not in SHELLS:
        return []
    for index, argument in enumerate(arguments):
        if re.fullmatch("-[a-zA-Z]+", argument) and "c" in argument:
            return [script for script in arguments[index + 1 :] if not script.startswith("-")][:1]
    return [stdin]
