"""Plans and performs a file read."""

from interlock.errors import Reason, RequestError
from interlock.v1.action_pb2 import EFFECT_READ
from interlock.v1.executor_pb2 import Facts, Plan, Preview
from interlock.v1.operations_pb2 import FileRead
from interlock_file_mutation.facts import compute_digest
from interlock_file_mutation.planning.operations import check_expected_hash, require_file
from interlock_file_mutation.planning.overlay import WorkspaceOverlay
from interlock_file_mutation.planning.path_resolver import PathResolver


def build_read_outline(read: FileRead, resolver: PathResolver) -> Plan:
    """Returns the plan without the file's hash and size.

    The digest omits them, so an approval survives a save.
    """
    path = resolver.resolve_for_read(read.path)
    facts = Facts(kinds=["read"])
    facts.paths.add(path=path, effect=EFFECT_READ, via=resolver.get_request_path(path))
    resolved_read = FileRead(path=path, offset=read.offset, length=read.length)
    return Plan(digest=compute_digest([resolved_read]), facts=facts, preview=Preview(text=f"Read {path}"))


def plan_read(read: FileRead, overlay: WorkspaceOverlay, resolver: PathResolver) -> Plan:
    """Returns the outline of `read` with the file's hash and the size of the requested range."""
    plan = build_read_outline(read, resolver)
    path = plan.facts.paths[0].path
    node = require_file(overlay, path)
    check_expected_hash(path, node, read.expected_sha256)
    size = max(0, node.state.size - read.offset)
    size = min(size, read.length or size)
    if size > overlay.limits.output_bytes:
        message = (
            f"Reading {size:,} bytes of {path} exceeds the limit `output_bytes` "
            f"({overlay.limits.output_bytes:,}). Read it in parts, with `offset` and `length`."
        )
        raise RequestError(Reason.LIMIT_EXCEEDED, message, limit="output_bytes", path=path)
    plan.facts.size, plan.facts.paths[0].before_sha256 = size, node.state.sha256
    return plan


def read_bytes(read: FileRead, overlay: WorkspaceOverlay, plan: Plan) -> bytes:
    """Returns the range that `read` requests, from the content whose hash is in `plan`."""
    requested_bytes, offset = bytearray(), 0
    for chunk in overlay.blob_cache.iter_chunks(plan.facts.paths[0].before_sha256):
        start = max(0, read.offset - offset)
        requested_bytes += chunk[start : start + plan.facts.size - len(requested_bytes)]
        offset += len(chunk)
    return bytes(requested_bytes)
