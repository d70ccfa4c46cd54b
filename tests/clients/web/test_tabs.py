"""Login, server restarts, multiple tabs, notifications and accessibility."""

import re

import pytest
from playwright.sync_api import expect

from interlock_host.admin.login_codes import create_redirect_page
from support.browser import get_button, make_login_url, press_when_ready
from support.checks import get_state

pytestmark = pytest.mark.console


def test_login_forwarder_keeps_code_in_private_file(tab, server):
    url = create_redirect_page(server.home, server.run_cli("open").stdout.decode().strip())
    assert "code=" not in url
    assert [page.stat().st_mode & 0o077 for page in server.home.rglob("*.html")] == [0]
    tab.goto(url)
    expect(tab.get_by_text("Live", exact=True)).to_be_visible()


def test_login_link_works_once_and_sets_no_cookie(browser_context, tab, server):
    tab.goto("/")
    expect(tab.get_by_text("interlock open")).to_be_visible()
    login_link = server.run_cli("open").stdout.decode().strip()
    tab.goto(login_link)
    expect(tab.get_by_text("Live", exact=True)).to_be_visible()
    assert "code" not in tab.url
    assert browser_context.cookies() == []

    other = browser_context.new_page()
    other.goto("/")
    get_button(other, "Sign out").click()
    expect(tab.get_by_text("interlock open")).to_be_visible()
    tab.goto(login_link)
    expect(tab.get_by_role("alert")).to_contain_text("already used")


def test_revoked_token_signs_out(tab, server):
    tab.goto(make_login_url(server, "leaver"))
    expect(tab.get_by_text("Live", exact=True)).to_be_visible()
    server.reviewer.revoke_tokens("leaver")
    tab.keyboard.press("2")
    expect(tab.get_by_role("alert")).to_contain_text("revoked")


def test_page_reconnects_after_server_restart(page, server):
    action = server.agent.write("before", "x")
    expect(get_button(page, "Approve")).to_be_enabled()
    server.kill()
    try:
        expect(page.get_by_role("alert")).to_contain_text("may be out of date")
        expect(get_button(page, "Approve")).to_be_disabled()
    finally:
        server.start()
    server.agent.write("after", "x")
    expect(page).to_have_title("(2) Interlock")
    expect(page.get_by_role("alert")).to_have_count(0)
    press_when_ready(page, "a")
    assert get_state(server.agent.wait(action.id, timeout=30)) == "EXECUTED"


def test_seven_tabs_share_one_watch(browser_context, page, server):
    watches = []
    browser_context.on("request", lambda request: request.url.endswith("/Watch") and watches.append(request))
    run = server.agent.run("echo running; sleep 100")
    server.reviewer.approve(run.id, run.digest, detach=True)
    first = server.agent.write("seven", "x")
    others = [browser_context.new_page() for _ in range(6)]
    for tab in others:
        tab.goto(f"/#/history?id={run.id}")
        expect(tab.get_by_role("log")).to_have_text("running")
        expect(tab).to_have_title("(1) Interlock")
    page.goto(f"/#/inbox?id={first.id}")  # The page may have selected `run` while that was pending.
    get_button(page, "Approve").click()
    assert get_state(server.agent.wait(first.id, timeout=30)) == "EXECUTED"
    assert watches == []

    page.close()
    server.agent.write("eight", "x")
    server.agent.write("nine", "x")
    for tab in others:
        expect(tab).to_have_title("(2) Interlock")
    assert len(watches) == 1
    server.reviewer.cancel(run.id)


def test_unfocused_tab_notifies_when_enabled(page, server):
    page.evaluate("""() => {
        document.hasFocus = () => false;
        window.Notification = class {
            static requestPermission = async () => "granted";
            constructor(title, {body}) { document.body.dataset.notification = `${title}: ${body}`; }
        };
    }""")
    get_button(page, "Notifications").click()
    expect(get_button(page, "Notifications")).to_have_attribute("aria-pressed", "true")
    server.agent.write("noticed", "x")
    expect(page.locator("body")).to_have_attribute("data-notification", re.compile("^ada .* write noticed$"))


def test_unknown_action_id_shows_error(page):
    page.goto("/#/inbox?id=ffffffff")
    expect(page.get_by_role("alert")).to_contain_text("No action has this id")


@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 380)])
def test_every_page_is_accessible_without_overflow(page, server, assert_accessible, scheme, width):
    page.emulate_media(color_scheme=scheme)
    page.set_viewport_size({"width": width, "height": 800})

    name = f"{scheme}/{'long' * 20}.py"
    executed = server.approve_action(
        server.agent.run(f"echo done; mkdir {scheme}; echo 'def f(): return 1  # one' > {name}")
    )
    server.agent.edit(name, "return 1  # one", 'print("two", 2, "\u202e")  # two')
    server.agent.write(".env", "K=1\n")
    expect(page).to_have_title("(2) Interlock")
    page.keyboard.press("*")
    assert_accessible(page.get_by_text("2 selected"))
    page.keyboard.press("b")
    assert_accessible(page.get_by_role("dialog").locator(".diff"))
    page.keyboard.press("Escape")
    page.get_by_role("listitem").first.get_by_role("link").click()
    assert_accessible(page.locator(".diff"))
    press_when_ready(page, "g")
    assert_accessible(page.get_by_role("radio"))
    page.goto("/#/history")
    assert_accessible(page.locator(".action-row"))
    page.goto(f"/#/history?id={executed.id}")
    assert_accessible(page.locator(".diff"))
    page.goto("/#/executors")
    assert_accessible(page.get_by_role("article"))
    page.goto("/#/overview")
    assert_accessible(page.locator(".bars"))
    get_button(page, "Sign out").click()
    assert_accessible(page.get_by_text("interlock open"))
