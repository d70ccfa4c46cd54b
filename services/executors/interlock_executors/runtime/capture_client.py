"""A client of file-mutation's capture RPCs, which record the changes that a run makes."""

import asyncio
from typing import Any

from interlock.errors import InterlockError, Reason, RequestError
from interlock.executor import LiveRun
from interlock.rpc.channel import Channel, open_stream
from interlock.rpc.retry import RETRY_INTERVAL_SECONDS
from interlock.v1.capture_pb2 import BeginCaptureRequest, EndCaptureRequest, EndCaptureResponse
from interlock.v1.executor_pb2 import Facts
from interlock.v1.file_mutation_pb2_grpc import FileMutationServiceStub
from interlock_common.concurrency import stop_task
from interlock_common.config.settings import Capture
from interlock_common.workspace.paths import GENERATED_DIRECTORIES

_TRANSIENT_REASONS = (Reason.UNAVAILABLE, Reason.UNAUTHENTICATED)


class CaptureClient:
    """Begins and ends captures, and tracks which of them overlap a background run."""

    def __init__(self, file_mutation: Channel) -> None:
        self._file_mutation = FileMutationServiceStub(file_mutation.stub_channel)
        self._background_runs: dict[str, str] = {}  # Workspace name by run id.
        self._foreground_runs: dict[str, str] = {}  # Workspace name by run id.
        self._overlapping_run_ids: set[str] = set()

    async def begin_capture(self, run: LiveRun, request: BeginCaptureRequest) -> None:
        """Waits until the workspace is backed up or `run` is stopped. Raises if the backup fails."""
        await self.open_capture(run, request)

    async def open_capture(self, run: LiveRun, request: BeginCaptureRequest) -> int:
        """Like `begin_capture`, and returns the tracer's byte budget, which is 0 unless `request.traced`."""
        if request.also_scan or not request.traced:
            self._track_scanned_run(request)
        backup_task = asyncio.create_task(self._back_up_workspace(run, request))
        awaited: list[asyncio.Future[Any]] = [backup_task, run.stop_reason]
        await asyncio.wait(awaited, return_when=asyncio.FIRST_COMPLETED)
        if backup_task.done():
            return backup_task.result()
        await stop_task(backup_task)
        return 0

    async def end_capture(self, request: EndCaptureRequest) -> EndCaptureResponse:
        """Returns the captured changes. Raises only UNAVAILABLE, when a retry could succeed."""
        try:
            response = await self._file_mutation.EndCapture(request)
        except InterlockError as error:
            if error.has_reason(*_TRANSIENT_REASONS, Reason.STORAGE_FAILED):
                raise RequestError(Reason.UNAVAILABLE, error.message) from error
            response = EndCaptureResponse(
                facts=Facts(),
                summary=f"Its changes could not be captured ({error.reason}), so they can't be undone.",
            )
        if request.run_id in self._overlapping_run_ids and response.facts.paths:
            response.summary += " A background run was active, and may have made some of these changes."
        self._overlapping_run_ids.discard(request.run_id)
        self._foreground_runs.pop(request.run_id, None)
        self._background_runs.pop(request.run_id, None)
        return response

    def _track_scanned_run(self, request: BeginCaptureRequest) -> None:
        workspace = request.job.place.workspace.name
        runs = self._background_runs if request.job.proposal.command.background else self._foreground_runs
        runs[request.run_id] = workspace
        if workspace in self._background_runs.values():
            self._overlapping_run_ids.update(
                run_id for run_id, name in self._foreground_runs.items() if name == workspace
            )

    async def _back_up_workspace(self, run: LiveRun, request: BeginCaptureRequest) -> int:
        byte_budget = 0
        while True:
            try:
                async with open_stream(self._file_mutation.BeginCapture(request)) as updates:
                    async for update in updates:
                        if update.HasField("byte_budget"):
                            byte_budget = update.byte_budget
                            continue
                        progress = (
                            f"{update.done:,} of {update.total:,} files"
                            if update.total
                            else "listing its files"
                        )
                        run.report_progress(f"Backing up the workspace: {progress}.")
                return byte_budget
            except InterlockError as error:
                if not error.has_reason(*_TRANSIENT_REASONS):
                    raise
            run.report_progress("Waiting for file-mutation to back up the workspace.")
            await asyncio.sleep(RETRY_INTERVAL_SECONDS)


def describe_capture_exclusions(capture: Capture) -> str:
    """Returns the preview note that lists what the `capture` settings exclude from undo."""
    directories = ", ".join([*sorted(GENERATED_DIRECTORIES), *capture.skip_directories])
    return (
        f"Undo won't cover {directories}, files over {capture.file_bytes.human_readable(separator=' ')}, "
        "nested repositories' history, git's configuration and hooks, or anything outside the workspace."
    )
