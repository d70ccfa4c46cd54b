"""A damaged patch, or one with text after it, gives the intended file or is rejected."""

import random
import re

import pytest

from interlock import InterlockError
from support.checks import assert_raises_reason
from support.patches import (
    create_git_diff,
    preview_patched_files,
    preview_patched_tree,
    replace_tree,
    run_git,
)

HEADER = b"--- a/f\n+++ b/f\n"
OLD = b"".join(b"line %d\n" % number for number in range(30)).replace(b"line 21\n", b"\n")
NEW = OLD.replace(b"line 3\n", b"line 3\ncheck()\nsave()\n").replace(b"line 17\n", b"changed\n")
TIMESTAMP = b"\t2024-03-01 09:00:00.000000000 +0000"
COMMENTS = [
    b"\n+1 from me, thanks\n",
    b"\n-1, this needs a test\n",
    b"\n- Changed a line\n  and wrapped this item\n- Added two\n",
    b"\nSummary:\n+ faster\n- longer\n",
    b"-- \nAda Lovelace\n+44 20 7946 0000\n",
    b"\n--\nAda\n",
    b"\n---\nSent from a phone\n",
]


def remove_ids(diff):
    return re.sub(rb"(?m)^index .*\n", b"", diff)


def strip_trailing_whitespace(diff):
    return re.sub(rb"(?m)[ \t]+$", b"", diff)


def try_apply_patch(root, diff):
    """Returns the content of `f` after `diff`, or None if `diff` is rejected."""
    try:
        return preview_patched_tree(root, diff)["f"][1]
    except InterlockError as error:
        reason = error.reason
    assert reason in ("INVALID_PATCH", "NO_MATCH", "AMBIGUOUS_MATCH")
    return None


def generate_versions(rng, special_lines):
    old = [rng.choice(special_lines) if rng.random() < 0.3 else b"line %d\n" % n for n in range(40)]
    new = old.copy()
    for index in sorted(rng.sample(range(41), 3), reverse=True):
        added = rng.choices([*special_lines, b"new\n", b"other\n"], k=rng.randrange(3))
        new[index : index + rng.randrange(3)] = [b"added %d\n" % index, *added]
    return b"".join(old), b"".join(new)


def create_mail(root, old, new):
    run_git(root, "init", "-q")
    for content in (old, new):
        replace_tree(root, {"f": content})
        run_git(root, "add", "f")
        run_git(root, "-c", "user.name=Ada", "-c", "user.email=ada@example.com", "commit", "-qm", "Edit f")
    replace_tree(root, {"f": old})
    return run_git(root, "format-patch", "-1", "--stdout")


@pytest.mark.parametrize("seed", range(8))
def test_patch_damaged_git_output_gives_expected_file_or_error(tmp_path, seed):
    rng = random.Random(seed)
    old, new = generate_versions(rng, [b"\n", b"\n", b"- item\n", b"- \n", b"1 more \n"])
    diff = create_mail(tmp_path, old, new) if seed % 2 else create_git_diff(tmp_path, {"f": old}, {"f": new})
    lines = diff.splitlines(keepends=True)
    for comment in (b"", *COMMENTS):
        assert try_apply_patch(tmp_path, diff + comment) == new, comment
    assert try_apply_patch(tmp_path, diff.replace(b"\n", b"\r\n")) == new

    first_index = next(index for index, line in enumerate(lines) if line.startswith(b"index ")) + 1
    variants = [diff, *(diff[: rng.randrange(len(diff))] for _ in range(20))]
    for index in range(first_index, len(lines)):
        variants += [b"".join(lines[:index]), b"".join(lines[:index] + lines[index + 1 :])]
    for variant in variants:
        damaged = variant + rng.choice([b"", b"+1\n", *COMMENTS])
        damaged = strip_trailing_whitespace(damaged) if rng.random() < 0.3 else damaged
        damaged = damaged.replace(b"\n", b"\r\n") if rng.random() < 0.3 else damaged
        for candidate in (variant, damaged):
            assert try_apply_patch(tmp_path, candidate) in (new, None), candidate


@pytest.mark.parametrize("context", [0, 1, 3])
@pytest.mark.parametrize("seed", range(4))
def test_patch_without_ids_lost_line_is_rejected(tmp_path, seed, context):
    rng = random.Random(seed)
    old, new = generate_versions(rng, [b"\n"])
    lines = remove_ids(create_git_diff(tmp_path, {"f": old}, {"f": new}, f"-U{context}")).splitlines(
        keepends=True
    )
    for index in (index for index, line in enumerate(lines) if index > 2 and line[:1] in b"+-"):
        diff = b"".join(lines[:index] + lines[index + 1 :])
        for damaged in (diff, strip_trailing_whitespace(diff), diff.rstrip() + b"\n"):
            assert try_apply_patch(tmp_path, damaged) is None, damaged
        if lines[index].startswith(b"+"):
            for comment in COMMENTS:
                assert try_apply_patch(tmp_path, diff + comment) is None, diff + comment


@pytest.mark.parametrize("object_format", ["sha1", "sha256"])
@pytest.mark.parametrize("option", ["--abbrev=7", "--full-index"])
@pytest.mark.parametrize("line_ending", [b"\n", b"\r\n"])
def test_patch_cut_between_hunks_is_rejected_by_blob_id(tmp_path, object_format, option, line_ending):
    run_git(tmp_path, "init", "-q", f"--object-format={object_format}")
    diff = create_git_diff(tmp_path, {"f": OLD}, {"f": NEW}, option)
    replace_tree(tmp_path, {"f": OLD.replace(b"\n", line_ending)})
    assert try_apply_patch(tmp_path, diff) == NEW.replace(b"\n", line_ending)
    with assert_raises_reason("INVALID_PATCH"):
        preview_patched_tree(tmp_path, diff[: diff.rindex(b"\n@@") + 1])


@pytest.mark.parametrize("after", [{"g": NEW}, {"f": (0o755, NEW)}], ids=["rename", "mode"])
def test_patch_cut_before_first_hunk_is_rejected(tmp_path, after):
    diff = create_git_diff(tmp_path, {"f": OLD}, after, "-M")
    with assert_raises_reason("INVALID_PATCH"):
        preview_patched_tree(tmp_path, diff[: diff.index(b"--- a/")])


def test_patch_new_file_is_verified_unless_id_is_placeholder(tmp_path):
    diff = strip_trailing_whitespace(create_git_diff(tmp_path, {}, {"f": b"hard break  \n"}))
    assert try_apply_patch(tmp_path, diff) is None
    assert try_apply_patch(tmp_path, re.sub(rb"\.\.\w+", b"..abc1234", diff)) == b"hard break\n"


@pytest.mark.parametrize("comment", COMMENTS)
def test_patch_without_ids_comment_after_complete_hunk_is_ignored(tmp_path, comment):
    diff = remove_ids(create_git_diff(tmp_path, {"f": OLD}, {"f": NEW}))
    assert try_apply_patch(tmp_path, diff + comment) == NEW


@pytest.mark.parametrize(
    "hunk",
    [
        b"@@ -1 +1 @@\n-a\n+A\n\n-b\n",
        b"@@ -1 +1 @@\n-a\n+A\n\n+more()\n",
        b"@@ -1 +1 @@\n-a\n+A\n\n b\n- c\n",
        b"@@\n-a\n+A\n\n+1 from me\n",
        b"@@ -1,7 +1,7 @@\n-a\n+A\n\n+1 from me\n",
        b"@@ -1 +1 @@\n-a\n+A\n\n--- a/g\n",
    ],
)
def test_patch_ambiguous_text_after_hunk_is_rejected(tmp_path, hunk):
    with assert_raises_reason("INVALID_PATCH"):
        preview_patched_files(tmp_path, {"f": b"a\n\nb\n c\n"}, HEADER + hunk)


def test_patch_miscounted_hunk_keeps_adjacent_lines_but_not_reply(tmp_path):
    diff = HEADER + b"@@ -1 +1 @@\n-a\n+x\n+y\n\n+1 from me\n"
    assert preview_patched_files(tmp_path, {"f": b"a\n\n"}, diff) == {"f": b"x\ny\n\n"}


@pytest.mark.parametrize(
    ("old_header", "new_header", "expected_name"),
    [
        (b"a/q\tsales" + TIMESTAMP, b"b/q\tsales" + TIMESTAMP, "q\tsales"),
        (b"a/q\tsales", b"b/q\tsales", "q\tsales"),
        (b"q\tsales.orig", b"q\tsales", "q\tsales"),
        (b'"a/q\\tsales"' + TIMESTAMP, b'"b/q\\tsales"' + TIMESTAMP, "q\tsales"),
        (b"q\tsales\t(revision 7)", b"q\tsales\t(working copy)", "q\tsales"),
        (b"q\t(revision 7)", b"q\t(working copy)", "q"),
        (b"q\tFri Mar  1 09:00:00 2024", b"q\tFri Mar  1 09:00:00 2024", "q"),
        (b"q\tbefore", b"q\tafter", "q"),
    ],
)
def test_patch_tab_in_header_selects_named_file(tmp_path, old_header, new_header, expected_name):
    files = {"q": b"a\n", "q\tsales": b"a\n"}
    diff = b"--- %s\n+++ %s\n@@ -1 +1 @@\n-a\n+b\n" % (old_header, new_header)
    assert preview_patched_files(tmp_path, files, diff) == files | {expected_name: b"b\n"}


@pytest.mark.parametrize("indent", [b" ", b"    ", b"\t"])
@pytest.mark.parametrize("line_ending", [b"\n", b"\r\n"])
def test_patch_indented_markers_are_accepted(tmp_path, indent, line_ending):
    diff = (
        b"*** Begin Patch\n*** Add File: new\n+n\n*** Delete File: gone\n*** Update File: f\n*** Move to: m\n"
        b"@@\n-a\n+A\n*** End of File\n*** Update File: g\n-b\n+B\n*** Update File: g\n-B\n+C\n"
        b"*** End Patch\n"
    )
    diff = diff.replace(b"***", indent + b"***").replace(b"\n", line_ending)
    files = {"f": b"a\na\n", "g": b"b\n", "gone": b""}
    assert preview_patched_files(tmp_path, files, diff) == {"new": b"n\n", "m": b"a\nA\n", "g": b"C\n"}


@pytest.mark.parametrize("marker", [b"*** Delete File: g", b"*** End Patch", b"*** End of File"])
def test_patch_context_line_that_quotes_marker_stays_context(tmp_path, marker):
    diff = b"*** Begin Patch\n*** Update File: f\n-a\n+A\n %s\n-b\n*** End Patch\n" % marker
    files = {"f": b"a\n%s\nb\n" % marker, "g": b""}
    assert preview_patched_files(tmp_path, files, diff) == {"f": b"A\n%s\n" % marker, "g": b""}


def test_patch_indented_marker_that_file_contains_is_rejected(tmp_path):
    diff = b"*** Begin Patch\n *** Update File: f\n-a\n+A\n *** Delete File: g\n*** End Patch\n"
    with assert_raises_reason("INVALID_PATCH"):
        preview_patched_files(tmp_path, {"f": b"a\n*** Delete File: g\n", "g": b""}, diff)
