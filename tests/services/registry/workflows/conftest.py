import json

import pytest

from support.github import TOKEN, FakeGitHub
from support.subprocess_server import SubprocessServer


@pytest.fixture(scope="package")
def registry(tmp_path_factory):
    """One server with the sources `shelf`, a catalog, and `hub`. Each test uses names of its own."""
    directory = tmp_path_factory.mktemp("workflows")
    with FakeGitHub() as github:
        sources = {
            "shelf": {"catalog": str(directory / "shelf")},
            "hub": {"github": "team/flows", "api": github.api, "token_variable": "HUB_TOKEN"},
        }
        server = SubprocessServer(directory, sources=json.dumps(sources))
        server.env["HUB_TOKEN"], server.github, server.shelf = TOKEN, github, directory / "shelf"
        with server:
            yield server
