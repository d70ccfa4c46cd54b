"""Checks the server and every connected agent, and suggests a fix for each problem.

It exits with 1 if it finds a problem. Warnings don't count.
"""

from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from itertools import chain

from interlock.home import find_home
from interlock_agents.setup.doctor.checks import check_agents
from interlock_cli.checks.server import check_server
from interlock_cli.render.errors import ExitCode
from interlock_cli.render.labels import format_count
from interlock_cli.render.terminal import Style, out

_STYLES: dict[str, Style] = {"ok": "green", "warning": "yellow", "problem": "red"}


def add_arguments(parser: ArgumentParser) -> None:
    """Adds the arguments of `interlock doctor` to `parser`, and sets its handler."""
    parser.set_defaults(run=_run_checks)


def _run_checks(args: Namespace) -> ExitCode:
    home, levels = find_home(), []
    for finding in chain(check_server(home), check_agents(home)):
        levels.append(finding.level)
        if args.json:
            out.write_json(asdict(finding))
        else:
            out.write_line(
                (f"{finding.level:9}", _STYLES[finding.level]), f"{finding.check:14}", finding.detail
            )
            if finding.remedy:
                out.write_line(" " * 23, (finding.remedy, "cyan"))
        out.flush()
    if not args.json:
        out.write_line()
        out.write_line(
            ", ".join(format_count(levels.count(level), level) for level in ("problem", "warning")), "."
        )
    return ExitCode.ERROR if "problem" in levels else ExitCode.SUCCESS
