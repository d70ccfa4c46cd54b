"""Formats an action's fields, times and sizes, the same way in every command."""

import time
from collections.abc import Iterable
from datetime import datetime
from typing import Protocol

from google.protobuf.timestamp_pb2 import Timestamp

from interlock.states import state_name
from interlock.v1 import action_pb2 as pb
from interlock.v1.delivery_pb2 import Delivery
from interlock.v1.workspace_pb2 import Workspace
from interlock_cli.render.terminal import Span, Style

_STATE_STYLES: dict[int, Style] = {
    pb.ACTION_STATE_PENDING: "yellow",
    pb.ACTION_STATE_APPROVED: "cyan",
    pb.ACTION_STATE_EXECUTING: "cyan",
    pb.ACTION_STATE_EXECUTED: "green",
    pb.ACTION_STATE_EXPIRED: "dim",
    pb.ACTION_STATE_CANCELLED: "dim",
    pb.ACTION_STATE_SUPERSEDED: "dim",
}


def format_enum_name(name: str, prefix: str = "") -> str:
    """Returns the enum value `name` without `prefix`, in command-line form: FLAG_HARD_LINK is hard-link."""
    return name.removeprefix(prefix).lower().replace("_", "-")


def format_count(number: int, noun: str) -> str:
    """Returns `number` with `noun`, pluralized unless `number` is 1."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def shorten_id(full_id: str) -> str:
    """Returns the prefix of `full_id` that lists and messages show."""
    return full_id[:8]


def format_state(value: pb.ActionState.ValueType) -> tuple[str, Style]:
    """Returns the label and style for the action state `value`."""
    return format_enum_name(state_name(value)), _STATE_STYLES.get(value, "red")


def format_subject(action: pb.Action) -> str:
    """Returns the kind and paths of `action`, such as "edit src/app.py"."""
    kind = action.kind if action.family == "file" else f"{action.family}.{action.kind}"
    if action.reverses:
        kind += f" of {shorten_id(action.reverses[0])}" + ("…" if len(action.reverses) > 1 else "")
    paths = list(action.paths)
    if action.kind in ("move", "rename") and action.path_count == 2:
        paths.sort(key=lambda touched: touched.effect != pb.EFFECT_DELETE)
        return f"{kind} {paths[0].path} -> {paths[1].path}"
    if not paths:
        return kind
    return f"{kind}{':' if action.reverses else ''} {_format_paths(action)}"


def _format_paths(action: pb.Action) -> str:
    """Returns the paths of `action`, abbreviated as in "a.py, 2 more and git's state"."""
    files = [touched.path for touched in action.paths if not touched.path.startswith(".git/")]
    other_count = len(files[1:]) + action.path_count - len(action.paths)
    count_part = [f"{other_count:,} more"] if other_count else []
    git_part = ["git's state"] if len(files) < len(action.paths) else []
    *leading, last = [files[0], *count_part, *git_part] if files else [*git_part, *count_part]
    return f"{', '.join(leading)} and {last}" if leading else last


def format_flags(action: pb.Action) -> tuple[str, Style]:
    """Returns the flags of `action`, each in brackets."""
    return " ".join(f"[{format_enum_name(pb.Flag.Name(flag), 'FLAG_')}]" for flag in action.flags), "red"


def format_title(record: pb.Action | Delivery) -> Span:
    """Returns the quoted title of `record`, or an empty span if it has none."""
    return f'"{record.title}"' if record.title else "", "dim"


def format_requester(action: pb.Action) -> str:
    """Returns the requester of `action`, with its session if it has one."""
    return format_agent_session(action.requester, action.session)


def format_agent_session(name: str, session: str) -> str:
    """Returns `NAME/SESSION`, or only `name` if `session` is empty."""
    return f"{name}/{session}" if session else name


def format_remarks(action: pb.Action) -> Span:
    """Returns the supersession links of `action`, and whether its backup has expired."""
    remarks = (
        action.superseded_by and f"superseded by {shorten_id(action.superseded_by)}",
        action.supersedes and f"supersedes {shorten_id(action.supersedes)}",
        "backup expired" if action.backup_expired else "",
    )
    return ", ".join(filter(None, remarks)), "yellow"


def format_size(byte_count: int) -> str:
    """Returns `byte_count` in binary units, such as "1.5 MiB"."""
    power = min(max(byte_count.bit_length() - 1, 0) // 10, 4)
    return f"{round(byte_count / 1024**power, 1):g} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def format_decider(action: pb.Action) -> str:
    """Returns the reviewer or the rule that decided `action`, or "" if it is undecided."""
    if action.verdict.reviewer:
        return action.verdict.reviewer
    decided = action.verdict.decision in (pb.DECISION_ALLOW, pb.DECISION_DENY)
    return f"rule {action.verdict.rule}" if decided else ""


def format_age(timestamp: Timestamp) -> str:
    """Returns the time since `timestamp`, such as "5m ago"."""
    seconds = max(0, int(time.time()) - timestamp.seconds)
    for unit, unit_seconds in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= unit_seconds:
            return f"{seconds // unit_seconds}{unit} ago"
    return f"{seconds}s ago"


def format_time(timestamp: Timestamp) -> str:
    """Returns `timestamp` as a local date and time."""
    return f"{datetime.fromtimestamp(timestamp.seconds):%Y-%m-%d %H:%M:%S}"


def describe_bypass(until: Timestamp) -> str:
    """Returns the notice for a bypass that ends at `until`."""
    return f"Hooks are bypassed until {format_time(until)}. `interlock bypass --end` ends that."


def describe_missing_root(workspace: Workspace) -> tuple[str, str]:
    """Returns the problem and the remedy for a `workspace` whose root was moved or deleted."""
    return (
        f"The root of workspace {workspace.name} is missing: {workspace.root}.",
        f"Move it back, or run `interlock workspace remove {workspace.name}` and, if it was moved, "
        "`interlock workspace add NEW_DIR`.",
    )


def join_spans(*spans: Span) -> list[Span]:
    """Returns the non-empty `spans`, separated by two spaces."""
    nonempty = [span for span in spans if (span if isinstance(span, str) else span[0])]
    return [part for span in nonempty for part in ("  ", span)][1:]


class _HasMachine(Protocol):
    """A message that names a team's machine."""

    machine: str


def has_multiple_machines(items: Iterable[_HasMachine]) -> bool:
    """Returns whether `items` name more than one machine."""
    return len({item.machine for item in items if item.machine}) > 1


def format_machine_suffix(item: _HasMachine) -> str:
    """Returns " on MACHINE" for `item`, or "" outside a team."""
    return item.machine and f" on {item.machine}"
