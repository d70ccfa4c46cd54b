"""Propose, decide, apply, undo and watch, through real processes."""

from concurrent.futures import ThreadPoolExecutor

from interlock import InterlockError, proposals
from interlock.v1.selection_pb2 import Choice
from support.checks import assert_raises_reason, compute_sha256, get_state, read_tree, wait_until


def test_change_is_approved_applied_undone_and_watched(workspace_server):
    workspace_server.write_files({"a.py": b"n = 1\r\n", "old/b": b"B"})
    before = read_tree(workspace_server.root)
    change = proposals.together(proposals.edit("a.py", "n = 1", "n = 2"), proposals.move("old", "new"))
    action = workspace_server.agent.propose(change)
    assert read_tree(workspace_server.root) == before
    assert (
        workspace_server.reviewer.detail(action.id).preview.diffs[0].hunks[0].text == b"-n = 1\r\n+n = 2\r\n"
    )
    workspace_server.approve_action(action)
    assert workspace_server.read_files() == {"a.py": b"n = 2\r\n", "new/b": b"B"}
    undo = workspace_server.undo_action(action)
    assert (read_tree(workspace_server.root), list(undo.reverses)) == (before, [action.id])
    events = workspace_server.monitor.watch(action_id=action.id)
    assert [get_state(next(events).action) for _ in range(4)] == [
        "PENDING",
        "APPROVED",
        "EXECUTING",
        "EXECUTED",
    ]


def test_approve_requires_reviewer_and_current_digest(workspace_server):
    first, duplicate = workspace_server.agent.write("a", b"1"), workspace_server.agent.write("a", b"1")
    for client in (
        workspace_server.agent,
        workspace_server.monitor,
        workspace_server.create_client("rex", "agent"),
    ):
        for call, *arguments in ((client.approve, first.digest), (client.reject,)):
            with assert_raises_reason("PERMISSION_DENIED"):
                call(first.id, *arguments)
    with assert_raises_reason("PERMISSION_DENIED"):
        workspace_server.monitor.write("b", b"1")
    with assert_raises_reason("UNAUTHENTICATED"):
        workspace_server.create_client("ada", "agent", token="not-a-token").get(first.id)
    for digest in (duplicate.digest, "", first.digest[:8]):
        with assert_raises_reason("DIGEST_MISMATCH"):
            workspace_server.reviewer.approve(first.id, digest)
    workspace_server.reviewer.reject(first.id, "no")
    with assert_raises_reason("ALREADY_DECIDED"):
        workspace_server.reviewer.approve(first.id, first.digest)
    assert (
        workspace_server.agent.wait(first.id).reason,
        get_state(workspace_server.agent.get(duplicate.id)),
        workspace_server.read_files(),
    ) == (
        "no",
        "PENDING",
        {},
    )


def test_approve_after_concurrent_save_keeps_save(workspace_server):
    workspace_server.write_files({"f": b"a\n"})
    overwrite, edit = (
        workspace_server.agent.write("f", b"A\n", compute_sha256(b"a\n")),
        workspace_server.agent.edit("f", "a", "b"),
    )
    workspace_server.write_files({"f": b"a\nmine\n"})
    for action in (overwrite, edit):
        with assert_raises_reason("FILE_CHANGED"):
            workspace_server.reviewer.approve(action.id, action.digest)
    assert (get_state(workspace_server.agent.get(overwrite.id)), workspace_server.read_files()) == (
        "FAILED",
        {"f": b"a\nmine\n"},
    )
    workspace_server.approve_action(workspace_server.agent.get(edit.id))
    assert workspace_server.read_files() == {"f": b"b\nmine\n"}


def test_parallel_edits_of_one_file_all_execute(workspace_server):
    workspace_server.write_files({"f": "".join(f"<{n}>\n" for n in range(96)).encode()})
    with ThreadPoolExecutor(32) as pool:
        actions = list(pool.map(lambda n: workspace_server.trusty.edit("f", f"<{n}>", f"[{n}]"), range(96)))
    assert {get_state(action) for action in actions} == {"EXECUTED"}
    assert workspace_server.read_files() == {"f": "".join(f"[{n}]\n" for n in range(96)).encode()}


def test_conflicting_parallel_writes_execute_exactly_one(workspace_server):
    workspace_server.write_files({"f": b"start"})

    def overwrite_file(n):
        try:
            return get_state(workspace_server.trusty.write("f", str(n), compute_sha256(b"start")))
        except InterlockError as error:
            return error.reason

    with ThreadPoolExecutor(8) as pool:
        outcomes = list(pool.map(overwrite_file, range(8)))
    assert outcomes.count("EXECUTED") == 1
    assert set(outcomes) <= {"EXECUTED", "FAILED", "FILE_CHANGED"}
    assert workspace_server.read_files() == {"f": b"%d" % outcomes.index("EXECUTED")}


def test_intent_blocks_other_agent_and_allows_amendment(workspace_server):
    intent = workspace_server.agent.claim(["src"], ttl=60)
    with assert_raises_reason("INTENT_CONFLICT") as caught:
        workspace_server.trusty.write("src/a", b"2")
    assert caught.value.metadata["intent"] == intent.id
    action = workspace_server.agent.write("src/a", b"1")
    applied = workspace_server.reviewer.approve(
        action.id, action.digest, only=[Choice(path="src/a", content=b"3")]
    )
    assert (workspace_server.agent.wait(action.id), workspace_server.read_files()) == (
        applied,
        {"src/a": b"3"},
    )


def test_revoked_token_is_rejected_by_every_service(workspace_server):
    revoked = workspace_server.create_client("bo", "agent")
    revoked.claim("f")
    workspace_server.reviewer.revoke_tokens("bo")
    with assert_raises_reason("UNAUTHENTICATED"):
        revoked.write("f", b"1")

    def is_refused(call):
        try:
            call()
        except InterlockError as error:
            return error.reason == "UNAUTHENTICATED"

    wait_until(
        lambda: all(map(is_refused, (revoked.intents, revoked.entries, lambda: next(revoked.watch()))))
    )
