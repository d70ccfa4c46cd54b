"""An in-memory overlay of pending changes on a workspace. It never writes to the disk."""

import stat
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace

from interlock.errors import Reason, RequestError
from interlock.v1.change_set_pb2 import Attributes, Change, ChangeSet, PathState, Reversal, UndoReport
from interlock_common.config.settings import Limits
from interlock_common.workspace import paths
from interlock_file_mutation.blobs.cache import BlobCache
from interlock_file_mutation.fs import attributes
from interlock_file_mutation.fs.node import (
    ABSENT,
    ABSENT_NODE,
    DIRECTORY,
    FILE,
    NEW_DIRECTORY_MODE,
    NEW_FILE_MODE,
    Node,
)
from interlock_file_mutation.fs.tree import Tree
from interlock_file_mutation.git.state import BRANCH_PREFIX, HEAD, is_git_state, is_head_on_branch

_MAX_NEW_BYTES_FACTOR = 4  # Multiplies `request_bytes`: the new content that one change may keep in memory.
_MAX_IMPLIED_PATHS_FACTOR = 4  # Multiplies the limit `paths`: the missing parents that one change may create.
_PATH_BYTES, _NAME_BYTES = 4096, 256  # Estimated memory per path read, and per name listed.


class WorkspaceOverlay:
    """The workspace as it would be after the changes so far.

    Every path must be real, with no symlink among its ancestors. `PathResolver` produces such paths.
    """

    def __init__(self, tree: Tree, blob_cache: BlobCache, limits: Limits) -> None:
        self.tree = tree
        self.blob_cache = blob_cache
        self.limits = limits
        self.kinds: set[str] = set()
        self.pinned_paths: set[str] = set()  # Paths that must not change while the action is pending.
        self.implied_paths: set[str] = set()
        self.reversals: list[Reversal] = []
        self.undo_report: UndoReport | None = None
        self._before: dict[str, Node] = {}
        self._after: dict[str, Node] = {}
        self._names_before: dict[str, set[str]] = {}
        self._attributes_before: dict[str, Attributes] = {}  # Of directories.
        self._names: dict[str, set[str]] = {}
        self._written_names: defaultdict[str, set[str]] = defaultdict(set)
        self._blob_refcounts = Counter[str]()
        self._released_hashes: set[str] = set()

    @property
    def memory_bytes(self) -> int:
        """An estimate of the memory that the overlay uses."""
        names = sum(map(len, self._names_before.values()))
        return self.blob_cache.memory_bytes + _PATH_BYTES * len(self._before) + _NAME_BYTES * names

    def is_current(self) -> bool:
        """Returns whether everything read from the disk is unchanged. Files are compared by content."""
        tree = self.tree
        return (
            all(tree.read_node(path)[0] == node for path, node in self._before.items())
            and all(set(tree.list_names(path)) == names for path, names in self._names_before.items())
            and all(
                tree.read_directory_attributes(path) == recorded
                for path, recorded in self._attributes_before.items()
            )
        )

    def get_original(self, path: str) -> Node:
        """Returns the node at `path` on disk, reading it on first use."""
        if path not in self._before:
            self._before[path], data = self.tree.read_node(path)
            if sha256 := self._before[path].state.sha256:
                self.blob_cache.record_workspace_file(sha256, path, data)
        return self._before[path]

    def get(self, path: str) -> Node:
        """Returns the node at `path`, with the overlay's changes applied."""
        return self._after.get(path) or self.get_original(path)

    def is_modified(self, path: str) -> bool:
        """Returns whether the overlay's state of `path` differs from the disk's, without reading the file."""
        return path in self._after and self._after[path].state != self._before[path].state

    def list_modified(self) -> list[str]:
        """Returns the paths whose state in the overlay differs from the disk's."""
        return list(filter(self.is_modified, self._after))

    def read(self, path: str) -> bytes:
        """Returns the content of the file `path`, subject to the limit `request_bytes`."""
        state = self.get(path).state
        self.check_size(path, state.size)
        return self.blob_cache.read(state)

    def is_checked_out(self, path: str) -> bool:
        """Returns whether `path` is the branch that HEAD points at."""
        return path.startswith(BRANCH_PREFIX) and is_head_on_branch(self.get(HEAD).state.sha256, path)

    def iter_children(self, path: str) -> Iterator[str]:
        """Returns a lazy iterator of the paths directly inside the directory `path`."""
        return (paths.join_path(path, name) for name in self._get_names(path))

    def is_empty(self, path: str) -> bool:
        """Returns whether the directory `path` has no entries."""
        return not self._get_names(path)

    def list_subtree(self, root_path: str) -> list[str]:
        """Returns `root_path` and its descendants, each directory before its children."""
        subtree_paths = [root_path]
        for path in subtree_paths:
            if self._is_directory(path):
                subtree_paths += sorted(self.iter_children(path))
                self._check_path_count(len(subtree_paths))  # Fail before any file is read.
        return subtree_paths

    def put(self, path: str, node: Node) -> None:
        """Sets `path` to `node` and creates missing parents.

        The caller handles a replaced directory's children.
        """
        if node.kind != ABSENT and not is_git_state(path):
            self._make_parents(path)
            if not node.attributes:
                node = replace(
                    node,
                    attributes=attributes.get_inherited_attributes(
                        self.get(paths.get_parent(path)).attributes
                    ),
                )
        self.get_original(path)
        replaced = self._after.get(path, ABSENT_NODE).state.sha256
        self._blob_refcounts[node.state.sha256] += 1
        self._blob_refcounts[replaced] -= 1
        self._released_hashes.add(replaced)
        self._after[path] = node
        self.implied_paths.discard(path)
        directory, _, name = path.rpartition("/")
        self._written_names[directory].add(name)
        if directory in self._names:
            (self._names[directory].discard if node.kind == ABSENT else self._names[directory].add)(name)
        self._check_path_count(
            max(
                len(self._after) - len(self.implied_paths),
                len(self.implied_paths) // _MAX_IMPLIED_PATHS_FACTOR,
            )
        )

    def put_file(self, path: str, data: bytes, mode: int | None = None) -> None:
        """Sets the content of the file `path` to `data`. Without `mode`, an existing file keeps its mode."""
        current = self.get(path) if self.get(path).kind == FILE else ABSENT_NODE
        if mode is None:
            mode = current.state.mode if current.kind == FILE else NEW_FILE_MODE
        self.check_size(path, len(data))
        self.put(path, replace(current, state=self.blob_cache.add_content(data, mode)))

    def put_directory(self, path: str) -> None:
        """Creates the directory `path`, which inherits its parent's setgid bit."""
        self._make_parents(path)
        setgid_bit = self.get(paths.get_parent(path)).state.mode & stat.S_ISGID
        self.put(path, Node(PathState(kind=DIRECTORY, mode=NEW_DIRECTORY_MODE | setgid_bit)))

    def remove(self, path: str) -> None:
        """Marks `path` as absent. The caller handles a directory's children."""
        self.put(path, ABSENT_NODE)

    def collect_garbage(self) -> None:
        """Frees new content that no path references, so that many edits of one file keep only the last
        version.
        """
        while self._released_hashes:
            if not self._blob_refcounts[sha256 := self._released_hashes.pop()]:
                self.blob_cache.discard_content(sha256)

    def check_size(self, path: str, size: int) -> None:
        """Raises LIMIT_EXCEEDED if `size` bytes for `path`, or all new content, exceed the limits."""
        if (
            size > self.limits.request_bytes
            or self.blob_cache.added_bytes > _MAX_NEW_BYTES_FACTOR * self.limits.request_bytes
        ):
            path = paths.to_public_path(path)
            message = f"Changing {path} exceeds the limit `request_bytes` ({self.limits.request_bytes:,})."
            raise RequestError(Reason.LIMIT_EXCEEDED, message, limit="request_bytes", path=path)

    def build_change_set(self) -> ChangeSet:
        """Returns the differences between the disk and the overlay, sorted by path."""
        changes = [self._build_change(path) for path in sorted(self.list_modified(), key=paths.get_sort_key)]
        if self.reversals:
            changes = self._deduplicate_hard_links(changes)
        self._reject_aliases(changes)
        return ChangeSet(changes=changes, reversals=self.reversals, undo=self.undo_report)

    def _build_change(self, path: str) -> Change:
        before, after = self._before[path], self._after[path]
        change = Change(
            path=path,
            before=before.state,
            after=after.state,
            implied=path in self.implied_paths,
            checked_out=self.is_checked_out(path),
            before_attributes=self._get_attributes(before),
            after_attributes=self._get_attributes(after),
        )
        if after.origin not in ("", path):
            change.source = after.origin
            change.source_state.CopyFrom(self._before[after.origin].state)
        elif after.origin and before.kind == after.kind == FILE:
            change.in_place = before.links > 1 or not attributes.can_set_owner(change.before_attributes)
        return change

    def _get_attributes(self, node: Node) -> Attributes | None:
        if node.kind != DIRECTORY or not node.inode:
            return node.attributes
        if node.origin not in self._attributes_before:  # Read lazily: most directories are only traversed.
            self._attributes_before[node.origin] = self.tree.read_directory_attributes(node.origin)
        return self._attributes_before[node.origin]

    def _deduplicate_hard_links(self, changes: list[Change]) -> list[Change]:
        """Keeps one in-place change per inode.

        A command's write appears under every hard link, and reverting one reverts all.
        """
        unique_changes: dict[object, Change] = {}
        for change in changes:
            inode_key = self._before[change.path].inode, change.after.sha256, change.after.mode
            unique_changes.setdefault(inode_key if change.in_place else change.path, change)
        return list(unique_changes.values())

    def _reject_aliases(self, changes: list[Change]) -> None:
        """Raises if `changes` name one file twice, by hard link or letter case: they would overwrite each
        other.
        """
        paths_by_inode: dict[tuple[int, int], str] = {}
        rewritten_inodes = {self._before[change.path].inode for change in changes if change.in_place}
        for change in changes:
            node = self._before[change.path]
            if node.inode and (node.inode in rewritten_inodes or node.links == 1):
                other_path = paths_by_inode.setdefault(node.inode, change.path)
                if other_path != change.path:
                    raise RequestError(
                        Reason.INVALID_PATH,
                        f"{paths.format_paths([other_path])} and {paths.format_paths([change.path])} are the "
                        "same file. Change only one of these paths.",
                    )

    def _make_parents(self, path: str) -> None:
        missing = []
        for directory in paths.iter_ancestors(path):
            if self.get(directory).kind == DIRECTORY:
                break
            if self.get(directory).kind != ABSENT:
                message = f"{paths.format_paths([directory])} is not a directory."
                raise RequestError(Reason.INVALID_PATH, message, path=paths.to_public_path(directory))
            missing.append(directory)
        for directory in reversed(missing):
            if self.get_original(directory).kind == DIRECTORY:  # An earlier step removed it.
                self.put(directory, self.get_original(directory))
            else:
                self.put_directory(directory)
            if self.get_original(directory).kind in (ABSENT, DIRECTORY):
                self.implied_paths.add(directory)

    def _is_directory(self, path: str) -> bool:
        if path in self._after or path in self._before:
            return self.get(path).kind == DIRECTORY
        status = self.tree.get_status(path)
        return status is not None and stat.S_ISDIR(status.st_mode)

    def _get_names(self, path: str) -> set[str]:
        if path not in self._names:
            if self.get_original(path).kind == DIRECTORY:
                self._names_before[path] = set(self.tree.list_names(path))
            names = set(self._names_before.get(path, ()))
            for name in self._written_names[path]:
                (names.discard if self._after[paths.join_path(path, name)].kind == ABSENT else names.add)(
                    name
                )
            self._names[path] = names
        return self._names[path]

    def _check_path_count(self, count: int) -> None:
        if count > self.limits.paths and not self.reversals:
            message = (
                f"The change exceeds the limit `paths` ({self.limits.paths:,}). Split it into smaller "
                "changes."
            )
            raise RequestError(Reason.LIMIT_EXCEEDED, message, limit="paths")
