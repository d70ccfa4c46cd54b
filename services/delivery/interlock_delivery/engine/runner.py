"""Runs each delivery in its own task: acquires the workspace's slot, performs the steps and releases the
slot.
"""

import asyncio
from functools import partial
from weakref import WeakValueDictionary

from interlock.errors import InterlockError, Reason, RequestError
from interlock.rpc.server import log, to_public_error
from interlock.v1 import delivery_pb2 as pb
from interlock.v1.action_pb2 import Action
from interlock.v1.file_mutation_pb2 import FreeSlotRequest, TakeSlotRequest
from interlock.v1.file_mutation_pb2_grpc import FileMutationServiceStub
from interlock.v1.identity_pb2 import Identity
from interlock_common.concurrency import stop_task
from interlock_common.database import Transaction
from interlock_common.database.restore_marker import clear_restored, is_restored
from interlock_common.rpc.idempotency import check_same_request, derive_id
from interlock_common.service.context import ServiceContext
from interlock_common.workflows.archive import Package
from interlock_common.workflows.schema import PersonStep, Workflow
from interlock_delivery.clients.actions import ActionClient, UnfinishedCommandError
from interlock_delivery.clients.retry import RetryForeverChannel
from interlock_delivery.engine import interruptions, state_machine
from interlock_delivery.engine.agent_turn import AgentTurnRunner
from interlock_delivery.engine.goal_evaluator import GoalEvaluator
from interlock_delivery.engine.manifest import ManifestBuilder, hash_create_request
from interlock_delivery.engine.state_machine import StepFailure
from interlock_delivery.engine.steps import StepRunner
from interlock_delivery.engine.uncaptured_changes import UncapturedChangeError
from interlock_delivery.providers.manager import ProviderManager
from interlock_delivery.store import transcript
from interlock_delivery.store.deliveries import DeliveryStore
from interlock_delivery.store.idempotency import record_request
from interlock_delivery.store.model import DeliveryRecord, Phase

_RESTART_DELAY_SECONDS = 1


class DeliveryRunner:
    """Owns the deliveries' tasks, and applies reviewers' requests to them."""

    def __init__(self, context: ServiceContext, store: DeliveryStore, providers: ProviderManager) -> None:
        self._store = store
        self._manifest_builder = ManifestBuilder(context, providers)
        self._actions = ActionClient(context, store)
        self._turn_runner = AgentTurnRunner(context, store, self._actions, providers)
        self.evaluator = GoalEvaluator(store, self._actions)
        self._step_runner = StepRunner(
            store, self._actions, self._turn_runner, self.evaluator, context.settings.capture
        )
        self._file_mutation = FileMutationServiceStub(
            RetryForeverChannel(context.get_channel("file-mutation")).stub_channel
        )
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._locks = WeakValueDictionary[str, asyncio.Lock]()
        self._is_shut_down = False

    async def resume_all(self) -> None:
        """Starts a task for every unclosed delivery, without waiting for its manifest to be revalidated."""
        if await self._store.database.read(is_restored):
            await self._stop_restored_deliveries()
        for record in await self._store.select_records("phase <> ?", Phase.CLOSED):
            self._start_task(record.id)

    async def shut_down(self) -> None:
        """Stops all tasks and their agents. The deliveries resume at the next start."""
        self._is_shut_down = True
        await asyncio.gather(*map(stop_task, self._tasks.values()))

    async def create_delivery(self, request: pb.CreateDeliveryRequest, caller: Identity) -> DeliveryRecord:
        """Stores a delivery, acquires its slot and starts it. A retry of `request` returns the same one."""
        delivery_id = derive_id(caller, request.request_id)
        async with self._get_lock(delivery_id):
            package = None
            if existing := await self._store.select_records("id = ?", delivery_id):
                check_same_request(existing[0].request_hash, hash_create_request(request), "request")
                if existing[0].phase != Phase.TAKING_SLOT:
                    return existing[0]
                await self._stop_task(delivery_id)
            else:
                record, package = await self._manifest_builder.build_record(delivery_id, request, caller)
                await self._store.insert_record(record)
            try:
                return await self._acquire_slot(await self._store.get(delivery_id))
            finally:
                self._start_task(delivery_id, package)

    async def recover_delivery(
        self, delivery_id: str, resolution: pb.Resolution.ValueType, caller: Identity
    ) -> DeliveryRecord:
        """Resumes a stopped delivery, applying `resolution` to its interrupted command if it has one."""
        async with self._get_lock(delivery_id):
            (record := await self._store.get(delivery_id)).require_open()
            if record.delivery.state != pb.DELIVERY_STATE_STOPPED:
                return record
            try:
                package = await self._manifest_builder.revalidate_manifest(record)
            except InterlockError as error:
                await self._store.update_record(
                    delivery_id, partial(state_machine.stop_delivery, cause=error)
                )
                raise
            await self._stop_task(delivery_id)
            await self.evaluator.cancel_open_work(record)
            if action := await interruptions.find_interrupted_action(self._actions, record):
                # Not yet marked if it was stopped for another cause, or by release 0.2.0.
                await self._store.update_record(delivery_id, partial(interruptions.mark_interrupted, action))
            interruptions.check_resolution(record, action, resolution)
            if action:
                if resolution == pb.RESOLUTION_UNDO:
                    await interruptions.check_fully_undoable(self._actions, record, action)
                    await self._actions.undo_interrupted(record, action, caller)
                resolve = partial(interruptions.apply_resolution, action, resolution, caller.name)
                record = await self._store.update_in_transaction(delivery_id, resolve)
            else:
                record = await self._store.update_record(delivery_id, state_machine.resume_delivery)
            self._start_task(delivery_id, package)
            return record

    async def finish_step(
        self, delivery_id: str, request: pb.FinishStepRequest, caller: Identity
    ) -> DeliveryRecord:
        """Stores the answer in `request` for the waiting person step, and resumes the delivery."""

        def store_answer(tx: Transaction, record: DeliveryRecord) -> None:
            if not record_request(tx, request, caller):
                return
            record.require_active()
            if record.delivery.state != pb.DELIVERY_STATE_WAITING:
                raise RequestError(Reason.DELIVERY_STATE, "No step of the delivery is waiting for an answer.")
            if request.step not in ("", record.step.id):
                raise RequestError(Reason.DELIVERY_STATE, f"The waiting step is {record.step.id}.")
            transcript.add_entry(tx, record, "answer", request.answer, caller.name)
            state_machine.apply_answer(
                record, not request.send_back, transcript.redact_entry_text(record, request.answer)
            )

        async with self._get_lock(delivery_id):
            was_waiting = (await self._store.get(delivery_id)).delivery.state == pb.DELIVERY_STATE_WAITING
            record = await self._store.update_in_transaction(delivery_id, store_answer)
            if was_waiting and record.delivery.state == pb.DELIVERY_STATE_RUNNING:
                await self._stop_task(delivery_id)
                self._start_task(delivery_id)
            return record

    async def abandon_delivery(
        self, delivery_id: str, undo: bool, caller: Identity
    ) -> pb.AbandonDeliveryResponse:
        """Closes the delivery, first undoing its changes if `undo`. Returns once its slot is released."""
        async with self._get_lock(delivery_id):
            await self._stop_task(delivery_id)
            record = await self._store.get(delivery_id)
            try:
                if undo and record.phase == Phase.OPEN:
                    record = await self._stop_for_undo(record)
                undo_action = await self._actions.undo_all(record, caller) if undo else None
                undone_by = undo_action.id if undo_action else ""
                await self._store.update_record(delivery_id, partial(_mark_abandoned, caller.name, undone_by))
            except InterlockError as error:
                if record.phase == Phase.OPEN:
                    await self._store.update_record(
                        delivery_id, partial(state_machine.stop_delivery, cause=error)
                    )
                raise
            finally:
                self._start_task(delivery_id)
        record = await self._store.wait_until(delivery_id, lambda current: current.phase == Phase.CLOSED)
        return pb.AbandonDeliveryResponse(delivery=record.delivery, undo=undo_action)

    async def _stop_restored_deliveries(self) -> None:
        """Stops open deliveries after a restore, which would otherwise repeat later steps as new actions."""
        cause = RequestError(
            Reason.RESTORED,
            "Interlock was restored from a backup, and later steps may have run since. "
            "Check the worktree, then recover or abandon it.",
        )
        for record in await self._store.select_records("phase = ?", Phase.TAKING_SLOT):
            await self._release_slot(record)
            await self._store.delete_record(record.id)
        for record in await self._store.select_records("phase = ?", Phase.OPEN):
            await self._store.update_record(record.id, partial(state_machine.stop_delivery, cause=cause))
        await self._store.database.write(clear_restored)

    async def _stop_for_undo(self, record: DeliveryRecord) -> DeliveryRecord:
        """Stops `record` before the undo, so that it can't resume after a crash with its changes undone."""
        cause = RequestError(
            Reason.CANCELLED, "The delivery is being abandoned. If it stays stopped, abandon it again."
        )
        record = await self._store.update_record(record.id, partial(state_machine.stop_delivery, cause=cause))
        await self._revoke_and_cancel(record)
        return record

    def _get_lock(self, delivery_id: str) -> asyncio.Lock:
        """Returns the lock that serializes reviewers' calls that start or stop the task of `delivery_id`."""
        return self._locks.setdefault(delivery_id, asyncio.Lock())

    def _start_task(self, delivery_id: str, package: Package | None = None) -> None:
        if not self._is_shut_down:
            self._tasks = {other_id: task for other_id, task in self._tasks.items() if not task.done()}
            self._tasks[delivery_id] = asyncio.create_task(self._run_with_retries(delivery_id, package))

    async def _stop_task(self, delivery_id: str) -> None:
        if delivery_id in self._tasks:
            await stop_task(self._tasks[delivery_id])

    async def _run_with_retries(self, delivery_id: str, package: Package | None) -> None:
        """Retries after errors that could not be recorded in the delivery, such as a full disk."""
        while True:
            try:
                for record in await self._store.select_records("id = ?", delivery_id):
                    await self._advance_delivery(record, package)
                return
            except Exception as error:
                log_fields = {"delivery_id": delivery_id, "reason": to_public_error(error).reason}
                log.warning("A delivery failed to advance and will be retried.", extra=log_fields)
                package = None
                await asyncio.sleep(_RESTART_DELAY_SECONDS)

    async def _advance_delivery(self, record: DeliveryRecord, package: Package | None) -> None:
        record = await self._acquire_slot(record)
        if record.phase == Phase.OPEN and record.delivery.state != pb.DELIVERY_STATE_STOPPED:
            try:
                record = await self._run_steps(record, package)
            except Exception as error:
                await self._revoke_and_cancel(record)
                record = await self._store.get(record.id)
                interrupted = await interruptions.find_interrupted_action(self._actions, record)
                record = await self._store.update_record(
                    record.id, partial(_stop_after_error, to_public_error(error), interrupted)
                )
        if record.phase == Phase.FREEING_SLOT:
            await self._revoke_and_cancel(record)
            await self._turn_runner.remove_state_directory(record)
            await self._release_slot(record)
            await self._store.update_in_transaction(record.id, _finalize_delivery)

    async def _acquire_slot(self, record: DeliveryRecord) -> DeliveryRecord:
        if record.phase != Phase.TAKING_SLOT:
            return record
        request = TakeSlotRequest(
            workspace=record.delivery.workspace, delivery_id=record.id, holder=record.agent.name
        )
        try:
            record.require_intact()
            await self._file_mutation.TakeSlot(request)
        except InterlockError:
            await self._release_slot(record)  # The slot may have been acquired before a crash.
            await self._store.delete_record(record.id)
            raise
        return await self._store.update_record(record.id, _mark_open)

    async def _release_slot(self, record: DeliveryRecord) -> None:
        await self._file_mutation.FreeSlot(FreeSlotRequest(delivery_id=record.id))

    async def _run_steps(self, record: DeliveryRecord, package: Package | None) -> DeliveryRecord:
        if record.progress.attempt.surveyed and not record.progress.attempt.turn_over:
            await self._actions.revoke_tokens(record)  # The agent's process may have survived a crash.
        package = package or await self._manifest_builder.revalidate_manifest(record)
        while record.phase == Phase.OPEN:
            step = state_machine.get_current_step(record, package.workflow)
            if isinstance(step, PersonStep) and record.progress.attempt.passes is None:
                return await self._store.update_record(
                    record.id, partial(state_machine.wait_for_answer, package.workflow, step)
                )
            failure = await self._step_runner.perform_step(record, step, package)
            record = await self._store.update_in_transaction(
                record.id, partial(_complete_step, package.workflow, failure)
            )
        return record

    async def _revoke_and_cancel(self, record: DeliveryRecord) -> None:
        await self._actions.revoke_tokens(record)
        await self.evaluator.cancel_open_work(record)


def _mark_open(record: DeliveryRecord) -> None:
    record.phase = Phase.OPEN
    state_machine.begin_step(record, 0)


def _complete_step(
    workflow: Workflow, failure: StepFailure | None, tx: Transaction, record: DeliveryRecord
) -> None:
    record.require_intact()
    if failure:
        transcript.add_entry(tx, record, "failure", str(failure))
    state_machine.complete_step(record, workflow, failure)


def _stop_after_error(cause: InterlockError, interrupted: Action | None, record: DeliveryRecord) -> None:
    """Stops `record`, and resets the attempt so that recovering it accepts `cause` instead of hitting it
    again.
    """
    if isinstance(cause, UnfinishedCommandError):
        record.progress.attempt.reruns += 1
        if interrupted:
            cause = InterlockError(cause.reason, interruptions.describe_interruption(record, interrupted))
    if interrupted:
        interruptions.mark_interrupted(interrupted, record)
    if isinstance(cause, UncapturedChangeError):
        record.progress.attempt.surveyed = False
    state_machine.stop_delivery(record, cause)


def _mark_abandoned(reviewer: str, undone_by: str, record: DeliveryRecord) -> None:
    record.delivery.undone_by = undone_by or record.delivery.undone_by
    if record.phase == Phase.OPEN:
        state_machine.begin_closing(record, pb.DELIVERY_STATE_ABANDONED, guidance=f"{reviewer} abandoned it.")
    elif undone_by and record.delivery.state == pb.DELIVERY_STATE_FAILED:
        record.delivery.guidance = f"It failed, and {reviewer} undid its changes."


def _finalize_delivery(tx: Transaction, record: DeliveryRecord) -> None:
    state_machine.finish_closing(record)
    transcript.archive_entries(tx, record.id)
