"""A process's persistent PostgreSQL connection, for liveness, distributed locks and notifications.

A dedicated thread uses the connection, so a slow or unavailable PostgreSQL doesn't block the event loop.
"""

import asyncio
import json
import select
import socket
import threading
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass, field

import psycopg

from interlock.errors import RequestError
from interlock.rpc.retry import RETRY_INTERVAL_SECONDS
from interlock.rpc.server import log
from interlock_common.database.base import DatabaseUnavailableError, Listener
from interlock_common.database.postgres.dialect import Connection
from interlock_common.database.postgres.pool import open_connection

_HEARTBEAT_SECONDS = 0.5
_SESSION_TIMEOUT_SECONDS = 10  # After this, PostgreSQL releases a stalled process's locks.
_LINGER_SECONDS = 0.005  # So that a busy process notifies in batches.
_POLL_SECONDS = 5
_MAX_PAYLOAD_BYTES = 7900  # PostgreSQL's limit is 8000.

_Topic = tuple[int, str]


@dataclass(eq=False)
class _LockRequest:
    """A task's request for the advisory lock `key`. Its callbacks run in `loop`."""

    key: int
    on_acquired: Callable[[], object]
    on_lost: Callable[[], object]
    loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)


class Coordinator:
    """Coordinates `replica` with the other processes. A `group` is the advisory lock key of a schema."""

    def __init__(self, url: str, replica: str) -> None:
        self._url = url
        self._replica = replica
        self._condition = threading.Condition()
        self._group_refcounts = Counter[int]()
        self._locked_groups: set[int] = set()
        self._lock_requests: list[_LockRequest] = []
        self._held_locks: dict[int, _LockRequest] = {}
        self._listeners: dict[_Topic, list[tuple[asyncio.AbstractEventLoop, Listener]]] = {}
        self._outgoing: dict[_Topic, dict[str, None]] = {}
        self._last_heartbeat_at = 0.0
        self._closed = threading.Event()
        self._wakeup_writer, self._wakeup_reader = socket.socketpair()
        self._wakeup_writer.setblocking(False)
        self._thread = threading.Thread(target=self._maintain_connection, daemon=True)
        self._thread.start()

    def join_group(self, group: int) -> None:
        """Blocks until the liveness lock of `group` is held, so that this replica's work doesn't look
        orphaned.
        """
        with self._condition:
            self._group_refcounts[group] += 1
            self._wake_thread()
            self._condition.wait_for(lambda: group in self._locked_groups, _SESSION_TIMEOUT_SECONDS)

    def leave_group(self, group: int) -> None:
        """Reverses one `join_group`. The last one releases the liveness lock and the listeners."""
        with self._condition:
            self._group_refcounts -= Counter([group])
            self._listeners = {
                key: listeners
                for key, listeners in self._listeners.items()
                if key[0] in self._group_refcounts
            }
        self._wake_thread()

    def notify_replicas(self, group: int, topic: str, key: str) -> None:
        """Queues `key` for the other replicas' listeners of `topic` in `group`."""
        with self._condition:
            if not self._outgoing:
                self._wake_thread()
            self._outgoing.setdefault((group, topic), {})[key] = None

    def add_listener(self, group: int, topic: str, callback: Listener) -> None:
        """Implements `Database.add_listener` for `group`."""
        with self._condition:
            self._listeners.setdefault((group, topic), []).append((asyncio.get_running_loop(), callback))

    @asynccontextmanager
    async def acquire_exclusive_lock(self, key: int) -> AsyncIterator[None]:
        """Implements `Database.acquire_exclusive_lock` with the advisory lock `key`."""
        acquired, lease = asyncio.Event(), asyncio.timeout(None)

        def expire_lease() -> None:
            if request in self._lock_requests and not lease.expired():
                lease.reschedule(0)

        async def watch_heartbeat() -> None:
            """In a network partition, PostgreSQL can reassign the lock before any error arrives."""
            timeout = _SESSION_TIMEOUT_SECONDS - 4 * _HEARTBEAT_SECONDS
            while time.monotonic() - self._last_heartbeat_at < timeout:  # noqa: ASYNC110
                await asyncio.sleep(_HEARTBEAT_SECONDS)
            expire_lease()

        request = _LockRequest(key, acquired.set, expire_lease)
        try:
            async with lease:
                self._lock_requests.append(request)
                self._wake_thread()
                await acquired.wait()
                watchdog = asyncio.create_task(watch_heartbeat())
                try:
                    yield
                finally:
                    watchdog.cancel()
        except TimeoutError:
            if lease.expired():
                raise DatabaseUnavailableError(
                    "The connection to PostgreSQL was lost, and a lock with it."
                ) from None
            raise
        finally:
            self._lock_requests.remove(request)
            self._wake_thread()

    def close(self) -> None:
        """Stops the thread, which releases all locks. Waits for up to a second."""
        self._closed.set()
        self._wake_thread()
        self._thread.join(1)

    def _wake_thread(self) -> None:
        with suppress(OSError):  # A wake-up is already pending, or the socket is closed.
            self._wakeup_writer.send(b".")

    def _maintain_connection(self) -> None:
        is_unavailable = False
        with self._wakeup_writer, self._wakeup_reader:
            while not self._closed.is_set():
                try:
                    with closing(open_connection(self._url)) as connection:
                        if is_unavailable:
                            log.warning("PostgreSQL is back.")
                        is_unavailable = False
                        self._serve_connection(connection)
                except (psycopg.Error, RequestError):
                    if not is_unavailable:
                        log.warning(
                            "The connection to PostgreSQL was lost. Calls are refused until it is back.",
                            extra={"reason": "UNAVAILABLE"},
                        )
                    is_unavailable = True
                with self._condition:
                    self._locked_groups.clear()
                    self._outgoing.clear()  # The other replicas' polling covers the loss.
                while self._held_locks:
                    _, request = self._held_locks.popitem()
                    _schedule_callback(request.loop, request.on_lost)
                self._closed.wait(RETRY_INTERVAL_SECONDS)

    def _serve_connection(self, connection: Connection) -> None:
        connection.add_notify_handler(self._handle_notification)
        connection.execute(f"SET idle_session_timeout = '{_SESSION_TIMEOUT_SECONDS}s'; LISTEN interlock")
        poll = select.poll()
        poll.register(connection, select.POLLIN)
        poll.register(self._wakeup_reader, select.POLLIN)
        polled_at = -float("inf")
        while not self._closed.is_set():
            if (now := time.monotonic()) - self._last_heartbeat_at > _HEARTBEAT_SECONDS:
                connection.execute("SELECT")
                self._last_heartbeat_at = now
            self._sync_locks(connection)
            self._send_notifications(connection)
            if now - polled_at > _POLL_SECONDS:
                polled_at = now
                for topic in list(self._listeners):
                    self._call_listeners(topic, None)
            for descriptor, _ in poll.poll(_HEARTBEAT_SECONDS * 1000):
                if descriptor == self._wakeup_reader.fileno():
                    self._wakeup_reader.recv(4096)
                else:
                    connection.pgconn.consume_input()
                    while notification := connection.pgconn.notifies():
                        self._handle_notification(
                            psycopg.Notify("", notification.extra.decode(), notification.be_pid)
                        )
        self._send_notifications(connection)

    def _sync_locks(self, connection: Connection) -> None:
        for group in set(self._group_refcounts) ^ self._locked_groups:
            verb = "unlock" if group in self._locked_groups else "lock"
            connection.execute(f"SELECT pg_advisory_{verb}_shared({group}, {int(self._replica, 16)})")
            with self._condition:
                self._locked_groups ^= {group}
                self._condition.notify_all()
        requests = list(self._lock_requests)
        for key in [key for key, request in self._held_locks.items() if request not in requests]:
            connection.execute("SELECT pg_advisory_unlock(%s)", (key,))
            del self._held_locks[key]
        for request in requests:
            query = "SELECT 1 WHERE pg_try_advisory_lock(%s)"
            if request.key not in self._held_locks and connection.execute(query, (request.key,)).rowcount:
                self._held_locks[request.key] = request
                _schedule_callback(request.loop, request.on_acquired)

    def _send_notifications(self, connection: Connection) -> None:
        with self._condition:
            outgoing, self._outgoing = self._outgoing, {}
        payloads = []
        for topic, keys in outgoing.items():
            payload = json.dumps([self._replica, *topic, list(keys)])
            fits = len(payload) <= _MAX_PAYLOAD_BYTES
            payloads.append(payload if fits else json.dumps([self._replica, *topic, [None]]))
        if payloads:
            connection.execute("SELECT pg_notify('interlock', unnest(%s::text[]))", (payloads,))
            time.sleep(_LINGER_SECONDS)

    def _handle_notification(self, notification: psycopg.Notify) -> None:
        with suppress(ValueError, TypeError):  # Any database client can send any payload.
            sender, group, topic, keys = json.loads(notification.payload)
            for key in keys if sender != self._replica else ():
                self._call_listeners((group, topic), key)

    def _call_listeners(self, topic: _Topic, key: str | None) -> None:
        for loop, callback in self._listeners.get(topic, ()):
            _schedule_callback(loop, callback, key)


def _schedule_callback(
    loop: asyncio.AbstractEventLoop, callback: Callable[..., object], *arguments: object
) -> None:
    with suppress(RuntimeError):  # The loop has closed.
        loop.call_soon_threadsafe(callback, *arguments)
