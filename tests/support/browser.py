"""The console in a real Chromium."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from interlock_host.admin.login_codes import create_login_link
from support.checks import require_available

TIMEOUT_MS = 30_000
_NO_NETWORK_OPTIONS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def launch_chromium():
    """Yields a headless Chromium.

    Meanwhile the thread has a running event loop, so `asyncio.run` fails in it.
    """
    path = shutil.which("chromium")
    require_available(path, "Chromium")
    expect.set_options(timeout=TIMEOUT_MS)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=path, args=_NO_NETWORK_OPTIONS) as browser,
    ):
        yield browser


def make_login_url(server, name="rex"):
    return create_login_link(server.home, server.web, server.issue_token(name, "reviewer"))


def get_button(container, name):
    return container.get_by_role("button", name=name, exact=isinstance(name, str))


def press_when_ready(page, key):
    """Presses the shortcut `key` once its button is enabled."""
    expect(page.locator(f"button[aria-keyshortcuts='{key}']").first).to_be_enabled()
    page.keyboard.press(key)
