"""Resolves a request's paths to real ones, and rejects protected paths."""

import os
from collections.abc import Collection

from interlock.errors import InterlockError, Reason, RequestError
from interlock_common.workspace import paths
from interlock_common.workspace.paths import GENERATED_DIRECTORIES
from interlock_common.workspace.patterns import PathMatcher, fold_case
from interlock_file_mutation.fs.gitignore import IgnoredDirectories
from interlock_file_mutation.fs.node import DIRECTORY, SYMLINK
from interlock_file_mutation.planning.overlay import WorkspaceOverlay

_MAX_SYMLINK_DEPTH = 40


class PathResolver:
    """Resolves paths relative to `directory`, following symlinks as they are in `overlay`.

    `nested_roots` are the workspaces inside this one, and `open_directories` is the setting of that name.
    With `allow_ignored`, the policy decides on a change in a git-ignored directory.
    """

    def __init__(
        self,
        overlay: WorkspaceOverlay,
        directory: str,
        nested_roots: Collection[str],
        open_directories: PathMatcher,
        allow_ignored: bool = False,
    ) -> None:
        self._allow_ignored = allow_ignored
        self._overlay = overlay
        self.working_directory = directory
        self.nested_roots = nested_roots
        self._open_directories = open_directories
        self._ignored = IgnoredDirectories(overlay.tree.root)
        self._request_paths: dict[str, str] = {}
        self._used_external_path = False  # The overlay does not track symlinks outside the workspace.

    def is_current(self, nested_roots: Collection[str]) -> bool:
        """Returns whether every earlier resolution is still valid, provided that the overlay is current."""
        return (
            nested_roots == self.nested_roots and not self._used_external_path and self._ignored.is_current()
        )

    def resolve_for_read(self, path: str) -> str:
        """Returns the real path of `path`, following all symlinks."""
        return self._resolve_and_check(path, follow=True)

    def resolve_for_write(self, path: str, *, follow: bool, as_directory: bool = False) -> str:
        """Returns the real path of `path`, or raises PATH_PROTECTED in a generated or ignored directory.

        With `follow`, a symlink in the last component is followed too.
        """
        real_path = self._resolve_and_check(path, follow)
        is_directory = as_directory or self._overlay.get(real_path).kind == DIRECTORY
        directory = real_path if is_directory else paths.get_parent(real_path)
        if directory and not self._open_directories.matches_path(f"{directory}/"):
            generated = not GENERATED_DIRECTORIES.isdisjoint(fold_case(directory).split("/"))
            if generated or (not self._allow_ignored and self._ignored.is_ignored(directory)):
                message = (
                    f"{directory} is {'generated' if generated else 'ignored by git'}. Change its source, "
                    "or ask the operator to add it to files.open_directories."
                )
                raise RequestError(Reason.PATH_PROTECTED, message, path=real_path)
        return real_path

    def check_accessible(self, path: str) -> None:
        """Raises if the real `path` is in `.git` or in a nested workspace."""
        if ".git" in fold_case(path).split("/"):
            raise RequestError(
                Reason.PATH_PROTECTED, f"{path} is git metadata. Use git to change it.", path=path
            )
        if self.nested_roots and paths.is_within(path, self.nested_roots):
            message = f"{path} belongs to another workspace. Propose it there."
            raise RequestError(Reason.PATH_OUTSIDE_WORKSPACE, message, path=path)

    def get_request_path(self, real_path: str) -> str:
        """Returns the path by which the request reached `real_path` through a symlink, or an empty string."""
        for prefix in (real_path, *paths.iter_ancestors(real_path)) if self._request_paths else ():
            if prefix in self._request_paths:
                return self._request_paths[prefix] + real_path[len(prefix) :]
        return ""

    def is_external_link(self, link: str, target: bytes) -> bool:
        """Returns whether a symlink at `link` with `target` resolves outside the workspace."""
        try:
            self._resolve_components(link, paths.get_parent(link), paths.from_bytes(target), follow=True)
        except InterlockError as error:
            return error.has_reason(Reason.PATH_OUTSIDE_WORKSPACE)
        return False

    def _resolve_and_check(self, path: str, follow: bool) -> str:
        request_path = paths.join_path(self.working_directory, paths.normalize_request_path(path))
        self.check_accessible(request_path)
        real_path = self._resolve_components(request_path, "", request_path, follow)
        if real_path != request_path:
            if not real_path:
                raise RequestError(
                    Reason.INVALID_PATH, f"{request_path} resolves to the workspace root.", path=request_path
                )
            self.check_accessible(real_path)
            self._request_paths[real_path] = request_path
        return real_path

    def _resolve_components(self, request_path: str, real_path: str, remainder: str, follow: bool) -> str:
        """Resolves `remainder` from the directory `real_path`. Errors name `request_path`."""
        for _ in range(_MAX_SYMLINK_DEPTH):
            if remainder.startswith("/"):
                real_path, remainder = "", self._to_workspace_path(request_path, remainder)
            names = [name for name in remainder.split("/") if name not in ("", ".")]
            for index, name in enumerate(names, 1):
                if name == ".." and real_path:
                    real_path = paths.get_parent(real_path)
                    continue
                if name == "..":
                    root = paths.from_system(self._overlay.tree.root)
                    remainder = "/".join([root, *names[index - 1 :]])
                    break
                path = paths.join_path(real_path, name)
                if (follow or index < len(names)) and (node := self._overlay.get(path)).kind == SYMLINK:
                    remainder = "/".join([paths.from_bytes(node.state.target), *names[index:]])
                    break
                real_path = path
            else:
                return real_path
        raise RequestError(Reason.INVALID_PATH, f"{request_path} contains a symlink loop.", path=request_path)

    def _to_workspace_path(self, request_path: str, absolute_path: str) -> str:
        """Returns the part of `absolute_path` after it enters the root, or raises PATH_OUTSIDE_WORKSPACE."""
        self._used_external_path = True
        root, names = os.fsencode(self._overlay.tree.root), absolute_path.split("/")
        for count in range(2, len(names) + 1):
            if names[count : count + 1] == [".."]:
                continue
            if os.path.realpath(paths.to_bytes("/".join(names[:count]))) == root:
                return "/".join(names[count:])
        message = f"{request_path} resolves outside the workspace through a symlink."
        raise RequestError(Reason.PATH_OUTSIDE_WORKSPACE, message, path=request_path)
