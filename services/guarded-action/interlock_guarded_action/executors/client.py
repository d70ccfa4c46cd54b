"""Calls Locate, Resolve and Plan: finds a job's workspace and executor, and requests its plan."""

import hashlib
import json
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from google.protobuf.json_format import MessageToDict

from interlock.errors import InterlockError, Reason, RequestError
from interlock.json_input import get_json_input
from interlock.v1.executor_pb2 import Facts, Job, Plan, PlanRequest, Preview
from interlock.v1.executor_pb2_grpc import ExecutorServiceStub
from interlock.v1.file_mutation_pb2 import ListIntentRulesRequest, LocateRequest
from interlock.v1.file_mutation_pb2_grpc import FileMutationServiceStub
from interlock.v1.identity_pb2 import ROLE_REVIEWER, Identity
from interlock.v1.proposal_pb2 import Proposal
from interlock.v1.registry_pb2 import CAPABILITY_EXECUTOR_READY, Entry, ResolveRequest
from interlock.v1.registry_pb2_grpc import RegistryServiceStub
from interlock.v1.workspace_pb2 import Place
from interlock.v1.write_rule_pb2 import WriteRule
from interlock_common.concurrency import run_in_thread
from interlock_common.service.context import ServiceContext
from interlock_common.service.executor_channels import ExecutorChannels
from interlock_guarded_action.executors.concealment import conceal_plan
from interlock_guarded_action.executors.validation import sanitize_error, sanitize_facts
from interlock_guarded_action.policy.active import ActivePolicy

if TYPE_CHECKING:
    from interlock.v1.executor_pb2_grpc import ExecutorServiceAsyncStub

_PLAN_TIMEOUT_SECONDS = 120


@dataclass(frozen=True)
class ResolvedExecutor:
    """A registry entry, and the stub for its executor if one is registered."""

    entry: Entry
    stub: "ExecutorServiceAsyncStub | None"
    is_outside: bool = False

    @property
    def version(self) -> str:
        """The version that is ready to run, or an empty string."""
        return self.entry.version if self.entry.capability == CAPABILITY_EXECUTOR_READY else ""

    def can_run(self, planned_version: str) -> bool:
        """Returns whether the ready executor may run a plan of the version `planned_version`.

        A built-in executor may after an upgrade, since it checks the approved digest before it acts.
        """
        return bool(self.version and planned_version) and (
            self.version == planned_version or not self.is_outside
        )


class PlannedJob(NamedTuple):
    """A plan, and its job with the fields that planning added. Execute must receive this job."""

    job: Job
    plan: Plan


class ExecutorClient:
    """The client for the services that a proposal passes before its verdict."""

    def __init__(self, context: ServiceContext, policy: ActivePolicy) -> None:
        self._policy = policy
        self._files = FileMutationServiceStub(context.get_channel("file-mutation").stub_channel)
        self._registry = RegistryServiceStub(context.get_channel("registry").stub_channel)
        self._channels = ExecutorChannels(context)

    async def locate_workspace(self, workspace: str, caller: Identity) -> Place:
        """Returns the location that `workspace` names, and updates that workspace's policy."""
        response = await self._files.Locate(LocateRequest(workspace=workspace, on_behalf_of=caller))
        self._policy.update_workspace_policy(response.place.workspace, response.policies)
        await self._policy.publish_workspace_policy(response.place.workspace.name)
        return response.place

    async def refresh_policy(self, workspace: str) -> None:
        """Updates the policy of `workspace`. An unknown workspace is ignored: the executor reports it."""
        try:
            await self.locate_workspace(workspace, Identity())
        except InterlockError as error:
            if not error.has_reason(Reason.UNKNOWN_WORKSPACE):
                raise

    async def list_intent_rules(self, job: Job) -> list[WriteRule]:
        """Returns the write rules for the intents and delivery locks that exclude the session of `job`."""
        request = ListIntentRulesRequest(
            on_behalf_of=job.requester, workspace=job.place.workspace.name, session=job.proposal.session
        )
        return list((await self._files.ListIntentRules(request)).rules)

    async def resolve_executor(self, job: Job) -> ResolvedExecutor:
        """Returns the executor for `job`. A workspace never changes machines, so its route is stable."""
        proposal, workspace = job.proposal, job.place.workspace.name
        response = await self._registry.Resolve(
            ResolveRequest(family=proposal.family, kind=proposal.kind, workspace=workspace)
        )
        if not response.HasField("route"):
            return ResolvedExecutor(response.entry, None)
        stub = ExecutorServiceStub(self._channels.get_channel(response.route).stub_channel)
        return ResolvedExecutor(response.entry, stub, is_outside=bool(response.route.address))

    async def plan_job(self, job: Job, executor: ResolvedExecutor) -> PlannedJob:
        """Returns the validated plan for `job`, or a placeholder plan if `executor` is not ready."""
        if (schema := executor.entry.kind.input_schema).startswith("{"):
            await run_in_thread(_check_input, job.proposal, schema)
        if not (executor.version and executor.stub):
            return PlannedJob(job, _build_placeholder_plan(job.proposal))
        request = PlanRequest(job=job)
        job = request.job  # A copy, so the argument is unchanged.
        if job.proposal.family != "file" or job.proposal.delegated:
            job.watched.CopyFrom(self._policy.get_watched_paths(job.place.workspace.name))
        job.report_inspected = job.proposal.family == "file" and job.requester.role != ROLE_REVIEWER
        try:
            plan = (await executor.stub.Plan(request, timeout=_PLAN_TIMEOUT_SECONDS)).plan
        except InterlockError as error:
            raise sanitize_error(error) if executor.is_outside else error from None
        if executor.is_outside:
            sanitize_facts(plan.facts)
            for field in ("inspected", "refusal", "concealment"):
                plan.ClearField(field)
        elif plan.inspected:
            await self._conceal_if_restricted(job, plan, executor.stub)
        if job.proposal.delegated and not plan.delegated:  # Otherwise executor and agent would both run it.
            raise RequestError(Reason.INVALID_REQUEST, "An action of this kind can't be delegated.")
        if not (plan.digest or plan.done_by):
            raise RequestError(Reason.EXECUTOR_FAILED, "The executor's plan has no digest.")
        if not plan.facts.kinds:
            plan.facts.kinds.append(job.proposal.kind)
        if not plan.HasField("timeout"):
            plan.timeout.CopyFrom(executor.entry.kind.timeout)
        return PlannedJob(job, plan)

    async def _conceal_if_restricted(self, job: Job, plan: Plan, stub: "ExecutorServiceAsyncStub") -> None:
        """Conceals `plan` if its proposer may not read an inspected file. Otherwise raises its refusal."""
        by_reviewer = job.HasField("selection") or job.content_of
        restricted = [] if by_reviewer else self._policy.list_restricted(job, plan.inspected)
        plan.ClearField("inspected")
        if restricted:
            request = PlanRequest(job=job)
            request.job.outline_only = True
            # Only the first: whether planning reached a later file may depend on the first one's content.
            conceal_plan(plan, (await stub.Plan(request, timeout=_PLAN_TIMEOUT_SECONDS)).plan, restricted[0])
        elif plan.HasField("refusal"):
            raise InterlockError(plan.refusal.reason, plan.refusal.message, plan.refusal.metadata)


def _check_input(proposal: Proposal, schema: str) -> None:
    from interlock_common.rpc.input_schema import compile_schema  # Deferred for start-up time.

    compile_schema(schema).validate_input(get_json_input(proposal))


def _build_placeholder_plan(proposal: Proposal) -> Plan:
    field = proposal.WhichOneof("input")
    try:
        text = json.dumps(MessageToDict(getattr(proposal, field)) if field else {}, indent=2, sort_keys=True)
    except ValueError:
        raise RequestError(
            Reason.INVALID_REQUEST, "The input holds a number that JSON can't express."
        ) from None
    return Plan(
        digest=hashlib.sha256(text.encode()).hexdigest(),
        facts=Facts(kinds=[proposal.kind]),
        preview=Preview(text=text, notes=["No executor is ready, so approving this runs nothing."]),
    )
