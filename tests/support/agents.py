"""A real OpenCode or Codex as a provider, with a dummy key and a scripted model."""

import json
import os
import shutil
import socket
import subprocess
import sys
from dataclasses import dataclass

from support.checks import require_available, skip_in_fast_run
from support.isolation import can_isolate, start_isolated
from support.scripted_model import make_tool_call

DUMMY_KEY = "dummy-key-of-the-scripted-model"


def find_pinned_program(program, version):
    """Returns the path of `program`, from $PROGRAM or the PATH, if its npm package has `version`.

    Never runs it.
    """
    if path := os.environ.get(program.upper()) or shutil.which(program):
        package = os.path.join(os.path.dirname(os.path.realpath(path)), "../package.json")
        if os.path.exists(package):
            with open(package) as file:
                return path if json.load(file)["version"] == version else None
    return None


def is_offline():
    return [name for _, name in socket.if_nameindex()] == ["lo"]


def rerun_offline(test):
    """Runs `test` in a second pytest process, in a network namespace that has only loopback."""
    skip_in_fast_run("it starts a real agent")
    require_available(can_isolate(), "A network namespace")
    command = [sys.executable, "-m", "pytest", "-q", "-n0", "-p", "no:cacheprovider", test.nodeid]
    command += ["--basetemp", test.funcargs["tmp_path"] / "offline"]
    options = {"cwd": test.config.rootpath, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with start_isolated(command, text=True, **options) as run:
        output = run.communicate()[0]
    assert run.returncode == 0, output
    assert "1 passed" in output, output


@dataclass(frozen=True)
class RealAgent:
    """A pinned version of a real coding agent, and the model name that it is bound to."""

    name: str
    version: str
    model: str

    def require_installed(self):
        require_available(find_pinned_program(self.name, self.version), f"{self.name} {self.version}")

    def render_provider_table(self, model, **overrides):
        """Returns the agent's [providers.NAME] table for the ScriptedModel `model`.

        The key is read from $SCRIPTED_KEY.
        """
        assert is_offline()
        command = [find_pinned_program(self.name, self.version), self.argument]
        table = {"kind": self.name, "command": command, "pass_environment": ["SCRIPTED_KEY"]}
        return table | self.build_settings(f"http://127.0.0.1:{model.port}/v1") | overrides

    def render_roles(self, *roles):
        binding = f'provider = "{self.name}"\nversion = "{self.version}"\nmodel = "{self.model}"\n'
        return "\n".join(f"[roles.{role}]\n{binding}" for role in roles).encode()


class _OpenCode(RealAgent):
    argument = "acp"

    def build_settings(self, url):
        options = {"baseURL": url, "apiKey": "{env:SCRIPTED_KEY}"}
        provider = {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"a": {}, "b": {}}}
        return {
            "environment": {"OPENCODE_DISABLE_MODELS_FETCH": "1", "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1"},
            "configuration": {"provider": {"scripted": provider}, "enabled_providers": ["scripted"]},
        }

    def make_mcp_call(self, name, /, **arguments):
        return make_tool_call(f"interlock_{name}", **arguments)


class _Codex(RealAgent):
    argument = "app-server"

    def build_settings(self, url):
        provider = {"name": "scripted", "wire_api": "responses", "env_key": "SCRIPTED_KEY", "base_url": url}
        provider |= {"request_max_retries": 0, "stream_max_retries": 0}
        telemetry_off = {"analytics": {"enabled": False}, "feedback": {"enabled": False}}
        return {
            "configuration": {"model_provider": "scripted", "model_providers": {"scripted": provider}}
            | telemetry_off
        }

    def make_mcp_call(self, name, /, **arguments):
        return make_tool_call(name, "mcp__interlock", **arguments)


OPENCODE = _OpenCode("opencode", "1.19.5", "scripted/b")
CODEX = _Codex("codex", "0.177.4", "gpt-5.5")
