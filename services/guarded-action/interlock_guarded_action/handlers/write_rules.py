"""Handles ListWriteRules, which gives a tracer the rules to enforce."""

from dataclasses import dataclass

from interlock.errors import Reason, RequestError
from interlock.v1 import write_rule_pb2 as pb
from interlock.v1.executor_pb2 import Job
from interlock.v1.identity_pb2 import ROLE_AGENT, ROLE_REVIEWER, Identity
from interlock_common.config.settings import Capture
from interlock_guarded_action.authorization.freeze import FreezeState
from interlock_guarded_action.executors.client import ExecutorClient
from interlock_guarded_action.policy.active import ActivePolicy

_FROZEN_RULE = pb.WriteRule(
    name="(frozen)", reason="A reviewer has frozen all agents. Wait for `interlock thaw`.", paths=[b"/"]
)


@dataclass(frozen=True)
class WriteRuleHandler:
    """Combines the policy, the intents and the freeze into write rules."""

    _policy: ActivePolicy
    _freeze: FreezeState
    _executors: ExecutorClient
    _settings: Capture

    async def list_write_rules(
        self, request: pb.ListWriteRulesRequest, caller: Identity
    ) -> pb.ListWriteRulesResponse:
        """Returns the rules for the commands of `request.on_behalf_of`, or else of `caller`."""
        writer = Identity()
        writer.CopyFrom(request.on_behalf_of if request.HasField("on_behalf_of") else caller)
        if caller.role == ROLE_AGENT and writer != caller:
            raise RequestError(Reason.PERMISSION_DENIED, "An agent may not set `on_behalf_of`.")
        if caller.workspaces:
            writer.workspaces[:] = caller.workspaces
        job = Job(requester=writer, place=await self._executors.locate_workspace(request.workspace, writer))
        job.proposal.family, job.proposal.kind, job.proposal.session = "terminal", "run", request.session
        rules = [*self._policy.list_write_rules(job), *await self._executors.list_intent_rules(job)]
        if request.with_freeze and self._freeze.current.frozen and writer.role != ROLE_REVIEWER:
            rules.append(_FROZEN_RULE)
        return pb.ListWriteRulesResponse(
            rules=rules, skip_paths=self._settings.skip_paths, trace=self._settings.trace
        )
