"""Records spools as bursts, and summarizes a session's changes."""

import filecmp
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from interlock.errors import InterlockError
from interlock_agents.exec.manifest import Manifest
from interlock_agents.exec.server import ServerClient
from interlock_agents.hooks.workspace_lookup import read_branch
from interlock_common.tracer.spool import read_spool
from interlock_common.tracer.trace import FileState, Trace

_RECORD_TIMEOUT_SECONDS = 3600  # The server copies the spool's images before it responds.
_PAGE_SIZE = 1000


def record_burst(client: ServerClient, manifest: Manifest, spool: Path) -> None:
    """Records the finished `spool` as an action, unless it is empty or already recorded.

    Raises InterlockError if it is not recorded. The spool then remains, and the call can be repeated.
    """
    if _is_empty(read_spool(spool)):
        shutil.rmtree(spool, ignore_errors=True)
        return
    proposal = {
        "workspace": manifest.workspace,
        "family": "terminal",
        "kind": "run",
        "title": f"Writes by {manifest.program}",
        "session": manifest.session,
        "branch": read_branch(manifest.root),
        "burst": {"agent": manifest.agent, "spoolId": spool.name},
    }
    # No request id: it would repeat a failed action forever, and the server journals a spool only once.
    action = client.call("Propose", _RECORD_TIMEOUT_SECONDS, proposal=proposal)["action"]
    if spool.exists():
        cause = action.get("guidance") or action.get("run", {}).get("summary", "")
        raise InterlockError(action.get("reason") or "STORAGE_FAILED", cause)


def record_remaining_bursts(client: ServerClient, manifest: Manifest) -> None:
    """Records every spool of `manifest`, whose tracer has exited, and deletes the manifest."""
    for spool in manifest.list_spools():
        record_burst(client, manifest, spool)
    manifest.delete_if_recorded()


def summarize_session(client: ServerClient, manifest: Manifest) -> str:
    """Returns one line with the number of paths that the session changed, and the commands for them."""
    paths: set[str] = set()
    unlisted_count = action_count = 0
    is_outside = False
    for action in _iter_session_actions(client, manifest):
        listed_paths = action.get("paths", ())
        changed_paths = {
            touched["path"] for touched in listed_paths if touched.get("effect") != "EFFECT_READ"
        }
        overflow_count = int(action.get("pathCount", 0)) - len(listed_paths)
        has_outside_change = "FLAG_OUTSIDE_WORKSPACE" in action.get("flags", ()) and action.get("undoable")
        if changed_paths or overflow_count or has_outside_change:
            paths |= changed_paths
            unlisted_count += overflow_count
            is_outside |= bool(has_outside_change)
            action_count += 1
    if not action_count:
        return f"Session {manifest.session} changed no files."
    changes = ("about " if unlisted_count else "") + _format_count(len(paths) + unlisted_count, "path")
    if is_outside:
        changes += ", some outside the workspace,"
    option = f"--session {shlex.quote(manifest.session)}"
    return (
        f"Changed {changes} in {_format_count(action_count, 'action')}. "
        f"Review: `interlock log {option}`. Undo: `interlock undo {option}`."
    )


def _iter_session_actions(client: ServerClient, manifest: Manifest) -> Iterator[dict[str, Any]]:
    action_filter = {"session": manifest.session, "withRun": True}
    page_token = ""
    while True:
        page = client.call("ListActions", filter=action_filter, pageSize=_PAGE_SIZE, pageToken=page_token)
        yield from page.get("actions", ())
        if not (page_token := page.get("nextPageToken", "")):
            return


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _is_empty(trace: Trace) -> bool:
    if trace.untraced or trace.blocked or trace.image_failures:
        return False
    return all(
        traced.is_after_known and _is_same_state(traced.before, traced.after) for traced in trace.paths
    )


def _is_same_state(before: FileState | None, after: FileState | None) -> bool:
    if before is None or after is None or before.kind != "file":
        return before == after
    # A write can leave the size and the modification time as they were, so the content is compared too.
    return (
        before._replace(image="") == after._replace(image="")
        and bool(before.image and after.image)
        and filecmp.cmp(before.image, after.image, shallow=False)
    )
