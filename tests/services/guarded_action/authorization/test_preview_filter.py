"""Discreet: content goes only to reviewers, and to the proposer if it may read the file without approval."""

import pytest

from interlock import proposals
from interlock.proposals import delete, edit, move, together, write
from interlock.v1.change_set_pb2 import OMISSION_NOT_READABLE
from support.checks import assert_raises_reason, compute_sha256, get_state
from support.in_process_server import InProcessServer

BODY = b"name = plum-otter\nport = 1\n"
NO_VAULT = 'rule = [{name = "vault", decision = "ask", paths = "vault/"}]'


def create_files(server):
    server.write_files({".env": BODY, "vault/f": BODY, "keys/f": BODY, "plain": BODY})
    (server.root / "link").symlink_to(".env")
    (server.root / ".ssh").symlink_to("keys")


@pytest.mark.parametrize(
    ("before", "path"),
    [
        ([], ".env"),
        ([], "vault/f"),
        ([], "link"),
        ([], ".ssh/f"),
        ([move(".env", "out")], "out"),
        ([move("vault", "out")], "out/f"),
        ([move(".env", "mid"), move("mid", "out")], "out"),
        ([move(".ssh/f", "out")], "out"),
    ],
)
async def test_edit_of_restricted_file_discloses_no_content(tmp_path, before, path):
    async with InProcessServer(tmp_path, NO_VAULT) as server:
        create_files(server)
        change = together(*before, edit(path, "port = 1", "port = 2"))
        action = await server.agent.propose(change)
        assert "plum-otter" in str(await server.reviewer.detail(action.id))
        for response in (await server.agent.detail(action.id), await server.agent.preview(change)):
            assert "plum-otter" not in str(response)
            assert OMISSION_NOT_READABLE in [diff.omission for diff in response.preview.diffs]

        near_miss = together(*before, edit(path, "name = ?\nport = 1", "x"))
        with assert_raises_reason("NO_MATCH") as caught:
            await server.reviewer.preview(near_miss)
        assert "plum-otter" in caught.value.metadata["hint"]
        for call in (server.agent.propose, server.agent.preview):
            response = str(await call(near_miss))
            assert "ACTION_STATE_PENDING" in response
            assert "plum-otter" not in response


async def test_delete_overwrite_and_undo_of_restricted_file_disclose_no_content(tmp_path):
    async with InProcessServer(tmp_path, NO_VAULT) as server:
        create_files(server)
        for change in (
            delete("vault"),
            write("link", b"new", compute_sha256(BODY)),
            move("keys/f", ".env", None, compute_sha256(b"new")),
        ):
            done = await server.approve_action(await server.agent.propose(change))
            undo = proposals.undo([done.id])
            assert "plum-otter" not in str(
                [await server.agent.detail(done.id), await server.agent.preview(undo)]
            )
        with assert_raises_reason("PERMISSION_DENIED"):
            await anext(server.agent.backup(done.id, "keys/f"))


async def test_edit_of_readable_file_returns_diffs_and_hints(tmp_path):
    async with InProcessServer(tmp_path) as server:
        create_files(server)
        action = await server.agent.edit("plain", "port = 1", "port = 2")
        assert "plum-otter" in str(await server.agent.detail(action.id))
        with assert_raises_reason("NO_MATCH") as caught:
            await server.agent.edit("plain", "name = ?\nport = 1", "x")
        assert "plum-otter" in caught.value.metadata["hint"]


async def test_sensitive_read_waits_and_hides_output_from_other_callers(tmp_path):
    async with InProcessServer(tmp_path) as server:
        create_files(server)
        action = await server.agent.read("link")
        assert await server.agent.output(action.id) == b""
        await server.approve_action(action)
        assert await server.agent.output(action.id) == await server.reviewer.output(action.id) == BODY
        for other in (server.create_client("bo", "agent"), server.create_client("ada", "monitor")):
            assert get_state(await other.get(action.id)) == "EXECUTED"
            for call in (other.output, other.detail):
                with assert_raises_reason("PERMISSION_DENIED"):
                    await call(action.id)


async def test_listings_events_and_logs_contain_no_content(tmp_path, caplog):
    async with InProcessServer(tmp_path) as server:
        create_files(server)
        await server.agent.read("plain")
        await server.reviewer.undo((await server.approve_action(await server.agent.write("new", BODY))).id)
        stale = await server.agent.edit("plain", "name = plum-otter\nport = 1", "plum-otter")
        server.write_files({"plain": b"name = plum-otter\nport = 3\n"})
        assert get_state(await server.reviewer.get(stale.id)) == "FAILED"
        await server.agent.write("titled", b"", title=f"Fix\n{server.root}/titled")
        visible_text = str(
            [[action async for action in server.reviewer.actions()], await server.list_events(), caplog.text]
        )
        assert [word for word in ("plum-otter", str(tmp_path)) if word in visible_text] == []


async def test_workspace_scoped_token_cannot_access_other_workspaces(tmp_path):
    (tmp_path / "other").mkdir()
    async with InProcessServer(tmp_path) as server:
        await server.reviewer.add_workspace(tmp_path / "other")
        action = await server.agent.write("f", b"1")
        done = await server.reviewer.write("g", b"1")
        limited = server.create_client("lim", "reviewer", workspace="other", workspaces=["other"])
        own = await limited.write("f", b"2")
        for call in (
            limited.get,
            limited.wait,
            limited.detail,
            limited.output,
            limited.reject,
            limited.cancel,
        ):
            with assert_raises_reason("NOT_FOUND"):
                await call(action.id)
        with assert_raises_reason("NOT_FOUND"):
            await limited.approve(action.id, action.digest)
        with assert_raises_reason("INVALID_REQUEST"):
            await limited.propose(proposals.undo([done.id]))
        with assert_raises_reason("PERMISSION_DENIED"):
            await server.create_client("lim", "agent", workspaces=["other"]).write("f", b"2")
        with assert_raises_reason("PERMISSION_DENIED"):
            await limited.freeze()
        with assert_raises_reason("PERMISSION_DENIED"):
            await limited.revoke_tokens("ada")
        assert ([listed async for listed in limited.actions()], (await limited.status()).pending) == (
            [own],
            0,
        )
        assert server.read_files() == {"g": b"1"}
