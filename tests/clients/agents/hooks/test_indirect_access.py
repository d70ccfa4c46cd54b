"""A command that starts outside every workspace is proposed if it can reach one. No command is run."""

import pytest

from interlock_agents.hooks.indirect_access import find_reached_directory
from support.hooks import HookSession, write_agent_tokens
from support.subprocess_server import SubprocessServer


@pytest.fixture
def find_workspace(tmp_path, monkeypatch):
    """Returns whether a line reaches `project` from a directory relative to its parent."""
    monkeypatch.setenv("HOME", str(tmp_path))
    return lambda line, cwd: bool(find_reached_directory(line, str(tmp_path / cwd), [f"{tmp_path}/project"]))


@pytest.mark.parametrize(
    ("cwd", "line"),
    [
        *((".", f"rm -rf {word}") for word in ("*", "pro*", ".", "./*/src", "[o-q]roject", "{a,project}")),
        *((".", f"rm -rf {word}") for word in ('"$PWD"', '"$name"', "$(ls)", "`cat list`", "pro'ject'")),
        *(("other", f"rm -rf {word}") for word in ("..", "../*", "~", "$HOME/p*", "{x,../project}")),
        (".", "find . -delete"),
        (".", "find -name '*.py' -delete"),
        (".", "ls | xargs rm -rf"),
        (".", "git clean -ffdx"),
        (".", "grep -r KEY"),
        (".", 'for d in */; do rm -r "$d"; done'),
        (".", "sudo bash -c 'rm -rf *'"),
        (".", "sh <<E\nrm -rf *\nE"),
        (".", "echo > */app.py"),
        (".", "(cd other); rm -rf *"),
        ("other", "cd .. && rm -rf *"),
        ("other", "cd; rm -r project"),
        ("other", "rsync -a --delete empty/ ../"),
    ],
)
def test_indirect_access_is_found(find_workspace, cwd, line):
    assert find_workspace(line, cwd)


@pytest.mark.parametrize(
    ("cwd", "line"),
    [
        (".", "ls -la . *"),
        (".", "rm -r other/* *.log"),
        (".", "cd other && rm -rf *"),
        (".", "find other -delete"),
        ("other", "rm -rf * . $name"),
        ("other", "pwd | tr / _"),
        ("other", "cat > a.py <<'E'\nx = a / b\nE"),
    ],
)
def test_unrelated_command_is_not_found(find_workspace, cwd, line):
    assert not find_workspace(line, cwd)


@pytest.mark.parametrize("line", ["rm -r pro*", "find . -delete", f"rm {'a ' * 300} project/app.py"])
def test_command_from_parent_directory_is_proposed(server, line):
    session = HookSession(server, cwd=server.root.parent)
    assert session.send_before_event("Bash", command=line).verdict in ("PENDING", "DENIED")
    assert [action.workspace for action in session.list_actions()] == ["project"]


def test_destructive_command_from_parent_directory_waits_under_record(tmp_path):
    with SubprocessServer(tmp_path, "record") as server:
        write_agent_tokens(server)
        server.run_git("init", "-q")
        session = HookSession(server, cwd=tmp_path)
        for line in ("rm -rf pro*", "find . -delete", "rm -rf *", "ls | xargs rm -rf"):
            assert session.send_before_event("Bash", command=line).verdict in ("PENDING", "DENIED"), line
