"""An agent's undo of changes from a whole-tree scan needs a review, since they may be a person's."""

from interlock import proposals
from interlock.v1.action_pb2 import FLAG_UNATTRIBUTED
from support.checks import get_state


def test_agent_undo_and_redo_of_scanned_command_are_pending(harness):
    harness.run_shell("echo old > notes")
    action_id, _ = harness.run_captured("echo new > notes")
    for content_before, content_after in ((b"new\n", b"old\n"), (b"old\n", b"new\n"), (b"new\n", b"old\n")):
        undo = harness.agent.propose(proposals.undo([action_id]))
        assert (get_state(undo), FLAG_UNATTRIBUTED in undo.flags) == ("PENDING", True)
        assert harness.server.read_files() == {"notes": content_before}
        harness.reviewer.approve(undo.id, undo.digest)
        harness.agent.wait(undo.id)
        assert harness.server.read_files() == {"notes": content_after}
        action_id = undo.id


def test_reviewer_undo_of_scanned_command_is_not_flagged(harness):
    assert FLAG_UNATTRIBUTED not in harness.undo_actions(harness.run_captured("echo new > notes")[0]).flags


def test_agent_undo_of_file_action_or_named_capture_executes(harness):
    capture_id = harness.begin_capture(paths=["hooked"])
    harness.run_shell("echo 1 > hooked")
    harness.end_capture(capture_id)
    write = harness.agent.write("written", "1")
    assert get_state(harness.agent.propose(proposals.undo([capture_id, write.id]))) == "EXECUTED"
