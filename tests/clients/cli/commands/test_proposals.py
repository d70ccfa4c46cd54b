"""The commands that propose file changes, and those that decide them."""

import base64
import re
import subprocess

import pytest

from support.checks import compute_sha256, get_state, wait_until
from support.cli_output import get_error_reason, get_stdout, normalize_output, parse_json_lines
from support.subprocess_server import INTERLOCK


def test_edit_approve_and_undo_restores_file_and_logs_both_actions(cli):
    cli.write_files({"app.py": b"one\ntwo\n"})
    pending_output = get_stdout(
        cli.run_cli("edit", "app.py", "two", "2", "--title", "Shorter", token=cli.agent_token), 3
    )
    assert normalize_output(pending_output) == "ID  pending  edit app.py\n"
    assert (
        normalize_output(get_stdout(cli.run_cli("pending")))
        == 'ID  AGE  pending  ada  edit app.py  "Shorter"\n'
    )
    assert cli.read_files() == {"app.py": b"one\ntwo\n"}

    approved = normalize_output(get_stdout(cli.run_cli("approve", pending_output[:8])))
    assert approved.endswith("@@ -1,2 +1,2 @@\n one\n-two\n+2\n\nID  executed  edit app.py\n")
    assert cli.read_files() == {"app.py": b"one\n2\n"}

    assert "-2\n+two\n" in get_stdout(cli.run_cli("undo", pending_output[:8], "--dry-run"))
    assert cli.read_files() == {"app.py": b"one\n2\n"}
    get_stdout(cli.run_cli("undo", pending_output[:8]))
    assert cli.read_files() == {"app.py": b"one\ntwo\n"}
    assert [
        re.split("  +", row)
        for row in normalize_output(get_stdout(cli.run_cli("log", "app.py"))).splitlines()
    ] == [
        ["ID", "AGE", "executed", "operator", "operator", "undo of ID: app.py"],
        ["ID", "AGE", "executed", "ada", "operator", "edit app.py", '"Shorter"'],
    ]


def test_empty_token_does_not_fall_back_to_operator(cli):
    cli.env["INTERLOCK_TOKEN"] = ""
    try:
        assert get_error_reason(cli.run_cli("write", "a", stdin=b"x")) == "UNAUTHENTICATED"
    finally:
        del cli.env["INTERLOCK_TOKEN"]
    assert cli.read_files() == {}


def test_write_and_cat_preserve_binary_content(cli):
    content = bytes(range(256)) + b"\r\n"
    get_stdout(cli.run_cli("write", "data.bin", stdin=content))
    assert cli.run_cli("cat", "data.bin", token=cli.agent_token).stdout == content
    action, output = parse_json_lines(
        cli.run_cli("cat", "data.bin", "--offset", 254, "--length", 3, "--json")
    )
    assert (action["paths"][0]["beforeSha256"], base64.b64decode(output["data"])) == (
        compute_sha256(content),
        b"\xfe\xff\r",
    )


def test_cat_truncated_output_raises_limit_exceeded(cli):
    cli.write_files({"large": b"x" * 200_000})
    assert get_error_reason(cli.run_cli("cat", "large")) == "LIMIT_EXCEEDED"


def test_cat_pending_read_prints_nothing_until_approved(cli):
    cli.write_files({".env": b"KEY=1\n"})
    assert get_stdout(cli.run_cli("cat", ".env", token=cli.agent_token), 3) == ""
    (action,) = parse_json_lines(cli.run_cli("pending", "--json"))
    get_stdout(cli.run_cli("approve", action["id"], "--digest", action["digest"]))
    assert get_stdout(cli.run_cli("show", action["id"], "--output", token=cli.agent_token)) == "KEY=1\n"


def test_overwrite_requires_hash_or_force(cli):
    cli.write_files({"a": b"1", "b": b"other"})
    assert get_error_reason(cli.run_cli("write", "a", stdin=b"2")) == "HASH_REQUIRED"
    assert (
        get_error_reason(cli.run_cli("write", "a", "--expect", compute_sha256(b"0"), stdin=b"2"))
        == "FILE_CHANGED"
    )
    get_stdout(cli.run_cli("write", "a", "--expect", compute_sha256(b"1").upper(), stdin=b"2"))
    get_stdout(cli.run_cli("write", "a", "--force", "--from", "b"))
    assert cli.read_files()["a"] == b"other"
    get_stdout(cli.run_cli("mv", "a", "b"), 1)
    get_stdout(cli.run_cli("mv", "a", "b", "--force"))
    assert cli.read_files() == {"b": b"other"}


def test_path_arguments_resolve_as_in_shell(cli, tmp_path):
    cli.write_files({"src/deep/keep": b""})
    (cli.root / "short").symlink_to("src/deep")
    (tmp_path / "alias").symlink_to(cli.root)
    arguments = ["./a", "../b", cli.root / "c", tmp_path / "alias/d", "../short/../e"]
    get_stdout(cli.run_cli("-C", "src", "mkdir", *arguments))
    assert all((cli.root / path).is_dir() for path in ("src/a", "b", "c", "d", "src/e"))
    get_stdout(cli.run_cli("rm", "../short/", cwd=cli.root / "src"))
    assert not (cli.root / "short").is_symlink()
    assert cli.read_files() == {"src/deep/keep": b""}


@pytest.mark.parametrize(
    ("path", "expected"),
    [("../outside", "PATH_OUTSIDE_WORKSPACE"), ("file://host/a", "INVALID_PATH"), ("new/", "INVALID_PATH")],
)
def test_write_invalid_path_creates_nothing(cli, path, expected):
    assert get_error_reason(cli.run_cli("write", path, stdin=b"x")) == expected
    assert list(cli.root.parent.rglob("*")) == [cli.root]


def test_mv_into_directory_then_partial_undo_of_rm_restores_named_file(cli):
    cli.write_files({"a": b"a", "b": b"b", "src/c": b"c"})
    get_stdout(cli.run_cli("mv", "a", "b", "src"))
    removed = get_stdout(cli.run_cli("rm", "src/a", "src/b"))
    get_stdout(cli.run_cli("undo", removed[:8], "a", cwd=cli.root / "src"))
    assert cli.read_files() == {"src/a": b"a", "src/c": b"c"}


def test_mv_with_workspace_option_ignores_current_directory(cli, tmp_path):
    cli.write_files({"a": b"a", "src/notes": b"old"})
    (tmp_path / "notes").mkdir()
    get_stdout(cli.run_cli("-W", cli.workspace_name, "mv", "a", "notes", cwd=tmp_path))
    get_stdout(cli.run_cli("-W", cli.workspace_name, "mv", "notes", "src", "--force", cwd=tmp_path))
    assert cli.read_files() == {"src/notes": b"a"}


def test_dry_run_prints_preview_and_records_nothing(cli):
    assert "+new" in get_stdout(
        cli.run_cli("write", "a", "--dry-run", stdin=b"new\n", token=cli.agent_token), 3
    )
    assert (parse_json_lines(cli.run_cli("log", "--json")), cli.read_files()) == ([], {})


def test_repeated_request_id_returns_same_action_with_session(cli):
    arguments = ("mkdir", "a", "--request-id", cli.workspace_name, "--session", "s1", "--json")
    first, repeated = (
        parse_json_lines(cli.run_cli(*arguments, token=cli.agent_token), 3)[0] for _ in range(2)
    )
    assert (repeated["id"], repeated["session"]) == (first["id"], "s1")


def test_wait_option_prints_rejection_comment(cli):
    env = cli.env | {"INTERLOCK_TOKEN": cli.agent_token}
    with subprocess.Popen(
        [INTERLOCK, "mkdir", "a", "--wait"], cwd=cli.root, env=env, stderr=subprocess.PIPE
    ) as agent:
        (action,) = wait_until(lambda: list(cli.reviewer.actions(workspaces=[cli.workspace_name])))
        get_stdout(cli.run_cli("wait", action.id, "--timeout", "0"), 3)
        get_stdout(cli.run_cli("reject", action.id[:8], "-m", "Call it b"))
        assert b"Call it b" in agent.stderr.read()
    assert agent.returncode == 4


def test_approve_error_for_one_id_continues_with_others(cli):
    first, second = cli.agent.mkdir("a"), cli.agent.mkdir("b")
    get_stdout(cli.run_cli("cancel", first.id, token=cli.agent_token))
    result = cli.run_cli("approve", first.id, second.id, "--json")
    assert [action["id"] for action in parse_json_lines(result, 1)] == [second.id]
    assert b"ALREADY_DECIDED" in result.stderr


def test_approve_wrong_digest_or_agent_token_leaves_action_pending(cli):
    action = cli.agent.mkdir("a")
    assert get_error_reason(cli.run_cli("approve", action.id, "--digest", "0" * 64)) == "DIGEST_MISMATCH"
    assert (
        get_error_reason(cli.run_cli("approve", action.id, "--digest", action.digest, token=cli.agent_token))
        == "PERMISSION_DENIED"
    )
    assert get_state(cli.reviewer.get(action.id)) == "PENDING"


def test_patch_preserves_bytes_and_resolves_paths_from_root(cli, tmp_path):
    cli.write_files({"src/a": b"caf\xe9\r\n"})
    diff = b"--- a/src/a\n+++ b/src/a\n@@ -1 +1 @@\n-caf\xe9\r\n+th\xe9\r\n"
    get_stdout(cli.run_cli("patch", stdin=diff, cwd=cli.root / "src"))
    (tmp_path / "copy.diff").write_bytes(b"diff --git a/src/a b/b\ncopy from src/a\ncopy to b\n")
    copied = get_stdout(cli.run_cli("patch", tmp_path / "copy.diff"))
    assert cli.read_files() == {"src/a": b"th\xe9\r\n", "b": b"th\xe9\r\n"}
    assert "copy file src/a -> b" in get_stdout(cli.run_cli("show", copied[:8]))
    assert get_error_reason(cli.run_cli("patch", stdin=b"not a patch")) == "INVALID_PATCH"


def test_options_between_paths_parse_until_double_dash(cli):
    get_stdout(cli.run_cli("mkdir", "a", "--title", "Three", "b", "--", "-c"))
    get_stdout(cli.run_cli("mkdir", "--", "-d"))
    assert sorted(path.name for path in cli.root.iterdir()) == ["-c", "-d", "a", "b"]
