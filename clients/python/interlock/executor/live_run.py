"""A run in progress: its output so far, the request to stop it, and its result."""

import asyncio
from bisect import bisect_right
from collections.abc import AsyncGenerator

from interlock.errors import InterlockError, Reason
from interlock.v1.executor_pb2 import ExecuteRequest, ExecuteResponse, Output, Result

_MAX_CHUNK_BYTES = 256 * 1024


class LiveRun:
    """Buffers about `max_output_bytes` of a run's output for its readers: half from the head, half from the
    tail.
    """

    def __init__(self, request: ExecuteRequest, max_output_bytes: int) -> None:
        self.request = request
        self.stop_reason: asyncio.Future[Reason.ValueType] = asyncio.get_running_loop().create_future()
        self._half_limit = max_output_bytes // 2
        self._chunks: list[tuple[int, bytearray]] = []
        self._size = 0
        self._progress, self._progress_count = "", 0
        self.result: Result | InterlockError | None = None
        self._changed = asyncio.Event()

    def write(self, data: bytes) -> None:
        """Appends `data` to the output. Never blocks on a reader."""
        for start in range(0, len(data), _MAX_CHUNK_BYTES):
            chunk = data[start : start + _MAX_CHUNK_BYTES]
            if self._chunks and len(self._chunks[-1][1]) + len(chunk) <= _MAX_CHUNK_BYTES:
                self._chunks[-1][1].extend(chunk)
            else:
                self._chunks.append((self._size, bytearray(chunk)))
            self._size += len(chunk)
        first_of_tail = self._find_chunk_index(self._half_limit) + 1
        del self._chunks[first_of_tail : max(0, self._find_chunk_index(self._size - self._half_limit))]
        self._notify_readers()

    def report_progress(self, progress: str) -> None:
        """Sends readers `progress`, a status before the first output.

        Repeat it for readers that attach later.
        """
        self._progress, self._progress_count = progress, self._progress_count + 1
        self._notify_readers()

    @property
    def buffered_bytes(self) -> int:
        """The size of the buffered output."""
        return sum(len(data) for _, data in self._chunks)

    def inherit_output(self, earlier: "LiveRun") -> None:
        """Adopts the output of `earlier`, a call that executed this run but could not return its result."""
        if not self._size:
            self._chunks, self._size = earlier._chunks, earlier._size

    def set_result(self, result: Result | InterlockError) -> None:
        """Ends the run with `result`. An InterlockError means that the result is not available yet."""
        self.result = result
        self._notify_readers()

    async def stream_responses(self, offset: int) -> AsyncGenerator[ExecuteResponse, None]:
        """Yields the output from `offset` onward, and then the result.

        Raises the result if it is an error.
        """
        seen_progress_count = 0
        while True:
            # Take it before reading, so that a write during the reads still wakes this task.
            changed = self._changed
            if seen_progress_count < self._progress_count and not self._size:
                seen_progress_count = self._progress_count
                yield ExecuteResponse(output=Output(offset=offset, progress=self._progress))
            while offset < self._size:
                index = self._find_chunk_index(offset)
                start, data = self._chunks[index]
                if offset >= start + len(data):  # The offset is in the discarded range.
                    offset = self._chunks[index + 1][0]
                    continue
                output = Output(offset=offset, data=bytes(data[offset - start :]))
                offset = start + len(data)
                yield ExecuteResponse(output=output)
            if isinstance(self.result, InterlockError):
                raise self.result
            if self.result is not None:
                yield ExecuteResponse(result=self.result)
                return
            await changed.wait()

    def _find_chunk_index(self, offset: int) -> int:
        return bisect_right(self._chunks, offset, key=lambda chunk: chunk[0]) - 1

    def _notify_readers(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
