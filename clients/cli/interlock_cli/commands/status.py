"""Shows the server, its policy and workspaces, pending actions, intents and storage use."""

from argparse import ArgumentParser, Namespace
from contextlib import suppress

from interlock import Client, InterlockError
from interlock.home import find_address, find_home, read_bypass_end
from interlock.units import format_duration
from interlock.v1.delivery_pb2 import Delivery
from interlock.v1.file_mutation_pb2 import GetStorageResponse
from interlock.v1.guarded_action_pb2 import Freeze
from interlock.v1.workspace_pb2 import Workspace
from interlock_cli.connection import create_client
from interlock_cli.deliveries import render
from interlock_cli.render import labels
from interlock_cli.render.errors import ExitCode
from interlock_cli.render.terminal import Span, out


def add_arguments(parser: ArgumentParser) -> None:
    """Adds the arguments of `interlock status` to `parser`, and sets its handler."""
    parser.set_defaults(run=_show_status)


def _show_status(args: Namespace) -> ExitCode:
    bypass_end = read_bypass_end(find_home())
    if bypass_end and not args.json:  # Printed first, since a bypass also applies while the server is down.
        out.write_line((labels.describe_bypass(bypass_end), "yellow"))
        out.flush()
    with create_client() as client:
        status, workspaces, diagnostics = client.status(), client.workspaces(), client.diagnostics()
        intents, storage = client.intents(), client.storage()
        deliveries = _list_open_deliveries(client) if any(intent.delivery_id for intent in intents) else []
    address = find_address()
    if args.json:
        out.write_json(
            {
                "address": address,
                "status": status,
                "bypassUntil": bypass_end,
                "workspaces": workspaces,
                "diagnostics": diagnostics,
                "intents": intents,
                "deliveries": deliveries,
                "storage": storage,
            }
        )
        return ExitCode.SUCCESS
    with_machine = labels.has_multiple_machines(workspaces)
    workspace_lines = [
        f"{workspace.name}  {workspace.root}".rstrip()
        + (labels.format_machine_suffix(workspace) if with_machine else "")
        for workspace in workspaces
    ]
    fields: list[tuple[str, Span]] = [
        ("Server", f"Interlock {status.version} on {address}"),
        ("Policy", status.policy),
        *(("Problem", (problem, "red")) for problem in status.policy_problems),
        ("Agents", _format_freeze(status.freeze)),
        *(
            ("Workspace", line)
            for line in workspace_lines or ["none; add one with `interlock workspace add DIR`"]
        ),
        *(
            ("Problem", (_describe_missing_root(workspace), "red"))
            for workspace in workspaces
            if workspace.root_missing
        ),
        ("Executors", f"{diagnostics.ready} kinds ready, {diagnostics.not_ready} not ready"),
        ("Running", f"{status.executing:,}"),
        (
            "Pending",
            (f"{status.pending:,}; decide with `interlock review`", "yellow") if status.pending else "0",
        ),
        ("Intents", f"{len(intents):,}; see `interlock intents --all`" if intents else "0"),
        *(("Delivery", _format_delivery(delivery)) for delivery in deliveries),
        ("Storage", _format_storage_usage(storage)),
        ("", _format_storage_parts(storage)),
    ]
    out.write_fields(fields)
    return ExitCode.SUCCESS


def _describe_missing_root(workspace: Workspace) -> str:
    return " ".join(labels.describe_missing_root(workspace))


def _list_open_deliveries(client: Client) -> list[Delivery]:
    # If the delivery service is unavailable, the intents still show the slots.
    with suppress(InterlockError):
        return list(client.deliveries(open=True))
    return []


def _format_delivery(delivery: Delivery) -> Span:
    (state, style), short_id = render.format_state(delivery), labels.shorten_id(delivery.id)
    location = f"{render.format_position(delivery)} in {delivery.workspace}"
    return (
        f"{short_id} {state} at {location}; see `interlock delivery status {short_id}`",
        "" if style == "cyan" else style,
    )


def _format_freeze(freeze: Freeze) -> Span:
    if not freeze.frozen:
        return "not frozen"
    return (
        f"frozen by {freeze.reviewer} {labels.format_age(freeze.changed_at)}; `interlock thaw` ends that",
        "yellow",
    )


def _format_storage_parts(storage: GetStorageResponse) -> str:
    return (
        f"backups {labels.format_size(storage.backup_bytes)}, "
        f"previews and output {labels.format_size(storage.record_bytes)}, "
        f"baselines {labels.format_size(storage.baseline_stored_bytes)}"
    )


def _format_storage_usage(storage: GetStorageResponse) -> str:
    usage = f"{labels.format_size(storage.used_bytes)} of {labels.format_size(storage.quota_bytes)}"
    oldest = f"; the oldest is from {labels.format_age(storage.oldest)}" if storage.HasField("oldest") else ""
    return f"{usage}, kept for {format_duration(storage.max_age.ToTimedelta())}{oldest}"
