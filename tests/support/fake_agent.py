"""A minimal ACP agent that follows a script and calls the MCP server that it is given.

A test creates a FakeAgent, calls `set_script` with steps from the `make_*_step` functions, and passes
`render_setting()` as the server's `providers`. The agent uses only the standard library, and needs bubblewrap
like any agent whose own tools can't be disabled.
"""

import fcntl
import json
import os
import subprocess
import sys
import time


def make_tool_step(tool, /, **arguments):
    """Returns a step that calls the MCP tool `tool`."""
    return {"call": tool, "arguments": arguments}


def make_verdict_step(passes, reason="Checked."):
    return make_tool_step("give_verdict", passes=passes, reason=reason)


def make_message_step(text):
    return {"say": text}


def make_blocking_step(until=None):
    """Returns a step that blocks until `FakeAgent.release(until)`, or forever without `until`."""
    return {"hang": until}


def make_crash_step(message="The fake agent crashed."):
    return {"crash": message}


def make_error_step(message):
    """Returns a step that ends the turn with an error, as when the model is unreachable."""
    return {"fail": message}


def make_shell_step(line):
    """Returns a step that runs `line` in the agent's own shell. The output is added to `results`."""
    return {"shell": line}


def make_permission_step(**tool_call):
    """Returns a step that requests permission. The chosen option is added to `results`."""
    return {"ask": tool_call}


class FakeAgent:
    """Controls the fake agent from a test. `directory` must be outside the workspace and Interlock's home."""

    def __init__(self, directory, name="fake", **capabilities):
        self.directory, self.name = directory, name
        directory.mkdir(parents=True, exist_ok=True)
        self._capabilities = {"version": "1.0.0", "models": ["small", "large"], "resumes": True}
        self.set_script()
        self.set_capabilities(**capabilities)

    def set_capabilities(self, **capabilities):
        """Sets `version`, `models`, `resumes` or `old_models` (as Gemini lists them) for later processes."""
        self._capabilities |= capabilities
        self._write_json("traits.json", self._capabilities)

    def set_script(self, *turns, **by_session):
        """Replaces the script and clears the log. Each prompt runs the next of `turns`, a list of steps.

        A prompt in a session that `by_session` names, as in `**{"implement.1": [...]}`, always runs those
        steps instead.
        """
        self._write_json("script.json", {"turns": turns, "sessions": by_session})
        (self.directory / "log").write_text("")

    def release(self, name):
        (self.directory / f"released-{name}").touch()

    def render_provider_table(self, **overrides):
        """Returns the agent's [providers.NAME] table."""
        command = [sys.executable, "-I", "-S", os.path.abspath(__file__), str(self.directory)]
        return {"kind": "acp", "command": command, "shares": [str(self.directory)]} | overrides

    def render_setting(self, **overrides):
        """Returns the value for `SubprocessServer(providers=...)`."""
        return json.dumps({self.name: self.render_provider_table(**overrides)})

    def render_roles(self, *roles):
        """Returns a roles.toml that binds `roles` to the agent's current version and first model."""
        version, model = self._capabilities["version"], self._capabilities["models"][0]
        binding = f'provider = "{self.name}"\nversion = "{version}"\nmodel = "{model}"\n'
        return "\n".join(f"[roles.{role}]\n{binding}" for role in roles).encode()

    @property
    def prompts(self):
        """Each has `brief`, `session`, `conversation`, `resumed`, `model`, `environment` and `tools`."""
        return _read_log(self.directory, "prompt")

    @property
    def prompt_texts(self):
        return [prompt["brief"] for prompt in self.prompts]

    @property
    def results(self):
        """The result text of each tool call, shell line and permission request."""
        return _read_log(self.directory, "result")

    @property
    def blocked_count(self):
        return len(_read_log(self.directory, "hang"))

    @property
    def is_running(self):
        """Whether any of its processes is running."""
        with open(self.directory / "alive", "a") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    def _write_json(self, name, value):
        (self.directory / "staged").write_text(json.dumps(value))
        (self.directory / "staged").replace(self.directory / name)


def _read_log(directory, kind):
    with open(os.path.join(directory, "log")) as log:
        entries = [json.loads(line) for line in log if line.endswith("\n")]
    return [entry[kind] for entry in entries if kind in entry]


class _AgentError(Exception):
    """Ends a request with a JSON-RPC error."""


class _JsonRpcPeer:
    """A JSON-RPC connection over a pair of text streams."""

    def __init__(self, reader, writer):
        self.reader, self._writer, self._request_id = reader, writer, 0

    def send(self, **message):
        print(json.dumps({"jsonrpc": "2.0", **message}), file=self._writer, flush=True)

    def send_request(self, method, **params):
        self._request_id += 1
        self.send(id=self._request_id, method=method, params=params)
        for message in map(json.loads, self.reader):
            if message.get("id") == self._request_id and "method" not in message:
                return message.get("result") or {"content": [{"text": json.dumps(message.get("error"))}]}
        raise _AgentError(f"No answer to {method}.")


class _AgentProcess:
    """The agent's side.

    Each ACP method `a/b` is handled by `handle_a_b`, and each step kind by `run_KIND_step`.
    """

    def __init__(self, directory):
        self.directory, self.client = directory, _JsonRpcPeer(sys.stdin, sys.stdout)
        self.capabilities = self.read_json("traits.json")
        self.model, self.resumed, self.server, self.tools = None, False, None, None

    def read_json(self, name):
        with open(os.path.join(self.directory, name)) as file:
            return json.load(file)

    def write_log(self, **entry):
        with open(os.path.join(self.directory, "log"), "a") as log:
            log.write(json.dumps(entry) + "\n")

    def serve_requests(self):
        for message in map(json.loads, sys.stdin):
            if "id" in message and "method" in message:
                try:
                    handler = getattr(self, f"handle_{message['method'].replace('/', '_')}")
                    result = handler(message["params"])
                    self.client.send(id=message["id"], result=result)
                except _AgentError as failure:
                    self.client.send(id=message["id"], error={"code": -32603, "message": str(failure)})

    def handle_initialize(self, _params):
        return {
            "protocolVersion": 1,
            "agentInfo": {"name": "fake", "version": self.capabilities["version"]},
            "agentCapabilities": {"loadSession": self.capabilities["resumes"]},
        }

    def handle_session_new(self, params):
        self.conversation, self.server = os.urandom(8).hex(), next(iter(params["mcpServers"]), None)
        open(os.path.expanduser(f"~/{self.conversation}"), "w").close()
        return {"sessionId": self.conversation, **self.describe_models()}

    def handle_session_load(self, params):
        if not os.path.exists(os.path.expanduser(f"~/{params['sessionId']}")):
            raise _AgentError("No such conversation.")
        if os.path.getsize(os.path.expanduser(f"~/{params['sessionId']}")):
            sys.exit("The conversation is damaged.")
        self.conversation, self.server, self.resumed = params["sessionId"], params["mcpServers"][0], True
        self.run_say_step({"say": "This is from the past."})
        return self.describe_models()

    def handle_session_set_config_option(self, params):
        self.model = params["value"]
        return self.describe_models()

    def handle_session_set_model(self, params):
        self.model = params["modelId"]
        return {}

    def describe_models(self):
        if self.capabilities.get("old_models"):
            return {
                "models": {"availableModels": [{"modelId": name} for name in self.capabilities["models"]]}
            }
        options = [{"value": name, "name": name} for name in self.capabilities["models"]]
        option = {"id": "model", "name": "Model", "category": "model", "type": "select", "options": options}
        return {"configOptions": [option | {"currentValue": self.model or "unchosen"}]}

    def handle_session_prompt(self, params):
        script = self.read_json("script.json")
        self.variables = {entry["name"]: entry["value"] for entry in self.server["env"]}
        session = self.variables.get("INTERLOCK_SESSION", "")
        turn_count = sum(
            entry["session"] not in script["sessions"] for entry in _read_log(self.directory, "prompt")
        )
        fields = {"conversation": self.conversation, "resumed": self.resumed, "model": self.model}
        fields |= {"environment": dict(os.environ), "tools": self.variables, "folder": os.getcwd()}
        self.write_log(prompt={"brief": params["prompt"][-1]["text"], "session": session, **fields})
        for step in script["sessions"].get(session, next(iter(script["turns"][turn_count:]), [])):
            getattr(self, f"run_{next(iter(step))}_step")(step)
        return {"stopReason": "end_turn"}

    def send_update(self, kind, **fields):
        update = {"sessionUpdate": kind, **fields}
        self.client.send(method="session/update", params={"sessionId": self.conversation, "update": update})

    def run_say_step(self, step):
        middle = len(step["say"]) // 2
        for fragment in (step["say"][:middle], step["say"][middle:]):
            self.send_update("agent_message_chunk", content={"type": "text", "text": fragment})

    def run_call_step(self, step):
        if self.tools is None:
            command, pipe = [self.server["command"], *self.server["args"]], subprocess.PIPE
            env = os.environ | self.variables
            server = subprocess.Popen(command, env=env, stdin=pipe, stdout=pipe, text=True)
            self.tools, client_info = (
                _JsonRpcPeer(server.stdout, server.stdin),
                {"name": "fake", "version": "1"},
            )
            self.tools.send_request(
                "initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client_info
            )
            self.tools.send(method="notifications/initialized")
        self.send_update("tool_call", toolCallId=os.urandom(4).hex(), title=f"interlock_{step['call']}")
        response = self.tools.send_request("tools/call", name=step["call"], arguments=step["arguments"])
        self.write_log(result="\n".join(block.get("text", "") for block in response["content"]))

    def run_shell_step(self, step):
        result = subprocess.run(step["shell"], shell=True, stdin=subprocess.DEVNULL, capture_output=True)
        self.write_log(result=(result.stdout + result.stderr).decode())

    def run_ask_step(self, step):
        kinds = ("allow_always", "allow_once", "reject_once")
        options = [{"optionId": kind, "name": kind, "kind": kind} for kind in kinds]
        request = {"sessionId": self.conversation, "toolCall": {"toolCallId": "asked", **step["ask"]}}
        response = self.client.send_request("session/request_permission", options=options, **request)
        self.write_log(result=response["outcome"].get("optionId", "cancelled"))

    def run_hang_step(self, step):
        self.write_log(hang=step["hang"])
        while not os.path.exists(os.path.join(self.directory, f"released-{step['hang']}")):
            time.sleep(0.02)

    def run_crash_step(self, step):
        print(step["crash"], file=sys.stderr, flush=True)
        os._exit(3)

    def run_fail_step(self, step):
        raise _AgentError(step["fail"])


if __name__ == "__main__":
    with open(os.path.join(sys.argv[1], "alive"), "a") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_SH)
        _AgentProcess(sys.argv[1]).serve_requests()
