"""The RPC handlers of DeliveryService."""

from dataclasses import dataclass
from functools import partial

from interlock.errors import Reason, RequestError
from interlock.v1 import delivery_pb2 as pb
from interlock.v1.identity_pb2 import ROLE_REVIEWER, Identity
from interlock_common.concurrency import run_in_thread
from interlock_common.database import Transaction
from interlock_common.rpc.idempotency import derive_id
from interlock_delivery.engine import goals
from interlock_delivery.engine.runner import DeliveryRunner
from interlock_delivery.providers.manager import ProviderManager
from interlock_delivery.store import queries, transcript
from interlock_delivery.store.deliveries import DeliveryStore
from interlock_delivery.store.idempotency import record_request
from interlock_delivery.store.model import DeliveryRecord, Phase


@dataclass(frozen=True)
class DeliveryServicer:
    """Authorizes each call, and passes it to the store or the runner. The proto documents the methods."""

    store: DeliveryStore
    runner: DeliveryRunner
    providers: ProviderManager

    async def CreateDelivery(
        self, request: pb.CreateDeliveryRequest, caller: Identity
    ) -> pb.CreateDeliveryResponse:
        return pb.CreateDeliveryResponse(
            delivery=(await self.runner.create_delivery(request, caller)).delivery
        )

    async def ListDeliveries(
        self, request: pb.ListDeliveriesRequest, caller: Identity
    ) -> pb.ListDeliveriesResponse:
        return await self.store.database.read(partial(queries.list_deliveries, self.store, request, caller))

    async def GetDelivery(self, request: pb.GetDeliveryRequest, caller: Identity) -> pb.GetDeliveryResponse:
        record, after_revision = await self.store.find_record(request.id, caller), request.after_revision
        if after_revision:
            record = await self.store.wait_until(
                record.id,
                lambda current: current.delivery.revision > after_revision or current.phase == Phase.CLOSED,
            )
        return pb.GetDeliveryResponse(delivery=record.delivery)

    async def GetDeliveryDetail(
        self, request: pb.GetDeliveryDetailRequest, caller: Identity
    ) -> pb.GetDeliveryDetailResponse:
        record = await self._find_authorized(request.id, caller)
        return pb.GetDeliveryDetailResponse(
            delivery=record.delivery,
            manifest=record.manifest,
            goals=record.goals,
            notes=await self.store.database.read(lambda tx: transcript.read_latest_notes(tx, record.id)),
            question=record.progress.attempt.question,
        )

    async def RecoverDelivery(
        self, request: pb.RecoverDeliveryRequest, caller: Identity
    ) -> pb.RecoverDeliveryResponse:
        delivery_id = (await self.store.find_record(request.id, caller)).id
        record = await self.runner.recover_delivery(delivery_id, request.resolution, caller)
        return pb.RecoverDeliveryResponse(delivery=record.delivery)

    async def FinishStep(self, request: pb.FinishStepRequest, caller: Identity) -> pb.FinishStepResponse:
        delivery_id = (await self.store.find_record(request.id, caller)).id
        return pb.FinishStepResponse(
            delivery=(await self.runner.finish_step(delivery_id, request, caller)).delivery
        )

    async def AbandonDelivery(
        self, request: pb.AbandonDeliveryRequest, caller: Identity
    ) -> pb.AbandonDeliveryResponse:
        return await self.runner.abandon_delivery(
            (await self.store.find_record(request.id, caller)).id, request.undo, caller
        )

    async def SetGoal(self, request: pb.SetGoalRequest, caller: Identity) -> pb.SetGoalResponse:
        record, status = await self._find_authorized(request.id, caller), None
        record.require_open()
        if not request.remove:
            status = await run_in_thread(
                goals.create_goal_status, request.goal, record.manifest.worktree, caller.name
            )
        apply_goal = partial(goals.set_goal, name=request.goal.name, status=status, caller=caller)
        return pb.SetGoalResponse(goals=(await self.store.update_record(record.id, apply_goal)).goals)

    async def EvaluateGoals(
        self, request: pb.EvaluateGoalsRequest, caller: Identity
    ) -> pb.EvaluateGoalsResponse:
        (record := await self._find_authorized(request.id, caller)).require_active()
        record = await self.runner.evaluator.evaluate_on_request(
            record, derive_id(caller, request.request_id), request.names
        )
        return pb.EvaluateGoalsResponse(goals=record.goals)

    async def AddNote(self, request: pb.AddNoteRequest, caller: Identity) -> pb.AddNoteResponse:
        await self.store.update_in_transaction(
            (await self._find_authorized(request.id, caller)).id, partial(_add_note, request, caller)
        )
        return pb.AddNoteResponse()

    async def ReadTranscript(
        self, request: pb.ReadTranscriptRequest, caller: Identity
    ) -> pb.ReadTranscriptResponse:
        all_deliveries = caller.role == ROLE_REVIEWER and not request.id
        delivery_id = "" if all_deliveries else (await self._find_authorized(request.id, caller)).id
        return await self.store.database.read(
            partial(queries.list_transcript_entries, self.store, delivery_id, request, caller)
        )

    async def ListProviders(
        self, request: pb.ListProvidersRequest, caller: Identity
    ) -> pb.ListProvidersResponse:
        return pb.ListProvidersResponse(providers=await self.providers.probe_all())

    async def _find_authorized(self, delivery_id: str, caller: Identity) -> DeliveryRecord:
        record = await self.store.find_record(delivery_id, caller)
        if caller.role != ROLE_REVIEWER and not record.is_agent(caller):
            raise RequestError(
                Reason.PERMISSION_DENIED, "Only a reviewer or the delivery's own agent may do this."
            )
        return record


def _add_note(request: pb.AddNoteRequest, caller: Identity, tx: Transaction, record: DeliveryRecord) -> None:
    if not record_request(tx, request, caller):
        return
    record.require_open()
    attempt, by_agent, text = record.progress.attempt, record.is_agent(caller), request.text
    if request.HasField("passes"):
        if not (by_agent and attempt.verifying and not attempt.turn_over):
            raise RequestError(
                Reason.PERMISSION_DENIED, "Only the agent that verifies a checkpoint gives a verdict."
            )
        attempt.passes, attempt.grounds = request.passes, transcript.redact_entry_text(record, text)
        text = f"{'Passes' if request.passes else 'Fails'}. {text}"
    elif not text.strip():
        raise RequestError(Reason.INVALID_REQUEST, "The note is empty.")
    elif transcript.is_full(tx, record, "note"):
        raise RequestError(
            Reason.LIMIT_EXCEEDED, "The delivery has reached its limit of notes.", limit="notes"
        )
    transcript.add_entry(tx, record, "note", text, record.step.role if by_agent else caller.name)
