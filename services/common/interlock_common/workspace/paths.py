"""Validates the paths in requests, and converts and compares the paths in records.

A recorded path is relative to the workspace root, which is the empty path. It is a reversible encoding of
the name's bytes: a backslash is doubled, and a byte that is not UTF-8 is written `\\xNN`.

A change set can hold two more kinds of path, which no normalized request path can equal:

    //home/ada/notes    an outside path: the absolute path, as a descendant of `OUTSIDE_ROOT`
    ./.git/config       a raw git path: bytes in the workspace's own `.git` (`.git/...` is the logical state)
"""

import os
import re
from collections.abc import Container, Iterable, Iterator
from pathlib import Path

from interlock.errors import Reason, RequestError, format_truncated_list
from interlock.v1.workspace_pb2 import Place

_NOT_RELATIVE = re.compile(r"/|~/|[A-Za-z]:/|[A-Za-z][A-Za-z0-9+.-]*://|(?i:file):/")
_ESCAPE = re.compile(rb"\\(?:\\|x([0-9a-f]{2}))")
_MAX_NAME_BYTES = 255
_MAX_PATH_BYTES = 4000

OUTSIDE_ROOT = "/"  # The recorded path of the file system's root directory.
RAW_GIT_DIRECTORY = "./.git"


def normalize_request_path(path: str) -> str:
    """Returns a request's target `path` without `.` and repeated slashes. Raises INVALID_PATH."""
    if "\\" in path:
        raise RequestError(Reason.INVALID_PATH, "A path can't contain a backslash. Use `/` as the separator.")
    if not (path := normalize_selector(path)):
        raise RequestError(Reason.INVALID_PATH, "The path is the directory itself. Specify a path inside it.")
    return path


def normalize_selector(path: str) -> str:
    """Normalizes a `path` that selects recorded paths. It may contain escapes, and "." is the root."""
    if not path or "\0" in path:
        raise RequestError(Reason.INVALID_PATH, "A path can't be empty or contain a NUL.")
    if _NOT_RELATIVE.match(path):
        raise RequestError(
            Reason.INVALID_PATH, "A path must be relative to the workspace, not absolute or a URL."
        )
    names = [name for name in path.split("/") if name not in ("", ".")]
    if ".." in names:
        raise RequestError(
            Reason.INVALID_PATH, "A path can't contain `..`. Specify it relative to the workspace root."
        )
    if len(path.encode()) > _MAX_PATH_BYTES or any(len(to_bytes(name)) > _MAX_NAME_BYTES for name in names):
        raise RequestError(
            Reason.INVALID_PATH,
            f"A file name can have at most {_MAX_NAME_BYTES} bytes, and a path at most {_MAX_PATH_BYTES}.",
        )
    return "/".join(names)


def normalize_change_selector(path: str) -> str:
    """Like `normalize_selector`, for a `path` that selects a journaled change, which may be outside."""
    if path.startswith("//"):
        return join_path(OUTSIDE_ROOT, normalize_selector(f".{path}"))
    return normalize_selector(path)


def to_selector(path: str) -> str:
    """Returns the normalized selector of the recorded `path`. `.git` selects raw and logical paths alike."""
    return path.removeprefix("./")


def from_bytes(path: bytes) -> str:
    """Encodes the raw `path` as a recorded path."""
    return path.replace(b"\\", b"\\\\").decode(errors="backslashreplace")


def to_bytes(path: str) -> bytes:
    """Decodes the recorded `path` to raw bytes."""
    if "\\" not in path:
        return path.encode()
    return _ESCAPE.sub(
        lambda escape: bytes.fromhex(escape[1].decode()) if escape[1] else b"\\", path.encode()
    )


def from_system(path: str) -> str:
    """Converts `path`, as `os` and pathlib represent it, to a recorded path."""
    return from_bytes(os.fsencode(path))


def to_system(path: str) -> str:
    """Converts the recorded `path` to the representation of `os` and pathlib."""
    return os.fsdecode(to_bytes(path))


def to_recorded_path(root: str, absolute_path: bytes, raw_git: bool = True) -> str:
    """Returns the recorded path of the real `absolute_path` for the workspace at `root`.

    With `raw_git`, the workspace's own `.git` and its descendants become raw git paths.
    """
    root_prefix = os.fsencode(root).rstrip(b"/") + b"/"
    if not (absolute_path + b"/").startswith(root_prefix):
        return join_path(OUTSIDE_ROOT, from_bytes(absolute_path.lstrip(b"/")))
    path = from_bytes(absolute_path[len(root_prefix) :])
    return f"./{path}" if raw_git and is_raw_git(f"./{path}") else path


def to_absolute_path(root: str, path: str) -> bytes:
    """Returns the absolute path of the recorded `path` of the workspace at `root`."""
    return os.path.join(os.fsencode(root), to_bytes(to_display_path(path))).rstrip(b"/") or b"/"


def to_display_path(path: str) -> str:
    """Returns the recorded `path` as a person writes it: `/home/ada/notes` or `.git/config`."""
    return path[1:] if path.startswith("//") else to_selector(path)


def to_public_path(path: str) -> str:
    """Returns the recorded `path` for a message or its metadata, where all outside paths are `//`."""
    return "//" if is_outside(path) else to_selector(path)


def format_paths(recorded_paths: Iterable[str], max_count: int = 5) -> str:
    """Lists up to `max_count` of `recorded_paths` for a message. Outside paths are only counted."""
    recorded_paths = list(recorded_paths)
    names = [to_selector(path) for path in recorded_paths if not is_outside(path)]
    parts = [format_truncated_list(names, max_count)] if names else []
    if outside_count := len(recorded_paths) - len(names):
        parts.append(f"{outside_count:,} path{'' if outside_count == 1 else 's'} outside the workspace")
    return " and ".join(parts)


def join_public_paths(recorded_paths: Iterable[str]) -> str:
    """Returns the distinct public forms of `recorded_paths`, one on each line, for an error's metadata."""
    return "\n".join(dict.fromkeys(map(to_public_path, recorded_paths)))


def is_outside(path: str) -> bool:
    """Whether the recorded `path` is outside the workspace."""
    return path.startswith(OUTSIDE_ROOT)


def is_raw_git(path: str) -> bool:
    """Whether the recorded `path` is the workspace's own `.git`, or bytes in it."""
    return path == RAW_GIT_DIRECTORY or path.startswith(f"{RAW_GIT_DIRECTORY}/")


def get_working_directory(place: Place) -> Path:
    """Returns the absolute path of `place.folder`, which is a recorded path."""
    return Path(place.workspace.root, to_system(place.folder))


def join_path(directory: str, name: str) -> str:
    """Joins two recorded paths, either of which may be empty."""
    return f"{directory}/{name}" if directory and name else directory or name


def get_parent(path: str) -> str:
    """Returns the directory of `path`, which is empty at the top level."""
    return path.rpartition("/")[0]


def iter_ancestors(path: str) -> Iterator[str]:
    """Yields the ancestors of `path`, from its parent to the root."""
    while path:
        path = get_parent(path)
        yield path


def collect_ancestors(paths: Iterable[str]) -> set[str]:
    """Returns the ancestors of all `paths`, including the root."""
    ancestors: set[str] = set()
    for path in paths:
        while path and (path := get_parent(path)) not in ancestors:
            ancestors.add(path)
    return ancestors


def is_within(path: str, prefixes: Container[str]) -> bool:
    """Whether `path` or one of its ancestors is in `prefixes`."""
    return path in prefixes or any(directory in prefixes for directory in iter_ancestors(path))


def get_sort_key(path: str) -> str:
    """Returns a key that sorts a directory immediately before its descendants."""
    return path.replace("/", "\0")


GENERATED_DIRECTORIES = frozenset({"node_modules", ".venv", "__pycache__"})
# A file up to this size is captured beyond `capture.workspace_bytes`, so that source files stay covered.
ALWAYS_CAPTURED_BYTES = 64 * 1024
WORKSPACE_POLICY = ".interlock/policy.toml"
