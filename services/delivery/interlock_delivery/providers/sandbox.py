"""An agent's sandbox: its home directory, its environment and its mounts."""

import os
import shutil
import site
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from interlock.home import expand_user
from interlock_common.config.providers import ProviderSettings
from interlock_common.process.bubblewrap import READ_ONLY_SYSTEM, Bubblewrap
from interlock_common.process.jsonrpc import JsonRpcError
from interlock_common.process.mounts import build_mask_arguments, iter_bound_sockets, list_git_directories
from interlock_common.process.runner import Program, filter_search_path
from interlock_delivery.providers.driver import ToolServer

_ALWAYS_PASSED_VARIABLES = (
    *("LANG", "LC_*", "TZ", "USER", "LOGNAME"),
    *("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS"),
)
_HOME_SUBDIRECTORIES = {
    "HOME": "",
    "XDG_CONFIG_HOME": ".config",
    "XDG_DATA_HOME": ".local/share",
    "XDG_STATE_HOME": ".local/state",
    "XDG_CACHE_HOME": ".cache",
    "TMPDIR": "tmp",
}


def select_environment(patterns: Sequence[str]) -> dict[str, str]:
    """Returns the server's environment variables that match `patterns`, except INTERLOCK_*."""
    return {
        name: value
        for name, value in os.environ.items()
        if any(fnmatchcase(name, pattern) for pattern in patterns)
        and not name.upper().startswith("INTERLOCK_")
    }


def add_python_paths(tools: ToolServer) -> ToolServer:
    """Returns `tools` with the server's import paths, since the agent's HOME would hide a --user install."""
    path_variables = {"PYTHONUSERBASE": site.getuserbase()} | select_environment(["PYTHONPATH"])
    return ToolServer(tools.command, {**path_variables, **tools.environment})


@dataclass(frozen=True)
class AgentSandbox:
    """The directories and the command line for one agent process."""

    settings: ProviderSettings
    state_directory: Path
    worktree: Path | None  # None for a probe outside any worktree.
    hidden_paths: Sequence[Path]
    bubblewrap: Bubblewrap

    @property
    def home(self) -> Path:
        """The agent's HOME, which persists between turns."""
        return self.state_directory / "home"

    @property
    def working_directory(self) -> Path:
        """The agent's working directory, which is outside the worktree."""
        return self.state_directory / "work"

    def prepare(self) -> None:
        """Creates the directories, and links `settings.shares` into the agent's home. Blocks."""
        self.state_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        for directory in (self.working_directory, self.home / _HOME_SUBDIRECTORIES["TMPDIR"]):
            directory.mkdir(parents=True, exist_ok=True)
        for name, shared in zip(self.settings.shares, self._resolve_shares(), strict=True):
            if not shared.exists():
                raise JsonRpcError(f"{shared.name}, which `shares` names, doesn't exist")
            if name.startswith("~/"):  # A symlink copies no credential, and keeps a refreshed one.
                link = self.home / name.removeprefix("~/")
                link.parent.mkdir(parents=True, exist_ok=True)
                if link.resolve() != shared:
                    link.unlink(missing_ok=True)
                    link.symlink_to(shared)

    def build_program(self, configuration: Mapping[str, str]) -> Program:
        """Returns the agent's command with the variables in `configuration`, confined if possible. Blocks."""
        environment = {  # Later ones win.
            **select_environment([*self.settings.pass_environment, *_ALWAYS_PASSED_VARIABLES]),
            "PATH": filter_search_path(os.environ, self.worktree or self.state_directory),
            **self.settings.environment,
            **{name: str(self.home / directory) for name, directory in _HOME_SUBDIRECTORIES.items()},
            **configuration,
        }
        arguments = [self._find_command(environment["PATH"]), *self.settings.command[1:]]
        if self.bubblewrap.unavailable_reason:
            return Program(arguments, self.working_directory, environment)
        confined = [
            *self.bubblewrap.command,
            *self._build_mount_arguments(),
            "--chdir",
            str(self.working_directory),
            "--",
            *arguments,
        ]
        return Program(confined, self.working_directory, environment, wrapped=True)

    def _find_command(self, path: str) -> str:
        name = os.path.expanduser(self.settings.command[0])
        if not (executable := shutil.which(name, path=path)):
            raise JsonRpcError(f"its program, {os.path.basename(name)}, is missing or not on the PATH")
        for word in (executable, *self.settings.command[1:]):
            if self.worktree and os.path.isabs(word) and Path(word).resolve().is_relative_to(self.worktree):
                raise JsonRpcError(f"{os.path.basename(word)} is in the worktree, where agents can change it")
        return executable

    def _resolve_shares(self) -> list[Path]:
        return [expand_user(name).resolve() for name in self.settings.shares]

    def _build_mount_arguments(self) -> list[str]:
        """Later mounts hide earlier ones, so a share never exposes the worktree or Interlock's home."""
        read_only_paths = [self.worktree, *list_git_directories(self.worktree)] if self.worktree else []
        arguments = [*READ_ONLY_SYSTEM]
        for path in self._resolve_shares():
            arguments += ["--bind", str(path), str(path)]
        for path in read_only_paths:
            arguments += ["--ro-bind", str(path), str(path)]
        # Through a socket, such as Docker's, the agent could make another process write.
        for path in sorted(iter_bound_sockets()):
            if not path.is_relative_to("/dev"):
                arguments += ["--ro-bind", os.devnull, str(path)]
        for path in self.hidden_paths:
            arguments += build_mask_arguments(path)
        return [*arguments, "--bind", str(self.state_directory), str(self.state_directory)]
