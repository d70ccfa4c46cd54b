"""A real Codex with a fresh home and a dummy key. It can reach only a scripted model and Interlock."""

import json
import os
import subprocess

from support.agents import CODEX, find_pinned_program
from support.checks import require_available
from support.isolation import can_isolate, start_isolated
from support.scripted_model import ScriptedModel

_PROGRAM = find_pinned_program(CODEX.name, CODEX.version)

_CONFIGURATION = """
model = "gpt-5.5"  # A model that Codex doesn't know gets no apply_patch.
model_provider = "scripted"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false

[model_providers.scripted]
name = "scripted"
wire_api = "responses"
env_key = "SCRIPTED_KEY"
base_url = "http://127.0.0.1:1/v1"
request_max_retries = 0
stream_max_retries = 0
"""


class Codex:
    """Runs Codex in the workspace of `server`, with `directory` as its HOME."""

    def __init__(self, directory, server):
        require_available(_PROGRAM, f"Codex {CODEX.version} (on the PATH, or named by $CODEX)")
        require_available(can_isolate(), "A network namespace")
        self.server, self.home = server, directory / ".codex"
        self.home.mkdir(parents=True)
        self.env = {
            "PATH": os.pathsep.join([os.path.dirname(_PROGRAM), os.environ["PATH"]]),
            "HOME": str(directory),
            "CODEX_HOME": str(self.home),
            "SCRIPTED_KEY": "dummy",
        }
        self.append_config(_CONFIGURATION)

    def append_config(self, toml):
        """Adds tables to config.toml."""
        with (self.home / "config.toml").open("a") as file:
            file.write(f"\n{toml}\n")

    def list_hooks(self):
        """Returns the hooks that Codex reports through its app server."""
        client = {"clientInfo": {"name": "tests", "version": "1"}}
        messages = [
            {"id": 1, "method": "initialize", "params": client},
            {"method": "initialized"},
            {"id": 2, "method": "hooks/list", "params": {"cwds": [str(self.server.root)]}},
        ]
        with self._start_process("app-server", stdin=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
            process.stdin.writelines(f"{json.dumps(message)}\n" for message in messages)
            process.stdin.flush()
            response = next(message for message in map(json.loads, process.stdout) if message.get("id") == 2)
        return response["result"]["data"][0]["hooks"]

    def trust_hooks(self):
        """Trusts every configured hook. Codex silently skips untrusted hooks."""
        for hook in self.list_hooks():
            self.append_config(
                f'[hooks.state.{json.dumps(hook["key"])}]\ntrusted_hash = "{hook["currentHash"]}"'
            )

    def run(self, *steps, launcher=(), sandbox="workspace-write"):
        """Runs one session in which the model takes `steps`, and returns the ScriptedModel."""
        server = json.loads((self.server.home / "server.json").read_text())
        ports = [server[name].rstrip("/").rpartition(":")[2] for name in ("address", "web")]
        with ScriptedModel(*steps) as model:
            url = f'model_providers.scripted.base_url="http://127.0.0.1:{model.port}/v1"'
            arguments = ["exec", "--json", "--skip-git-repo-check", "-s", sandbox, "-c", url, "go"]
            options = {"ports": [model.port, *ports], "stdin": subprocess.DEVNULL, "stderr": subprocess.PIPE}
            with self._start_process(*arguments, launcher=launcher, **options) as codex:
                output, errors = codex.communicate(timeout=90)
        assert codex.returncode == 0, output + errors
        return model

    def _start_process(self, *arguments, launcher=(), **options):
        command = [*launcher, _PROGRAM, *arguments]
        return start_isolated(
            command, cwd=self.server.root, env=self.env, stdout=subprocess.PIPE, text=True, **options
        )
