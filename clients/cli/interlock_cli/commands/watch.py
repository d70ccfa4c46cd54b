"""Prints events as they happen: each once and in order, across server restarts."""

from argparse import ArgumentParser, Namespace

from interlock.v1.action_pb2 import ACTION_STATE_EXECUTING
from interlock.v1.intent_pb2 import IntentStep
from interlock.v1.observation_pb2 import Event
from interlock.v1.registry_pb2 import Capability
from interlock_cli.connection import create_client
from interlock_cli.deliveries import render
from interlock_cli.options import parse_nonempty
from interlock_cli.queries import add_scope_options, resolve_scope
from interlock_cli.render import labels
from interlock_cli.render.errors import ExitCode
from interlock_cli.render.intents import format_claim, format_holder
from interlock_cli.render.terminal import Span, err, out

_EVENT_TYPES = [field.name for field in Event.DESCRIPTOR.oneofs_by_name["type"].fields]


def add_arguments(parser: ArgumentParser) -> None:
    """Adds the arguments of `interlock watch` to `parser`, and sets its handler."""
    start = parser.add_mutually_exclusive_group()
    start.add_argument(
        "--after", metavar="CURSOR", type=parse_nonempty, help="resume after an event's cursor, from --json"
    )
    start.add_argument("--from-start", action="store_true", help="start at the oldest retained event")
    start.add_argument("--snapshot", action="store_true", help="start with every action that is still open")
    add_scope_options(parser)
    parser.add_argument(
        "--type", metavar="TYPE", choices=_EVENT_TYPES, action="append", help="%(choices)s; repeatable"
    )
    parser.add_argument("--action", metavar="ID", type=parse_nonempty, help="only this action")
    parser.add_argument(
        "--agent", metavar="NAME", type=parse_nonempty, help="only events whose requester or actor is NAME"
    )
    parser.set_defaults(run=_watch_events)


def _watch_events(args: Namespace) -> ExitCode:
    with create_client() as client:
        workspaces = [] if args.action else resolve_scope(client, args)
        events = client.watch(
            args.after,
            from_now=not (args.after or args.from_start or args.snapshot),
            snapshot=args.snapshot,
            workspaces=workspaces,
            types=args.type,
            action_id=args.action and client.get(args.action).id,
            actor=args.agent,
        )
        if out.is_terminal and not args.json:
            err.write_line((f"Watching {', '.join(workspaces) or 'every workspace'}. Ctrl-C stops.", "dim"))
        last_delivery_event = None
        for event in events:
            if args.json:
                out.write_json(event)
            elif not _is_duplicate_line(event, last_delivery_event):
                workspace_label: Span = ("" if workspaces == [event.workspace] else event.workspace, "cyan")
                out.write_line(
                    *labels.join_spans(
                        (labels.format_time(event.time), "dim"), workspace_label, *_format_event(event)
                    )
                )
            last_delivery_event = event if event.HasField("delivery") else last_delivery_event
            out.flush()
    return ExitCode.SUCCESS


def _is_duplicate_line(event: Event, previous: Event | None) -> bool:
    """Returns whether the delivery event `event` would print the same line as `previous`."""
    return (
        previous is not None
        and event.HasField("delivery")
        and _format_event(event) == _format_event(previous)
    )


def _format_event(event: Event) -> list[Span]:
    match event.WhichOneof("type"):
        case "action":
            action, decider = event.action, labels.format_decider(event.action)
            state, style = labels.format_state(action.state)
            return [
                (labels.shorten_id(action.id), "bold"),
                (state.ljust(len("executing")), style),
                labels.format_requester(action),
                labels.format_subject(action),
                labels.format_flags(action),
                (
                    f"decided by {decider}" if decider and action.state != ACTION_STATE_EXECUTING else "",
                    "dim",
                ),
                labels.format_remarks(action),
            ]
        case "refusal":
            error = event.refusal
            return [
                ("refused", "red"),
                event.actor,
                f"{error.family}.{error.kind}".strip("."),
                error.reason,
            ]
        case "intent":
            intent = event.intent.intent
            step = labels.format_enum_name(IntentStep.Name(event.intent.step), "INTENT_STEP_")
            return [
                (labels.shorten_id(intent.id), "bold"),
                (step.ljust(len("executing")), "cyan"),
                format_holder(intent),
                format_claim(intent),
                ("" if event.actor == intent.holder else f"by {event.actor}", "dim"),
            ]
        case "delivery":
            return render.format_summary(event.delivery)
        case "workflow":
            package = event.workflow
            origin = f"fetched from {package.source}" if package.source else "published"
            origin += event.actor and f" by {event.actor}"
            return [
                f"workflow {render.format_package(package)} {origin}",
                (f"sha256 {package.sha256[:12]}", "dim"),
            ]
        case "freeze":
            change = "frozen" if event.freeze.frozen else "thawed"
            return [(f"agents {change} by {event.freeze.reviewer}", "yellow")]
        case "pause":
            is_set = event.pause.HasField("until")
            change = f"bypassed until {labels.format_time(event.pause.until)}" if is_set else "re-enabled"
            return [(f"hooks {change} by {event.actor}", "yellow")]
        case "policy":
            broken = event.policy.broken
            change = "is not applied; see `interlock status`" if broken else "was loaded"
            return [(f"{event.policy.name} {change}", "red" if broken else "")]
        case "grant":
            grant, change = event.grant, "revoked" if event.grant.revoked else "made"
            return [f"grant {labels.shorten_id(grant.id)} for {grant.agent} {change} by {event.actor}"]
        case "entry":
            entry = event.entry
            return [
                f"{entry.family}.{entry.kind.name}{labels.format_machine_suffix(entry)}",
                labels.format_enum_name(Capability.Name(entry.capability), "CAPABILITY_"),
            ]
        case "workspace_update":
            return [f"workspace {'removed' if event.workspace_update.removed else 'added'} by {event.actor}"]
        case "blocked_write":
            blocked = event.blocked_write
            subject = blocked.path or "a path outside the workspace"
            if blocked.path_count > 1:
                subject += f" and {blocked.path_count - 1:,} more"
            return [(f"{event.actor} was blocked from writing {subject} by the rule {blocked.rule}", "red")]
        case "revocation":
            return [f"tokens of {event.revocation.name} revoked by {event.actor}"]
        case other:
            return [other or "an event that this version doesn't know", event.actor]
