"""Parsing and locating text hunks in the forms that people and models write."""

import pytest

from support.checks import assert_raises_reason
from support.patches import preview_patched_files

HEADER = b"--- a/f\n+++ b/f\n"
NO_NEWLINE = b"\\ No newline at end of file\n"
BOM = b"\xef\xbb\xbf"
AB = b"a\nb\n"
CHANGE = HEADER + b"@@ -1,2 +1,2 @@\n a\n-b\n+B\n"
DUPLICATE_BODIES = b"def one():\n    x\ndef two():\n    x\n"


def make_codex_update(body):
    return b"*** Begin Patch\n*** Update File: f\n" + body + b"*** End Patch\n"


EQUIVALENT_FORMS = {
    "plain": CHANGE,
    "text": CHANGE.decode(),
    "CRLF": CHANGE.replace(b"\n", b"\r\n"),
    "BOM": BOM + CHANGE,
    "UTF-16 with CRLF": CHANGE.decode().replace("\n", "\r\n").encode("utf-16"),
    "no final newline": CHANGE[:-1],
    "blank lines around": b"\n\n" + CHANGE + b"\n\n    ",
    "no prefixes": CHANGE.replace(b"a/", b"").replace(b"b/", b""),
    "against a backup": CHANGE.replace(b"a/f", b"f.orig").replace(b"b/f", b"f"),
    "against a scratch copy": CHANGE.replace(b"a/f", b"f").replace(b"b/f", b"/tmp/edited"),
    "timestamps": CHANGE.replace(b"/f\n", b"/f\t2024-05-01 10:00:00.000000000 +0200\n"),
    "timestamps after spaces": CHANGE.replace(b"/f\n", b"/f   2024-05-01 10:00:00 +0200\n"),
    "prose and a fence": b"Plan:\n- fix b\n\n```diff\n" + CHANGE + b"```\n\nIt does:\n- one thing\n",
    "prose after": CHANGE + b"That is all.\n",
    "no numbers": HEADER + b"@@\n a\n-b\n+B\n",
    "dots for numbers": HEADER + b"@@ ... @@\n a\n-b\n+B\n",
    "counts too high": HEADER + b"@@ -1,7 +1,9 @@\n a\n-b\n+B\n",
    "counts too low": HEADER + b"@@ -1 +1 @@\n a\n-b\n+B\n",
    "line number past the end": HEADER + b"@@ -900,2 +900,2 @@\n a\n-b\n+B\n",
    "invented index": b"diff --git a/f b/f\nindex 1234567..89abcde 100644\n" + CHANGE,
    "signature": CHANGE + b"-- \n2.39.5\n\n",
    "two sections": HEADER + b"@@ -2 +2 @@\n-b\n+x\n" + HEADER + b"@@ -2 +2 @@\n-x\n+B\n",
    "count reaches into the next header": HEADER
    + b"@@ -1,3 +1,3 @@\n a\n-b\n+x\n"
    + HEADER
    + b"@@\n-x\n+B\n",
    "Begin Patch": make_codex_update(b"@@\n a\n-b\n+B\n"),
    "Begin Patch without @@": make_codex_update(b" a\n-b\n+B\n\n"),
    "Begin Patch with CRLF": make_codex_update(b"@@\n a\n-b\n+B\n").replace(b"\n", b"\r\n"),
    "Begin Patch in a heredoc": b"apply_patch <<'EOF'\n" + make_codex_update(b"@@\n-b\n+B\n") + b"EOF\n",
}
APPLIED = {
    "LF patch, CRLF file": (b"a\r\nb\r\n", HEADER + b"@@ -1,2 +1,3 @@\n a\n+n\n b\n", b"a\r\nn\r\nb\r\n"),
    "mixed endings": (b"a\r\nb\nc\r\n", HEADER + b"@@\n a\n-b\n+B\n c\n", b"a\r\nB\nc\r\n"),
    "CRLF to LF": (b"a\r\n", HEADER + b"@@ -1 +1 @@\n-a\r\n+a\n", b"a\n"),
    "form feed": (b"a\x0cb\nc\n", HEADER + b"@@ -2 +2 @@\n-c\n+C\n", b"a\x0cb\nC\n"),
    "shifted lines": (b"0\n0\na\nb\nc\n", HEADER + b"@@ -1,3 +1,3 @@\n a\n-b\n+B\n c\n", b"0\n0\na\nB\nc\n"),
    "miscounted header": (AB, HEADER + b"@@ -1,2 +1,2 @@\n a\n-b\n+x\n+y\n", b"a\nx\ny\n"),
    "BOM unseen": (BOM + AB, HEADER + b"@@ -1 +1 @@\n-a\n+A\n", BOM + b"A\nb\n"),
    "BOM removed": (BOM + AB, HEADER + b"@@ -1 +1 @@\n-" + BOM + b"a\n+a\n", AB),
    "BOM stays first": (BOM + AB, HEADER + b"@@ -0,0 +1 @@\n+0\n", BOM + b"0\n" + AB),
    "UTF-16": ("a\r\nb\r\n".encode("utf-16"), CHANGE, "a\r\nB\r\n".encode("utf-16")),
    "Latin-1 elsewhere": (AB + b"gr\xfcn\n", CHANGE, b"a\nB\ngr\xfcn\n"),
    "Latin-1 patch": (b"gr\xfcn\n", HEADER + b"@@\n-gr\xfcn\n+gr\xfcner\n", b"gr\xfcner\n"),
    "newline added": (b"a", HEADER + b"@@ -1 +1 @@\n-a\n" + NO_NEWLINE + b"+a\n", b"a\n"),
    "newline removed": (b"a\n", HEADER + b"@@ -1 +1 @@\n-a\n+a\n" + NO_NEWLINE, b"a"),
    "newline not mentioned": (b"a\nb", CHANGE, b"a\nB"),
    "newline not mentioned, CRLF": (b"a\r\nb", make_codex_update(b"@@\n b\n+c\n"), b"a\r\nb\r\nc"),
    "unterminated last line removed": (b"a\nb", make_codex_update(b"@@\n a\n-b\n"), b"a\n"),
    "blank context without its space": (b"a\n\nb\n", HEADER + b"@@\n a\n\n-b\n+B\n", b"a\n\nB\n"),
    "changes after a blank": (b"a\n\nb\n", HEADER + b"@@ -1,4 +1,3 @@\n-a\n+A\n\n-b\n", b"A\n\n"),
    "lines like headers": (
        b"-- a\nb\nc\n",
        HEADER + b"@@ -1 +1 @@\n--- a\n+++ A\n@@ -3 +3 @@\n-c\n+C\n",
        b"++ A\nb\nC\n",
    ),
    "line like a signature": (b"a\n- \n", HEADER + b"@@ -1,2 +1 @@\n a\n-- \n", b"a\n"),
    "number selects among duplicates": (b"x\nx\nx\n", HEADER + b"@@ -2 +2 @@\n-x\n+y\n", b"x\ny\nx\n"),
    "earlier offset carries over": (
        b"0\na\nx\nx\n",
        HEADER + b"@@ -1 +1 @@\n-a\n+A\n@@ -3 +3 @@\n-x\n+y\n",
        b"0\nA\nx\ny\n",
    ),
    "order selects among duplicates": (
        b"x\nm\nx\n",
        make_codex_update(b"@@\n-x\n+y\n@@\n-m\n+M\n"),
        b"y\nM\nx\n",
    ),
    "heading selects among duplicates": (
        DUPLICATE_BODIES,
        HEADER + b"@@ def two():\n-    x\n",
        DUPLICATE_BODIES[:-6],
    ),
    "anchor": (
        DUPLICATE_BODIES,
        make_codex_update(b"@@ def one():\n-    x\n"),
        b"def one():\ndef two():\n    x\n",
    ),
    "stacked anchors": (b"A\nf\nx\nB\nf\nx\n", make_codex_update(b"@@ B\n@@ f\n-x\n"), b"A\nf\nx\nB\nf\n"),
    "one anchor twice": (b"f\na\nb\n", make_codex_update(b"@@ f\n-a\n+A\n@@ f\n-b\n+B\n"), b"f\nA\nB\n"),
    "End of File": (b"x\nx\n", make_codex_update(b"@@\n-x\n+y\n*** End of File\n"), b"x\ny\n"),
    "append": (AB, make_codex_update(b"@@\n+c\n"), b"a\nb\nc\n"),
    "out of order": (AB, HEADER + b"@@\n-b\n+B\n@@\n-a\n+A\n", b"A\nB\n"),
    "shared context": (b"a\nb\nc\n", HEADER + b"@@\n-a\n+A\n b\n@@\n b\n-c\n+C\n", b"A\nb\nC\n"),
}
REJECTED = {
    "absent": (b"a\nc\n", CHANGE, "NO_MATCH"),
    "whitespace differs": (b"a \nb\n", CHANGE, "NO_MATCH"),
    "CR that the file lacks": (AB, HEADER + b"@@\n-a\r\n+A\r\n", "NO_MATCH"),
    "unterminated line not at the end": (AB, HEADER + b"@@ -1 +1 @@\n-a\n+A\n" + NO_NEWLINE, "NO_MATCH"),
    "insertion past the end": (AB, HEADER + b"@@ -9,0 +10 @@\n+x\n", "NO_MATCH"),
    "unknown anchor": (AB, make_codex_update(b"@@ def f():\n-b\n"), "NO_MATCH"),
    "duplicates": (b"x\nx\n", HEADER + b"@@\n-x\n+y\n", "AMBIGUOUS_MATCH"),
    "duplicates equally far": (b"x\n0\nx\n", HEADER + b"@@ -2 +2 @@\n-x\n+y\n", "AMBIGUOUS_MATCH"),
    "duplicates both far": (b"0\n" * 50 + b"x\n0\nx\n", HEADER + b"@@ -1 +1 @@\n-x\n+y\n", "AMBIGUOUS_MATCH"),
    "duplicate anchors": (b"f\nx\nf\nx\n", make_codex_update(b"@@ f\n-x\n"), "AMBIGUOUS_MATCH"),
    "insertion with no position": (AB, HEADER + b"@@\n+x\n", "AMBIGUOUS_MATCH"),
    "insertion with only an anchor": (AB, make_codex_update(b"@@ a\n+x\n"), "AMBIGUOUS_MATCH"),
    "insertion that counts context": (AB, make_codex_update(b"@@ -1,2 +1,3 @@\n+x\n"), "AMBIGUOUS_MATCH"),
    "UTF-8 into Latin-1": (AB + b"\xfc\n", HEADER + "@@\n-a\n+é\n".encode(), "ENCODING_REQUIRED"),
    "Latin-1 into UTF-8": (AB + "ü\n".encode(), HEADER + b"@@\n-a\n+\xe9\n", "ENCODING_REQUIRED"),
}
INVALID = {
    "empty": (b"", 1),
    "prose": (b"Change b to B.\n", 1),
    "no file header": (b"@@ -1 +1 @@\n-a\n+A\n", 1),
    "no hunk header": (HEADER + b"-a\n+A\n", 1),
    "empty hunk": (HEADER + b"@@ -1 +1 @@\n", 4),
    "change after prose": (CHANGE + b"and then\n+c\n", 8),
    "list that may be a change": (CHANGE + b"\nand then\n- a\n", 9),
    "line without a sign": (HEADER + b"@@ -1,2 +1,3 @@\n a\n+x\ny\n", 6),
    "fence inside a hunk": (b"```\n" + CHANGE + b"```\n- c\n```\n", 9),
    "line after the last": (HEADER + b"@@\n-b\n+B\n" + NO_NEWLINE + b"+c\n", 7),
    "same hunk twice": (CHANGE + CHANGE[len(HEADER) :], 7),
    "same insertion twice": (HEADER + b"@@ -1 +1,2 @@\n a\n+x\n" * 2, 6),
    "submodule": (b"diff --git a/m b/m\nindex 1234567..89abcde 160000\n", 2),
    "combined": (b"diff --cc f\n" + HEADER + b"@@@ -1 -1 +1 @@@\n", 1),
    "combined hunk": (HEADER + b"@@@ -1 -1 +1 @@@\n- a\n++A\n", 3),
    "binary without data": (CHANGE + b"Binary files a/x and b/x differ\n", 7),
    "diff without -N": (CHANGE + b"Only in b: new\n", 7),
    "context format": (b"*** a/f\n--- b/f\n***************\n", 2),
    "header only": (CHANGE + b"diff --git a/g b/g\nindex 1234567..89abcde 100644\n", 7),
    "colour": (CHANGE + b"\x1b[32m+c\x1b[m\n", 7),
    "bare CR": (CHANGE.replace(b"\n", b"\r"), 1),
    "stray mode": (CHANGE + b"new mode 100755\n", 7),
    "names disagree": (b"diff --git a/g b/g\n" + CHANGE, 1),
    "no End Patch": (b"*** Begin Patch\n*** Update File: f\n-a\n", 1),
    "Begin Patch line without a sign": (make_codex_update(b"@@\n-a\nA\n"), 5),
    "section after End Patch": (make_codex_update(b"-a\n") + b"*** Delete File: f\n", 5),
}


@pytest.mark.parametrize("diff", EQUIVALENT_FORMS.values(), ids=EQUIVALENT_FORMS)
def test_patch_equivalent_forms_give_same_file(tmp_path, diff):
    assert preview_patched_files(tmp_path, {"f": AB}, diff) == {"f": b"a\nB\n"}


@pytest.mark.parametrize(("before", "diff", "after"), APPLIED.values(), ids=APPLIED)
def test_patch_valid_hunk_gives_exact_bytes(tmp_path, before, diff, after):
    assert preview_patched_files(tmp_path, {"f": before}, diff) == {"f": after}


@pytest.mark.parametrize(("before", "diff", "reason"), REJECTED.values(), ids=REJECTED)
def test_patch_unmatched_or_ambiguous_hunk_is_rejected(tmp_path, before, diff, reason):
    with assert_raises_reason(reason) as caught:
        preview_patched_files(tmp_path, {"f": before}, diff)
    assert caught.value.metadata["path"] == "f"


@pytest.mark.parametrize(("diff", "line_number"), INVALID.values(), ids=INVALID)
def test_patch_malformed_is_rejected_with_line_number(tmp_path, diff, line_number):
    with assert_raises_reason("INVALID_PATCH") as caught:
        preview_patched_files(tmp_path, {"f": AB}, diff)
    assert caught.value.metadata["patch_line"] == str(line_number)


def test_patch_no_match_quotes_file_only_in_hint(tmp_path):
    diff = HEADER + b"@@ -1 +1 @@\n-a\n+A\n@@ -9,2 +9 @@\n secret = 1\n-hidden\n"
    with assert_raises_reason("NO_MATCH") as caught:
        preview_patched_files(tmp_path, {"f": AB + b"secret  = 1\nhidden\n"}, diff)
    metadata = caught.value.metadata
    assert (metadata["hunk"], metadata["line"], metadata.pop("hint")) == ("2", "3", "secret  = 1\nhidden\n")
    assert not any(word in f"{caught.value} {metadata}" for word in ("secret", "hidden"))


def test_patch_long_hunk_in_repetitive_file_is_located(tmp_path):
    before = (b"x\n" * 9_999 + b"y\n") * 20 + b"x\n" * 10_000
    diff = HEADER + b"@@ -1,10000 +0,0 @@\n" + b"-x\n" * 10_000
    assert preview_patched_files(tmp_path, {"f": before}, diff) == {"f": before[:-20_000]}
