"""The lifecycle of captures: begin, end and expiry."""

import asyncio
import os
import time
from collections import defaultdict
from collections.abc import AsyncGenerator
from contextlib import ExitStack, nullcontext, suppress
from datetime import timedelta
from functools import partial
from pathlib import Path
from weakref import WeakValueDictionary

from interlock.background_tasks import BackgroundTasks
from interlock.errors import InterlockError, Reason, RequestError, format_truncated_list
from interlock.rpc.server import to_public_error
from interlock.units import to_nanoseconds
from interlock.v1 import capture_pb2 as pb
from interlock.v1.executor_pb2 import Facts, Job
from interlock.v1.workspace_pb2 import Workspace
from interlock_common.concurrency import run_in_thread
from interlock_common.config.settings import Settings
from interlock_common.database import Transaction
from interlock_common.workspace import paths
from interlock_file_mutation.blobs.store import BlobStore
from interlock_file_mutation.capture import baseline
from interlock_file_mutation.capture.attribution import OpenCapture, mark_journal_scanned, needs_scan
from interlock_file_mutation.capture.baseline_updater import BaselineUpdater, ProgressCallback
from interlock_file_mutation.capture.finalize import finalize_capture
from interlock_file_mutation.capture.git_objects import back_up_captured_git_objects
from interlock_file_mutation.capture.removal_scope import RemovalScope, find_removal_scope
from interlock_file_mutation.capture.spools import SpoolStore, get_spool_id
from interlock_file_mutation.capture.traced_capture import StagedTrace, TracedCaptures
from interlock_file_mutation.capture.traced_changes import TracedChanges
from interlock_file_mutation.fs.path_locks import PathLocks
from interlock_file_mutation.intents.store import IntentStore
from interlock_file_mutation.journal import history
from interlock_file_mutation.workspaces.store import WorkspaceStore

_DEFAULT_TIMEOUT = timedelta(days=1)
_PROGRESS_INTERVAL_SECONDS = 0.5
_STORAGE_RETRY_SECONDS = 30
_SPOOLS_DIRECTORY = "spools"
_WHOLE_WORKSPACE = frozenset({""})


class CaptureManager:
    """Manages the captures of all workspaces. Scans of one workspace are serialized."""

    def __init__(
        self,
        workspaces: WorkspaceStore,
        blobs: BlobStore,
        locks: PathLocks,
        intents: IntentStore,
        home: Path,
        settings: Settings,
    ) -> None:
        self._workspaces = workspaces
        self._blobs = blobs
        self._database = blobs.database
        self._locks = locks
        self._intents = intents
        self._settings = settings
        self._spools = SpoolStore(home / _SPOOLS_DIRECTORY, blobs.database)
        self._traced_captures = TracedCaptures(self._spools, blobs, settings)
        self._run_locks = WeakValueDictionary[str, asyncio.Lock]()
        self._updaters: dict[str, BaselineUpdater] = {}
        self._scan_locks = defaultdict[str, asyncio.Lock](asyncio.Lock)
        # A scan's thread can't be cancelled, so the task that holds its locks must not be either.
        self._tasks = BackgroundTasks()
        self._begin_tasks = WeakValueDictionary[str, asyncio.Task[None]]()
        # By run id. Command lines are not stored, so a restart resets each to UNKNOWN.
        self._removal_scopes: dict[str, RemovalScope] = {}
        self._deadlines: dict[str, float] = {}  # By run id, on the monotonic clock.
        self._is_closing = False

    async def begin_capture(
        self, request: pb.BeginCaptureRequest
    ) -> AsyncGenerator[pb.BeginCaptureResponse, None]:
        """Opens a capture, yielding the progress of its scan and then its byte budget. Idempotent."""
        latest_progress = pb.BeginCaptureResponse()

        def report_progress(done: int, total: int) -> None:
            nonlocal latest_progress
            latest_progress = pb.BeginCaptureResponse(done=done, total=total)
            if done < total and (is_cancelled or self._is_closing):  # The batches stored so far remain.
                raise RequestError(
                    Reason.UNAVAILABLE, "The workspace scan was cancelled. Retry to continue it."
                )

        is_cancelled = False
        task = self._begin_tasks[request.run_id] = self._tasks.start(
            self._begin_capture(request, report_progress)
        )
        try:
            while not (await asyncio.wait([task], timeout=_PROGRESS_INTERVAL_SECONDS))[0]:
                yield latest_progress
        finally:
            is_cancelled = True
        task.result()
        if request.traced:
            byte_budget = await run_in_thread(self._traced_captures.get_byte_budget, request.job)
            yield pb.BeginCaptureResponse(byte_budget=byte_budget)

    async def end_capture(self, request: pb.EndCaptureRequest) -> pb.EndCaptureResponse:
        """Journals the changes in the capture's spool or scan, and returns their summary. Idempotent."""
        return await asyncio.shield(self._tasks.start(self._end_capture(request)))

    async def collect_garbage(self) -> None:
        """Ends the captures that are past their deadline, and deletes the baselines of removed workspaces."""
        query = "SELECT run_id, ends_at FROM captures"
        for run_id, ends_at in await self._database.read(lambda tx: tx.fetch_all(query)):
            # The wall clock can jump, so it is read only once, for a capture from before a restart.
            stored_deadline = time.monotonic() + (ends_at - time.time_ns()) / 1e9
            if self._deadlines.setdefault(run_id, stored_deadline) < time.monotonic():
                await self.end_capture(pb.EndCaptureRequest(run_id=run_id, unobserved=True))
        await run_in_thread(self._traced_captures.collect_garbage)
        unused_query = "SELECT name FROM workspaces WHERE name NOT IN (SELECT workspace FROM captures)"
        with_baseline_query = f"{unused_query} AND EXISTS (SELECT 1 FROM baselines WHERE workspace = name)"
        for (name,) in await self._database.read(lambda tx: tx.fetch_all(with_baseline_query)):
            if not self._is_in_use(name):
                async with self._scan_locks[name]:
                    self._updaters.pop(name, None)
                    await self._database.write(
                        partial(baseline.delete_baseline, blobs=self._blobs, workspace=name)
                    )

    async def close(self) -> None:
        """Stops the scans of captures that are beginning, and waits for all tasks."""
        self._is_closing = True
        await self._tasks.wait()
        self._traced_captures.close()

    async def _begin_capture(
        self, request: pb.BeginCaptureRequest, report_progress: ProgressCallback
    ) -> None:
        workspace = self._workspaces.get_by_name(request.job.place.workspace.name)
        job = Job(action_id=request.job.action_id, requester=request.job.requester, place=request.job.place)
        job.proposal.session = request.job.proposal.session
        job.proposal.delegated = request.job.proposal.delegated
        if request.job.proposal.command.background:
            job.proposal.command.background = True
        stored_request = pb.BeginCaptureRequest(
            run_id=request.run_id,
            job=job,
            paths=map(paths.normalize_selector, request.paths),
            traced=request.traced,
            also_scan=request.also_scan,
            spool_id=get_spool_id(request) if request.traced else "",
        )
        timeout_ns = request.limit.ToNanoseconds() or to_nanoseconds(_DEFAULT_TIMEOUT)
        line = "" if request.traced else request.job.proposal.command.line
        removal_scope = await run_in_thread(find_removal_scope, line) if line else RemovalScope.UNKNOWN

        def read_existing_captures(tx: Transaction) -> tuple[bool, bool]:
            rows = tx.fetch_all("SELECT request FROM captures WHERE workspace = ?", workspace.name)
            open_requests = [pb.BeginCaptureRequest.FromString(row[0]) for row in rows]
            is_open = any(other.run_id == request.run_id for other in open_requests)
            has_begun = is_open or bool(history.find_run_entry(tx, request.run_id))
            return has_begun, any(map(needs_scan, open_requests))

        def insert_capture(tx: Transaction) -> None:
            row = (
                request.run_id,
                workspace.name,
                min(time.time_ns() + timeout_ns, 2**63 - 1),
                stored_request.SerializeToString(),
            )
            tx.execute("INSERT INTO captures VALUES (?, ?, ?, ?, 0)", *row)
            if needs_scan(request):
                mark_journal_scanned(tx, workspace.name)

        if not needs_scan(request):
            async with self._run_locks.setdefault(request.run_id, asyncio.Lock()):
                if not (await self._database.read(read_existing_captures))[0]:
                    self._deadlines[request.run_id] = time.monotonic() + timeout_ns / 1e9
                    await self._database.write(insert_capture)
                    if not request.spool_id:
                        await run_in_thread(self._traced_captures.watch_workspace, stored_request)
            return
        async with self._scan_locks[workspace.name]:
            has_begun, has_open_capture = await self._database.read(read_existing_captures)
            if has_begun:
                return
            updater = self._updaters.get(workspace.name)
            if not (has_open_capture or stored_request.paths or (updater and updater.has_scanned_tree)):
                # The first scan is slow, so run it without the lock that blocks file actions.
                await self._update_baseline(workspace, stored_request, report_progress)
            async with self._locks.acquire(workspace.name, _WHOLE_WORKSPACE):
                await self._update_baseline(workspace, stored_request, report_progress)
                self._removal_scopes[request.run_id] = removal_scope
                self._deadlines[request.run_id] = time.monotonic() + timeout_ns / 1e9
                await self._database.write(insert_capture)

    async def _end_capture(self, request: pb.EndCaptureRequest) -> pb.EndCaptureResponse:
        def read_begin_request(tx: Transaction) -> pb.BeginCaptureRequest | None:
            stored = tx.fetch_value("SELECT request FROM captures WHERE run_id = ?", request.run_id)
            return pb.BeginCaptureRequest.FromString(stored) if stored else None

        if begin_task := self._begin_tasks.get(request.run_id):  # A cancelled begin call may still commit.
            await asyncio.wait([begin_task])
        async with self._run_locks.setdefault(request.run_id, asyncio.Lock()):
            if begin_request := await self._database.read(read_begin_request):
                if begin_request.traced:
                    return await self._end_traced_capture(begin_request, request)
                return await self._journal_capture(begin_request, request, None)
        self._deadlines.pop(request.run_id, None)
        entry = await self._database.read(lambda tx: history.find_run_entry(tx, request.run_id))
        if not (entry and entry.result):
            return pb.EndCaptureResponse(summary="Nothing was captured.")
        return pb.EndCaptureResponse(facts=entry.result.facts, summary=entry.result.summary)

    async def _end_traced_capture(
        self, begin_request: pb.BeginCaptureRequest, end_request: pb.EndCaptureRequest
    ) -> pb.EndCaptureResponse:
        with ExitStack() as stack:
            try:
                staged = await run_in_thread(self._traced_captures.stage_trace, begin_request, stack)
            except (InterlockError, OSError) as cause:
                # The run needs an outcome now. Its capture stays open, so garbage collection retries.
                self._deadlines[begin_request.run_id] = time.monotonic() + _STORAGE_RETRY_SECONDS
                summary = (
                    f"Its changes are not journaled yet. {to_public_error(cause).message} Their backup stays "
                    "in Interlock's home, and can be undone once there is free space."
                )
                return pb.EndCaptureResponse(facts=Facts(undoable=True), summary=summary)
            response = await self._journal_capture(begin_request, end_request, staged)
        await run_in_thread(self._traced_captures.release_spool, staged.spool_id)
        return response

    async def _journal_capture(
        self,
        begin_request: pb.BeginCaptureRequest,
        end_request: pb.EndCaptureRequest,
        staged: StagedTrace | None,
    ) -> pb.EndCaptureResponse:
        workspace, is_scanned = begin_request.job.place.workspace, needs_scan(begin_request)
        unstored_paths: list[str] = []
        # The path lock keeps a traced entry from being journaled during another capture's scan.
        async with (
            self._scan_locks[workspace.name] if is_scanned else nullcontext(),
            self._locks.acquire(workspace.name, _WHOLE_WORKSPACE),
        ):
            if await run_in_thread(_ensure_root, workspace) and is_scanned:
                unstored_paths = await self._update_baseline(
                    workspace, begin_request, lambda done, total: None, is_ending=True
                )
            response = await run_in_thread(self._finalize_capture, begin_request, end_request, staged)
        self._removal_scopes.pop(begin_request.run_id, None)
        self._deadlines.pop(begin_request.run_id, None)
        if unstored_paths:
            response.summary += (
                " Interlock's home is full or not writable, so the new content of "
                f"{format_truncated_list(unstored_paths, 3)} has no backup. "
                "Free space there before the next command."
            )
        return response

    def _finalize_capture(
        self,
        begin_request: pb.BeginCaptureRequest,
        end_request: pb.EndCaptureRequest,
        staged: StagedTrace | None,
    ) -> pb.EndCaptureResponse:
        quota = self._settings.backups.quota
        scope = self._removal_scopes.get(begin_request.run_id, RemovalScope.UNKNOWN)
        traced = staged.traced if staged else TracedChanges()
        with back_up_captured_git_objects(self._blobs, begin_request, traced) as git_backup:
            return self._database.commit(
                lambda tx: finalize_capture(
                    tx,
                    begin_request,
                    end_request,
                    self._blobs,
                    self._intents,
                    quota,
                    scope,
                    staged,
                    *git_backup,
                )
            )

    async def _update_baseline(
        self,
        workspace: Workspace,
        request: pb.BeginCaptureRequest,
        report_progress: ProgressCallback,
        *,
        is_ending: bool = False,
    ) -> list[str]:
        if workspace.name not in self._updaters:
            self._updaters[workspace.name] = await run_in_thread(
                BaselineUpdater, workspace, self._blobs, self._spools, self._settings.capture
            )
        nested_roots, selected_paths = (
            self._workspaces.list_nested_roots(workspace),
            OpenCapture.from_request(request).selected_paths,
        )
        update = partial(self._updaters[workspace.name].update_baseline, is_ending=is_ending)
        return await run_in_thread(update, nested_roots, selected_paths, report_progress)

    def _is_in_use(self, name: str) -> bool:
        try:
            return os.path.isdir(self._workspaces.get_by_name(name).root)
        except InterlockError:
            return False


def _ensure_root(workspace: Workspace) -> bool:
    with suppress(OSError):  # A command can remove the root itself, and undo needs it.
        os.mkdir(workspace.root)
    return os.path.isdir(workspace.root)
