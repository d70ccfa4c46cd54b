"""The `file` family's actions that an agent performs with its own tools."""

import os
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

from interlock.errors import InterlockError, Reason, RequestError
from interlock.executor import LiveRun
from interlock.v1 import action_pb2 as pb
from interlock.v1.capture_pb2 import BeginCaptureRequest, EndCaptureRequest, EndCaptureResponse
from interlock.v1.executor_pb2 import Facts, Job, Plan, Preview, Result
from interlock_common.config.settings import Settings
from interlock_common.service.delegated_runs import CaptureScope, DelegatedRuns
from interlock_common.workspace.hook_files import is_hook_file, is_inside_directory
from interlock_file_mutation.capture.manager import CaptureManager
from interlock_file_mutation.facts import compute_digest
from interlock_file_mutation.intents.delivery_locks import DeliveryLocks


class DelegatedActions:
    """Wraps an agent's own tool call in a capture, and plans its access to paths outside every workspace."""

    def __init__(
        self, captures: CaptureManager, delivery_locks: DeliveryLocks, home: Path, settings: Settings
    ) -> None:
        self._runs = DelegatedRuns(_LocalCaptureBackend(captures), settings.actions.delegated_for)
        self._delivery_locks = delivery_locks
        self._home = str(home.resolve())

    async def supervise_run(self, run: LiveRun, replan: Callable[[Job], Awaitable[Plan]]) -> Result:
        """Checks with `replan` that the approved plan is current, then records the tool's changes."""
        check_plan = partial(_check_plan, run, replan)
        return await self._runs.execute(
            run, check_plan, previews_changes=run.request.job.proposal.HasField("files")
        )

    def plan_outside_access(self, job: Job) -> Plan:
        """Plans `job.proposal.outside`. Its paths are absolute, so only the preview contains them."""
        outside, kind = job.proposal.outside, job.proposal.kind
        if not outside.paths or any(not os.path.isabs(path) or "\0" in path for path in outside.paths):
            raise RequestError(
                Reason.INVALID_PATH,
                "`outside.paths` must contain at least one path, and only absolute paths without NUL.",
            )
        real_paths = [os.path.realpath(path) for path in outside.paths]
        if any(is_inside_directory(path, job.place.workspace.root) for path in real_paths):
            raise RequestError(
                Reason.INVALID_PATH,
                "A path in `outside.paths` resolves into the workspace. Use its real path.",
            )
        if kind != "read":
            for path in real_paths:
                self._delivery_locks.check_path(job.requester, path)
        facts = Facts(kinds=[kind], flags=[pb.FLAG_OUTSIDE_WORKSPACE])
        changes_hooks = kind != "read" and any(map(is_hook_file, [*outside.paths, *real_paths]))
        if changes_hooks or any(is_inside_directory(path, self._home) for path in real_paths):
            facts.flags.append(pb.FLAG_SET_UP)
        preview = Preview(text="\n".join([*real_paths, "", outside.text]).strip("\n"))
        preview.notes.append("It is outside every workspace, so nothing is backed up.")
        return Plan(digest=compute_digest([preview]), facts=facts, preview=preview)


async def _check_plan(run: LiveRun, replan: Callable[[Job], Awaitable[Plan]]) -> CaptureScope | None:
    """Returns the paths to capture for `run`, or None if its approved plan is stale."""
    job = run.request.job
    try:
        plan = await replan(job)
    except InterlockError as error:
        if error.has_reason(Reason.UNAVAILABLE, Reason.STORAGE_FAILED):
            raise
        return None  # The caller replans, which reports the error.
    if plan.digest != run.request.digest:
        return None
    changed_paths = [touched.path for touched in plan.facts.paths if touched.effect != pb.EFFECT_READ]
    return CaptureScope(changed_paths, expects_report=job.proposal.kind != "read")


class _LocalCaptureBackend:
    """Begins and ends captures in this process, without an RPC."""

    def __init__(self, captures: CaptureManager) -> None:
        self._captures = captures

    async def begin_capture(self, run: LiveRun, request: BeginCaptureRequest) -> None:
        async for _ in self._captures.begin_capture(request):
            run.report_progress("Backing up its files.")

    async def end_capture(self, request: EndCaptureRequest) -> EndCaptureResponse:
        return await self._captures.end_capture(request)
