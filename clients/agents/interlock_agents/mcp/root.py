"""The served directory, and validation of the paths that a model passes."""

import os
from pathlib import Path

from interlock.errors import Reason, RequestError


class Root:
    """Resolves paths against the served `directory`, and rejects those outside it."""

    def __init__(self, directory: str) -> None:
        self.path = os.path.realpath(directory)
        if not os.path.isdir(self.path):
            raise RequestError(Reason.INVALID_PATH, f"{directory} is not a directory.")
        self._prefix = os.path.join(self.path, "")

    def to_relative_path(self, requested_path: str, *, follow: bool = True) -> str:
        """Returns `requested_path` relative to the root, which is ".". Raises RequestError if it is outside.

        Symlinks stay unresolved, since the policy also evaluates their names. Without `follow`, a symlink in
        the last component may point anywhere.
        """
        if "\0" in requested_path or "://" in requested_path:
            raise RequestError(Reason.INVALID_PATH, "Give a plain path, not a URL or one that holds a NUL.")
        is_home_relative = requested_path == "~" or requested_path.startswith("~/")
        absolute_path = os.path.normpath(
            os.path.join(
                self.path, os.path.expanduser(requested_path) if is_home_relative else requested_path
            )
        )
        path = self.strip_root(absolute_path) or self._strip_root_alias(absolute_path)
        if not path:
            raise RequestError(
                Reason.PATH_OUTSIDE_WORKSPACE, f"{requested_path} is outside {self.path}. Work inside that."
            )
        if not self.strip_root(self.to_real_path(path if follow else os.path.dirname(path))):
            message = f"{requested_path} leads out of {self.path} through a symlink. Work inside that."
            raise RequestError(Reason.PATH_OUTSIDE_WORKSPACE, message)
        return path

    def to_real_path(self, path: str) -> str:
        """Returns the absolute form of the relative `path`, with every symlink resolved."""
        return os.path.realpath(self._prefix + path)

    def is_directory(self, path: str) -> bool:
        """Returns whether the relative `path` is a directory or a symlink to one."""
        return os.path.isdir(self._prefix + path)

    def strip_root(self, absolute_path: str) -> str | None:
        """Returns `absolute_path` relative to the root, or None if it does not start with the root."""
        if absolute_path == self.path:
            return "."
        return absolute_path.removeprefix(self._prefix) if absolute_path.startswith(self._prefix) else None

    def _strip_root_alias(self, absolute_path: str) -> str | None:
        """Like `strip_root`, for a root that is reached through a symlink, as /tmp is on macOS."""
        path = Path(absolute_path)
        for ancestor in (*reversed(path.parents), path):
            if os.path.realpath(ancestor) == self.path:
                return str(path.relative_to(ancestor))
        return None
