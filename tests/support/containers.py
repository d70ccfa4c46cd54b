"""Runs docker-compose.yml without a Docker engine.

Each service's own command, environment and health check run as processes that see only their volumes,
in a network with nothing but loopback. Images, ports' forwarding and restarts are not imitated.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from graphlib import TopologicalSorter
from pathlib import Path

from support.checks import require_available, skip_in_fast_run, wait_until
from support.isolation import can_isolate, start_isolated
from support.locations import REPOSITORY_ROOT
from support.postgres import find_postgres_bin

NOBODY = 65534  # PostgreSQL refuses root.
# The initialization that the postgres image runs before its command.
_POSTGRES_ENTRYPOINT = """
if [ ! -e "$PGDATA" ]; then
  initdb --no-sync $POSTGRES_INITDB_ARGS --username="$POSTGRES_USER" --pwfile="$POSTGRES_PASSWORD_FILE"
  echo "CREATE DATABASE $POSTGRES_USER" | postgres --single postgres
fi
exec "$@"
"""


def run_compose_config(*options, **variables):
    require_available(shutil.which("docker-compose"), "docker-compose")
    env = {"PATH": os.environ["PATH"]} | {name: str(value) for name, value in variables.items()}
    command = ["docker-compose", "--env-file", os.devnull, *options, "config", "--format", "json"]
    return subprocess.run(command, cwd=REPOSITORY_ROOT, env=env, capture_output=True, text=True, timeout=60)


def load_services(*options, **variables):
    result = run_compose_config(*options, **variables)
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout.replace("$$", "$"))["services"]


class Containers:
    """The compose file's services as processes.

    `directory` holds the volumes, and the names in `machines` resolve to loopback.
    """

    def __init__(self, directory, machines=()):
        skip_in_fast_run("it starts a team")
        require_available(can_isolate() and shutil.which("bwrap") and shutil.which("nsenter"), "bubblewrap")
        self.directory, self.log, self._machines = directory, directory / "log", machines
        self._path = os.pathsep.join(map(str, [Path(sys.executable).parent, find_postgres_bin(), os.defpath]))
        self.services, self._processes = {}, {}
        self._exit_stack = ExitStack()

    def __enter__(self):
        self._network = self._exit_stack.enter_context(start_isolated(["sleep", "infinity"]))
        self._exit_stack.callback(self.stop_all_services)
        return self

    def __exit__(self, *_error):
        self._exit_stack.close()

    def start_all_services(self, **variables):
        self.services = load_services(OWNER=f"{NOBODY}:{NOBODY}", **variables)
        dependencies = {name: service.get("depends_on", {}) for name, service in self.services.items()}
        satisfied = set()
        for name in TopologicalSorter(dependencies).static_order():
            for dependency in dependencies[name].keys() - satisfied:
                if dependencies[name][dependency]["condition"] == "service_healthy":
                    self._wait_until_healthy(dependency)
                else:
                    assert self._processes.pop(dependency).wait(60) == 0, self.log.read_text()
                satisfied.add(dependency)
            service = self.services[name]
            image = ["interlock"] if "build" in service else ["sh", "-c", _POSTGRES_ENTRYPOINT, "sh"]
            self._start_process(
                name,
                self._build_container_command(
                    name, *(service["entrypoint"] or image), *service["command"] or ()
                ),
            )
        for name in list(self._processes):
            self._wait_until_healthy(name)

    def stop_all_services(self):
        self.kill_services(*self._processes)

    def kill_services(self, *names):
        for process in map(self._processes.pop, names):
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def is_healthy(self, name):
        kind, *check = self.services[name]["healthcheck"]["test"]
        assert kind == "CMD"
        return (
            subprocess.run(self._build_container_command(name, *check), capture_output=True).returncode == 0
        )

    def run_on_host(self, line, home, **variables):
        """Returns the output of the shell `line`, run where the containers' host names don't resolve."""
        result = subprocess.run(
            self._build_host_command(line, home, variables), capture_output=True, text=True, timeout=60
        )
        assert result.returncode == 0, result.stderr + self.log.read_text()
        return result.stdout

    def start_on_host(self, line, home):
        self._start_process(line, self._build_host_command(line, home, {}))

    def _start_process(self, name, command):
        with self.log.open("ab") as log:
            self._processes[name] = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)

    def _wait_until_healthy(self, name):
        def check_health():
            assert self._processes[name].poll() is None, self.log.read_text()
            return self.is_healthy(name)

        wait_until(check_health, 90)

    def _build_host_command(self, line, home, variables):
        environment = {"HOME": self.directory, "INTERLOCK_HOME": home} | variables
        return self._build_namespace_command(
            "outside", (), ["--chdir", self.directory], environment, "bash", "-euc", line
        )

    def _build_container_command(self, name, *command):
        service = self.services[name]
        mounts = ["--chdir", "/", "--tmpfs", self.directory]
        if "image" in service:
            mounts += ["--tmpfs", "/var/lib", "--tmpfs", "/run", "--dir", "/run/postgresql"]
        for volume in service["volumes"]:
            source = self.directory / volume["source"]
            if volume["type"] == "volume":
                source.mkdir(exist_ok=True)
            mounts += ["--ro-bind" if volume.get("read_only") else "--bind", source, volume["target"]]
        return self._build_namespace_command(
            "inside", self.services, mounts, {"HOME": "/"} | service["environment"], *command
        )

    def _build_namespace_command(self, side, names, mounts, environment, *command):
        hosts = self.directory / f"hosts-{side}"
        if not hosts.exists():
            hosts.write_text(
                "".join(f"127.0.0.1 {name}\n" for name in ("localhost", *self._machines, *names))
            )
        user = [] if os.getuid() == 0 else ["--user", "--preserve-credentials"]
        words = ["nsenter", "--target", self._network.pid, "--net", *user]
        words += ["bwrap", "--dev-bind", "/", "/", "--ro-bind", hosts, "/etc/hosts", *mounts]
        words += ["--unshare-user", "--uid", NOBODY, "--gid", NOBODY, "--die-with-parent"]
        words += ["--unshare-pid", "--proc", "/proc", "--unshare-ipc", "--tmpfs", "/dev/shm", "env", "-i"]
        words += [f"{name}={value}" for name, value in {"PATH": self._path, **environment}.items()]
        return list(map(str, [*words, *command]))
