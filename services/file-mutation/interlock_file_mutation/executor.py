"""The executor of the `file` family."""

from collections.abc import Collection

from interlock.errors import InterlockError, Reason, RequestError
from interlock.executor import Executor, LiveRun
from interlock.v1 import executor_pb2 as pb
from interlock.v1.action_pb2 import FLAG_OUTSIDE_WORKSPACE
from interlock.v1.registry_pb2 import Kind
from interlock.version import VERSION
from interlock_common.concurrency import run_in_thread
from interlock_common.service.delegated_runs import mark_delegated
from interlock_common.workspace import paths
from interlock_file_mutation.delegated_actions import DelegatedActions
from interlock_file_mutation.fs.path_locks import PathLocks
from interlock_file_mutation.fs.tree import ConcurrentModificationError
from interlock_file_mutation.git.state import GIT_DIRECTORY
from interlock_file_mutation.journal.history import BackupState
from interlock_file_mutation.journal.journal import Journal
from interlock_file_mutation.planning.inspection import DeferredPlanError, defer_errors, list_inspected
from interlock_file_mutation.planning.planner import FilePlanner
from interlock_file_mutation.planning.reads import build_read_outline, plan_read, read_bytes
from interlock_file_mutation.planning.search import plan_search
from interlock_file_mutation.planning.undo.planner import AlreadyUndoneError

_CHANGE_KIND_DESCRIPTIONS = {
    "write": "Creates or overwrites a file.",
    "edit": "Replaces literal text in a file.",
    "patch": "Applies a diff to any number of files.",
    "delete": "Removes a file, symlink or directory.",
    "move": "Moves a file, symlink or directory.",
    "rename": "Renames a file, symlink or directory.",
    "mkdir": "Makes a directory.",
    "change": "Any mix of those, all or nothing.",
}
_MAX_PLAN_ATTEMPTS = 3
_IN_PLACE_LOCK_KEY = "\0"  # One lock for all writes in place, since hard links make two paths one file.


def _make_change_kind(name: str, description: str, input_message: str) -> Kind:
    return Kind(
        name=name,
        description=description,
        input_schema=f"interlock.v1.{input_message}",
        cleanup="No temporary file stays.",
        rollback="Undo, from the backup.",
    )


def _get_lock_path(path: str, nested_roots: Collection[str]) -> str:
    """Returns the path to lock for a change to `path`, which may belong to another workspace."""
    if paths.is_outside(path) or (nested_roots and paths.is_within(path, nested_roots)):
        return paths.OUTSIDE_ROOT
    return GIT_DIRECTORY if paths.is_raw_git(path) else path


class _MissingLocksError(Exception):
    """The plan changes `required_paths`, and some of them are not locked."""

    def __init__(self, required_paths: set[str]) -> None:
        self.required_paths = required_paths


class FileExecutor(Executor):
    """Plans and performs file reads, changes and undos. Delegated actions require `delegated_actions`."""

    family = "file"
    version = VERSION
    kinds = (
        *(
            _make_change_kind(name, description, "FileChange")
            for name, description in _CHANGE_KIND_DESCRIPTIONS.items()
        ),
        _make_change_kind("undo", "Reverses actions, and keeps edits made since.", "Undo"),
        Kind(name="read", description="Reads a file.", input_schema="interlock.v1.FileRead"),
    )

    def __init__(
        self,
        planner: FilePlanner,
        journal: Journal,
        locks: PathLocks,
        delegated_actions: DelegatedActions | None = None,
    ) -> None:
        self._planner = planner
        self._journal = journal
        self._locks = locks
        self._delegated_actions = delegated_actions

    async def plan(self, job: pb.Job) -> pb.Plan:
        """Returns the plan for `job`, retrying if a file changes while it is read."""
        for _ in range(_MAX_PLAN_ATTEMPTS):
            try:
                return await run_in_thread(self._build_plan, job)
            except AlreadyUndoneError as error:
                return pb.Plan(done_by=error.undo_id)
            except ConcurrentModificationError as error:
                path = error.path
        message = (
            f"{paths.format_paths([path])} keeps changing: {_MAX_PLAN_ATTEMPTS} attempts to plan failed. "
            "Retry when its writer has finished."
        )
        raise RequestError(Reason.FILE_CHANGED, message, path=paths.to_public_path(path))

    async def execute(self, run: LiveRun) -> pb.Result:
        """Locks the paths of `run` and performs it. The outcome is STALE if the approved plan is outdated."""
        request = run.request
        if request.job.proposal.delegated:
            return await self._require_delegated_actions().supervise_run(run, self.plan)
        locked_paths = {touched.path for touched in request.facts.paths}
        if FLAG_OUTSIDE_WORKSPACE in request.facts.flags:
            locked_paths.add(paths.OUTSIDE_ROOT)
        while True:
            try:
                async with self._locks.acquire(request.job.place.workspace.name, locked_paths):
                    if request.job.proposal.kind != "read":
                        return await run_in_thread(self._apply_change, request, locked_paths)
                    result, output = await run_in_thread(self._read_file, request)
            except _MissingLocksError as error:
                locked_paths = locked_paths | error.required_paths
            except (ConcurrentModificationError, AlreadyUndoneError):
                return pb.Result(outcome=pb.OUTCOME_STALE)
            except InterlockError as error:
                if error.has_reason(Reason.UNAVAILABLE, Reason.STORAGE_FAILED):
                    raise
                return pb.Result(outcome=pb.OUTCOME_STALE)  # The caller replans, which reports the error.
            else:
                run.write(output)
                return result

    def _require_delegated_actions(self) -> DelegatedActions:
        if self._delegated_actions is None:
            raise RequestError(Reason.INVALID_REQUEST, "This executor does not accept delegated actions.")
        return self._delegated_actions

    def _build_plan(self, job: pb.Job) -> pb.Plan:
        proposal = job.proposal
        is_delegated = proposal.delegated and proposal.kind != "undo"
        is_read = proposal.kind == "read" and proposal.HasField("read")
        if is_delegated and proposal.HasField("outside"):
            plan = self._require_delegated_actions().plan_outside_access(job)
        elif is_read and proposal.read.HasField("search"):
            if not is_delegated:
                raise RequestError(Reason.INVALID_REQUEST, "Only a delegated read can be a search.")
            with self._planner.open_overlay(job) as (overlay, resolver):
                plan = plan_search(job, overlay, resolver)
        else:
            try:
                plan = self._plan_read(job) if is_read else self._plan_change(job)
            except DeferredPlanError as error:
                plan = error.plan
        return mark_delegated(plan) if is_delegated else plan

    def _plan_read(self, job: pb.Job) -> pb.Plan:
        """Plans a read. A valid read's plan equals its outline, apart from the hash and size."""
        with self._planner.open_overlay(job) as (overlay, resolver):
            if job.outline_only:
                return build_read_outline(job.proposal.read, resolver)
            with defer_errors(job, overlay, resolver):
                return plan_read(job.proposal.read, overlay, resolver)

    def _plan_change(self, job: pb.Job) -> pb.Plan:
        if job.outline_only:
            return self._planner.build_outline(job)
        with self._planner.open_plan(job) as file_plan:
            plan = file_plan.to_proto(job)
            plan.inspected.extend(list_inspected(job, file_plan.overlay, file_plan.resolver))
            if job.content_of:
                plan.MergeFrom(pb.Plan(content=file_plan.read_new_content(job.content_of)))
            return plan

    def _read_file(self, request: pb.ExecuteRequest) -> tuple[pb.Result, bytes]:
        read = request.job.proposal.read
        with self._planner.open_overlay(request.job) as (overlay, resolver):
            plan = plan_read(read, overlay, resolver)
            if plan.digest != request.digest:
                raise ConcurrentModificationError(read.path)
            result = pb.Result(outcome=pb.OUTCOME_SUCCEEDED, summary="Read the file.")
            if plan.facts.paths[0].before_sha256 != request.facts.paths[0].before_sha256:
                result.facts.CopyFrom(plan.facts)
            return result, read_bytes(read, overlay, plan)

    def _apply_change(self, request: pb.ExecuteRequest, locked_paths: set[str]) -> pb.Result:
        """Verifies the approved digest and applies the change through the journal, at most once per run."""
        if earlier_result := self._journal.get_earlier_result(
            request.run_id, request.job.place.workspace.root
        ):
            return earlier_result
        if request.stop_reason:
            return pb.Result(outcome=pb.OUTCOME_STALE)
        with self._planner.open_plan(request.job) as file_plan:
            if file_plan.digest != request.digest:
                return pb.Result(outcome=pb.OUTCOME_STALE)
            changes = file_plan.change_set.changes
            required_paths = {
                _get_lock_path(change.path, file_plan.resolver.nested_roots) for change in changes
            }
            if any(change.in_place for change in changes):
                required_paths.add(_IN_PLACE_LOCK_KEY)
            if required_paths <= locked_paths or paths.OUTSIDE_ROOT in locked_paths:
                backup = BackupState.OVER_QUOTA if file_plan.over_quota else BackupState.KEPT
                overlay = file_plan.overlay
                return self._journal.apply(
                    request.run_id,
                    request.job,
                    file_plan.change_set,
                    overlay.tree,
                    overlay.blob_cache,
                    backup,
                )
        raise _MissingLocksError(required_paths)  # After the block, so that the plan is cached.
