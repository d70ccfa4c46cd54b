"""Agents that edit, run and undo, and two reviewers that race to decide each pending action."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from random import Random

from fault_injection.history import END, Decision, Request
from interlock import InterlockError, proposals
from support.checks import get_state

AGENTS = [f"agent{number}" for number in range(16)]
REVIEWERS = ["rex", "ria"]
POLICY = """
extends = "record"

[[rule]]
name = "asked"
decision = "ask"
paths = ["asked*"]
effects = ["create", "modify", "delete"]

[[rule]]
name = "asked-commands"
decision = "ask"
commands = ["printf"]
"""

# Canary values, which must not appear in events, logs or telemetry.
CONTENT, SECRET, FILE_NAME = "plum-otter", "ghp_" + "Pl4nted" * 5 + "0", "heron"
SHARED = f"shared.{FILE_NAME}"


def get_file_name(agent, purpose):
    return f"{purpose}-{agent}.{FILE_NAME}"


def make_counting_command(tag, counter_file, program="echo"):
    """Returns a shell line that appends `tag` to `counter_file` and prints it."""
    words = f"'{tag} {CONTENT} {SECRET}" + ("\\n'" if program == "printf" else "'")
    return f"{program} {words} | tee -a {counter_file}"


class Workload:
    """Runs the agents.

    `connect(name, role, index)` returns a client, and the parity of `index` picks its first replica.
    """

    def __init__(self, seed, roots, connect, history):
        self._seed, self._roots, self._connect, self._history = seed, roots, connect, history
        self._reviewers = {name: connect(name, "reviewer", index) for index, name in enumerate(REVIEWERS)}
        self._threads = ThreadPoolExecutor(len(AGENTS))
        self._condition = threading.Condition()
        self._stopping, self._full_rate_count = False, 0
        self._futures = []
        self.workspace_by_agent = {agent: list(roots)[n // 2 % len(roots)] for n, agent in enumerate(AGENTS)}
        self.executed = []
        self.awaited_agents = (
            set()
        )  # Agents that work until an action that they start from now on is executed.

    def start(self):
        for agent, workspace in self.workspace_by_agent.items():
            for path in (SHARED, *(get_file_name(agent, purpose) for purpose in ("own", "pair", "asked"))):
                (self._roots[workspace] / path).write_text(END)
        self._futures = [
            self._threads.submit(self._run_agent, *indexed_agent) for indexed_agent in enumerate(AGENTS)
        ]

    def request_progress(self, agents):
        self.awaited_agents.update(agents)
        self._notify_agents()

    @contextmanager
    def run_at_full_rate(self):
        """Makes every agent work continuously during the block."""
        self._full_rate_count += 1
        self._notify_agents()
        yield
        self._full_rate_count -= 1

    def stop(self):
        self._stopping = True
        self._notify_agents()
        self._threads.shutdown(wait=False)

    def has_ended(self):
        """Returns whether all agents have stopped. Re-raises an agent's or reviewer's exception."""
        ended = [work.result() for work in self._futures if work.done()]
        return len(ended) == len(self._futures)

    def _notify_agents(self):
        with self._condition:
            self._condition.notify_all()

    def _run_agent(self, index, agent):
        random = Random(f"{self._seed} {agent}")
        workspace = self.workspace_by_agent[agent]
        client, other_client = (
            self._connect(agent, "agent", client_index) for client_index in (index, index + 1)
        )
        undoable = []
        for number in itertools.count():
            with self._condition:
                self._condition.wait_for(
                    lambda: self._stopping or self._full_rate_count or agent in self.awaited_agents
                )
            if self._stopping:
                return
            is_awaited = agent in self.awaited_agents
            request, proposal = _choose_request(random, agent, f"{agent}-{number}", workspace, undoable)
            proposal.workspace = workspace
            self._history.requests.append(request)
            options = {"request_id": request.tag, "title": request.tag}
            request.responses.append(action := client.propose(proposal, **options))
            if random.random() < 0.1:  # Simulates a retry after a lost response.
                request.responses.append(other_client.propose(proposal, **options))
            if get_state(action) == "PENDING":
                self._race_reviewers(action, random)
                request.responses.append(action := client.wait(action.id))
            if get_state(action) == "EXECUTED":
                self.executed.append(action.id)
                if is_awaited:
                    self.awaited_agents.remove(agent)
                if request.paths == (get_file_name(agent, "own"),):
                    undoable.append(action)
                elif request.undoes:
                    undoable.pop()

    def _race_reviewers(self, action, random):
        decisions = zip(
            random.sample(REVIEWERS, 2), random.sample([True, random.random() < 0.5], 2), strict=True
        )
        with ThreadPoolExecutor() as threads:
            list(threads.map(lambda decision: self._decide_action(action, *decision), decisions))

    def _decide_action(self, action, reviewer, approves):
        client = self._reviewers[reviewer]
        try:
            client.approve(action.id, action.digest) if approves else client.reject(action.id, "No.")
        except InterlockError as error:
            if error.reason != "ALREADY_DECIDED":
                raise
        else:
            self._history.decisions.append(Decision(action.id, reviewer, approves))


def _choose_request(random, agent, tag, workspace, undoable):
    weights = {"own": 5, "pair": 3, "asked": 3, "undo": 2, "echo": 1, "printf": 1}
    [choice] = random.choices(list(weights), weights.values())
    if choice == "undo" and undoable:
        last = undoable[-1]
        return Request(tag, "undo", workspace, (), undoes=last.title), proposals.undo([last.id])
    if choice in ("echo", "printf"):
        counter_file = get_file_name(agent, "tally")
        return Request(tag, "command", workspace, (counter_file,)), proposals.run(
            make_counting_command(tag, counter_file, choice)
        )
    own = get_file_name(agent, "own" if choice == "undo" else choice)
    paths = (own, SHARED) if choice == "pair" else (own,)
    edits = (proposals.edit(path, END, f"{tag} {CONTENT} {SECRET}\n{END}") for path in paths)
    return Request(tag, "edit", workspace, paths), proposals.together(*edits)
