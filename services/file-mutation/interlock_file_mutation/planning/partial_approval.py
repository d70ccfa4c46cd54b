"""Reduces a planned change to the part that a reviewer accepted."""

from interlock.errors import InterlockError, Reason, RequestError
from interlock.v1.change_set_pb2 import Change, ChangeSet
from interlock.v1.selection_pb2 import Choice, Selection
from interlock_common.workspace import paths
from interlock_common.workspace.diff import compute_hunks, detect_wide_encoding, to_diffable_bytes
from interlock_file_mutation.change_set import find_moves
from interlock_file_mutation.fs.node import ABSENT, DIRECTORY, FILE
from interlock_file_mutation.planning.overlay import WorkspaceOverlay
from interlock_file_mutation.text.encoding import split_lines
from interlock_file_mutation.text.hunk_ranges import to_line_slice


def apply_selection(overlay: WorkspaceOverlay, full_change_set: ChangeSet, selection: Selection) -> None:
    """Reverts in `overlay` what `selection` omits from `full_change_set`, and applies its amendments."""
    changes = {change.path: change for change in full_change_set.changes}
    try:
        choices = {paths.normalize_selector(choice.path): choice for choice in selection.choices}
    except InterlockError as error:  # The caller would take INVALID_PATH to mean that the files changed.
        raise _make_selection_error(error.message) from None
    if not choices or len(choices) != len(selection.choices):
        raise _make_selection_error("A selection must contain at least one path, and no duplicates.")
    # A preview shows a move as one diff at its destination, so selecting that also selects the source.
    move_sources = set(find_moves(full_change_set.changes).values())
    previewed_paths = {path for path, change in changes.items() if not change.implied} - move_sources
    if unknown := choices.keys() - previewed_paths - paths.collect_ancestors(previewed_paths):
        raise _make_selection_error(
            f"The preview has no diff at {min(unknown)}. A move is named by its destination."
        )

    accepted = {path for path in previewed_paths if paths.is_within(path, choices)}
    accepted |= move_sources & {changes[path].source for path in accepted}
    _revert_declined(overlay, [change for change in full_change_set.changes if change.path not in accepted])

    for path, choice in choices.items():
        if choice.hunks or choice.HasField("content"):
            if path not in changes or (choice.hunks and choice.HasField("content")):
                raise _make_selection_error(
                    f"The selection for {path} can set `hunks` or `content`, not both, and only for a "
                    "changed file."
                )
            _apply_choice(overlay, changes[path], choice)


def _revert_declined(overlay: WorkspaceOverlay, declined: list[Change]) -> None:
    for change in reversed(declined):
        path = change.path
        if change.after.kind != DIRECTORY or (change.before.kind != DIRECTORY and overlay.is_empty(path)):
            overlay.remove(path)
        elif change.before.kind == ABSENT:
            overlay.implied_paths.add(path)  # An accepted path needs this directory.
        elif change.before.kind != DIRECTORY:
            raise _make_selection_error(
                f"The accepted changes need {path} to become a directory. Accept that change too."
            )
    for change in declined:
        is_pruned_directory = change.implied and change.after.kind == ABSENT
        if change.before.kind != ABSENT and not is_pruned_directory:
            if any(
                overlay.get(ancestor).kind not in (ABSENT, DIRECTORY)
                for ancestor in paths.iter_ancestors(change.path)
            ):
                raise _make_selection_error(
                    f"The accepted changes replace a parent directory of {change.path}. Accept its change "
                    "too."
                )
            overlay.put(change.path, overlay.get_original(change.path))
    # A directory that the full change would have emptied is removed only if the accepted part empties it.
    for change in declined:
        if change.implied and change.after.kind == overlay.get(change.path).kind == ABSENT:
            overlay.implied_paths.add(change.path)


def _apply_choice(overlay: WorkspaceOverlay, change: Change, choice: Choice) -> None:
    if change.after.kind != FILE:
        if list(choice.hunks) == [1] and change.before.kind == FILE:  # A deleted file's only hunk.
            return
        raise _make_selection_error(f"{change.path} would not be a file, so it can be accepted only whole.")
    if choice.HasField("content"):
        overlay.put_file(change.path, choice.content)
        return
    old_state = change.source_state if change.source else change.before
    overlay.check_size(change.path, old_state.size)
    old, new = overlay.blob_cache.read(old_state), overlay.read(change.path)
    encoding = detect_wide_encoding(new)
    before, after = to_diffable_bytes(old), to_diffable_bytes(new)
    if before is None or after is None or (old and detect_wide_encoding(old) != encoding):
        raise _make_selection_error(
            f"{change.path} is not text in one encoding, so it can be accepted only whole."
        )
    hunks = compute_hunks(before, after)
    if not set(choice.hunks) <= set(range(1, len(hunks) + 1)):
        raise _make_selection_error(f"{change.path} has {len(hunks)} hunks, numbered from 1.")
    lines, new_lines = split_lines(before), split_lines(after)
    for number in sorted(set(choice.hunks), reverse=True):
        hunk = hunks[number - 1]
        lines[to_line_slice(hunk.old_start, hunk.old_lines)] = new_lines[
            to_line_slice(hunk.new_start, hunk.new_lines)
        ]
    data = b"".join(lines)
    overlay.put_file(change.path, data.decode().encode(encoding) if encoding else data)


def _make_selection_error(message: str) -> RequestError:
    return RequestError(Reason.INVALID_REQUEST, message)
