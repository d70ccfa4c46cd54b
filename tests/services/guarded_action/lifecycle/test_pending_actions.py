"""A pending action runs only by an approval or a thaw, and a grant commits together with an approval."""

import pytest

from interlock.proposals import together, write
from interlock.v1.guarded_action_pb2 import ApproveRequest
from interlock_guarded_action.handlers.review import ReviewHandler
from support.checks import assert_raises_reason, get_state
from support.in_process_server import InProcessServer

CONTENT = b"one\n\n\n\n\ntwo\n"
CHANGED_CONTENT = CONTENT + b"three\n"
ALLOW_SOURCE = 'rule = [{name = "source", decision = "allow", paths = "src/"}]'


@pytest.fixture
def server(tmp_path):
    unstarted = InProcessServer(tmp_path)
    unstarted.write_files({"src/a": CONTENT})
    return unstarted


async def create_grant(server, action):
    return await server.reviewer.grant(action.id, await server.reviewer.draft_grant(action.id), "always")


@pytest.mark.parametrize("getter", ["get", "detail"])
@pytest.mark.parametrize("allowed_by", ["grant", "policy"])
async def test_getter_does_not_start_pending_action_that_became_allowed(server, getter, allowed_by):
    async with server:
        action = await server.agent.edit("src/a", "two", "2")
        await (create_grant(server, action) if allowed_by == "grant" else server.use_policy("flow"))
        server.write_files({"src/a": CHANGED_CONTENT})
        await getattr(server.reviewer, getter)(action.id)
        current = await server.agent.get(action.id)
        assert (get_state(current), server.read_files()) == ("PENDING", {"src/a": CHANGED_CONTENT})
        assert current.digest != action.digest
        await server.approve_action(current)


async def test_stale_approval_does_not_run_new_plan_under_grant(server):
    async with server:
        action = await server.agent.edit("src/a", "two", "2")
        await create_grant(server, action)
        server.write_files({"src/a": CHANGED_CONTENT})
        with assert_raises_reason("FILE_CHANGED"):
            await server.reviewer.approve(action.id, action.digest)
        assert (get_state(await server.agent.get(action.id)), server.read_files()) == (
            "PENDING",
            {"src/a": CHANGED_CONTENT},
        )


async def test_thaw_does_not_run_action_that_was_pending_before_freeze(server):
    async with server:
        action = await server.agent.edit("src/a", "two", "2")
        await create_grant(server, action)
        await server.reviewer.freeze()
        held = await server.agent.write("src/b", b"new")
        server.write_files({"src/a": CHANGED_CONTENT})
        await server.reviewer.get(action.id)
        await server.reviewer.thaw()
        await server.wait_for_state(held, "EXECUTED")
        assert get_state(await server.reviewer.get(action.id)) == "PENDING"


async def test_getter_does_not_start_held_action_of_revoked_agent(server):
    async with server:
        await server.use_policy("flow")
        await server.reviewer.freeze()
        action = await server.agent.edit("src/a", "two", "2")
        await server.reviewer.revoke_tokens("ada")
        await server.reviewer.thaw()
        server.write_files({"src/a": CHANGED_CONTENT})
        assert get_state(await server.reviewer.get(action.id)) == "PENDING"


async def test_approve_and_grant_repeated_request_creates_one_grant(server):
    async with server:
        action = await server.agent.edit("src/a", "two", "2")
        arguments = action.id, action.digest, await server.reviewer.draft_grant(action.id), "always"
        response = await server.reviewer.approve_and_grant(*arguments, request_id="once")
        assert await server.reviewer.approve_and_grant(*arguments, request_id="once") == response
        assert (get_state(response.action), await server.reviewer.grants()) == ("EXECUTED", [response.grant])
        assert (await server.agent.write("src/b", b"new")).verdict.grants == [response.grant.id]


@pytest.mark.parametrize(
    ("failure", "reason"),
    [
        ("digest", "DIGEST_MISMATCH"),
        ("likeness", "DIGEST_MISMATCH"),
        ("rejected", "ALREADY_DECIDED"),
        ("file changed", "FILE_CHANGED"),
        ("file replaced", "FILE_CHANGED"),
        ("file changed after check", "FILE_CHANGED"),
    ],
)
async def test_approve_and_grant_failure_leaves_no_grant(server, monkeypatch, failure, reason):
    async with server:
        action = await server.agent.edit("src/a", "two", "2")
        draft = await server.reviewer.draft_grant(action.id)

        async def change_file(_handler, _record):
            server.write_files({"src/a": CHANGED_CONTENT})

        match failure:
            case "digest":
                action.digest = "0" * 64
            case "likeness":
                draft.likeness.directory = ""
            case "rejected":
                await server.reviewer.reject(action.id)
            case "file changed after check":
                monkeypatch.setattr(ReviewHandler, "_require_current", change_file)
            case _:
                server.write_files({"src/a": CHANGED_CONTENT if failure == "file changed" else b"other\n"})
        with assert_raises_reason(reason):
            await server.reviewer.approve_and_grant(action.id, action.digest, draft, "always")
        assert await server.reviewer.grants() == []
        assert b"2" not in server.read_files()["src/a"]


async def test_approve_with_grant_and_selection_is_refused(server):
    async with server:
        action = await server.agent.edit("src/a", "two", "2")
        grant = {"always": True, "shown": (await server.reviewer.draft_grant(action.id)).likeness}
        selection = {"choices": [{"path": "src/a"}]}
        with assert_raises_reason("INVALID_REQUEST"):
            await server.reviewer._actions.Approve(
                ApproveRequest(id=action.id, digest=action.digest, grant=grant, selection=selection)
            )


@pytest.mark.parametrize(
    ("policy", "paths", "expected"),
    [
        ("flow", ["src/b"], False),
        ('extends = "record"', ["src/b"], False),
        (ALLOW_SOURCE, ["src/b", "src/c"], True),
        (f'extends = "flow"\n{ALLOW_SOURCE}', ["src/b"], True),
        (f'extends = "flow"\n{ALLOW_SOURCE}', ["src/b", "other"], False),
    ],
)
async def test_verdict_is_explicit_only_if_user_rules_allow_every_path(server, policy, paths, expected):
    async with server:
        await server.use_policy(policy)
        action = await server.agent.propose(together(*(write(path, b"new") for path in paths)))
        assert (get_state(action), action.verdict.explicit) == ("EXECUTED", expected)


async def test_verdict_is_explicit_for_approval_and_grant_but_not_thaw(server):
    async with server:
        action = await server.agent.edit("src/a", "two", "2")
        await create_grant(server, action)
        assert (await server.approve_action(action)).verdict.explicit
        assert (await server.agent.write("src/b", b"new")).verdict.explicit
        await server.reviewer.freeze()
        held = await server.agent.read("src/a")
        await server.reviewer.thaw()
        assert not (await server.wait_for_state(held, "EXECUTED")).verdict.explicit
