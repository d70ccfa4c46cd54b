"""Lists the executors' kinds and their readiness, with guidance for those that are not ready."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from functools import partial

from interlock.errors import Reason, RequestError
from interlock.units import format_duration
from interlock.v1.registry_pb2 import CAPABILITY_EXECUTOR_READY, Capability, Entry
from interlock_cli.connection import create_client
from interlock_cli.options import parse_nonempty
from interlock_cli.render import labels
from interlock_cli.render.errors import ExitCode
from interlock_cli.render.terminal import Span, err, out


def add_arguments(parser: ArgumentParser) -> None:
    """Adds the arguments of `interlock executors` to `parser`, and sets its handler."""
    parser.add_argument(
        "family", nargs="?", metavar="FAMILY", type=parse_nonempty, help="show this family in full"
    )
    parser.add_argument("--probe", action="store_true", help="probe the executors first")
    parser.set_defaults(run=_list_executors)


def _list_executors(args: Namespace) -> ExitCode:
    with create_client() as client:
        entries = client.entries(args.family or "")
        if args.family and not entries:
            raise RequestError(
                Reason.UNKNOWN_KIND, f"There is no family {args.family}. `interlock executors` lists them."
            )
        if args.probe:
            for family in dict.fromkeys(entry.family for entry in entries):
                client.probe(family)
            entries = client.entries(args.family or "")
    format_name = partial(_format_name, with_machine=labels.has_multiple_machines(entries))
    if args.json:
        for entry in entries:
            out.write_json(entry)
    elif args.family:
        for entry in entries:
            out.write_line((format_name(entry), "bold"), "  ", _format_capability(entry))
            out.write_fields(_iter_fields(entry), indent="  ")
    else:
        out.write_table(
            [[format_name(entry), *_format_row(entry)] for entry in entries],
            headings=("KIND", "CAPABILITY", "VERSION", "LATEST RUN", "NOTES"),
        )
        if any(entry.guidance for entry in entries):
            out.flush()
            err.write_hint("`interlock executors FAMILY` says how to make one ready.")
    return ExitCode.SUCCESS


def _format_name(entry: Entry, with_machine: bool) -> str:
    return f"{entry.family}.{entry.kind.name}{labels.format_machine_suffix(entry) if with_machine else ''}"


def _format_capability(entry: Entry) -> Span:
    ready = entry.capability == CAPABILITY_EXECUTOR_READY
    return labels.format_enum_name(
        Capability.Name(entry.capability), "CAPABILITY_"
    ), "green" if ready else "yellow"


def _format_row(entry: Entry) -> list[Span]:
    latest = labels.format_state(entry.latest_run_state) if entry.latest_run_state else ""
    notes = "; ".join(entry.unmet_requirements or entry.notes)
    return [_format_capability(entry), entry.version, latest, notes]


def _iter_fields(entry: Entry) -> Iterator[tuple[str, str]]:
    timeout = entry.kind.timeout.ToTimedelta()
    yield "Does", entry.kind.description
    yield "Input", entry.kind.input_schema
    yield "Version", entry.version
    yield "Timeout", format_duration(timeout) if timeout else ""
    yield "Cleanup", entry.kind.cleanup
    yield "Rollback", entry.kind.rollback
    yield from (("Note", note) for note in entry.notes)
    yield from (("Needs", requirement) for requirement in entry.unmet_requirements)
    yield "To fix", entry.guidance
