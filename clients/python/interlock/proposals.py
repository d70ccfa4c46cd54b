"""Builds proposals, for `Client.propose` and `Client.preview`. The protos document each field."""

import os
from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Any

from interlock.json_input import check_json_value
from interlock.v1 import operations_pb2 as pb
from interlock.v1.command_pb2 import Command
from interlock.v1.git_pb2 import Git
from interlock.v1.proposal_pb2 import Proposal

StrPath = str | os.PathLike[str]
GitOperation = (
    (Git.Status | Git.Diff | Git.Commit | Git.Switch | Git.Push)
    | (Git.BranchList | Git.BranchCreate | Git.BranchDelete)
    | (Git.StashList | Git.StashPush | Git.StashPop | Git.StashApply | Git.StashDrop)
    | (Git.Revert | Git.RevertContinue | Git.RevertAbort)
    | (Git.Merge | Git.MergeContinue | Git.MergeAbort)
)


def write(path: StrPath, content: bytes | str, expected_sha256: str | None = None) -> Proposal:
    """Returns a proposal to write `content` to `path`. Overwriting a file requires `expected_sha256`."""
    data = content.encode() if isinstance(content, str) else content
    operation = pb.Write(path=os.fspath(path), content=data, expected_sha256=expected_sha256 or "")
    return _build_file_change([pb.Operation(write=operation)])


def edit(
    path: StrPath,
    old: str,
    new: str,
    encoding: str | None = None,
    *,
    count: int | None = None,
    replace_all: bool = False,
    expected_sha256: str | None = None,
) -> Proposal:
    """Returns a proposal to replace the literal text `old` with `new` in `path`. See `AsyncClient.edit`."""
    operation = pb.Edit(
        path=os.fspath(path),
        old_text=old,
        new_text=new,
        encoding=encoding or "",
        count=count or 0,
        all=replace_all,
        expected_sha256=expected_sha256 or "",
    )
    return _build_file_change([pb.Operation(edit=operation)])


def patch(diff: bytes | str) -> Proposal:
    """Returns a proposal to apply `diff`, in unified, git or `*** Begin Patch` format."""
    data = diff.encode(errors="surrogateescape") if isinstance(diff, str) else diff
    return _build_file_change([pb.Operation(patch=pb.Patch(diff=data))])


def delete(path: StrPath, expected_sha256: str | None = None) -> Proposal:
    """Returns a proposal to delete the file, symlink or directory tree at `path`."""
    return _build_file_change(
        [pb.Operation(delete=pb.Delete(path=os.fspath(path), expected_sha256=expected_sha256 or ""))]
    )


def move(
    source: StrPath,
    destination: StrPath,
    expected_sha256: str | None = None,
    destination_sha256: str | None = None,
) -> Proposal:
    """Returns a proposal to move `source` to `destination`.

    Replacing a file requires `destination_sha256`.
    """
    operation = pb.Move(
        source=os.fspath(source),
        destination=os.fspath(destination),
        expected_sha256=expected_sha256 or "",
        destination_sha256=destination_sha256 or "",
    )
    return _build_file_change([pb.Operation(move=operation)])


def rename(path: StrPath, name: str, expected_sha256: str | None = None) -> Proposal:
    """Returns a proposal to rename `path` to `name`, in the same directory."""
    operation = pb.Rename(path=os.fspath(path), name=name, expected_sha256=expected_sha256 or "")
    return _build_file_change([pb.Operation(rename=operation)])


def mkdir(path: StrPath) -> Proposal:
    """Returns a proposal to create the directory `path` and its missing parents."""
    return _build_file_change([pb.Operation(mkdir=pb.MakeDirectory(path=os.fspath(path)))])


def together(*changes: Proposal) -> Proposal:
    """Combines `changes` into one atomic proposal. Raises ValueError unless each is a file change."""
    if not all(change.HasField("files") for change in changes):
        raise ValueError("Only file changes can be proposed together.")
    return _build_file_change([operation for change in changes for operation in change.files.operations])


def read(path: StrPath, offset: int = 0, length: int = 0) -> Proposal:
    """Returns a proposal to read `length` bytes of `path` from `offset`. A `length` of 0 reads to the end."""
    file_read = pb.FileRead(path=os.fspath(path), offset=offset, length=length)
    return Proposal(family="file", kind="read", read=file_read)


def undo(
    action_ids: Iterable[str], paths: Iterable[StrPath] | None = None, except_paths: Iterable[StrPath] = ()
) -> Proposal:
    """Returns a proposal to reverse `action_ids`, which must be full ids.

    `paths` limits the undo, and `except_paths` excludes paths. Both are relative to the workspace's root.
    """
    undo_input = pb.Undo(
        action_ids=action_ids, paths=to_path_list(paths), except_paths=to_path_list(except_paths or None)
    )
    return Proposal(family="file", kind="undo", undo=undo_input)


def run(
    command: str, timeout: float | None = None, *, background: bool = False, unconfined: bool = False
) -> Proposal:
    """Returns a proposal to run `command` in bash, for at most `timeout` seconds. See `AsyncClient.run`."""
    command_input = Command(line=command, background=background, unconfined=unconfined)
    if timeout is not None:
        command_input.timeout.FromTimedelta(timedelta(seconds=timeout))
    return Proposal(family="terminal", kind="run", command=command_input)


def git(operation: GitOperation, *, unconfined: bool = False) -> Proposal:
    """Returns a proposal for one git `operation`, such as `Git.Status()`."""
    for field in Git.DESCRIPTOR.oneofs_by_name["operation"].fields:
        if field.message_type is getattr(operation, "DESCRIPTOR", None):
            git_input = Git(unconfined=unconfined)
            getattr(git_input, field.name).CopyFrom(operation)
            return Proposal(family="git", kind=field.name.partition("_")[0], git=git_input)
    raise TypeError("Give an operation such as Git.Status() or Git.Commit(message=...).")


def other(family: str, kind: str, data: Mapping[str, Any]) -> Proposal:
    """Returns a proposal for `kind` of `family`, with `data` as its JSON input."""
    check_json_value(data)
    proposal = Proposal(family=family, kind=kind)
    proposal.json.SetInParent()
    proposal.json.update(data)
    return proposal


def to_path_list(paths: Iterable[StrPath] | StrPath | None) -> list[str]:
    """Returns `paths` as a list of strings, or [] for None. Raises ValueError for an empty iterable."""
    if paths is None:
        return []
    path_list = (
        [os.fspath(paths)] if isinstance(paths, str | os.PathLike) else [os.fspath(path) for path in paths]
    )
    if not path_list:  # On the wire no paths means all paths.
        raise ValueError("The list of paths is empty. Name at least one.")
    return path_list


def _build_file_change(operations: list[pb.Operation]) -> Proposal:
    kinds = {str(operation.WhichOneof("kind")) for operation in operations}
    kind = kinds.pop() if len(kinds) == 1 else "change"
    return Proposal(family="file", kind=kind, files=pb.FileChange(operations=operations))
