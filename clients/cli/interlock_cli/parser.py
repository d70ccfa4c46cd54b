"""The argument parser. It imports only the module of the named command, to keep start-up fast."""

import importlib
import os
from argparse import (
    PARSER,
    REMAINDER,
    SUPPRESS,
    ArgumentParser,
    ArgumentTypeError,
    Namespace,
    RawDescriptionHelpFormatter,
)
from collections.abc import Sequence
from typing import Any, NoReturn

from interlock._client.base import is_directory_reference
from interlock.version import VERSION
from interlock_cli.commands import COMMAND_GROUPS
from interlock_cli.render.errors import ExitCode
from interlock_cli.render.terminal import err

_SUMMARIES = {name: summary for group in COMMAND_GROUPS.values() for name, summary in group.items()}
_REMOVED_COMMANDS = {
    "pause": "To stop agents, run `interlock freeze`, and later `interlock thaw`. "
    "To let them work unguarded, run `interlock bypass 30m`.",
    "resume": "To end an `interlock freeze`, run `interlock thaw`. "
    "To end a bypass, run `interlock bypass --end`.",
}


class _Parser(ArgumentParser):
    """Accepts the common options before or after any command."""

    _intermixing = False

    def __init__(self, **options: Any) -> None:
        super().__init__(formatter_class=RawDescriptionHelpFormatter, allow_abbrev=False, **options)
        common = self.add_argument_group("common options")
        common.add_argument(
            "-C", dest="working_directory", metavar="DIR", default=SUPPRESS, help="work in this directory"
        )
        common.add_argument(
            "-W",
            dest="workspace_override",
            metavar="NAME",
            type=_parse_workspace_name,
            default=SUPPRESS,
            help="work in this workspace, on any machine; paths start at its root",
        )
        common.add_argument("--json", action="store_true", default=SUPPRESS, help="print JSON")

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> tuple[Any, list[str]]:
        """Also accepts options between positional arguments."""
        parsed, remaining = super().parse_known_args(args, namespace)
        # Only a fallback: the intermixed parser drops a leading `--`, and doesn't support subcommands.
        if not remaining or self._intermixing or any(a.nargs in (PARSER, REMAINDER) for a in self._actions):
            return parsed, remaining
        self._intermixing = True  # parse_known_intermixed_args calls this method recursively.
        try:
            return self.parse_known_intermixed_args(args, namespace)
        finally:
            self._intermixing = False

    def error(self, message: str) -> NoReturn:
        err.write_line(("error: ", "red"), message)
        err.write_hint(f"See `{self.prog} --help`.")
        self.exit(ExitCode.USAGE)


def _parse_workspace_name(argument: str) -> str:
    if not argument.strip() or is_directory_reference(argument.strip()):
        raise ArgumentTypeError("give a name from `interlock workspace list`, or use -C for a directory")
    return argument


def parse_arguments(argv: Sequence[str]) -> Namespace:
    """Parses `argv`. Exits after printing help, shell completions or a usage error."""
    completing = "_ARGCOMPLETE" in os.environ
    parser = _build_parser(os.environ.get("COMP_LINE", "").split() if completing else argv)
    if completing:
        import argcomplete

        argcomplete.autocomplete(parser)
    if (command := _find_command_name(argv)) in _REMOVED_COMMANDS:
        parser.error(f"`{command}` is not a command. {_REMOVED_COMMANDS[command]}")
    if argv and argv[0] == "help":
        argv = [*argv[1:], "--help"]
    elif argv and not argv[0].startswith("-") and argv[0] not in _SUMMARIES:
        import difflib

        suggestion = "".join(
            f" Did you mean `{name}`?" for name in difflib.get_close_matches(argv[0], _SUMMARIES, 1)
        )
        parser.error(f"`{argv[0]}` is not a command.{suggestion}")
    args = parser.parse_args(argv, Namespace(working_directory=None, workspace_override="", json=False))
    if "run" not in args:
        parser.print_help()
        parser.exit(ExitCode.USAGE)
    return args


def _find_command_name(argv: Sequence[str]) -> str:
    for previous, word in zip(["", *argv], argv, strict=False):
        if not (word.startswith("-") or word == "help" or previous in ("-C", "-W")):
            return word
    return ""


def _build_parser(argv: Sequence[str]) -> ArgumentParser:
    parser = _Parser(
        prog="interlock",
        usage="interlock [-C DIR] [-W NAME] [--json] COMMAND ...",
        description=_format_overview(),
    )
    parser.add_argument("--version", action="version", version=f"interlock {VERSION}")
    subparsers = parser.add_subparsers(prog="interlock", metavar="COMMAND", help=SUPPRESS)
    named_commands = [name for name in _SUMMARIES if name in argv]
    for name in named_commands or _SUMMARIES:
        subparser = subparsers.add_parser(name)
        if named_commands:
            module = importlib.import_module(f"interlock_cli.commands.{name}")
            subparser.description = module.__doc__
            module.add_arguments(subparser)
    return parser


def _format_overview() -> str:
    lines = ["Agents propose, you or a policy decide, and every change can be undone."]
    for title, group in COMMAND_GROUPS.items():
        lines += ["", f"{title}:", *(f"  {name:12}{summary}" for name, summary in group.items())]
    return "\n".join(lines)
