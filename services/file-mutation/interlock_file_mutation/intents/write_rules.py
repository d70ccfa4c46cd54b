"""Converts intents and delivery locks to the rules that a tracer enforces."""

import os

from interlock.v1.identity_pb2 import ROLE_REVIEWER, Identity
from interlock.v1.workspace_pb2 import Workspace
from interlock.v1.write_rule_pb2 import WriteRule
from interlock_common.workspace import paths
from interlock_file_mutation.intents.active_intent import CONFLICT_GUIDANCE, ActiveIntent
from interlock_file_mutation.intents.store import IntentStore
from interlock_file_mutation.workspaces.store import WorkspaceStore

# Worktrees share `.git`, and merely importing a module writes `__pycache__`.
_EXEMPT_NAMES = (b".git", b"__pycache__")


def list_intent_rules(
    intents: IntentStore, workspaces: WorkspaceStore, writer: Identity, session: str, workspace: Workspace
) -> list[WriteRule]:
    """Returns a rule for each intent that excludes `writer`, who works in `workspace` in `session`."""
    excluding = [] if writer.role == ROLE_REVIEWER else intents.list_excluding(writer, session)
    if not excluding:
        return []
    roots = {visible.name: os.fsencode(visible.root) for visible in workspaces.list_visible(writer)}
    return [
        _to_write_rule(active, roots[active.intent.workspace], os.fsencode(workspace.root))
        for active in excluding
        if active.intent.workspace in roots
    ]


def _to_write_rule(active: ActiveIntent, root: bytes, writer_root: bytes) -> WriteRule:
    intent = active.intent
    rule = WriteRule(
        root=root,
        paths=[root if path == "." else os.path.join(root, paths.to_bytes(path)) for path in intent.paths],
        exempt_names=_EXEMPT_NAMES,
        # The intents of an enclosing workspace don't apply in a nested one.
        exempt_paths=[writer_root] if writer_root.startswith(root + b"/") else [],
    )
    if active.is_delivery_lock:
        rule.name, rule.reason = "(delivery)", active.make_conflict_error().message
    else:
        rule.name = "(intent)"
        rule.reason = f"{active.holder_label} has claimed it. {CONFLICT_GUIDANCE}"
        rule.expires_at.CopyFrom(intent.expires_at)
    return rule
