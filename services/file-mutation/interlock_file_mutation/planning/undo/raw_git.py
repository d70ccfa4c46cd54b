"""Adapts changes to raw files in git directories, which git rewrites even when it only reads."""

from collections.abc import Container, Sequence

from interlock.v1.change_set_pb2 import Change, PathState
from interlock_common.workspace import paths
from interlock_file_mutation.fs.node import DIRECTORY, FILE
from interlock_file_mutation.git import layout
from interlock_file_mutation.git.index_file import have_same_entries
from interlock_file_mutation.planning.overlay import WorkspaceOverlay


def adapt_git_changes(overlay: WorkspaceOverlay, changes: Sequence[Change]) -> tuple[list[Change], list[str]]:
    """Returns the changes to revert in place of `changes`, and the paths at which later work prevents that.

    Objects are only restored. A git directory that `changes` created is removed whole, with its objects.
    """
    created_directories = {
        change.path
        for change in changes
        if change.after.kind == DIRECTORY != change.before.kind and layout.is_git_directory(change.path)
    }
    adapted = []
    for change in changes:
        if ".git/" not in change.path:
            adapted.append(change)
            continue
        current, owner = overlay.get(change.path).state, layout.get_object_owner(change.path)
        if owner and owner not in created_directories:
            if change.before.kind and not current.kind:
                adapted.append(_replace_after(change, current))
        elif owner or _is_equivalent(overlay, change.path, current, change.after):
            adapted.append(_replace_after(change, current))
        elif not _is_equivalent(overlay, change.path, current, change.before):
            adapted.append(change)
    changed_paths, conflicts = {change.path for change in changes}, []
    for path in _list_later_paths(overlay, created_directories, changed_paths):
        current = overlay.get(path).state
        if (
            current.kind == DIRECTORY
            or layout.is_object_path(path)
            or _is_equivalent(overlay, path, current, PathState())
        ):
            adapted.append(Change(path=path, after=current))
        else:
            conflicts.append(path)
    return adapted, conflicts


def _list_later_paths(
    overlay: WorkspaceOverlay, directories: set[str], changed_paths: Container[str]
) -> list[str]:
    """Returns the paths within `directories` that are not among `changed_paths`."""
    return [
        path
        for directory in directories
        if directories.isdisjoint(paths.iter_ancestors(directory))
        and overlay.get(directory).kind == DIRECTORY
        for path in overlay.list_subtree(directory)
        if path not in changed_paths
    ]


def _is_equivalent(overlay: WorkspaceOverlay, path: str, current: PathState, recorded: PathState) -> bool:
    """Returns whether the `current` state of `path` holds no work that its `recorded` state lacks."""
    if current == recorded or layout.is_log_path(path):
        return True
    if current.kind == FILE and layout.is_index_path(path):
        return have_same_entries(overlay.blob_cache.read(current), overlay.blob_cache.read(recorded))
    if current.kind == FILE and not recorded.kind and path.endswith("/packed-refs"):
        return all(line.startswith(b"#") for line in overlay.blob_cache.read(current).splitlines())
    return False


def _replace_after(change: Change, current: PathState) -> Change:
    """Returns `change` as if it had left `current`, so that its revert has no conflict."""
    if current == change.after:
        return change
    replaced = Change(path=change.path, before=change.before, after=current)
    if change.HasField("before_attributes"):
        replaced.before_attributes.CopyFrom(change.before_attributes)
    return replaced
