"""Selects the actions that `undo --agent`, `--session` and `--since` match."""

import time
from datetime import timedelta

from google.protobuf.timestamp_pb2 import Timestamp

from interlock import Client
from interlock.errors import Reason, RequestError, format_truncated_list
from interlock.states import is_final
from interlock.units import to_nanoseconds
from interlock.v1 import action_pb2 as pb
from interlock_cli.render import labels

_STOPPED_STATES = (pb.ACTION_STATE_FAILED, pb.ACTION_STATE_CANCELLED)
# In any other final state, an action has a run only if that run was stale and had no effect.
_RAN_STATES = (pb.ACTION_STATE_EXECUTED, pb.ACTION_STATE_INTERRUPTED, *_STOPPED_STATES)


def select_actions(
    client: Client, workspace: str, agent: str | None, session: str | None, since: timedelta | None
) -> tuple[list[pb.Action], list[str]]:
    """Returns the actions to undo, newest first, and a note for each match that is excluded.

    Raises NOTHING_TO_UNDO if none is selected, and BACKUP_EXPIRED if a selected action has lost its backup.
    """
    start_ns = 0 if since is None else time.time_ns() - to_nanoseconds(since)
    # The filter's `since` compares the proposal time, which may be hours before the run.
    ran_since = Timestamp(seconds=start_ns // 10**9) if start_ns > 0 else None
    actions_with_run = client.actions(
        workspaces=[workspace], requester=agent, session=session, with_run=True, ran_since=ran_since
    )
    matching = [
        action
        for action in actions_with_run
        if action.workspace == workspace  # The filter also matches linked worktrees.
        and (not is_final(action) or action.run.completed_at.ToNanoseconds() >= start_ns)
    ]
    ids = {action.id for action in matching}
    selected, notes = [], []
    for action in matching:
        short_id = labels.shorten_id(action.id)
        if not is_final(action):
            status = "is still running" if action.state == pb.ACTION_STATE_EXECUTING else "has not run yet"
            notes.append(f"{short_id} {status}, so it is left out.")
        elif action.reverses and ids.issuperset(action.reverses):
            continue  # The server tracks which actions are already undone.
        elif action.reverses and action.verdict.self_approved:
            # Otherwise a repeated `undo --since` would redo actions that have since left the time window.
            notes.append(f"{short_id} is a reviewer's undo, so it stays. `interlock undo {short_id}` redoes.")
        elif _has_file_changes(action):
            selected.append(action)
    _require_backups(selected)
    if not selected:
        message = f"No action in {workspace} matches and changed files."
        raise RequestError(Reason.NOTHING_TO_UNDO, message, hint="\n".join([*notes, "See `interlock log`."]))
    return selected, notes


def _has_file_changes(action: pb.Action) -> bool:
    if action.state not in _RAN_STATES or (action.family == "file" and action.state in _STOPPED_STATES):
        return False  # Its paths are planned changes that were not applied.
    if action.undoable and pb.FLAG_OUTSIDE_WORKSPACE in action.flags:
        return True  # An action never lists its outside paths.
    return action.path_count > len(action.paths) or any(
        touched.effect != pb.EFFECT_READ for touched in action.paths
    )


def _require_backups(actions: list[pb.Action]) -> None:
    if expired_ids := [labels.shorten_id(action.id) for action in actions if action.backup_expired]:
        raise RequestError(
            Reason.BACKUP_EXPIRED,
            f"Nothing was undone, because the backup of {format_truncated_list(expired_ids)} has expired.",
            hint="Narrow the selection with --since, or name the actions by id.",
        )
