"""The terminal executor through a real server, confined and unconfined."""

import signal

import pytest

from interlock import proposals
from interlock.v1.action_pb2 import FLAG_UNCONFINED
from support.checks import assert_raises_reason, generate_timeouts, get_state, wait_until
from support.commands import is_locked, make_lock_command, require_bubblewrap, require_tracing
from support.subprocess_server import SubprocessServer


def create_server(directory, confine):
    if confine:
        require_bubblewrap()
    server = SubprocessServer(directory, terminal__confine=confine, terminal__pass_environment='["PASSED_*"]')
    (directory / "startup").write_text("echo started up")
    server.env |= {"MY_TOKEN": "hidden", "PASSED_TOKEN": "shown", "BASH_ENV": str(directory / "startup")}
    server.env["BASH_FUNC_printenv%%"] = "() { echo replaced; }"
    server.confined = confine
    return server


@pytest.fixture(scope="module", params=[True, False], ids=["confined", "unconfined"])
def server(request, tmp_path_factory):
    with create_server(tmp_path_factory.mktemp("terminal"), request.param) as server:
        yield server


def start_command(server, line):
    action = server.agent.run(line)
    return server.reviewer.approve(action.id, action.digest, detach=True)


def test_failed_command_reports_exit_code_and_withholds_output_from_monitor(server):
    action = server.approve_action(server.agent.run("echo private; echo words >&2; exit 3"), expect="FAILED")
    assert (action.reason, action.exit_code) == ("EXIT_CODE", 3)
    assert server.agent.output(action.id) == b"private\nwords\n"
    assert "private" not in str(server.monitor.get(action.id))


def test_environment_excludes_credentials_and_startup_code(server):
    output = server.agent.output(server.approve_action(server.agent.run("printenv")).id)
    assert b"PASSED_TOKEN=shown\n" in output
    assert not [word for word in (b"hidden", b"INTERLOCK_", b"started up", b"replaced") if word in output]


@pytest.fixture(params=[True, False], ids=["confined", "unconfined"])
def scanning_server(request, tmp_path):
    server = create_server(tmp_path, request.param)
    server.env["INTERLOCK_CAPTURE__TRACE"] = "false"
    with server:
        yield server


def test_preview_shows_line_directory_timeout_and_confinement(scanning_server):
    server = scanning_server
    server.write_files({"sub/keep": b""})
    agent = server.create_client("ada", "agent", workspace=server.root / "sub")
    action = agent.run("-x 2>/dev/null; pwd >  where", timeout=90)
    preview = agent.detail(action.id).preview
    assert preview.text == "-x 2>/dev/null; pwd >  where"
    notes = " ".join(preview.notes)
    assert all(fact in notes for fact in ("sub/", "90s", "node_modules", "64.0 MiB"))
    assert ("Not confined" in notes) != server.confined
    assert ("Not confined" in server.agent.entries("terminal")[0].notes[0]) != server.confined
    executed = server.approve_action(action)
    assert (server.root / "sub/where").read_text() == f"{server.root}/sub\n"
    assert ([touched.path for touched in executed.paths], executed.undoable) == (["sub/where"], True)


def test_digest_depends_on_request_not_file_content(server):
    def get_digest(line="touch made", **options):
        return server.agent.preview(proposals.run(line, **options)).action.digest

    first = get_digest()
    others = [
        get_digest("touch  made"),
        get_digest(timeout=5),
        get_digest(background=True),
        get_digest(unconfined=True),
    ]
    assert len({first, *others}) == 5
    server.write_files({"made": b"1"})
    assert get_digest() == first


@pytest.mark.parametrize(
    ("reason", "line", "options"),
    [
        ("INVALID_REQUEST", " \n", {}),
        ("INVALID_REQUEST", "echo \0", {}),
        ("INVALID_REQUEST", "true", {"timeout": 0}),
        ("INVALID_REQUEST", "true", {"timeout": -1}),
        ("INVALID_REQUEST", "true", {"timeout": 1e9}),
        ("INVALID_REQUEST", "true", {"timeout": 1, "background": True}),
        ("LIMIT_EXCEEDED", "#" * 2**17, {}),
    ],
    ids=["blank", "nul", "zero", "negative", "huge", "background", "long"],
)
def test_propose_invalid_command_is_rejected(server, reason, line, options):
    with assert_raises_reason(reason):
        server.agent.run(line, **options)


def test_line_of_maximum_length_runs(server):
    assert (
        server.agent.output(server.approve_action(server.agent.run("printenv PAGER #".ljust(2**17 - 1))).id)
        == b"cat\n"
    )


def test_timeout_terminates_descendants_and_changes_are_undoable(server):
    line = f"trap 'echo cleaned; exit' TERM; {make_lock_command('timed')} & wait"
    for timeout_seconds in generate_timeouts(0.5):
        action = server.approve_action(server.agent.run(line, timeout=timeout_seconds), expect="FAILED")
        if "timed" in server.read_files():
            break
    assert (action.reason, server.agent.output(action.id)) == ("TIMED_OUT", b"cleaned\n")
    assert not is_locked(server.root / "timed")
    server.undo_action(action)
    assert "timed" not in server.read_files()


def test_leftover_process_gets_sigterm_and_is_reported(server):
    background_job = "(trap 'echo cleaned; exit' TERM; echo > ready; sleep 60 & wait) &"
    action = server.approve_action(
        server.agent.run(f"rm -f ready; {background_job} until [ -s ready ]; do sleep 0.01; done")
    )
    assert (server.agent.output(action.id), "background" in action.run.summary) == (b"cleaned\n", True)
    assert "background" not in server.approve_action(server.agent.run("touch ready")).run.summary


def test_cancel_streaming_command_terminates_descendants(server):
    action = start_command(server, f"echo up; set -m; {make_lock_command('cancelled')} & wait")
    assert next(chunk.data for chunk in server.agent.stream_output(action.id) if chunk.data) == b"up\n"
    wait_until(lambda: is_locked(server.root / "cancelled"))
    action = server.agent.cancel(action.id)
    assert (get_state(action), action.undoable, is_locked(server.root / "cancelled")) == (
        "CANCELLED",
        True,
        False,
    )


def test_background_run_returns_at_once_and_is_captured_until_cancelled(server):
    server.write_files({"draft": b"unsaved\n"})
    line = f"rm draft; {make_lock_command('serving')}"
    action = server.approve_action(server.agent.run(line, background=True), expect="EXECUTING")
    wait_until(lambda: is_locked(server.root / "serving"))
    action = server.agent.cancel(action.id)
    assert (get_state(action), action.undoable, is_locked(server.root / "serving")) == (
        "CANCELLED",
        True,
        False,
    )
    server.undo_action(action, paths=["draft"])
    assert server.read_files()["draft"] == b"unsaved\n"


def test_oversized_output_keeps_head_and_tail(server):
    action = server.approve_action(server.agent.run("echo head; head -c 40000000 /dev/zero; echo tail"))
    output = server.agent.output(action.id)
    assert (output[:5], output[-5:], len(output) < 18 * 2**20) == (b"head\n", b"tail\n", True)


def test_capture_is_skipped_only_for_fully_read_only_line(server):
    def is_undoable(line):
        return server.agent.preview(proposals.run(line)).action.undoable

    assert not is_undoable("ls | wc -l")
    assert all(map(is_undoable, ["ls > f", "ls; > f", "ls; x=$(touch f)", "ls; (( 1 ))", "ls; touch f"]))


def test_approve_line_that_is_no_longer_read_only_is_reevaluated(server):
    server.write_files({"notes": b"mine\n", "../outside": b"theirs\n"})
    action = server.agent.run("cat notes")
    (server.root / "notes").unlink()
    (server.root / "notes").symlink_to("../outside")
    with assert_raises_reason("FILE_CHANGED"):
        server.reviewer.approve(action.id, action.digest)
    assert (get_state(server.agent.get(action.id)), server.agent.output(action.id)) == ("PENDING", b"")


def test_unconfined_command_is_flagged_and_can_write_outside(server):
    action = server.approve_action(server.agent.run("echo 1 > ../escaped", unconfined=True))
    assert (FLAG_UNCONFINED in action.flags, (server.root.parent / "escaped").read_text()) == (True, "1\n")


@pytest.mark.parametrize("confine", [True, False], ids=["confined", "unconfined"])
@pytest.mark.parametrize("is_traced", [True, False], ids=["traced", "scanned"])
def test_server_exit_terminates_command_without_rerun(tmp_path, confine, is_traced):
    if is_traced:
        require_tracing()
    server = create_server(tmp_path, confine)
    server.env["INTERLOCK_CAPTURE__TRACE"] = str(is_traced)
    with server:
        for stop_signal, uncertain in [(signal.SIGKILL, not is_traced), (signal.SIGTERM, False)]:
            lock = server.root / stop_signal.name
            action = start_command(server, f"set -m; {make_lock_command(stop_signal.name)} & wait")
            wait_until(lambda lock=lock: is_locked(lock))
            server.kill(signal_number=stop_signal)
            wait_until(lambda lock=lock: not is_locked(lock))
            server.start()
            action = server.agent.wait(action.id, 20)
            assert (get_state(action), action.reason, lock.read_bytes()) == ("INTERRUPTED", "CUT_OFF", b"\n")
            assert [(touched.path, touched.uncertain) for touched in action.paths] == [
                (stop_signal.name, uncertain)
            ]


def test_command_survives_restart_of_other_services(tmp_path):
    with SubprocessServer(tmp_path, split=True) as server:
        action = start_command(
            server, "echo before | tee -a log; until [ -e go ]; do sleep 0.02; done; echo after; exit 3"
        )
        wait_until(lambda: server.agent.output(action.id))
        server.kill("guarded-action", "file-mutation")
        server.write_files({"go": b""})
        server.start("guarded-action", "file-mutation")
        action = server.agent.wait(action.id, 20)
        assert (action.exit_code, server.agent.output(action.id)) == (3, b"before\nafter\n")
        server.undo_action(action, paths=["log"])
        assert server.read_files() == {"go": b""}


def test_command_runs_in_directory_with_backslash(server):
    server.write_files({"out\\dir/keep": b""})
    agent = server.create_client("ada", "agent", workspace=server.root / "out\\dir")
    action = server.approve_action(agent.run("pwd"))
    assert agent.output(action.id).decode() == f"{server.root}/out\\dir\n"
