"""A lexical view of a shell line. The server's parser takes too long to import for a hook."""

import os
import re

_HEREDOC = r"""(?ms)(?<!<)<<-?[ \t]*\\?(['"]?)([A-Za-z_][\w-]*)\1([^\n]*)\n(.*?)^\t*\2$"""
_QUOTED = r"""'[^']*+'|"(?:[^"\\]|\\.)*+"|\\."""
_TOKEN = (
    r"(?s)#[^\n]*|(?P<separator>&&|\|[|&]?|[;\n()`]|&(?!>))|(?P<redirect>&?[<>]+[&|]?)"
    rf"""|(?P<word>(?:{_QUOTED}|\$\(\([^()]*\)\)|[^\s'"\\;&|<>()`])++)"""
)
_SHELLS = {"bash", "dash", "eval", "ksh", "sh", "zsh"}
_MAX_NESTING = 4


class SimpleCommand:
    """Unquoted `words`, the files in its `redirections`, and the operator that is its `terminator`."""

    def __init__(self) -> None:
        self.words: list[str] = []
        self.redirections: list[str] = []
        self.terminator = ""

    @property
    def program(self) -> str:
        """The base name of the first word."""
        return os.path.basename(self.words[0]) if self.words else ""


def split_commands(line: str, depth: int = 0) -> list[SimpleCommand]:
    """Returns the commands in `line`, followed by those in the scripts that it passes to a shell."""
    scripts = [heredoc[4] for heredoc in re.finditer(_HEREDOC, line)]
    commands, is_redirection = [SimpleCommand()], False
    for token in re.finditer(_TOKEN, re.sub(_HEREDOC, r"\3", line).replace("\\\n", "")):
        if token["separator"]:
            commands[-1].terminator = token["separator"]
            commands.append(SimpleCommand())
        elif token["word"]:
            word = re.sub(f"(?s){_QUOTED}", _strip_quotes, token["word"])
            (commands[-1].redirections if is_redirection else commands[-1].words).append(word)
        is_redirection = bool(token["redirect"])
    shells = [command for command in commands if _SHELLS.intersection(map(os.path.basename, command.words))]
    if shells and depth < _MAX_NESTING:
        scripts += [word for shell in shells for word in shell.words if re.search(r"[\s&]", word)]
        commands += [command for script in scripts for command in split_commands(script, depth + 1)]
    return commands


def starts_background_job(line: str) -> bool:
    """Returns whether `line` starts a process that it does not wait for."""
    has_job = False
    for command in split_commands(line):
        if command.program in ("coproc", "disown", "setsid"):
            return True
        has_job = command.terminator == "&" or (has_job and command.words != ["wait"])
    return has_job


def _strip_quotes(quoted: re.Match[str]) -> str:
    return quoted[0][1:] if quoted[0].startswith("\\") else quoted[0][1:-1]
