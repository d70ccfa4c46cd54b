"""How changes are attributed while a background run is scanned."""

import pytest

from support.checks import wait_until
from support.subprocess_server import SubprocessServer


@pytest.fixture
def server(tmp_path):
    with SubprocessServer(tmp_path, "record", capture__trace=False) as server:
        yield server


def test_command_beside_background_run_is_undone_without_naming_paths(server):
    server.write_files({"draft": b"unsaved\n"})
    background_run = server.agent.run("touch started; sleep 60", background=True)
    wait_until((server.root / "started").exists)
    removal = server.agent.run("rm draft")
    assert [(touched.path, touched.uncertain) for touched in removal.paths] == [("draft", False)]
    server.undo_action(removal)
    assert server.read_files()["draft"] == b"unsaved\n"
    server.agent.cancel(background_run.id)


def test_file_saved_during_background_run_is_uncertain(server):
    background_run = server.agent.run("touch started; sleep 60", background=True)
    wait_until((server.root / "started").exists)
    server.write_files({"notes": b"saved in an editor\n"})
    cancelled = server.agent.cancel(background_run.id)
    assert {touched.path: touched.uncertain for touched in cancelled.paths} == {
        "notes": True,
        "started": True,
    }
