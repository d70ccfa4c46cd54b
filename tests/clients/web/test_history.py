"""The History, Executors and Overview pages."""

import re

import pytest
from playwright.sync_api import expect

from support.browser import get_button
from support.checks import get_state, wait_until
from support.subprocess_server import SubprocessServer

pytestmark = pytest.mark.console


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory):
    """A server that scans commands, so that overlapping ones have uncertain paths."""
    with SubprocessServer(tmp_path_factory.mktemp("console"), capture__trace=False) as server:
        yield server


def open_undo(page, action):
    page.goto(f"/#/history?id={action.id}")
    get_button(page, "Undo…").click()
    return page.get_by_role("dialog", name=re.compile("^Undo"))


def test_timeline_updates_live_and_applies_filters(page, server):
    page.goto("/#/history?path=timeline")
    expect(page.get_by_text("No actions")).to_be_visible()
    one, two = server.create_client("one", "agent", session="s"), server.create_client("two", "agent")
    server.approve_action(one.write("timeline/a", "a"))
    server.reviewer.reject(two.write("timeline/b", "b").id)
    server.approve_action(one.write("timeline/c", "c"))
    expect(page.get_by_role("heading", level=2)).to_have_text(["one/s in project", "two in project"])
    rows = page.locator(".action-row")
    expect(rows).to_contain_text(["timeline/c", "timeline/a", "timeline/b"])

    page.get_by_label("State").select_option("rejected")
    expect(rows).to_have_text([re.compile("timeline/b")])
    get_button(page, "Clear").click()
    page.get_by_label("Agent").press_sequentially("one ")
    expect(rows).to_have_count(2)
    page.get_by_label("Path").fill("timeline/a")
    expect(rows).to_have_text([re.compile("timeline/a")])


def test_load_older_keeps_rows_after_new_action(page, server):
    agent = server.create_client("busy", "agent")
    for number in range(201):
        agent.write(f"older/{number:03}", "x")
    page.goto("/#/history?agent=busy")
    rows = page.get_by_role("list", name="Timeline").get_by_role("listitem")
    expect(rows.first).to_have_attribute("aria-setsize", "201")  # With the session's heading.
    get_button(page, "Load older").click()
    expect(rows.first).to_have_attribute("aria-setsize", "202")
    expect(get_button(page, "Load older")).to_have_count(0)
    agent.write("older/new", "x")
    expect(rows.first).to_have_attribute("aria-setsize", "203")
    page.locator("main .scroller").evaluate("list => list.scrollTo(0, list.scrollHeight)")
    expect(rows.last).to_contain_text("older/000")


def test_failed_command_shows_summary_once(page, server):
    action = server.approve_action(server.agent.run("exit 3"), "FAILED")
    page.goto(f"/#/history?id={action.id}")
    expect(page.get_by_role("definition").filter(has_text=action.run.summary)).to_have_count(1)


def test_running_command_shows_escaped_output_and_can_be_stopped(page, server):
    line = (
        r"printf '<b>one</b>\033[0m\303'; until test -e go; do sleep 0.05; done; printf '\251 two'; sleep 100"
    )
    action = server.agent.run(line)
    get_button(page, "Approve").click()
    expect(page.get_by_text("No pending actions")).to_be_visible()
    page.keyboard.press("2")
    row = get_button(page, re.compile("^executing"))
    row.click()
    output = page.get_by_role("log")
    expect(output).to_contain_text("<b>one</b>^[[0m")
    server.write_files({"go": b""})
    expect(output).to_have_text("<b>one</b>^[[0mé two")

    page.keyboard.press("Escape")
    expect(row).to_be_focused()
    page.keyboard.press("Enter")
    get_button(page, "Stop").click()
    assert get_state(server.agent.wait(action.id, timeout=30)) == "CANCELLED"


def test_long_output_shows_tail(page, server):
    action = server.approve_action(server.agent.run("seq 300000"))
    page.goto(f"/#/history?id={action.id}")
    expect(page.get_by_text("Earlier output is truncated")).to_be_visible()
    expect(page.get_by_role("log").locator("pre").last).to_contain_text("299999\n300000")


def test_captured_change_to_sensitive_file_is_masked(page, server):
    server.write_files({"script.sh": b"echo KEY=hunter2 > .env; echo plain > plain.txt\n"})
    action = server.approve_action(server.agent.run("sh script.sh"))
    page.goto(f"/#/history?id={action.id}")
    expect(page.get_by_role("group", name="plain.txt")).to_contain_text("+1")
    expect(get_button(page.get_by_role("group", name=".env"), "Reveal")).to_be_visible()
    assert "hunter2" not in page.content()


def test_undo_after_file_change_requires_new_preview(page, server):
    server.write_files({"undone.txt": b"a\nb\nc\nd\n"})
    action = server.approve_action(server.agent.edit("undone.txt", "a", "A"))
    dialog = open_undo(page, action)
    expect(dialog.locator(".diff-code-insert")).to_have_text("a")
    server.write_files({"undone.txt": b"A\nb\nc\nmine\n"})
    get_button(dialog, "Undo").click()
    expect(dialog.get_by_role("alert")).to_contain_text("nothing was undone")
    expect(dialog).to_contain_text("mine")
    assert server.read_files()["undone.txt"] == b"A\nb\nc\nmine\n"

    get_button(dialog, "Undo").click()
    expect(dialog).to_have_count(0)
    assert server.read_files()["undone.txt"] == b"a\nb\nc\nmine\n"
    get_button(page, "Undo…").click()
    expect(dialog).to_contain_text("already undone")
    expect(get_button(dialog, "Undo")).to_be_disabled()


def test_undo_session_can_exclude_conflicting_path(page, server):
    agent = server.create_client("sam", "agent")
    for name in ("s1", "s2", "s3"):
        server.approve_action(agent.write(name, "agent\n"))
    server.approve_action(server.create_client("sam", "agent", session="other").write("s4", "agent\n"))
    server.write_files({"s2": b"mine\n"})
    page.goto("/#/history?path=s1")
    get_button(page, "Undo session sam").click()
    expect(page.get_by_role("group", name="Conflicts")).to_have_text("s2")
    expect(get_button(page, "Undo")).to_be_disabled()
    get_button(page, "Exclude these paths").click()
    get_button(page, "Undo").click()
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert server.read_files().keys() & {"s1", "s2", "s3", "s4"} == {"s2", "s4"}


def test_undo_uncertain_path_requires_confirmation(page, server):
    slow = server.agent.run("touch began; until test -e doubtful; do sleep 0.05; done")
    server.reviewer.approve(slow.id, slow.digest, detach=True)
    wait_until((server.root / "began").exists)
    action = server.approve_action(server.create_client("bo", "agent").run("echo x > doubtful"))
    server.agent.wait(slow.id, timeout=30)
    dialog = open_undo(page, action)
    get_button(dialog, "Restore them anyway").click()
    get_button(dialog, "Undo").click()
    expect(dialog).to_have_count(0)
    assert "doubtful" not in server.read_files()


def test_executors_page_shows_requirements_and_runs_without_command_text(page, server):
    server.approve_action(server.agent.run("echo scoped-words"))
    page.keyboard.press("3")
    (entry,) = server.reviewer.entries("container")
    container = page.get_by_role("article", name="container")
    for text in ("unavailable", entry.guidance, *entry.unmet_requirements):
        expect(container).to_contain_text(text)

    terminal = page.get_by_role("article", name="terminal")
    get_button(terminal, "Probe").click()
    expect(page.get_by_text("Probed terminal: executor ready")).to_be_visible()
    get_button(terminal, "Runs").click()
    row = page.get_by_role("dialog").locator(".action-row").first
    expect(row).to_contain_text("executed")
    assert "scoped-words" not in page.content()
    row.click()
    expect(page.get_by_role("log")).to_have_text("scoped-words")
    page.keyboard.press("Escape")
    expect(row).to_be_focused()
    page.keyboard.press("Escape")
    expect(get_button(terminal, "Runs")).to_be_focused()


def test_overview_shows_counts_releases_intent_and_freezes(page, server):
    server.approve_action(server.agent.write("counted", "x"))
    total = len(list(server.reviewer.actions()))
    page.keyboard.press("4")
    expect(page.get_by_role("region", name="Activity")).to_contain_text(f"{total} action")
    expect(page.get_by_role("region", name="Time to decision")).to_contain_text("median of")
    expect(page.get_by_role("region", name="Backups")).to_contain_text("of 10 GiB")
    server.agent.claim(["claimed"], ttl=600)
    get_button(page, "Release claimed").click()
    wait_until(lambda: not server.reviewer.intents())

    get_button(page, "Freeze agents").click()
    expect(page.get_by_text("Frozen by rex")).to_be_visible()
    get_button(page, "Thaw").click()
    expect(get_button(page, "Freeze agents")).to_be_visible()
    assert not server.reviewer.status().freeze.frozen
