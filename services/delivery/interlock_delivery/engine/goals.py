"""Adds, replaces and removes goals, and finds the files that each depends on."""

import os
import time
from collections.abc import Iterator

from interlock.errors import Reason, RequestError
from interlock.v1 import delivery_pb2 as pb
from interlock.v1.identity_pb2 import ROLE_REVIEWER, Identity
from interlock_common.workflows.schema import check_goal
from interlock_delivery.store.model import DeliveryRecord

_MAX_GOALS = 100
_PARSE_TIMEOUT_SECONDS = 2
# The arguments of these programs are the files under test, not part of the test.
_INSPECTION_PROGRAMS = frozenset(
    "[ cat cmp diff egrep fgrep file grep head jq ls rg stat tail test wc".split()  # noqa: SIM905
)


def create_goal_status(goal: pb.Goal, worktree: str, set_by: str = "") -> pb.GoalStatus:
    """Validates `goal` and returns its initial status. `set_by` is empty for a manifest's goal. Blocks."""
    check_goal(goal)
    status = pb.GoalStatus(goal=goal, set_by=set_by, named_files=sorted({*_iter_named_files(goal, worktree)}))
    status.set_at.GetCurrentTime()
    return status


def set_goal(record: DeliveryRecord, name: str, status: pb.GoalStatus | None, caller: Identity) -> None:
    """Adds or replaces the goal `name` in `record`, or removes it if `status` is None."""
    record.require_open()
    existing = next((other for other in record.goals if other.goal.name == name), None)
    if existing and status and existing.goal == status.goal:
        return
    if existing and not (existing.set_by and caller.role == ROLE_REVIEWER):
        restriction = (
            "Only a reviewer may change it"
            if existing.set_by
            else "It is in the manifest, which is immutable"
        )
        reason = Reason.ALREADY_EXISTS if status else Reason.PERMISSION_DENIED
        raise RequestError(reason, f"Goal {name} already exists. {restriction}. Add one under another name.")
    record.goals = [other for other in record.goals if other is not existing] + ([status] if status else [])
    check_goal_count(len(record.goals))


def check_goal_count(goal_count: int) -> None:
    """Raises LIMIT_EXCEEDED if `goal_count` is over the limit for one delivery."""
    if goal_count > _MAX_GOALS:
        raise RequestError(
            Reason.LIMIT_EXCEEDED, f"A delivery can have at most {_MAX_GOALS} goals.", limit="goals"
        )


def _iter_named_files(goal: pb.Goal, worktree: str) -> Iterator[str]:
    """Yields the files in `worktree` that the command of `goal` names, and their symlink targets."""
    # Deferred import, to keep start-up fast.
    from interlock_common.shell.parser import TooComplexError
    from interlock_common.shell.wrappers import find_commands, find_wrapped_command, get_program_name

    try:
        commands = find_commands(goal.verify_command, time.monotonic() + _PARSE_TIMEOUT_SECONDS)
    except TooComplexError:
        message = f"The command of goal {goal.name} is too complex to examine. Put it in a script."
        raise RequestError(Reason.INVALID_REQUEST, message) from None
    directories = {worktree}
    for command in commands:
        words = [word.text for word in command.words]
        if not words or find_wrapped_command(words) or get_program_name(words[0]) in _INSPECTION_PROGRAMS:
            continue
        if words[0] == "cd":
            directories |= {
                os.path.join(directory, words[-1]) for directory in (worktree, max(directories, key=len))
            }
        for word in words:
            name = word.rpartition("=")[2].partition("::")[0]  # As in `--config=FILE` and `FILE::test`.
            for path in (os.path.join(directory, name) for directory in directories):
                if os.path.isfile(path):
                    relative_paths = (
                        os.path.relpath(candidate, worktree) for candidate in (path, os.path.realpath(path))
                    )
                    yield from (candidate for candidate in relative_paths if not candidate.startswith("../"))
