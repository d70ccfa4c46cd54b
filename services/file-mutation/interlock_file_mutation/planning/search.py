"""Plans a search by an agent's own tool."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from interlock.v1.action_pb2 import EFFECT_READ, TouchedPath
from interlock.v1.executor_pb2 import Facts, Job, Plan, Preview
from interlock_common.workspace import paths
from interlock_common.workspace.git import run_git
from interlock_common.workspace.paths import GENERATED_DIRECTORIES
from interlock_common.workspace.patterns import PathMatcher
from interlock_common.workspace.repository import find_repository
from interlock_file_mutation.facts import compute_digest
from interlock_file_mutation.fs.gitignore import IgnoredDirectories
from interlock_file_mutation.fs.node import DIRECTORY
from interlock_file_mutation.planning.operations import require_node
from interlock_file_mutation.planning.overlay import WorkspaceOverlay
from interlock_file_mutation.planning.path_resolver import PathResolver


def plan_search(job: Job, overlay: WorkspaceOverlay, resolver: PathResolver) -> Plan:
    """Returns a plan that lists the sensitive and rule-matched files that the search would read."""
    read, root = job.proposal.read, overlay.tree.root
    search_path = (
        resolver.resolve_for_read(read.path)
        if paths.normalize_selector(read.path)
        else resolver.working_directory
    )
    names = [search_path] if search_path else []
    if not search_path or require_node(overlay, search_path).kind == DIRECTORY:
        globs = read.search.globs
        sensitive = PathMatcher(job.watched.sensitive, match_aliases=True)
        ruled = PathMatcher(job.watched.ruled, match_aliases=True)
        files = _iter_files(root, search_path, include_ignored=bool(globs))
        file_paths = [path for path in files if sensitive.matches_path(path) or ruled.matches_path(path)]
        names += sorted(_filter_by_globs(file_paths, globs) if globs else _exclude_ignored(root, file_paths))
    touched = [
        TouchedPath(path=name, effect=EFFECT_READ, via=resolver.get_request_path(name)) for name in names
    ]
    text = f"Search {search_path or 'the workspace'} {' '.join(read.search.globs)}".strip()
    return Plan(
        digest=compute_digest(touched), facts=Facts(kinds=["read"], paths=touched), preview=Preview(text=text)
    )


def _iter_files(root: str, search_path: str, include_ignored: bool) -> Iterator[str]:
    """Yields the files under `search_path`. Like the agents' tools, it follows no symlink."""
    ignored, pending_directories = IgnoredDirectories(root), [search_path]
    skips_ignored = not (include_ignored or (search_path and ignored.is_ignored(search_path)))
    while pending_directories:
        directory = pending_directories.pop()
        with suppress(OSError), os.scandir(os.fsencode(root) + b"/" + paths.to_bytes(directory)) as entries:
            for entry in entries:
                name = paths.from_bytes(entry.name)
                path = paths.join_path(directory, name)
                if entry.is_file(follow_symlinks=False):
                    yield path
                elif entry.is_dir(follow_symlinks=False) and not (
                    name == ".git"
                    or name in GENERATED_DIRECTORIES
                    or (skips_ignored and ignored.is_ignored(path))
                ):
                    pending_directories.append(path)


def _filter_by_globs(file_paths: list[str], globs: Sequence[str]) -> list[str]:
    """Returns the `file_paths` that match `globs` at any depth, since tools anchor globs differently."""
    try:
        patterns = PathMatcher(
            [f"**/{glob.removeprefix('./').lstrip('/')}" for glob in globs], match_aliases=True
        )
    except ValueError:
        return file_paths
    return [path for path in file_paths if patterns.matches_path(path)]


def _exclude_ignored(root: str, file_paths: list[str]) -> list[str]:
    """Removes git-ignored files from `file_paths`.

    A file in an ignored directory is kept, because it was found only by a search that starts there.
    """
    if not (file_paths and (repository := find_repository(Path(root)))):
        return file_paths
    paths_by_absolute_path = {os.fsencode(root) + b"/" + paths.to_bytes(path): path for path in file_paths}
    output = run_git(
        repository,
        "check-ignore",
        "-z",
        "--stdin",
        stdin=b"\0".join(paths_by_absolute_path),
        expected_codes=(0, 1, 128),
    )
    ignored, directories = set(output.split(b"\0")), IgnoredDirectories(root)
    return [
        path
        for name, path in paths_by_absolute_path.items()
        if name not in ignored or ("/" in path and directories.is_ignored(paths.get_parent(path)))
    ]
