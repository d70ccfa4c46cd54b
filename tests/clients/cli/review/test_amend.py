"""The diff of an amended file."""

import hashlib

from interlock.v1.change_set_pb2 import PATH_KIND_FILE, FileDiff, PathState
from interlock_cli.review.amend import compute_amended_diff
from support.checks import assert_raises_reason


def test_amended_diff_different_local_file_raises_file_changed(tmp_path):
    before = PathState(kind=PATH_KIND_FILE, sha256=hashlib.sha256(b"previewed\n").hexdigest())
    diff = FileDiff(path="a.txt", before=before)
    (tmp_path / "a.txt").write_bytes(b"previewed\n")
    assert compute_amended_diff(str(tmp_path), diff, b"new\n").hunks
    (tmp_path / "a.txt").write_bytes(b"of this machine\n")
    with assert_raises_reason("FILE_CHANGED"):
        compute_amended_diff(str(tmp_path), diff, b"new\n")
