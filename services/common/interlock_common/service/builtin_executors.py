"""Serves a service's built-in executors and registers them with the registry."""

from interlock.executor import Executor
from interlock.executor.heartbeat import Heartbeat
from interlock.executor.servicer import ExecutorServicer
from interlock.v1 import executor_pb2
from interlock.v1.registry_pb2 import Route
from interlock_common.service.context import ServiceContext


async def register_executors(context: ServiceContext, *executors: Executor) -> None:
    """Serves `executors` and sends their heartbeats until the service stops.

    In a team, `context.database` must be open: it stores the results that deduplicate replicas' calls.
    """
    machine = context.team_machine_id
    if machine:
        # Deferred: only a team needs it.
        from interlock_common.service.deduplicating_executor import DeduplicatingExecutor

        executors = tuple(DeduplicatingExecutor(executor, context.database) for executor in executors)
    servicer = ExecutorServicer(executors, context.settings.limits.output_bytes, replicas=bool(machine))
    context.exit_stack.push_async_callback(servicer.drain_runs)
    context.register_servicer(executor_pb2.DESCRIPTOR, servicer)
    for executor in executors:
        route = Route(service=context.name, machine=machine)
        heartbeat = Heartbeat(executor, route, context.get_channel("registry"), context.machine_name)
        await heartbeat.register_once()
        context.start_periodic_task(heartbeat.register_forever)
