"""An intent blocks other sessions' changes to its paths."""

import asyncio
from collections import Counter

import pytest

from interlock.proposals import delete, edit, mkdir, move, together, write
from interlock.v1.intent_pb2 import IntentStep
from interlock_file_mutation.intents import store
from support.checks import assert_raises_reason, get_state
from support.in_process_server import InProcessServer
from support.service_harness import wait_until_async

FILES = {"src/a": b"1\n", "src/deep/b": b"1\n", "srcs": b"1\n", "other": b"1\n"}


async def list_intent_steps(server):
    events = [event for event in await server.list_events() if event.HasField("intent")]
    return [(IntentStep.Name(e.intent.step).removeprefix("INTENT_STEP_"), e.actor) for e in events]


@pytest.mark.parametrize(
    ("claimed", "blocked", "allowed"),
    [
        (
            "src",
            [
                edit("src/a", "1", "2"),
                write("src/new/f", b""),
                mkdir("src/new"),
                delete("src"),
                edit("link/a", "1", "2"),
            ],
            [edit("srcs", "1", "2"), delete("link")],
        ),
        (
            "./src/",
            [move("other", "src/f"), move("src/a", "f"), together(delete("other"), delete("src/a"))],
            [],
        ),
        (
            "src/deep/b",
            [delete("src"), move("src/deep", "deep")],
            [delete("src/a"), write("src/deep/c", b"")],
        ),
        (
            "new/dir/f",
            [write("new/dir/f", b""), write("new", b"")],
            [write("new/dir/g", b""), mkdir("new/dir")],
        ),
        ("link/a", [edit("src/a", "1", "2"), delete("link")], [write("link/c", b"")]),
        (".", [write("f", b""), delete("src/deep/b")], []),
    ],
)
async def test_claim_blocks_only_overlapping_changes(tmp_path, claimed, blocked, allowed):
    async with InProcessServer(tmp_path, "flow") as server:
        server.write_files(FILES)
        (server.root / "link").symlink_to("src")
        intent, other = await server.agent.claim(claimed), server.create_client("bo", "agent")
        for change in blocked:
            with assert_raises_reason("INTENT_CONFLICT") as caught:
                await other.propose(change)
            assert (caught.value.metadata["holder"], caught.value.metadata["intent"]) == ("ada", intent.id)
            for exempt in (server.agent, server.reviewer):
                assert get_state((await exempt.preview(change)).action) == "APPROVED"
        for change in allowed:
            assert get_state((await other.preview(change)).action) == "APPROVED"
        assert (get_state(await other.read("src/a")), server.read_files()) == ("EXECUTED", FILES)


async def test_claim_blocks_pending_action_and_undo(tmp_path):
    async with InProcessServer(tmp_path) as server:
        executed = await server.approve_action(await server.agent.write("done", b"1"))
        pending = await server.agent.write("f", b"1")
        await server.create_client("bo", "agent").claim(["f", "done"])
        with assert_raises_reason("INTENT_CONFLICT"):
            await server.reviewer.approve(pending.id, pending.digest, only=["f"])
        failed = await server.approve_action(await server.reviewer.get(pending.id), "FAILED")
        assert (failed.reason, "bo" in failed.guidance) == ("INTENT_CONFLICT", True)
        with assert_raises_reason("INTENT_CONFLICT"):
            await server.agent.undo(executed.id)
        assert server.read_files() == {"done": b"1"}
        assert get_state(await server.reviewer.undo(executed.id)) == "EXECUTED"


async def test_claim_concurrent_overlapping_calls_grant_one(tmp_path):
    async with InProcessServer(tmp_path) as server:
        requested_paths = ["a", "a/b", "a/b/c", ".", "a/b"]
        calls = [
            server.create_client("ada", "agent", session=f"s{n}").claim([f"own{n}", p])
            for n, p in enumerate(requested_paths)
        ]
        results = await asyncio.gather(*calls, return_exceptions=True)
        assert [a.reason for a in results if isinstance(a, Exception)] == ["INTENT_CONFLICT"] * 4
        assert await server.agent.intents() == [a for a in results if not isinstance(a, Exception)]


async def test_renewed_intent_survives_restart_until_released(tmp_path):
    async with InProcessServer(tmp_path, "flow") as server:
        other = server.create_client("bo", "agent")
        intent = await server.agent.claim("f", ttl=30, request_id="r")
        assert await server.agent.claim("./f", ttl=30, request_id="r") == intent
        for client, path in ((server.agent, "g"), (server.create_client("ada", "agent", session="s"), "f")):
            with assert_raises_reason("REQUEST_ID_REUSED"):
                await client.claim(path, request_id="r")
        renewed = await server.agent.renew(intent.id[:6], ttl=600)
        assert renewed.expires_at.seconds >= intent.expires_at.seconds + 570
        await server.restart("file-mutation")
        assert await other.intents() == [renewed]
        with assert_raises_reason("INTENT_CONFLICT"):
            await other.write("f", b"1")
        for call in (other.renew, other.release, server.reviewer.renew):
            with assert_raises_reason("PERMISSION_DENIED"):
                await call(intent.id)
        assert [await server.agent.release(intent.id) for _ in range(2)] == [renewed, None]
        assert get_state(await other.write("f", b"1")) == "EXECUTED"
        assert await list_intent_steps(server) == [
            ("CLAIMED", "ada"),
            ("RENEWED", "ada"),
            ("RELEASED", "ada"),
        ]
        assert await other.intents() == []


async def test_intent_after_ttl_expires(tmp_path):
    async with InProcessServer(tmp_path, "flow") as server:
        intent = await server.agent.claim("f", ttl=0.05)
        await asyncio.sleep(0.06)
        assert get_state(await server.create_client("bo", "agent").write("f", b"1")) == "EXECUTED"
        with assert_raises_reason("NOT_FOUND"):
            await server.agent.renew(intent.id)

        async def has_expiry_event():
            return await list_intent_steps(server) == [("CLAIMED", "ada"), ("EXPIRED", "ada")]

        await wait_until_async(has_expiry_event)


async def test_override_requires_reviewer(tmp_path):
    async with InProcessServer(tmp_path) as server:
        _, second = await server.agent.claim("a/f"), await server.agent.claim("b")
        with assert_raises_reason("PERMISSION_DENIED"):
            await server.create_client("bo", "agent").claim("a", override=True)
        with assert_raises_reason("INTENT_CONFLICT"):
            await server.reviewer.claim("a")
        own = await server.reviewer.claim("a", override=True)
        await server.reviewer.release(second.id)
        assert await server.agent.intents() == [own]
        assert (await list_intent_steps(server))[2:] == [
            ("OVERRIDDEN", "rex"),
            ("CLAIMED", "rex"),
            ("OVERRIDDEN", "rex"),
        ]


async def test_intents_are_isolated_by_session_and_workspace(tmp_path):
    (tmp_path / "other").mkdir()
    async with InProcessServer(tmp_path) as server:
        await server.reviewer.add_workspace(tmp_path / "other")
        first, second = (server.create_client("ada", "agent", session=session) for session in "12")
        limited = server.create_client("ada", "agent", session="1", workspace="other", workspaces=["other"])
        closed, retained, elsewhere = (
            await first.claim("a"),
            await second.claim("b"),
            await limited.claim("a"),
        )
        with assert_raises_reason("INTENT_CONFLICT"):
            await second.write("a", b"1")
        assert await limited.release(closed.id) is None
        assert await limited.intents() == await limited.close_session() == [elsewhere]
        assert [await first.close_session() for _ in range(2)] == [[closed], []]
        assert await first.intents() == [retained]


async def test_claim_invalid_request_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "_MAX_INTENTS_PER_HOLDER", 1)
    async with InProcessServer(tmp_path) as server:
        (server.root / "out").symlink_to(tmp_path)
        for reason, paths, ttl in [
            ("INVALID_PATH", ["ok", "../f"], None),
            ("INVALID_PATH", "/f", None),
            ("INVALID_PATH", "", None),
            ("PATH_OUTSIDE_WORKSPACE", "out/f", None),
            ("PATH_PROTECTED", ".git/config", None),
            ("INVALID_REQUEST", "f", 10**6),
            ("LIMIT_EXCEEDED", map(str, range(1001)), None),
        ]:
            with assert_raises_reason(reason):
                await server.agent.claim(paths, ttl)
        await server.agent.claim("f")
        with assert_raises_reason("LIMIT_EXCEEDED") as caught:
            await server.agent.claim("g")
        assert caught.value.metadata["limit"] == "intents"


async def test_conflict_check_with_many_intents_visits_each_change_once(tmp_path, monkeypatch):
    lookup_counts = Counter()
    monkeypatch.setattr(store, "get_path_key", lambda path: lookup_counts.update([path]) or path)
    async with InProcessServer(tmp_path) as server:
        for number in range(10):
            await server.agent.claim(f"claimed/{number}")
        await server.create_client("bo", "agent").propose(write("free", b""))
    assert lookup_counts == {"free": 1}
