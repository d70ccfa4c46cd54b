"""Queries on the git objects that git's state refers to. All functions block."""

import re
from collections.abc import Collection, Iterable, Mapping

from interlock_common.workspace.git import run_git
from interlock_common.workspace.repository import Repository

_OBJECT_ID_LINE = re.compile(rb"^([0-9a-f]{40}|[0-9a-f]{64})(?: |$)", re.MULTILINE)
# Besides refs, the parts of git's state whose lines start with an object id.
_OBJECT_ID_SUFFIXES = ("HEAD", "/stash", "/orig-head", "/onto", "/autostash")
_SUBMODULE_MODE = b"160000"
_SKIP_WORKTREE_TAGS = (b"S", b"s")


def list_added_object_ids(
    repository: Repository, path: str, old: bytes | None, new: bytes | None
) -> set[bytes]:
    """Returns the object ids on the lines of `new` that `old` lacks, as contents of `path`."""
    added_lines = set((new or b"").splitlines()).difference((old or b"").splitlines())
    if path == ".git/index":
        # A partial clone never fetches the blobs of the entries outside its sparse checkout.
        optional_tags = _SKIP_WORKTREE_TAGS if _is_partial_clone(repository) else ()
        entries = (line.split()[:3] for line in added_lines)
        return {
            blob_id for tag, mode, blob_id in entries if mode != _SUBMODULE_MODE and tag not in optional_tags
        }
    if path.startswith(".git/refs/") or path.endswith(_OBJECT_ID_SUFFIXES):
        return set(_OBJECT_ID_LINE.findall(b"\n".join(added_lines)))
    return set()


def join_revisions(included: Iterable[bytes], excluded: Iterable[bytes] = ()) -> bytes:
    """Returns the standard input for `git rev-list --stdin` or `git pack-objects --revs`."""
    return b"".join([*(name + b"\n" for name in sorted(included)), *(b"^%s\n" % name for name in excluded)])


def resolve_objects(repository: Repository, names: Collection[bytes]) -> dict[bytes, bytes]:
    """Returns the type of each object that `names` select, by object id. Missing objects are omitted."""
    batch_format = "--batch-check=%(objectname) %(objecttype)"
    # Some versions of git exit with 128 at an object that a partial clone lacks.
    output = run_git(
        repository, "cat-file", batch_format, stdin=join_revisions(names), expected_codes=(0, 128)
    )
    fields = (line.rpartition(b" ") for line in output.splitlines())
    return {object_id: kind for object_id, _, kind in fields if kind not in (b"missing", b"ambiguous")}


def has_objects(
    repository: Repository, object_ids: Collection[bytes], variables: Mapping[str, str] | None = None
) -> bool:
    """Whether each of `object_ids` exists, with every object that it reaches. `variables` go to git."""
    if not object_ids:
        return True
    # `--disk-usage` prints its total only after a complete traversal.
    options = ("--objects", "--disk-usage", "--missing=allow-promisor", "--stdin", "--not", "--all")
    stdin = join_revisions(object_ids)
    if b" missing" in run_git(repository, "cat-file", "--batch-check", stdin=stdin, variables=variables):
        return False
    return bool(
        run_git(repository, "rev-list", *options, stdin=stdin, expected_codes=(0, 128), variables=variables)
    )


def _is_partial_clone(repository: Repository) -> bool:
    return any((repository.common_directory / "objects/pack").glob("*.promisor"))
