"""Tracks the files whose content a plan or an error depends on, so that the policy can conceal both."""

from collections.abc import Iterator
from contextlib import contextmanager

from interlock.errors import InterlockError, Reason
from interlock.v1.action_pb2 import EFFECT_READ, TouchedPath
from interlock.v1.change_set_pb2 import Change
from interlock.v1.executor_pb2 import Job, Plan, PlanRefusal
from interlock.v1.operations_pb2 import Operation
from interlock_file_mutation.facts import compute_digest, is_workspace_path
from interlock_file_mutation.fs.node import FILE
from interlock_file_mutation.planning.overlay import WorkspaceOverlay
from interlock_file_mutation.planning.path_resolver import PathResolver


class InspectingOverlay(WorkspaceOverlay):
    """An overlay that can list the existing workspace files that it has read."""

    def list_inspected_files(self) -> list[str]:
        """Returns the paths of those files, in the order of first access."""
        return [path for path, node in self._before.items() if node.kind == FILE and is_workspace_path(path)]


class DeferredPlanError(InterlockError):
    """An error that may depend on file content. `plan` carries it, with the paths of those files."""

    def __init__(self, error: InterlockError, plan: Plan) -> None:
        super().__init__(error.reason, error.message, error.metadata)
        self.plan = plan


def list_inspected(job: Job, overlay: InspectingOverlay, resolver: PathResolver) -> list[TouchedPath]:
    """Returns the value of `Plan.inspected` for `job`."""
    if not (job.report_inspected and _depends_on_content(job)):
        return []
    return [
        TouchedPath(path=path, effect=EFFECT_READ, via=resolver.get_request_path(path))
        for path in overlay.list_inspected_files()
    ]


@contextmanager
def defer_errors(job: Job, overlay: InspectingOverlay, resolver: PathResolver) -> Iterator[None]:
    """Converts an error that follows the inspection of a file into a `DeferredPlanError`."""
    try:
        yield
    except InterlockError as error:
        inspected = list_inspected(job, overlay, resolver)
        if not inspected or error.has_reason(Reason.UNAVAILABLE, Reason.STORAGE_FAILED):
            raise
        plan_error = PlanRefusal(reason=error.reason, message=error.message, metadata=error.metadata)
        # Like a plan's digest, this one changes with the files, so a new digest says nothing of the outcome.
        states = [
            Change(path=touched.path, before=overlay.get_original(touched.path).state)
            for touched in inspected
        ]
        plan = Plan(digest=compute_digest([plan_error, *states]), refusal=plan_error, inspected=inspected)
        raise DeferredPlanError(error, plan) from None


def _depends_on_content(job: Job) -> bool:
    """False only for proposals whose outcome follows from which paths exist."""
    operations = job.proposal.files.operations
    if len(operations) == 1 and operations[0].HasField("write"):
        return bool(operations[0].write.expected_sha256)
    return not (operations and all(map(_is_unconditional, operations)))


def _is_unconditional(operation: Operation) -> bool:
    kind = operation.WhichOneof("kind")
    return kind == "mkdir" or (kind == "delete" and not operation.delete.expected_sha256)
