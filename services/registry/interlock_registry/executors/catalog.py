"""The in-memory catalog of registered executors, with default entries for unregistered families."""

import asyncio
import time
from contextlib import suppress

from interlock.errors import InterlockError, Reason, RequestError, format_truncated_list
from interlock.v1 import registry_pb2 as pb
from interlock_common.concurrency import stop_task
from interlock_common.service.context import ServiceContext
from interlock_common.service.executor_channels import ExecutorChannels
from interlock_registry.executors.default_entries import BUILT_IN, DEFAULT_ENTRIES
from interlock_registry.executors.health import RegisteredExecutor, format_executor_key, get_executor_key
from interlock_registry.executors.store import RegistrationStore, StoredRegistration
from interlock_registry.placements import PlacementStore

_MAX_MISSED_HEARTBEATS = 3
_MAX_LISTED_NAMES = 30


class Catalog:
    """The catalog of a single registry, which trusts no probe result from before its start."""

    def __init__(self, context: ServiceContext, store: RegistrationStore, placements: PlacementStore) -> None:
        self._settings = context.settings.registry
        self._store = store
        self._placements = placements
        self._retired: set[RegisteredExecutor] = set()
        self._channels = ExecutorChannels(context)
        self._executors = {
            key: RegisteredExecutor(stored.registration) for key, stored in store.registrations.items()
        }
        self._probes: dict[RegisteredExecutor, asyncio.Task[None]] = {}
        self._save_lock = asyncio.Lock()
        context.exit_stack.push_async_callback(self._stop_probes)
        context.start_periodic_task(
            self._check_heartbeats, interval=self._settings.heartbeat.total_seconds() / 2
        )

    async def list_entries(self, family: str = "") -> list[pb.Entry]:
        """Returns the entries of `family`, by default of all families, without probing."""
        await self._load_replica_updates()
        await self._update_retired()
        names = [family] if family else self._list_family_names()
        return [entry for name in names for entry in self._get_entries(name)]

    async def register_executor(self, registration: pb.RegisterRequest) -> list[pb.Entry]:
        """Stores `registration` or counts it as a heartbeat, probes the executor and returns its entries."""
        executor = self._executors.get(get_executor_key(registration))
        if executor is None or executor.registration != registration:
            self._channels.get_channel(registration.route)  # A bad route must not displace a good one.
            executor = self._executors[get_executor_key(registration)] = RegisteredExecutor(registration)
        await self._probe(executor)
        await self._share_heartbeat(executor)
        return executor.entries

    async def find_machine(self, request: pb.ResolveRequest) -> str:
        """Returns the id of the machine whose executor serves `request`, or "" if no machine owns it."""
        return ""

    async def resolve_kind(self, name: str, kind: str, machine: str) -> pb.ResolveResponse:
        """Returns the entry and route for `kind` of family `name`.

        Does no I/O for a ready built-in executor.
        """
        key = format_executor_key(name, machine)
        executor = self._executors.get(key)
        # An outside executor may have died since its last heartbeat, and an approval would then hang.
        if not (executor and executor.is_ready and executor.registration.route.service):
            await self._load_replica_updates()
            if (executor := self._executors.get(key)) and kind in executor.responses:
                await self._probe(executor)
            executor = self._executors.get(key)
        responses = executor.responses if executor else self._get_default_responses(name)
        if kind not in responses:
            kinds = format_truncated_list(list(responses), _MAX_LISTED_NAMES)
            raise RequestError(Reason.UNKNOWN_KIND, f"The family {name} has no such kind. It has: {kinds}.")
        return responses[kind]

    async def probe_family(self, name: str) -> list[pb.Entry]:
        """Probes every executor of the family `name`, and returns the updated entries."""
        await self._load_replica_updates()
        await self._update_retired()
        if not (executors := self._find_executors(name)):
            return [response.entry for response in self._get_default_responses(name).values()]
        await asyncio.gather(*map(self._probe, executors))
        return self._get_entries(name)

    def _get_entries(self, name: str) -> list[pb.Entry]:
        registered = [entry for executor in self._find_executors(name) for entry in executor.entries]
        return registered or ([DEFAULT_ENTRIES[name]] if name in DEFAULT_ENTRIES else [])

    def _find_executors(self, name: str) -> list[RegisteredExecutor]:
        return [
            executor
            for executor in self._executors.values()
            if executor.name == name and executor not in self._retired
        ]

    async def _update_retired(self) -> None:
        """Hides the executors of a stopped machine that guards no workspace, until its next heartbeat."""
        timed_out = {
            executor
            for executor in self._executors.values()
            if executor.has_missed_heartbeats and executor.registration.route.machine
        }
        self._retired &= timed_out
        if timed_out:
            with suppress(InterlockError):  # Serve from memory while the database is unavailable.
                active_machines = {
                    placement.machine
                    for placement in await self._placements.find_placements("")
                    if placement.guarded
                }
                self._retired = {
                    executor
                    for executor in timed_out
                    if executor.registration.route.machine not in active_machines
                }

    def _list_family_names(self) -> list[str]:
        return sorted({executor.name for executor in self._executors.values()} | DEFAULT_ENTRIES.keys())

    def _get_default_responses(self, name: str) -> dict[str, pb.ResolveResponse]:
        if entry := DEFAULT_ENTRIES.get(name):
            return {entry.kind.name: pb.ResolveResponse(entry=entry)}
        if name in BUILT_IN:
            raise RequestError(Reason.UNAVAILABLE, f"The {name} executor is starting. Try again shortly.")
        families = format_truncated_list(self._list_family_names(), _MAX_LISTED_NAMES)
        raise RequestError(Reason.UNKNOWN_KIND, f"There is no such family. There are: {families}.")

    async def _probe(self, executor: RegisteredExecutor) -> None:
        """Concurrent callers share one probe, which continues if one of them is cancelled."""
        if executor not in self._probes:
            self._probes[executor] = asyncio.create_task(self._probe_and_save(executor))
        await asyncio.shield(self._probes[executor])

    async def _probe_and_save(self, executor: RegisteredExecutor) -> None:
        try:
            await executor.probe(
                self._channels.get_channel(executor.registration.route), self._settings.probe_timeout
            )
            await self._save_executor(executor)
        finally:
            del self._probes[executor]

    async def _save_executor(self, executor: RegisteredExecutor, *, is_heartbeat: bool = False) -> None:
        async with self._save_lock:
            if (
                self._executors[executor.key] is executor
            ):  # A later registration may have replaced it meanwhile.
                await self._store.save(executor, is_heartbeat=is_heartbeat)

    async def _load_replica_updates(self) -> None:
        """Loads the registrations that other replicas stored. A single registry has none to load."""

    async def _share_heartbeat(self, executor: RegisteredExecutor) -> None:
        """Tells other replicas of a heartbeat from `executor`. A single registry has none to tell."""

    async def _check_heartbeats(self) -> None:
        await self._load_replica_updates()
        cutoff = time.monotonic() - _MAX_MISSED_HEARTBEATS * self._settings.heartbeat.total_seconds()
        executors = list(self._executors.values())
        for executor in executors:
            if executor.last_contact_time < cutoff and executor not in self._probes:
                executor.mark_missed_heartbeats()
        for executor in executors:  # Save last, so that a write error can't leave a timed-out executor ready.
            await self._save_executor(executor)

    async def _stop_probes(self) -> None:
        for probe in list(self._probes.values()):
            await stop_task(probe)


class ReplicatedCatalog(Catalog):
    """A team's catalog, which shares registrations and probe results with the other replicas."""

    def __init__(self, context: ServiceContext, store: RegistrationStore, placements: PlacementStore) -> None:
        super().__init__(context, store, placements)
        self._wakeup_event = asyncio.Event()
        for stored in store.registrations.values():
            self._apply_stored(stored)
        store.add_listener(self._wakeup_event.set)
        context.start_periodic_task(self._follow_replicas, interval=0.05)

    async def find_machine(self, request: pb.ResolveRequest) -> str:
        return await self._placements.get_machine(request.workspace) if request.family in BUILT_IN else ""

    async def _share_heartbeat(self, executor: RegisteredExecutor) -> None:
        await self._save_executor(executor, is_heartbeat=True)

    async def _follow_replicas(self) -> None:
        await self._wakeup_event.wait()
        self._wakeup_event.clear()  # Before the read, so that a commit during the read still wakes this task.
        await self._load_replica_updates()

    async def _load_replica_updates(self) -> None:
        with suppress(InterlockError):  # Serve from memory while the database is unavailable.
            for stored in await self._store.read_updates():
                self._apply_stored(stored)

    def _apply_stored(self, stored: StoredRegistration) -> None:
        executor = self._executors.get(get_executor_key(stored.registration))
        if executor and executor.registration != stored.registration and not executor.has_status:
            return  # A newer registration is in progress on this replica.
        if not executor or executor.registration != stored.registration:
            executor = self._executors[get_executor_key(stored.registration)] = RegisteredExecutor(
                stored.registration
            )
        executor.import_status(stored.status)
