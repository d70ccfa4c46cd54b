"""Fixtures for file-mutation's tests."""

import os
import tempfile
from pathlib import Path

import pytest

from support.checks import get_state
from support.subprocess_server import SubprocessServer


class TemporaryWorkspace(SubprocessServer):
    """A test's own workspace on a shared server whose policy is `review`."""

    def __init__(self, server, root):
        vars(self).update(vars(server), root=root, _clients=[])
        root.mkdir()
        server.reviewer.add_workspace(root)
        self.agent, self.reviewer = self.create_client("ada", "agent"), self.create_client("rex", "reviewer")

    def execute_proposal(self, proposal):
        """Proposes `proposal` as the agent, approves it if it is pending, and returns the executed action."""
        action = self.agent.propose(proposal)
        action = self.approve_action(action) if get_state(action) == "PENDING" else action
        assert get_state(action) == "EXECUTED", action
        return action

    def close_clients(self):
        for client in self._clients:
            client.close()


@pytest.fixture(scope="package")
def _review_server(tmp_path_factory):
    settings = {"files__open_directories": '["open/node_modules/"]', "limits__paths": 300}
    limits = {"limits__request_bytes": "4MiB", "limits__output_bytes": "2MiB"}
    with SubprocessServer(tmp_path_factory.mktemp("server"), **settings, **limits) as server:
        yield server


@pytest.fixture
def workspace(_review_server, tmp_path):
    """A new workspace on the package's shared server."""
    temporary_workspace = TemporaryWorkspace(_review_server, tmp_path / tmp_path.name)
    yield temporary_workspace
    temporary_workspace.close_clients()


@pytest.fixture
def memory_directory():
    """A path on tmpfs where available, for tests that rebuild their files hundreds of times."""
    with tempfile.TemporaryDirectory(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None) as directory:
        yield Path(directory).resolve() / "scene"
