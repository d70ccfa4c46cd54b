"""The console with 1,000 pending actions, 100,000 in its history and a diff of 20,000 lines."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from playwright.sync_api import Page

from benchmarks import measurement, synthetic_history
from interlock.v1.action_pb2 import Action
from support.browser import launch_chromium, make_login_url
from support.checks import compute_sha256
from support.subprocess_server import SubprocessServer

PENDING_COUNT = 1000
HISTORY_SIZE = 100_000
DIFF_LINES = 20_000
ROUNDS = 5
_RECORD_LONG_TASKS = """
window.longTasks = [];
new PerformanceObserver((list) => longTasks.push(...list.getEntries())).observe({type: "longtask"});
"""
_LONGEST_TASK = "Math.round(Math.max(0, ...longTasks.splice(0).map((task) => task.duration)))"
_NEXT_FRAME = "new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)))"

StepTimer = Callable[[str], AbstractContextManager[None]]


class Stopwatch:
    """Collects each step's duration and longest main-thread task, in milliseconds."""

    def __init__(self, page: Page) -> None:
        self._page = page
        self.samples: defaultdict[str, list[tuple[float, int]]] = defaultdict(list)

    @contextmanager
    def time_step(self, step: str) -> Iterator[None]:
        """Times the context's body as `step`, up to the next frame."""
        start = time.monotonic()
        yield
        self._page.evaluate(_NEXT_FRAME)
        self.samples[step].append(((time.monotonic() - start) * 1000, self._page.evaluate(_LONGEST_TASK)))


def run_benchmark(directory: Path) -> None:
    """Records the table `console`."""
    with SubprocessServer(directory, "flow", limits__pending=2 * PENDING_COUNT) as server:
        synthetic_history.populate_history(server, HISTORY_SIZE)
        server.policy = "review"
        server.restart()
        for number in range(PENDING_COUNT - 1):
            server.agent.write(f"queue/{number}.py", f"number = {number}\n")
        large = _propose_large_diff(server)
        with launch_chromium() as browser:
            page = browser.new_page(base_url=server.web, viewport={"width": 1280, "height": 800})
            page.add_init_script(_RECORD_LONG_TASKS)
            page.goto(make_login_url(server))
            _wait_for_text(page, ".connection", "Live")
            stopwatch = Stopwatch(page)
            for round_index in range(ROUNDS):
                page.goto("about:blank")
                _time_inbox(page, stopwatch.time_step, server, round_index)
                _time_large_diff(page, stopwatch.time_step, large)
                _time_history(page, stopwatch.time_step)
    rows = []
    for step, samples in stopwatch.samples.items():
        times, tasks = zip(*samples, strict=True)
        rows.append(
            [step, measurement.format_median_and_range(times), str(statistics.median(tasks) or "under 50")]
        )
    measurement.record_table("console", ["Step", "ms: median (range)", "Longest task, median ms"], rows)


def _time_inbox(page: Page, time_step: StepTimer, server: SubprocessServer, round_index: int) -> None:
    with time_step("Load the inbox, up to the first diff"):
        page.goto("/")
        _wait_for_text(page, ".diff", "number = 0")
    with time_step("Go to the next action"):
        page.keyboard.press("j")
        _wait_for_text(page, ".diff", f"number = {round_index + 1}")
    page.locator(".primary:enabled").wait_for()
    with time_step("Approve, up to the next diff"):
        page.keyboard.press("a")
        _wait_for_text(page, ".diff", f"number = {round_index + 2}")
    _wait_for_text(page, "title", f"({PENDING_COUNT - 1})")
    with time_step("From a proposal to the tab's title"):
        server.agent.write(f"late/{round_index}.py", "pass\n")
        _wait_for_text(page, "title", f"({PENDING_COUNT})")
    with time_step("Select all"):
        page.keyboard.press("*")
        _wait_for_text(page, ".queue", f"{PENDING_COUNT:,} selected")


def _time_large_diff(page: Page, time_step: StepTimer, action: Action) -> None:
    with time_step("Open the large diff"):
        page.goto(f"/#/inbox?id={action.id}")
        _wait_for_text(page, ".review", "old_0 ")
    with time_step("Jump to its end"):
        page.locator(".review .scroller").evaluate("box => box.scrollTo(0, box.scrollHeight)")
        _wait_for_text(page, ".review", f"new_{DIFF_LINES // 2 - 1} ")


def _time_history(page: Page, time_step: StepTimer) -> None:
    with time_step("Open the history"):
        page.keyboard.press("2")
        _wait_for_text(page, ".history", "late/")
    with time_step("Filter it to its most changed path"):
        page.goto(f"/#/history?path={synthetic_history.get_file_path(0)}")
        _wait_for_text(page, ".history .virtual-list", synthetic_history.get_file_path(0))
    with time_step("Open the overview"):
        page.keyboard.press("4")
        _wait_for_text(page, ".cards", "median of")


def _wait_for_text(page: Page, selector: str, text: str) -> None:
    """Polls for `text` in `selector` on every frame. Playwright's own waits back off."""
    page.evaluate(
        """async ([selector, text]) => {
            const deadline = Date.now() + 60000;
            while (!document.querySelector(selector)?.textContent.includes(text)) {
                if (Date.now() > deadline) throw new Error(`${selector} never held ${text}`);
                await new Promise(requestAnimationFrame);
            }
        }""",
        [selector, text],
    )


def _propose_large_diff(server: SubprocessServer) -> Action:
    old, new = (
        "".join(f'{name}_{n} = compute("{name}", {n})  # step\n' for n in range(DIFF_LINES // 2)).encode()
        for name in ("old", "new")
    )
    server.write_files({"large.py": old})
    return server.agent.write("large.py", new, compute_sha256(old))
