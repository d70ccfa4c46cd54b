"""Where Interlock is stricter than the official server: unseen content, exact edits and the policy."""

import json
import os
import re

import pytest

from interlock_agents.mcp.tools.directory_walk import DirectoryWalker
from support.checks import assert_raises_reason
from support.mcp_client import extract_action_id


def make_edits(old, new, **options):
    return [{"oldText": old, "newText": new, **options}]


def test_overwrite_requires_complete_read_of_current_version(model, clean_server):
    clean_server.write_files({"notes": b"a\nb\n"})
    model.call_expecting_error("HASH_REQUIRED", "write_file", path="notes", content="mine")
    assert model("read_text_file", path="notes", tail=1) == "b\n"
    model.call_expecting_error("HASH_REQUIRED", "write_file", path="notes", content="mine")
    model("read_text_file", path="notes")
    clean_server.write_files({"notes": b"a person's\n"})
    assert "Read it again" in model.call_expecting_error(
        "FILE_CHANGED", "write_file", path="notes", content="mine"
    )
    model.call_expecting_error("FILE_CHANGED", "delete_file", path="notes")
    assert clean_server.read_files() == {"notes": b"a person's\n"}

    (clean_server.root / "link").symlink_to("notes")
    model("read_text_file", path="link")
    model("edit_file", path="notes", edits=make_edits("a person", "our"))
    model("write_file", path="notes", content="mine")
    (clean_server.root / "notes").unlink()
    model("write_file", path="notes", content="again")
    model("delete_file", path="link")
    assert clean_server.read_files() == {"notes": b"again"}


def test_edit_or_move_does_not_count_as_read(model, clean_server):
    clean_server.write_files({"seen": b"a\n", "unseen": b"a\nunseen\n"})
    model("read_text_file", path="seen")
    clean_server.write_files({"seen": b"a\nadded by a person\n"})
    model("edit_file", path="seen", edits=make_edits("a\n", "b\n"))
    model.call_expecting_error("FILE_CHANGED", "write_file", path="seen", content="")
    model("edit_file", path="unseen", edits=make_edits("a\n", "b\n"))
    model("move_file", source="unseen", destination="moved")
    model.call_expecting_error("HASH_REQUIRED", "write_file", path="moved", content="")
    model(
        "apply_patch",
        patch="*** Begin Patch\n*** Update File: moved\n*** Move to: patched\n@@\n-b\n+c\n*** End Patch",
    )
    model.call_expecting_error("HASH_REQUIRED", "write_file", path="patched", content="")
    model("undo", ids=[extract_action_id(model("delete_file", path="patched"))])
    model.call_expecting_error("HASH_REQUIRED", "write_file", path="patched", content="")


def test_edit_file_requires_exact_match_and_creates_one_action(model, clean_server):
    clean_server.write_files({"f.py": b"if a:\r\n\treturn 1\r\nx\r\nx\r\n"})
    assert "\treturn 1" in model.call_expecting_error(
        "NO_MATCH", "edit_file", path="f.py", edits=make_edits("  return 1", "")
    )
    model.call_expecting_error("AMBIGUOUS_MATCH", "edit_file", path="f.py", edits=make_edits("x", "y"))
    model.call_expecting_error(
        "INVALID_REQUEST", "edit_file", path="f.py", edits=make_edits("if", "while"), dry_run=True
    )
    assert "0.newText" in model.call_expecting_error(
        "INVALID_REQUEST", "edit_file", path="f.py", edits=[{"oldText": "x"}]
    )
    before = clean_server.count_actions()
    model("edit_file", path="f.py", edits=make_edits("if", "while"), dryRun=True)
    model("edit_file", path="f.py", edits=make_edits("x", "y", replaceAll=True) + make_edits("a:\n", "b:\n"))
    assert clean_server.count_actions() == before + 1
    assert clean_server.read_files() == {"f.py": b"if b:\r\n\treturn 1\r\ny\r\ny\r\n"}


def test_edit_preserves_non_utf8_encoding(model, clean_server):
    clean_server.write_files({"old": "café\n".encode("latin-1"), "wide": "café\n".encode("utf-16")})
    assert "café" in model("read_text_file", path="wide")
    model("read_text_file", path="old")
    model.call_expecting_error("HASH_REQUIRED", "write_file", path="old", content="caf\ufffd\n")
    model.call_expecting_error("ENCODING_REQUIRED", "edit_file", path="old", edits=make_edits("café", "thé"))
    model("edit_file", path="old", edits=make_edits("café", "thé"), encoding="latin-1")
    assert clean_server.read_files()["old"] == "thé\n".encode("latin-1")


def test_read_of_long_file_returns_contiguous_parts(model, clean_server):
    lines = [f"línea {number}\n" for number in range(50_000)]
    clean_server.write_files({"long": "".join(lines).encode(), "big.png": bytes(8 * 2**20 + 1)})
    parts, offset = [], 0
    while offset is not None:
        part, _, note = model("read_text_file", path="long", offset=offset).partition("\n[")
        parts.append(part)
        offset = int(re.search(r"\d+", note)[0]) if note else None
    assert len(parts) == 3
    assert "".join(parts) == "".join(lines)
    assert model("read_text_file", path="long", head=1) == "línea 0"
    assert model("read_text_file", path="long", tail=2) == "".join(lines[-2:])
    model.call_expecting_error("HASH_REQUIRED", "write_file", path="long", content=parts[0])
    model.call_expecting_error("LIMIT_EXCEEDED", "read_media_file", path="big.png")
    assert model("read_multiple_files", paths=["long"] * 5).count("Error - LIMIT_EXCEEDED") == 1


def test_denied_path_is_not_read_changed_or_listed(model, clean_server):
    clean_server.write_files(
        {"vault/gold": b"gold", "src/key.private": b"gold", "src/a.py": b"", ".env": b"", ".git/x": b""}
    )
    (clean_server.root / "door").symlink_to("vault")
    (clean_server.root / "lib").symlink_to("src")
    for tool in ("read_text_file", "read_media_file", "delete_file"):
        assert "The vault is shut." in model.call_expecting_error("DENIED", tool, path="door/gold")
    for path in ("vault", "door", "vault/missing", "src/key.private"):
        for tool in ("list_directory", "directory_tree", "get_file_info"):
            model.call_expecting_error("PERMISSION_DENIED", tool, path=path)
    model.call_expecting_error("PATH_PROTECTED", "list_directory", path=".git")

    assert model("list_directory", path="lib") == "[FILE] a.py"
    assert "Total: 1 files" in model("list_directory_with_sizes", path="src")
    matches = model("search_files", path=".", pattern="**").replace(f"{clean_server.root}/", "")
    assert matches.split() == [".env", ".git", "door", "lib", "src", "src/a.py"]
    assert not re.search("vault|gold|private", model("directory_tree", path="."))


def test_unreadable_applies_workspace_policy(clean_server):
    rule = b'[[rule]]\nname = "own"\ndecision = "deny"\npaths = ["/src/own"]\n'
    clean_server.write_files({".interlock/policy.toml": rule, "src/a": b""})
    agent = clean_server.create_client("ada", "agent", workspace=clean_server.root / "src")
    assert agent.unreadable([*map(str, range(1500)), "own", "x.private", ".env"]) == {"own", "x.private"}
    with assert_raises_reason("PERMISSION_DENIED"):
        clean_server.monitor.unreadable(["a"])


def test_edit_of_sensitive_file_leaks_no_content(model, clean_server):
    clean_server.write_files({".env": b"KEY=hunter2\nMODE=a\n"})
    text = model("edit_file", path=".env", edits=make_edits("KEY=hunter3", ""), dryRun=True)
    assert text == model("edit_file", path=".env", edits=make_edits("MODE=a", "MODE=b"), dryRun=True)
    edit_future = model.start("edit_file", path=".env", edits=make_edits("MODE=a", "MODE=b"))
    clean_server.approve_action(clean_server.wait_for_pending_action())
    assert "hunter2" not in text + str(edit_future.result())
    assert clean_server.read_files() == {".env": b"KEY=hunter2\nMODE=b\n"}


def test_listing_and_file_info_hide_size_of_sensitive_file(model, clean_server):
    clean_server.write_files({"plain": b"x" * 50, ".env": b"x"})
    (clean_server.root / "link").symlink_to(".env")
    listing = model("list_directory_with_sizes", path=".", sortBy="size")
    clean_server.write_files({".env": b"x" * 777})
    assert model("list_directory_with_sizes", path=".", sortBy="size") == listing
    sizes = [model("get_file_info", path=path).splitlines()[0] for path in (".env", "link", "plain")]
    assert sizes == ["size: hidden", "size: hidden", "size: 50"]


def test_large_tree_is_truncated_at_deepest_level(model, clean_server):
    clean_server.write_files({"z/last": b"", **{f"a/many/{number}": b"" for number in range(2100)}})
    tree, _, note = model("directory_tree", path=".").rpartition("\n")
    assert json.loads(tree)[1]["children"] == [{"name": "last", "type": "file"}]
    assert note.startswith("[")
    assert len(model("list_directory", path="a/many").splitlines()) == 2001
    assert model("search_files", path=".", pattern="**/999") == str(clean_server.root / "a/many/999")
    model.call_expecting_error("LIMIT_EXCEEDED", "search_files", path=".", pattern="{1..9999}")


def test_listing_escapes_newlines_and_invalid_bytes(model, clean_server):
    clean_server.write_files({"a\n[DIR] b": b"", os.fsdecode(b"\xff"): b""})
    assert model("list_directory", path=".") == "[FILE] a\\n[DIR] b\n[FILE] \\xff"
    assert len(json.loads(model("directory_tree", path="."))) == 2


def test_walker_does_not_follow_symlink_in_start_path(tmp_path):
    (tmp_path / "outside/inner").mkdir(parents=True)
    (tmp_path / "root").mkdir()
    (tmp_path / "root/swapped").symlink_to("../outside")
    with pytest.raises(OSError, match="swapped"):
        DirectoryWalker(str(tmp_path / "root"), "swapped/inner", ()).list_children()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_read_of_long_line_splits_at_character_boundary(model, clean_server, encoding):
    line = "ab" + "😀" * 70_000
    clean_server.write_files({"long": line.encode(encoding)})
    first, _, note = model("read_text_file", path="long").partition("\n[")
    rest = model("read_text_file", path="long", offset=int(re.findall(r"\d+", note)[-1]))
    assert (first + rest).lstrip("\ufeff") == line


def test_tail_of_long_file_uses_bom_encoding(model, clean_server):
    clean_server.write_files({"log": ("filler\n" * 20_000 + "café\n").encode("utf-16")})
    assert model("read_text_file", path="log", tail=1) == "café\n"
