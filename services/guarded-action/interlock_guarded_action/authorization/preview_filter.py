"""Filters previews, actions and errors, so that an agent sees no content that it needs approval to read."""

import copy

from interlock.errors import InterlockError, Reason, RequestError
from interlock.v1.action_pb2 import ACTION_STATE_EXECUTED, FLAG_SENSITIVE, Action
from interlock.v1.change_set_pb2 import OMISSION_NOT_READABLE, PATH_KIND_FILE
from interlock.v1.executor_pb2 import Job, Plan, Preview
from interlock.v1.identity_pb2 import ROLE_REVIEWER, Identity
from interlock_common.workspace.paths import is_outside, is_raw_git
from interlock_guarded_action.executors.concealment import reveal_plan
from interlock_guarded_action.policy.active import ActivePolicy
from interlock_guarded_action.state_machine import copy_facts, withhold_hashes
from interlock_guarded_action.store.actions import ActionRecord

_GIT_PINS = "\n\nPinned:\n"
_PATH_METADATA_KEYS = ("path", "via", "source", "source_via")


def require_proposer_or_reviewer(record: ActionRecord, caller: Identity) -> None:
    """Raises PERMISSION_DENIED unless `caller` proposed `record` or is a reviewer."""
    if caller.role != ROLE_REVIEWER and not record.is_proposed_by(caller):
        raise RequestError(Reason.PERMISSION_DENIED, "Only a reviewer or the action's proposer may do this.")


def filter_preview(policy: ActivePolicy, action: Action, plan: Plan, caller: Identity) -> Preview:
    """Returns the preview of `plan` without the diffs and hashes that `caller` may not read."""
    if action.backup_expired:
        return Preview(notes=["Its backup and preview have expired, so it can't be shown or undone."])
    preview = Preview()
    concealed = plan.HasField("concealment") and caller.role != ROLE_REVIEWER
    preview.CopyFrom(plan.concealment.outline_preview if concealed else plan.preview)
    if action.verdict.offline and action.family != "file":
        preview.notes.append(
            "The policy gives it no network. Unless it is confined, it fails without running."
        )
    if caller.role == ROLE_REVIEWER or concealed:
        return preview
    if action.family == "git" and _GIT_PINS in preview.text:  # A tree's id is a hash of all its files.
        preview.text = preview.text.rpartition(_GIT_PINS)[0]
    job = _build_job(action, caller)
    via = {touched.path: touched.via for touched in plan.facts.paths}
    for diff in preview.diffs:
        names = {diff.path, diff.source, via.get(diff.path, ""), via.get(diff.source, "")} - {""}
        has_file = PATH_KIND_FILE in (diff.before.kind, diff.after.kind)
        if has_file and any(
            is_outside(name) or is_raw_git(name) or not policy.may_read(job, name) for name in names
        ):
            diff.ClearField("hunks")
            diff.omission = OMISSION_NOT_READABLE
            is_new = not (diff.source or diff.before.kind)
            if not (is_new and action.family == "file" and action.kind != "undo"):  # Else the agent wrote it.
                for state in (diff.before, diff.after):
                    state.sha256, state.size = "", 0
    return preview


def redact_action(action: Action, caller: Identity) -> Action:
    """Returns `action` as `caller` may list it. Releases up to 0.2.0 stored sensitive files' hashes."""
    if caller.role == ROLE_REVIEWER or action.hashes_withheld or FLAG_SENSITIVE not in action.flags:
        return action
    redacted = copy.deepcopy(action)
    withhold_hashes(redacted)
    return redacted


def restore_withheld_facts(policy: ActivePolicy, action: Action, plan: Plan, caller: Identity) -> Action:
    """Returns `action` with the withheld facts of `plan` that `caller` may know.

    `caller` must be the proposer or a reviewer.
    """
    if not (action.hashes_withheld and plan.facts.paths):
        return action
    facts = plan.facts
    if caller.role == ROLE_REVIEWER:
        facts = policy.with_flags(action.workspace, reveal_plan(plan).facts)
    elif (action.family, action.kind, action.state) != ("file", "read", ACTION_STATE_EXECUTED) and (
        plan.HasField("concealment") or policy.list_restricted(_build_job(action, caller), plan.facts.paths)
    ):
        return action
    with_hashes, disclosed = Action(), copy.deepcopy(action)
    copy_facts(with_hashes, facts, with_hashes=True)
    for field in ("paths", "flags", "hashes_withheld"):
        disclosed.ClearField(field)
    disclosed.MergeFrom(Action(paths=with_hashes.paths, flags=with_hashes.flags))
    disclosed.path_count = with_hashes.path_count
    return disclosed


def _build_job(action: Action, caller: Identity) -> Job:
    job = Job(requester=caller)
    job.place.workspace.name = action.workspace
    return job


def filter_error(policy: ActivePolicy, job: Job, error: InterlockError) -> InterlockError:
    """Removes the "hint" of `error`, which quotes a file, unless the requester may read that file."""
    metadata = error.metadata
    if "hint" not in metadata or job.requester.role == ROLE_REVIEWER:
        return error
    if "path" in metadata and all(
        policy.may_read(job, metadata[key]) for key in _PATH_METADATA_KEYS if metadata.get(key)
    ):
        return error
    return InterlockError(
        error.reason, error.message, {key: metadata[key] for key in metadata if key != "hint"}
    )
