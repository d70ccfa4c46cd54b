"""The single-key prompts that select an action's hunks or amend its files."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from interlock.errors import InterlockError, Reason, RequestError
from interlock.v1.change_set_pb2 import PATH_KIND_DIRECTORY, PATH_KIND_FILE, PATH_KIND_UNSPECIFIED, FileDiff
from interlock_cli.paths import list_ancestors
from interlock_cli.render.diffs import print_diff
from interlock_cli.render.errors import report_error
from interlock_cli.render.terminal import out
from interlock_cli.review.keyboard import EOF_KEY, Keyboard
from interlock_cli.review.partial_approval import Selection

_KEY_HELP = {
    "y": "accept this",
    "n": "leave this out",
    "a": "accept this and the rest of the file",
    "d": "leave out this and the rest of the file",
    "q": "go back without deciding",
}


class _SelectionCancelledError(Exception):
    """The reviewer left the hunk picker without deciding."""


def pick_hunks(keys: Keyboard, selection: Selection) -> bool:
    """Prompts for each file and hunk of `selection`.

    Returns False if the reviewer cancels or accepts nothing.
    """
    descendants = defaultdict[str, list[str]](list)
    for diff in selection.diffs:
        for ancestor in list_ancestors(diff.path):
            descendants[ancestor].append(diff.path)
    # Choosing a directory would choose all its contents, so accept one only if all of them are accepted.
    containers = {
        diff.path: diff for diff in selection.diffs if diff.path in descendants and _is_only_directory(diff)
    }
    try:
        for diff in selection.diffs:
            if diff.path not in containers and (numbers := list(_prompt_for_hunks(keys, diff))):
                selection.accept_hunks(diff, numbers if diff.hunks else ())
    except _SelectionCancelledError:
        return False
    accepted_paths = {choice.path for choice in selection.choices} | containers.keys()
    selection.accept_diffs(
        diff for path, diff in containers.items() if accepted_paths.issuperset(descendants[path])
    )
    if not selection.choices:
        out.write_line("Nothing was picked.")
    return bool(selection.choices)


def amend_files(keys: Keyboard, selection: Selection, fetch_proposed_file: Callable[[str], bytes]) -> bool:
    """Opens proposed files in the editor, and accepts the other diffs.

    Returns False if no file was changed.
    """
    from interlock_cli.review.amend import edit_content  # Lazy: it loads the diff library.

    files = [diff for diff in selection.diffs if diff.after.kind == PATH_KIND_FILE]
    try:
        if not files:
            raise RequestError(
                Reason.INVALID_REQUEST, "The action writes no file, so there is nothing to edit."
            )
        for diff in _prompt_for_files(keys, files):
            proposed = fetch_proposed_file(diff.path)
            with keys.release_terminal():
                saved = edit_content(diff.path, proposed)
            if saved is None:
                out.write_line(("The editor failed, so that edit was dropped.", "yellow"))
            elif saved != proposed:
                selection.amend_file(diff, saved)
    except InterlockError as error:
        report_error(error)
    if not selection.choices:
        out.write_line("Nothing was amended.")
        return False
    selection.accept_diffs(selection.diffs)
    return True


def _prompt_for_files(keys: Keyboard, files: list[FileDiff]) -> Iterator[FileDiff]:
    if len(files) == 1:
        yield files[0]
        return
    numbered = {str(number): diff for number, diff in enumerate(files, 1)}
    out.write_table([((number, "bold"), diff.path) for number, diff in numbered.items()], indent="  ")
    while answer := keys.read_line("Number of a file to edit (Enter when done): "):
        if answer in numbered:
            yield numbered[answer]


def _prompt_for_hunks(keys: Keyboard, diff: FileDiff) -> Iterator[int]:
    """Yields the numbers of the accepted hunks. A `diff` without hunks counts as one hunk."""
    hunk_count = max(1, len(diff.hunks))
    for number in range(1, hunk_count + 1):
        print_diff(out, diff, [number])
        while (key := keys.read_key((f"Accept? [{','.join(_KEY_HELP)},?] ", "bold"))) not in (
            *_KEY_HELP,
            EOF_KEY,
        ):
            out.write_table(
                [((option, "bold"), meaning) for option, meaning in _KEY_HELP.items()], indent="  "
            )
        if key in ("q", EOF_KEY):
            raise _SelectionCancelledError
        if key in ("y", "a"):
            yield from range(number, (hunk_count if key == "a" else number) + 1)
        if key in ("a", "d"):
            return


def _is_only_directory(diff: FileDiff) -> bool:
    return {diff.before.kind, diff.after.kind} <= {PATH_KIND_UNSPECIFIED, PATH_KIND_DIRECTORY}
