"""A durable edit in Temporal: one local activity, started eagerly on a worker in the agent's process."""

import shutil
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from datetime import timedelta
from functools import partial
from pathlib import Path

from anyio.from_thread import start_blocking_portal
from temporalio import activity, workflow
from temporalio.testing import WorkflowEnvironment
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from benchmarks.peers.durable_edit import apply_durable_edit

PROGRAM = "temporal"
_QUEUE = "edits"
_THREADS = 100  # As many as a worker has slots.


@activity.defn
def _apply_edit(edit: list[str]) -> str:
    return apply_durable_edit(*edit)


@workflow.defn
class EditWorkflow:
    """A workflow of one edit, which can wait for an approval signal."""

    approved = False

    @workflow.run
    async def run(self, needs_approval: bool, edit: list[str]) -> str:
        """Applies `edit` in a local activity, and returns the backup's name."""
        if needs_approval:
            await workflow.wait_condition(lambda: self.approved)
        return await workflow.execute_local_activity(
            _apply_edit, edit, start_to_close_timeout=timedelta(minutes=1)
        )

    @workflow.signal
    def approve_edit(self) -> None:
        """Lets `run` continue."""
        self.approved = True


@contextmanager
def start_editor(root: Path, home: Path, needs_approval: bool) -> Iterator[Callable[[str, str, str], None]]:
    """Starts the dev server and a worker, and yields a blocking edit function."""
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(_start_worker(root, home, needs_approval)) as edit,
    ):
        yield partial(portal.call, edit)


@asynccontextmanager
async def _start_worker(
    root: Path, home: Path, needs_approval: bool
) -> AsyncIterator[Callable[..., Awaitable[None]]]:
    async def edit_file(name: str, old: str, new: str) -> None:
        handle = await server.client.start_workflow(
            EditWorkflow.run,
            args=[needs_approval, [str(root / name), str(home), old, new]],
            id=uuid.uuid4().hex,
            task_queue=_QUEUE,
            request_eager_start=True,
        )
        if needs_approval:
            await handle.signal(EditWorkflow.approve_edit)
        assert await handle.result()

    server = await WorkflowEnvironment.start_local(
        dev_server_existing_path=shutil.which(PROGRAM),
        dev_server_database_filename=str(home / "temporal.sqlite"),  # Or it keeps everything in memory.
        dev_server_log_level="never",
    )
    with ThreadPoolExecutor(_THREADS) as threads:
        async with (
            server,
            Worker(
                server.client,
                task_queue=_QUEUE,
                workflows=[EditWorkflow],
                activities=[_apply_edit],
                activity_executor=threads,
                workflow_runner=UnsandboxedWorkflowRunner(),
            ),
        ):
            yield edit_file
