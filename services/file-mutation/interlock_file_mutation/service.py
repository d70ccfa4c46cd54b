"""Starts file-mutation."""

from functools import partial

from interlock.errors import InterlockError
from interlock.rpc.server import log, to_public_error
from interlock.v1 import file_mutation_pb2
from interlock_common.concurrency import run_in_thread
from interlock_common.service.builtin_executors import register_executors
from interlock_common.service.context import ServiceContext
from interlock_common.service.secret_paths import list_secret_paths
from interlock_file_mutation.blobs.store import BlobStore, get_backup_directory
from interlock_file_mutation.capture.manager import CaptureManager
from interlock_file_mutation.delegated_actions import DelegatedActions
from interlock_file_mutation.executor import FileExecutor
from interlock_file_mutation.fs.path_locks import PathLocks
from interlock_file_mutation.intents.delivery_locks import DeliveryLocks
from interlock_file_mutation.intents.store import IntentStore
from interlock_file_mutation.journal import history
from interlock_file_mutation.journal.journal import Journal
from interlock_file_mutation.journal.restore import close_restored_runs
from interlock_file_mutation.journal.retention import BackupManager, TeamBackupManager
from interlock_file_mutation.migrations import MIGRATIONS
from interlock_file_mutation.planning.planner import FilePlanner
from interlock_file_mutation.servicer import FileMutationServicer
from interlock_file_mutation.workspaces.placement import LocalPlacement, TeamPlacement
from interlock_file_mutation.workspaces.store import WorkspaceStore

_ORPHAN_COLLECTION_INTERVAL_SECONDS = 3600
_CLEANUP_INTERVAL_SECONDS = 5


async def start(context: ServiceContext) -> None:
    """Opens the stores, recovers unfinished runs, and registers the servicer and the `file` executor."""
    database = context.open_database(MIGRATIONS)
    outbox = context.open_outbox(database)
    placement, backup_manager_class = (
        (TeamPlacement(context), TeamBackupManager)
        if context.team_machine_id
        else (LocalPlacement(), BackupManager)
    )
    workspaces = WorkspaceStore(
        database, outbox, context.home, list_secret_paths(context.settings), placement
    )
    context.exit_stack.callback(workspaces.unlock_roots)
    workspaces.lock_roots()
    workspaces.publish_roots()
    blobs = BlobStore(database, get_backup_directory(database, context.home))
    journal = Journal(blobs)
    await run_in_thread(close_restored_runs, database, journal)

    # Recover before serving, so that no change is planned on top of a partially applied one.
    for entry in await database.read(lambda tx: history.select_entries(tx, "result IS NULL")):
        try:
            await run_in_thread(journal.recover_run, entry, workspaces.get_by_name(entry.workspace).root)
        except (InterlockError, OSError) as error:
            # Recovery is retried when guarded-action requests the outcome.
            log_fields = {"action_id": entry.action_id, "reason": to_public_error(error).reason}
            log.warning("An action can't be recovered yet.", extra=log_fields)

    intents = IntentStore(database, outbox)
    delivery_locks = DeliveryLocks(intents, workspaces, context.get_channel("guarded-action"))
    planner = FilePlanner(workspaces, blobs, intents, context.settings)
    clock = context.open_retention_clock(context.settings.backups.max_age)
    backup_manager = backup_manager_class(
        blobs, context.get_channel("guarded-action"), context.settings.backups, clock
    )
    context.start_periodic_task(intents.expire_overdue)
    context.start_periodic_task(backup_manager.collect_garbage)
    context.start_periodic_task(
        partial(run_in_thread, blobs.collect_orphans), interval=_ORPHAN_COLLECTION_INTERVAL_SECONDS
    )
    context.start_periodic_task(planner.evict_expired_plans, interval=_CLEANUP_INTERVAL_SECONDS)
    path_locks = PathLocks()
    captures = CaptureManager(workspaces, blobs, path_locks, intents, context.home, context.settings)
    context.exit_stack.push_async_callback(captures.close)
    context.start_periodic_task(captures.collect_garbage, interval=_CLEANUP_INTERVAL_SECONDS)
    servicer = FileMutationServicer(workspaces, planner, intents, delivery_locks, backup_manager, captures)
    context.register_servicer(file_mutation_pb2.DESCRIPTOR, servicer)
    delegated_actions = DelegatedActions(captures, delivery_locks, context.home, context.settings)
    await register_executors(context, FileExecutor(planner, journal, path_locks, delegated_actions))
