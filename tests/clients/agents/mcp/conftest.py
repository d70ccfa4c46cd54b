"""One server for this directory. Its policy allows changes, except for the paths and commands in POLICY."""

import shutil

import pytest

from support.checks import wait_until
from support.mcp_client import connect_client, make_mcp_parameters
from support.subprocess_server import SubprocessServer

POLICY = """
extends = "record"

[[rule]]
name = "asked"
decision = "ask"
paths = ["asked*"]
effects = ["create", "modify", "delete"]

[[rule]]
name = "asked-commands"
decision = "ask"
commands = ["touch"]

[[rule]]
name = "vault"
decision = "deny"
reason = "The vault is shut."
paths = ["vault/", "*.private"]
"""


class InspectableServer(SubprocessServer):
    """A server with queries for the actions that MCP calls create."""

    def wait_for_pending_action(self):
        """Waits for a pending action and returns it. There must be only one."""
        (action,) = wait_until(lambda: list(self.reviewer.actions(states=["ACTION_STATE_PENDING"])))
        return action

    def count_actions(self):
        return len(list(self.reviewer.actions()))


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("mcp").resolve()
    (directory / "policy.toml").write_text(POLICY)
    (directory / "alias").symlink_to("project")
    with InspectableServer(directory, directory / "policy.toml") as server:
        yield server


@pytest.fixture
def clean_server(shared_server):
    """The shared server, with an empty workspace and no open action."""
    for action in shared_server.reviewer.actions(states=["ACTION_STATE_PENDING", "ACTION_STATE_EXECUTING"]):
        shared_server.reviewer.cancel(action.id)
    for path in shared_server.root.iterdir():
        shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
    return shared_server


@pytest.fixture(scope="session")
def shared_model(shared_server):
    """A client that passes the root through a symlink, and uses the legacy, stateful protocol."""
    with connect_client(
        make_mcp_parameters(shared_server, directory=shared_server.root.with_name("alias")), mode="legacy"
    ) as model:
        yield model


@pytest.fixture(scope="session")
def shared_short_wait_model(shared_server):
    with connect_client(
        make_mcp_parameters(shared_server, "--name", "short-wait", "--wait", "100ms")
    ) as model:
        yield model


@pytest.fixture
def model(clean_server, shared_model):
    return shared_model


@pytest.fixture
def short_wait_model(clean_server, shared_short_wait_model):
    """A client whose calls wait only 100 ms for an open action."""
    return shared_short_wait_model
