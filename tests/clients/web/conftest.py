"""Browser and server fixtures for the console's tests."""

import fcntl
import shutil
import subprocess

import pytest
from playwright.sync_api import expect

from interlock.v1.action_pb2 import ACTION_STATE_PENDING
from support.browser import TIMEOUT_MS, launch_chromium, make_login_url
from support.checks import require_available
from support.locations import REPOSITORY_ROOT
from support.subprocess_server import SubprocessServer

FIND_SERIOUS_VIOLATIONS_JS = """async () => (await axe.run({resultTypes: ["violations"]})).violations
    .filter(({impact}) => ["serious", "critical"].includes(impact))
    .map(({id, nodes}) => [id, ...nodes.map((node) => node.html + node.failureSummary)])"""


@pytest.fixture(scope="module")
def browser_context(shared_server):
    """A browser context that the tests of one module share."""
    with launch_chromium() as browser, browser.new_context(base_url=shared_server.web) as context:
        context.set_default_timeout(TIMEOUT_MS)
        yield context


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory):
    """A server that the tests of one module share."""
    with SubprocessServer(tmp_path_factory.mktemp("console")) as server:
        yield server


@pytest.fixture
def server(shared_server):
    """The module's server, with an empty queue and no grants."""
    yield shared_server
    for action in list(shared_server.reviewer.actions(states=[ACTION_STATE_PENDING])):
        shared_server.reviewer.reject(action.id)
    for grant in shared_server.reviewer.grants():
        shared_server.reviewer.revoke_grant(grant.id)


@pytest.fixture
def tab(browser_context, server):
    """A signed-out tab. An uncaught error, a CSP violation or an external request fails the test."""
    problems = []
    listeners = {
        "weberror": lambda error: problems.append(error.error.message),
        "console": lambda message: "Content Security" in message.text and problems.append(message.text),
        "request": lambda request: (
            request.url.startswith((server.web, server.home.as_uri())) or problems.append(request.url)
        ),
    }
    for event, listener in listeners.items():
        browser_context.on(event, listener)
    # Reuse the first tab, because a new one takes about a second.
    tab = browser_context.pages[0] if browser_context.pages else browser_context.new_page()
    tab.set_viewport_size({"width": 1280, "height": 900})
    yield tab

    first_tab, *others = browser_context.pages
    for other in others:
        other.close()
    first_tab.goto("/licenses.txt")
    first_tab.evaluate("localStorage.clear()")
    for event, listener in listeners.items():
        browser_context.remove_listener(event, listener)
    assert problems == []


@pytest.fixture
def page(tab, server):
    """A signed-in tab whose watch is connected."""
    tab.goto(make_login_url(server))
    tab.locator(".connection.live").wait_for()
    return tab


@pytest.fixture(scope="module")
def axe_source():
    """The source of axe-core, the accessibility checker."""
    require_available(shutil.which("npm"), "Node with npm")
    with (REPOSITORY_ROOT / "clients/web/package.json").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Parallel workers share one install.
        subprocess.run(
            ["make", "--silent", "clients/web/node_modules/.package-lock.json"],
            cwd=REPOSITORY_ROOT,
            check=True,
        )
    return (REPOSITORY_ROOT / "clients/web/node_modules/axe-core/axe.min.js").read_text()


@pytest.fixture
def assert_accessible(page, axe_source):
    """A function that waits for `locator`, then asserts that the page is accessible and has no overflow."""
    page.evaluate(axe_source)

    def assert_page(locator):
        expect(locator.first).to_be_visible()
        assert page.evaluate(FIND_SERIOUS_VIOLATIONS_JS) == []
        overflowing = "all => all.filter(box => box.scrollWidth > box.clientWidth).length"
        assert page.locator("html, .scroller").evaluate_all(overflowing) == 0

    return assert_page
