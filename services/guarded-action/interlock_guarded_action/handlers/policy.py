"""Handles the RPCs that query the policy or manage grants."""

import posixpath
import shlex
from dataclasses import dataclass

from interlock import proposals
from interlock.errors import Reason, RequestError
from interlock.v1 import action_pb2
from interlock.v1 import policy_pb2 as pb
from interlock.v1.executor_pb2 import Facts, Job
from interlock.v1.identity_pb2 import ROLE_AGENT, Identity
from interlock_common.concurrency import run_in_thread
from interlock_common.rpc.pagination import paginate_items
from interlock_guarded_action.authorization.authorizer import Authorizer
from interlock_guarded_action.authorization.grants import GrantStore
from interlock_guarded_action.executors.client import ExecutorClient
from interlock_guarded_action.policy.active import ActivePolicy
from interlock_guarded_action.policy.evaluator import PolicyResult
from interlock_guarded_action.policy.rules import Part
from interlock_guarded_action.store.actions import ActionStore

_MAX_SCREENED_PATHS = 1000
_KIND_BY_EFFECT = {
    action_pb2.EFFECT_READ: "read",
    action_pb2.EFFECT_CREATE: "write",
    action_pb2.EFFECT_MODIFY: "edit",
    action_pb2.EFFECT_DELETE: "delete",
}


@dataclass(frozen=True)
class PolicyHandler:
    """Evaluates the policy without creating an action, and creates, lists and revokes grants."""

    _actions: ActionStore
    _policy: ActivePolicy
    _grants: GrantStore
    _executors: ExecutorClient
    _authorizer: Authorizer

    async def explain_policy(
        self, request: pb.ExplainPolicyRequest, caller: Identity
    ) -> pb.ExplainPolicyResponse:
        """Returns the verdict that `request.agent` would get for a command or path, and each part's rule."""
        job = Job(
            requester=Identity(name=request.agent, role=ROLE_AGENT),
            place=await self._executors.locate_workspace(request.workspace, caller),
        )
        if request.HasField("command"):
            job.proposal.CopyFrom(proposals.run(request.command))
            executor = await self._executors.resolve_executor(job)
            if not executor.version:
                raise RequestError(
                    Reason.EXECUTOR_NOT_READY, f"No command can run. {executor.entry.guidance}"
                )
            facts = (await self._executors.plan_job(job, executor)).plan.facts
        else:
            job.proposal.family, facts = "file", _build_path_facts(request)
        job.proposal.session = request.session
        facts = self._policy.with_flags(job.place.workspace.name, facts)
        result = self._authorizer.evaluate_facts(job, facts)
        parts = map(_to_ruling_message, self._policy.evaluate_flagged(job, facts))
        ruling = pb.Ruling(decision=result.decision, rule=result.rule, reason=result.reason)
        return pb.ExplainPolicyResponse(ruling=ruling, parts=parts, offline=result.offline)

    async def check_paths(self, request: pb.ScreenPathsRequest, caller: Identity) -> pb.ScreenPathsResponse:
        """Returns which of `request.paths` `caller` may not read, and on request which need approval."""
        if len(request.paths) > _MAX_SCREENED_PATHS:
            raise RequestError(
                Reason.LIMIT_EXCEEDED, f"Give at most {_MAX_SCREENED_PATHS:,} paths.", limit="paths"
            )
        job = Job(requester=caller, place=await self._executors.locate_workspace(request.workspace, caller))
        root_paths = {
            path: posixpath.normpath(posixpath.join(job.place.folder, path)) for path in request.paths
        }
        denied = await run_in_thread(self._policy.find_denied_reads, job, root_paths.values())
        response = pb.ScreenPathsResponse(denied=[path for path in root_paths if root_paths[path] in denied])
        if request.with_restricted:
            reads = [action_pb2.TouchedPath(path=path) for path in root_paths.values()]
            restricted = {read.path for read in await run_in_thread(self._policy.list_restricted, job, reads)}
            response.restricted.extend(path for path in root_paths if root_paths[path] in restricted)
        return response

    async def create_grant(self, request: pb.CreateGrantRequest, caller: Identity) -> pb.Grant:
        """Creates a grant for actions that are similar to the PENDING action `request.id`."""
        record = await self._actions.get_action(request.id, caller, include_plan=True)
        await self._executors.refresh_policy(record.action.workspace)
        results = self._policy.evaluate_parts(record.job, record.plan.facts)
        return await self._grants.create_grant(request, caller, record, results)

    async def list_grants(self, request: pb.ListGrantsRequest, caller: Identity) -> pb.ListGrantsResponse:
        """Returns a page of the active grants that `caller` may access."""
        grants = await self._grants.list_active(caller)
        page, token = paginate_items(
            grants, lambda grant: f"{grant.created_at.ToNanoseconds()} {grant.id}", request
        )
        return pb.ListGrantsResponse(grants=page, next_page_token=token)

    async def revoke_grant(self, request: pb.RevokeGrantRequest, caller: Identity) -> pb.Grant:
        """Revokes the grant with the id or id prefix `request.id`."""
        return await self._grants.revoke_grant(request.id, caller)


def _build_path_facts(request: pb.ExplainPolicyRequest) -> Facts:
    path = posixpath.normpath(request.path)
    if request.effect not in _KIND_BY_EFFECT or path.split("/")[0] in ("", ".", ".."):
        raise RequestError(Reason.INVALID_REQUEST, "Give a command, or an effect and a path below the root.")
    touched = action_pb2.TouchedPath(path=path, effect=request.effect)
    undoable = request.effect != action_pb2.EFFECT_READ
    return Facts(kinds=[_KIND_BY_EFFECT[request.effect]], paths=[touched], undoable=undoable)


def _to_ruling_message(result: PolicyResult) -> pb.Ruling:
    part = result.part or Part(frozenset())
    subject = part.path or " ".join(shlex.join(command.words) for command in part.commands)
    return pb.Ruling(subject=subject, decision=result.decision, rule=result.rule, reason=result.reason)
