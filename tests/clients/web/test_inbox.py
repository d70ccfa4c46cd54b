"""The Inbox page: review, partial approval, grants and diff rendering."""

import random
import re

import pytest
from playwright.sync_api import expect

from interlock import proposals
from interlock.v1.action_pb2 import ACTION_STATE_PENDING
from interlock_cli.render.terminal import decode_bytes, escape_text
from support.browser import get_button, press_when_ready
from support.checks import compute_sha256, get_state, wait_until

pytestmark = pytest.mark.console

LINES = b"".join(b"line %d\n" % number for number in range(1, 31))


def wait_for_final(server, action):
    return server.agent.wait(action.id, timeout=30)


def test_keyboard_shortcuts_navigate_approve_and_reject(page, server):
    expect(page.get_by_text("No pending actions")).to_be_visible()
    first, second, third = (server.agent.write(f"{name}.py", f"{name} = True\n") for name in ("a", "b", "c"))
    expect(page).to_have_title("(3) Interlock")
    expect(page.get_by_role("listitem").first).to_contain_text(
        re.compile("write a.py.*ada.*undoable.*default")
    )
    expect(page.locator(".diff-code-insert .syntax-boolean")).to_have_text("True")

    page.keyboard.press("j")
    expect(page.get_by_role("group", name="b.py")).to_be_visible()
    press_when_ready(page, "a")
    assert get_state(wait_for_final(server, second)) == "EXECUTED"
    expect(page.get_by_role("group", name="c.py")).to_be_visible()
    press_when_ready(page, "r")
    page.get_by_label("Comment for the agent").press_sequentially("a bad name")
    page.keyboard.press("Control+Enter")
    assert (get_state(rejected := wait_for_final(server, third)), rejected.reason) == (
        "REJECTED",
        "a bad name",
    )
    expect(page).to_have_title("(1) Interlock")
    assert get_state(server.agent.get(first.id)) == "PENDING"
    assert {"a.py", "b.py", "c.py"} & server.read_files().keys() == {"b.py"}


def test_approve_key_repeat_approves_one_action(page, server):
    first, second = (server.agent.write(f"held{number}", "x") for number in (1, 2))
    expect(get_button(page, "Approve")).to_be_enabled()
    page.keyboard.down("a")
    assert get_state(wait_for_final(server, first)) == "EXECUTED"
    expect(page.get_by_role("group", name="held2")).to_be_visible()
    expect(get_button(page, "Approve")).to_be_enabled()
    page.keyboard.down("a")  # An auto-repeat event.
    page.keyboard.up("a")
    press_when_ready(page, "r")
    page.keyboard.press("Control+Enter")
    assert get_state(wait_for_final(server, second)) == "REJECTED"


def test_review_action_decided_elsewhere_stays_displayed(page, server):
    first, _ = (server.agent.write(f"elsewhere{number}", "x") for number in (1, 2))
    expect(get_button(page, "Approve")).to_be_enabled()
    server.reviewer.reject(first.id)
    expect(page.get_by_text("no longer pending: it is rejected")).to_be_visible()
    expect(get_button(page, "Approve")).to_have_count(0)


def test_approve_delegated_action_offers_no_amendment(page, server):
    proposal = proposals.write("hooked.txt", "x")
    proposal.delegated = True
    action = server.agent.propose(proposal)
    expect(page.get_by_role("group", name="hooked.txt")).to_be_visible()
    expect(get_button(page, "Amend hooked.txt")).to_have_count(0)
    get_button(page, "Approve").click()
    expect(page.get_by_text("No pending actions")).to_be_visible()
    assert get_state(server.agent.get(action.id)) == "APPROVED"


def test_approve_selected_files_and_hunks_writes_only_those(page, server):
    server.write_files({"picked.txt": LINES})
    patch = (
        "*** Begin Patch\n*** Update File: picked.txt\n@@\n-line 2\n+two\n@@\n-line 29\n+nine\n"
        "*** Add File: skipped.txt\n+no\n*** End Patch\n"
    )
    action = server.agent.patch(patch)
    expect(page.get_by_role("row", name="nine")).to_contain_text("29")
    page.keyboard.press("s")
    expect(page.get_by_role("row", name="nine")).to_contain_text("line 29")
    page.keyboard.press("p")
    page.keyboard.press("Tab")
    page.keyboard.press("Tab")
    expect(page.get_by_label("Hunk 1 of picked.txt")).to_be_focused()
    page.keyboard.press("Space")
    page.get_by_label("Include skipped.txt").uncheck()
    page.get_by_label("Comment for the agent").fill("Only the end.")
    get_button(page, "Approve as shown").click()
    assert get_state(wait_for_final(server, action)) == "EXECUTED"
    assert server.read_files()["picked.txt"] == LINES.replace(b"line 29", b"nine")
    assert "skipped.txt" not in server.read_files()
    assert server.agent.get(action.id).reason == "Only the end."


def test_exclude_file_also_excludes_parent_directory(page, server):
    server.write_files({"tree/keep": b"1\n", "tree/drop": b"2\n"})
    action = server.agent.delete("tree")
    page.get_by_label("Include tree/keep").uncheck()
    expect(page.get_by_label("Include tree", exact=True)).not_to_be_checked()
    get_button(page, "Approve as shown").click()
    assert get_state(wait_for_final(server, action)) == "EXECUTED"
    assert [name for name in server.read_files() if name.startswith("tree")] == ["tree/keep"]


def test_amend_preserves_bom_and_line_endings(page, server):
    original = b"\xef\xbb\xbf" + LINES.replace(b"\n", b"\r\n")
    server.write_files({"amended.txt": original})
    action = server.agent.edit("amended.txt", "line 30", "proposed")
    expect(get_button(page, "Amend amended.txt")).to_be_visible()
    page.keyboard.press("e")
    editor = page.get_by_label("Content")
    editor.fill(editor.input_value().replace("proposed", "mine\nand more"))
    page.keyboard.press("Escape")  # Playwright dismisses the prompt to discard the edits.
    page.keyboard.press("Control+Enter")
    expect(page.locator(".amendment .diff-code-insert")).to_have_text(["mine^M", "and more^M"])
    press_when_ready(page, "a")
    assert get_state(wait_for_final(server, action)) == "EXECUTED"
    assert server.read_files()["amended.txt"] == original.replace(b"line 30", b"mine\r\nand more")


def test_amend_non_utf8_or_mixed_line_endings_shows_error(page, server):
    for content, expected_error in ((b"caf\xe9\n", "not UTF-8"), (b"a\r\nb\n", "mixes line endings")):
        action = server.agent.write("fragile.txt", content)
        page.goto(f"/#/inbox?id={action.id}")
        expect(page.get_by_title(action.digest)).to_be_visible()
        get_button(page, "Amend fragile.txt").click()
        expect(page.get_by_role("alert")).to_contain_text(expected_error)
        expect(get_button(page, "Preview amendment")).to_be_disabled()
        page.keyboard.press("Escape")


def test_grant_and_approve_after_file_change_writes_and_grants_nothing(page, server):
    server.write_files({"granted.txt": b"one\n"})
    action = server.agent.edit("granted.txt", "one", "1")
    press_when_ready(page, "g")
    expect(page.get_by_role("dialog")).to_be_visible()
    server.write_files({"granted.txt": b"one\ntwo\n"})
    with page.expect_response(re.compile("/Approve")) as response:
        page.keyboard.press("Control+Enter")
    assert not response.value.ok
    assert (get_state(server.reviewer.get(action.id)), server.reviewer.grants()) == ("PENDING", [])
    assert (server.root / "granted.txt").read_bytes() == b"one\ntwo\n"


def test_grant_allows_similar_action_and_can_be_revoked(page, server):
    action = server.agent.run("touch granted")
    press_when_ready(page, "g")
    expect(page.get_by_role("dialog")).to_contain_text("touch")
    expect(page.get_by_role("checkbox", name="Include")).to_have_count(0)
    page.get_by_label("For 20 uses").check()
    page.keyboard.press("Control+Enter")
    assert get_state(wait_for_final(server, action)) == "EXECUTED"
    assert get_state(server.agent.run("touch granted")) == "EXECUTED"

    page.keyboard.press("4")
    expect(page.get_by_role("region", name="Grants")).to_contain_text("19 uses left")
    get_button(page, re.compile("^Revoke")).click()
    wait_until(lambda: not server.reviewer.grants())


def test_sensitive_diff_is_absent_from_dom_until_revealed(page, server):
    with page.expect_response(re.compile("CreateGrant")):
        server.agent.patch(
            "*** Begin Patch\n*** Add File: .env\n+K=hunter2\n*** Add File: z\n+open\n*** End Patch\n"
        )
    expect(page.get_by_role("group", name="z")).to_contain_text("open")
    expect(get_button(page, "Approve")).to_be_enabled()
    expect(get_button(page, "Allow similar actions…")).to_have_count(0)
    assert "hunter2" not in page.content()
    get_button(page, "Collapse .env").click()
    expect(page.locator("footer .hidden-content-warning")).to_contain_text("1 masked diff")
    get_button(page, "Expand .env").click()
    page.keyboard.press("v")
    expect(page.get_by_role("group", name=".env")).to_contain_text("K=hunter2")
    expect(page.locator(".hidden-content-warning")).to_have_count(0)


def test_footer_counts_truncated_and_masked_content(page, server):
    server.write_files(
        {f"many/{number:03}": b"plain\n" for number in range(100)} | {"many/z/.env": b"K=hunter2\n"}
    )
    server.agent.delete("many")
    warning = page.locator(".review footer .hidden-content-warning")
    expect(warning).to_contain_text("3 paths")
    expect(page.get_by_role("group", name="many/000")).to_contain_text("plain")
    get_button(page, re.compile("^Show more")).click()
    expect(warning).to_contain_text("2 masked diffs")  # The action's record lists neither path.
    expect(warning).not_to_contain_text("path")
    assert "hunter2" not in page.content()

    old = "".join(f"{number}\n" for number in range(1020))
    server.write_files({"hunks.txt": old.encode()})
    server.agent.write("hunks.txt", old.replace("5\n", "five\n"), compute_sha256(old.encode()))
    expect(page).to_have_title("(2) Interlock")
    page.keyboard.press("*")
    press_when_ready(page, "b")
    drawer = page.get_by_role("dialog")
    expect(drawer.locator("footer .hidden-content-warning")).to_contain_text("3 paths and 2 hunks")
    expect(get_button(drawer, "Approve 2 actions")).to_be_enabled()


def test_read_only_command_has_no_undo_warning(page, server):
    server.agent.run("pwd")
    for container in (page.get_by_role("listitem"), page.get_by_role("region", name="Review")):
        expect(container.locator(".label").last).to_have_text("read-only")
        expect(container).not_to_contain_text("undone")


def test_approve_changed_preview_is_disabled_until_displayed(page, server):
    server.write_files({"moving.txt": b"one\ntwo\n"})
    action = server.agent.edit("moving.txt", "two", "2")
    expect(get_button(page, "Approve")).to_be_enabled()
    server.write_files({"moving.txt": b"saved meanwhile\ntwo\n"})
    page.keyboard.press("a")
    expect(page.get_by_role("alert")).to_contain_text("This preview has changed")
    expect(get_button(page, "Approve")).to_be_disabled()
    page.wait_for_timeout(600)  # Longer than a new preview takes to become approvable.
    expect(get_button(page, "Approve")).to_be_disabled()
    assert server.read_files()["moving.txt"] == b"saved meanwhile\ntwo\n"

    page.keyboard.press("n")
    expect(page.get_by_role("group", name="moving.txt")).to_contain_text("saved meanwhile")
    press_when_ready(page, "a")
    assert get_state(wait_for_final(server, action)) == "EXECUTED"
    assert server.read_files()["moving.txt"] == b"saved meanwhile\n2\n"


def test_batch_approve_skips_action_with_changed_preview(page, server):
    server.write_files({"both.txt": b"one\ntwo\n"})
    server.agent.edit("both.txt", "one", "1")
    second = server.agent.edit("both.txt", "two", "2")  # Approving the first changes this preview.
    server.agent.write("third.txt", "3\n")
    expect(page).to_have_title("(3) Interlock")
    page.keyboard.press("*")
    press_when_ready(page, "b")
    drawer = page.get_by_role("dialog")
    get_button(drawer, "Approve 3 actions").click()
    expect(drawer.get_by_role("alert")).to_contain_text("This preview has changed")
    expect(get_button(drawer, "Approve 0 actions")).to_be_disabled()
    assert (server.read_files()["both.txt"], server.read_files()["third.txt"]) == (b"1\ntwo\n", b"3\n")

    get_button(drawer, "Show the new preview").click()
    get_button(drawer, "Approve 1 action").click()
    assert get_state(wait_for_final(server, second)) == "EXECUTED"
    expect(drawer).to_have_count(0)


def test_batch_reject_affects_only_selected_actions(page, server):
    actions = [server.agent.write(f"several{number}", "x") for number in range(3)]
    page.get_by_label("Select write several2").check()
    page.keyboard.press("x")
    press_when_ready(page, "R")
    get_button(page, "Reject").click()
    expect(page.get_by_role("group", name="several1")).to_be_visible()
    assert [action.id for action in server.reviewer.actions(states=[ACTION_STATE_PENDING])] == [actions[1].id]


def test_diff_escapes_markup_and_invisible_characters(page, server):
    name = "<img src=x onerror=alert(1)>\u202e.html"
    content = "<script>a&lt;\u2066</script>\x1b[2J\n\u200b😀".encode() + b"\xff\xed\xa0\x80\n"
    server.agent.write(name, content)
    expect(page.get_by_role("heading", level=3)).to_have_text("<img src=x onerror=alert(1)><U+202E>.html")
    lines = ["<script>a&lt;<U+2066></script>^[[2J", "<U+200B>😀<FF><ED><A0><80>"]
    expect(page.locator(".diff-code-insert")).to_have_text(lines)
    expect(page.locator("main img, main script")).to_have_count(0)

    action = server.agent.write("long.js", "x" * 2000 + "\u202e\n")  # Too long to be highlighted.
    page.goto(f"/#/inbox?id={action.id}")
    expect(page.locator(".diff-code-insert")).to_have_text("x" * 2000 + "<U+202E>")


def test_highlighting_random_lines_matches_cli_text(page, server):
    rng = random.Random(1)
    fragments = [
        *" \t\r\x0c\x7f\"'`<>{}\\#$=é\u2028\u202e\xa0\ufeff",
        "/*",
        "&lt;",
        "<a ",
        "def f(",
        "word",
        "\udcff",
    ]
    for extension in ("py", "tsx", "html", "sh", "constructor"):
        sides = [
            [f"{side}{n}{''.join(rng.choices(fragments, k=6))}" for n in range(60)] for side in ("old", "new")
        ]
        old, new = ("".join(f"{line}\n" for line in side).encode(errors="surrogateescape") for side in sides)
        server.write_files({f"odd.{extension}": old})
        action = server.agent.write(f"odd.{extension}", new, compute_sha256(old))
        page.goto(f"/#/inbox?id={action.id}")
        expect(page.get_by_title(action.digest)).to_be_visible()
        page.keyboard.press("End")
        expect(page.locator(".diff-code")).to_have_count(120)
        cli_lines = [escape_text(line, tabs=True) for line in decode_bytes(old + new).split("\n")[:-1]]
        assert page.locator(".diff-code").all_text_contents() == cli_lines


def test_long_diff_renders_only_near_viewport(page, server):
    server.write_files({"long.txt": b"old\n"})
    server.agent.write("long.txt", "".join(f"row {n}\n" for n in range(1, 5001)), compute_sha256(b"old\n"))
    expect(page.locator(".diff-code-insert").first).to_have_text("row 1")
    page.keyboard.press("End")
    expect(page.locator(".diff-line").last).to_have_text("5000row 5000")
    assert page.locator(".diff-line").count() < 1000
