"""Presents git's state as virtual files under `.git/`, so that change sets can include it.

The content is logical, not git's on-disk format: packing refs or refreshing the index changes no file.

    .git/HEAD, .git/refs/...   an object id, or `ref: NAME`
    .git/index                 a line for each staged entry
    .git/stash                 a line for each stash, oldest first
    .git/MERGE_HEAD, ...       the files of a merge, rebase or cherry-pick in progress
"""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from interlock.errors import Reason, RequestError
from interlock_common.durable_io import sync_directory, write_private_file
from interlock_common.workspace import paths
from interlock_common.workspace.git import run_git
from interlock_common.workspace.repository import Repository
from interlock_file_mutation.git.objects import has_objects, list_added_object_ids
from interlock_file_mutation.git.stash import STASH_REF, read_stash_list, write_stash_list

GIT_DIRECTORY = ".git"
HEAD, INDEX, STASH = f"{GIT_DIRECTORY}/HEAD", f"{GIT_DIRECTORY}/index", f"{GIT_DIRECTORY}/stash"
IN_PROGRESS_NAMES = (
    "MERGE_HEAD",
    "MERGE_MODE",
    "MERGE_MSG",
    "SQUASH_MSG",
    "CHERRY_PICK_HEAD",
    "REVERT_HEAD",
    "REBASE_HEAD",
    "rebase-apply",
    "rebase-merge",
    "sequencer",
)
MIRRORED_NAMESPACES = (
    "remotes",
    "prefetch",
)  # These refs mirror other repositories, so undo must not revert them.
BRANCH_PREFIX = f"{GIT_DIRECTORY}/refs/heads/"
_REFS_PREFIX = f"{GIT_DIRECTORY}/refs/"
_REFLOG_MESSAGE = "interlock: undo"


def is_git_state(path: str) -> bool:
    """Whether the workspace-relative `path` is one of the virtual files under `.git/`."""
    return path.startswith(f"{GIT_DIRECTORY}/")


def is_head_on_branch(head_sha256: str, path: str) -> bool:
    """Whether the HEAD whose content has `head_sha256` is a symbolic ref to the branch at `path`."""
    return (
        sha256(b"ref: %s\n" % paths.to_bytes(path.removeprefix(f"{GIT_DIRECTORY}/"))).hexdigest()
        == head_sha256
    )


class GitStateEdit(NamedTuple):
    """A change to one virtual file. `old` or `new` is None if the file is absent."""

    path: str
    old: bytes | None
    new: bytes | None


class GitState:
    """Reads and writes the virtual files for one job. Caches what it reads until the next write.

    `variables` go to the git commands that write a reflog.
    """

    def __init__(self, repository: Repository, variables: Mapping[str, str] | None = None) -> None:
        self._variables = variables
        self._repository = repository
        self._index: bytes | None = None
        self._other_files: dict[str, bytes] | None = None
        # Branches checked out in other worktrees. Set by reading refs.
        self.checked_out_elsewhere: set[str] = set()

    def read(self, path: str) -> bytes | None:
        """Returns the content of the virtual file at `path`, or None if it is absent."""
        if path != INDEX:
            return self.read_all_except_index().get(path)
        if self._index is None:
            self._index = run_git(self._repository, "ls-files", "--stage", "-v")
        return self._index

    def read_all_except_index(self) -> dict[str, bytes]:
        """Returns the content of every virtual file except the index, by path."""
        if self._other_files is None:
            self._other_files = self._read_refs() | self._read_in_progress()
        return self._other_files

    def write(self, edits: Sequence[GitStateEdit]) -> list[str]:
        """Applies `edits`. If any path differs from its `old`, applies none and returns those paths.

        Raises before the first write if an object is missing or git could not acquire a lock.
        """
        self._index = self._other_files = None
        if unexpected := [edit.path for edit in edits if self.read(edit.path) != edit.old]:
            return unexpected
        refs = [edit for edit in edits if edit.path.startswith(_REFS_PREFIX)]
        self._check_objects(edits)
        self._check_locks(edits)
        self._check_ref_names(refs)
        self._index = self._other_files = None
        # Deletions need their own transaction: git can't replace the branch `a` with `a/b` in one.
        self._write_refs([edit for edit in refs if edit.new is None])
        self._write_refs([edit for edit in refs if edit.new is not None])
        writers: dict[str, Callable[[GitStateEdit], None]] = {
            HEAD: lambda edit: self._write_refs([edit]),
            INDEX: self._write_index,
            STASH: self._write_stash,
        }
        for edit in edits:
            if not edit.path.startswith(_REFS_PREFIX):
                writers.get(edit.path, self._write_in_progress)(edit)
        return []

    def _check_objects(self, edits: Sequence[GitStateEdit]) -> None:
        object_ids = set[bytes]().union(*(list_added_object_ids(self._repository, *edit) for edit in edits))
        if not has_objects(self._repository, object_ids):
            message = "git has pruned objects that the undo needs, and no backup contains them. Exclude .git."
            raise RequestError(Reason.BACKUP_EXPIRED, message)

    def _check_locks(self, edits: Sequence[GitStateEdit]) -> None:
        """Raises STORAGE_FAILED if a lock file that `edits` need exists, or its directory is read-only."""
        names = set[str]()
        for path, _, new in edits:
            name = STASH_REF if path == STASH else paths.to_system(path).removeprefix(f"{GIT_DIRECTORY}/")
            names.add(name)
            if path == HEAD or name.startswith("refs/"):
                names |= {"reftable/tables.list", f"logs/{name}", *(["packed-refs"] if new is None else [])}
            if self.read(HEAD) == b"ref: %s\n" % os.fsencode(name):  # Git also writes HEAD's reflog.
                names.add("HEAD")
        for name in sorted(names):
            is_shared = name == "packed-refs" or name.removeprefix("logs/").startswith(("refs/", "reftable/"))
            lock = (
                self._repository.common_directory if is_shared else self._repository.git_directory
            ) / f"{name}.lock"
            subject = f"{GIT_DIRECTORY}/{paths.from_system(name)}"
            if os.path.lexists(lock):
                message = f"Another git process holds {subject}.lock. Retry when it has exited."
                raise RequestError(Reason.STORAGE_FAILED, message)
            if not os.access(next(filter(os.path.isdir, lock.parents)), os.W_OK):
                raise RequestError(Reason.STORAGE_FAILED, f"The directory of {subject} is not writable.")

    def _check_ref_names(self, edits: Sequence[GitStateEdit]) -> None:
        """Raises UNDO_CONFLICT if `edits` create the ref `a` while `a/b` remains, or the reverse."""
        removed = {edit.path for edit in edits if edit.new is None}
        remaining = self.read_all_except_index().keys() - removed
        directories = paths.collect_ancestors(remaining)
        for path in (edit.path for edit in edits if edit.old is None):
            if path in directories or not remaining.isdisjoint(paths.iter_ancestors(path)):
                message = f"The name of a newer ref conflicts with {path}. Rename that ref, or exclude .git."
                raise RequestError(Reason.UNDO_CONFLICT, message, paths=path)

    def _read_refs(self) -> dict[str, bytes]:
        branch = run_git(
            self._repository, "symbolic-ref", "--quiet", "--no-recurse", "HEAD", expected_codes=(0, 1)
        )
        files = {HEAD: b"ref: " + branch if branch else run_git(self._repository, "rev-parse", "HEAD")}
        format_option = "--format=%(refname) %(objectname) %(symref) %(if)%(worktreepath)%(then)out%(end)"
        for line in run_git(self._repository, "for-each-ref", format_option).splitlines():
            name, target, symbolic, checked_out = line.split(b" ")
            path = f"{GIT_DIRECTORY}/{paths.from_bytes(name)}"
            if name == b"refs/stash":
                files[STASH] = read_stash_list(self._repository)
            elif path.split("/")[2] not in MIRRORED_NAMESPACES:
                files[path] = b"ref: %s\n" % symbolic if symbolic else target + b"\n"
            if checked_out and name != branch.rstrip():
                self.checked_out_elsewhere.add(path)
        return files

    def _read_in_progress(self) -> dict[str, bytes]:
        git_directory, files = self._repository.git_directory, {}
        for name in IN_PROGRESS_NAMES:
            for file in (git_directory / name, *(git_directory / name).rglob("*")):
                with suppress(FileNotFoundError, IsADirectoryError):
                    files[f"{GIT_DIRECTORY}/{paths.from_bytes(bytes(file.relative_to(git_directory)))}"] = (
                        file.read_bytes()
                    )
        return files

    def _write_refs(self, edits: Sequence[GitStateEdit]) -> None:
        commands = []
        for path, old, new in edits:
            name = paths.to_bytes(path.removeprefix(f"{GIT_DIRECTORY}/"))
            # Passing the old value makes git fail if another process has moved the ref.
            expected = b"" if old is None or old.startswith(b"ref: ") else old.strip()
            if new is None:
                commands.append(b"delete %s %s" % (name, expected))
            elif new.startswith(b"ref: "):
                run_git(
                    self._repository,
                    "symbolic-ref",
                    "-m",
                    _REFLOG_MESSAGE,
                    name,
                    new[5:].strip(),
                    variables=self._variables,
                )
            elif old is None:
                commands.append(b"create %s %s" % (name, new.strip()))
            else:
                commands.append(b"update %s %s %s" % (name, new.strip(), expected))
        if commands:
            script = b"".join(b"option no-deref\n%s\n" % command.strip() for command in commands)
            run_git(
                self._repository,
                "update-ref",
                "-m",
                _REFLOG_MESSAGE,
                "--stdin",
                stdin=script,
                variables=self._variables,
            )

    def _write_index(self, edit: GitStateEdit) -> None:
        """Updates only the entries that differ, which preserves git's cached stat data for the others."""
        old, new = ((text or b"").splitlines() for text in (edit.old, edit.new))
        differing = {line.partition(b"\t")[2]: line.split()[2] for line in set(old) ^ set(new)}
        entries = [line for line in new if line.partition(b"\t")[2] in differing]
        removals = [b"0 %s\t%s" % (b"0" * len(target), name) for name, target in differing.items()]
        commands = b"".join(line + b"\n" for line in (*removals, *(line[2:] for line in entries)))
        run_git(self._repository, "update-index", "--index-info", stdin=commands)
        for option, tags in (("--skip-worktree", b"Ss"), ("--assume-unchanged", b"hs")):
            if names := b"".join(line.partition(b"\t")[2] + b"\n" for line in entries if line[0] in tags):
                run_git(self._repository, "update-index", option, "--stdin", stdin=names)

    def _write_stash(self, edit: GitStateEdit) -> None:
        write_stash_list(self._repository, edit.old or b"", edit.new or b"", _REFLOG_MESSAGE, self._variables)

    def _write_in_progress(self, edit: GitStateEdit) -> None:
        git_directory = self._repository.git_directory
        file = git_directory / Path(paths.to_system(edit.path)).relative_to(GIT_DIRECTORY)
        if edit.new is not None:
            write_private_file(file, edit.new)
            return
        file.unlink()
        directory = file.parent
        # Git treats even an empty directory as an operation in progress.
        while directory != git_directory and not os.listdir(directory):
            directory.rmdir()
            directory = directory.parent
        sync_directory(directory)
