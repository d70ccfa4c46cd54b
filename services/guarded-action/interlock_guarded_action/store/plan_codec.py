"""The stored form of a plan. A large plan is compressed."""

import zstandard

from interlock.v1.executor_pb2 import Plan

_MAX_UNCOMPRESSED_BYTES = 64 * 1024
_COMPRESSED_PREFIX = b"\0"  # No serialized message starts with field number 0.
_WINDOW_LOG = 27  # A hunk repeats a changed line, which can be as long as the largest editable file.


def encode_plan(plan: Plan) -> bytes:
    """Returns the bytes to store for `plan`."""
    data = plan.SerializeToString()
    if len(data) <= _MAX_UNCOMPRESSED_BYTES:
        return data
    parameters = zstandard.ZstdCompressionParameters.from_level(1, window_log=_WINDOW_LOG, enable_ldm=True)
    return _COMPRESSED_PREFIX + zstandard.ZstdCompressor(compression_params=parameters).compress(data)


def decode_plan(data: bytes) -> Plan:
    """The inverse of `encode_plan`."""
    if data.startswith(_COMPRESSED_PREFIX):
        data = zstandard.decompress(data[len(_COMPRESSED_PREFIX) :])
    return Plan.FromString(data)
