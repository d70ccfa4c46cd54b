"""Runs `interlock serve` on a temporary workspace."""

import json
import os
import signal
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import grpc
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from interlock import Client
from interlock.home import read_address
from interlock.states import state_name
from interlock.v1.identity_pb2 import Identity
from interlock_common.auth.tokens import TokenAuthority, parse_role
from interlock_common.config.types import is_postgres
from interlock_host.ports import get_address_path
from interlock_host.service_table import SERVICES
from interlock_registry.executors.default_entries import BUILT_IN
from support.checks import skip_in_fast_run, wait_until
from support.postgres import get_default_database
from support.project_files import ProjectFiles

INTERLOCK = str(Path(sys.executable).with_name("interlock"))


class SubprocessServer(ProjectFiles):
    """A server with a workspace and clients. With `split`, each service has its own process.

    `settings` become environment variables, as in `limits__paths=5`. A split server uses SQLite unless
    `database` is given. For several homes, use `Team`.
    """

    def __init__(self, directory, policy="review", *, split=False, command=(INTERLOCK,), **settings):
        self.root, self.home, self.log = directory / "project", directory / "home", directory / "server.log"
        self.root.mkdir(parents=True, exist_ok=True)
        self.policy, self.split, self.command = policy, split, command
        self.env = {**os.environ, "INTERLOCK_HOME": str(self.home)}
        if not split and "database" not in settings and (database := get_default_database(self.home)):
            settings["database"] = database
        self.env |= {f"INTERLOCK_{name.upper()}": str(value) for name, value in settings.items()}
        self.processes, self._clients = {}, []
        self.address, self.web = "127.0.0.1:0", "http://127.0.0.1:0"

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        self.agent = self.create_client("ada", "agent")
        self.reviewer = self.create_client("rex", "reviewer")
        self.monitor = self.create_client("mo", "monitor")
        return self

    def __exit__(self, *_error):
        for client in self._clients:
            client.close()
        self.kill()

    def start(self, *services):
        """Starts `services`, or all. A restart keeps the address, so existing clients reconnect."""
        skip_in_fast_run("it starts a server process")
        names = (services or SERVICES) if self.split else ("all",)
        for name in names:
            get_address_path(self.home, name).unlink(missing_ok=True)
            arguments = ["--only", name] if self.split else []
            if name in ("all", "file-mutation"):
                arguments.append(str(self.root))
            if name in ("all", "guarded-action"):
                (self.home / "server.json").unlink(missing_ok=True)
                arguments += ["--listen", self.address, "--web", self.web.removeprefix("http://")]
                arguments += ["--policy", str(self.policy)] if self.policy else []
            with self.log.open("ab") as log:
                self.processes[name] = subprocess.Popen(
                    [*self.command, "serve", *arguments],
                    env=self.env,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                )
        wait_until(self._is_ready)

    def kill(self, *services, signal_number=signal.SIGKILL):
        """Sends `signal_number` to `services`, or to all, and returns their exit codes."""
        names = services if services and self.split else list(self.processes)
        processes = [self.processes.pop(name) for name in names]
        for process in processes:
            process.send_signal(signal_number)
        return [process.wait(30) for process in processes]

    def restart(self, *services):
        self.kill(*services)
        self.start(*services)

    def issue_token(self, name, role, lifetime=timedelta(hours=1), **scope):
        return TokenAuthority(self.home).issue_token(
            Identity(name=name, role=parse_role(role), **scope), lifetime
        )

    def create_client(self, name, role, **options):
        options = {"workspace": self.root, "token": self.issue_token(name, role)} | options
        self._clients.append(Client(self.address, **options))
        return self._clients[-1]

    def run_cli(self, *arguments, token=None, stdin=b"", cwd=None):
        """Runs `interlock` in the workspace, with `token` or else as the operator."""
        env = self.env | ({"INTERLOCK_TOKEN": token} if token else {})
        command = [INTERLOCK, *map(str, arguments)]
        return subprocess.run(
            command, cwd=cwd or self.root, env=env, input=stdin, capture_output=True, timeout=60
        )

    def approve_action(self, action, expect="EXECUTED"):
        assert state_name(action.state) == "PENDING", action
        action = self.reviewer.approve(action.id, action.digest)
        assert state_name(action.state) == expect, action
        return action

    def undo_action(self, action, **options):
        undone = self.reviewer.undo(action.id, **options)
        assert state_name(undone.state) == "EXECUTED", undone
        return undone

    def run_git(self, *arguments, cwd=None):
        return subprocess.check_output(["git", *map(str, arguments)], cwd=cwd or self.root, env=self.env)

    def _is_ready(self):
        for process in self.processes.values():
            if process.poll() is not None:
                raise RuntimeError(f"The server ended:\n{self.log.read_text()}")
        if not (self.home / "server.json").exists():
            return False
        addresses = json.loads((self.home / "server.json").read_text())
        self.address, self.web = addresses["address"], addresses["web"]
        if not self.split or len(self.processes) < len(SERVICES):
            return True
        in_team = is_postgres(self.env.get("INTERLOCK_DATABASE"))  # A team writes no address files.
        if not (in_team or all(map(self._is_serving, SERVICES))):
            return False
        with Client(self.address, self.issue_token("readiness", "monitor"), patience=30) as client:
            next(client.watch(), None)
            return bool(client.workspaces()) and all(map(client.entries, BUILT_IN))

    def _is_serving(self, service):
        """Checks the health too, because a service writes its address file before it has started."""
        path = get_address_path(self.home, service)
        return path.exists() and get_health(read_address(path)) == "SERVING"


def get_health(address, service=""):
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        response = HealthStub(channel).Check(HealthCheckRequest(service=service), timeout=30)
    return HealthCheckResponse.ServingStatus.Name(response.status)
