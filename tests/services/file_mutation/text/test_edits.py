"""The Exact promise: an edit changes only the matched bytes."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from interlock import proposals
from interlock.v1.operations_pb2 import Edit
from interlock_file_mutation.text.replace import apply_edit
from support.checks import assert_raises_reason

BOM = b"\xef\xbb\xbf"
EDITS = {
    "mixed endings": (b"a\r\nb\nc\r\n", "b", "B", b"a\r\nB\nc\r\n"),
    "LF request, CRLF file": (b"a\r\nb\r\n", "a\nb", "a\nn\nb", b"a\r\nn\r\nb\r\n"),
    "new line in a CRLF file": (b"a\r\nb\r\n", "a", "a\nn", b"a\r\nn\r\nb\r\n"),
    "new line on the LF line of a mixed file": (b"a\r\nb\nc\r\n", "b", "b\nn", b"a\r\nb\nn\nc\r\n"),
    "new line on an unterminated last line": (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
    "mixed endings inside the match": (b"a\r\nb\nc\r\n", "a\nb\nc", "a\nb\nC", b"a\r\nb\nC\r\n"),
    "CRLF request, CRLF file": (b"a\r\nb\r\n", "a\r\nb", "a\r\nn\r\nb", b"a\r\nn\r\nb\r\n"),
    "new text with its own CR": (b"a\nb\n", "a", "a\r\nn", b"a\r\nn\nb\n"),
    "a whole CRLF line removed": (b"a\r\nb\r\nc\r\n", "b\n", "", b"a\r\nc\r\n"),
    "a CRLF line removed from the left": (b"a\r\nb\r\nc\r\n", "\nb", "", b"a\r\nc\r\n"),
    "an exact match beats a CRLF one": (b"a\r\nb a\nb", "a\nb", "x", b"a\r\nb x"),
    "a lone CR ends no line": (b"a\rb\r", "a", "a\nn", b"a\nn\rb\r"),
    "form feed and U+2028": ("a\x0cb\u2028c\n".encode(), "b", "B", "a\x0cB\u2028c\n".encode()),
    "BOM": (BOM + b"<a/>\n", "<a/>", "<b/>", BOM + b"<b/>\n"),
    "BOM, all text removed": (BOM + b"a\r\n", "a\n", "", BOM),
    "Latin-1 elsewhere": (b"# gr\xfcn\nn=1\n", "n=1", "n=2", b"# gr\xfcn\nn=2\n"),
    "NUL elsewhere": (b"\0\x01v=1\0", "v=1", "v=2", b"\0\x01v=2\0"),
    "UTF-16 with BOM": (b"\xff\xfev\0=\x001\0", "v=1", "v=22", b"\xff\xfev\0=\x002\x002\0"),
    "UTF-16-BE with CRLF": (
        "\ufeffa\r\n".encode("utf-16-be"),
        "a",
        "é\nb",
        "\ufeffé\r\nb\r\n".encode("utf-16-be"),
    ),
    "UTF-32 with BOM": ("\ufeffa".encode("utf-32-le"), "a", "🙂", "\ufeff🙂".encode("utf-32-le")),
    "no final newline": (b"a\nb", "a", "A", b"A\nb"),
    "tabs": (b"N=1\nall:\n\ttrue\n", "N=1", "N=2", b"N=2\nall:\n\ttrue\n"),
    "trailing spaces": (b"a  \nb \n", "a", "A ", b"A   \nb \n"),
    "dollars and backslashes": (b"v=X\n", "X", "$$ $& \\1 \\n", b"v=$$ $& \\1 \\n\n"),
    "a pattern is literal": (b"ab a.*\n", "a.*", "x", b"ab x\n"),
}
REJECTED = {
    "two matches": (b"on=0\non=0\n", "on=0", "on=1", {}, "AMBIGUOUS_MATCH"),
    "overlapping matches": (b"aaa", "aa", "b", {}, "AMBIGUOUS_MATCH"),
    "two matches through CRLF": (b"a\r\nb a\r\nb", "a\nb", "x", {}, "AMBIGUOUS_MATCH"),
    "more than the count": (b"a a a", "a", "b", {"count": 2}, "AMBIGUOUS_MATCH"),
    "fewer than the count": (b"a", "a", "b", {"count": 2}, "NO_MATCH"),
    "all of none": (b"a", "z", "b", {"replace_all": True}, "NO_MATCH"),
    "indentation differs": (b"if a:\n    x()\n    y()\n", "x()\ny()", "x()\nz()", {}, "NO_MATCH"),
    "letter case differs": (b"abc", "ABC", "x", {}, "NO_MATCH"),
    "composed against decomposed": ("e\u0301".encode(), "é", "x", {}, "NO_MATCH"),
    "CRLF request, LF file": (b"a\nb\n", "a\r\nb", "x", {}, "NO_MATCH"),
    "an empty file": (b"", "a", "b", {}, "NO_MATCH"),
    "UTF-16 without BOM": (b"v\0=\x001\0", "v=1", "v=2", {}, "NO_MATCH"),
    "UTF-8 into Latin-1": (b"# gr\xfcn\nn=1\n", "n=1", "n='é'", {}, "ENCODING_REQUIRED"),
    "UTF-8 sought in Latin-1": (b"# gr\xfcn\n", "grün", "x", {}, "ENCODING_REQUIRED"),
    "a character that the encoding lacks": (b"a", "a", "€", {"encoding": "latin-1"}, "ENCODING_REQUIRED"),
    "UTF-16 cut short": (b"\xff\xfea\0b", "a", "c", {}, "ENCODING_REQUIRED"),
    "no byte order": (b"a\0", "a", "b", {"encoding": "utf-16"}, "ENCODING_REQUIRED"),
    "an unknown encoding": (b"a", "a", "b", {"encoding": "klingon"}, "INVALID_REQUEST"),
    "a codec that is no encoding": (b"a", "a", "b", {"encoding": "rot13"}, "INVALID_REQUEST"),
    "no old text": (b"a", "", "b", {}, "INVALID_REQUEST"),
    "count and all": (b"a", "a", "b", {"count": 1, "replace_all": True}, "INVALID_REQUEST"),
    "a result over the limit": (b"a" * 3000, "a", "b" * 3000, {"replace_all": True}, "LIMIT_EXCEEDED"),
}
WITH_OPTIONS = {
    "Latin-1": (b"# gr\xfcn\n", "grün", "grüner", {"encoding": "latin-1"}, b"# gr\xfcner\n"),
    "cp1252 with an unassigned byte": (b"\x81 a", "a", "€", {"encoding": "cp1252"}, b"\x81 \x80"),
    "Shift JIS": ("表\\".encode("sjis"), "\\", "/", {"encoding": "Shift_JIS"}, "表/".encode("sjis")),
    "utf-8-sig adds no BOM": (b"a", "a", "é", {"encoding": "utf-8-sig"}, "é".encode()),
    "utf-16 keeps its order": (b"\xfe\xff\0a", "a", "b", {"encoding": "utf-16"}, b"\xfe\xff\0b"),
    "utf-16-le without BOM": (b"a\0", "a", "b", {"encoding": "utf-16-le"}, b"b\0"),
    "count": (b"a a", "a", "aa", {"count": 2}, b"aa aa"),
    "all, each with its line's ending": (
        b"a\r\na\n",
        "a",
        "a\nb",
        {"replace_all": True},
        b"a\r\nb\r\na\nb\n",
    ),
}
CASES = {name: (*case[:3], {}, case[3]) for name, case in EDITS.items()} | WITH_OPTIONS


@pytest.mark.parametrize(("before", "old", "new", "options", "after"), CASES.values(), ids=CASES)
def test_edit_changes_only_matched_bytes_and_undoes(workspace, before, old, new, options, after):
    workspace.write_files({"f": before})
    action = workspace.execute_proposal(proposals.edit("f", old, new, **options))
    assert workspace.read_files() == {"f": after}
    workspace.undo_action(action)
    assert workspace.read_files() == {"f": before}


@pytest.mark.parametrize(("before", "old", "new", "options", "reason"), REJECTED.values(), ids=REJECTED)
def test_edit_unmatched_ambiguous_or_invalid_is_rejected(workspace, before, old, new, options, reason):
    workspace.write_files({"f": before})
    with assert_raises_reason(reason):
        workspace.agent.edit("f", old, new, **options)
    assert workspace.read_files() == {"f": before}


@pytest.mark.parametrize("old", ["def run():\n  go(1)", "    og(1, secret)"])
def test_edit_no_match_gives_hint_only_for_readable_file(workspace, old):
    content = b"import os\n\ndef run():\n    go(1, secret)\n"
    workspace.write_files({"f": content, ".env": content})
    with assert_raises_reason("NO_MATCH") as caught:
        workspace.agent.edit("f", old, "x")
    assert "go(1, secret)" in caught.value.metadata["hint"]
    (workspace.root / "link").symlink_to(".env")
    for proposal in (
        proposals.edit(".env", old, "x"),
        proposals.edit("link", old, "x"),
        proposals.together(proposals.move(".env", "g"), proposals.edit("g", old, "x")),
    ):
        detail = str(workspace.agent.detail(workspace.agent.propose(proposal).id))
        assert "ACTION_STATE_PENDING" in detail
        assert "go(1" not in detail


BYTE_STRINGS = st.lists(
    st.sampled_from([b"a", b"b", b"\n", b"\r\n", b"\r", b"\xfc", b"\0", "é".encode()])
).map(b"".join)
TEXT = st.text("xy\n", max_size=6)


@given(BYTE_STRINGS, BYTE_STRINGS, TEXT, TEXT, st.sampled_from(["\n", "\r\n"]))
def test_edit_preserves_bytes_around_match(prefix, suffix, old, new, line_ending):
    data = prefix + f"<{old}>".replace("\n", line_ending).encode() + suffix
    result = apply_edit("f", data, Edit(old_text=f"<{old}>", new_text=f"<{new}>"), lambda size: None)
    assert result.startswith(prefix + b"<")
    assert result.endswith(b">" + suffix)
    middle = result[len(prefix) + 1 : len(result) - len(suffix) - 1]
    assert middle in (
        [new.replace("\n", line_ending).encode()]
        if "\n" in old
        else [new.encode(), new.replace("\n", "\r\n").encode()]
    )
