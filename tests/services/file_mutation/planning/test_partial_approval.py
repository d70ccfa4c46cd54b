"""Partial approval: only the files, hunks or amended content that a reviewer accepts are applied."""

import asyncio

import pytest

from interlock.proposals import delete, edit, mkdir, move, together, write
from interlock.v1.selection_pb2 import Choice
from support.checks import assert_raises_reason, compute_sha256, get_state, read_tree
from support.in_process_server import JOB, InProcessServer

INITIAL_FILES = {"a": b"A", "b": b"B", "d/x": b"X", "d/y": b"Y"}
CREATE_AND_DELETE = together(write("n/m/f", b"F"), write("n/g", b"G"), mkdir("empty"), delete("a"))
LINES = "".join(f"line {n}\n" for n in range(30))


def format_tree(server):
    """Returns every path in the workspace, each file followed by its content."""
    return " ".join(
        sorted(
            f"{name}={body.decode()}" if body else name for name, (_, body) in read_tree(server.root).items()
        )
    )


@pytest.mark.parametrize(
    ("change", "only", "expected"),
    [
        (together(edit("a", "A", "1"), edit("b", "B", "2")), ["./b"], "a=A b=2 d d/x=X d/y=Y"),
        (together(move("a", "p"), move("b", "q")), ["q"], "a=A d d/x=X d/y=Y q=B"),
        (together(move("a", "p"), write("a", b"1")), ["p"], "a=A b=B d d/x=X d/y=Y p=A"),
        (move("a", "p"), [Choice(path="p", content=b"1")], "b=B d d/x=X d/y=Y p=1"),
        (move("d", "e"), ["e/x"], "a=A b=B d d/y=Y e e/x=X"),
        (together(move("d", "e"), delete("a")), ["e"], "a=A b=B e e/x=X e/y=Y"),
        (together(move("d", "e"), delete("a")), ["a"], "b=B d d/x=X d/y=Y"),
        (delete("d"), ["d/x"], "a=A b=B d d/y=Y"),
        (together(delete("d"), delete("a")), ["d/"], "a=A b=B"),
        (together(move("d/x", "x"), delete("d")), ["d"], "a=A b=B d d/x=X"),
        (together(delete("d"), write("d", b"1"), delete("a")), ["a"], "b=B d d/x=X d/y=Y"),
        (together(delete("a"), write("a/f", b"1"), delete("b")), ["b"], "a=A d d/x=X d/y=Y"),
        (CREATE_AND_DELETE, ["n/g"], "a=A b=B d d/x=X d/y=Y n n/g=G"),
        (CREATE_AND_DELETE, ["n/m", "empty"], "a=A b=B d d/x=X d/y=Y empty n n/m n/m/f=F"),
        (CREATE_AND_DELETE, [Choice(path="a", hunks=[1])], "b=B d d/x=X d/y=Y"),
        (CREATE_AND_DELETE, ["."], "b=B d d/x=X d/y=Y empty n n/g=G n/m n/m/f=F"),
    ],
)
async def test_approve_selection_applies_only_selected_paths_and_is_undoable(
    tmp_path, change, only, expected
):
    async with InProcessServer(tmp_path) as server:
        server.write_files(INITIAL_FILES)
        before = read_tree(server.root)
        applied = await server.approve_action(await server.agent.propose(change), only=only)
        assert format_tree(server) == expected
        await server.reviewer.undo(applied.id)
        assert read_tree(server.root) == before


async def test_approve_hunks_in_any_encoding_preserves_other_bytes(tmp_path):
    changes = {1: ("line 0\n", ""), 2: ("line 15\n", "é\nmore\n"), 3: ("line 29\n", "no ending")}

    def apply_hunks(numbers):
        result = LINES
        for number in numbers:
            result = result.replace(*changes[number])
        return result

    encoders = [
        lambda text: text.encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: f"\ufeff{text}".encode("utf-16-be"),
        lambda text: text.replace("line 7", "\x0c\xff\r7").encode("latin-1"),
    ]
    async with InProcessServer(tmp_path) as server:
        for encode in encoders:
            for hunks in ([1], [2], [3, 1, 1], [1, 2, 3]):
                server.write_files({"f": encode(LINES)})
                (server.root / "f").chmod(0o751)
                action = await server.agent.write(
                    "f", encode(apply_hunks(changes)), compute_sha256(encode(LINES))
                )
                assert len((await server.reviewer.detail(action.id)).preview.diffs[0].hunks) == 3
                await server.approve_action(action, only=[Choice(path="f", hunks=hunks)])
                assert read_tree(server.root) == {"f": ("-rwxr-x--x", encode(apply_hunks(hunks)))}


async def test_approve_amendment_records_applied_change(tmp_path):
    async with InProcessServer(tmp_path) as server:
        proposed = await server.agent.propose(together(write("a", b"1\n"), write("b", b"2\n")), title="Two")
        waiter = asyncio.create_task(server.agent.wait(proposed.id))
        options = {"only": [Choice(path="a", content=b"mine\n")], "comment": "Just a.", "request_id": "r"}
        applied, duplicate = await asyncio.gather(
            *(server.approve_action(proposed, **options) for _ in range(2))
        )
        assert applied == duplicate == await waiter == await server.approve_action(proposed, **options)
        assert (applied.requester, applied.verdict.reviewer, applied.title) == ("ada", "rex", "Two")
        assert (applied.supersedes, proposed.id[:8] in applied.guidance) == (proposed.id, True)
        assert [(path.path, path.after_sha256) for path in applied.paths] == [
            ("a", compute_sha256(b"mine\n"))
        ]
        (diff,) = (await server.agent.detail(applied.id)).preview.diffs
        assert diff.hunks[0].text == b"+mine\n"
        original = await server.agent.get(proposed.id)
        assert (get_state(original), original.reason, original.superseded_by) == (
            "SUPERSEDED",
            "Just a.",
            applied.id,
        )
        with assert_raises_reason("ALREADY_DECIDED"):
            await server.approve_action(proposed)
        assert server.read_files() == {"a": b"mine\n"}


async def test_approve_selection_of_stale_preview_changes_nothing(tmp_path):
    async with InProcessServer(tmp_path) as server:
        server.write_files({"f": LINES.encode()})
        action = await server.agent.edit("f", "line 20", "twenty")
        server.write_files({"f": b"mine\n" + LINES.encode()})
        with assert_raises_reason("FILE_CHANGED"):
            await server.approve_action(action, only=[Choice(path="f", content=b"amended")])
        await server.approve_action(await server.reviewer.get(action.id), only=[Choice(path="f", hunks=[1])])
        assert server.read_files() == {"f": b"mine\n" + LINES.replace("line 20", "twenty").encode()}


async def test_approve_invalid_selection_leaves_action_pending(tmp_path):
    async with InProcessServer(tmp_path) as server:
        server.write_files(INITIAL_FILES | {"c": b"C"})
        change = [
            move("a", "p"),
            delete("b"),
            write("bin", b"\0"),
            write("t", b"1"),
            delete("c"),
            write("c/f", b""),
        ]
        action = await server.agent.propose(together(*change, move("d/x", "x"), delete("d"), write("d", b"")))
        for only in (
            [],
            ["t", "./t"],
            ["t", "missing"],
            ["a"],
            ["c/f"],
            ["d"],
            [Choice(path="t", hunks=[0])],
            [Choice(path="t", hunks=[2])],
            [Choice(path="t", hunks=[1], content=b"")],
            [Choice(path="bin", hunks=[1])],
            [Choice(path="b", content=b"")],
            [Choice(path=".", content=b"")],
        ):
            with assert_raises_reason("INVALID_REQUEST"):
                await server.approve_action(action, only=only)
        for path in ("../t", "/t", ""):
            with assert_raises_reason("INVALID_REQUEST"):
                await server.approve_action(action, only=[path])
        undo = await server.agent.undo((await server.approve_action(await server.agent.write("u", b"1"))).id)
        for indivisible_action in (undo, await server.agent.propose(JOB)):
            with assert_raises_reason("INVALID_REQUEST"):
                await server.approve_action(indivisible_action, only=["u"])
        assert await server.reviewer.get(action.id) == action
        assert server.read_files() == INITIAL_FILES | {"c": b"C", "u": b"1"}
