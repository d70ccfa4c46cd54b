"""Builds the bubblewrap arguments that define a confined command's file system."""

import os
import shutil
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from interlock_common.process.bubblewrap import READ_ONLY_SYSTEM
from interlock_common.workspace.repository import find_repository

TEMP_DIRECTORY = Path("/tmp")
# These contain sockets, which a read-only mount would leave connectable.
_TMPFS_DIRECTORIES = (Path("/run"), Path("/var/tmp"))
_CACHE_DIRECTORIES = (
    ".cache",
    ".npm",
    ".yarn/berry",
    ".bun/install/cache",
    ".local/share/pnpm/store",
    ".cargo/registry",
    ".cargo/git",
    "go/pkg",
    ".m2/repository",
    ".gradle/caches",
    ".gradle/wrapper",
    ".nuget/packages",
    ".ccache",
)
_CACHE_VARIABLES = (
    "XDG_CACHE_HOME",
    "PIP_CACHE_DIR",
    "UV_CACHE_DIR",
    "npm_config_cache",
    "NPM_CONFIG_CACHE",
    "YARN_CACHE_FOLDER",
    "GOCACHE",
    "GOMODCACHE",
    "CCACHE_DIR",
)
# Created in advance if the tool is installed, because it can't create its cache in a read-only home.
_TOOL_BY_CACHE_DIRECTORY = {
    ".cache": "sh",
    ".npm": "npm",
    ".cargo/registry": "cargo",
    "go/pkg": "go",
    ".m2/repository": "mvn",
}


@dataclass(frozen=True)
class SandboxMounts:
    """The paths that a command confined to the workspace `root` can write, and those hidden from it."""

    root: Path
    read_only: bool
    temp_directory: Path  # Mounted at /tmp.
    extra_writable: Sequence[Path]
    hidden: Sequence[Path]


def build_mount_arguments(spec: SandboxMounts, environment: Mapping[str, str]) -> list[str]:
    """Returns the mount arguments for `spec`. `environment` locates caches and tools. Blocks."""
    workspace_paths = [spec.root, *list_git_directories(spec.root)]
    tmpfs_directories = [
        directory for directory in _TMPFS_DIRECTORIES if directory.is_dir() and not directory.is_symlink()
    ]
    replaced = [TEMP_DIRECTORY, Path("/dev"), *tmpfs_directories]
    writable = (
        []
        if spec.read_only
        else [*_prepare_cache_directories(environment), *spec.extra_writable, *workspace_paths]
    )
    required_paths = [*_iter_required_paths(spec.root, environment), *spec.extra_writable, *workspace_paths]

    mounts = {directory: ["--tmpfs"] for directory in tmpfs_directories}
    for path in required_paths:
        if path not in replaced and _is_within_any(path, replaced) and os.path.exists(path):
            mounts[path] = ["--ro-bind", str(path)]
    mounts[TEMP_DIRECTORY] = ["--bind", str(spec.temp_directory)]
    mounts |= {path: ["--bind", str(path)] for path in writable if os.path.exists(path)}
    mounts = _remove_redundant_mounts(mounts)
    for path in iter_bound_sockets():
        if not _is_within_any(path, [*workspace_paths, *spec.extra_writable, *spec.hidden]) and (
            not _is_within_any(path, replaced) or _is_within_any(path, mounts.keys() - replaced)
        ):
            mounts[path] = ["--ro-bind", os.devnull]

    arguments = [*READ_ONLY_SYSTEM]
    for path in sorted(mounts, key=lambda path: len(path.parts)):  # A mount hides earlier ones below it.
        arguments += [*mounts[path], str(path)]
    for path in spec.hidden:
        arguments += [*build_mask_arguments(path), "--remount-ro", str(path)]
    return arguments


def build_mask_arguments(path: Path) -> list[str]:
    """Returns the arguments that mount an empty file or directory over `path`."""
    return ["--ro-bind", os.devnull, str(path)] if path.is_file() else ["--tmpfs", str(path)]


def list_git_directories(root: Path) -> list[Path]:
    """Returns the git directories of the workspace `root`.

    A command can rewrite a `.git` file, so its target is validated.
    """
    repository = find_repository(root)
    if repository is None:
        return []
    if repository.is_linked_worktree:
        return [repository.common_directory]
    directory = repository.git_directory.resolve()
    if directory == repository.worktree / ".git":
        return [directory]
    outer = list_git_directories(repository.worktree.parent) if repository.worktree.name else []
    return [directory] if _is_within_any(directory, outer) else []  # A submodule's is inside its parent's.


def _remove_redundant_mounts(mounts: dict[Path, list[str]]) -> dict[Path, list[str]]:
    """A mount point can't be removed or renamed, so `.git` or `.venv/bin` must not become one."""
    bound = {path: options[0] for path, options in mounts.items() if options[1:] == [str(path)]}
    return {
        path: options
        for path, options in mounts.items()
        if not (path in bound and any(bound.get(parent) in ("--bind", options[0]) for parent in path.parents))
        or path == TEMP_DIRECTORY
    }


def _iter_required_paths(root: Path, environment: Mapping[str, str]) -> Iterator[Path]:
    """Yields the paths that must stay readable even inside a directory that a mount replaces."""
    yield Path("/etc/resolv.conf").resolve()
    if repository := find_repository(root):
        yield repository.worktree
    for entry in filter(os.path.isabs, os.get_exec_path(environment)):
        directory = Path(os.path.normpath(entry))
        yield directory.parent if os.path.isfile(directory.parent / "pyvenv.cfg") else directory


def _prepare_cache_directories(environment: Mapping[str, str]) -> list[Path]:
    home = Path(environment.get("HOME") or os.path.expanduser("~"))
    configured = [
        Path(environment[name]) for name in _CACHE_VARIABLES if os.path.isabs(environment.get(name, ""))
    ]
    for name, tool in _TOOL_BY_CACHE_DIRECTORY.items():
        if not os.path.exists(home / name) and shutil.which(tool, path=environment.get("PATH")):
            with suppress(OSError):
                (home / name).mkdir(parents=True)
    caches = [
        Path(os.path.realpath(directory))
        for directory in (*(home / name for name in _CACHE_DIRECTORIES), *configured)
    ]
    return [
        directory
        for directory in caches
        if directory != TEMP_DIRECTORY and not home.is_relative_to(directory)
    ]


def iter_bound_sockets() -> Iterator[Path]:
    """Yields the resolved path of each Unix socket that is currently bound."""
    table = Path("/proc/net/unix")
    rows = (line.split(None, 7) for line in table.read_bytes().split(b"\n")) if table.exists() else ()
    for name in {row[7] for row in rows if len(row) == 8 and row[7].startswith(b"/")}:
        with suppress(OSError):
            if stat.S_ISSOCK(os.stat(name).st_mode):
                yield Path(os.fsdecode(name)).resolve()


def _is_within_any(path: Path, directories: Sequence[Path] | set[Path]) -> bool:
    return any(map(path.is_relative_to, directories))
