"""Gemini CLI rewrites some paths after its hook has run."""

import pytest

from support.hooks import HookSession

CALLS = {
    "write_file": lambda path: {"file_path": path, "content": "new"},
    "replace": lambda path: {"file_path": path, "old_string": "", "new_string": "new"},
    "read_file": lambda path: {"file_path": path},
    "read_many_files": lambda path: {"include": ["a.txt", path]},
    "grep_search": lambda path: {"dir_path": path},
    "run_shell_command": lambda path: {"command": "make", "dir_path": path},
}


@pytest.mark.parametrize("tool", CALLS)
@pytest.mark.parametrize("path", ["@src/app.py", "%2Eenv", "src%2fapp.py", "file:///a", ".e\0nv", ".env "])
def test_rewritten_path_is_refused(gemini, tool, path):
    assert gemini.send_before_event(tool, **CALLS[tool](path)).verdict == "INVALID_PATH"
    assert gemini.list_actions() == []


@pytest.mark.parametrize("path", ["100%.md", "packages/@scope/a.js", "./@types/a.ts", "a b.txt"])
def test_literal_path_is_proposed(gemini, path):
    assert gemini.send_before_event("write_file", file_path=path, content="").verdict == "silent"
    assert gemini.list_actions()[0].paths[-1].path == path.removeprefix("./")


def test_rewritten_path_from_outside_is_refused_only_if_it_leads_into_workspace(server, tmp_path):
    session = HookSession(server, "gemini", cwd=tmp_path)
    encoded_path = f"{server.root.parent}/%70roject/.env"
    assert (
        session.send_before_event("write_file", file_path=encoded_path, content="").verdict == "INVALID_PATH"
    )
    assert session.send_before_event("write_file", file_path="@notes.md", content="").verdict == "silent"


def test_replace_of_missing_relative_path_above_workspace_is_refused(server):
    session = HookSession(server, "gemini", cwd=server.root.parent)
    assert (
        session.send_before_event("replace", file_path="a.py", old_string="a", new_string="b").verdict
        == "INVALID_PATH"
    )


def test_ide_mode_requires_absolute_path(server, gemini):
    server.write_files({".gemini/settings.json": b'{"ide": {"enabled": true}}'})
    assert gemini.send_before_event("write_file", file_path="a", content="").verdict == "INVALID_PATH"
    assert (
        gemini.send_before_event("write_file", file_path=f"{server.root}/a", content="").verdict == "silent"
    )
