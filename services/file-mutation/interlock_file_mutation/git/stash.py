"""Reads and rewrites git's stash list, as a line `ID MESSAGE` for each stash, oldest first.

Git can add a stash only on top, and has no transaction for a reflog. So a rewrite first adds entries and then
drops the obsolete ones: a rewrite that is interrupted leaves duplicates, and never loses a stash.
"""

from collections.abc import Mapping

from interlock.errors import Reason, RequestError
from interlock_common.workspace.git import run_git
from interlock_common.workspace.repository import Repository

STASH_REF = "refs/stash"


def read_stash_list(repository: Repository) -> bytes:
    """Returns the stash list. `refs/stash` must exist."""
    options = ("--walk-reflogs", "--no-show-signature", "--format=%H %gs")
    return b"".join(reversed(run_git(repository, "log", *options, STASH_REF, "--").splitlines(keepends=True)))


def write_stash_list(
    repository: Repository,
    old: bytes,
    new: bytes,
    default_message: str,
    variables: Mapping[str, str] | None = None,
) -> None:
    """Changes the stash list from `old` to `new`. An entry without a message gets `default_message`.

    `variables` go to git.
    """
    old_ids, new_lines = _list_ids(old), new.splitlines()
    obsolete_indexes, retained_count = list[int](), 0
    for index, object_id in enumerate(old_ids):
        if retained_count < len(new_lines) and new_lines[retained_count].startswith(object_id):
            retained_count += 1
        else:
            obsolete_indexes.append(index)
    for line in new_lines[retained_count:]:
        object_id, _, message = line.partition(b" ")
        run_git(
            repository,
            "update-ref",
            "--create-reflog",
            "-m",
            message or default_message,
            STASH_REF,
            object_id,
            variables=variables,
        )
    for index in reversed(obsolete_indexes):
        # Git counts from the top, where another process may have pushed a stash meanwhile.
        current_ids = _list_ids(read_stash_list(repository))
        if current_ids[index : index + 1] != [old_ids[index]]:
            raise RequestError(
                Reason.UNDO_CONFLICT, "Another git process changed the stash list during the undo."
            )
        run_git(repository, "stash", "drop", "--quiet", f"stash@{{{len(current_ids) - 1 - index}}}")


def is_interrupted_rewrite(current: bytes, old: bytes, new: bytes) -> bool:
    """Whether the list `current` can be an intermediate result of a rewrite between `old` and `new`."""
    current_ids, old_ids, new_ids = (set(_list_ids(stash_list)) for stash_list in (current, old, new))
    return current_ids <= old_ids | new_ids and (current_ids >= old_ids or current_ids >= new_ids)


def _list_ids(stash_list: bytes) -> list[bytes]:
    return [line.partition(b" ")[0] for line in stash_list.splitlines()]
