"""The time by which stored data expires."""

import json
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import timedelta
from pathlib import Path

from interlock.units import to_nanoseconds
from interlock_common.concurrency import run_in_thread
from interlock_common.durable_io import write_private_file

_MIN_TOLERANCE = timedelta(hours=1)
_SAVE_INTERVAL = timedelta(minutes=10)


@dataclass(frozen=True)
class _State:
    """The clock's persistent state. The field names are the keys of its JSON file."""

    wall_ns: int  # The wall clock at the last reading.
    offset_ns: int = 0  # The sum of the forward jumps that are not trusted yet.
    remaining_ns: int = 0  # The running time until they are.


class RetentionClock:
    """The wall clock without its recent forward jumps, so that a wrong date deletes nothing.

    The tolerance is a tenth of `max_age`, and at least an hour. A larger jump is ignored until the process
    has run for the tolerance without a correction. Downtime and system sleep look like jumps, so they can
    delay expiry but never advance it. The file at `path` carries the state across restarts.
    """

    def __init__(self, path: Path, max_age: timedelta) -> None:
        self._path = path
        self._tolerance_ns = to_nanoseconds(max(max_age / 10, _MIN_TOLERANCE))
        self._monotonic_ns = time.monotonic_ns()
        self._saved: _State | None = None
        with suppress(OSError, ValueError, TypeError):
            self._saved = _State(**json.loads(path.read_bytes()))
        self._state = self._saved or _State(time.time_ns())

    async def get_time_ns(self) -> int:
        """Returns the trusted time, in nanoseconds since the epoch."""
        wall_ns, monotonic_ns = time.time_ns(), time.monotonic_ns()
        elapsed_ns, self._monotonic_ns = monotonic_ns - self._monotonic_ns, monotonic_ns
        jump_ns = wall_ns - self._state.wall_ns - elapsed_ns
        offset_ns, remaining_ns = self._state.offset_ns, self._state.remaining_ns - elapsed_ns
        if jump_ns > self._tolerance_ns:
            offset_ns, remaining_ns = offset_ns + jump_ns, self._tolerance_ns
        elif jump_ns < -self._tolerance_ns:
            offset_ns += jump_ns
        is_offset = offset_ns > 0 and remaining_ns > 0
        state = self._state = _State(wall_ns, offset_ns, remaining_ns) if is_offset else _State(wall_ns)
        if not self._saved or abs(wall_ns - self._saved.wall_ns) > to_nanoseconds(_SAVE_INTERVAL):
            with suppress(OSError):  # Expiry must go on when the disk is full.
                await run_in_thread(write_private_file, self._path, json.dumps(asdict(state)).encode())
                self._saved = state
        return wall_ns - state.offset_ns
