"""Prints a shell's completion script.

bash, zsh:  eval "$(interlock completion bash)"
fish:       interlock completion fish | source
"""

from argparse import ArgumentParser, Namespace

from argcomplete.shell_integration import shellcode

from interlock_cli.render.errors import ExitCode
from interlock_cli.render.terminal import out


def add_arguments(parser: ArgumentParser) -> None:
    """Adds the arguments of `interlock completion` to `parser`, and sets its handler."""
    parser.add_argument("shell", choices=("bash", "zsh", "fish"))
    parser.set_defaults(run=_print_script)


def _print_script(args: Namespace) -> ExitCode:
    script = shellcode(["interlock"], shell=args.shell)
    if args.json:
        out.write_json({"script": script})
    else:
        out.write_bytes(script.encode())
    return ExitCode.SUCCESS
