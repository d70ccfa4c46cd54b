"""File-level operations in patches (create, delete, rename, copy, mode, binary) and their plans."""

import base64
import random
import subprocess
import zlib

import pytest

from interlock import proposals
from support.checks import assert_raises_reason, get_state, read_tree
from support.patches import (
    create_git_diff,
    plan_patch_overlay,
    preview_patched_files,
    preview_patched_tree,
    replace_tree,
    run_git,
)

TEXT = b"".join(b"line %d\n" % n for n in range(20))
RANDOM_BYTES = random.Random(0).randbytes(70_000)
BEFORE = {
    "edited": TEXT.upper(),
    "moved/away/f": TEXT,
    "script": (0o644, b"true\n"),
    "becomes a directory": b"1\n",
    "becomes a file/f": b"2\n",
    "becomes a link": b"3\n",
    "link": "edited",
    "image": RANDOM_BYTES,
    "empty": b"",
}
AFTER = {
    "edited": TEXT.upper() + b"end",
    "copy": TEXT.upper() + b"more\n",
    'né "w"\t': (0o755, TEXT + b"more\n"),
    "script": (0o755, b"true\n"),
    "becomes a directory/f": b"4\n",
    "becomes a file": b"5\n",
    "becomes a link": "script",
    "link": "copy",
    "image": RANDOM_BYTES[:-9] + b"\0",
    "new image": b"\0\1",
}


def make_codex_patch(body):
    return f"*** Begin Patch\n{body}*** End Patch\n"


def make_rename_patch(old, new, verb="rename"):
    return f"diff --git a/{old} b/{new}\n{verb} from {old}\n{verb} to {new}\n"


def make_binary_patch(kind, size, data, ids="0000000..1234567"):
    deflated, lines = zlib.compress(data), []
    for offset in range(0, len(deflated), 26):
        chunk = deflated[offset : offset + 26]
        lines.append(chr(64 + len(chunk)) + base64.b85encode(chunk, pad=True).decode() + "\n")
    return f"diff --git a/f b/f\nindex {ids} 100644\nGIT binary patch\n{kind} {size}\n{''.join(lines)}\n"


def test_patch_with_every_change_type_applies_and_undoes(server, tmp_path):
    diff = create_git_diff(server.root, BEFORE, AFTER, "-C")
    assert all(word in diff for word in (b"copy from", b"rename from", b"delta", b"literal", b"new mode"))
    before = read_tree(server.root)
    action = server.approve_action(server.agent.patch(diff))
    replace_tree(tmp_path / "expected", AFTER)
    assert read_tree(server.root) == read_tree(tmp_path / "expected")
    server.undo_action(action)
    assert read_tree(server.root) == before

    second_fails = (
        "--- a/script\n+++ /dev/null\n@@ -1 +0,0 @@\n-true\n--- a/edited\n+++ b/edited\n@@\n-absent\n"
    )
    with assert_raises_reason("NO_MATCH"):
        server.agent.patch(second_fails)
    assert read_tree(server.root) == before

    server.write_files({".env": b"KEY=secret\n"})
    mismatch_template = "--- a/{}\n+++ b/x\n@@\n-KEY=\n"
    for change in (
        proposals.patch(make_rename_patch(".env", "x", "copy") + mismatch_template.format(".env")),
        proposals.together(
            proposals.move(".env", "y"),
            proposals.patch(make_rename_patch("y", "x") + mismatch_template.format("y")),
        ),
    ):
        pending = server.agent.propose(change)  # An immediate error would reveal that `.env` doesn't match.
        assert get_state(pending) == "PENDING"
        failed = server.approve_action(pending, expect="FAILED")
        assert failed.reason == "NO_MATCH"
        assert "secret" not in f"{pending} {server.agent.get(failed.id)}"


@pytest.mark.parametrize("before", [b"a\r\n", b"\xef\xbb\xbfa\n"], ids=["CRLF", "BOM"])
def test_patch_insertion_without_context_is_resolved_by_blob_id(tmp_path, before):
    after = {"f": b"new\n" + before}
    assert (
        preview_patched_files(tmp_path, {"f": before}, create_git_diff(tmp_path, {"f": before}, after, "-U0"))
        == after
    )


def test_patch_email_series_applies_in_order(tmp_path):
    run_git(tmp_path, "init", "-q")
    steps = [{"a": TEXT}, {"a": TEXT + b"- \n"}, {"b": TEXT + b"- \n"}, {"b": TEXT, "c": b"\0"}]
    for files in steps:
        replace_tree(tmp_path, files)
        run_git(tmp_path, "add", "-A")
        run_git(tmp_path, "commit", "-qm", "Change it\n\n- a list\n+ more\nrename from a to b\n```")
    for option in ("--signature=Sent by a script", "--no-signature", "--no-stat", "--base=HEAD~3"):
        assert (
            preview_patched_files(
                tmp_path, steps[0], run_git(tmp_path, "format-patch", "--stdout", "-3", option)
            )
            == steps[-1]
        )


@pytest.mark.parametrize("zone", ["UTC", "EST5", "IST-5:30"])
def test_patch_epoch_timestamp_means_missing_file(tmp_path, monkeypatch, zone):
    monkeypatch.setenv("TZ", zone)
    before, after = (
        {"d/gone": b"1\n", "a b": b"1\n", "kept": b"1\n"},
        {"né": b"2\n", "a b": b"2", "kept": b""},
    )
    replace_tree(tmp_path / "old", before)
    replace_tree(tmp_path / "new", after)
    diff = subprocess.run(["diff", "-ruN", "old", "new"], cwd=tmp_path, capture_output=True).stdout
    assert preview_patched_tree(tmp_path / "old", diff) == read_tree(tmp_path / "new")


def test_patch_rename_and_copy_read_original_sources(tmp_path):
    files = {"a": b"A\n", "b": b"B\n"}
    assert preview_patched_files(
        tmp_path, files, make_rename_patch("a", "b") + make_rename_patch("b", "a")
    ) == {
        "a": b"B\n",
        "b": b"A\n",
    }
    edit = "--- a/a\n+++ b/a\n@@ -1 +1 @@\n-A\n+X\n"
    assert preview_patched_files(tmp_path, files, edit + make_rename_patch("a", "c", "copy")) == files | {
        "a": b"X\n",
        "c": b"A\n",
    }


def test_patch_rename_after_edit_keeps_edit(tmp_path):
    diff = "--- a/a\n+++ b/a\n@@ -1 +1 @@\n-A\n+X\n" + make_rename_patch("a", "c")
    assert preview_patched_files(tmp_path, {"a": b"A\n"}, diff) == {"c": b"X\n"}


def test_patch_codex_sections_apply_in_order(tmp_path):
    body = (
        "*** Delete File: a\n*** Add File: a\n+new\n+\n\n*** Add File: d/empty\n"
        "*** Update File: b\n*** Move to: d/c\n@@\n-B\n+C\n"
    )
    after = preview_patched_files(tmp_path, {"a": b"A\n", "b": b"B\n"}, make_codex_patch(body))
    assert after == {"a": b"new\n\n", "d/empty": b"", "d/c": b"C\n"}


@pytest.mark.parametrize(
    ("initial_mode", "mode", "after"), [(0o640, 755, "-rwxr-x---"), (0o700, 644, "-rw-------")]
)
def test_patch_new_mode_changes_only_executable_bits(tmp_path, initial_mode, mode, after):
    replace_tree(tmp_path, {"f": (initial_mode, b"")})
    assert preview_patched_tree(tmp_path, f"diff --git a/f b/f\nnew mode 100{mode}\n") == {"f": (after, b"")}


def test_patch_symlink_is_followed_by_hunk_but_not_by_delete(tmp_path):
    files = {"real": b"1\n", "f": "real"}
    assert preview_patched_files(tmp_path, files, "--- a/f\n+++ b/f\n@@\n-1\n+2\n") == {
        "real": b"2\n",
        "f": "real",
    }
    assert preview_patched_files(tmp_path, files, "--- a/f\n+++ /dev/null\n@@\n-1\n") == {"real": b"1\n"}


def test_patch_plan_reports_deleted_and_moved_paths(tmp_path):
    replace_tree(tmp_path, {f"base/{name}": b"1\n" for name in ("d/e/listed", "unlisted", "moved")})
    diff = "--- a/d/e/listed\n+++ /dev/null\n@@\n-1\n" + make_rename_patch("moved", "new")
    with plan_patch_overlay(
        tmp_path, diff + make_codex_patch("*** Delete File: unlisted\n"), directory="base"
    ) as overlay:
        assert overlay.kinds == {"patch", "delete", "move"}
        assert overlay.pinned_paths == {"base/unlisted", "base/moved"}
        changes = overlay.build_change_set().changes
        assert [change.path for change in changes if change.implied] == ["base/d", "base/d/e"]
        assert {change.path: change.source for change in changes if change.source} == {
            "base/new": "base/moved"
        }


def test_patch_deleting_last_file_keeps_working_directory(tmp_path):
    replace_tree(tmp_path, {"base/d/f": b""})
    assert list(
        preview_patched_tree(tmp_path, make_codex_patch("*** Delete File: d/f\n"), directory="base")
    ) == ["base"]


REJECTED = {
    "add over a file": (make_codex_patch("*** Add File: f\n+x\n"), "ALREADY_EXISTS"),
    "add over a dangling link": ("--- /dev/null\n+++ b/out\n@@\n+x\n", "ALREADY_EXISTS"),
    "add over a directory": ("--- /dev/null\n+++ b/d\n@@\n+x\n", "ALREADY_EXISTS"),
    "rename over a file": (make_rename_patch("f", "d/g"), "ALREADY_EXISTS"),
    "missing": ("--- a/x\n+++ b/x\n@@\n-1\n", "NOT_FOUND"),
    "delete with lines unlisted": ("--- a/f\n+++ /dev/null\n@@ -1 +0,0 @@\n-1\n", "NO_MATCH"),
    "delete as empty": ("diff --git a/f b/f\ndeleted file mode 100644\nindex e69de29..0000000\n", "NO_MATCH"),
    "delete a directory": (make_codex_patch("*** Delete File: d\n"), "INVALID_PATH"),
    "parent directory": ("--- /dev/null\n+++ b/../x\n@@\n+x\n", "INVALID_PATH"),
    "absolute": (make_codex_patch("*** Add File: /x\n+x\n"), "INVALID_PATH"),
    "into .git": (make_rename_patch("f", ".git/config"), "PATH_PROTECTED"),
    "through a link": ("--- a/out\n+++ b/out\n@@\n-1\n", "PATH_OUTSIDE_WORKSPACE"),
    "through its own link": (
        "diff --git a/l b/l\nnew file mode 120000\n@@\n+..\n\\ No newline\n"
        "--- /dev/null\n+++ b/l/x\n@@\n+x\n",
        "PATH_OUTSIDE_WORKSPACE",
    ),
    "binary for another file": (make_binary_patch("literal", 1, b"x", "1234567..89abcde"), "NO_MATCH"),
}
DAMAGED = {
    "wrong id": (make_binary_patch("literal", 1, b"x"), "INVALID_PATCH"),
    "more than it declares": (make_binary_patch("literal", 1, bytes(10**6)), "INVALID_PATCH"),
    "declared size too large": (make_binary_patch("literal", 10**12, b"x"), "LIMIT_EXCEEDED"),
    "delta result too large": (
        make_binary_patch("delta", 7, b"\0\xff\xff\xff\xff\xff\x7f"),
        "LIMIT_EXCEEDED",
    ),
    "delta copies past the end": (make_binary_patch("delta", 4, b"\0\1\x90\1"), "INVALID_PATCH"),
    "delta cut off": (make_binary_patch("delta", 3, b"\0\1\x05"), "INVALID_PATCH"),
}


@pytest.mark.parametrize(("diff", "reason"), REJECTED.values(), ids=REJECTED)
def test_patch_losing_data_or_escaping_workspace_is_rejected(tmp_path, diff, reason):
    with assert_raises_reason(reason):
        preview_patched_files(tmp_path / "root", {"f": b"1\n2\n", "d/g": b"", "out": "../elsewhere"}, diff)


@pytest.mark.parametrize(("diff", "reason"), DAMAGED.values(), ids=DAMAGED)
def test_patch_damaged_binary_hunk_is_rejected(tmp_path, diff, reason):
    with assert_raises_reason(reason):
        preview_patched_files(tmp_path, {"f": b""}, diff)


@pytest.mark.parametrize("before", [{"f": b"old\n"}, {}], ids=["changed", "new"])
def test_patch_truncated_git_diff_is_rejected(tmp_path, before):
    diff = create_git_diff(tmp_path, before, {"f": TEXT})
    lines = diff.splitlines(keepends=True)
    for count in range(diff[: diff.index(b"---")].count(b"\n"), len(lines)):
        with assert_raises_reason("INVALID_PATCH"):
            preview_patched_tree(tmp_path, b"".join(lines[:count]))


def test_patch_wrong_count_with_placeholder_id_applies(tmp_path):
    diff = "diff --git a/f b/f\nnew file mode 100644\nindex 0000000..e69de29\n@@ -0,0 +1,9 @@\n+x\n"
    assert preview_patched_files(tmp_path, {}, diff) == {"f": b"x\n"}
