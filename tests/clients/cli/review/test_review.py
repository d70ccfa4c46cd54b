"""`review` and `approve` on a real terminal."""

import signal

import pytest

from support.checks import get_state

PROMPT = "[?] help: "


def get_states(server, *actions):
    return [get_state(server.reviewer.get(action.id)) for action in actions]


def test_review_shows_oldest_first_then_waits_for_new_actions(cli, start_terminal):
    actions = [cli.agent.write(name, f"{name}\n") for name in ("first", "second", "third")]
    terminal = start_terminal(cli, "review")
    assert "+first" in terminal.expect_output(PROMPT)
    terminal.send_keys("?")
    terminal.expect_output(PROMPT)
    terminal.send_keys("a")
    assert "+second" in terminal.expect_output(PROMPT)
    terminal.send_keys("r")
    terminal.expect_output("Comment")
    terminal.send_keys("Not yet\n")
    assert "+third" in terminal.expect_output(PROMPT)
    terminal.send_keys("s")
    terminal.expect_output("Waiting")
    actions.append(cli.agent.write("late", "late\n"))
    assert "+late" in terminal.expect_output(PROMPT)
    terminal.send_keys("q")

    assert terminal.wait_for_exit() == 0
    assert get_states(cli, *actions) == ["EXECUTED", "REJECTED", "PENDING", "PENDING"]
    assert cli.agent.get(actions[1].id).reason == "Not yet"
    assert terminal.get_modes() == terminal.initial_modes


def test_review_ignores_early_pasted_and_repeated_keys(cli, start_terminal):
    actions = [cli.agent.write(name, f"{name}\n") for name in ("first", "second")]
    terminal = start_terminal(cli, "review")
    terminal.send_keys("a")  # Before anything is shown.
    terminal.expect_output(PROMPT)
    for keys in ("a pasted line", "\x1b[A"):
        terminal.send_keys(keys)
        terminal.expect_output(PROMPT)
    assert get_states(cli, *actions) == ["PENDING", "PENDING"]

    # Stop the server, so that the second key arrives before the next preview.
    cli.processes["all"].send_signal(signal.SIGSTOP)
    try:
        terminal.send_keys("a")
        terminal.expect_output("\n")
        terminal.send_keys("a")
    finally:
        cli.processes["all"].send_signal(signal.SIGCONT)
    assert "+second" in terminal.expect_output(PROMPT)
    terminal.send_keys("q")
    assert terminal.wait_for_exit() == 0
    assert get_states(cli, *actions) == ["EXECUTED", "PENDING"]


@pytest.mark.parametrize("refreshed", [False, True], ids=["file-changed", "digest-mismatch"])
def test_review_stale_preview_is_shown_again(cli, start_terminal, refreshed):
    cli.write_files({"a": b"one\n"})
    action = cli.agent.edit("a", "one", "1")
    terminal = start_terminal(cli, "review", "--once")
    terminal.expect_output(PROMPT)
    cli.write_files({"a": b"one\nsaved meanwhile\n"})
    if refreshed:
        cli.reviewer.get(action.id)
    terminal.send_keys("a")
    assert " saved meanwhile" in terminal.expect_output(PROMPT)
    assert cli.read_files() == {"a": b"one\nsaved meanwhile\n"}
    terminal.send_keys("a")
    assert terminal.wait_for_exit() == 0
    assert cli.read_files() == {"a": b"1\nsaved meanwhile\n"}


def test_review_action_cancelled_during_prompt_is_not_executed(cli, start_terminal):
    action = cli.agent.write("a", "1")
    terminal = start_terminal(cli, "review", "--once")
    terminal.expect_output(PROMPT)
    cli.agent.cancel(action.id)
    terminal.send_keys("a")
    terminal.expect_output("cancelled")
    assert (terminal.wait_for_exit(), cli.read_files()) == (0, {})


def test_review_continues_after_failed_action(cli, start_terminal):
    first, second = cli.agent.write("a", "1"), cli.agent.write("b", "second\n")
    terminal = start_terminal(cli, "review", "--once")
    terminal.expect_output(PROMPT)
    cli.write_files({"a": b"mine"})
    terminal.send_keys("a")
    assert "+second" in terminal.expect_output(PROMPT)
    terminal.send_keys("a")
    assert (terminal.wait_for_exit(), get_states(cli, first, second)) == (0, ["FAILED", "EXECUTED"])
    assert cli.read_files()["a"] == b"mine"


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_review_signal_restores_terminal_mode(cli, start_terminal, signal_number):
    cli.agent.write("a", "1")
    terminal = start_terminal(cli, "review")
    terminal.expect_output(PROMPT)
    assert terminal.get_modes() != terminal.initial_modes
    terminal.process.send_signal(signal_number)
    assert terminal.wait_for_exit() == 128 + signal_number
    assert terminal.get_modes() == terminal.initial_modes
    assert "Traceback" not in terminal.text


def test_review_continues_after_server_restart(server, start_terminal):
    terminal = start_terminal(server, "review")
    terminal.expect_output("Waiting")
    server.kill()
    terminal.expect_output("can't be reached")
    server.start()
    server.agent.write("a", "back\n")
    assert "+back" in terminal.expect_output(PROMPT)


@pytest.mark.parametrize(("key", "code", "files"), [("y", 0, {"a": b"new\n"}), ("\n", 3, {})])
def test_approve_on_terminal_shows_preview_and_prompts(cli, start_terminal, key, code, files):
    terminal = start_terminal(cli, "approve", cli.agent.write("a", "new\n").id[:8])
    assert "+new" in terminal.expect_output("[y/N] ")
    terminal.send_keys(key)
    assert (terminal.wait_for_exit(), cli.read_files()) == (code, files)
