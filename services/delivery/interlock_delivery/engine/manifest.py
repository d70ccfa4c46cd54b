"""Builds a delivery's immutable manifest, and revalidates its package and providers before a resume."""

import secrets
from pathlib import Path

from interlock.errors import Reason, RequestError
from interlock.traceparent import normalize_traceparent
from interlock.v1 import delivery_pb2 as pb
from interlock.v1.file_mutation_pb2 import LocateRequest
from interlock.v1.file_mutation_pb2_grpc import FileMutationServiceStub
from interlock.v1.identity_pb2 import Identity
from interlock.v1.workflow_pb2 import FetchWorkflowRequest
from interlock.v1.workflow_pb2_grpc import WorkflowServiceStub
from interlock_common.concurrency import run_in_thread
from interlock_common.config.toml import validate_document
from interlock_common.config.types import Section
from interlock_common.rpc.idempotency import hash_message, to_label
from interlock_common.service.context import ServiceContext
from interlock_common.workflows.archive import Package, hash_archive, unpack_archive
from interlock_common.workflows.types import PathPatterns
from interlock_delivery.clients.retry import RetryForeverChannel
from interlock_delivery.engine.goals import check_goal_count, create_goal_status
from interlock_delivery.providers.manager import ProviderManager
from interlock_delivery.store.model import DeliveryRecord, Phase, Progress, format_agent_name

_MAX_TASK_BYTES = 64 * 1024


class _Scope(Section):
    """Validates a request's `scope` like the path patterns of a workflow."""

    scope: PathPatterns


class ManifestBuilder:
    """Resolves a request's workspace, workflow and role bindings into a manifest."""

    def __init__(self, context: ServiceContext, providers: ProviderManager) -> None:
        self._context = context
        self._providers = providers

    async def build_record(
        self, delivery_id: str, request: pb.CreateDeliveryRequest, caller: Identity
    ) -> tuple[DeliveryRecord, Package]:
        """Validates `request`, and returns the unsaved record for `delivery_id` and its package."""
        _validate_request(request)
        file_mutation = FileMutationServiceStub(self._context.get_channel("file-mutation").stub_channel)
        located = await file_mutation.Locate(LocateRequest(workspace=request.workspace, on_behalf_of=caller))
        workspace = located.place.workspace
        registry = WorkflowServiceStub(self._context.get_channel("registry").stub_channel)
        fetched = await registry.FetchWorkflow(
            FetchWorkflowRequest(selector=request.workflow, source=request.source)
        )
        package = _verify_and_unpack(fetched.archive, fetched.package.sha256)
        workflow = package.workflow
        goals = [*(pb.Goal(**goal.model_dump()) for goal in workflow.goals), *request.goals]
        statuses = await run_in_thread(_create_goal_statuses, goals, workspace.root)

        manifest = pb.Manifest(
            delivery_id=delivery_id,
            package=fetched.package,
            task=request.task,
            workspace=workspace.name,
            worktree=workspace.root,
            bindings=await self._providers.bind_roles(Path(workspace.root), workflow.roles),
            goals=goals,
            scope=request.scope,
        )
        delivery = pb.Delivery(
            id=delivery_id,
            title=to_label(request.title),
            workspace=workspace.name,
            package=manifest.package,
            bindings=manifest.bindings,
            manifest_sha256=hash_message(manifest).hex(),
            creator=caller.name,
            agent=format_agent_name(delivery_id),
            traceparent=normalize_traceparent(request.traceparent),
            steps=(
                pb.StepProgress(id=step.id, kind=step.kind, role=getattr(step, "role", ""))
                for step in workflow.steps
            ),
        )
        delivery.created_at.GetCurrentTime()
        progress = Progress(salt=secrets.token_hex(8))
        return DeliveryRecord(
            0, Phase.TAKING_SLOT, hash_create_request(request), manifest, delivery, statuses, progress
        ), package

    async def revalidate_manifest(self, record: DeliveryRecord) -> Package:
        """Returns the delivery's package.

        Raises if the record, package or a provider differs from the manifest.
        """
        record.require_intact()
        pinned = record.manifest.package
        request = FetchWorkflowRequest(selector=f"{pinned.name}@{pinned.version}", source=pinned.source)
        registry = WorkflowServiceStub(
            RetryForeverChannel(self._context.get_channel("registry")).stub_channel
        )
        package = _verify_and_unpack((await registry.FetchWorkflow(request)).archive, pinned.sha256)
        await self._providers.check_bindings(record.manifest.bindings, package.workflow.roles)
        return package


def hash_create_request(request: pb.CreateDeliveryRequest) -> str:
    """Returns the hash that identifies a retry of `request`, which often has a different `traceparent`."""
    return hash_message(request, "traceparent").hex()


def _validate_request(request: pb.CreateDeliveryRequest) -> None:
    if not request.task.strip():
        raise RequestError(Reason.INVALID_REQUEST, "The task is empty. Describe the work to do.")
    if len(request.task.encode()) > _MAX_TASK_BYTES:
        message = f"The task is over {_MAX_TASK_BYTES:,} bytes. Put the rest in a file of the worktree."
        raise RequestError(Reason.LIMIT_EXCEEDED, message, limit="task")
    validate_document(_Scope, {"scope": list(request.scope)}, "The request")


def _create_goal_statuses(goals: list[pb.Goal], worktree: str) -> list[pb.GoalStatus]:
    check_goal_count(len(goals))
    names = [goal.name for goal in goals]
    if duplicate := next((name for name in names if names.count(name) > 1), None):
        message = f"Two goals, including the workflow's, are named {duplicate}. Choose another name."
        raise RequestError(Reason.INVALID_REQUEST, message)
    return [create_goal_status(goal, worktree) for goal in goals]


def _verify_and_unpack(archive: bytes, sha256: str) -> Package:
    if hash_archive(archive) != sha256:
        raise RequestError(
            Reason.TAMPERED, "The package's SHA-256 differs from the one in the delivery's manifest."
        )
    return unpack_archive(archive)
