"""The entry point of the executors service."""

from interlock_common.concurrency import run_in_thread
from interlock_common.service.builtin_executors import register_executors
from interlock_common.service.context import ServiceContext
from interlock_common.service.delegated_runs import DelegatedRuns
from interlock_common.service.secret_paths import list_private_paths
from interlock_executors.git.executor import GitExecutor
from interlock_executors.runtime.capture_client import CaptureClient
from interlock_executors.runtime.delivery_locks import DeliveryLockClient
from interlock_executors.runtime.nested_workspaces import NestedWorkspaces
from interlock_executors.runtime.run_once import AtMostOnceRunner
from interlock_executors.runtime.run_store import MIGRATIONS, RunStore
from interlock_executors.runtime.sandbox import Sandbox
from interlock_executors.runtime.temp_directories import SessionTempDirectories
from interlock_executors.runtime.write_tracing import WriteTracing
from interlock_executors.terminal.executor import TerminalExecutor

_CLEANUP_INTERVAL_SECONDS = 3600


async def start(context: ServiceContext) -> None:
    """Creates, probes and registers the terminal and git executors."""
    settings = context.settings
    captures = CaptureClient(context.get_channel("file-mutation"))
    runner = AtMostOnceRunner(RunStore(context.open_database(MIGRATIONS)), captures)
    delegated_runs = DelegatedRuns(captures, settings.actions.delegated_for)
    delivery_locks = DeliveryLockClient(context.get_channel("file-mutation"))
    nested_workspaces = NestedWorkspaces(context.get_channel("file-mutation"))
    temp_directories = SessionTempDirectories(
        context.home / "temporary", settings.terminal.keep_temporary_for
    )
    clock = context.open_retention_clock(settings.terminal.keep_temporary_for)
    context.start_periodic_task(
        lambda: temp_directories.remove_unused(clock), interval=_CLEANUP_INTERVAL_SECONDS
    )
    sandbox = Sandbox(settings.terminal, list_private_paths(context.home, settings), temp_directories)
    tracing = await run_in_thread(
        WriteTracing, settings.capture, context.home.resolve(), context.get_channel("guarded-action")
    )
    executors = (
        TerminalExecutor(
            runner,
            delegated_runs,
            delivery_locks,
            sandbox,
            tracing,
            context.home.resolve(),
            settings,
            nested_workspaces,
        ),
        GitExecutor(runner, delivery_locks, sandbox, tracing, settings),
    )
    for executor in executors:
        await executor.probe()  # A run can arrive before the registry's first probe.
    await register_executors(context, *executors)
