import json
import os
import subprocess

import pytest

from support.subprocess_server import INTERLOCK, SubprocessServer


class Account:
    """A user account in a temporary directory. Its PATH has no real agent or service manager."""

    def __init__(self, directory, home, cwd):
        self.directory, self.home, self.cwd, self.bin = directory, home, cwd, directory / "bin"
        self.bin.mkdir(parents=True)
        cwd.mkdir(exist_ok=True)
        self.env = {"HOME": str(directory), "INTERLOCK_HOME": str(home), "PATH": str(self.bin)}

    def run_cli(self, *arguments, program=INTERLOCK, **env):
        command = [program, *map(str, arguments)]
        return subprocess.run(command, cwd=self.cwd, env=self.env | env, capture_output=True, text=True)

    def run_cli_json(self, *arguments, code=0, **options):
        """Runs the command with `--json`, asserts its exit `code` and returns its output or error."""
        result = self.run_cli(*arguments, "--json", **options)
        assert result.returncode == code, result.stdout + result.stderr
        return json.loads(result.stdout or result.stderr)

    def write_file(self, name, content):
        path = self.directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def install_programs(self, name):
        """Links Interlock's commands into the directory `name`, and returns the path of `interlock`."""
        (self.directory / name).mkdir()
        for program in ("interlock", "interlock-hook"):
            (self.directory / name / program).symlink_to(os.path.join(os.path.dirname(INTERLOCK), program))
        return str(self.directory / name / "interlock")


@pytest.fixture
def account(tmp_path, monkeypatch):
    """An account without a server. The test's own process gets its environment and working directory."""
    account = Account(tmp_path / "user", tmp_path / "my home", tmp_path / "project")
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME", "XDG_CONFIG_HOME"):
        monkeypatch.delenv(name, raising=False)
    for name, value in account.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(account.cwd)
    return account


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    with SubprocessServer(tmp_path_factory.mktemp("setup")) as server:
        yield server


@pytest.fixture
def account_with_server(shared_server, tmp_path):
    """A fresh account that uses the shared server."""
    yield Account(tmp_path / "user", shared_server.home, shared_server.root)
    for path in [*shared_server.home.glob("agents/*"), *shared_server.home.glob("connections/*")]:
        path.unlink()
