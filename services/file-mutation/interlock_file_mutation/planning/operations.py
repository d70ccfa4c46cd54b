"""Applies each operation of a file change to an overlay."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from interlock.errors import InterlockError, Reason, RequestError
from interlock.v1 import operations_pb2 as pb
from interlock_common.workspace import paths
from interlock_file_mutation.fs.node import ABSENT, DIRECTORY, FILE, Node
from interlock_file_mutation.planning.overlay import WorkspaceOverlay
from interlock_file_mutation.planning.patch import PatchPlanner
from interlock_file_mutation.planning.path_resolver import PathResolver
from interlock_file_mutation.text.replace import apply_edit


class OperationPlanner:
    """Validates the operations of a `FileChange` and applies them to `overlay`."""

    def __init__(self, overlay: WorkspaceOverlay, resolver: PathResolver) -> None:
        self._overlay = overlay
        self._resolver = resolver

    def plan(self, change: pb.FileChange) -> None:
        """Applies the operations of `change` in order. Each sees the results of the earlier ones."""
        if not change.operations:
            raise RequestError(Reason.INVALID_REQUEST, "The change has no operations.")
        if len(change.operations) > self._overlay.limits.paths:
            message = (
                f"The change has more operations than the limit `paths` ({self._overlay.limits.paths:,})."
            )
            raise RequestError(Reason.LIMIT_EXCEEDED, message, limit="paths")
        handlers: dict[str, Callable[[Any], None]] = {  # By field name in `Operation.kind`.
            "write": self._plan_write,
            "edit": self._plan_edit,
            "patch": self._plan_patch,
            "delete": self._plan_delete,
            "move": self._plan_move,
            "rename": self._plan_rename,
            "mkdir": self._plan_mkdir,
        }
        for operation in change.operations:
            kind = operation.WhichOneof("kind")
            if kind is None:
                raise RequestError(
                    Reason.INVALID_REQUEST,
                    "An operation is empty, or of a kind that this server does not support.",
                )
            self._overlay.kinds.add(kind)
            try:
                handlers[kind](getattr(operation, kind))
            except InterlockError as error:
                if "hint" in error.metadata:
                    error.metadata |= self._get_alias_metadata(error.metadata["path"])
                raise
            self._overlay.collect_garbage()

    def _plan_write(self, write: pb.Write) -> None:
        if write.path.endswith("/"):
            raise RequestError(Reason.INVALID_PATH, "The `path` of a write can't end in `/`.")
        path = self._resolver.resolve_for_write(write.path, follow=True)
        node = self._overlay.get(path)
        if node.kind == DIRECTORY:
            raise RequestError(Reason.INVALID_PATH, f"{path} is a directory.", path=path)
        if node.kind == FILE and not write.expected_sha256:
            message = f"{path} exists. Read it, and pass its hash as expected_sha256 to overwrite it."
            raise RequestError(Reason.HASH_REQUIRED, message, path=path)
        check_expected_hash(path, node, write.expected_sha256)
        self._overlay.put_file(path, write.content)

    def _plan_edit(self, edit: pb.Edit) -> None:
        path = self._resolver.resolve_for_write(edit.path, follow=True)
        check_expected_hash(path, require_file(self._overlay, path), edit.expected_sha256)
        check_size = partial(self._overlay.check_size, path)
        self._overlay.put_file(path, apply_edit(path, self._overlay.read(path), edit, check_size))

    def _plan_patch(self, patch: pb.Patch) -> None:
        PatchPlanner(self._overlay, self._resolver, final_newline=patch.final_newline).plan(patch.diff)

    def _plan_delete(self, delete: pb.Delete) -> None:
        for path in self._pin_subtree(delete.path, delete.expected_sha256):
            self._overlay.remove(path)

    def _plan_move(self, move: pb.Move) -> None:
        source_paths = self._pin_subtree(move.source, move.expected_sha256)
        source, is_directory = source_paths[0], self._overlay.get(source_paths[0]).kind == DIRECTORY
        if move.destination.endswith("/") and not is_directory:
            raise RequestError(
                Reason.INVALID_PATH,
                f"The destination {move.destination} ends in `/`. Specify the full path, including the "
                "file name.",
            )
        destination = self._resolver.resolve_for_write(
            move.destination, follow=False, as_directory=is_directory
        )
        if (destination_node := self._overlay.get(destination)).kind != ABSENT:
            if (
                source == destination
                or is_directory
                or not (destination_node.kind == FILE and move.destination_sha256)
            ):
                message = f"{destination} exists. To replace a file with a move, specify that file's SHA-256."
                raise RequestError(Reason.ALREADY_EXISTS, message, path=destination)
            self._overlay.kinds.add("delete")
        if paths.is_within(destination, {source}):
            raise RequestError(Reason.INVALID_PATH, f"{source} can't move into itself.", path=source)
        check_expected_hash(destination, destination_node, move.destination_sha256)
        for path in source_paths:
            self._overlay.put(destination + path[len(source) :], self._overlay.get(path))
        for path in source_paths:
            self._overlay.remove(path)

    def _plan_rename(self, rename: pb.Rename) -> None:
        if "/" in rename.name:
            raise RequestError(Reason.INVALID_PATH, "The `name` of a rename can't contain `/`. Use a move.")
        destination = paths.join_path(
            paths.get_parent(paths.normalize_request_path(rename.path)),
            paths.normalize_request_path(rename.name),
        )
        self._plan_move(
            pb.Move(source=rename.path, destination=destination, expected_sha256=rename.expected_sha256)
        )

    def _plan_mkdir(self, mkdir: pb.MakeDirectory) -> None:
        path = self._resolver.resolve_for_write(mkdir.path, follow=True, as_directory=True)
        if self._overlay.get(path).kind == ABSENT:
            self._overlay.put_directory(path)
        elif self._overlay.get(path).kind != DIRECTORY:
            raise RequestError(Reason.ALREADY_EXISTS, f"{path} exists, and is not a directory.", path=path)

    def _pin_subtree(self, request_path: str, expected_sha256: str) -> list[str]:
        """Returns `request_path` and its descendants, and pins them: they must not change before the action
        runs.
        """
        real_path = self._resolver.resolve_for_write(request_path, follow=False)
        check_expected_hash(real_path, require_node(self._overlay, real_path), expected_sha256)
        subtree_paths = self._overlay.list_subtree(real_path)
        for path in subtree_paths:
            self._resolver.check_accessible(path)
        self._overlay.pinned_paths.update(subtree_paths)
        return subtree_paths

    def _get_alias_metadata(self, path: str) -> dict[str, str]:
        """Returns the other names of `path`, which a hint quotes, so that a move or link can't bypass the
        policy.
        """
        source = self._overlay.get(path).origin
        return {
            "via": self._resolver.get_request_path(path),
            "source": source,
            "source_via": self._resolver.get_request_path(source),
        }


def require_node(overlay: WorkspaceOverlay, path: str) -> Node:
    """Returns the node at `path`, or raises NOT_FOUND."""
    if (node := overlay.get(path)).kind == ABSENT:
        raise RequestError(Reason.NOT_FOUND, f"{path} doesn't exist.", path=path)
    return node


def require_file(overlay: WorkspaceOverlay, path: str) -> Node:
    """Returns the node at `path`, or raises if it is not a regular file."""
    if (node := require_node(overlay, path)).kind != FILE:
        raise RequestError(Reason.INVALID_PATH, f"{path} is not a file.", path=path)
    return node


def check_expected_hash(path: str, node: Node, sha256: str) -> None:
    """Raises FILE_CHANGED if `sha256` is given and is not the hash of `node`."""
    if sha256 and not re.fullmatch("[0-9a-fA-F]{64}", sha256):
        raise RequestError(
            Reason.INVALID_REQUEST,
            f"The expected hash of {path} must be a SHA-256 in 64 hex digits.",
            path=path,
        )
    if sha256 and sha256.lower() != node.state.sha256:
        raise RequestError(
            Reason.FILE_CHANGED, f"{path} doesn't have the expected hash. Read it again.", path=path
        )
