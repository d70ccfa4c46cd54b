"""A scripted agent works on a scratch repository, while a scripted reviewer decides, undoes and watches.

The agent uses the Python client, and the reviewer the `interlock` command. Nothing is left behind.
"""

import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from interlock import Client
from interlock.states import state_name
from interlock.v1.action_pb2 import Action

FETCH = '''\
RETRIES = 1
TIMEOUT = 10


def fetch(session, url):
    """Returns the body at the URL."""
    return session.get(url, timeout=TIMEOUT).text
'''
MANUAL_EDIT = "\n\ndef fetch_all(session, urls):\n    return [fetch(session, url) for url in urls]\n"


def run_scenario(agent: Client, monitor: Client) -> None:
    """Proposes, reviews, undoes and watches actions, checking each result."""
    print_heading("1. An agent proposes two changes. Nothing is written yet.")
    edit = agent.edit("fetch.py", "RETRIES = 1", "RETRIES = 5", title="Retry flaky downloads")
    removal = agent.delete("notes.md", title="Tidy up")
    run_cli("pending")
    check_condition(Path("fetch.py").read_text() == FETCH, "fetch.py is untouched")

    print_heading("2. You review them. (`interlock review` does this with single keys.)")
    run_cli("show", get_short_id(edit))
    run_cli("approve", get_short_id(edit), "--digest", edit.digest)
    run_cli("reject", get_short_id(removal), "-m", "I still need those notes")
    check_condition("RETRIES = 5" in Path("fetch.py").read_text(), "fetch.py has the edit")
    check_condition(
        Path("notes.md").exists(), f"notes.md stays, and the agent is told: {agent.get(removal.id).reason}"
    )

    print_heading("3. You add a function to fetch.py by hand, then undo the agent's edit.")
    with open("fetch.py", "a") as file:
        file.write(MANUAL_EDIT)
    run_cli("undo", get_short_id(edit))
    check_condition(
        Path("fetch.py").read_text() == FETCH + MANUAL_EDIT, "RETRIES is 1 again, and your function is kept"
    )

    print_heading("4. A monitor sees every step, in order, and no file content.")
    for event in monitor.watch(types=["action"]):
        action, state = event.action, state_name(event.action.state)
        print(
            f"{get_short_id(action)}  {action.requester:9} {action.kind:7} {action.paths[0].path:9} {state}"
        )
        if action.reverses and state == "EXECUTED":
            break

    print_heading("To guard a directory of your own: make run DIR=path")


def main() -> None:
    """Runs the scenario in a temporary repository with its own home."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # So that the clean-up runs.
    for variable in list(os.environ):
        if variable.startswith(("INTERLOCK_", "GIT_")):
            del os.environ[variable]
    with tempfile.TemporaryDirectory(prefix="interlock-demo-") as scratch:
        os.environ["INTERLOCK_HOME"] = f"{scratch}/home"
        subprocess.run(["git", "init", "--quiet", f"{scratch}/project"], check=True)
        os.chdir(f"{scratch}/project")
        Path("fetch.py").write_text(FETCH)
        Path("notes.md").write_text("The only copy of today's ideas.\n")
        with (
            start_server(),
            create_client("coder", "agent") as agent,
            create_client("dashboard", "monitor") as monitor,
        ):
            run_scenario(agent, monitor)


@contextmanager
def start_server() -> Iterator[None]:
    """Serves the working directory on free ports until the context exits."""
    arguments = build_cli_command("serve", ".", "--listen", "127.0.0.1:0", "--web", "127.0.0.1:0")
    environment = os.environ | {"INTERLOCK_LOG__LEVEL": "warning"}
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, env=environment) as process:
        try:
            if not (process.stdout and process.stdout.readline()):  # It prints a line when ready.
                sys.exit("The server did not start.")
            yield
        finally:
            process.terminate()
            process.wait()


def create_client(name: str, role: str) -> Client:
    """Returns a client with a new token for `name` and `role`."""
    return Client(
        token=subprocess.check_output(build_cli_command("token", "create", name, "--role", role), text=True)
    )


def build_cli_command(*arguments: str) -> list[str]:
    """Returns the argument list that runs `interlock` with this interpreter."""
    return [sys.executable, "-m", "interlock_cli", *arguments]


def run_cli(*arguments: str) -> None:
    """Prints and runs an `interlock` command."""
    print(f"$ interlock {shlex.join(arguments)}", flush=True)
    subprocess.run(build_cli_command(*arguments), stdin=subprocess.DEVNULL, check=True)
    print()


def print_heading(text: str) -> None:
    """Prints `text` underlined, after a pause on a terminal."""
    if sys.stdout.isatty():
        time.sleep(2)  # Time to read.
    print(f"\n{text}\n{'─' * len(text)}")


def check_condition(condition: bool, description: str) -> None:
    """Prints `description`, or exits if `condition` is false."""
    if not condition:
        sys.exit(f"Expected, but not so: {description}")
    print(f"✓ {description}")


def get_short_id(action: Action) -> str:
    """Returns the id prefix that the CLI shows."""
    return action.id[:8]


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
