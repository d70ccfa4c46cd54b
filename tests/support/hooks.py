"""Simulates an agent's side of its hook contract, with the real `interlock-hook`."""

import json
import os
import re
import subprocess
import sys
import threading
import uuid
from contextlib import contextmanager
from pathlib import Path

from interlock.v1.action_pb2 import ACTION_STATE_PENDING
from interlock_agents.hooks.events import AFTER, BEFORE, EVENTS

HOOK = str(Path(sys.executable).with_name("interlock-hook"))


def write_agent_tokens(server, *agents):
    (server.home / "agents").mkdir(exist_ok=True)
    for agent in agents or EVENTS:
        (server.home / f"agents/{agent}.token").write_text(f"{server.issue_token(agent, 'agent')}\n")


@contextmanager
def run_reviewer(server, objection=lambda detail: None):
    """Approves each pending action during the block, or rejects it with the comment from `objection`."""
    done = threading.Event()

    def review_pending():
        while not done.wait(0.02):
            for action in server.reviewer.actions(states=[ACTION_STATE_PENDING]):
                detail = server.reviewer.detail(action.id)
                if comment := objection(detail):
                    server.reviewer.reject(action.id, comment)
                else:
                    server.reviewer.approve(action.id, detail.action.digest)

    thread = threading.Thread(target=review_pending)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


class HookResponse:
    """The hook's answer. `verdict` is "allow", "silent", or the reason code of a denial."""

    def __init__(self, process):
        output, errors = process.communicate(timeout=60)
        assert (process.returncode, errors) == (0, b"")
        response = json.loads(output or "{}")
        response = response.get("hookSpecificOutput", response)
        self.verdict = response.get("permissionDecision") or response.get("decision") or "silent"
        self.message = response.get("permissionDecisionReason") or response.get("reason")
        if self.verdict == "deny":
            self.verdict = re.search(r"\((\w+)\)", self.message)[1]


class HookSession:
    """One agent session. It only sends events, and the test makes the changes."""

    def __init__(self, server, agent="claude", cwd=None):
        self.server, self.agent, self.cwd, self.id = server, agent, cwd or server.root, str(uuid.uuid4())
        self.last_call, self.launcher = {}, []
        self._event_names = {event.stage: event.name for event in reversed(EVENTS[agent])}

    def send_before_event(self, tool, fields=(), **arguments):
        return HookResponse(self.start_before_event(tool, arguments, fields))

    def start_before_event(self, tool, arguments, fields=(), wait=0):
        """Sends the event that precedes `tool`, and returns the hook's process without waiting for it."""
        self.last_call = {"tool_name": tool, "tool_input": arguments, **dict(fields)}
        if self.agent != "gemini":
            self.last_call.setdefault("tool_use_id", f"toolu_{uuid.uuid4().hex[:24]}")
        return self._start_hook(self._event_names[BEFORE], self.last_call, wait)

    def send_after_event(self, call=None, event=None, **fields):
        """Ends the call, by default the last one, and returns the newest action."""
        return self.send_event(event or self._event_names[AFTER], **(call or self.last_call), **fields)

    def send_event(self, event, **fields):
        assert HookResponse(self._start_hook(event, fields)).verdict == "silent"
        return next(iter(self.list_actions()), None)

    def list_actions(self):
        """Returns the session's actions, newest first."""
        return list(self.server.reviewer.actions(session=self.id))

    def start(self, stdin, *arguments):
        command = [*self.launcher, HOOK, self.agent, "--home", self.server.home, *arguments]
        read_end, write_end = os.pipe()
        pipes = {"stdin": read_end, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen(command, cwd=self.cwd, env={}, **pipes)
        os.close(read_end)
        with open(write_end, "wb") as pipe:
            pipe.write(stdin)
        return process

    def _start_hook(self, name, fields, wait=0):
        event = {"hook_event_name": name, "session_id": self.id, "cwd": str(self.cwd), **fields}
        return self.start(json.dumps(event).encode(), "--wait", str(wait))
