"""An agent observes the same whatever the content is of a file that it may not read without asking."""

import pytest

from interlock import proposals
from interlock.errors import InterlockError
from interlock.proposals import delete, edit, move, patch, together, write
from interlock.v1.guarded_action_pb2 import ListActionsRequest
from interlock.v1.proposal_pb2 import Proposal
from support.checks import assert_raises_reason, compute_sha256, get_state
from support.in_process_server import InProcessServer

GUESS, OTHER_CONTENT = b"KEY=3\n", b"KEY=4\nKEY=4\nlonger\n"
POLICY = """
extends = "record"
rule = [
    {name = "vault", decision = "ask", paths = "vault/", effects = "read"},
    {name = "locked", decision = "deny", paths = "locked/"},
]
"""


def build_read(path):
    proposal = proposals.read(path)
    proposal.read.expected_sha256 = compute_sha256(GUESS)
    return proposal


def build_delegated_edit(path):
    proposal = Proposal(delegated=True)
    proposal.MergeFrom(edit(path, "KEY=3", "x"))
    return proposal


PROBES = {
    "edit": lambda path: edit(path, "KEY=3", "x"),
    "ambiguous edit": lambda path: edit(path, "KEY", "x"),
    "edit without effect": lambda path: edit(path, "KEY=3", "KEY=3"),
    "delegated edit": build_delegated_edit,
    "patch": lambda path: patch(f"--- a/{path}\n+++ b/{path}\n@@ -1 +1 @@\n-KEY=3\n+x\n"),
    "copy": lambda path: patch(f"diff --git a/{path} b/out\ncopy from {path}\ncopy to out\n"),
    "write with hash": lambda path: write(path, b"x", compute_sha256(GUESS)),
    "read with hash": build_read,
    "delete": delete,
    "delete with hash": lambda path: delete(path, compute_sha256(GUESS)),
    "delete and recreate": lambda path: together(delete(path), write(path, GUESS)),
    "move": lambda path: move(path, "out"),
    "move and edit": lambda path: together(move(path, "out"), edit("out", "KEY=3", "x")),
    "edit and fail": lambda path: together(edit(path, "KEY=3", "x"), delete("missing")),
    "edit and write": lambda path: together(edit(path, "KEY=3", "x"), write("out", b"x")),
    "edit and denied write": lambda path: together(edit(path, "KEY=3", "x"), write("locked/out", b"x")),
}


def normalize_action(action):
    """Returns the text of `action` without the fields that differ between any two actions."""
    for field in ("id", "digest", "created_at", "expires_at", "run"):
        action.ClearField(field)
    action.verdict.ClearField("decided_at")
    return str(action)


async def collect_observations(server, proposal):
    """Returns everything that the proposer and a second agent can obtain about `proposal`."""
    try:
        dry_run = await server.agent.preview(proposal)
        action = await server.agent.propose(proposal, digest=dry_run.action.digest)
    except InterlockError as error:
        return [str(error), error.metadata]
    await server.reviewer.detail(action.id)
    detail, other_agent = await server.agent.detail(action.id), server.create_client("bo", "agent")
    listed = await server.agent._actions.ListActions(ListActionsRequest(filter={"path": "out"}))
    actions = [
        await server.agent.get(action.id),
        await other_agent.get(action.id),
        *(observed for observed in listed.actions if observed.id == action.id),
        *(event.action for event in await server.list_events() if event.action_id == action.id),
    ]
    if get_state(action) == "PENDING":
        await server.reviewer.reject(action.id)
    previews = [str(dry_run.preview), str(detail.preview), detail.divisible]
    return previews + [
        normalize_action(observed) for observed in (dry_run.action, action, detail.action, *actions)
    ]


@pytest.mark.parametrize("probe", PROBES)
async def test_observations_do_not_depend_on_content(tmp_path, probe):
    async with InProcessServer(tmp_path, POLICY) as server:
        for path in (".env", "vault/key", "locked/key"):
            observations = []
            for content in (GUESS, OTHER_CONTENT):
                server.write_files({path: content})
                observations.append(await collect_observations(server, PROBES[probe](path)))
            assert observations[0] == observations[1]
            assert "out" not in server.read_files()


@pytest.mark.parametrize("probe", ["edit", "edit without effect", "write with hash", "read with hash"])
async def test_dry_run_digest_does_not_depend_on_content(tmp_path, probe):
    async with InProcessServer(tmp_path) as server:
        digests = set()
        for content in (GUESS, OTHER_CONTENT):
            server.write_files({".env": content})
            digests.add((await server.agent.preview(PROBES[probe](".env"))).action.digest)
        assert len(digests) == 1


async def test_digest_differs_between_servers_for_same_change(tmp_path):
    digests = set()
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
        async with InProcessServer(tmp_path / name) as server:
            server.write_files({".env": GUESS})
            digests.add((await server.agent.preview(delete(".env"))).action.digest)
            await server.restart("guarded-action")
            assert (await server.agent.preview(delete(".env"))).action.digest in digests
    assert len(digests) == 2


async def test_reviewer_sees_refusal_and_approval_fails_action(tmp_path):
    async with InProcessServer(tmp_path) as server:
        server.write_files({".env": OTHER_CONTENT})
        action = await server.agent.edit(".env", "KEY=4", "x")
        assert "AMBIGUOUS_MATCH" in str((await server.reviewer.detail(action.id)).preview.notes)
        failed = await server.approve_action(action, "FAILED")
        assert (failed.reason, server.read_files()) == ("AMBIGUOUS_MATCH", {".env": OTHER_CONTENT})
        assert not any(map(str.isdigit, failed.guidance))


async def test_concealed_action_stays_pending_while_file_changes(tmp_path):
    async with InProcessServer(tmp_path) as server:
        server.write_files({".env": OTHER_CONTENT})
        action = await server.agent.edit(".env", "KEY=3", "x")
        for content in (GUESS, OTHER_CONTENT, GUESS):
            server.write_files({".env": content})
            action = await server.reviewer.get(action.id)
            assert get_state(action) == "PENDING"
        assert action.paths[0].before_sha256 == compute_sha256(GUESS)
        await server.approve_action(action)
        assert server.read_files() == {".env": b"x\n"}
        visible = str([await server.agent.detail(action.id), await server.list_events()])
        assert compute_sha256(GUESS) not in visible
        assert compute_sha256(b"x\n") not in visible
        assert "size" not in visible


async def test_undo_preview_does_not_reveal_conflict(tmp_path):
    async with InProcessServer(tmp_path) as server:
        server.write_files({".env": GUESS})
        undo = proposals.undo(
            [(await server.approve_action(await server.agent.edit(".env", "KEY=3", "x"))).id]
        )
        without_conflict = await collect_observations(server, undo)
        server.write_files({".env": OTHER_CONTENT})
        assert await collect_observations(server, undo) == without_conflict


async def test_approved_read_gives_hash_only_to_proposer(tmp_path):
    async with InProcessServer(tmp_path) as server:
        server.write_files({".env": GUESS})
        action = await server.agent.read(".env")
        assert not action.paths[0].before_sha256
        await server.approve_action(action)
        assert (await server.agent.wait(action.id)).paths[0].before_sha256 == compute_sha256(GUESS)
        listed = await server.create_client("bo", "agent").get(action.id)
        assert not listed.paths[0].before_sha256
        assert str(len(GUESS)) not in listed.run.summary


async def test_hash_is_withheld_only_from_agent_that_rule_restricts(tmp_path):
    async with InProcessServer(
        tmp_path, 'rule = [{name = "bo", decision = "deny", who = "bo", paths = "f"}]'
    ) as server:
        server.write_files({"f": GUESS})
        action = await server.agent.edit("f", "KEY=3", "x")
        assert action.paths[0].before_sha256 == compute_sha256(GUESS)
        assert compute_sha256(GUESS) not in str(await server.create_client("bo", "agent").get(action.id))


async def test_grant_draft_for_concealed_action_is_refused(tmp_path):
    async with InProcessServer(tmp_path, POLICY) as server:
        server.write_files({"vault/key": GUESS})
        action = await server.agent.edit("vault/key", "KEY=3", "x")
        with assert_raises_reason("INVALID_REQUEST"):
            await server.reviewer.draft_grant(action.id)


async def test_unreadable_without_asking_includes_paths_that_wait(tmp_path):
    async with InProcessServer(tmp_path, POLICY) as server:
        paths = [".env", "vault/key", "locked/key", "plain"]
        assert await server.agent.unreadable(paths) == {"locked/key"}
        assert await server.agent.unreadable(paths, without_asking=True) == set(paths[:3])
