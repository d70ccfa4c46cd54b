"""A client for a delivery's actions in guarded-action, and their change sets in file-mutation."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from interlock._client.base import MAX_PAGE_SIZE, iter_pages
from interlock.errors import InterlockError, Reason, RequestError
from interlock.rpc.channel import open_stream
from interlock.states import OPEN_STATES, is_decided, is_final, state_name
from interlock.v1 import action_pb2
from interlock.v1 import guarded_action_pb2 as pb
from interlock.v1.action_pb2 import Action
from interlock.v1.command_pb2 import Command
from interlock.v1.file_mutation_pb2 import ReadChangeSetsRequest
from interlock.v1.file_mutation_pb2_grpc import FileMutationServiceStub
from interlock.v1.guarded_action_pb2_grpc import GuardedActionServiceStub
from interlock.v1.identity_pb2 import Identity
from interlock.v1.operations_pb2 import Undo
from interlock.v1.proposal_pb2 import Proposal
from interlock_common.service.context import ServiceContext
from interlock_common.tracing import get_delivery_span
from interlock_delivery.clients.retry import RetryForeverChannel
from interlock_delivery.scope.rules import Effects
from interlock_delivery.scope.traced_paths import remove_traced_only_changes
from interlock_delivery.store.deliveries import DeliveryStore
from interlock_delivery.store.model import Author, DeliveryRecord

if TYPE_CHECKING:
    from interlock.v1.guarded_action_pb2_grpc import GuardedActionServiceAsyncStub


class UnfinishedCommandError(RequestError):
    """A command neither passed nor failed, so a reviewer must decide whether to rerun it."""

    def __init__(self, subject: str, action: Action) -> None:
        reasons = {
            action_pb2.ACTION_STATE_INTERRUPTED: Reason.CUT_OFF,
            action_pb2.ACTION_STATE_FAILED: Reason.EXECUTOR_FAILED,
            action_pb2.ACTION_STATE_DENIED: Reason.PERMISSION_DENIED,
            action_pb2.ACTION_STATE_EXPIRED: Reason.TIMED_OUT,
            action_pb2.ACTION_STATE_APPROVED_NOT_EXECUTING: Reason.EXECUTOR_NOT_READY,
        }
        message = (
            f"The command of {subject} is {state_name(action.state)}: see `interlock show {action.id[:8]}`. "
            "Recover the delivery to run it again, or abandon it."
        )
        super().__init__(reasons.get(action.state, Reason.CANCELLED), message)


def ran_to_completion(action: Action) -> bool:
    """Returns whether the command determined the outcome of `action`, rather than, say, a failed backup."""
    failed = action.state == action_pb2.ACTION_STATE_FAILED and action.reason in ("EXIT_CODE", "TIMED_OUT")
    return failed or action.state == action_pb2.ACTION_STATE_EXECUTED


def _format_conflict_advice(record: DeliveryRecord, conflict: InterlockError) -> str:
    undo = f"interlock undo --agent {record.agent.name}"
    remedy = (
        f"`{undo} .` restores them with the rest"
        if conflict.metadata.get("uncertain")
        else f"`{undo} --except PATH` undoes the rest"
    )
    return f"In the worktree's root, {remedy}. Then run `interlock delivery abandon {record.id[:8]}`."


class ActionClient:
    """Proposes, lists, cancels and undoes actions on behalf of a delivery's agent."""

    def __init__(self, context: ServiceContext, store: DeliveryStore) -> None:
        self._context = context
        self._store = store
        self._file_mutation = FileMutationServiceStub(
            RetryForeverChannel(context.get_channel("file-mutation")).stub_channel
        )
        self._guarded_action = GuardedActionServiceStub(
            RetryForeverChannel(context.get_channel("guarded-action")).stub_channel
        )

    async def run_command(
        self,
        record: DeliveryRecord,
        subject: str,
        idempotency_key: str,
        command: Command,
        author: Author | None,
    ) -> Action:
        """Runs `command` as the delivery's agent until it is final. Idempotent per `idempotency_key`.

        If `author` is None, the scope check treats its changes as those of the step's agent.
        """
        stub = self._make_stub(record.agent)
        proposal = Proposal(
            workspace=record.delivery.workspace,
            family="terminal",
            kind="run",
            title=subject.capitalize(),
            session=record.session,
            command=command,
        )
        request_id = f"{record.progress.salt} {record.session} {idempotency_key}"
        request = pb.ProposeRequest(
            proposal=proposal, request_id=request_id, detach=True, traceparent=record.traceparent
        )
        action = (await stub.Propose(request)).action
        if author and action.id not in record.progress.own_actions:
            await self._store.update_record(
                record.id, lambda current: current.progress.own_actions.setdefault(action.id, author)
            )
        if not is_decided(action):
            action = await self._wait_for_decision(record, subject, action)
        if not is_final(action):
            action = (await stub.Wait(pb.WaitRequest(id=action.id))).action
        return action

    async def read_output(self, record: DeliveryRecord, action: Action) -> str:
        """Returns the output of `action`, or "" if it has expired."""
        call = self._make_stub(record.agent).ReadOutput(pb.ReadOutputRequest(id=action.id))
        try:
            async with open_stream(call) as chunks:
                return b"".join([chunk.output.data async for chunk in chunks]).decode(errors="replace")
        except InterlockError as error:
            if not error.has_reason(Reason.BACKUP_EXPIRED):
                raise
            return ""

    async def get_command_line(self, record: DeliveryRecord, action: Action) -> str:
        """Returns the command line from the preview of `action`."""
        return (await self._make_stub(record.agent).GetDetail(pb.GetDetailRequest(id=action.id))).preview.text

    async def list_actions(
        self, record: DeliveryRecord, action_filter: pb.ActionFilter | None = None
    ) -> list[Action]:
        """Returns the delivery's actions that match `action_filter`, oldest first, without finished reads."""
        request = pb.ListActionsRequest(filter=action_filter, page_size=MAX_PAGE_SIZE)
        request.filter.requester = record.agent.name
        async with open_stream(
            iter_pages(self._make_stub(record.agent).ListActions, request, "actions")
        ) as actions:
            newest_first = [
                action
                async for action in actions
                if (action.family, action.kind) != ("file", "read") or not is_final(action)
            ]
        return newest_first[::-1]

    async def list_effects(self, record: DeliveryRecord) -> Effects:
        """Returns the delivery's actions in its worktree with their change sets, in execution order."""
        started_actions = await self.list_actions(record, pb.ActionFilter(with_run=True))
        by_id = {
            action.id: action for action in started_actions if action.workspace == record.delivery.workspace
        }
        async with open_stream(
            self._file_mutation.ReadChangeSets(ReadChangeSetsRequest(action_ids=by_id))
        ) as changes:
            skip_directories = self._context.settings.capture.skip_directories
            return [
                (by_id[response.action_id], remove_traced_only_changes(response.change_set, skip_directories))
                async for response in changes
            ]

    async def revoke_tokens(self, record: DeliveryRecord) -> None:
        """Revokes every token issued so far to the delivery's agent."""
        request = pb.RevokeTokensRequest(name=record.agent.name)
        request.issuer_time.GetCurrentTime()
        revoked = await self._guarded_action.RevokeTokens(request)
        self._context.tokens.add_revocations([revoked.revocation])

    async def cancel_open_actions(self, record: DeliveryRecord) -> None:
        """Cancels the delivery's pending and running actions, and waits until all are final."""
        while open_actions := await self.list_actions(record, pb.ActionFilter(states=OPEN_STATES)):
            for action in open_actions:
                try:
                    await self._make_stub(record.agent).CancelAction(pb.CancelActionRequest(id=action.id))
                except InterlockError as error:
                    if not error.has_reason(Reason.ALREADY_DECIDED):
                        raise

    async def undo_all(self, record: DeliveryRecord, reviewer: Identity) -> Action | None:
        """Undoes the delivery's changes as one action by `reviewer`, if there are any. Idempotent."""
        undo = Undo(action_ids=[action.id for action, _ in await self.list_effects(record)])
        if not undo.action_ids:
            return None
        title = f"Undo delivery {record.id[:8]}"
        return await self._run_undo(record, reviewer, undo, title, partial(_format_conflict_advice, record))

    async def undo_interrupted(self, record: DeliveryRecord, action: Action, reviewer: Identity) -> None:
        """Reverses `action` as `reviewer`, including its uncertain paths. A repeat changes nothing."""
        advice = (
            f"In the worktree's root, `interlock undo {action.id[:8]} . --except PATH` undoes the rest. "
            "Then recover the delivery with rerun or skip."
        )
        undo = Undo(action_ids=[action.id], paths=["."])
        await self._run_undo(
            record, reviewer, undo, f"Undo interrupted step {record.step.id}", lambda _: advice
        )

    async def _run_undo(
        self,
        record: DeliveryRecord,
        reviewer: Identity,
        undo: Undo,
        title: str,
        get_conflict_advice: Callable[[InterlockError], str],
    ) -> Action | None:
        proposal = Proposal(
            workspace=record.delivery.workspace, family="file", kind="undo", title=title, undo=undo
        )
        request = pb.ProposeRequest(
            proposal=proposal, traceparent=get_delivery_span(record.delivery).traceparent
        )
        try:
            action = (await self._make_stub(reviewer).Propose(request)).action
        except InterlockError as error:
            if error.has_reason(Reason.NOTHING_TO_UNDO):
                return None
            if error.has_reason(Reason.UNDO_CONFLICT):
                advice = get_conflict_advice(error)
                raise RequestError(
                    Reason.UNDO_CONFLICT, f"{error.message} {advice}", **error.metadata
                ) from None
            raise
        if action.state != action_pb2.ACTION_STATE_EXECUTED:
            reason = action.reason if action.reason in Reason.keys() else "PERMISSION_DENIED"  # noqa: SIM118
            raise InterlockError(
                reason, f"The undo {action.id[:8]} is {state_name(action.state)}. {action.guidance}"
            )
        return action

    async def _wait_for_decision(self, record: DeliveryRecord, subject: str, action: Action) -> Action:
        guidance = f"The command of {subject} waits for approval: `interlock approve {action.id[:8]}`."

        def replace_guidance(current: DeliveryRecord, old: str, new: str) -> None:
            if current.delivery.guidance == old:
                current.delivery.guidance = new

        await self._store.update_record(record.id, lambda current: replace_guidance(current, "", guidance))
        decided = await self._make_stub(record.agent).Wait(pb.WaitRequest(id=action.id, until_decided=True))
        await self._store.update_record(record.id, lambda current: replace_guidance(current, guidance, ""))
        return decided.action

    def _make_stub(self, caller: Identity) -> "GuardedActionServiceAsyncStub":
        return GuardedActionServiceStub(
            RetryForeverChannel(self._context.get_channel_as(caller)).stub_channel
        )
