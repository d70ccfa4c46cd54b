"""The selection of files, hunks and amendments for a partial approval."""

from collections.abc import Iterable, Sequence

from interlock.errors import Reason, RequestError
from interlock.v1.change_set_pb2 import PATH_KIND_FILE, FileDiff
from interlock.v1.selection_pb2 import Choice
from interlock_cli.paths import list_ancestors
from interlock_cli.render import labels
from interlock_cli.render.diffs import filter_diffs, format_diff_heading, print_diff
from interlock_cli.render.terminal import Screen


class Selection:
    """The choices that a reviewer has made among `diffs`. `root` is the workspace's local root."""

    def __init__(self, diffs: Sequence[FileDiff], root: str) -> None:
        self.diffs = diffs
        self.root = root
        self._choices: dict[str, Choice] = {}

    @property
    def choices(self) -> list[Choice]:
        """The choices, as `Client.approve` takes them in `only`."""
        return list(self._choices.values())

    @property
    def is_complete(self) -> bool:
        """Whether every diff is accepted unchanged."""
        return all(self._find_choice(diff) == Choice(path=diff.path) for diff in self.diffs)

    def accept_diffs(self, diffs: Iterable[FileDiff]) -> None:
        """Accepts each of `diffs` in full, unless its path already has a choice."""
        for diff in diffs:
            self._choices.setdefault(diff.path, Choice(path=diff.path))

    def accept_hunks(self, diff: FileDiff, numbers: Iterable[int]) -> None:
        """Accepts the hunks of `diff` with these `numbers`, which start at 1. Empty means all."""
        chosen = set(numbers)
        if not chosen <= set(range(1, len(diff.hunks) + 1)):
            message = f"{diff.path} has {labels.format_count(len(diff.hunks), 'hunk')}, numbered from 1."
            raise RequestError(Reason.INVALID_REQUEST, message)
        if len(chosen) == len(diff.hunks):
            chosen = set()
        self._choices[diff.path] = Choice(path=diff.path, hunks=sorted(chosen))

    def amend_file(self, diff: FileDiff, content: bytes) -> None:
        """Accepts `diff` with `content` in place of the proposed content."""
        if diff.after.kind != PATH_KIND_FILE:
            message = f"{diff.path} would not be a file, so it can't be amended."
            raise RequestError(Reason.INVALID_REQUEST, message)
        self._choices[diff.path] = Choice(path=diff.path, content=content)

    def get_diff(self, path: str) -> FileDiff:
        """Returns the diff whose path or source is `path`.

        Raises INVALID_REQUEST if only paths under it match.
        """
        for diff in filter_diffs(self.diffs, path):
            if path in (diff.path, diff.source):
                return diff
        raise RequestError(Reason.INVALID_REQUEST, f"{path} is a directory. Name a file in it.")

    def print_preview(self, screen: Screen) -> None:
        """Prints the accepted changes, then lists the excluded ones."""
        excluded = []
        for diff in self.diffs:
            choice = self._find_choice(diff)
            if choice is None:
                excluded.append(format_diff_heading(diff))
            elif choice.HasField("content"):
                from interlock_cli.review.amend import (
                    compute_amended_diff,  # Lazy: it loads the diff library.
                )

                print_diff(screen, compute_amended_diff(self.root, diff, choice.content), remark="amended")
            else:
                print_diff(screen, diff, choice.hunks)
                if choice.hunks:
                    excluded_hunks = [
                        str(number) for number in range(1, len(diff.hunks) + 1) if number not in choice.hunks
                    ]
                    excluded.append(
                        f"hunk{'s' * (len(excluded_hunks) > 1)} {', '.join(excluded_hunks)} of {diff.path}"
                    )
        screen.write_line()
        for description in excluded:
            screen.write_line(("left out: ", "yellow"), description)

    def _find_choice(self, diff: FileDiff) -> Choice | None:
        if diff.path in self._choices:
            return self._choices[diff.path]
        covered = any(
            ancestor in self._choices for ancestor in list_ancestors(diff.path)
        )  # As on the server.
        return Choice(path=diff.path) if covered else None
