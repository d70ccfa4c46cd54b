"""Verifies a patch's result against the blob ids on git's `index` line."""

import hashlib
from itertools import pairwise

from interlock_file_mutation.patches.line_reader import make_patch_error
from interlock_file_mutation.patches.model import Effect, Section


def has_id(data: bytes, blob_id: str) -> bool:
    """Whether `blob_id` is a prefix of the id of `data`, in either SHA-1 or SHA-256."""
    for algorithm in ("sha1", "sha256") if blob_id else ():
        digest = hashlib.new(algorithm, b"blob %d\0" % len(data), usedforsecurity=False)
        digest.update(data)
        if digest.hexdigest().startswith(blob_id):
            return True
    return False


def is_verifiable(section: Section, old: bytes) -> bool:
    """Whether `section` was made from the content `old`, so that its `new_id` identifies the result."""
    if section.effect == Effect.CREATE:
        return bool(section.new_id) and not _is_placeholder(section.new_id)
    return bool(section.new_id) and (
        has_id(old, section.old_id) or has_id(_convert_to_lf(old), section.old_id)
    )


def verify_result(path: str, section: Section, old: bytes, new: bytes) -> None:
    """Raises INVALID_PATCH unless `new` has the `new_id` of `section`, which must be verifiable."""
    # With `core.autocrlf`, git hashes a CRLF file as LF.
    is_converted = bool(old) and not has_id(old, section.old_id)
    if not (has_id(new, section.new_id) or (is_converted and has_id(_convert_to_lf(new), section.new_id))):
        raise make_patch_error(
            section.patch_line,
            f"starts a diff of {path} whose result doesn't have the blob id on its `index` line, so a line "
            "or hunk is missing or altered. Send the whole patch. If you wrote or edited it by hand, "
            "delete the `index` line.",
        )


def _is_placeholder(blob_id: str) -> bool:
    """Whether `blob_id` is the empty file's id or two ascending runs, as in a model's `abc1234`."""
    run_count = 1 + sum(int(right, 16) != int(left, 16) + 1 for left, right in pairwise(blob_id))
    return run_count <= 2 or has_id(b"", blob_id)


def _convert_to_lf(data: bytes) -> bytes:
    return data.replace(b"\r\n", b"\n")
