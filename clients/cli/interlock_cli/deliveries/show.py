"""`interlock delivery list`, `status` and `log`."""

from argparse import Namespace
from heapq import merge
from itertools import islice

from interlock import Client
from interlock.errors import InterlockError, Reason
from interlock.v1 import delivery_pb2 as pb
from interlock.v1.action_pb2 import ACTION_STATE_PENDING
from interlock_cli.connection import create_client
from interlock_cli.deliveries import render
from interlock_cli.deliveries.follow import follow_delivery, print_next_step
from interlock_cli.queries import resolve_scope
from interlock_cli.render import labels
from interlock_cli.render.errors import ExitCode
from interlock_cli.render.terminal import Span, err, out

_HEADINGS = ("ID", "WHEN", "STATE", "WORKSPACE", "WORKFLOW", "STEP", "GOALS", "TITLE", "NOTE")


def list_deliveries(args: Namespace) -> ExitCode:
    """Prints at most `args.limit` deliveries of the selected workspaces, newest first."""
    with create_client() as client:
        workspaces = resolve_scope(client, args)
        per_workspace = [
            client.deliveries(name, open=args.open) for name in dict.fromkeys(workspaces or [""])
        ]
        newest_first = merge(*per_workspace, key=lambda delivery: -delivery.created_at.ToNanoseconds())
        deliveries = list(islice(newest_first, args.limit + 1))
    if args.json:
        for delivery in deliveries[: args.limit]:
            out.write_json(delivery)
    else:
        out.write_table(
            [_format_row(delivery, workspaces) for delivery in deliveries[: args.limit]], headings=_HEADINGS
        )
    out.flush()
    if len(deliveries) > args.limit:
        err.write_hint(f"There are more than {args.limit:,}. Raise --limit to see them.")
    elif not (deliveries or args.json):
        err.write_line("No deliveries match. Start one with `interlock delivery create`.")
    return ExitCode.SUCCESS


def show_status(args: Namespace) -> ExitCode:
    """Prints the delivery `args.id` in full, or follows it if `args.follow` is set."""
    with create_client() as client:
        if args.follow:
            return follow_delivery(client, client.delivery(args.id), as_json=args.json)
        detail = _fetch_detail(client, args.id)
        if args.json:
            out.write_json(detail)
            return ExitCode.SUCCESS
        pending = list(client.actions(states=[ACTION_STATE_PENDING], requester=detail.delivery.agent))
    _print_fields(detail, len(pending))
    _print_sections(detail)
    print_next_step(detail.delivery)
    return ExitCode.SUCCESS


def show_log(args: Namespace) -> ExitCode:
    """Prints the transcript entries of `args.id`, or of every delivery, that contain `args.search`."""
    entry = None
    with create_client() as client:
        for entry in client.transcript(args.id or "", args.search or ""):
            if args.json:
                out.write_json(entry)
            else:
                render.print_transcript_entry(entry, with_id=not args.id)
    if not (entry or args.json):
        err.write_line("Nothing matches." if args.search else "The transcript is empty.")
    return ExitCode.SUCCESS


def _format_row(delivery: pb.Delivery, workspaces: list[str]) -> list[Span]:
    return [
        (labels.shorten_id(delivery.id), "bold"),
        (labels.format_age(delivery.created_at), "dim"),
        render.format_state(delivery),
        ("" if workspaces == [delivery.workspace] else delivery.workspace, "cyan"),
        render.format_package(delivery.package),
        render.format_position(delivery),
        render.format_goal_count(delivery),
        labels.format_title(delivery),
        render.format_remarks(delivery),
    ]


def _fetch_detail(client: Client, delivery_id: str) -> pb.GetDeliveryDetailResponse:
    """Returns the delivery's detail, or only its public record if the caller may not read the detail."""
    try:
        return client.delivery_detail(delivery_id)
    except InterlockError as error:
        if not error.has_reason(Reason.PERMISSION_DENIED):
            raise
    return pb.GetDeliveryDetailResponse(delivery=client.delivery(delivery_id))


def _print_fields(detail: pb.GetDeliveryDetailResponse, pending_count: int) -> None:
    delivery = detail.delivery
    name: Span = (delivery.id, "bold")
    out.write_line(
        *labels.join_spans(
            name,
            render.format_state(delivery),
            labels.format_title(delivery),
            render.format_remarks(delivery),
        )
    )
    render.print_guidance(delivery)
    fields: list[tuple[str, Span]] = [
        ("Workflow", f"{render.format_package(delivery.package)}  sha256 {delivery.package.sha256[:12]}"),
        ("Workspace", f"{delivery.workspace}  {detail.manifest.worktree}".rstrip()),
        ("Scope", ", ".join(detail.manifest.scope)),
        *(
            ("Role", f"{binding.role}: {binding.provider} {binding.version}, {binding.model}")
            for binding in delivery.bindings
        ),
        ("Created", f"{labels.format_time(delivery.created_at)} by {delivery.creator}"),
        ("Closed", labels.format_time(delivery.closed_at) if delivery.HasField("closed_at") else ""),
        ("Actions", f"see `interlock log --agent {delivery.agent}`"),
        (
            "Pending",
            (f"{pending_count:,}; decide with `interlock review`", "yellow") if pending_count else "",
        ),
    ]
    out.write_line()
    out.write_fields(fields)


def _print_sections(detail: pb.GetDeliveryDetailResponse) -> None:
    if _begin_section("Task", detail.manifest.task):
        render.print_indented(detail.manifest.task)
    if _begin_section("Steps", steps := detail.delivery.steps):
        rows: list[tuple[Span, ...]] = [
            (
                step.id,
                render.format_step_state(step),
                (step.kind, "dim"),
                step.role,
                render.format_step_remarks(step),
            )
            for step in steps
        ]
        out.write_table(rows, indent="  ")
    if _begin_section("Goals", detail.goals):
        render.print_goals(detail.goals, "  ")
    if _begin_section("Notes", detail.notes):
        for note in detail.notes:
            render.print_transcript_entry(note, "  ")
    if _begin_section("Question", detail.question):
        render.print_indented(detail.question)


def _begin_section(title: str, content: object) -> bool:
    """Prints `title` and returns True if `content` is not empty."""
    if content:
        out.write_line()
        out.write_line((title, "bold"))
    return bool(content)
