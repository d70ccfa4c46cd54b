"""Every service inside the caller's process."""

import gc
import logging
import signal
import subprocess
import sys
from urllib.request import ProxyHandler, build_opener

import pytest

from interlock import AsyncClient
from interlock.proposals import together, write
from interlock_host.embedding import embed, embed_async
from support.checks import assert_raises_reason, get_state


def read_process_state():
    loggers = [logging.getLogger(name) for name in ("", "uvicorn.access", "uvicorn.error")]
    return (
        [signal.getsignal(number) for number in signal.valid_signals()],
        [(logger.level, logger.disabled, logger.propagate, [*logger.handlers]) for logger in loggers],
        (gc.get_threshold(), gc.get_freeze_count(), gc.isenabled()),
    )


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


def test_example_runs_and_undoes_delivery(pytestconfig):
    example = pytestconfig.rootpath / "examples" / "embedding.py"
    process = subprocess.run([sys.executable, example], capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "")
    for expected in ("EXECUTED", "SUCCEEDED", "names are ['apple', 'plum']", "they are ['plum', 'apple']"):
        assert expected in process.stdout


def test_embed_keeps_process_signals_logging_and_gc(tmp_path, project, caplog):
    caplog.set_level(logging.INFO)
    before = read_process_state()
    with embed(tmp_path / "home", project) as interlock:
        assert get_state(interlock.reviewer.run("touch made")) == "EXECUTED"
        with build_opener(ProxyHandler({})).open(interlock.web) as page:
            assert page.status == 200
        logging.getLogger("uvicorn.error").warning("the program's own")
        assert read_process_state() == before
    assert (project / "made").exists()
    assert [record.message for record in caplog.records if "uvicorn" in record.name] == ["the program's own"]


async def test_embed_error_in_block_unlocks_home_and_keeps_pending_action(tmp_path, project):
    with pytest.raises(ZeroDivisionError):  # noqa: PT012
        async with (
            embed_async(tmp_path / "home", [project]) as interlock,
            AsyncClient(interlock.address, interlock.agent_token("ada")) as agent,
        ):
            action = await agent.write("a", b"1")
            raise ZeroDivisionError
    assert not (tmp_path / "home" / "server.json").exists()
    async with embed_async(tmp_path / "home") as interlock:
        assert get_state(await interlock.reviewer.approve(action.id, action.digest)) == "EXECUTED"
    assert (project / "a").read_bytes() == b"1"


def test_embed_failed_start_unlocks_home(tmp_path, project):
    home = tmp_path / "home"
    with assert_raises_reason("INVALID_REQUEST"), embed(home, project, limits={"pahts": 1}):
        pass
    with assert_raises_reason("INVALID_PATH"), embed(home, tmp_path / "missing"):
        pass
    with embed(home, project, limits={"paths": 1}) as interlock:
        with assert_raises_reason("IN_USE"), embed(home):
            pass
        with assert_raises_reason("LIMIT_EXCEEDED"):
            interlock.reviewer.propose(together(write("a", b""), write("b", b"")))
