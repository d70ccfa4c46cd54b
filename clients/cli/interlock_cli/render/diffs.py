"""Filters and prints file diffs."""

from collections.abc import Collection, Iterable, Iterator

from interlock.errors import Reason, RequestError
from interlock.v1 import change_set_pb2 as pb
from interlock_cli.render.labels import format_count
from interlock_cli.render.terminal import Screen, Style, decode_bytes, split_lines

_KIND_LABELS = {
    pb.PATH_KIND_FILE: "file",
    pb.PATH_KIND_SYMLINK: "symlink",
    pb.PATH_KIND_DIRECTORY: "directory",
}
_OMISSION_REASONS = {
    pb.OMISSION_BINARY: "it is binary",
    pb.OMISSION_TOO_LARGE: "it is too large",
    pb.OMISSION_NOT_READABLE: "you may not read it without asking",
}
_LINE_STYLES: dict[str, Style] = {"+": "green", "-": "red", "\\": "dim"}


def filter_diffs(diffs: Iterable[pb.FileDiff], path: str) -> list[pb.FileDiff]:
    """Returns the `diffs` at or under `path`, including moves out of it.

    Raises NOT_FOUND if there are none.
    """

    def is_within(candidate: str) -> bool:
        candidate = candidate.removeprefix("./")
        return path in (".", candidate) or candidate.startswith(path if path == "//" else f"{path}/")

    matching = [
        diff for diff in diffs if is_within(diff.path) or (is_within(diff.source) and not diff.copied)
    ]
    if not matching:
        raise RequestError(Reason.NOT_FOUND, f"The action has no change to {format_path(path)}.")
    return matching


def format_path(path: str) -> str:
    """Returns a diff's `path` as a person writes it: `//etc/hosts` is absolute, and `./.git` is `.git`."""
    return path[1:] if path.startswith("//") else path.removeprefix("./")


def print_diffs(screen: Screen, diffs: Iterable[pb.FileDiff], *, reveal: bool = False) -> None:
    """Prints `diffs`. Those outside the workspace come last, and have hunks only with `reveal`."""
    outside_diffs = []
    for diff in diffs:
        if diff.path.startswith("//") or diff.source.startswith("//"):
            outside_diffs.append(diff)
        else:
            print_diff(screen, diff)
    if not outside_diffs:
        return
    screen.write_line()
    screen.write_line((f"Outside the workspace: {format_count(len(outside_diffs), 'path')}", "yellow"))
    for diff in outside_diffs:
        if reveal:
            print_diff(screen, diff)
        else:
            notes = "".join(f" ({note})" for note in _iter_diff_notes(diff))
            screen.write_line(f"  {format_diff_heading(diff)}", (notes, "yellow"))
    if not reveal and any(diff.hunks for diff in outside_diffs):
        screen.write_hint("Their content may hold secrets. Add --reveal to print it.")


def print_diff(
    screen: Screen, diff: pb.FileDiff, hunk_numbers: Collection[int] = (), *, remark: str = ""
) -> None:
    """Prints the heading, notes and hunks of `diff`. `hunk_numbers` start at 1, and empty means all."""
    screen.write_line()
    screen.write_line((format_diff_heading(diff), "bold"))
    for note in filter(None, (remark, *_iter_diff_notes(diff))):
        screen.write_line((f"({note})", "yellow"))
    for number, hunk in enumerate(diff.hunks, 1):
        if hunk_numbers and number not in hunk_numbers:
            continue
        header = f"@@ -{hunk.old_start},{hunk.old_lines} +{hunk.new_start},{hunk.new_lines} @@"
        position = f" hunk {number} of {len(diff.hunks)}" if len(diff.hunks) > 1 else ""
        screen.write_line((header, "cyan"), (position, "dim"))
        for line in split_lines(hunk.text):
            screen.write_line((line, _LINE_STYLES.get(line[:1], "")), tabs=True)


def format_line_counts(diffs: Iterable[pb.FileDiff]) -> str:
    """Returns the added and removed line counts, such as "+3 -1", or "" if `diffs` have no hunks."""
    texts = [b"\n" + hunk.text for diff in diffs for hunk in diff.hunks]
    added, removed = (sum(text.count(prefix) for text in texts) for prefix in (b"\n+", b"\n-"))
    return f"+{added:,} -{removed:,}" if texts else ""


def format_diff_heading(diff: pb.FileDiff) -> str:
    """Returns text such as "modify file a.py" or "move file a -> b"."""
    verb = "delete" if not diff.after.kind else "modify" if diff.before.kind else "create"
    kind = _KIND_LABELS.get(diff.after.kind or diff.before.kind, "path")
    if diff.source:
        verb = "copy" if diff.copied else "move"
        return f"{verb} {kind} {format_path(diff.source)} -> {format_path(diff.path)}"
    return f"{verb} {kind} {format_path(diff.path)}"


def _iter_diff_notes(diff: pb.FileDiff) -> Iterator[str]:
    """Yields the changes that hunks don't show, such as those of kind, mode and symlink target."""
    before, after = diff.before, diff.after
    # The hunks are relative to the source, so they omit the overwritten path.
    if diff.source and before.kind:
        yield f"replaces the {_KIND_LABELS[before.kind]} that is there"
    elif before.kind and after.kind and before.kind != after.kind:
        yield f"was a {_KIND_LABELS[before.kind]}"
    if before.kind == pb.PATH_KIND_SYMLINK:
        yield f"pointed to {decode_bytes(before.target)}"
    if after.kind == pb.PATH_KIND_SYMLINK:
        yield f"points to {decode_bytes(after.target)}"
    elif before.kind == after.kind and before.mode != after.mode:
        yield f"mode {before.mode:03o} -> {after.mode:03o}"
    elif before.kind != after.kind == pb.PATH_KIND_FILE and after.mode & 0o7111:
        yield f"mode {after.mode:03o}"
    if diff.omission:
        files = [state for state in (before, after) if state.kind == pb.PATH_KIND_FILE]
        sizes = " -> ".join(format_count(state.size, "byte") for state in files)
        reason = _OMISSION_REASONS.get(diff.omission, "it was left out")
        if diff.omission == pb.OMISSION_NOT_READABLE and diff.path.startswith("//"):
            reason = "it is outside the workspace"
        yield f"content not shown: {reason}; {sizes}"
    elif after.kind == pb.PATH_KIND_FILE and not after.size:
        yield "empty"
