"""Bypasses of agents' hooks. They are files in the home, so that they work while no server runs.

Hooks read `pause.json`. `pause-log/` holds an event for each change until a server publishes it.
"""

import json
import os
import time
from datetime import timedelta
from pathlib import Path

from google.protobuf.message import DecodeError
from google.protobuf.timestamp_pb2 import Timestamp

from interlock.errors import Reason, RequestError
from interlock.home import BYPASS_FILE, read_bypass_end
from interlock.units import format_duration
from interlock.v1.observation_pb2 import Event, Pause
from interlock_common.durable_io import sync_directory, write_private_file

MAX_DURATION = timedelta(hours=8)
_LOG_DIRECTORY = "pause-log"


def start_bypass(home: Path, duration: timedelta, actor: str) -> Timestamp:
    """Replaces any active bypass, and returns the new end."""
    if not timedelta(seconds=1) <= duration <= MAX_DURATION:
        raise RequestError(
            Reason.INVALID_REQUEST, f"A bypass lasts from 1s to {format_duration(MAX_DURATION)}."
        )
    until = Timestamp(seconds=round(time.time() + duration.total_seconds()))
    _write_record(home, Pause(until=until), actor)  # First, so that no bypass goes unrecorded.
    write_private_file(home / BYPASS_FILE, json.dumps({"until": until.seconds}).encode())
    return until


def end_bypass(home: Path, actor: str) -> bool:
    """Ends the bypass, and returns whether one was active."""
    was_active = read_bypass_end(home) is not None
    (home / BYPASS_FILE).unlink(missing_ok=True)  # First, so that a full disk can't keep agents unguarded.
    if was_active:
        sync_directory(home)
        _write_record(home, Pause(), actor)
    return was_active


def list_bypass_records(home: Path) -> list[Path]:
    """Returns the paths of the unpublished records, oldest first."""
    return sorted((home / _LOG_DIRECTORY).glob("*.event"))


def read_record(path: Path) -> Event | None:
    """Returns the event in the record at `path`, or None if it is corrupt."""
    try:
        event = Event.FromString(path.read_bytes())
    except DecodeError:
        return None
    return event if event.id == path.stem and event.HasField("pause") else None


def _write_record(home: Path, change: Pause, actor: str) -> None:
    now = time.time_ns()
    event = Event(id=f"{now:016x}{os.urandom(8).hex()}", source="host", actor=actor, pause=change)
    event.time.FromNanoseconds(now)
    write_private_file(home / _LOG_DIRECTORY / f"{event.id}.event", event.SerializeToString())
