"""Runs the named processes of a team on one PostgreSQL server. By default each has its own home."""

import json
import os
import signal
import subprocess
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from interlock import Client
from interlock.v1.identity_pb2 import Identity
from interlock_common.auth.tokens import TokenAuthority, parse_role
from interlock_common.durable_io import write_private_file
from support.checks import wait_until
from support.subprocess_server import INTERLOCK

REPLICA = ("observation", "registry", "guarded-action")
MACHINE = ("file-mutation", "executors", "delivery")


@dataclass
class TeamProcess:
    """The configuration and state of one `interlock serve` process."""

    name: str
    home: Path
    arguments: list
    env: dict
    log: Path
    address: str = "127.0.0.1:0"
    web: str = ""
    popen: subprocess.Popen | None = None

    @property
    def address_file(self):
        return self.log.with_suffix(".json")


class Team:
    """A context manager: describe processes with `add`, then call `start`.

    `settings` become environment variables, as in `limits__paths=5`.
    """

    def __init__(self, directory, database, policy="review", *, command=(INTERLOCK,), **settings):
        self.directory, self.command = directory, command
        self.processes, self._clients = {}, []
        self._settings = {"database": database, "policy": policy} | settings
        self._tokens = TokenAuthority(directory / "keys")

    def __enter__(self):
        return self

    def __exit__(self, *_error):
        for client in self._clients:
            client.close()
        self.kill()

    def __getitem__(self, name):
        return self.processes[name]

    def add(self, name, *services, directories=(), home=None, **settings):
        """Defines the process `name`, which runs `services`, or all.

        `home` names its home and its machine.
        """
        home_path = self.directory / "homes" / (home or name)
        write_private_file(home_path / "signing.key", (self.directory / "keys" / "signing.key").read_bytes())
        for directory in directories:
            directory.mkdir(parents=True, exist_ok=True)
        settings = self._settings | {"home": home_path, "machine": home or name} | settings
        env = os.environ | {
            f"INTERLOCK_{key.upper()}": str(value) for key, value in settings.items() if value is not None
        }
        arguments = [*map(str, directories), *(["--only", ",".join(services)] if services else [])]
        self.processes[name] = TeamProcess(name, home_path, arguments, env, self.directory / f"{name}.log")
        return self.processes[name]

    def start(self, *names, wait=True, keep_address=True):
        """Starts the processes `names`, or all stopped ones.

        With `keep_address`, existing clients reconnect.
        """
        processes = [self[name] for name in names] or [
            process for process in self.processes.values() if not process.popen
        ]
        for process in processes:
            ports = ["--listen", process.address if keep_address else "127.0.0.1:0", "--web", "127.0.0.1:0"]
            with process.log.open("ab") as log, process.address_file.open("wb") as address_file:
                process.popen = subprocess.Popen(
                    [*self.command, "serve", *process.arguments, *ports, "--json"],
                    env=process.env,
                    stdin=subprocess.DEVNULL,
                    stdout=address_file,
                    stderr=log,
                )
        if wait:
            self.wait(*(process.name for process in processes))

    def wait(self, *names):
        """Waits until the processes `names` accept calls. A machine's executors may register later."""
        wait_until(lambda: sum(_is_ready(self[name]) for name in names) == len(names), 90)

    def kill(self, *names, signal_number=signal.SIGKILL):
        """Sends `signal_number` to the processes `names`, or to all, and returns their exit codes."""
        processes = [self[name] for name in names] or [
            process for process in self.processes.values() if process.popen
        ]
        for process in processes:
            process.popen.send_signal(signal_number)
        codes = [process.popen.wait(30) for process in processes]
        for process in processes:
            process.popen = None
        return codes

    def restart(self, *names, **options):
        self.kill(*names)
        self.start(*names, **options)

    def suspend_processes(self, *names):
        for name in names:
            self[name].popen.send_signal(signal.SIGSTOP)

    def resume_processes(self, *names):
        for name in names:
            self[name].popen.send_signal(signal.SIGCONT)

    def get_address(self, *names):
        """Returns the comma-separated addresses of the processes `names`, or of all."""
        return ",".join(self[name].address for name in names or self.processes)

    def issue_token(self, name, role, lifetime=timedelta(hours=1), **scope):
        return self._tokens.issue_token(Identity(name=name, role=parse_role(role), **scope), lifetime)

    def create_client(self, name, role, *process_names, **options):
        options = {"token": self.issue_token(name, role), "patience": 60} | options
        self._clients.append(Client(self.get_address(*process_names), **options))
        return self._clients[-1]

    def run_cli(self, name, *arguments, cwd=None):
        """Runs `interlock` as the operator of the home of the process `name`."""
        env = os.environ | {"INTERLOCK_HOME": str(self[name].home)}
        command = [INTERLOCK, *map(str, arguments)]
        return subprocess.run(
            command, cwd=cwd or self.directory, env=env, capture_output=True, text=True, timeout=60
        )


def _is_ready(process):
    if process.popen.poll() is not None:
        process.popen = None
        raise RuntimeError(f"{process.name} ended:\n{process.log.read_text()}")
    if not (text := process.address_file.read_text()).endswith("\n"):
        return False
    addresses = json.loads(text)
    process.address, process.web = addresses["address"], addresses["web"]
    return True
