"""Kills processes and injects outages, one at a time, in a team under load."""

import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from random import Random

from fault_injection.blocked_runs import BlockedCommand, BlockedDelivery
from fault_injection.campaign_team import TIMEOUT_SECONDS, CampaignTeam, get_replica_names
from fault_injection.history import History
from fault_injection.monitors import Monitors
from fault_injection.workload import AGENTS, Workload
from interlock.states import is_final
from support.checks import wait_until
from support.collector import Collector, get_attributes
from support.postgres import PostgresServer, run_query
from support.team import MACHINE, REPLICA

TARGETS = (*REPLICA, *MACHINE, "whole", "postgres")
_MIN_CALL_BYTES = 150  # More than pings, and less than a token.
_ACTIVE_TRANSACTIONS_SQL = "SELECT pid FROM pg_stat_activity WHERE backend_xid IS NOT NULL"
# For each process: the workspace whose agents need it, and whether killing it interrupts their commands.
_DEPENDENT_WORKSPACES = {
    "whole": ("shop", True),
    "file-mutation": ("mill", False),
    "executors": ("mill", True),
}


class Campaign:
    """A context manager that runs the team and its workload.

    With `window`, agents run continuously, and throughput is measured for that many seconds before and during
    each outage. Without it, agents run at full rate only until each kill.
    """

    def __init__(self, directory, seed, window=0):
        self._directory, self._seed, self._window, self._random = directory, seed, window, Random(seed)
        self.history = History()
        self.killed_targets = []
        self.rates = defaultdict(list)  # By outage: actions a second before and during it.

    def __enter__(self):
        with ExitStack() as exit_stack:
            self._postgres = exit_stack.enter_context(PostgresServer(max_connections=300))
            self.collector = exit_stack.enter_context(Collector())
            self._database = self._postgres.create_database()
            settings = self.collector.settings | {"telemetry__interval": "1"}
            self.team = team = exit_stack.enter_context(
                CampaignTeam(self._directory, self._database, **settings)
            )
            team.start()
            self._reviewer = team.connect_client("rex", "reviewer")
            self._monitors = Monitors(team.connect_client)
            roots = {name: team.roots[name] for name in ("shop", "mill")}
            self._workload = Workload(self._seed, roots, team.connect_client, self.history)
            exit_stack.callback(self._workload.stop)
            self._workload.start()
            if self._window:
                exit_stack.enter_context(self._workload.run_at_full_rate())
            self._wait_for_progress()
            self._exit_stack = exit_stack.pop_all()
        return self

    def __exit__(self, *_error):
        self._exit_stack.close()

    def run_round(self):
        outages = (
            self._kill_observation,
            self._suspend_observation,
            self._stop_collector,
            self._suspend_collector,
        )
        steps = [(self._kill_and_recover, target) for target in TARGETS] + [
            (self._measure_outage, outage) for outage in outages
        ]
        for step, argument in self._random.sample(steps, len(steps)):
            step(argument)

    def finish(self):
        """Stops the workload, waits for monitors and the collector to catch up, and completes the history."""
        self._workload.stop()
        wait_until(self._workload.has_ended, TIMEOUT_SECONDS)
        self.history.record = record = list(self._reviewer.actions())
        self.history.files = self.team.read_files()
        self._wait_for_monitors(record)
        self.history.streams = self._monitors.get_streams_to_last_action()
        ended = {action.id for action in record if is_final(action)}
        self._wait_until(lambda: ended <= self._list_exported_ids())
        self.history.export = self.collector.raw
        self.history.logs = b"".join(process.log.read_bytes() for process in self.team.processes.values())

    def _kill_and_recover(self, target):
        blocked_runs = [
            BlockedCommand(
                self.team, self.history, workspace, self.team.connect_client(AGENTS[index], "agent", index)
            )
            for index, workspace in enumerate(self._random.sample(["shop", "mill"], 2))
        ]
        if target == "delivery":
            blocked_runs.append(BlockedDelivery(self.team, self.history, "yard"))
        self._wait_until(lambda: all(blocked_run.has_started() for blocked_run in blocked_runs))
        assert not any(blocked_run.get_final_state() for blocked_run in blocked_runs)
        with self._workload.run_at_full_rate():
            target_count = len(self._workload.executed) + len(AGENTS)  # Lets the agents drift out of step.
            self._wait_until(lambda: len(self._workload.executed) >= target_count)
            killed_name = self._kill_while_busy(target)
        self.killed_targets.append(target)

        affected_workspace, interrupts = _DEPENDENT_WORKSPACES.get(target, (None, False))
        if target == "postgres":
            self._postgres.start()
        elif target not in REPLICA:  # A replica's work must finish without that replica.
            self._wait_for_progress(except_workspace=affected_workspace)
            self.team.start(killed_name)
        for blocked_run in blocked_runs:
            blocked_run.release()
            expected = (
                "INTERRUPTED" if interrupts and blocked_run.workspace == affected_workspace else "EXECUTED"
            )
            final_state = self._wait_until(blocked_run.get_final_state)
            assert final_state == ("SUCCEEDED" if blocked_run.workspace == "yard" else expected), (
                target,
                final_state,
            )
        self._wait_for_progress()
        if target in REPLICA:
            self.team.start(killed_name)

    def _kill_while_busy(self, target):
        """Kills `target` while it has work, and returns the name of the process.

        Of two replicas, the busy one is killed.
        """
        if target == "postgres":
            self._wait_until(lambda: run_query(self._database, _ACTIVE_TRANSACTIONS_SQL))
            self._postgres.stop("immediate")
            return target
        if target == "delivery":  # Nothing calls this service. Its work is the blocked delivery.
            self.team.kill(target)
            return target
        names = get_replica_names(target) if target in REPLICA else (target,)
        return self._wait_until(lambda: self._kill_called_process(names))

    def _kill_called_process(self, names):
        """Suspends `names` and kills one that has an unread call.

        Returns its name, or a false value if none has.
        """
        self.team.suspend_processes(*names)
        time.sleep(0.3)
        called = [name for name in names if self.team.count_unread_bytes(name) > _MIN_CALL_BYTES]
        if killed_name := called and called[len(self.killed_targets) % len(called)]:
            self.team.kill(killed_name)
        self.team.resume_processes(*(name for name in names if name != killed_name))
        return killed_name

    def _measure_outage(self, outage):
        baseline = self._measure_rate()
        with outage():
            during = self._measure_rate()
            self._wait_for_progress()
        self.rates[outage.__name__.strip("_").replace("_", " ")].append((baseline, during))

    @contextmanager
    def _kill_observation(self):
        self.team.kill(*get_replica_names("observation"))
        yield
        missed = self._list_undelivered_actions()
        self.team.start()
        self._wait_for_monitors(missed)

    @contextmanager
    def _suspend_observation(self):
        self.team.suspend_processes(*get_replica_names("observation"))
        yield
        missed = self._list_undelivered_actions()
        self.team.resume_processes(*get_replica_names("observation"))
        self._wait_for_monitors(missed)

    @contextmanager
    def _stop_collector(self):
        self.collector.stop()
        yield
        self.collector.start()

    @contextmanager
    def _suspend_collector(self):
        before = self.collector.rejected_count
        with self.collector.suspend_responses():
            self._wait_for_progress()
            self._wait_until(lambda: self.collector.rejected_count > before)
            yield

    def _list_undelivered_actions(self):
        latest = list(self._reviewer.actions(limit=len(AGENTS)))
        assert not self._monitors.has_received(latest)
        return latest

    def _wait_for_monitors(self, actions):
        self._wait_until(lambda: self._monitors.has_received(actions))

    def _list_exported_ids(self):
        time.sleep(0.5)  # Polling faster would take the CPU time that the collector needs.
        spans = (span for span in self.collector.spans if span.name.startswith("execute_tool"))
        return {get_attributes(span).get("interlock.action.id") for span in spans}

    def _wait_for_progress(self, except_workspace=None):
        """Waits until each agent has begun another action and had it executed."""
        self._workload.request_progress(
            agent for agent in AGENTS if self._workload.workspace_by_agent[agent] != except_workspace
        )
        self._wait_until(lambda: not self._workload.awaited_agents)

    def _measure_rate(self):
        before = len(self._workload.executed)
        time.sleep(self._window)
        return self._window and (len(self._workload.executed) - before) / self._window

    def _wait_until(self, condition):
        def check_condition():
            self._workload.has_ended()
            return condition()

        return wait_until(check_condition, TIMEOUT_SECONDS)
