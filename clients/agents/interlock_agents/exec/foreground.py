"""The process that the shell waits for. It mirrors the agent's stops and exit, and forwards signals."""

import fcntl
import os
import resource
import signal
import socket
from collections.abc import Callable
from dataclasses import dataclass

from interlock_agents.exec.channel import MessageType, receive_message
from interlock_agents.exec.processes import is_stopped, send_signal

_STOP_SIGNALS = {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
_TERMINATION_SIGNALS = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM}
_OTHER_SIGNALS = {signal.SIGALRM, signal.SIGCONT, signal.SIGUSR1, signal.SIGUSR2, signal.SIGWINCH}
WAITED_SIGNALS = {*_STOP_SIGNALS, *_TERMINATION_SIGNALS, *_OTHER_SIGNALS, signal.SIGIO}

_SI_KERNEL = 0x80


@dataclass
class Outcome:
    """What the supervisor reported before it finished or died."""

    wait_status: int | None = None  # None if the agent has not exited.
    start_failure: tuple[int, str] | None = None  # The exit code and the cause.
    unrecorded_reason: str = ""
    is_supervisor_dead: bool = False


class Foreground:
    """Follows the supervisor at `channel`. The caller must have blocked `WAITED_SIGNALS`."""

    def __init__(self, channel: socket.socket, print_notice: Callable[[str], None]) -> None:
        self._channel = channel
        self._print_notice = print_notice
        self._agent_pid = 0
        self._early_signals: list[int] = []
        self._outcome = Outcome()

    def wait_for_outcome(self) -> Outcome:
        """Returns once the agent has exited and its writes are recorded, or the supervisor has failed."""
        fcntl.fcntl(self._channel, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(self._channel, fcntl.F_SETFL, os.O_ASYNC)
        signal.raise_signal(signal.SIGIO)  # For the messages that are already queued.
        while True:
            # Lower numbers come first, so the SIGINT that ended the agent precedes the SIGIO for its exit.
            received = signal.sigwaitinfo(WAITED_SIGNALS)
            if received.si_signo == signal.SIGIO:
                if self._handle_messages():
                    return self._outcome
            elif self._outcome.wait_status is None:
                self._forward_signal(received)
            elif received.si_signo in _TERMINATION_SIGNALS:
                self._outcome.unrecorded_reason = "the wait was interrupted"
                return self._outcome

    def _handle_messages(self) -> bool:
        """Handles the queued messages, and returns whether the outcome is complete."""
        while True:
            try:
                message_type, value = receive_message(self._channel)
            except BlockingIOError:
                return False
            except (EOFError, ConnectionError):
                self._outcome.is_supervisor_dead = True
                return True
            match message_type:
                case MessageType.STARTED:
                    self._agent_pid = value
                    for signal_number in self._early_signals:
                        send_signal(self._agent_pid, signal_number)
                case MessageType.STOPPED if is_stopped(self._agent_pid):  # It may have been continued since.
                    raise_with_default_action(value)
                case MessageType.NOTICE:
                    self._print_notice(value)
                case MessageType.EXITED:
                    self._outcome.wait_status = value
                case MessageType.START_FAILED:
                    self._outcome.start_failure = value[0], value[1]
                    return True
                case MessageType.RECORDED:
                    self._outcome.unrecorded_reason = value
                    return True

    def _forward_signal(self, received: signal.struct_siginfo) -> None:
        """Sends the signal to the agent, unless it was sent to the process group that the agent is in."""
        if not self._agent_pid:
            self._early_signals.append(received.si_signo)
            return
        if received.si_signo == signal.SIGCONT:
            is_delivered = not is_stopped(self._agent_pid)
        elif received.si_code == _SI_KERNEL:  # From the terminal, which sends a hangup only to the leader.
            is_delivered = received.si_signo != signal.SIGHUP or os.getsid(0) != os.getpid()
        else:
            is_delivered = received.si_pid == self._agent_pid
        if not is_delivered:
            send_signal(self._agent_pid, received.si_signo)


def raise_with_default_action(signal_number: int) -> None:
    """Stops or terminates this process with `signal_number`, so that the shell sees the agent's state."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A core file of this process could replace the agent's.
    if signal_number not in (signal.SIGKILL, signal.SIGSTOP):
        signal.signal(signal_number, signal.SIG_DFL)
    signal.raise_signal(signal_number)
    signal.pthread_sigmask(signal.SIG_SETMASK, signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal_number]))
