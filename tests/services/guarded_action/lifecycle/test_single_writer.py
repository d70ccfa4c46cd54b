"""ActionLifecycle is the only writer of an action, and it finishes a commit whose caller is cancelled."""

import asyncio
import re
import threading
from pathlib import Path

import pytest

import interlock_guarded_action
from interlock.v1.guarded_action_pb2 import ApproveRequest
from interlock.v1.identity_pb2 import ROLE_REVIEWER, Identity
from interlock_guarded_action.store.actions import ActionStore
from support.checks import get_state
from support.in_process_server import InProcessServer

PACKAGE_DIRECTORY = Path(interlock_guarded_action.__file__).parent


def find_modules(pattern):
    paths = (path for path in PACKAGE_DIRECTORY.rglob("*.py") if re.search(pattern, path.read_text()))
    return {path.relative_to(PACKAGE_DIRECTORY).as_posix() for path in paths}


@pytest.mark.parametrize(
    ("pattern", "expected_modules"),
    [
        (
            r"\.(insert_action|update_action|store_cancel_request|delete_plan_and_output)\b",
            {"lifecycle/lifecycle.py"},
        ),
        (r"(INTO|UPDATE|DELETE FROM) (actions|plans)\b", {"store/actions.py"}),
        (r"(INTO|UPDATE|DELETE FROM) jobs\b", {"store/actions.py", "store/replicated.py"}),
        (r"\.start_run\b", {"service.py", "lifecycle/run_supervisor.py"}),
        (r"\.shared\b", {"service.py"}),
    ],
)
def test_restricted_operation_appears_only_in_its_owner(pattern, expected_modules):
    assert find_modules(pattern) == expected_modules


def test_sql_on_actions_and_jobs_appears_only_in_store():
    modules = find_modules(r"(FROM|JOIN) (actions|jobs)\b|\bselect_records\b")
    assert {Path(module).parent.name for module in modules} == {"store"}


async def test_approve_cancelled_during_commit_still_runs_action(tmp_path, monkeypatch):
    commit_started, commit_released = threading.Event(), threading.Event()
    update_action = ActionStore.update_action

    def update_after_release(*arguments):
        commit_started.set()
        commit_released.wait(30)
        return update_action(*arguments)

    async with InProcessServer(tmp_path) as server:
        action = await server.agent.write("f", b"1")
        monkeypatch.setattr(ActionStore, "update_action", update_after_release)
        servicer = server.contexts["guarded-action"].servicers["interlock.v1.GuardedActionService"]
        request = ApproveRequest(id=action.id, digest=action.digest)
        approval = asyncio.create_task(servicer.Approve(request, Identity(name="rex", role=ROLE_REVIEWER)))
        assert await asyncio.to_thread(commit_started.wait, 30)
        approval.cancel()
        await asyncio.wait([approval])
        commit_released.set()
        assert approval.cancelled()
        assert get_state(await server.agent.wait(action.id, timeout=30)) == "EXECUTED"
        assert server.read_files() == {"f": b"1"}
