"""Creates, validates, packs, publishes and lists workflow packages.

interlock workflow init fix-bug
interlock workflow publish fix-bug
"""

import os
import re
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from interlock.errors import Reason, RequestError
from interlock_cli.connection import create_client
from interlock_cli.options import parse_nonempty, parse_text
from interlock_cli.render import labels
from interlock_cli.render.errors import ExitCode
from interlock_cli.render.terminal import Span, err, out

if TYPE_CHECKING:  # The package modules are imported lazily, to keep `list` and completion fast.
    from interlock_common.workflows.archive import Package


def add_arguments(parser: ArgumentParser) -> None:
    """Adds the arguments of `interlock workflow` to `parser`, and sets its handler."""
    parser.set_defaults(run=_list_packages, name="")
    subparsers = parser.add_subparsers(metavar="init|validate|pack|publish|list")
    init = subparsers.add_parser("init", help="create a package in a directory; needs no server")
    init.add_argument(
        "path", nargs="?", metavar="DIR", type=parse_nonempty, default=".", help="default: this directory"
    )
    init.add_argument("--name", type=parse_nonempty, help="default: made from the directory's name")
    init.set_defaults(run=_init_package)
    for name, handler, summary in (
        ("validate", _validate_package, "check a package; needs no server"),
        ("pack", _pack_package, "write a package's archive; needs no server"),
        ("publish", _publish_package, "store a package in the registry"),
    ):
        subparser = subparsers.add_parser(name, help=summary)
        subparser.add_argument(
            "path",
            nargs="?",
            type=parse_nonempty,
            default=".",
            help="a directory or an archive (default: this directory)",
        )
        subparser.set_defaults(run=handler)
    subparsers.choices["pack"].add_argument(
        "-o", "--output", metavar="DIR", type=parse_nonempty, default=".", help="where NAME-VERSION.tar goes"
    )
    list_parser = subparsers.add_parser("list", help="list the stored packages")
    list_parser.add_argument(
        "name", nargs="?", metavar="NAME", type=parse_text, default="", help="only its versions"
    )
    list_parser.set_defaults(run=_list_packages)


def _init_package(args: Namespace) -> ExitCode:
    from interlock_cli.workflow_template import render_template
    from interlock_common.workflows.versions import validate_workflow_name

    directory = Path(args.path)
    try:
        name = validate_workflow_name(
            args.name or re.sub(r"[\W_]+", "-", directory.resolve().name.lower()).strip("-")
        )
    except ValueError as error:
        raise RequestError(Reason.INVALID_REQUEST, f"{error}.", hint="Give one with --name.") from None
    files = {directory / path: content for path, content in render_template(name).items()}
    if existing_file := next(filter(os.path.lexists, files), None):
        raise RequestError(Reason.ALREADY_EXISTS, f"{existing_file} exists already, so nothing was written.")
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
    for file, content in files.items():
        file.write_text(content)
    return _report_package(
        args, _load_package(args.path), "Started ", f" in {directory}. Edit workflow.toml and the prompts."
    )


def _validate_package(args: Namespace) -> ExitCode:
    package = _load_package(args.path)
    steps = labels.format_count(len(package.workflow.steps), "step")
    return _report_package(args, package, "", f" is valid, with {steps}.")


def _pack_package(args: Namespace) -> ExitCode:
    from interlock_common.workflows.versions import format_archive_name

    package = _load_package(args.path)
    file = Path(args.output, format_archive_name(package.workflow.name, package.workflow.version))
    file.parent.mkdir(parents=True, exist_ok=True)
    # Write atomically: the directory may be a live catalog.
    temp_file = file.with_name(f".{file.name}.{os.getpid()}")
    try:
        temp_file.write_bytes(package.archive)
        temp_file.replace(file)
    finally:
        temp_file.unlink(missing_ok=True)
    return _report_package(
        args, package, "Packed ", f" into {file}, with SHA-256 {package.sha256}", file=str(file)
    )


def _publish_package(args: Namespace) -> ExitCode:
    archive = _load_package(args.path).archive
    with create_client() as client:
        stored = client.publish_workflow(archive)
    if args.json:
        out.write_json(stored)
    else:
        out.write_line(
            "Published ", _format_label(stored.name, stored.version), f" with SHA-256 {stored.sha256}"
        )
    return ExitCode.SUCCESS


def _list_packages(args: Namespace) -> ExitCode:
    with create_client() as client:
        packages = client.workflows(args.name)
    if args.json:
        for package in packages:
            out.write_json(package)
    elif packages:
        rows: list[list[Span]] = [
            [
                _format_label(package.name, package.version),
                (package.sha256[:12], "dim"),
                package.source,
                package.description,
            ]
            for package in packages
        ]
        out.write_table(rows, headings=("WORKFLOW", "SHA-256", "SOURCE", "DESCRIPTION"))
    else:
        err.write_line(
            f"No {args.name or 'workflow'} is stored. Add one with `interlock workflow publish DIR`."
        )
    return ExitCode.SUCCESS


def _load_package(argument: str) -> "Package":
    from interlock_common.workflows.archive import WORKFLOW_FILE, pack, read_bounded, unpack_archive

    path = Path(argument)
    directory = path.parent if path.name == WORKFLOW_FILE else path
    return unpack_archive(pack(directory) if directory.is_dir() else read_bounded(path))


def _format_label(name: str, version: str) -> Span:
    return f"{name}@{version}", "cyan"


def _report_package(
    args: Namespace, package: "Package", prefix: str, suffix: str, **extra_fields: str
) -> ExitCode:
    workflow = package.workflow
    if args.json:
        out.write_json(
            {"name": workflow.name, "version": workflow.version, "sha256": package.sha256} | extra_fields
        )
    else:
        out.write_line(prefix, _format_label(workflow.name, workflow.version), suffix)
    return ExitCode.SUCCESS
