"""Starts guarded-action. This is the only module that distinguishes a single process from a replica."""

from typing import TypeVar

from interlock.v1 import guarded_action_pb2
from interlock_common.database.outbox import Outbox
from interlock_common.service.context import ServiceContext
from interlock_guarded_action.authorization.authorizer import Authorizer
from interlock_guarded_action.authorization.freeze import FreezeState
from interlock_guarded_action.authorization.grants import GrantStore
from interlock_guarded_action.authorization.revocations import RevocationStore
from interlock_guarded_action.executors.client import ExecutorClient, ResolvedExecutor
from interlock_guarded_action.handlers.amendments import AmendmentHandler
from interlock_guarded_action.handlers.delegation import DelegationHandler
from interlock_guarded_action.handlers.freeze import FreezeHandler
from interlock_guarded_action.handlers.policy import PolicyHandler
from interlock_guarded_action.handlers.proposals import ProposalHandler
from interlock_guarded_action.handlers.review import ReviewHandler
from interlock_guarded_action.handlers.write_rules import WriteRuleHandler
from interlock_guarded_action.lifecycle.lifecycle import ActionLifecycle
from interlock_guarded_action.lifecycle.retention import Retention
from interlock_guarded_action.lifecycle.run_supervisor import RunSupervisor
from interlock_guarded_action.policy.active import ActivePolicy
from interlock_guarded_action.servicer import GuardedActionServicer
from interlock_guarded_action.store.actions import ActionRecord, ActionStore
from interlock_guarded_action.store.migrations import (
    MIGRATIONS,
    PART_MIGRATIONS,
    REPLICATED_POLICY_MIGRATIONS,
)
from interlock_guarded_action.store.output import OutputStore
from interlock_guarded_action.store.policy_state import PolicyStateCache

_Supervisor = TypeVar("_Supervisor", bound=RunSupervisor)


async def start(context: ServiceContext) -> None:
    """Migrates the database, and starts the servicer and its periodic tasks."""
    database = context.open_database(MIGRATIONS)
    outbox = context.open_outbox(database)
    for part, migrations in PART_MIGRATIONS.items():
        database.apply_migrations(part, migrations)
    await (_start_replica if database.shared else _start_single_process)(context, outbox)


async def _start_single_process(context: ServiceContext, outbox: Outbox) -> None:
    database, settings = context.database, context.settings
    actions = ActionStore(database, outbox)
    output = OutputStore(database, actions, settings.limits.output_bytes)
    policy_state, policy = PolicyStateCache(database), ActivePolicy(settings.policy, context.home)
    supervisor = await _start_components(
        context, outbox, actions, output, policy_state, policy, RunSupervisor
    )
    supervisor.resume_runs()


async def _start_replica(context: ServiceContext, outbox: Outbox) -> None:
    # Deferred, so that a single process starts without these modules.
    from interlock_guarded_action.lifecycle import failover
    from interlock_guarded_action.policy.replicated import ReplicatedPolicy
    from interlock_guarded_action.store import replicated

    database, settings = context.database, context.settings
    database.apply_migrations("policy", REPLICATED_POLICY_MIGRATIONS)
    actions = replicated.ReplicatedActionStore(database, outbox)
    output = replicated.ReplicatedOutputStore(database, actions, settings.limits.output_bytes)
    policy_state = replicated.ReplicatedPolicyStateCache(database)
    policy = ReplicatedPolicy(
        settings.policy, context.home, context.machine_id, database, outbox, policy_state
    )
    supervisor = await _start_components(
        context, outbox, actions, output, policy_state, policy, failover.ReplicatedRunSupervisor
    )
    context.start_periodic_task(policy_state.watch_changes)
    monitor = failover.FailoverMonitor(database, supervisor)
    context.start_periodic_task(monitor.poll_runs, interval=failover.POLL_INTERVAL_SECONDS)


async def _start_components(
    context: ServiceContext,
    outbox: Outbox,
    actions: ActionStore,
    output: OutputStore,
    policy_state: PolicyStateCache,
    policy: ActivePolicy,
    supervisor_class: type[_Supervisor],
) -> _Supervisor:
    """Builds and starts the components that a single process and a replica have in common."""
    database, settings = context.database, context.settings
    revocations = RevocationStore(database, outbox, context.tokens, policy_state)
    grants, freeze = GrantStore(database, outbox, policy_state), FreezeState(database, outbox, policy_state)
    digest_key = policy_state.load_key("digest_key")
    authorizer = Authorizer(policy, grants, freeze, digest_key, settings.actions.pending_for)
    executors = ExecutorClient(context, policy)

    def on_run_begun(record: ActionRecord, executor: ResolvedExecutor | None) -> None:
        supervisor.start_run(record, executor)

    max_pending, max_request_bytes = settings.limits.pending, settings.limits.request_bytes
    lifecycle = ActionLifecycle(
        database, actions, policy_state, policy, grants, authorizer, executors, max_pending, on_run_begun
    )
    supervisor = supervisor_class(
        database, actions, output, policy, executors, lifecycle, settings.actions.delegated_for
    )
    context.exit_stack.push_async_callback(supervisor.close)
    await lifecycle.end_restored_actions()
    await policy_state.refresh_parts()

    proposals = ProposalHandler(
        database, outbox, actions, policy, executors, authorizer, lifecycle, supervisor, max_request_bytes
    )
    amendments = AmendmentHandler(executors, authorizer)
    freeze_handler = FreezeHandler(database, actions, freeze, lifecycle)
    max_age = settings.backups.max_age
    retention = Retention(database, lifecycle, max_age, context.open_retention_clock(max_age))
    context.start_periodic_task(lambda: policy.poll_changes(database, outbox), interval=0.25)
    context.start_periodic_task(lifecycle.expire_overdue)
    context.start_periodic_task(freeze_handler.release_held_actions)
    context.start_periodic_task(retention.expire_old_records, interval=min(60, max_age.total_seconds()))
    servicer = GuardedActionServicer(
        database,
        actions,
        output,
        policy,
        freeze,
        revocations,
        executors,
        retention,
        proposals,
        DelegationHandler(database, actions, freeze, executors, lifecycle, supervisor, proposals),
        ReviewHandler(
            database, actions, policy, grants, executors, authorizer, lifecycle, supervisor, amendments
        ),
        freeze_handler,
        PolicyHandler(actions, policy, grants, executors, authorizer),
        WriteRuleHandler(policy, freeze, executors, settings.capture),
    )
    context.register_servicer(guarded_action_pb2.DESCRIPTOR, servicer)
    return supervisor
