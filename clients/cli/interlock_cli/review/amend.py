"""Opens a proposed file in the reviewer's editor, and computes the amended diff."""

import hashlib
import os
import subprocess
import tempfile
from pathlib import Path

from interlock.errors import Reason, RequestError
from interlock.v1.change_set_pb2 import OMISSION_BINARY, PATH_KIND_FILE, FileDiff
from interlock_common.workspace.diff import compute_hunks, to_diffable_bytes


def compute_amended_diff(root: str, diff: FileDiff, content: bytes) -> FileDiff:
    """Returns `diff` with `content` in place of the proposed content.

    `root` is the workspace's local root.
    """
    amended = FileDiff(
        path=diff.path, source=diff.source, copied=diff.copied, before=diff.before, after=diff.after
    )
    amended.after.size = len(content)
    old, new = to_diffable_bytes(_read_original_content(root, diff)), to_diffable_bytes(content)
    if old is None or new is None:
        amended.omission = OMISSION_BINARY
    if new is not None:
        amended.hunks.extend(compute_hunks(old or b"", new))
    return amended


def edit_content(path: str, content: bytes) -> bytes | None:
    """Opens `content` in the editor, and returns the saved bytes, or None if the editor fails (as with
    `:cq`).
    """
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    # A directory, so that the editor's swap and backup files are also private and removed.
    with tempfile.TemporaryDirectory(prefix="interlock-") as directory:
        file = Path(directory, Path(path).name)
        file.touch(0o600)
        file.write_bytes(content)
        # As in git, the editor is a shell command. The agent chose the file name, so pass it as an argument.
        exit_status = subprocess.call(["sh", "-c", f'{editor} "$@"', "sh", file])
        return file.read_bytes() if not exit_status and file.is_file() else None


def _read_original_content(root: str, diff: FileDiff) -> bytes:
    if not (diff.source or diff.before.kind == PATH_KIND_FILE):
        return b""
    file = Path(root, diff.source or diff.path)
    if not file.is_file():
        raise RequestError(Reason.FILE_CHANGED, f"{file} is not a file here, so it can't be amended.")
    content = file.read_bytes()
    # In a team, the workspace may be a directory with the same path on another machine.
    if not diff.source and hashlib.sha256(content).hexdigest() != diff.before.sha256:
        raise RequestError(
            Reason.FILE_CHANGED, f"{file} is not the file that was previewed, so it can't be amended."
        )
    return content
