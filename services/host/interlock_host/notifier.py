"""Runs the `notify.command` setting when actions become pending.

It watches the event log as a monitor, so it can't delay an action or see more than a monitor does.
"""

import asyncio
import os
import re
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress

from interlock.errors import InterlockError, Reason
from interlock.rpc.channel import open_stream
from interlock.rpc.server import log
from interlock.v1.action_pb2 import ACTION_STATE_PENDING, Action
from interlock.v1.identity_pb2 import ROLE_MONITOR, Identity
from interlock.v1.observation_pb2 import EventFilter, WatchRequest
from interlock.v1.observation_pb2_grpc import ObservationServiceStub
from interlock_common.concurrency import run_in_thread
from interlock_common.service.context import ServiceContext

_MONITOR = Identity(name="notifications", role=ROLE_MONITOR)
_DEBOUNCE_SECONDS = 0.25
_SECRET_VARIABLE = re.compile("INTERLOCK_(TOKEN|DATABASE)|PGPASSWORD|OTEL_.*HEADERS", re.IGNORECASE)


class NotificationStore:
    """Decides which process sends a notification. Outside a team there is only one, so it stores nothing."""

    async def claim_actions(self, actions: list[Action]) -> list[Action]:
        """Returns those of `actions` for which this process must notify. On InterlockError, retry later."""
        return actions


def start_notifier(context: ServiceContext, store: NotificationStore) -> None:
    """Runs `notify.command` for pending actions until the service of `context` stops."""
    notifier = _Notifier(context, store)
    context.start_periodic_task(notifier.watch_actions)
    context.start_periodic_task(
        notifier.notify_reviewer, interval=context.settings.notify.interval.total_seconds()
    )


class _Notifier:
    """Tracks the pending actions, and runs the command for those that are new."""

    def __init__(self, context: ServiceContext, store: NotificationStore) -> None:
        self._context = context
        self._store = store
        self._observation = ObservationServiceStub(context.get_channel_as(_MONITOR).stub_channel)
        self._cursor = ""
        self._pending_ids: set[str] = set()
        self._new_actions: dict[str, Action] = {}
        self._wakeup_event = asyncio.Event()

    async def watch_actions(self) -> None:
        """Applies action events from the last cursor until the stream ends."""
        request = WatchRequest(after=self._cursor) if self._cursor else WatchRequest(snapshot=True)
        request.filter.CopyFrom(EventFilter(types=["action"]))
        try:
            async with open_stream(self._observation.Watch(request)) as messages:
                async for message in messages:
                    for event in message.events:
                        self._track_action(event.action)
                    self._cursor = message.cursor
        except InterlockError as error:
            if error.has_reason(Reason.HISTORY_GONE):
                self._cursor = ""
                self._pending_ids.clear()
                self._new_actions.clear()
            elif not error.has_reason(Reason.UNAVAILABLE):
                raise

    async def notify_reviewer(self) -> None:
        """Waits for new pending actions, and runs the command once for all of them."""
        while not self._new_actions:
            self._wakeup_event.clear()
            await self._wakeup_event.wait()
            await asyncio.sleep(_DEBOUNCE_SECONDS)
        new_actions, self._new_actions = list(self._new_actions.values()), {}
        try:
            new_actions = await self._store.claim_actions(new_actions)
        except InterlockError:
            self._new_actions |= {
                action.id: action for action in new_actions if action.id in self._pending_ids
            }
            return
        if new_actions:
            await self._run_command(_build_variables(new_actions, len(self._pending_ids)))

    def _track_action(self, action: Action) -> None:
        if action.state != ACTION_STATE_PENDING:
            self._pending_ids.discard(action.id)
            self._new_actions.pop(action.id, None)
        elif action.id not in self._pending_ids:
            self._pending_ids.add(action.id)
            self._new_actions[action.id] = action
            self._wakeup_event.set()

    async def _run_command(self, variables: dict[str, str]) -> None:
        settings = self._context.settings.notify
        try:
            process = await run_in_thread(self._start_process, variables)  # asyncio's spawn blocks the loop.
        except OSError as error:
            log.warning("notify.command can't be started: %s.", error.strerror)
            return
        try:
            if exit_code := await run_in_thread(process.wait, settings.timeout.total_seconds()):
                log.warning("notify.command ended with the exit code %s.", exit_code)
        except subprocess.TimeoutExpired:
            log.warning("notify.command ran for longer than notify.timeout, and was killed.")
        finally:
            if process.returncode is None:
                with suppress(OSError):
                    os.killpg(process.pid, signal.SIGKILL)
                await run_in_thread(process.wait)

    def _start_process(self, variables: dict[str, str]) -> subprocess.Popen[bytes]:
        program, *arguments = self._context.settings.notify.command
        inherited = {
            name: value for name, value in os.environ.items() if not _SECRET_VARIABLE.fullmatch(name)
        }
        return subprocess.Popen(
            [os.path.expanduser(program), *arguments],
            cwd=self._context.home,  # Not the server's working directory, which is often a workspace.
            env=inherited | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )


def _build_variables(new_actions: Sequence[Action], pending_count: int) -> dict[str, str]:
    """Omits text that an agent controls, such as a title or path, since notification tools render markup."""
    first = new_actions[0]
    kind = f"{first.family}.{first.kind}"
    others = f", and {pending_count - 1:,} more waiting" if pending_count > 1 else ""
    values = {
        "SUMMARY": f"{first.requester} asks for {kind} in {first.workspace}{others}",
        "ID": first.id,
        "AGENT": first.requester,
        "WORKSPACE": first.workspace,
        "KIND": kind,
        "NEW": str(len(new_actions)),
        "TOTAL": str(pending_count),
    }
    return {f"INTERLOCK_WAITING_{name}": value for name, value in values.items()}
