"""The delivery service's entry point."""

from interlock.v1 import delivery_pb2
from interlock_common.service.context import ServiceContext
from interlock_delivery.engine.runner import DeliveryRunner
from interlock_delivery.providers.manager import ProviderManager
from interlock_delivery.servicer import DeliveryServicer
from interlock_delivery.store.deliveries import DeliveryStore
from interlock_delivery.store.migrations import MIGRATIONS


async def start(context: ServiceContext) -> None:
    """Opens the database, resumes unclosed deliveries and registers the servicer."""
    database = context.open_database(MIGRATIONS)
    store = DeliveryStore(database, context.open_outbox(database), context.home / "deliveries" / "seal.key")
    providers = ProviderManager(context)
    runner = DeliveryRunner(context, store, providers)
    # Stop agents before calls are rejected, or they would give up and their turns would seem complete.
    context.early_exit_stack.push_async_callback(runner.shut_down)
    await runner.resume_all()
    context.register_servicer(delivery_pb2.DESCRIPTOR, DeliveryServicer(store, runner, providers))
