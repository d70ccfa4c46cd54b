"""The messages that a supervisor sends to its foreground process."""

import json
import socket
from contextlib import suppress
from enum import StrEnum
from typing import Any

_MAX_MESSAGE_BYTES = 2**16


class MessageType(StrEnum):
    """The type of a message. The comments name its value."""

    STARTED = "started"  # The agent's pid.
    START_FAILED = "start-failed"  # The exit code and the cause.
    STOPPED = "stopped"  # The signal number.
    NOTICE = "notice"  # A line for the user.
    EXITED = "exited"  # The agent's wait status.
    RECORDED = "recorded"  # Why the writes up to the agent's exit are not recorded yet, or an empty string.


def send_message(channel: socket.socket, message_type: MessageType, value: object = None) -> None:
    """Sends a message, unless the foreground process has exited."""
    with suppress(OSError):
        channel.send(json.dumps([message_type, value]).encode())


def receive_message(channel: socket.socket) -> tuple[MessageType, Any]:
    """Returns the next message. Raises EOFError once the supervisor has exited, or else BlockingIOError."""
    if not (data := channel.recv(_MAX_MESSAGE_BYTES, socket.MSG_DONTWAIT)):
        raise EOFError
    message_type, value = json.loads(data)
    return MessageType(message_type), value
