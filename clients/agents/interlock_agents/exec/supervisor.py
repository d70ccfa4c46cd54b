"""The process that traces an agent and all its descendants, and divides their writes into spools.

The agent stays in the foreground process group, so the terminal signals it directly. The supervisor moves to
a session of its own, and exits after its last descendant.
"""

import errno
import os
import selectors
import signal
import socket
import struct
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from interlock_agents.exec.channel import MessageType, send_message
from interlock_agents.exec.manifest import Manifest
from interlock_agents.exec.processes import become_subreaper, send_signal
from interlock_agents.exec.recorder import Recorder
from interlock_agents.exec.rules import RulePoller
from interlock_agents.exec.server import ServerClient
from interlock_agents.hooks import supervisor_link
from interlock_common.tracer.config import TracerConfig
from interlock_common.tracer.trace import BlockedWrite, ImageFailure
from interlock_common.tracer.tracer import Tracer, TracingUnavailableError

_BURST_SECONDS = 0.7
_TICK_SECONDS = 0.1
_EXIT_RETRY_SECONDS = 3  # How long the prompt waits for an unavailable server.
_FINAL_RETRY_SECONDS = 60  # After that, the next `interlock exec` records the remaining spools.
_MAX_NOTICES = 20
_MAX_REQUEST_BYTES = 4096
_EXIT_CANNOT_EXECUTE, _EXIT_NOT_FOUND = 126, 127
_PEER_CREDENTIALS = struct.Struct("3i")


class Supervisor:
    """Runs one agent under the tracer, and reports its state on `channel`. Create it in a forked process."""

    def __init__(
        self,
        client: ServerClient,
        manifest: Manifest,
        rules: RulePoller,
        byte_budget: int,
        channel: socket.socket,
    ) -> None:
        self._client = client
        self._manifest = manifest
        self._rules = rules
        self._channel = channel
        self._applied_rules = rules.write_rules
        self._spool_index = 0
        config = TracerConfig(
            str(manifest.get_spool_path(self._spool_index)),
            write_rules=rules.write_rules,
            byte_budget=byte_budget,
            workspace_roots=(os.fsencode(manifest.root),),
        )
        self._tracer = Tracer(config, self._report_refusal)
        self._selector = selectors.DefaultSelector()
        self._agent_pid = 0  # Zero once the agent is reaped.
        self._has_descendants = True
        self._burst_deadline: float | None = None
        self._exit_deadline: float | None = None
        self._open_calls: set[str] = set()
        self._exclusive_call: str | None = None  # The tool call that owns the current spool.
        self._notices: set[str] = set()

    def run_agent(
        self, arguments: Sequence[str], environment: Mapping[str, str], signal_mask: set[int]
    ) -> None:
        """Starts `arguments` with `signal_mask`, and returns once every descendant has exited."""
        become_subreaper()
        self._listen_for_hooks()

        def restore_mask() -> None:
            signal.pthread_sigmask(signal.SIG_SETMASK, signal_mask)

        try:
            self._agent_pid = self._tracer.spawn(arguments, environment, restore_mask)
        except (OSError, TracingUnavailableError) as error:
            exit_code = _EXIT_NOT_FOUND if isinstance(error, FileNotFoundError) else _EXIT_CANNOT_EXECUTE
            cause = f"{arguments[0]}: {getattr(error, 'strerror', None) or error}"
            send_message(self._channel, MessageType.START_FAILED, [exit_code, cause])
            return
        _detach_from_terminal()
        send_message(self._channel, MessageType.STARTED, self._agent_pid)
        self._recorder = Recorder(self._client, self._manifest)
        self._rules.start_polling()
        self._watch_children()
        self._register(self._channel.fileno(), self._handle_foreground_exit)
        self._register(self._tracer.fileno(), self._tracer.handle_notifications)
        self._reap_children()
        while self._has_descendants:
            for key, _ in self._selector.select(_TICK_SECONDS):
                if self._has_descendants:
                    key.data()
            if self._has_descendants:
                self._run_timers()
        self._wait_for_recorder()

    def _register(self, descriptor: int, handler: Callable[[], None]) -> None:
        self._selector.register(descriptor, selectors.EVENT_READ, handler)

    def _watch_children(self) -> None:
        read_fd, write_fd = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(write_fd, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda _number, _frame: None)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])

        def handle_wakeup() -> None:
            os.read(read_fd, 4096)
            self._reap_children()

        self._register(read_fd, handle_wakeup)

    def _reap_children(self) -> None:
        agent_status = None
        try:
            while (result := os.waitpid(-1, os.WNOHANG | os.WUNTRACED))[0]:
                pid, status = result
                if pid == self._agent_pid and os.WIFSTOPPED(status):
                    send_message(self._channel, MessageType.STOPPED, os.WSTOPSIG(status))
                elif pid == self._agent_pid:
                    self._agent_pid, agent_status = 0, status
        except ChildProcessError:
            self._has_descendants = False
            self._tracer.finish()
            self._recorder.submit_spool(self._manifest.get_spool_path(self._spool_index))
        if agent_status is not None:
            send_message(self._channel, MessageType.EXITED, agent_status)
            if self._has_descendants:
                self._close_calls()
                self._recorder.submit_spool(self._rotate_spool())
            self._exit_deadline = time.monotonic() + _EXIT_RETRY_SECONDS
            self._recorder.submit_callback(partial(send_message, self._channel, MessageType.RECORDED, ""))

    def _handle_foreground_exit(self) -> None:
        self._selector.unregister(self._channel.fileno())
        if self._agent_pid:  # SIGKILL is the only signal that the foreground process can't forward.
            send_signal(self._agent_pid, signal.SIGKILL)

    def _run_timers(self) -> None:
        now = time.monotonic()
        if (write_rules := self._rules.write_rules) is not self._applied_rules:
            if write_rules != self._applied_rules:
                self._tracer.set_write_rules(write_rules)
            self._applied_rules = write_rules
        if self._burst_deadline is None:
            self._burst_deadline = now + _BURST_SECONDS if self._tracer.has_records() else None
        # While the server is busy or unavailable, one spool grows, so each file is backed up only once.
        elif now >= self._burst_deadline and self._exclusive_call is None and self._recorder.is_idle:
            self._recorder.submit_spool(self._rotate_spool())
        self._release_prompt_on_error()

    def _release_prompt_on_error(self) -> None:
        if (
            self._exit_deadline
            and time.monotonic() >= self._exit_deadline
            and (error := self._recorder.error)
        ):
            self._exit_deadline = None
            send_message(self._channel, MessageType.RECORDED, error.reason)

    def _wait_for_recorder(self) -> None:
        deadline = time.monotonic() + _FINAL_RETRY_SECONDS
        while not self._recorder.is_idle:
            if self._recorder.error and (time.monotonic() >= deadline or not self._manifest.path.exists()):
                return
            self._release_prompt_on_error()
            time.sleep(_TICK_SECONDS)
        self._manifest.delete_if_recorded()

    def _rotate_spool(self) -> Path:
        """Continues in a new spool, and returns the finished one."""
        finished_spool = self._manifest.get_spool_path(self._spool_index)
        self._spool_index += 1
        self._burst_deadline = None
        self._tracer.rotate_spool(str(self._manifest.get_spool_path(self._spool_index)))
        return finished_spool

    def _report_refusal(self, refusal: BlockedWrite | ImageFailure) -> None:
        if isinstance(refusal, BlockedWrite):
            cause = f"the rule {refusal.rule} denies it. {refusal.reason}"
        elif refusal.error_number == errno.EDQUOT:
            cause = "its backup would exceed backups.quota."
        else:
            cause = f"it can't be backed up: {os.strerror(refusal.error_number)}."
        notice = f"Blocked a write to {os.fsdecode(refusal.path)}: {cause}"
        if notice not in self._notices and len(self._notices) < _MAX_NOTICES:
            self._notices.add(notice)
            send_message(self._channel, MessageType.NOTICE, notice)

    def _listen_for_hooks(self) -> None:
        listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        listener.bind(supervisor_link.get_socket_address(self._manifest.id))
        listener.listen()

        def accept_connection() -> None:
            connection = listener.accept()[0]
            credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _PEER_CREDENTIALS.size)
            if _PEER_CREDENTIALS.unpack(credentials)[1] == os.getuid():  # The address has no permissions.
                self._register(connection.fileno(), partial(self._handle_hook_request, connection))
            else:
                connection.close()

        self._register(listener.fileno(), accept_connection)

    def _handle_hook_request(self, connection: socket.socket) -> None:
        """Handles one request of `supervisor_link`. Closing `connection` is the response."""
        self._selector.unregister(connection.fileno())
        request = b""
        with suppress(OSError):
            request = connection.recv(_MAX_REQUEST_BYTES)
        operation, _, call_id = request.decode(errors="replace").partition(" ")
        if operation == supervisor_link.BEGIN_CALL:
            self._recorder.submit_spool(self._rotate_spool())
            self._exclusive_call = None if self._open_calls else call_id
            self._open_calls.add(call_id)
        elif operation == supervisor_link.END_CALL:
            self._open_calls.discard(call_id)
            if call_id == self._exclusive_call:
                self._exclusive_call = None
                self._recorder.submit_tool_call(self._rotate_spool(), connection)
                return
        elif operation == supervisor_link.END_TURN:
            self._close_calls()
        elif operation == supervisor_link.FLUSH and self._tracer.has_records():
            self._exclusive_call = None
            self._recorder.submit_spool(self._rotate_spool())
        if operation == supervisor_link.FLUSH:
            self._recorder.submit_callback(connection.close)
        else:
            connection.close()

    def _close_calls(self) -> None:
        self._open_calls.clear()
        self._exclusive_call = None


def _detach_from_terminal() -> None:
    """Leaves the terminal's session, and closes the inherited descriptors, whose readers wait for EOF."""
    os.setsid()
    os.chdir("/")
    null_fd = os.open(os.devnull, os.O_RDWR)
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError):
            if os.get_inheritable(descriptor):
                os.dup2(null_fd, descriptor)
