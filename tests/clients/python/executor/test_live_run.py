"""The output buffer of LiveRun."""

import asyncio

from hypothesis import given, settings
from hypothesis import strategies as st

from interlock.executor import LiveRun
from interlock.v1.executor_pb2 import OUTCOME_SUCCEEDED, ExecuteRequest, Result

SUCCESS_RESULT = Result(outcome=OUTCOME_SUCCEEDED)
OUTPUT = bytes(range(251)) * 24_000
CHUNK_BYTES = 256 * 1024


async def write_and_read_chunks(sizes, max_output_bytes, offset):
    run, written = LiveRun(ExecuteRequest(), max_output_bytes), 0
    for size in sizes:
        run.write(OUTPUT[written : written + size])
        written += size
    run.set_result(SUCCESS_RESULT)
    *updates, last = [update async for update in run.stream_responses(offset)]
    assert last.result == SUCCESS_RESULT
    return [(update.output.offset, update.output.data) for update in updates]


@settings(max_examples=60)
@given(
    sizes=st.lists(st.sampled_from([0, 1, 1000, 200_000, CHUNK_BYTES, 700_000]), max_size=8),
    max_output_bytes=st.sampled_from([1, 1000, 2 * CHUNK_BYTES, 1_000_000]),
    offset=st.sampled_from([0, 1, CHUNK_BYTES, 900_000]),
)
def test_stream_responses_over_limit_yields_head_and_tail_at_original_offsets(
    sizes, max_output_bytes, offset
):
    chunks, total = asyncio.run(write_and_read_chunks(sizes, max_output_bytes, offset)), sum(sizes)
    end_offset = offset
    for start, data in chunks:
        assert data == OUTPUT[start : start + len(data)] != b""
        assert (
            start == end_offset
            or max_output_bytes // 2 <= end_offset < start <= total - max_output_bytes // 2
        )
        end_offset = start + len(data)
    assert end_offset == max(total, offset)
    assert sum(len(data) for _, data in chunks) <= max_output_bytes + 2 * CHUNK_BYTES


async def test_stream_responses_yields_output_as_written():
    run = LiveRun(ExecuteRequest(), 1000)
    updates = run.stream_responses(0)
    for data in (b"one", b"two"):
        asyncio.get_running_loop().call_soon(run.write, data)
        assert (await anext(updates)).output.data == data
    run.write(b"three")
    run.set_result(SUCCESS_RESULT)
    output, result = [update async for update in updates]
    assert (output.output.offset, output.output.data, result.result) == (6, b"three", SUCCESS_RESULT)
