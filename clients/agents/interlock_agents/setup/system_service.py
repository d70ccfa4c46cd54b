"""The server as a service of the user's account: a systemd unit, or a launchd agent on macOS."""

import os
import plistlib
import re
import shlex
import subprocess
import sys
import time
from abc import ABC, abstractmethod
from pathlib import Path

from interlock.errors import Reason, RequestError
from interlock_agents.setup.programs import find_installed_program, require_printable
from interlock_common.durable_io import write_private_file

_OWNERSHIP_MARKER = "Written by `interlock service install`, which overwrites it."
_SYSTEM_PATH = ("/usr/local/bin", "/usr/bin", "/bin")
_COMMAND_TIMEOUT_SECONDS = 60


class Service(ABC):
    """The server's definition `file` in a service manager, and the commands that control it."""

    file: Path
    log_command: str  # The command that shows the server's log.

    def __init__(self, home: Path) -> None:
        self._home = home

    def install(self) -> None:
        """Writes the definition and restarts the server. Restores the previous file if that fails."""
        previous_definition, definition = self._read_own_definition(), self.build_definition()
        self._home.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_private_file(self.file, definition)
        try:
            self._start()
        except RequestError:
            if previous_definition is None:
                self.file.unlink()
            else:
                write_private_file(self.file, previous_definition)
            raise

    def uninstall(self) -> bool:
        """Stops the server, and returns whether the service was installed."""
        if self._read_own_definition() is None:
            return False
        self._stop()
        self.file.unlink(missing_ok=True)
        return True

    @abstractmethod
    def build_definition(self) -> bytes:
        """Returns the content of the definition file."""

    @abstractmethod
    def is_running(self) -> bool:
        """Returns whether the service manager reports the server as running."""

    @abstractmethod
    def _start(self) -> None: ...

    @abstractmethod
    def _stop(self) -> None: ...

    def _build_environment(self) -> dict[str, str]:
        """Approved commands get the server's PATH. A relative entry would find a workspace's programs."""
        directories = [*os.environ.get("PATH", "").split(os.pathsep), *_SYSTEM_PATH]
        usable = dict.fromkeys(
            directory for directory in directories if os.path.isabs(directory) and directory.isprintable()
        )
        return {"INTERLOCK_HOME": require_printable(self._home), "PATH": os.pathsep.join(usable)}

    def _read_own_definition(self) -> bytes | None:
        if not os.path.lexists(self.file):
            return None
        if self.file.is_symlink() or _OWNERSHIP_MARKER.encode() not in (content := self.file.read_bytes()):
            raise RequestError(
                Reason.ALREADY_EXISTS, f"Interlock did not write {self.file}. Move it away first."
            )
        return content


class Systemd(Service):
    """A systemd user unit."""

    _UNIT = "interlock.service"
    log_command = "journalctl --user -u interlock"

    def __init__(self, home: Path) -> None:
        super().__init__(home)
        directory = os.environ.get("XDG_CONFIG_HOME", "")
        self.file = Path(
            directory if os.path.isabs(directory) else Path.home() / ".config", "systemd/user", self._UNIT
        )

    def build_definition(self) -> bytes:
        program = find_installed_program("interlock")
        if re.search(r"""["'\\]""", program):
            message = f"systemd starts no program with a quote or backslash in its path, as {program} has."
            raise RequestError(Reason.INVALID_PATH, message)
        lines = [
            f"# {_OWNERSHIP_MARKER}",
            "[Unit]",
            "Description=Interlock, the guard between coding agents and your files",
            "",
            "[Service]",
            f"ExecStart=:{_quote_unit_word(program)} serve",  # With the colon, `$` is plain text.
            *(
                f"Environment={_quote_unit_word(f'{name}={value}')}"
                for name, value in self._build_environment().items()
            ),
            "Restart=on-failure",
            "RestartSec=3",
            "KillMode=mixed",  # Only the server gets SIGTERM, so that it can let commands finish.
            "OOMPolicy=continue",  # A command that runs out of memory must not take the server with it.
            "",
            "[Install]",
            "WantedBy=default.target",
        ]
        return "\n".join([*lines, ""]).encode()

    def is_running(self) -> bool:
        return _run_command("systemctl", "--user", "is-active", self._UNIT, check=False).returncode == 0

    def _start(self) -> None:
        _run_command("systemctl", "--user", "daemon-reload")
        _run_command("systemctl", "--user", "restart", self._UNIT)
        _run_command("systemctl", "--user", "enable", self._UNIT)

    def _stop(self) -> None:
        _run_command("systemctl", "--user", "disable", "--now", self._UNIT)


class Launchd(Service):
    """A launchd agent in the user's GUI domain."""

    _LABEL = "local.interlock"

    def __init__(self, home: Path) -> None:
        super().__init__(home)
        self._domain, self._log = f"gui/{os.getuid()}", home / "server.log"
        self._target = f"{self._domain}/{self._LABEL}"
        self.file = Path.home() / "Library/LaunchAgents" / f"{self._LABEL}.plist"
        self.log_command = shlex.join(["tail", str(self._log)])

    def build_definition(self) -> bytes:
        job = {
            "Label": self._LABEL,
            "ProgramArguments": [find_installed_program("interlock"), "serve"],
            "EnvironmentVariables": self._build_environment(),
            "RunAtLoad": True,
            "KeepAlive": {"SuccessfulExit": False},
            "ProcessType": "Interactive",  # Others are throttled, and every tool call waits for this one.
            "StandardOutPath": str(self._log),
            "StandardErrorPath": str(self._log),
        }
        return plistlib.dumps(job) + f"<!-- {_OWNERSHIP_MARKER} -->\n".encode()

    def is_running(self) -> bool:
        return "state = running" in self._query_status().stdout

    def _start(self) -> None:
        self._stop()
        _run_command("launchctl", "enable", self._target)
        _run_command("launchctl", "bootstrap", self._domain, str(self.file))

    def _stop(self) -> None:
        if self._query_status().returncode:
            return
        _run_command("launchctl", "bootout", self._target, check=False)
        deadline = time.monotonic() + _COMMAND_TIMEOUT_SECONDS
        while not self._query_status().returncode:  # bootout returns while the server still drains.
            if time.monotonic() > deadline:
                raise RequestError(
                    Reason.TIMED_OUT, f"`launchctl bootout {self._target}` did not stop the server."
                )
            time.sleep(0.2)

    def _query_status(self) -> subprocess.CompletedProcess[str]:
        return _run_command("launchctl", "print", self._target, check=False)


def find_service(home: Path) -> Service:
    """Returns the service for `home` under this platform's service manager."""
    return Launchd(home) if sys.platform == "darwin" else Systemd(home)


def _quote_unit_word(word: str) -> str:
    """Quotes `word` for a unit file, where `%` starts a specifier even between quotes."""
    return '"' + re.sub(r'["\\]', r"\\\g<0>", word).replace("%", "%%") + '"'


def _run_command(*command: str, check: bool = True) -> subprocess.CompletedProcess[str]:
    hint = "Without a service manager for your account, start `interlock serve` some other way."
    try:
        result = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_COMMAND_TIMEOUT_SECONDS,
        )
    except FileNotFoundError:
        raise RequestError(Reason.NOT_FOUND, f"{command[0]} is not on the PATH.", hint=hint) from None
    except subprocess.TimeoutExpired:
        raise RequestError(Reason.TIMED_OUT, f"`{shlex.join(command)}` did not finish.") from None
    if check and result.returncode:
        raise RequestError(
            Reason.EXIT_CODE, f"`{shlex.join(command)}` failed: {result.stderr.strip()}", hint=hint
        )
    return result
