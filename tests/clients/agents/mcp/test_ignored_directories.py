"""Through MCP, the policy evaluates a change in a git-ignored directory."""

from support.mcp_client import extract_action_id


def test_edit_in_ignored_directory_is_approved_and_undone(short_wait_model, clean_server):
    clean_server.run_git("init", "-q")
    clean_server.write_files({".gitignore": b"notes/\n", "notes/asked.md": b"open"})
    edits = [{"oldText": "open", "newText": "done"}]
    action_id = extract_action_id(
        short_wait_model.call_expecting_error("PENDING", "edit_file", path="notes/asked.md", edits=edits)
    )
    action = clean_server.approve_action(clean_server.reviewer.get(action_id))
    assert (clean_server.root / "notes/asked.md").read_bytes() == b"done"
    clean_server.undo_action(action)
    assert (clean_server.root / "notes/asked.md").read_bytes() == b"open"


def test_write_in_generated_directory_is_refused(model):
    model.call_expecting_error("PATH_PROTECTED", "write_file", path="node_modules/a/index.js", content="")
