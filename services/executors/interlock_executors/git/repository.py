"""A read-only view of a repository, which resolves and validates a proposal's revisions and paths."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath

from interlock.errors import Reason, RequestError, format_truncated_list
from interlock.v1.workspace_pb2 import Place
from interlock_common.workspace.git import run_git
from interlock_common.workspace.paths import collect_ancestors, from_system, to_system
from interlock_common.workspace.repository import Repository
from interlock_executors.git.temporary_index import ABSENT_MODE, TemporaryIndex, TreeChange

_MAX_ARGUMENT_BYTES = 64 * 1024
_MAX_LISTED_COMMITS = 50
_OPERATION_BY_STATE_FILE = {
    "MERGE_HEAD": "merge",
    "REVERT_HEAD": "revert",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "rebase-merge": "rebase",
    "rebase-apply": "rebase",
}
_LOOKUP_EXIT_CODES = (0, 1, 128)  # A lookup that finds nothing exits with 1 or 128.


def validate_argument(text: str, field_name: str) -> str:
    """Returns `text` if git can accept it as an argument. `field_name` identifies it in errors."""
    if "\0" in text:
        raise RequestError(
            Reason.INVALID_REQUEST, f"The {field_name} contains a NUL, which git does not accept."
        )
    if len(text.encode()) > _MAX_ARGUMENT_BYTES:
        raise RequestError(Reason.LIMIT_EXCEEDED, f"The {field_name} is over 64 KiB.", limit=field_name)
    return text


class RepositoryView:
    """The state of `repository` for one plan, read lazily and cached. Every method blocks.

    A "name" is relative to the worktree root, as in git. A "path" is relative to the workspace root.
    """

    def __init__(
        self, repository: Repository, location: Place, temp_directory: Path, environment: Mapping[str, str]
    ) -> None:
        self.repository = repository
        self._temp_directory = temp_directory
        self._environment = environment
        self.workspace_name = "/".join(Path(location.workspace.root).relative_to(repository.worktree).parts)
        self._prefix = f"{self.workspace_name}/" if self.workspace_name else ""
        self._working_directory = to_system(location.folder)
        self.in_progress = next(
            (
                operation
                for file, operation in _OPERATION_BY_STATE_FILE.items()
                if (repository.git_directory / file).exists()
            ),
            "",
        )

    @cached_property
    def temp_index(self) -> TemporaryIndex:
        """A copy of the index. Lazy, because creating it runs git and listings don't need it."""
        return TemporaryIndex(self.repository, self._temp_directory, self._environment)

    @cached_property
    def branch(self) -> str:
        """The current branch, or empty if HEAD is detached."""
        return self.temp_index.read_text(
            "symbolic-ref", "--quiet", "HEAD", expected_codes=(0, 1)
        ).removeprefix("refs/heads/")

    @property
    def head(self) -> str:
        """The commit id of HEAD, or empty before the first commit."""
        return self._head_and_tree[0]

    @cached_property
    def head_tree(self) -> str:
        """The tree id of HEAD, or of the empty tree before the first commit."""
        return self._head_and_tree[1] or self.temp_index.empty_tree

    @property
    def head_label(self) -> str:
        """The current branch, or a phrase for a detached HEAD, for use in messages."""
        return self.branch or "a detached HEAD"

    def get_pins(self) -> dict[str, str]:
        """Returns the state that every modifying operation pins, by label."""
        pins = {
            "worktree": str(self.repository.worktree),
            "branch": self.branch or "none: HEAD is detached",
            "HEAD": self.head or "none: there is no commit yet",
            "staged tree": self.temp_index.staged_tree,
        }
        return pins | ({"in progress": self.in_progress} if self.in_progress else {})

    def find_commit(self, revision: str) -> str:
        """Returns the commit id of `revision`, or an empty string if there is none."""
        object_id = validate_argument(revision, "revision")
        for suffix in ("", "^{commit}"):  # Two steps, or `:/text` would treat the suffix as search text.
            object_id = self.temp_index.read_text(
                "rev-parse",
                "--verify",
                "--end-of-options",
                object_id + suffix,
                expected_codes=_LOOKUP_EXIT_CODES,
            )
            if not re.fullmatch("[0-9a-f]{40,64}", object_id):
                return ""
        return object_id

    def resolve_commit(self, revision: str) -> str:
        """Returns the commit id of `revision`. Raises RequestError if there is none."""
        if not revision:
            raise RequestError(Reason.INVALID_REQUEST, "Name a branch, tag or commit.")
        if commit_id := self.find_commit(revision):
            return commit_id
        if revision == "HEAD":
            raise RequestError(Reason.REPOSITORY_STATE, f"{self.head_label} has no commit yet. Commit first.")
        raise RequestError(Reason.NOT_FOUND, f"{revision!r} is not a branch, tag or commit here.")

    def read_ref(self, ref: str) -> str:
        """Returns the target of exactly `ref`, or an empty string. `find_commit` also matches tags."""
        return self.temp_index.read_text(
            "show-ref", "--verify", "--hash", ref, expected_codes=_LOOKUP_EXIT_CODES
        )

    def read_config(self, key: str) -> str:
        """Returns the git configuration value of `key`, or an empty string."""
        return self.temp_index.read_text("config", "--get", key, expected_codes=(0, 1))

    def validate_branch_name(self, name: str) -> str:
        """Returns `name` if it is a valid branch name that git can't parse as an option."""
        ref = f"refs/heads/{validate_argument(name, 'name')}"
        valid = (
            self.temp_index.read_text("check-ref-format", "--normalize", ref, expected_codes=(0, 1)) == ref
        )
        if not valid or name.startswith("-") or name in ("HEAD", "@"):
            raise RequestError(Reason.INVALID_REQUEST, f"{name!r} is not a valid branch name.")
        return name

    def list_commits(self, *revision_range: str) -> list[str]:
        """Returns the commit ids in `revision_range`, newest first."""
        return self.temp_index.read_text("rev-list", "--topo-order", *revision_range, "--").split()

    def format_commits(self, heading: str, commits: Sequence[str]) -> str:
        """Returns `heading` and a truncated list of `commits` with their subjects."""
        options = ("--no-walk=unsorted", "--format=  %h %s")
        output = (
            self.temp_index.read_text("rev-list", *options, *commits[:_MAX_LISTED_COMMITS], "--")
            if commits
            else ""
        )
        lines = [line for line in output.split("\n") if line.startswith(" ")]
        overflow = [f"  and {len(commits) - len(lines):,} more"] if len(commits) > len(lines) else []
        return "\n".join([f"{heading}:", *(lines or ["  none"]), *overflow])

    def get_input_path(self, name: str) -> str:
        """Returns a path for the input file `name`, visible in the sandbox but not to `git status`."""
        file = self.repository.git_directory / f"INTERLOCK_{name}"
        is_in_worktree = file.is_relative_to(self.repository.worktree)
        return str(file.relative_to(self.repository.worktree) if is_in_worktree else file)

    def to_names(self, request_paths: Sequence[str]) -> list[str]:
        """Validates `request_paths` and converts them to names. An empty list selects the workspace."""
        names = []
        for text in request_paths:
            path = PurePosixPath(validate_argument(text, "path"))
            if not text or path.is_absolute() or ".." in path.parts:
                raise RequestError(Reason.INVALID_PATH, "A path can't be empty or absolute, or contain `..`.")
            names.append("/".join(PurePosixPath(self.workspace_name, self._working_directory, path).parts))
        return names or [self.workspace_name]

    def is_in_workspace(self, name: str) -> bool:
        """Whether `name` is below the workspace root."""
        return name.startswith(self._prefix)

    def to_path(self, name: str) -> str:
        """Converts `name` to a path relative to the workspace root."""
        return from_system(
            name.removeprefix(self._prefix)
            if self.is_in_workspace(name)
            else self._make_workspace_relative(name)
        )

    def format_paths(self, names: Iterable[str]) -> str:
        """Returns `names` as a truncated list of paths, for a message."""
        return format_truncated_list([self.to_path(name) for name in names], 20)

    def require_in_workspace(self, changes: list[TreeChange]) -> list[TreeChange]:
        """Returns `changes` if all are in the workspace, the limit of policy, capture and confinement."""
        if outside := [change.name for change in changes if not self.is_in_workspace(change.name)]:
            message = f"It would include files outside the workspace: {self.format_paths(outside)}."
            raise RequestError(
                Reason.PATH_OUTSIDE_WORKSPACE, f"{message} Guard the whole repository to do this."
            )
        return changes

    def list_applicable_changes(self, before: str, after: str) -> list[TreeChange]:
        """Returns the changes from `before` to `after`. Raises if they overwrite uncommitted work."""
        changes = self.require_in_workspace(self.temp_index.diff_trees(before, after))
        created_names = [change.name for change in changes if change.before.mode == ABSENT_MODE]
        trees = (self.temp_index.staged_tree, self.temp_index.write_working_tree(extra_names=created_names))
        uncommitted = {change.name for tree in trees for change in self.temp_index.diff_trees(before, tree)}
        if overwritten_names := [change.name for change in changes if change.name in uncommitted]:
            message = f"It would overwrite uncommitted work in {self.format_paths(overwritten_names)}."
            raise RequestError(Reason.REPOSITORY_STATE, f"{message} Commit, stash or move that first.")
        return changes

    def require_paths_match(
        self, request_paths: Sequence[str], files: Iterable[str], error_detail: str
    ) -> None:
        """Raises NOT_FOUND with `error_detail` unless each of `request_paths` selects one of `files`."""
        known_names = set(files)
        known_names |= collect_ancestors(known_names)
        for text, name in zip(request_paths, self.to_names(request_paths), strict=True):
            if name not in known_names:
                raise RequestError(Reason.NOT_FOUND, f"{text!r} {error_detail}")

    def require_idle(self) -> None:
        """Raises if an operation such as a merge is in progress, or the index has conflicts."""
        if self.in_progress:
            message = f"A {self.in_progress} is in progress. Continue or abort it first."
            raise RequestError(Reason.REPOSITORY_STATE, message)
        self.require_resolved(self.temp_index.conflicts)

    def require_resolved(self, names: Sequence[str]) -> None:
        """Raises MERGE_CONFLICT if `names`, the conflicted files, is not empty."""
        if names:
            message = (
                f"There are conflicts in {self.format_paths(names)}. Resolve them, and commit those paths."
            )
            raise RequestError(Reason.MERGE_CONFLICT, message)

    def require_author(self) -> None:
        """Raises unless git has an author and a committer identity."""
        if not all(
            self.temp_index.run_git("var", f"GIT_{role}_IDENT", expected_codes=_LOOKUP_EXIT_CODES)
            for role in ("AUTHOR", "COMMITTER")
        ):
            message = "git has no committer identity. Set user.name and user.email with `git config`."
            raise RequestError(Reason.REPOSITORY_STATE, message)

    @cached_property
    def _head_and_tree(self) -> tuple[str, str]:
        """Read in one git call, without `temp_index`, which the check after a commit doesn't need."""
        arguments = ("rev-list", "--no-walk", "--format=%T", "HEAD", "--")
        fields = (
            run_git(
                self.repository, *arguments, expected_codes=_LOOKUP_EXIT_CODES, variables=self._environment
            )
            .decode()
            .split()
        )
        return (fields[-2], fields[-1]) if fields else ("", "")

    def _make_workspace_relative(self, name: str) -> str:
        return os.path.relpath(f"/{name}", f"/{self.workspace_name}")
