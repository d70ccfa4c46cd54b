"""An action step's command that started and did not finish, and a reviewer's resolution of it.

Such a command has had part of its effect, so a rerun may repeat that part. The paths that it changed are
uncertain and may hold a person's edits, so they are never undone without a request either.
"""

from interlock.errors import Reason, RequestError, format_truncated_list
from interlock.states import state_name
from interlock.v1 import delivery_pb2 as pb
from interlock.v1.action_pb2 import FLAG_IRREVERSIBLE, Action
from interlock.v1.change_set_pb2 import ChangeSet
from interlock.v1.guarded_action_pb2 import ActionFilter
from interlock_common.database import Transaction
from interlock_delivery.clients.actions import ActionClient, ran_to_completion
from interlock_delivery.engine import state_machine
from interlock_delivery.store import transcript
from interlock_delivery.store.model import DeliveryRecord

_DESCRIPTIONS = {
    pb.RESOLUTION_UNDO: "Undid the interrupted command {id}, to run it again.",
    pb.RESOLUTION_RERUN: "Kept the changes of the interrupted command {id}, to run it again.",
    pb.RESOLUTION_SKIP: "Kept the changes of the interrupted command {id}, and skipped the rest of it.",
}


async def find_interrupted_action(actions: ActionClient, record: DeliveryRecord) -> Action | None:
    """Returns the current action step's latest command if it started and did not finish.

    All of the delivery's actions must be final.
    """
    if record.step.kind != "action" or record.progress.attempt.turn_over:
        return None
    in_session = await actions.list_actions(record, ActionFilter(session=record.session))
    # A reviewer's evaluation of the goals is in the same session.
    commands = [action for action in in_session if action.title == f"Step {record.step.id}"]
    if commands and commands[-1].HasField("run") and not ran_to_completion(commands[-1]):
        return commands[-1]
    return None


def describe_interruption(record: DeliveryRecord, action: Action) -> str:
    """Returns guidance that names the paths of the interrupted `action` and the three resolutions."""
    paths = format_truncated_list([touched.path for touched in action.paths])
    changes = (
        f"Changed since it started, by it or by a person: {paths}."
        if paths
        else "No file change is recorded."
    )
    return (
        f"The command of step {record.step.id} is {state_name(action.state)}, and may have had part of its "
        f"effect: see `interlock show {action.id[:8]}`. {changes} Recover the delivery with undo (restore "
        "those paths and run it again), rerun (run it on top of them) or skip, or abandon it."
    )


def check_resolution(
    record: DeliveryRecord, action: Action | None, resolution: pb.Resolution.ValueType
) -> None:
    """Raises DELIVERY_STATE unless `resolution` applies to the interrupted `action`, which may be None."""
    if not action:
        if resolution not in (pb.RESOLUTION_UNSPECIFIED, pb.RESOLUTION_RERUN):
            message = "No step's command was interrupted. Recover the delivery without undo or skip."
            raise RequestError(Reason.DELIVERY_STATE, message)
    elif resolution not in _DESCRIPTIONS:
        raise RequestError(Reason.DELIVERY_STATE, describe_interruption(record, action), action=action.id)


async def check_fully_undoable(actions: ActionClient, record: DeliveryRecord, action: Action) -> None:
    """Raises DELIVERY_STATE if an undo of `action` could leave part of its effect for a rerun to repeat."""
    change_sets = [
        change_set for other, change_set in await actions.list_effects(record) if other.id == action.id
    ]
    if action.undoable and FLAG_IRREVERSIBLE not in action.flags and all(map(_is_covered, change_sets)):
        return
    problem = (
        f"may have had effects that undo can't reverse. Check them, restore the rest with "
        f"`interlock undo {action.id[:8]} .` in the worktree's root, and"
        if change_sets
        else "has no recorded change to undo. Check its effects, and"
    )
    message = f"The command {action.id[:8]} {problem} then recover the delivery with rerun or skip."
    raise RequestError(Reason.DELIVERY_STATE, message, action=action.id)


def _is_covered(change_set: ChangeSet) -> bool:
    """Whether undo restores all of `change_set`. It keeps a file that may be an only copy."""
    scan, moved_in = change_set.scan, any(change.external_origin for change in change_set.changes)
    return not (scan.uncovered_paths or scan.removed_uncovered or scan.irreversible or moved_in)


def mark_interrupted(action: Action, record: DeliveryRecord) -> None:
    """Shows on the stopped delivery `record` that `action` needs a resolution."""
    record.delivery.interrupted_action = action.id


def apply_resolution(
    action: Action,
    resolution: pb.Resolution.ValueType,
    reviewer: str,
    tx: Transaction,
    record: DeliveryRecord,
) -> None:
    """Resumes `record` after the interrupted `action`, and adds the `resolution` to its transcript."""
    transcript.add_entry(tx, record, "answer", _DESCRIPTIONS[resolution].format(id=action.id[:8]), reviewer)
    record.progress.attempt.reruns += 1  # A new idempotency key, or the step would get `action` again.
    record.progress.attempt.turn_over = resolution == pb.RESOLUTION_SKIP
    state_machine.resume_delivery(record)
