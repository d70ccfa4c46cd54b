"""Pure functions of a change set."""

from collections.abc import Iterable, Sequence

from interlock.v1.change_set_pb2 import Change, ChangeSet
from interlock_common.workspace import paths
from interlock_file_mutation.fs.node import ABSENT


def get_blob_sizes(change_set: ChangeSet) -> dict[str, int]:
    """Maps the hash of each blob that an undo of `change_set` needs to its size."""
    states = (state for change in change_set.changes for state in (change.before, change.after))
    return {state.sha256: state.size for state in (*states, change_set.git_pack) if state.sha256}


def has_outside_content(change: Change) -> bool:
    """Returns whether `change` is to an outside path, or moves content from one."""
    return paths.is_outside(change.path) or paths.is_outside(change.source)


def collect_outside_hashes(changes: Iterable[Change]) -> set[str]:
    """Returns the hashes of the outside contents of `changes`, which no database may hold."""
    return {s.sha256 for c in changes if has_outside_content(c) for s in (c.before, c.after) if s.sha256}


def find_moves(changes: Sequence[Change]) -> dict[str, str]:
    """Maps each move's destination in `changes` to its source. Of several copies, the first is the move."""
    removed = {change.path for change in changes if change.after.kind == ABSENT}
    destinations = {change.source: change.path for change in reversed(changes) if change.source in removed}
    return {destination: source for source, destination in destinations.items()}


def invert_change(change: Change) -> Change:
    """Returns the change that reverts `change`."""
    inverted = Change(path=change.path, before=change.after, after=change.before, in_place=change.in_place)
    if change.HasField("before_attributes"):
        inverted.after_attributes.CopyFrom(change.before_attributes)
    return inverted
