"""Property tests of three-way merge and of the line diffs that it uses."""

from hypothesis import given
from hypothesis import strategies as st

from interlock_common.workspace.diff import compute_hunks
from interlock_file_mutation.text.encoding import split_lines
from interlock_file_mutation.text.hunk_ranges import to_line_slice
from interlock_file_mutation.text.merge import merge_three_way

TEXTS = st.lists(
    st.sampled_from([b"a\n", b"b\n", b"\n", b"a\r\n", b"\xfc", b"\x0c", b"@@ -1 +1 @@\n", b"\\"])
).map(b"".join)
SIDES = st.lists(st.tuples(st.sampled_from(["neither", "one", "other"]), st.integers(0, 3)), max_size=12)


@given(TEXTS, TEXTS)
def test_merge_unchanged_or_identical_side_gives_other_side(base, side):
    assert (
        merge_three_way(base, base, side)
        == merge_three_way(base, side, base)
        == merge_three_way(base, side, side)
        == side
    )


@given(TEXTS, TEXTS, TEXTS)
def test_merge_is_symmetric_and_adds_no_new_line(base, ours_content, theirs_content):
    merged = merge_three_way(base, ours_content, theirs_content)
    assert merged == merge_three_way(base, theirs_content, ours_content)
    if merged is not None:
        lines, side_lines = (
            set(split_lines(merged)),
            {*split_lines(ours_content), *split_lines(theirs_content)},
        )
        assert side_lines - set(split_lines(base)) <= lines <= side_lines


@given(SIDES, st.sampled_from([b"\n", b"\r\n"]))
def test_merge_changes_to_different_lines_keeps_both(plan, line_ending):
    def build_version(*sides):
        """Returns the base with each line assigned to one of `sides` replaced by zero to three lines."""
        lines = []
        for number, (side, count) in enumerate(plan):
            lines += [f"{side} {number}.{n}" for n in range(count)] if side in sides else [f"base {number}"]
        return b"".join(line.encode() + line_ending for line in lines)

    assert merge_three_way(build_version(), build_version("one"), build_version("other")) == build_version(
        "one", "other"
    )


@given(st.integers(1, 8), st.data())
def test_merge_different_changes_to_same_line_conflict(count, data):
    base = b"".join(b"line %d\n" % n for n in range(count))
    line = b"line %d\n" % data.draw(st.integers(0, count - 1))
    ours_content, theirs_content = data.draw(st.permutations([b"", b"x\n", b"y\nz\n"]))[:2]
    assert merge_three_way(base, base.replace(line, ours_content), base.replace(line, theirs_content)) is None


@given(TEXTS, TEXTS, st.sampled_from([b"", b"\0"]))
def test_compute_hunks_reproduces_every_byte(old, new, suffix):
    new, lines = new + suffix, split_lines(old)
    for hunk in reversed(compute_hunks(old, new)):
        hunk_lines = []
        for line in split_lines(hunk.text):
            hunk_lines[-1:] = [hunk_lines[-1][:-1]] if line.startswith(b"\\") else [*hunk_lines[-1:], line]
        line_slice = to_line_slice(hunk.old_start, hunk.old_lines)
        assert lines[line_slice] == [line[1:] for line in hunk_lines if line[:1] != b"+"]
        lines[line_slice] = [line[1:] for line in hunk_lines if line[:1] != b"-"]
    assert b"".join(lines) == new
