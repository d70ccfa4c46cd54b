"""Prints a run's output, either as stored or live."""

import codecs
import time
from collections.abc import Iterator

from interlock import Client
from interlock.errors import Reason, RequestError
from interlock.v1.executor_pb2 import Output
from interlock_cli.render.terminal import err, out


def iter_output_segments(client: Client, action_id: str) -> Iterator[tuple[int, bytes]]:
    """Yields each contiguous segment of the stored output, with the count of missing bytes before it."""
    missing_bytes, segment, end_offset = 0, bytearray(), 0
    for chunk in client.stream_output(action_id, follow=False):
        if chunk.offset > end_offset:
            yield missing_bytes, bytes(segment)
            missing_bytes, segment = chunk.offset - end_offset, bytearray()
        segment += chunk.data
        end_offset = chunk.offset + len(chunk.data)
    if segment:
        yield missing_bytes, bytes(segment)


def print_output(client: Client, action_id: str, *, as_json: bool) -> None:
    """Prints the complete output, or raises LIMIT_EXCEEDED: a truncated file must not be mistaken for the
    file.
    """
    segments = list(iter_output_segments(client, action_id))
    if missing_bytes := sum(missing_bytes for missing_bytes, _ in segments):
        raise RequestError(
            Reason.LIMIT_EXCEEDED,
            f"{missing_bytes:,} bytes of the output were not kept, because of the limit output_bytes.",
            hint="`interlock show` prints the rest. Read a large file in parts with `cat --offset --length`.",
        )
    data = b"".join(data for _, data in segments)
    if as_json:
        out.write_json(Output(data=data))
    else:
        out.write_bytes(data)


_PROGRESS_INTERVAL_SECONDS = 2


def follow_output(client: Client, action_id: str, *, as_json: bool) -> None:
    """Prints output until the action is final: exact bytes to a pipe, and escaped text to a terminal."""
    decoder, end_offset = codecs.getincrementaldecoder("utf-8")("surrogateescape"), 0
    next_progress = 0.0
    for chunk in client.stream_output(action_id):
        if chunk.offset > end_offset:
            err.write_line((f"[{chunk.offset - end_offset:,} bytes of output were not kept]", "yellow"))
        end_offset = chunk.offset + len(chunk.data)
        if chunk.progress:
            if time.monotonic() >= next_progress:
                err.write_line((chunk.progress, "dim"))
                next_progress = time.monotonic() + _PROGRESS_INTERVAL_SECONDS
        elif as_json:
            out.write_json(chunk)
        elif out.is_terminal:
            out.write_text(decoder.decode(chunk.data))
        else:
            out.write_bytes(chunk.data)
        out.flush()
    out.write_text(decoder.decode(b"", final=True))
