"""Nothing that an agent writes can move the cursor, hide or reorder text."""

import io
import json
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from interlock.v1 import change_set_pb2 as pb
from interlock_cli.render.diffs import print_diffs
from interlock_cli.render.terminal import Screen, decode_bytes, escape_text


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b"a\x1b[2Kb", "a^[[2Kb"),
        (b"a\r\n\t\x7f", "a^M^J^I^?"),
        (b"caf\xe9", "caf<E9>"),
        (
            "a\u202eb\u2066\u200b\u009b\u2028\u3164".encode(),
            "a<U+202E>b<U+2066><U+200B><U+009B><U+2028><U+3164>",
        ),
        ("café 日本語 🙂".encode(), "café 日本語 🙂"),
    ],
)
def test_escape_text_replaces_control_and_invisible_characters(data, expected):
    assert escape_text(decode_bytes(data)) == expected


@given(st.binary() | st.text().map(str.encode))
def test_escape_text_any_input_returns_only_printable_characters(data):
    assert not {unicodedata.category(c) for c in escape_text(decode_bytes(data))} & {
        "Cc",
        "Cf",
        "Cs",
        "Zl",
        "Zp",
    }


@given(st.text())
def test_write_json_any_text_round_trips(text):
    file = io.StringIO()
    Screen(file).write_json({"text": text + "\x7f"})
    assert json.loads(file.getvalue()) == {"text": text + "\x7f"}


def test_write_table_wide_characters_align_columns():
    file = io.StringIO()
    Screen(file).write_table([("日本", "", "x"), ("a\n", "", "y")])
    assert file.getvalue() == "日本  x\na^J   y\n"


def test_print_diffs_notes_changes_that_have_no_hunks():
    def make_file_state(mode=0o644, size=3):
        return pb.PathState(kind=pb.PATH_KIND_FILE, mode=mode, size=size)

    link = pb.PathState(kind=pb.PATH_KIND_SYMLINK, target=b"../x\xff")
    output = io.StringIO()
    diffs = [
        pb.FileDiff(path="run.sh", before=make_file_state(), after=make_file_state(0o755)),
        pb.FileDiff(path="new.sh", after=make_file_state(0o755, 0)),
        pb.FileDiff(path="link", before=make_file_state(), after=link),
        pb.FileDiff(path="b", source="a", after=make_file_state()),
        pb.FileDiff(path="d", source="c", before=make_file_state(), after=make_file_state()),
        pb.FileDiff(
            path="logo.png",
            before=make_file_state(),
            after=make_file_state(size=2000),
            omission=pb.OMISSION_BINARY,
        ),
    ]
    print_diffs(Screen(output), diffs)
    assert output.getvalue().strip().split("\n\n") == [
        "modify file run.sh\n(mode 644 -> 755)",
        "create file new.sh\n(mode 755)\n(empty)",
        "modify symlink link\n(was a file)\n(points to ../x<FF>)",
        "move file a -> b",
        "move file c -> d\n(replaces the file that is there)",
        "modify file logo.png\n(content not shown: it is binary; 3 bytes -> 2,000 bytes)",
    ]
