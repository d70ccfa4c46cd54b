"""Commands under the tracer: previews, undo, refused writes and the fallback to a scan."""

import os
import subprocess

import pytest

from interlock import proposals
from interlock.v1.action_pb2 import FLAG_IRREVERSIBLE, FLAG_OUTSIDE_WORKSPACE
from support.checks import get_state, read_tree, wait_until
from support.commands import is_locked, make_lock_command, require_bubblewrap, require_tracing
from support.subprocess_server import SubprocessServer


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    require_tracing()
    directory = tmp_path / "user"
    (directory / "Letters").mkdir(parents=True)
    (directory / "Letters/offer").write_bytes(b"only copy\n")
    monkeypatch.setenv("HOME", str(directory))
    return directory


@pytest.fixture
def server(tmp_path):
    with SubprocessServer(tmp_path / "server", "record", terminal__confine=False) as server:
        yield server


@pytest.fixture(params=[True, False], ids=["confined", "unconfined"])
def any_server(request, tmp_path):
    if request.param:
        require_bubblewrap()
    settings = {"terminal__confine": request.param, "capture__file_bytes": "1MiB"}
    with SubprocessServer(tmp_path / "server", "record", **settings) as server:
        yield server


def get_preview_flags(server, line):
    return set(server.agent.preview(proposals.run(line)).action.flags)


def test_removal_of_unscanned_paths_runs_unflagged_and_is_undone(any_server):
    any_server.write_files({"node_modules/a/index.js": b"patched\n", "big": os.urandom(2 << 20)})
    subprocess.run(["git", "init", "-q", any_server.root / "vendor/lib"], check=True)
    before = read_tree(any_server.root)
    action = any_server.agent.run("rm -rf node_modules vendor; echo > big")
    assert (get_state(action), list(action.flags), action.undoable) == ("EXECUTED", [], True)
    assert get_state(any_server.agent.undo(action.id)) == "EXECUTED"
    assert read_tree(any_server.root) == before
    assert (any_server.root / "vendor/lib/.git/HEAD").exists()


def test_unknown_target_is_flagged_only_if_unconfined(any_server):
    is_confined = any_server.env["INTERLOCK_TERMINAL__CONFINE"] == "True"
    expected_flags = set() if is_confined else {FLAG_OUTSIDE_WORKSPACE}
    assert get_preview_flags(any_server, 'rm -rf "$TARGET"') == expected_flags


def test_outside_removal_is_held_and_undone(server, home):
    action = server.agent.run("rm -rf ~/Letters")
    assert (get_state(action), list(action.flags)) == ("PENDING", [FLAG_OUTSIDE_WORKSPACE])
    action = server.approve_action(action)
    assert not (home / "Letters").exists()
    assert str(home) not in str(server.monitor.get(action.id))
    server.undo_action(action)
    assert (home / "Letters/offer").read_bytes() == b"only copy\n"


def test_loss_that_tracing_does_not_cover_is_irreversible(server):
    for line in ("rm -rf ~/.codex/sessions", "dropdb shop", "git push", "dd if=image of=/dev/sdz"):
        assert FLAG_IRREVERSIBLE in get_preview_flags(server, line), line


def test_removal_over_quota_fails_unless_approved_as_irreversible(tmp_path):
    with SubprocessServer(tmp_path / "server", "record", backups__quota="1MiB") as server:
        content = os.urandom(2 << 20)
        server.write_files({"big": content, "clear.sh": b"echo > big\n"})
        action = server.agent.run("sh clear.sh")
        assert (get_state(action), (server.root / "big").read_bytes() == content) == ("FAILED", True)
        assert b"backups.quota" in server.agent.output(action.id)
        assert "quota" in action.run.summary
        action = server.agent.run("echo > big")
        assert (get_state(action), FLAG_IRREVERSIBLE in action.flags) == ("PENDING", True)
        server.approve_action(action)
        assert (server.root / "big").read_bytes() == b"\n"


def test_intent_claimed_during_background_run_blocks_its_writes(server):
    server.write_files({"api/log": b""})
    action = server.agent.run("while echo x >> api/log; do sleep 0.05; done", background=True)
    wait_until((server.root / "api/log").read_bytes)
    server.create_client("bo", "agent").claim(["api"], ttl=60)
    wait_until(lambda: get_state(server.agent.get(action.id)) == "EXECUTED")
    assert b"interlock: Rule " in server.agent.output(action.id)
    assert get_state(server.agent.run("touch next")) == "EXECUTED"


def test_killed_tracer_ends_run_and_keeps_before_images(server):
    server.write_files({"draft": b"only copy\n"})
    line = (
        f"rm draft; {make_lock_command('lock')} & until [ -s lock ]; do sleep 0.01; done; kill -9 $PPID; wait"
    )
    action = server.agent.run(line)
    assert (get_state(action), action.reason) == ("FAILED", "EXECUTOR_FAILED")
    wait_until(lambda: not is_locked(server.root / "lock"))
    server.undo_action(action, paths=["draft"])
    assert (server.root / "draft").read_bytes() == b"only copy\n"


def test_sigterm_handler_can_write_after_cancel(any_server):
    line = "trap 'echo saved > state; exit' TERM; touch started; while :; do sleep 0.01; done"
    action = any_server.agent.run(line, background=True)
    wait_until((any_server.root / "started").exists)
    any_server.agent.cancel(action.id)
    wait_until(lambda: get_state(any_server.agent.get(action.id)) == "CANCELLED")
    assert [touched.path for touched in any_server.agent.get(action.id).paths] == ["started", "state"]


def test_daemon_client_is_scanned_as_well(server):
    server.write_files({"tmux": b"touch started; until test -e by-daemon; do sleep 0.01; done\n"})
    (server.root / "tmux").chmod(0o755)
    action = server.agent.run("./tmux", background=True)
    wait_until((server.root / "started").exists)
    server.write_files({"by-daemon": b"1\n"})
    wait_until(lambda: get_state(server.agent.get(action.id)) == "EXECUTED")
    assert "by-daemon" in [touched.path for touched in server.agent.get(action.id).paths]


def test_line_that_names_sudo_runs_without_no_new_privs(server):
    with open("/proc/self/status") as status:
        own_value = next(row for row in status if row.startswith("NoNewPrivs")).split()[1].encode()
    line = "touch made; grep NoNewPrivs /proc/self/status"
    actions = [server.agent.run(line), server.agent.run(f"false && sudo true; {line}")]
    assert [server.agent.output(action.id).split()[1] for action in actions] == [b"1", own_value]


def test_sudo_failure_in_script_is_explained(server):
    server.write_files({"setup.sh": b"""echo 'sudo: The "no new privileges" flag is set' >&2; exit 1\n"""})
    action = server.agent.run("sh setup.sh")
    assert "no_new_privs" in action.run.summary
    assert b"no_new_privs" in server.agent.output(action.id)


@pytest.mark.parametrize("is_traced", [True, False])
def test_preview_names_capture_method(tmp_path, is_traced):
    with SubprocessServer(tmp_path / "server", capture__trace=is_traced) as server:
        notes = server.reviewer.detail(server.agent.run("touch a").id).preview.notes
        assert any("capture.trace" in note for note in notes) != is_traced
        assert any("node_modules" in note for note in notes) != is_traced
