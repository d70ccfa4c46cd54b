import itertools
import json
import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import grpc
import pytest

from interlock import proposals
from interlock.v1.capture_pb2 import BeginCaptureRequest, EndCaptureRequest
from interlock.v1.executor_pb2 import Job
from interlock.v1.file_mutation_pb2_grpc import FileMutationServiceStub
from interlock.v1.identity_pb2 import ROLE_AGENT, Identity
from interlock_common.tracer.tracer import is_tracing_available
from support.checks import get_state, require_available
from support.subprocess_server import SubprocessServer

_TRACER_PROGRAM = """
import json, os, select, sys
from interlock_common.tracer.config import TracerConfig
from interlock_common.tracer.tracer import Tracer

tracer = Tracer(TracerConfig(**json.loads(sys.argv[1])))
pid = tracer.spawn(["bash", "-ec", sys.argv[2]], dict(os.environ))
while not (result := os.waitpid(pid, os.WNOHANG))[0]:
    select.select([tracer], [], [], 0.02)
    tracer.handle_notifications()
tracer.finish()
sys.exit(os.waitstatus_to_exitcode(result[1]))
"""


class CaptureHarness:
    """Acts as an executor that calls BeginCapture and EndCapture, in its own workspace on `server`."""

    _action_counter = itertools.count(1)

    def __init__(self, server, root):
        self.server, self.root = server, root
        server.root = root
        server.reviewer.add_workspace(root)
        self.agent = server.create_client("ada", "agent", workspace=root)
        self.reviewer = server.create_client("rex", "reviewer", workspace=root)
        self._location = self.reviewer.locate()
        self._metadata = [("authorization", f"Bearer {server.issue_token('executors', 'service')}")]

    def begin_capture(self, requester="ada", line="", session="", **options):
        action_id = f"{next(self._action_counter):032x}"
        job = Job(
            action_id=action_id, requester=Identity(name=requester, role=ROLE_AGENT), place=self._location
        )
        job.proposal.session = session
        if line:
            job.proposal.command.line = line
        request = BeginCaptureRequest(run_id=f"{action_id}.1", job=job, **options)
        with self._open_stub() as stub:
            for response in stub.BeginCapture(request, metadata=self._metadata):
                self.byte_budget = response.byte_budget
        return action_id

    def end_capture(self, action_id, **options):
        with self._open_stub() as stub:
            request = EndCaptureRequest(run_id=f"{action_id}.1", **options)
            return stub.EndCapture(request, metadata=self._metadata)

    def run_shell(self, line, cwd=None):
        return subprocess.run(
            ["bash", "-ec", line], cwd=cwd or self.root, check=True, capture_output=True
        ).stdout

    def run_captured(self, line):
        """Runs the shell command `line` inside a capture.

        Returns the action id and the EndCapture response.
        """
        action_id = self.begin_capture()
        self.run_shell(line)
        return action_id, self.end_capture(action_id)

    def start_traced(self, spool_id, line, **config):
        """Starts the shell command `line` under a tracer that writes to `spool_id`. Returns the tracer."""
        config = {"spool_directory": str(self.server.home / "spools" / spool_id)} | config
        environment = os.environ | {"HOME": str(self.root.parent)}
        command = [sys.executable, "-c", _TRACER_PROGRAM, json.dumps(config), line]
        return subprocess.Popen(command, cwd=self.root, env=environment, stdin=subprocess.PIPE)

    def run_traced(self, line, **options):
        """Runs the shell command `line` inside a traced capture.

        Returns the action id and the EndCapture response.
        """
        action_id = self.begin_capture(traced=True, **options)
        with self.start_traced(f"{action_id}.1", line, byte_budget=self.byte_budget) as tracer:
            assert tracer.wait() == 0
        return action_id, self.end_capture(action_id)

    def undo_actions(self, *action_ids, expect="EXECUTED", **options):
        undo_action = self.reviewer.propose(proposals.undo(action_ids, **options))
        assert get_state(undo_action) == expect, undo_action
        return undo_action

    @staticmethod
    def format_paths(response):
        """Returns each changed path, with the suffix `?` if it is uncertain."""
        return [touched.path + "?" * touched.uncertain for touched in response.facts.paths]

    @contextmanager
    def _open_stub(self):
        with grpc.insecure_channel(self.server.address, [("grpc.use_local_subchannel_pool", 1)]) as channel:
            yield FileMutationServiceStub(channel)


@pytest.fixture(scope="package")
def _shared_capture_server(tmp_path_factory):
    settings = {"capture__file_bytes": "2MiB", "capture__skip_directories": '["target"]'}
    with SubprocessServer(tmp_path_factory.mktemp("capture"), "flow", **settings) as server:
        yield server


@pytest.fixture
def harness(_shared_capture_server, tmp_path):
    (tmp_path / "work").mkdir()
    return CaptureHarness(_shared_capture_server, tmp_path / "work")


@pytest.fixture
def require_tracing():
    require_available(not is_tracing_available(), "write tracing")


@pytest.fixture(params=["scanned", "traced"])
def run_in_capture(request, harness):
    """The method of `harness` that runs a command line inside each kind of capture."""
    if request.param == "scanned":
        return harness.run_captured
    request.getfixturevalue("require_tracing")
    return harness.run_traced


@pytest.fixture
def create_harness(tmp_path):
    """A factory that starts a dedicated server with the given settings and returns a harness for it."""
    with ExitStack() as servers:

        def start_harness(**settings):
            server = servers.enter_context(SubprocessServer(tmp_path, "flow", **settings))
            return CaptureHarness(server, server.root)

        yield start_harness
