"""A scanned command that undo cannot reverse is held. No flagged command here is approved or run."""

import pytest

from interlock import proposals
from interlock.v1.action_pb2 import FLAG_IRREVERSIBLE
from support.checks import get_state
from support.subprocess_server import SubprocessServer


@pytest.fixture
def home(tmp_path, monkeypatch):
    directory = tmp_path / "user"
    (directory / "Letters").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(directory))
    return directory


@pytest.fixture
def server(tmp_path, home):
    with SubprocessServer(
        tmp_path / "server", "record", terminal__confine=False, capture__trace=False
    ) as server:
        yield server


def is_held(action):
    return (get_state(action), FLAG_IRREVERSIBLE in action.flags, action.undoable) == ("PENDING", True, False)


def test_removal_outside_workspace_is_held_without_absolute_path(server, home):
    action = server.agent.run("rm -rf ~/Letters")
    assert is_held(action)
    assert any("~/Letters" in note for note in server.reviewer.detail(action.id).preview.notes)
    assert str(home) not in str(server.monitor.get(action.id))


def test_removal_of_nested_workspace_is_held(server):
    server.write_files({"inner/draft": b"unsaved\n", "build/out": b"1\n"})
    server.reviewer.add_workspace(str(server.root / "inner"))
    assert is_held(server.agent.run("rm -rf inner"))
    assert get_state(server.agent.run("rm -rf build")) == "EXECUTED"


def test_allow_rule_for_push_does_not_cover_removal_in_same_line(tmp_path, home):
    rule = '[[rule]]\nname = "push"\ndecision = "allow"\ncommands = ["git push"]\nflags = ["irreversible"]\n'
    (tmp_path / "policy.toml").write_text(f'extends = "record"\n{rule}')
    with SubprocessServer(
        tmp_path / "server", str(tmp_path / "policy.toml"), terminal__confine=False, capture__trace=False
    ) as server:
        assert get_state(server.agent.preview(proposals.run("git push")).action) != "PENDING"
        assert is_held(server.agent.preview(proposals.run("rm -rf ~/Letters && git push")).action)
