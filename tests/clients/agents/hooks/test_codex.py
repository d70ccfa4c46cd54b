"""A real Codex, driven by a scripted model, works through the hooks."""

import json
import os
import shlex
import shutil
import subprocess

import pytest

from interlock_agents.hooks.events import build_hook_config
from support.checks import get_state, read_tree
from support.codex import Codex
from support.hooks import HOOK, run_reviewer, write_agent_tokens
from support.scripted_model import make_patch_call, make_shell_call, wrap_patch
from support.subprocess_server import INTERLOCK, SubprocessServer

pytestmark = pytest.mark.codex


@pytest.fixture
def server(tmp_path):
    with SubprocessServer(tmp_path) as running:
        write_agent_tokens(running, "codex")
        running.run_git("init", "-q")
        running.write_files({"app.py": b"one\ntwo\n", "old/notes.txt": b"notes\n", "keep.txt": b"keep\n"})
        yield running


def create_codex_with_hooks(directory, server, wait):
    codex = Codex(directory / "user", server)
    command = shlex.join([HOOK, "codex", "--home", str(server.home), "--wait", str(wait)])
    (codex.home / "hooks.json").write_text(json.dumps({"hooks": build_hook_config("codex", command, wait)}))
    codex.trust_hooks()
    return codex


def test_codex_session_applies_only_approved_actions_and_is_undone(server, tmp_path):
    codex, before = create_codex_with_hooks(tmp_path, server, wait=30), read_tree(server.root)
    added = wrap_patch("*** Add File: deep/new.txt\n+new")
    with run_reviewer(server, lambda detail: "keep.txt" in str(detail.preview) and "We still need that file"):
        model = codex.run(
            make_patch_call(f"*** Update File: {server.root}/app.py\n@@\n-one\n+1"),
            make_patch_call("*** Delete File: keep.txt"),
            make_shell_call("rm keep.txt"),
            make_shell_call(f"cd old && apply_patch <<'EOF'\n{added}EOF\n"),
            make_shell_call("rm notes.txt && echo built | tee ../out.txt", workdir="old"),
            [make_shell_call("ls"), make_shell_call("echo a > a.txt")],
            make_patch_call("*** Update File: app.py\n*** Move to: src/app.py\n@@\n-two\n+2"),
            make_shell_call("interlock bypass 1h"),
        )
    assert server.read_files() == {
        "src/app.py": b"1\n2\n",
        "keep.txt": b"keep\n",
        "old/deep/new.txt": b"new\n",
        "out.txt": b"built\n",
        "a.txt": b"a\n",
    }
    assert ["We still need that file" in result for result in model.results[:4]] == [False, True, True, False]
    actions = list(server.reviewer.actions())[::-1]
    assert [(action.kind, get_state(action)) for action in actions] == [
        ("patch", "EXECUTED"),
        ("patch", "REJECTED"),
        ("run", "REJECTED"),
        ("patch", "EXECUTED"),
        *[("run", "EXECUTED")] * 3,
        ("patch", "EXECUTED"),
        ("run", "DENIED"),
    ]
    assert not any(action.flags for action in actions[:-1])
    assert server.reviewer.output(actions[4].id) == b"built\n"

    undo_result = server.run_cli("undo", "--session", actions[0].session, "--yes")
    assert undo_result.returncode == 0, undo_result.stderr
    assert read_tree(server.root) == before


def test_codex_retry_uses_late_approval_and_is_blocked_without_server(server, tmp_path):
    append = make_shell_call("echo again >> keep.txt")

    def approve_and_retry(_model):
        server.approve_action(next(server.reviewer.actions()), "APPROVED")
        return append

    def kill_and_retry(_model):
        server.kill()
        return append

    model = create_codex_with_hooks(tmp_path, server, wait=0).run(
        append, approve_and_retry, append, kill_and_retry
    )
    assert server.read_files()["keep.txt"] == b"keep\nagain\n"
    assert ["(PENDING)" in result for result in model.results] == [True, False, True, False]
    assert "(UNAVAILABLE)" in model.results[3]


def test_patch_preview_includes_final_newline_added_by_codex(server, tmp_path):
    files = {"lf.txt": b"one\ntwo", "crlf.txt": b"one\r\ntwo\r\nthree", "bom.txt": b"\xef\xbb\xbfone\ntwo"}
    server.write_files(files)
    with run_reviewer(server):
        create_codex_with_hooks(tmp_path, server, wait=30).run(
            *(make_patch_call(f"*** Update File: {name}\n@@\n-two\n+2") for name in files)
        )
    assert [(get_state(action), action.flags) for action in server.reviewer.actions()] == [
        ("EXECUTED", [])
    ] * 3


def test_connected_codex_with_missing_hook_is_blocked(server, tmp_path):
    codex, tools = Codex(tmp_path / "user", server), tmp_path / "tools"
    tools.mkdir()
    for program in (INTERLOCK, HOOK):
        (tools / os.path.basename(program)).symlink_to(program)
    env = codex.env | {"INTERLOCK_HOME": str(server.home)}
    subprocess.run([tools / "interlock", "connect", "codex"], env=env, check=True, capture_output=True)
    codex.trust_hooks()

    def uninstall(_model):
        shutil.rmtree(tools)
        return make_shell_call("rm keep.txt")

    with run_reviewer(server):
        model = codex.run(make_shell_call("rm app.py"), uninstall)
    assert set(server.read_files()) == {"keep.txt", "old/notes.txt"}
    assert "interlock connect codex" in model.results[1]


def test_patch_failing_in_codex_is_reconciled(server, tmp_path):
    with run_reviewer(server):
        create_codex_with_hooks(tmp_path, server, wait=30).run(
            make_patch_call(
                "*** Add File: .codex/notes.txt\n+Codex's sandbox keeps this directory read-only."
            ),
            make_shell_call("echo made > made.txt"),
        )
    command_action, patch_action = server.reviewer.actions()
    assert (get_state(patch_action), patch_action.undoable) == ("FAILED", False)
    assert [(touched.path, touched.uncertain) for touched in command_action.paths] == [("made.txt", False)]
