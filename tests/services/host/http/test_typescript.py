"""The TypeScript client and its examples, in Node against a real server."""

import fcntl
import json
import shutil
import signal
import subprocess
from contextlib import contextmanager

import grpc
import pytest

from interlock import proposals
from interlock.v1.executor_pb2 import ProbeRequest
from interlock.v1.executor_pb2_grpc import ExecutorServiceStub
from interlock.v1.registry_pb2 import CAPABILITY_EXECUTOR_READY
from support.checks import assert_raises_reason, require_available, wait_until
from support.locations import REPOSITORY_ROOT
from support.subprocess_server import SubprocessServer

PACKAGE = REPOSITORY_ROOT / "clients" / "typescript"


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory):
    require_available(shutil.which("node") and shutil.which("npm"), "Node with npm")
    with (PACKAGE / "package.json").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Parallel workers share one build.
        subprocess.run(["make", "--silent", "typescript"], cwd=REPOSITORY_ROOT, check=True)
    with SubprocessServer(tmp_path_factory.mktemp("typescript"), limits__pending=2000) as server:
        yield server


@contextmanager
def start_example(server, name, token, *arguments):
    command = ["node", PACKAGE / "dist" / "examples" / f"{name}.js", *arguments]
    env = server.env | {"INTERLOCK_URL": server.web, "INTERLOCK_TOKEN": token}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout
        finally:
            process.kill()


def test_lock_file_has_integrity_and_no_resolved_url():
    packages = json.loads((PACKAGE / "package-lock.json").read_text())["packages"]
    assert [name for name, package in packages.items() if "resolved" in package] == []
    assert [name for name, package in packages.items() if "integrity" not in package] == [""]


def test_client_suite_passes(shared_server):
    tokens = {
        f"{role.upper()}_TOKEN": shared_server.issue_token(role, role) for role in ("agent", "reviewer")
    }
    env = (
        shared_server.env
        | tokens
        | {"INTERLOCK_URL": shared_server.web, "WORKSPACE": str(shared_server.root)}
    )
    subprocess.run(["node", PACKAGE / "dist" / "test" / "client.test.js"], env=env, check=True, timeout=30)


def test_monitor_example_across_restarts_prints_each_event_once(shared_server):
    shared_server.agent.write("before.txt", "x")
    with start_example(shared_server, "monitor", shared_server.issue_token("screen", "monitor")) as lines:
        printed = [lines.readline()]
        for signal_number in (signal.SIGKILL, signal.SIGTERM):
            shared_server.kill(signal_number=signal_number)
            shared_server.start()
            last = shared_server.approve_action(shared_server.agent.write(f"{signal_number.name}.txt", "x"))
        while f"{last.id} EXECUTED" not in printed[-1]:
            printed.append(next(lines))
    events = (event for event in shared_server.monitor.watch() if event.HasField("action"))
    assert [line.split()[0] for line in printed] == [next(events).cursor for _ in printed]


def test_executor_example_runs_only_approved_action(shared_server, tmp_path):
    with start_example(
        shared_server,
        "executor",
        shared_server.issue_token("notes", "executor", families=["notes"]),
        tmp_path,
    ) as lines:
        address = lines.readline().split()[-1]
        wait_until(
            lambda: any(
                (entry.family, entry.capability) == ("notes", CAPABILITY_EXECUTOR_READY)
                for entry in shared_server.monitor.entries()
            )
        )
        action = shared_server.agent.propose(proposals.other("notes", "add", {"text": "Ship it"}))
        assert shared_server.reviewer.detail(action.id).preview.text == "Ship it"
        assert not (tmp_path / "notes.txt").exists()
        shared_server.approve_action(action)
        assert (tmp_path / "notes.txt").read_text() == "Ship it\n"
        with assert_raises_reason("INVALID_REQUEST"):
            shared_server.agent.propose(proposals.other("notes", "add", {"text": 1}))
        with grpc.insecure_channel(address) as channel, pytest.raises(grpc.RpcError) as caught:
            ExecutorServiceStub(channel).Probe(ProbeRequest(), timeout=10)
        assert caught.value.code() == grpc.StatusCode.UNAUTHENTICATED
