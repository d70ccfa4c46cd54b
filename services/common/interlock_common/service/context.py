"""The resources that the host gives a service, and their lifetime."""

import asyncio
import socket
from collections.abc import Callable, Coroutine, Sequence
from contextlib import AsyncExitStack
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

from google.protobuf.descriptor import FileDescriptor

from interlock.rpc.channel import Channel
from interlock.rpc.server import log, to_public_error
from interlock.v1.identity_pb2 import Identity
from interlock_common.auth.tokens import TokenAuthority
from interlock_common.concurrency import stop_task
from interlock_common.config.settings import Settings
from interlock_common.database import Database, Migration, ensure_machine_id, is_postgres, open_database
from interlock_common.database.outbox import Outbox
from interlock_common.database.retention_clock import RetentionClock

REPLICATED_SERVICES = ("observation", "registry", "guarded-action")  # The others run once on each machine.


class ChannelFactory(Protocol):
    """The type of `ServiceContext.get_channel`."""

    def __call__(self, service: str, machine: str = "") -> Channel:
        """Returns a channel to `service`. In a team, a per-machine caller's `machine` defaults to its own."""


class ServiceContext:
    """The argument of a service's `start`, which registers servicers and pushes cleanup on `exit_stack`."""

    database: Database  # The service's tables, once it has opened them.

    def __init__(
        self,
        name: str,
        home: Path,
        settings: Settings,
        tokens: TokenAuthority,
        get_channel: ChannelFactory,
        get_channel_as: Callable[[Identity], Channel],
    ) -> None:
        self.name = name
        self.home = home
        self.settings = settings
        self.tokens = tokens
        self.get_channel = get_channel  # To another service, by its name.
        self.get_channel_as = get_channel_as  # To any service, as the given identity.
        self.address = ""  # This process's gRPC address. The host sets it before `start`.
        self.servicers: dict[str, object] = {}
        self.early_exit_stack = AsyncExitStack()  # Unwinds while all services still accept calls.
        self.exit_stack = AsyncExitStack()

    @cached_property
    def machine_id(self) -> str:
        """The id of this home."""
        return ensure_machine_id(self.home)

    @cached_property
    def team_machine_id(self) -> str:
        """`machine_id` in a team, and otherwise empty."""
        return self.machine_id if is_postgres(self.settings.database) else ""

    @property
    def machine_name(self) -> str:
        """This machine's display name in a team, and otherwise empty."""
        return self.team_machine_id and (
            self.settings.machine or f"{socket.gethostname()}-{self.machine_id[:4]}"
        )

    def open_database(self, migrations: Sequence[Migration]) -> Database:
        """Opens the service's database until it stops, applies `migrations`, and sets `database`."""
        database = open_database(
            self.home, self.settings.database, self.name, shared=self.name in REPLICATED_SERVICES
        )
        self.exit_stack.callback(database.close)
        database.apply_migrations(self.name, migrations)
        self.database = database
        return database

    def open_retention_clock(self, max_age: timedelta) -> RetentionClock:
        """Returns the service's clock for expiring data that is kept for `max_age`."""
        return RetentionClock(self.home / "clocks" / f"{self.name}.json", max_age)

    def open_outbox(self, database: Database) -> Outbox:
        """Creates the outbox in `database`, and relays its events until the service stops."""
        outbox = Outbox(database, self.name, self.get_channel("observation"))
        self.exit_stack.push_async_callback(outbox.flush)
        self.start_periodic_task(outbox.relay_events)
        return outbox

    def register_servicer(self, proto_file: FileDescriptor, servicer: object) -> None:
        """Serves the only gRPC service of `proto_file` with `servicer` until the service stops."""
        (service,) = proto_file.services_by_name.values()
        self.servicers[service.full_name] = servicer
        self.exit_stack.callback(self.servicers.pop, service.full_name)

    def start_periodic_task(
        self, work: Callable[[], Coroutine[Any, Any, object]], interval: float = 1
    ) -> None:
        """Runs `work` repeatedly until the service stops, sleeping `interval` seconds after it returns or
        fails.
        """

        async def run_periodically() -> None:
            while True:
                try:
                    await work()
                except Exception as error:
                    log_fields = {"service": self.name, "reason": to_public_error(error).reason}
                    log.warning("A background job failed, and starts again.", extra=log_fields)
                await asyncio.sleep(interval)

        self.exit_stack.push_async_callback(stop_task, asyncio.create_task(run_periodically()))
