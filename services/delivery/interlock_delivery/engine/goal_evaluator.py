"""Evaluates goals by running their commands."""

import asyncio
from collections.abc import Sequence
from functools import partial

import re2

from interlock.errors import Reason, RequestError, format_truncated_list
from interlock.states import state_name
from interlock.v1 import delivery_pb2 as pb
from interlock.v1.action_pb2 import (
    ACTION_STATE_EXECUTED,
    ACTION_STATE_INTERRUPTED,
    EFFECT_DELETE,
    EFFECT_MODIFY,
    EFFECT_READ,
    Action,
)
from interlock.v1.command_pb2 import Command
from interlock.v1.guarded_action_pb2 import ActionFilter
from interlock_common.concurrency import run_in_thread, stop_task
from interlock_common.rpc.idempotency import hash_message
from interlock_delivery.clients.actions import ActionClient, UnfinishedCommandError, ran_to_completion
from interlock_delivery.engine import state_machine
from interlock_delivery.engine.uncaptured_changes import compute_fingerprint, has_source_file
from interlock_delivery.store.deliveries import DeliveryStore
from interlock_delivery.store.model import Author, DeliveryRecord
from interlock_delivery.store.transcript import redact_entry_text

_MAX_RUN_ATTEMPTS = 3
_MAX_TAIL_CHARACTERS = 3000


def format_output_tail(record: DeliveryRecord, output: str) -> str:
    """Returns the end of `output`.

    Redacts before truncating, since a truncated secret would not be detected.
    """
    redacted = redact_entry_text(
        record, output[-10 * _MAX_TAIL_CHARACTERS :], 40 * _MAX_TAIL_CHARACTERS
    ).rstrip()
    return redacted if len(redacted) <= _MAX_TAIL_CHARACTERS else f"…{redacted[-_MAX_TAIL_CHARACTERS:]}"


def describe_outcome(action: Action) -> str:
    """Returns a predicate such as "exited with 1" or "is DENIED" for `action`."""
    if action.HasField("exit_code") and action.reason in ("", "EXIT_CODE"):
        return f"exited with {action.exit_code}"
    return f"is {state_name(action.state)}" + (f" ({action.reason})" if action.reason else "")


class GoalEvaluator:
    """Runs goals' commands as actions, and stores each result in the delivery's record."""

    def __init__(self, store: DeliveryStore, actions: ActionClient) -> None:
        self._store = store
        self._actions = actions
        self._requested_tasks: dict[asyncio.Task[DeliveryRecord], str] = {}  # Maps to the delivery id.

    async def evaluate_on_request(
        self, record: DeliveryRecord, idempotency_key: str, names: Sequence[str]
    ) -> DeliveryRecord:
        """Evaluates the goals in `names` concurrently with the step.

        Raises CANCELLED if the step ends first.
        """
        task = asyncio.create_task(self.evaluate_goals(record, idempotency_key, names, strict=False))
        self._requested_tasks[task] = record.id
        task.add_done_callback(self._requested_tasks.pop)
        await asyncio.wait([task])
        if task.cancelled():
            raise RequestError(Reason.CANCELLED, "The step ended before the goals were evaluated.")
        return task.result()

    async def cancel_open_work(self, record: DeliveryRecord) -> None:
        """Cancels requested evaluations first, since they propose actions, and then all open actions."""
        await asyncio.gather(
            *(
                stop_task(task)
                for task, delivery_id in self._requested_tasks.items()
                if delivery_id == record.id
            )
        )
        await self._actions.cancel_open_actions(record)

    async def evaluate_goals(
        self, record: DeliveryRecord, idempotency_key: str, names: Sequence[str] = (), *, strict: bool
    ) -> DeliveryRecord:
        """Evaluates the goals in `names`, or all of them. Idempotent per `idempotency_key`.

        If `strict`, raises UnfinishedCommandError for a command that does not run to completion.
        """
        known_names = [status.goal.name for status in record.goals]
        if unknown_names := [name for name in names if name not in known_names]:
            message = (
                f"There is no goal {format_truncated_list(unknown_names)}. The goals are: "
                f"{format_truncated_list(known_names, 20) or 'none'}."
            )
            raise RequestError(Reason.NOT_FOUND, message)
        for status in [status for status in record.goals if not names or status.goal.name in names]:
            action = await self._run_goal_command(record, status, idempotency_key)
            # A known action is replayed after a restart, and the worktree may have changed since it ran.
            if strict and state_machine.is_last_step(record) and action.id not in record.progress.own_actions:
                await self._record_fingerprint(record, action)
            failure = await self._describe_failure(record, status.goal, action)
            record = await self._store.update_record(
                record.id, partial(_store_goal_result, status.goal, action, failure)
            )
            if strict and not ran_to_completion(action):
                raise UnfinishedCommandError(f"goal {status.goal.name}", action)
        return record

    async def find_stale_goals(self, record: DeliveryRecord) -> list[str]:
        """Returns the names of the goals whose last-step result predates a change to the worktree."""
        current = await run_in_thread(compute_fingerprint, record.manifest.worktree)
        fingerprints = record.progress.attempt.fingerprints
        return [status.goal.name for status in record.goals if fingerprints.get(status.action_id) != current]

    async def _record_fingerprint(self, record: DeliveryRecord, action: Action) -> None:
        """Stores none, so the goal is stale, if a source file changed after `action` may have read it."""
        worktree = record.manifest.worktree
        changed = [
            touched.path for touched in action.paths if touched.effect in (EFFECT_MODIFY, EFFECT_DELETE)
        ]
        if changed:  # A path that the goal's previous run changed too is the goal's own output.
            runs = await self._actions.list_actions(record, ActionFilter(with_run=True))
            previous_runs = [run for run in runs if run.title == action.title and run.id != action.id]
            outputs = {
                touched.path
                for run in previous_runs[-1:]
                for touched in run.paths
                if touched.effect != EFFECT_READ
            }
            changed = [path for path in changed if path not in outputs]
        if not await run_in_thread(has_source_file, worktree, changed):
            fingerprint = await run_in_thread(compute_fingerprint, worktree)
            await self._store.update_record(record.id, partial(_store_fingerprint, action, fingerprint))

    async def _run_goal_command(
        self, record: DeliveryRecord, status: pb.GoalStatus, idempotency_key: str
    ) -> Action:
        goal, author = status.goal, _get_goal_author(record, status)
        # The scan reveals a source file that someone else changes while the goal runs.
        command = Command(line=goal.verify_command, drop_bytecode=True, also_scan=True)
        for attempt_index in range(_MAX_RUN_ATTEMPTS):
            attempt_key = f"{idempotency_key} {hash_message(goal).hex()[:16]} {attempt_index}"
            action = await self._actions.run_command(
                record, f"goal {goal.name}", attempt_key, command, author
            )
            if action.state != ACTION_STATE_INTERRUPTED:
                break
        return action

    async def _describe_failure(self, record: DeliveryRecord, goal: pb.Goal, action: Action) -> str:
        if action.state == ACTION_STATE_EXECUTED and not goal.verify_pattern:
            return ""
        output = await self._actions.read_output(record, action)
        if action.state != ACTION_STATE_EXECUTED:
            return f"Its command {describe_outcome(action)}.\n{format_output_tail(record, output)}".strip()
        if re2.search(f"(?m){goal.verify_pattern}", output.replace("\r\n", "\n")):
            return ""
        return (
            f"Its command's output doesn't match its pattern.\n{format_output_tail(record, output)}".strip()
        )


def _get_goal_author(record: DeliveryRecord, status: pb.GoalStatus) -> Author | None:
    """Returns None for a verifier's goal, so that its command can't change files either."""
    if status.set_by != record.agent.name:
        return "person"
    in_this_step = status.set_at.ToNanoseconds() >= record.step.started_at.ToNanoseconds()
    return None if in_this_step and record.progress.attempt.verifying else "agent"


def _store_fingerprint(action: Action, fingerprint: str, record: DeliveryRecord) -> None:
    record.progress.attempt.fingerprints.setdefault(action.id, fingerprint)


def _store_goal_result(goal: pb.Goal, action: Action, failure: str, record: DeliveryRecord) -> None:
    for status in record.goals:
        if status.goal == goal and status.action_id != action.id:
            status.met, status.failure, status.action_id = not failure, failure, action.id
            status.evaluated_at.GetCurrentTime()
