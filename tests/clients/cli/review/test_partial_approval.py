"""Partial approval and amendment of an action."""

import shlex
import sys
from pathlib import Path

import pytest

from interlock import proposals
from support.checks import get_state
from support.cli_output import get_error_reason, get_stdout, parse_json_lines

PROMPT, ACCEPT, CONFIRM = "[?] help: ", ",?] ", "[y/N] "


def make_hunks(*words):
    """Returns content with `words` far enough apart for each to be in its own hunk."""
    return (b"\n" * 10).join(word.encode() for word in words) + b"\n"


@pytest.fixture
def action(cli):
    cli.write_files({"a": make_hunks("x", "x", "x")})
    steps = proposals.edit("a", "x", "y", replace_all=True), proposals.write("new/b", "b\n")
    return cli.agent.propose(proposals.together(*steps))


def make_editor_env(tmp_path, code):
    """Returns a $VISUAL that records the file's mode and path, then runs `code` with that path as `file`."""
    prelude = "import pathlib, sys; file = pathlib.Path(sys.argv[1]); "
    record_path = (
        f"pathlib.Path({str(tmp_path / 'edited')!r}).write_text(f'{{file.stat().st_mode:o}} {{file}}'); "
    )
    return {"VISUAL": shlex.join([sys.executable, "-c", prelude + record_path + code])}


def answer_prompts(terminal, *pairs):
    for prompt, keys in pairs:
        terminal.expect_output(prompt)
        terminal.send_keys(keys)


def test_approve_only_applies_named_paths_and_records_supersession(cli, action):
    (applied,) = parse_json_lines(cli.run_cli("approve", action.id, "--only", "new", "-m", "Not a", "--json"))
    assert cli.read_files() == {"a": make_hunks("x", "x", "x"), "new/b": b"b\n"}
    assert cli.agent.get(action.id).reason == "Not a"
    newer, older = get_stdout(cli.run_cli("log", "new/b")).splitlines()
    assert {"ada", "operator", action.id[:8]} <= set(newer.split())
    assert applied["id"][:8] in older
    assert applied["id"][:8] in get_stdout(cli.run_cli("show", action.id)).splitlines()[0]


def test_approve_hunks_uses_numbers_from_show(cli, action):
    assert "hunk 3 of 3" in get_stdout(cli.run_cli("show", action.id))
    assert "hunk 2 of 3" not in get_stdout(cli.run_cli("approve", action.id, "--hunks", "a:3,1"))
    assert cli.read_files() == {"a": make_hunks("y", "x", "y")}


def test_approve_amend_alone_accepts_other_files(cli, action, tmp_path):
    (tmp_path / "mine").write_bytes(b"mine\r\n")
    assert "+mine^M" in get_stdout(cli.run_cli("approve", action.id, "--amend", f"a={tmp_path / 'mine'}"))
    assert cli.read_files() == {"a": b"mine\r\n", "new/b": b"b\n"}


def test_approve_invalid_selection_leaves_action_pending(cli, action):
    for options, expected in (
        (["--only", "typo"], "NOT_FOUND"),
        (["--hunks", "a:4"], "INVALID_REQUEST"),
        (["--hunks", "a:1", "--hunks", "./a:2"], "INVALID_REQUEST"),
        (["--only", "a", "--digest", "0" * 64], "DIGEST_MISMATCH"),
    ):
        assert get_error_reason(cli.run_cli("approve", action.id, *options)) == expected
    for options in (["--hunks", "a"], ["--hunks", "a:0"], ["--amend", "a"], ["-m", "why"]):
        get_stdout(cli.run_cli("approve", action.id, *options), 2)
    assert get_state(cli.agent.get(action.id)) == "PENDING"


def test_review_pick_applies_accepted_hunks(cli, action, start_terminal):
    terminal = start_terminal(cli, "review", "--once")
    answer_prompts(terminal, (PROMPT, "p"), (ACCEPT, "y"), (ACCEPT, "q"))  # Cancelling discards the choice.
    answer_prompts(
        terminal,
        (PROMPT, "p"),
        (ACCEPT, "n"),
        (ACCEPT, "a"),
        (ACCEPT, "n"),
        (CONFIRM, "y"),
        ("back): ", "Ok\n"),
    )
    assert (terminal.wait_for_exit(), cli.read_files()) == (0, {"a": make_hunks("x", "y", "y")})
    assert cli.agent.get(action.id).reason == "Ok"


@pytest.mark.parametrize(("second_key", "remaining"), [("n", ["old", "old/b"]), ("y", [])])
def test_review_pick_deletes_directory_only_if_all_files_accepted(cli, start_terminal, second_key, remaining):
    cli.write_files({"old/a": b"a\n", "old/b": b"b\n"})
    cli.agent.delete("old")
    terminal = start_terminal(cli, "review", "--once")
    answer_prompts(terminal, (PROMPT, "p"), (ACCEPT, "y"), (ACCEPT, second_key), (CONFIRM, "y"))
    if remaining:
        answer_prompts(terminal, ("back): ", "\n"))
    assert terminal.wait_for_exit() == 0
    assert sorted(str(path.relative_to(cli.root)) for path in cli.root.rglob("*")) == remaining


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "latin-1"])
def test_review_edit_opens_exact_proposed_bytes(cli, start_terminal, tmp_path, encoding):
    name = "$(odd) name"
    cli.write_files({name: "café\r\nold".encode(encoding)})
    cli.agent.edit(name, "old", "new")
    amend = "file.write_bytes(file.read_bytes().replace(b'w', b'W'))"
    terminal = start_terminal(cli, "review", "--once", **make_editor_env(tmp_path, amend))
    answer_prompts(terminal, (PROMPT, "e"))
    assert "+neW" in terminal.expect_output(CONFIRM)
    answer_prompts(terminal, ("", "y"), ("back): ", "\n"))
    assert (terminal.wait_for_exit(), cli.read_files()) == (0, {name: "café\r\nneW".encode(encoding)})
    mode, path = (tmp_path / "edited").read_text().split(" ", 1)
    assert (mode, Path(path).parent.exists()) == ("100600", False)
    assert terminal.get_modes() == terminal.initial_modes


def test_review_edit_one_file_accepts_other_files(cli, action, start_terminal, tmp_path):
    terminal = start_terminal(cli, "review", "--once", **make_editor_env(tmp_path, "file.write_text('mine')"))
    answer_prompts(
        terminal, (PROMPT, "e"), ("done): ", "2\n"), ("done): ", "\n"), (CONFIRM, "y"), ("back): ", "\n")
    )
    assert (terminal.wait_for_exit(), cli.read_files()) == (
        0,
        {"a": make_hunks("y", "y", "y"), "new/b": b"mine"},
    )


@pytest.mark.parametrize("stale", [False, True], ids=["editor-fails", "file-changed"])
def test_review_edit_failed_editor_or_changed_file_leaves_action_pending(
    cli, start_terminal, tmp_path, stale
):
    cli.write_files({"a": make_hunks("old", "far")})
    action = cli.agent.edit("a", "old", "new")
    terminal = start_terminal(
        cli, "review", "--once", **make_editor_env(tmp_path, "file.write_text('half'); sys.exit(1)")
    )
    terminal.expect_output(PROMPT)
    if stale:
        cli.write_files({"a": make_hunks("old", "saved")})
    terminal.send_keys("e")
    assert ("FILE_CHANGED" in terminal.expect_output(PROMPT)) == stale != (tmp_path / "edited").exists()
    assert get_state(cli.agent.get(action.id)) == "PENDING"
