"""A truncated patch is rejected, and a patch that only has wrong counts still applies."""

import random
import subprocess

import pytest

from support.checks import assert_raises_reason
from support.patches import create_git_diff, preview_patched_files, preview_patched_tree, replace_tree

HEADER = b"--- a/f\n+++ b/f\n"
TIMESTAMPED_HEADER = b"--- a/f\t2027-01-01 10:00:00 +0000\n+++ b/f\t2027-01-01 10:00:01 +0000\n"
LETTERS = b"a\nb\nc\nd\ne\nf\ng\nh\n\n\ni\n"
BODY = b" c\n-d\n+D\n e\n"
MISCOUNTED = {
    "no other evidence of truncation": HEADER + b"@@ -3,7 +3,9 @@\n c\n-d\n+D\n",
    "too few missing lines for a change": TIMESTAMPED_HEADER + b"@@ -3,4 +3,4 @@\n" + BODY,
    "one side has more": TIMESTAMPED_HEADER + b"@@ -3,7 +3,2 @@\n" + BODY,
    "the file is too short": TIMESTAMPED_HEADER + b"@@ -3,30 +3,30 @@\n" + BODY,
    "a fence closes it": b"```\n" + TIMESTAMPED_HEADER + b"@@ -3,7 +3,7 @@\n" + BODY + b"```\n",
    "another hunk miscounts": TIMESTAMPED_HEADER + b"@@ -1,5 +1,5 @@\n a\n@@ -3,7 +3,7 @@\n" + BODY,
    "blank context was trimmed": HEADER + b"@@ -4,7 +4,7 @@\n-d\n+D\n e\n f\n g\n h",
}
TRUNCATED = {
    "before the added lines": (HEADER + b"@@ -3,3 +3,3 @@\n c\n-d\n", 3),
    "after a hunk with correct counts": (HEADER + b"@@ -1 +1 @@\n-a\n+A\n@@ -3,3 +3,5 @@\n c\n-d\n+D\n", 6),
    "with blank lines after it": (TIMESTAMPED_HEADER + b"@@ -3,3 +3,5 @@\n c\n-d\n+D\n\n\n", 3),
    "a new file": (b"--- /dev/null\n+++ b/new\n@@ -0,0 +1,3 @@\n+one\n+tw", 3),
    "in the next hunk's header": (HEADER + b"@@ -3,3 +3,3 @@\n" + BODY + b"@", 8),
    "in the next file's header": (HEADER + b"@@ -3,3 +3,3 @@\n" + BODY + b"diff -ruN a/g b/g\n", 8),
}


@pytest.mark.parametrize("diff", MISCOUNTED.values(), ids=MISCOUNTED)
def test_patch_wrong_count_without_truncation_applies(tmp_path, diff):
    assert preview_patched_files(tmp_path, {"f": LETTERS}, diff) == {"f": LETTERS.replace(b"d", b"D")}


@pytest.mark.parametrize(("diff", "line_number"), TRUNCATED.values(), ids=TRUNCATED)
def test_patch_truncated_is_rejected_with_line_number(tmp_path, diff, line_number):
    with assert_raises_reason("INVALID_PATCH") as caught:
        preview_patched_files(tmp_path, {"f": LETTERS}, diff)
    assert caught.value.metadata["patch_line"] == str(line_number)


@pytest.mark.parametrize("context", [0, 1, 2, 3])
def test_patch_plain_diff_truncated_in_any_hunk_is_rejected(tmp_path, context):
    rng, old = random.Random(context), [b"line %d\n" % number for number in range(60)]
    for _ in range(5):
        new = old.copy()
        for index in sorted(rng.sample(range(61), 7), reverse=True):
            new[index : index + rng.randrange(3)] = [b"new\n"] * rng.randrange(3)
        replace_tree(tmp_path, {"f": b"".join(old), "new": b"".join(new)})
        result = subprocess.run(["diff", f"-U{context}", "f", "new"], cwd=tmp_path, capture_output=True)
        lines = result.stdout.splitlines(keepends=True)[2:]
        assert preview_patched_tree(tmp_path, HEADER + b"".join(lines))["f"][1] == b"".join(new)
        for count in (count for count, line in enumerate(lines) if not line.startswith(b"@@")):
            with assert_raises_reason("INVALID_PATCH"):
                preview_patched_tree(tmp_path, TIMESTAMPED_HEADER + b"".join(lines[:count]))


def test_patch_truncated_in_last_line_is_rejected_by_blob_id(tmp_path):
    diff = create_git_diff(tmp_path, {"f": b"old\n"}, {"f": b"a longer line\n"})
    assert preview_patched_tree(tmp_path, diff[:-1])["f"][1] == b"a longer line\n"
    with assert_raises_reason("INVALID_PATCH"):
        preview_patched_tree(tmp_path, diff[:-4])
