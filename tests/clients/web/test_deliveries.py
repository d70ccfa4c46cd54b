"""The Deliveries page, with real deliveries that the fake agent runs."""

import re

import pytest
from playwright.sync_api import expect

from interlock.v1.delivery_pb2 import Goal
from support.browser import get_button
from support.checks import wait_until
from support.deliveries import ASK, CHECK, FIX, GOAL, IMPLEMENT, DeliveryServer, make_command_step
from support.fake_agent import make_crash_step, make_message_step

pytestmark = [pytest.mark.console, pytest.mark.delivery]

MARKUP = "<img src=x onerror=alert(1)>"
CHANGE = make_command_step("echo right > src/answer.txt")


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory):
    with DeliveryServer(tmp_path_factory.mktemp("deliveries")) as server:
        yield server


@pytest.fixture
def server(shared_server):
    return shared_server.reset_workspace()


def open_delivery(page, delivery):
    page.goto(f"/#/deliveries?id={delivery.id}")
    return page.get_by_role("region", name="Delivery", exact=True)


def get_region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def test_question_send_back_retries_and_finish_completes_delivery(page, server, assert_accessible):
    page.keyboard.press("5")
    assert_accessible(page.get_by_text("interlock delivery create"))
    server.fake_agent.set_script(
        [make_message_step(f"{MARKUP}\u202e")],
        [FIX, make_message_step("Fixed the Needle.")],
        [make_message_step("Polished.")],
    )
    steps = IMPLEMENT, CHECK, ASK | {"retry": "implement", "question": MARKUP}
    delivery = server.start_delivery(*steps, title=MARKUP, task=MARKUP)
    tab = page.get_by_role("link", name="Deliveries")
    expect(tab).to_have_text("Deliveries1")
    expect(page).to_have_title("(1) Interlock")
    for name in ("Deliveries", "Question", "Task"):
        expect(get_region(page, name)).to_contain_text(MARKUP)
    expect(get_region(page, "Steps")).to_contain_text("implementer · attempt 2")
    expect(get_region(page, "Goals").locator(".label")).to_have_text("met")
    assert_accessible(get_button(page, "Send back"))

    expect(get_button(page, "Send back")).to_be_disabled()
    page.keyboard.press("f")
    page.keyboard.type("Polish it 5 times.")
    get_button(page, "Send back").click()
    expect(get_region(page, "Steps")).to_contain_text("person · attempt 2")
    assert "Polish it 5 times." in server.fake_agent.prompt_texts[-1]
    answer = page.get_by_label("Answer")
    expect(answer).to_be_empty()
    answer.fill("Good now.")
    page.keyboard.press("Control+Enter")
    expect(tab).to_have_text("Deliveries")
    server.wait_for_state(delivery, "SUCCEEDED")
    expect(get_region(page, "Notes")).to_contain_text("Good now.")

    get_button(page, "Transcript").click()
    expect(get_region(page, "Transcript")).to_contain_text(f"{MARKUP}<U+202E>")
    expect(page.locator("main img")).to_have_count(0)
    page.keyboard.press("/")
    page.keyboard.type("polished")
    expect(get_region(page, "Transcript").locator("pre")).to_have_text(["Polished."])
    get_button(page, "Manifest").click()
    for digest in (delivery.package.sha256, delivery.manifest_sha256):
        expect(get_region(page, "Manifest")).to_contain_text(digest)
    expect(get_region(page, "Bindings")).to_contain_text("small on fake 1.0.0")


def test_add_goal_rejects_duplicate_and_evaluate_shows_results(page, server):
    open_delivery(page, server.start_delivery(ASK, goals=[GOAL]))
    get_button(page, "Add a goal…").click()
    page.keyboard.type("tests")
    page.get_by_label("Command that").fill("true")
    page.keyboard.press("Control+Enter")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("tests")
    page.get_by_label("Name").fill("truth")
    page.keyboard.press("Control+Enter")
    labels = get_region(page, "Goals").locator(".label")
    expect(labels).to_have_text(["not evaluated", "not evaluated"])
    get_button(page, "Evaluate").click()
    expect(labels).to_have_text(["not met", "met"])
    page.get_by_role("article", name="tests").get_by_role("link").click()
    expect(page.get_by_role("dialog")).to_contain_text("sh tests/check.sh")


def test_recover_stopped_delivery_resumes_and_shows_failed_tier(page, server):
    server.fake_agent.set_script([make_crash_step()])
    view = open_delivery(page, server.start_delivery(IMPLEMENT, CHECK | {"attempts": 1}))
    expect(view.get_by_role("alert")).to_contain_text("PROVIDER_UNAVAILABLE")
    expect(page).to_have_title("(1) Interlock")
    expect(get_button(page, "Evaluate")).to_be_disabled()
    server.fake_agent.set_capabilities(version="2.0.0")
    get_button(page, "Recover").click()
    expect(view).to_contain_text("2.0.0")
    server.fake_agent.set_capabilities(version="1.0.0")
    get_button(page, "Recover").click()
    expect(view.get_by_role("alert")).to_contain_text("STEP_FAILED")
    expect(get_region(page, "Steps")).to_contain_text("execution tier failed")


def test_abandon_keeps_changes_and_undo_reports_conflict(page, server):
    answer = server.root / "src/answer.txt"
    delivery = server.wait_for_state(server.start_delivery(CHANGE, ASK), "WAITING")
    page.keyboard.press("4")
    expect(get_region(page, "Activity")).to_contain_text(re.compile(r"\d deliver\w+ started, \d workflow"))
    expect(get_region(page, "Intents")).to_contain_text("until the delivery closes")
    expect(get_region(page, "Intents").get_by_role("button")).to_have_count(0)
    page.get_by_role("link", name="Show the delivery").click()

    dialog = page.get_by_role("dialog")
    get_button(page, "Abandon…").click()
    expect(dialog).to_contain_text("src/answer.txt")
    page.keyboard.press("Escape")
    server.wait_for_state(delivery, "WAITING")
    get_button(page, "Abandon…").click()
    page.keyboard.press("Control+Enter")
    get_button(page, "Undo…").click()
    server.wait_for_state(delivery, "ABANDONED")
    assert answer.read_text() == "right\n"

    answer.write_text("mine\n")
    get_button(dialog, "Undo").click()
    expect(dialog.get_by_role("alert")).to_contain_text("src/answer.txt")
    answer.write_text("right\n")
    get_button(dialog, "Undo").click()
    expect(page.get_by_role("link", name="Show the undo")).to_be_visible()
    assert answer.read_text() == "wrong\n"


def test_approve_and_abandon_with_undo_work_in_dark_mobile_layout(page, server, assert_accessible):
    page.emulate_media(color_scheme="dark")
    page.set_viewport_size({"width": 380, "height": 800})
    server.reviewer.freeze()
    delivery = server.start_delivery(CHANGE, ASK, title="long" * 30)
    page.keyboard.press("5")
    assert_accessible(page.get_by_text("1 in the inbox"))
    page.get_by_text("1 in the inbox").click()
    page.get_by_role("link", name="1 action in the inbox").click()
    get_button(page, "Approve").click()
    server.wait_for_state(delivery, "WAITING")
    server.reviewer.thaw()
    server.reviewer.set_goal(delivery.id, Goal(name="long", verify_command="long" * 30))
    open_delivery(page, delivery)
    assert_accessible(get_region(page, "Question"))
    for locator in (
        page.locator(".action-row"),
        get_region(page, "Transcript"),
        get_region(page, "Manifest"),
    ):
        page.keyboard.press("t")
        assert_accessible(locator)
    get_button(page, "Abandon…").click()
    page.keyboard.press("ArrowDown")
    assert_accessible(get_button(page, "Abandon and undo"))
    page.keyboard.press("Control+Enter")
    expect(page.get_by_role("link", name="Show the undo")).to_be_visible()
    assert (server.root / "src/answer.txt").read_text() == "wrong\n"


def test_long_transcript_is_paged_and_shows_new_entries(page, server):
    delivery = server.wait_for_state(server.start_delivery(ASK), "WAITING")
    for number in range(105):
        server.reviewer.add_note(delivery.id, f"Note {number}.")
    page.goto(f"/#/deliveries?id={delivery.id}&view=transcript")
    get_button(page, "Load later").click()
    server.reviewer.add_note(delivery.id, "Note 105.")
    notes = get_region(page, "Transcript").get_by_text(re.compile(r"^Note \d"))
    expect(notes).to_have_text([f"Note {number}." for number in range(106)])


def test_recover_interrupted_step_requires_resolution(page, server):
    delivery = server.start_delivery(make_command_step("echo ran >> log; test -e ready || sleep 600"))
    wait_until(lambda: server.read_files().get("log"))
    (action,) = server.reviewer.actions(requester=delivery.agent)
    server.reviewer.cancel(action.id)
    open_delivery(page, server.wait_for_state(delivery, "STOPPED"))
    server.write_files({"ready": b""})
    get_button(page, "Recover…").click()
    dialog = page.get_by_role("dialog")
    expect(dialog.get_by_role("button", name="Recover")).to_be_disabled()
    dialog.get_by_label("Undo its changes").check()
    dialog.get_by_role("button", name="Recover").click()
    expect(dialog).to_have_count(0)
    server.wait_for_state(delivery, "SUCCEEDED")
    assert server.read_files()["log"] == b"ran\n"
