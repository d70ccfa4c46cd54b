"""Computes trees with git plumbing, in a temporary index and object store."""

import os
import shutil
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from interlock.errors import Reason, RequestError
from interlock_common.workspace.git import run_git
from interlock_common.workspace.git_config import add_config
from interlock_common.workspace.repository import Repository

ABSENT_MODE = "000000"
_FIXED_IDENTITY = {  # A fixed author and date make a merge's tree deterministic.
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "interlock"), ("EMAIL", "interlock"), ("DATE", "@0 +0000"))
}


class TreeEntry(NamedTuple):
    """The mode and object id of a file in a tree."""

    mode: str
    id: str


class TreeChange(NamedTuple):
    """One file's entries in two trees."""

    name: str  # Relative to the worktree root.
    before: TreeEntry
    after: TreeEntry


class MergeResult(NamedTuple):
    """A merged tree, and the names of its conflicted files."""

    tree: str
    conflicts: list[str]


def to_literal_pathspecs(names: Iterable[str]) -> list[str]:
    """Returns pathspecs for exactly `names`. Hooks would inherit `--literal-pathspecs`, breaking theirs."""
    return [f":(literal){name or '.'}" for name in names]


def encode_records(records: Iterable[str]) -> bytes:
    """Returns `records` as NUL-terminated bytes."""
    return b"".join(os.fsencode(record) + b"\0" for record in records)


class TemporaryIndex:
    """A copy of the index of `repository`, in `directory`. Every method blocks.

    No method modifies the repository or runs a program that it configures.
    """

    def __init__(self, repository: Repository, directory: Path, environment: Mapping[str, str]) -> None:
        self._repository = repository
        self._index_path = directory / "index"
        (directory / "objects/info").mkdir(parents=True)
        (directory / "objects/info/alternates").write_bytes(bytes(repository.common_directory / "objects"))
        self._variables = {
            **add_config(environment, {"core.splitIndex": "false"}),
            "GIT_INDEX_FILE": str(self._index_path),
            "GIT_OBJECT_DIRECTORY": str(directory / "objects"),
        }
        with suppress(FileNotFoundError):  # copy2 preserves the mtime, which git uses to detect racy entries.
            shutil.copy2(repository.git_directory / "index", self._index_path)
        self.conflicts: list[str] = []
        self.staged_tree = (
            self.read_text("write-tree", expected_codes=(0, 128)) or self._resolve_conflicts_as_ours()
        )
        self._staged_index_copy = shutil.copy2(self._index_path, directory / "staged")

    @property
    def empty_tree(self) -> str:
        """The id of the empty tree, in the repository's hash format."""
        return self.read_text("mktree")

    def run_git(self, *arguments: str, stdin: bytes = b"", expected_codes: tuple[int, ...] = (0,)) -> bytes:
        """Runs git against the temporary index and returns its stdout."""
        return run_git(
            self._repository,
            *arguments,
            stdin=stdin,
            expected_codes=expected_codes,
            variables=self._variables,
        )

    def read_text(self, *arguments: str, expected_codes: tuple[int, ...] = (0,)) -> str:
        """Runs git and returns its stdout, decoded and without trailing newlines."""
        return os.fsdecode(self.run_git(*arguments, expected_codes=expected_codes)).rstrip("\n")

    def read_records(
        self, *arguments: str, stdin: bytes = b"", expected_codes: tuple[int, ...] = (0,)
    ) -> list[str]:
        """Runs git and returns its NUL-terminated output records."""
        return os.fsdecode(self.run_git(*arguments, stdin=stdin, expected_codes=expected_codes)).split("\0")[
            :-1
        ]

    def diff_trees(self, before: str, after: str, prefixes: Sequence[str] = ()) -> list[TreeChange]:
        """Returns the changes from the tree `before` to `after`, limited to `prefixes` if given."""
        options = ("-r", "-z", "--no-renames", "--ignore-submodules=none")
        records = self.read_records(
            "diff-tree", *options, before, after, "--", *to_literal_pathspecs(prefixes)
        )
        changes = []
        for header, name in zip(records[::2], records[1::2], strict=True):
            old_mode, new_mode, old, new, _ = header[1:].split()
            changes.append(TreeChange(name, TreeEntry(old_mode, old), TreeEntry(new_mode, new)))
        return changes

    def list_tracked(self, prefixes: Sequence[str]) -> list[str]:
        """Returns the names of the tracked files in `prefixes`."""
        return self.read_records("ls-files", "-z", "--", *to_literal_pathspecs(prefixes))

    def list_untracked(self, prefixes: Sequence[str]) -> list[str]:
        """Returns the names of the untracked files in `prefixes` that are not ignored."""
        names = self.read_records(
            "ls-files", "-z", "--others", "--exclude-standard", "--", *to_literal_pathspecs(prefixes)
        )
        return [name for name in names if not name.endswith("/")]  # Skips nested repositories.

    def write_working_tree(self, prefixes: Sequence[str] = (), extra_names: Iterable[str] = ()) -> str:
        """Returns the staged tree, with `extra_names` and tracked files in `prefixes` read from disk."""
        options = ("-z", "--name-status", "--no-renames", "--ignore-submodules=dirty")
        records = self.read_records("diff-files", *options, "--", *to_literal_pathspecs(prefixes))
        statuses = dict(zip(records[1::2], records[::2], strict=True))
        present = [name for name, status in statuses.items() if status != "D"]
        try:
            self._remove_entries([name for name, status in statuses.items() if status == "D"])
            self._update_index(
                [*present, *filter(self.is_file, extra_names)], "--add", "--remove", "--replace", "--stdin"
            )
            return self.read_text("write-tree")
        finally:
            shutil.copy2(self._staged_index_copy, self._index_path)

    def apply_changes(self, tree: str, changes: Sequence[TreeChange]) -> str:
        """Returns the id of `tree` with `changes` applied."""
        try:
            self.run_git("read-tree", tree)
            self._update_index(
                [f"{after.mode} {after.id}\t{name}" for name, _, after in changes], "--index-info"
            )
            return self.read_text("write-tree")
        finally:
            shutil.copy2(self._staged_index_copy, self._index_path)

    def merge_commits(self, ours: str, theirs: str) -> MergeResult:
        """Merges the commits `ours` and `theirs` without touching the working tree."""
        options = ("--write-tree", "-z", "--name-only", "--no-messages")
        records = self.read_records("merge-tree", *options, ours, theirs, expected_codes=(0, 1, 129))
        if not records:
            raise RequestError(Reason.EXECUTOR_NOT_READY, "Previewing a merge needs git 2.38 or later.")
        return MergeResult(records[0], records[1:])

    def replay_change(self, before: str, after: str, onto: str) -> MergeResult:
        """Merges the change from `before` to `after` into the tree `onto`."""
        base = self._commit_tree(before)
        return self.merge_commits(self._commit_tree(onto, "-p", base), self._commit_tree(after, "-p", base))

    def is_file(self, name: str) -> bool:
        """Whether `name` is a file or symlink, and none of its parents is a symlink."""
        path = self._repository.worktree / name
        return (os.path.islink(path) or os.path.isfile(path)) and path.parent.resolve() == path.parent

    def _resolve_conflicts_as_ours(self) -> str:
        """Sets `conflicts`, which make `write-tree` fail, and returns a tree with our side of each."""
        unmerged = [record.split("\t", 1) for record in self.read_records("ls-files", "-z", "--unmerged")]
        self.conflicts = sorted({name for _, name in unmerged})
        ours = [f"{entry[:-1]}0\t{name}" for entry, name in unmerged if entry.endswith("2")]
        self._remove_entries(self.conflicts)
        self._update_index(ours, "--index-info")
        return self.read_text("write-tree")

    def _commit_tree(self, tree: str, *parents: str) -> str:
        arguments = ("commit-tree", "--no-gpg-sign", *parents, f"{tree}^{{tree}}")
        return (
            run_git(self._repository, *arguments, variables=self._variables | _FIXED_IDENTITY)
            .decode()
            .strip()
        )

    def _remove_entries(self, names: Sequence[str]) -> None:
        self._update_index(names, "--force-remove", "--stdin")

    def _update_index(self, records: Sequence[str], *options: str) -> None:
        if records:
            self.run_git("update-index", "-z", *options, stdin=encode_records(records))
