"""The console against a team of several machines."""

from playwright.sync_api import expect

from interlock_host.admin.login_codes import create_login_link
from support.browser import TIMEOUT_MS, launch_chromium
from support.team import Team


def test_team_shows_cards_per_machine_and_names_unreachable_machine(tmp_path, postgres):
    with Team(tmp_path, postgres.create_database()) as team, launch_chromium() as browser:
        near = team.add("near", directories=[tmp_path / "shop"])
        team.add("far", "file-mutation", directories=[tmp_path / "blog"])
        team.start()
        page = browser.new_page()
        page.set_default_timeout(TIMEOUT_MS)
        page.goto(create_login_link(near.home, near.web, team.issue_token("ada", "reviewer")))
        page.locator(".connection.live").wait_for()
        page.keyboard.press("3")
        for machine in ("near", "far"):
            card = page.get_by_role("article", name=f"file on {machine}")
            expect(card.get_by_text("change", exact=True)).to_have_count(1)

        team.kill("far")
        page.keyboard.press("4")
        expect(page.get_by_role("alert")).to_contain_text("far")
