"""The RPCs of GuardedActionService, which guarded_action.proto specifies."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from interlock.errors import Reason, RequestError
from interlock.rpc.channel import open_stream
from interlock.states import is_decided, is_final
from interlock.v1 import guarded_action_pb2 as pb
from interlock.v1 import policy_pb2, write_rule_pb2
from interlock.v1.action_pb2 import ACTION_STATE_EXECUTING, ACTION_STATE_PENDING, Action
from interlock.v1.identity_pb2 import ROLE_REVIEWER, Identity
from interlock.version import VERSION
from interlock_common.database import Database, Transaction
from interlock_guarded_action.authorization.freeze import FreezeState
from interlock_guarded_action.authorization.preview_filter import (
    filter_preview,
    redact_action,
    require_proposer_or_reviewer,
    restore_withheld_facts,
)
from interlock_guarded_action.authorization.revocations import RevocationStore
from interlock_guarded_action.executors.client import ExecutorClient
from interlock_guarded_action.handlers.delegation import DelegationHandler
from interlock_guarded_action.handlers.freeze import FreezeHandler
from interlock_guarded_action.handlers.policy import PolicyHandler
from interlock_guarded_action.handlers.proposals import ProposalHandler
from interlock_guarded_action.handlers.review import ReviewHandler
from interlock_guarded_action.handlers.write_rules import WriteRuleHandler
from interlock_guarded_action.lifecycle.retention import Retention
from interlock_guarded_action.policy.active import ActivePolicy
from interlock_guarded_action.store import queries, record_sizes
from interlock_guarded_action.store.actions import ActionStore
from interlock_guarded_action.store.output import OutputStore

# Every other RPC first refreshes the policy state and checks that the caller's token wasn't just revoked.
# These skip that, since it costs a replica one query.
_RPCS_WITHOUT_REFRESH = frozenset(
    {
        "EndAction",
        "ExpireBackups",
        "GetAction",
        "GetProposedFile",
        "GetRecordUsage",
        "ListActions",
        "ListGrants",
        "ListRevocations",
        "ReadOutput",
        "Wait",
    }
)


@dataclass
class GuardedActionServicer:
    """Routes each RPC to its handler, and filters the response for the caller."""

    _database: Database
    _actions: ActionStore
    _output: OutputStore
    _policy: ActivePolicy
    _freeze: FreezeState
    _revocations: RevocationStore
    _executors: ExecutorClient
    retention: Retention
    _proposal_handler: ProposalHandler
    _delegation_handler: DelegationHandler
    _review_handler: ReviewHandler
    _freeze_handler: FreezeHandler
    _policy_handler: PolicyHandler
    _write_rule_handler: WriteRuleHandler

    def __post_init__(self) -> None:
        for name in pb.DESCRIPTOR.services_by_name["GuardedActionService"].methods_by_name:
            if name not in _RPCS_WITHOUT_REFRESH:
                setattr(self, name, partial(self._refresh_and_call, getattr(self, name)))

    async def Propose(self, request: pb.ProposeRequest, caller: Identity) -> pb.ProposeResponse:
        handler = self._delegation_handler if request.proposal.delegated else self._proposal_handler
        response = await handler.propose_action(request, caller)
        if response.action.id:
            response.action.CopyFrom(await self._filter_hashes(response.action, caller))
        return response

    async def StartAction(self, request: pb.StartActionRequest, caller: Identity) -> pb.StartActionResponse:
        return pb.StartActionResponse(action=await self._delegation_handler.start_action(request, caller))

    async def EndAction(self, request: pb.EndActionRequest, caller: Identity) -> pb.EndActionResponse:
        return pb.EndActionResponse(actions=await self._delegation_handler.end_actions(request, caller))

    async def Approve(self, request: pb.ApproveRequest, caller: Identity) -> pb.ApproveResponse:
        response = await self._review_handler.approve_action(request, caller)
        response.action.CopyFrom(await self._filter_hashes(response.action, caller))
        return response

    async def Reject(self, request: pb.RejectRequest, caller: Identity) -> pb.RejectResponse:
        return pb.RejectResponse(action=await self._review_handler.reject_action(request, caller))

    async def CancelAction(
        self, request: pb.CancelActionRequest, caller: Identity
    ) -> pb.CancelActionResponse:
        return pb.CancelActionResponse(action=await self._review_handler.cancel_action(request, caller))

    async def Wait(self, request: pb.WaitRequest, caller: Identity) -> pb.WaitResponse:
        action_id = (await self._actions.get_action(request.id, caller)).action.id
        predicate = is_decided if request.until_decided else is_final
        timeout_seconds = request.timeout.ToNanoseconds() / 1e9 if request.HasField("timeout") else None
        record = None
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_seconds):
                record = await self._actions.wait_until(action_id, caller, predicate)
        record = record or await self._actions.get_action(action_id, caller)
        return pb.WaitResponse(action=await self._filter_hashes(record.action, caller))

    async def GetAction(self, request: pb.GetActionRequest, caller: Identity) -> pb.GetActionResponse:
        record = await self._review_handler.refresh_action(request.id, caller)
        return pb.GetActionResponse(action=await self._filter_hashes(record.action, caller))

    async def ListActions(self, request: pb.ListActionsRequest, caller: Identity) -> pb.ListActionsResponse:
        response = await self._database.read(lambda tx: queries.list_actions(tx, request, caller))
        for action in response.actions:
            action.CopyFrom(redact_action(action, caller))
        return response

    async def GetDetail(self, request: pb.GetDetailRequest, caller: Identity) -> pb.GetDetailResponse:
        record = await self._review_handler.refresh_action(request.id, caller, include_plan=True)
        require_proposer_or_reviewer(record, caller)
        if caller.role != ROLE_REVIEWER:
            await self._executors.refresh_policy(record.action.workspace)
        preview = filter_preview(self._policy, record.action, record.plan, caller)
        action = restore_withheld_facts(
            self._policy, redact_action(record.action, caller), record.plan, caller
        )
        concealed = record.plan.HasField("concealment") and caller.role != ROLE_REVIEWER
        return pb.GetDetailResponse(
            action=action, preview=preview, divisible=record.plan.divisible and not concealed
        )

    async def GetProposedFile(
        self, request: pb.GetProposedFileRequest, caller: Identity
    ) -> pb.GetProposedFileResponse:
        return pb.GetProposedFileResponse(
            content=await self._review_handler.get_proposed_file(request, caller)
        )

    async def ReadOutput(
        self, request: pb.ReadOutputRequest, caller: Identity
    ) -> AsyncGenerator[pb.ReadOutputResponse, None]:
        record = await self._actions.get_action(request.id, caller)
        require_proposer_or_reviewer(record, caller)
        if record.action.backup_expired:
            raise RequestError(Reason.BACKUP_EXPIRED, "The action's output has expired.")
        async with open_stream(self._output.stream_output(record, request.offset, request.follow)) as chunks:
            async for chunk in chunks:
                yield pb.ReadOutputResponse(output=chunk)

    async def GetStatus(self, request: pb.GetStatusRequest, caller: Identity) -> pb.GetStatusResponse:
        problems = self._policy.list_problems(caller)

        def read_status(tx: Transaction) -> pb.GetStatusResponse:
            return pb.GetStatusResponse(
                version=VERSION,
                policy=self._policy.name,
                policy_problems=problems,
                pending=queries.count_actions(tx, ACTION_STATE_PENDING, caller),
                freeze=self._freeze.current,
                executing=queries.count_actions(tx, ACTION_STATE_EXECUTING, caller),
            )

        return await self._database.read(read_status)

    async def SetFreeze(self, request: pb.SetFreezeRequest, caller: Identity) -> pb.SetFreezeResponse:
        return pb.SetFreezeResponse(freeze=await self._freeze_handler.set_frozen(request.frozen, caller))

    async def ExpireBackups(
        self, request: pb.ExpireBackupsRequest, caller: Identity
    ) -> pb.ExpireBackupsResponse:
        return pb.ExpireBackupsResponse(needed_ids=await self.retention.expire_backups(request.action_ids))

    async def GetRecordUsage(
        self, request: pb.GetRecordUsageRequest, caller: Identity
    ) -> pb.GetRecordUsageResponse:
        after_sequence = request.after_sequence if request.HasField("after_sequence") else None
        usage = await self._database.read(
            lambda tx: record_sizes.get_usage(tx, request.workspaces, after_sequence)
        )
        response = pb.GetRecordUsageResponse(open_bytes=usage.open_bytes, final_bytes=usage.final_bytes)
        for sequence, action_id, stored_bytes in usage.page:
            response.records.add(sequence=sequence, action_id=action_id, stored_bytes=stored_bytes)
        return response

    async def RevokeTokens(
        self, request: pb.RevokeTokensRequest, caller: Identity
    ) -> pb.RevokeTokensResponse:
        return pb.RevokeTokensResponse(revocation=await self._revocations.revoke_tokens(request, caller))

    async def ListRevocations(
        self, request: pb.ListRevocationsRequest, caller: Identity
    ) -> pb.ListRevocationsResponse:
        return pb.ListRevocationsResponse(revocations=await self._revocations.list_revocations())

    async def ExplainPolicy(
        self, request: policy_pb2.ExplainPolicyRequest, caller: Identity
    ) -> policy_pb2.ExplainPolicyResponse:
        return await self._policy_handler.explain_policy(request, caller)

    async def ScreenPaths(
        self, request: policy_pb2.ScreenPathsRequest, caller: Identity
    ) -> policy_pb2.ScreenPathsResponse:
        return await self._policy_handler.check_paths(request, caller)

    async def ListWriteRules(
        self, request: write_rule_pb2.ListWriteRulesRequest, caller: Identity
    ) -> write_rule_pb2.ListWriteRulesResponse:
        return await self._write_rule_handler.list_write_rules(request, caller)

    async def CreateGrant(
        self, request: policy_pb2.CreateGrantRequest, caller: Identity
    ) -> policy_pb2.CreateGrantResponse:
        return policy_pb2.CreateGrantResponse(grant=await self._policy_handler.create_grant(request, caller))

    async def ListGrants(
        self, request: policy_pb2.ListGrantsRequest, caller: Identity
    ) -> policy_pb2.ListGrantsResponse:
        return await self._policy_handler.list_grants(request, caller)

    async def RevokeGrant(
        self, request: policy_pb2.RevokeGrantRequest, caller: Identity
    ) -> policy_pb2.RevokeGrantResponse:
        return policy_pb2.RevokeGrantResponse(grant=await self._policy_handler.revoke_grant(request, caller))

    async def _filter_hashes(self, action: Action, caller: Identity) -> Action:
        """Returns `action` with exactly the hashes that `caller` may know."""
        action = redact_action(action, caller)
        if not action.hashes_withheld:
            return action
        record = await self._actions.get_action(action.id, caller, include_plan=True)
        is_entitled = caller.role == ROLE_REVIEWER or record.is_proposed_by(caller)
        if not is_entitled or record.action.revision != action.revision:
            return action
        await self._executors.refresh_policy(action.workspace)
        return restore_withheld_facts(self._policy, action, record.plan, caller)

    async def _refresh_and_call(
        self, method: Callable[[Any, Identity], Awaitable[Any]], request: Any, caller: Identity
    ) -> Any:
        await self._revocations.refresh_for_caller(caller)
        return await method(request, caller)
