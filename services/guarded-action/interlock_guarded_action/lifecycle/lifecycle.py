"""The only writer of actions.

A change to one action follows one sequence: load it, compute a `Transition`, commit that with the revision
and policy-version checks, retry after a conflict, notify the waiters, and start the run if one began.
"""

import asyncio
import copy
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from interlock.errors import InterlockError, Reason, RequestError
from interlock.states import OPEN_STATES, is_final
from interlock.v1.action_pb2 import (
    ACTION_STATE_APPROVED,
    ACTION_STATE_EXECUTING,
    ACTION_STATE_PENDING,
    DECISION_DENY,
    Action,
)
from interlock.v1.executor_pb2 import Plan
from interlock.v1.identity_pb2 import Identity
from interlock_common.database import Database, Transaction
from interlock_common.database.restore_marker import clear_restored, is_restored
from interlock_guarded_action import state_machine
from interlock_guarded_action.authorization.authorizer import Authorizer
from interlock_guarded_action.authorization.grants import GrantStore
from interlock_guarded_action.executors.client import ExecutorClient, ResolvedExecutor
from interlock_guarded_action.executors.concealment import reveal_plan
from interlock_guarded_action.lifecycle.replan import TRANSIENT_REASONS, recompute_plan, to_stale_error
from interlock_guarded_action.policy.active import ActivePolicy
from interlock_guarded_action.store.actions import (
    ActionRecord,
    ActionStore,
    RevisionConflictError,
    count_pending,
    find_record,
    has_action,
    list_by_state,
    list_overdue,
)
from interlock_guarded_action.store.idempotency import make_duplicate_error
from interlock_guarded_action.store.policy_state import PolicyStateCache, StalePolicyError


@dataclass(frozen=True)
class Transition:
    """Everything that one commit changes about an action."""

    revisions: Sequence[Action] = ()
    plan: Plan | None = None  # Replaces the stored plan.
    executor: ResolvedExecutor | None = None  # For the run, if `revisions` begin one.
    depends_on_policy: bool = False  # If set, the commit requires the policy version that was evaluated.
    replacement: tuple[ActionRecord, Sequence[Action]] | None = None  # A superseding draft and its revisions.
    cancel_requested_by: str = ""  # Persists a request to cancel the current run.
    in_transaction: Callable[[Transaction], object] | None = None  # Writes other tables in the same commit.


class PolicyRecheck(NamedTuple):
    """The effects of policy changes on an action since its verdict."""

    record: ActionRecord  # A copy, with any new network ban in its verdict.
    flagged_plan: Plan | None  # Set if the policy adds flags, which the executor must receive.
    denial: Transition | None


ComputeTransition = Callable[[ActionRecord], Awaitable[Transition]]


@dataclass(frozen=True)
class ActionLifecycle:
    """Commits every change to an action, and calls `_on_run_begun` after a commit that begins a run."""

    _database: Database
    _actions: ActionStore
    _policy_state: PolicyStateCache
    _policy: ActivePolicy
    _grants: GrantStore
    _authorizer: Authorizer
    _executors: ExecutorClient
    _max_pending: int
    _on_run_begun: Callable[[ActionRecord, ResolvedExecutor | None], None]

    async def create_action(self, draft: ActionRecord, executor: ResolvedExecutor) -> ActionRecord:
        """Evaluates and stores `draft`. Raises ALREADY_EXISTS if its id is taken."""
        return await self._evaluate_and_commit(draft, draft.plan, executor)

    async def apply_transition(
        self, action_id: str, caller: Identity, compute: ComputeTransition
    ) -> ActionRecord:
        """Loads the action and commits the transition that `compute` returns for it, retrying on conflict.

        `compute` may raise RevisionConflictError to have the action reloaded. Returns the stored action, or
        its replacement if it was superseded.
        """
        while True:
            record = await self._actions.get_action(action_id, caller, include_plan=True)
            with suppress(RevisionConflictError):
                return await self._compute_and_commit(record, compute)

    async def commit_revision(
        self, record: ActionRecord, revision: Action, plan: Plan | None = None
    ) -> ActionRecord:
        """Commits a `revision` that is valid only after `record`, and that doesn't depend on the policy.

        Raises RevisionConflictError if `record` is outdated.
        """
        return await self._commit_transition(record, Transition([revision], plan))

    async def replan_action(
        self, record: ActionRecord, *, reevaluate: bool = False, thaw: bool = False
    ) -> tuple[ActionRecord, ResolvedExecutor]:
        """Plans the open `record` again, and commits its new digest, its next run or its failure.

        The policy is evaluated if the plan changed, or with `reevaluate` or `thaw`. A PENDING action runs
        only with `thaw`. Raises RevisionConflictError if `record` is outdated.
        """
        action = record.action
        is_pending = action.state == ACTION_STATE_PENDING
        executor = await self._executors.resolve_executor(record.job)
        if state_machine.is_overdue(action):
            return await self.commit_revision(record, state_machine.expire_action(action)), executor
        can_never_run = not action.executor_version or (
            executor.version and not executor.can_run(action.executor_version)
        )
        job, plan = record.job, record.plan
        try:
            await self._executors.refresh_policy(action.workspace)
            if not (is_pending and can_never_run):
                job, plan = await recompute_plan(self._executors, record, executor)
        except InterlockError as error:
            if is_pending and error.has_reason(*TRANSIENT_REASONS):
                return record, executor
            if error.has_reason(Reason.UNAVAILABLE):
                raise
            failed = state_machine.fail_action(action, to_stale_error(error))
            return await self.commit_revision(record, failed), executor

        record = replace(record, job=job)
        if reevaluate or thaw or plan.digest != record.plan.digest:
            return await self._evaluate_and_commit(record, plan, executor, thaw), executor
        if is_pending:
            return record, executor
        # The files match the approved plan again.
        approved = state_machine.advance_state(action, ACTION_STATE_APPROVED)
        transition = Transition(state_machine.dispatch_approved(approved, executor), executor=executor)
        return await self._commit_transition(record, transition), executor

    async def recheck_policy(self, record: ActionRecord, executor: ResolvedExecutor) -> PolicyRecheck:
        """Applies the current policy to a waiting action, since no approval overrides a newer deny rule."""
        await self._executors.refresh_policy(record.action.workspace)
        plan = reveal_plan(record.plan)
        result = self._policy.evaluate_action(record.job, plan.facts)
        record = replace(record, action=copy.deepcopy(record.action))
        record.action.verdict.offline |= result.offline
        denial = self._evaluate_policy(record, plan, executor) if result.decision == DECISION_DENY else None
        flagged_plan = self._authorizer.flag_plan(record.action.workspace, record.plan)
        return PolicyRecheck(record, None if flagged_plan is record.plan else flagged_plan, denial)

    async def expire_overdue(self) -> None:
        """Expires each waiting action whose `expires_at` has passed."""
        states, now_ns = state_machine.WAITING_STATES, time.time_ns()
        for record in await self._database.read(lambda tx: list_overdue(tx, states, now_ns)):
            with suppress(RevisionConflictError):
                await self.commit_revision(record, state_machine.expire_action(record.action))

    async def expire_backups(self, action_ids: Sequence[str]) -> list[str]:
        """Deletes the plans and output of `action_ids` in one commit, and marks their backups as expired.

        Returns the ids that it skipped, because the action or an undo of it is still open.
        """

        def write_expiries(tx: Transaction) -> list[str]:
            open_records = list_by_state(tx, list(OPEN_STATES))
            reversed_ids = {action_id for record in open_records for action_id in record.action.reverses}
            needed_ids = []
            for record in filter(None, (find_record(tx, action_id) for action_id in action_ids)):
                if record.action.id in reversed_ids or not is_final(record.action):
                    needed_ids.append(record.action.id)
                elif not record.action.backup_expired:
                    self._actions.update_action(tx, record, [state_machine.expire_backup(record.action)])
                    self._actions.delete_plan_and_output(tx, record)
            return needed_ids

        return await self._database.write(write_expiries)

    async def end_restored_actions(self) -> None:
        """After a restore, ends the actions that were open in the backup, since they may already have run."""

        # One transaction, or a replica that starts later could end actions from after the restore.
        def write_final_revisions(tx: Transaction) -> None:
            if is_restored(tx):
                for record in list_by_state(tx, list(OPEN_STATES)):
                    self._actions.update_action(
                        tx, record, [state_machine.end_restored_action(record.action)]
                    )
                clear_restored(tx)

        await self._database.write(write_final_revisions)

    def _evaluate_policy(
        self, record: ActionRecord, plan: Plan, executor: ResolvedExecutor, thaw: bool = False
    ) -> Transition:
        revisions, plan = self._authorizer.evaluate_policy(
            record.action, record.job, plan, executor, thaw=thaw
        )
        return Transition(revisions, plan, executor, depends_on_policy=True)

    async def _evaluate_and_commit(
        self, record: ActionRecord, plan: Plan, executor: ResolvedExecutor, thaw: bool = False
    ) -> ActionRecord:
        async def compute_verdict(record: ActionRecord) -> Transition:
            return self._evaluate_policy(record, plan, executor, thaw)

        return await self._compute_and_commit(record, compute_verdict)

    async def _compute_and_commit(self, record: ActionRecord, compute: ComputeTransition) -> ActionRecord:
        while True:
            check_policy_version = (
                self._policy_state.make_version_check()
            )  # Before `compute` reads the state.
            transition = await compute(record)
            try:
                return await self._commit_transition(
                    record, transition, check_policy_version if transition.depends_on_policy else None
                )
            except StalePolicyError:
                await self._policy_state.refresh_parts()

    async def _commit_transition(
        self,
        record: ActionRecord,
        transition: Transition,
        check_policy_version: Callable[[Transaction], None] | None = None,
    ) -> ActionRecord:
        def check_and_write(tx: Transaction) -> ActionRecord:
            if check_policy_version:
                check_policy_version(tx)
            return self._write_transition(tx, record, transition)

        async def commit_and_notify() -> ActionRecord:
            stored = await self._database.write(check_and_write)
            if record.position and transition.revisions:  # A new action has no waiters.
                self._actions.notify_waiters(record.action.id)
            # An action that was already EXECUTING has a supervisor, which also runs its later attempts.
            if stored.action.state == ACTION_STATE_EXECUTING != record.action.state:
                self._on_run_begun(stored, transition.executor)
            return stored

        # Cancelling the caller doesn't stop the commit, so it must not skip the notification or the run.
        return await asyncio.shield(commit_and_notify())

    def _write_transition(
        self, tx: Transaction, record: ActionRecord, transition: Transition
    ) -> ActionRecord:
        stored = record
        if not record.position:
            self._check_admission(tx, transition.revisions[-1])
            draft = replace(record, plan=transition.plan or record.plan)
            stored = self._actions.insert_action(tx, draft, transition.revisions)
        elif transition.revisions:
            stored = self._actions.update_action(tx, record, transition.revisions, transition.plan)
        self._grants.consume_uses(tx, set(stored.action.verdict.grants) - set(record.action.verdict.grants))
        if transition.cancel_requested_by:
            self._actions.store_cancel_request(tx, record, transition.cancel_requested_by)
        if transition.in_transaction:
            transition.in_transaction(tx)
        return self._actions.insert_action(tx, *transition.replacement) if transition.replacement else stored

    def _check_admission(self, tx: Transaction, action: Action) -> None:
        if has_action(tx, action.id):
            raise make_duplicate_error()
        if action.state == ACTION_STATE_PENDING and count_pending(tx, action.requester) >= self._max_pending:
            message = f"You are at the limit pending ({self._max_pending:,}). Wait for a reviewer."
            raise RequestError(Reason.LIMIT_EXCEEDED, message, limit="pending")
