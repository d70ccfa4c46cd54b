"""The access control list of every RPC. An RPC that is not listed is denied to all callers."""

from interlock.errors import Reason, RequestError
from interlock.v1.identity_pb2 import ROLE_SERVICE, Identity
from interlock.worktrees import matches_workspace
from interlock_common.auth.tokens import get_role_name

# Roles, and built-in services by name.
_REVIEWER = {"reviewer"}
_PROPOSERS = {"agent", "reviewer"}
_READERS = {"agent", "reviewer", "monitor"}
_GUARDED_ACTION = {"guarded-action"}
_DELIVERY = {"delivery"}

_ALLOWED_CALLERS_BY_SERVICE = {
    "DeliveryService": {
        "CreateDelivery": _REVIEWER,
        "ListDeliveries": _READERS,
        "GetDelivery": _READERS,
        "GetDeliveryDetail": _PROPOSERS,
        "RecoverDelivery": _REVIEWER,
        "FinishStep": _REVIEWER,
        "AbandonDelivery": _REVIEWER,
        "SetGoal": _PROPOSERS,
        "EvaluateGoals": _PROPOSERS,
        "AddNote": _PROPOSERS,
        "ReadTranscript": _PROPOSERS,
        "ListProviders": _REVIEWER,
    },
    "ExecutorService": {
        "Probe": {"registry"},
        "Plan": _GUARDED_ACTION,
        "Execute": _GUARDED_ACTION,
        "Cancel": _GUARDED_ACTION,
    },
    "FileMutationService": {
        "AddWorkspace": _REVIEWER,
        "RemoveWorkspace": _REVIEWER,
        "ListWorkspaces": _READERS | {"executors"},
        "Locate": _PROPOSERS | _GUARDED_ACTION | _DELIVERY,
        "Claim": _PROPOSERS,
        "RenewIntent": _PROPOSERS,
        "ReleaseIntent": _PROPOSERS,
        "CloseSession": _PROPOSERS,
        "TakeSlot": _DELIVERY,
        "FreeSlot": _DELIVERY,
        "CheckSlot": {"executors"},
        "ListIntentRules": _GUARDED_ACTION,
        "ListIntents": _READERS | _DELIVERY,
        "ReadBackup": _REVIEWER,
        "GetChange": _REVIEWER,
        "ReadChangeSets": _DELIVERY,
        "BeginCapture": {"executors"},
        "EndCapture": {"executors"},
        "GetStorage": _READERS,
    },
    "GuardedActionService": {
        "Propose": _PROPOSERS,
        "StartAction": _PROPOSERS,
        "EndAction": _PROPOSERS,
        "Approve": _REVIEWER,
        "Reject": _REVIEWER,
        "CancelAction": _PROPOSERS,
        "Wait": _READERS,
        "GetAction": _READERS,
        "ListActions": _READERS | {"file-mutation", "registry"},
        "GetDetail": _PROPOSERS,
        "GetProposedFile": _REVIEWER,
        "ReadOutput": _PROPOSERS,
        "GetStatus": _READERS,
        "ExplainPolicy": _REVIEWER,
        "ScreenPaths": _PROPOSERS,
        "ListWriteRules": _PROPOSERS | {"executors"},
        "CreateGrant": _REVIEWER,
        "ListGrants": _REVIEWER,
        "RevokeGrant": _REVIEWER,
        "SetFreeze": _REVIEWER,
        "ExpireBackups": {"file-mutation"},
        "GetRecordUsage": {"file-mutation"},
        "RevokeTokens": _REVIEWER | _DELIVERY,
        "ListRevocations": _REVIEWER | {"service"},
    },
    "ObservationService": {
        "Publish": {"service"},
        "Watch": _READERS,
    },
    "RegistryService": {
        "Register": {"executor", "service"},
        "Resolve": _GUARDED_ACTION,
        "PlaceWorkspace": {"file-mutation"},
        "FindPlacements": {"service"},
        "ListEntries": _READERS,
        "ProbeFamily": _REVIEWER,
        "GetDiagnostics": _READERS,
    },
    "RelayService": {
        "RelayChange": {"service"},
        "RelayRead": {"service"},
    },
    "WorkflowService": {
        "PublishWorkflow": _REVIEWER,
        "FetchWorkflow": _REVIEWER | _DELIVERY,
        "ListWorkflows": _READERS,
    },
}
ALLOWED_CALLERS = {
    f"/interlock.v1.{service}/{method}": callers
    for service, methods in _ALLOWED_CALLERS_BY_SERVICE.items()
    for method, callers in methods.items()
}


def authorize_call(caller: Identity, path: str) -> None:
    """Raises PERMISSION_DENIED unless `caller` may call the RPC at `path`."""
    allowed_callers = ALLOWED_CALLERS.get(path, ())
    role = get_role_name(caller.role)
    if role not in allowed_callers and not (caller.role == ROLE_SERVICE and caller.name in allowed_callers):
        raise RequestError(
            Reason.PERMISSION_DENIED, f"The role {role} may not call {path.rpartition('/')[2]}."
        )


def can_access_workspace(caller: Identity, workspace: str) -> bool:
    """Whether the token of `caller` is unscoped, or its scope includes `workspace`."""
    return not caller.workspaces or matches_workspace(caller.workspaces, workspace)


def require_all_workspaces(caller: Identity) -> None:
    """Raises PERMISSION_DENIED if `caller` is scoped to workspaces. For calls with a global effect."""
    if caller.workspaces:
        raise RequestError(
            Reason.PERMISSION_DENIED, "This needs a token that is not limited to some workspaces."
        )
