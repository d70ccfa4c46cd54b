"""Backs up the git objects that a change leaves unreachable, and restores them for its undo.

Git's state holds only object ids, and `git gc` prunes unreachable objects by their age. The backup is a pack
in the blob store: it counts against the quota, expires with its action, and adds no ref to the repository.
"""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO, NamedTuple

from interlock.errors import InterlockError
from interlock.v1.change_set_pb2 import Change, ChangeSet, PathState
from interlock_common.workspace import paths
from interlock_common.workspace.git import run_git
from interlock_common.workspace.repository import Repository, find_repository
from interlock_file_mutation.blobs.cache import BlobCache
from interlock_file_mutation.blobs.store import BlobStore
from interlock_file_mutation.fs.node import FILE
from interlock_file_mutation.fs.tree import CHUNK_BYTES, Tree
from interlock_file_mutation.git.objects import (
    has_objects,
    join_revisions,
    list_added_object_ids,
    resolve_objects,
)
from interlock_file_mutation.git.state import GIT_DIRECTORY, HEAD, GitState, GitStateEdit, is_git_state
from interlock_file_mutation.journal import history
from interlock_file_mutation.journal.history import BackupState

_PACK_HEADER_BYTES = 12  # The last four are the object count.
# A pack repeats the history of other branches, which may be deleted later, unless that exceeds this size.
_MAX_REDUNDANT_BYTES = 16 * 2**20


class GitBackup(NamedTuple):
    """The result of backing up the git objects of a change set."""

    pack: PathState | None = None  # None if no object needs a backup.
    lost_paths: Sequence[str] = ()  # The parts of git's state whose earlier objects could not be backed up.


@contextmanager
def back_up_git_objects(
    blobs: BlobStore, read_content: Callable[[PathState], bytes], root: str, changes: Sequence[Change]
) -> Iterator[GitBackup]:
    """Stores a pack of the objects that undoing `changes` in the workspace at `root` needs. Blocks.

    `changes` may be applied already, or not yet. The pack is pinned during the block, in which the
    caller must increment its refcount.
    """
    changes = [change for change in changes if is_git_state(change.path)]
    if not (changes and (repository := find_repository(Path(root)))):
        yield GitBackup()
        return
    with ExitStack() as stack:
        try:
            edits = [GitStateEdit(c.path, read_content(c.before), read_content(c.after)) for c in changes]
            file = stack.enter_context(TemporaryFile(dir=blobs.staging_directory))
            lost_paths = _write_backup_pack(repository, edits, file)
            backup = GitBackup(_store_pack(blobs, file, stack), lost_paths)
        except (InterlockError, OSError):
            backup = GitBackup(None, [change.path for change in changes])
        yield backup


def list_git_edits(changes: Sequence[Change], contents: BlobCache) -> list[GitStateEdit]:
    """Returns the edits that apply `changes`, which are to git's logical state."""
    return [
        GitStateEdit(
            change.path, *(contents.read(s) if s.kind else None for s in (change.before, change.after))
        )
        for change in changes
    ]


def restore_git_objects(blobs: BlobStore, tree: Tree, contents: BlobCache, change_set: ChangeSet) -> None:
    """Restores the pruned objects that the undo `change_set` needs, if the backups hold them all. Blocks."""
    changes = [change for change in change_set.changes if is_git_state(change.path)]
    if not (changes and (repository := tree.repository)):
        return
    object_ids = set[bytes]()
    for change in changes:
        old, new = contents.read(change.before), contents.read(change.after)
        object_ids |= list_added_object_ids(repository, change.path, old, new)
    if has_objects(repository, object_ids):
        return
    # Index the packs in a temporary object directory, so that other actions' objects are not restored too.
    with TemporaryDirectory(dir=blobs.staging_directory) as directory:
        (Path(directory) / "info").mkdir()
        (Path(directory) / "info/alternates").write_bytes(bytes(repository.common_directory / "objects"))
        variables = {"GIT_OBJECT_DIRECTORY": directory}
        for sha256 in _list_candidate_packs(blobs, change_set):
            # A later pack may suffice.
            with TemporaryFile(dir=blobs.staging_directory) as file, suppress(InterlockError):
                file.writelines(blobs.iter_chunks(sha256))
                _index_pack(repository, file, variables)
            if has_objects(repository, object_ids, variables):
                with TemporaryFile(dir=blobs.staging_directory) as file:
                    _write_pack(
                        repository, join_revisions(object_ids, _list_ref_ids(repository)), file, variables
                    )
                    _index_pack(repository, file)
                return


def _write_backup_pack(repository: Repository, edits: Sequence[GitStateEdit], file: IO[bytes]) -> list[str]:
    """Writes the pack to `file`. Returns the paths that referred to an object that is already pruned."""
    old_ids_by_path, new_ids = dict[str, set[bytes]](), set[bytes]()
    for path, old, new in edits:
        old_ids_by_path[path] = list_added_object_ids(repository, path, new, old)
        new_ids |= list_added_object_ids(repository, path, old, new)
    if not (old_ids := set[bytes]().union(*old_ids_by_path.values())):
        return []
    types = resolve_objects(repository, old_ids)
    new_state = GitState(repository).read_all_except_index() | {path: new or b"" for path, _, new in edits}
    # An undo runs only while the edited paths hold their new values, which keep `new_ids` reachable.
    excluded = [*resolve_objects(repository, [*new_ids, *_list_stable_revisions(repository, new_state)])]
    if set(types.values()) - {b"blob"}:
        options = ("--objects", "--disk-usage", "--missing=allow-promisor", "--stdin")
        size = int(run_git(repository, "rev-list", *options, stdin=join_revisions(types, excluded)))
        if size > _MAX_REDUNDANT_BYTES:
            excluded += _list_ref_ids(repository, "refs/remotes")
            for path in filter(lambda path: path.startswith(f"{GIT_DIRECTORY}/refs/"), new_state):
                excluded += list_added_object_ids(repository, path, None, new_state[path])
    _write_pack(repository, join_revisions(types, excluded), file)
    return [path for path, object_ids in old_ids_by_path.items() if not object_ids <= types.keys()]


def _list_stable_revisions(repository: Repository, state: dict[str, bytes]) -> list[bytes]:
    """Returns the history that no pack repeats: the remotes' default branches, or else HEAD in `state`."""
    head = state[HEAD].strip()
    if head.startswith(b"ref: "):
        head = state.get(f"{GIT_DIRECTORY}/{paths.from_bytes(head.removeprefix(b'ref: '))}", b"").strip()
    commit_ids = _list_ref_ids(repository, "refs/remotes/*/HEAD") or filter(None, [head])
    return [commit_id + suffix for commit_id in commit_ids for suffix in (b"", b"^{tree}")]


def _list_ref_ids(repository: Repository, *patterns: str) -> list[bytes]:
    return run_git(repository, "for-each-ref", "--format=%(objectname)", *patterns).split()


def _list_candidate_packs(blobs: BlobStore, change_set: ChangeSet) -> list[str]:
    """Returns the packs of the reversed actions and all later ones, which may have removed shared history."""
    with blobs.database.open_snapshot() as tx:
        entries = [
            e for reversal in change_set.reversals if (e := history.find_action_entry(tx, reversal.action_id))
        ]
        if entries:
            position = min(entry.position for entry in entries)
            condition = "position > ? AND workspace = ? AND backup > ? ORDER BY position"
            entries += history.select_entries(tx, condition, position, entries[0].workspace, BackupState.NONE)
    return [*filter(None, dict.fromkeys(entry.change_set.git_pack.sha256 for entry in entries))]


def _write_pack(
    repository: Repository, revisions: bytes, file: IO[bytes], variables: dict[str, str] | None = None
) -> None:
    # With the sparse algorithm or bitmaps, git may add objects that an excluded revision reaches.
    options = (
        "--revs",
        "--stdout",
        "--quiet",
        "--no-sparse",
        "--no-use-bitmap-index",
        "--missing=allow-promisor",
    )
    run_git(repository, "pack-objects", *options, stdin=revisions, stdout=file, variables=variables)


def _index_pack(repository: Repository, file: IO[bytes], variables: dict[str, str] | None = None) -> None:
    file.seek(0)
    run_git(repository, "index-pack", "--stdin", stdin=file, variables=variables)


def _store_pack(blobs: BlobStore, file: IO[bytes], stack: ExitStack) -> PathState | None:
    """Stores the pack in `file`, unless it is empty, and pins it until `stack` closes."""
    file.seek(0)
    if not any(file.read(_PACK_HEADER_BYTES)[-4:]):
        return None
    file.seek(0)
    digest = hashlib.sha256()
    for chunk in _read_chunks(file):
        digest.update(chunk)
    pack = PathState(kind=FILE, sha256=digest.hexdigest(), size=file.tell())
    deposit = stack.enter_context(blobs.open_batch([pack.sha256]))
    if deposit.missing_hashes:
        deposit.add(pack.sha256, pack.size, _read_chunks(file))
        blobs.database.commit(deposit.flush)
    return pack


def _read_chunks(file: IO[bytes]) -> Iterator[bytes]:
    file.seek(0)
    return iter(partial(file.read, CHUNK_BYTES), b"")
