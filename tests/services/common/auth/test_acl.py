"""The access control list, and the workspace scope of tokens."""

import importlib
import pkgutil

import pytest

import interlock.v1
from interlock import InterlockError
from interlock.v1.identity_pb2 import Identity, Role
from interlock_common.auth.acl import ALLOWED_CALLERS, authorize_call, can_access_workspace
from interlock_common.auth.tokens import parse_role
from support.checks import assert_raises_reason

RPCS = {
    f"/{service.full_name}/{method.name}"
    for module in pkgutil.iter_modules(interlock.v1.__path__)
    if module.name.endswith("_pb2")
    for service in importlib.import_module(f"interlock.v1.{module.name}").DESCRIPTOR.services_by_name.values()
    for method in service.methods
}


def list_allowed_methods(role, name="someone"):
    methods = set()
    for path in RPCS:
        try:
            authorize_call(Identity(name=name, role=parse_role(role)), path)
        except InterlockError:
            continue
        methods.add(path.rpartition("/")[2])
    return methods


def test_acl_lists_exactly_the_proto_rpcs():
    assert set(ALLOWED_CALLERS) == RPCS


@pytest.mark.parametrize("role", Role.values())
def test_authorize_unlisted_rpc_is_denied(role):
    with assert_raises_reason("PERMISSION_DENIED"):
        authorize_call(Identity(name="guarded-action", role=role), "/interlock.v1.GuardedActionService/Other")


def test_authorize_agent_cannot_decide_or_administer():
    assert not list_allowed_methods("agent") & {
        "Approve",
        "Reject",
        "RevokeTokens",
        "AddWorkspace",
        "RemoveWorkspace",
    }


def test_authorize_monitor_cannot_mutate_or_read_content():
    assert not list_allowed_methods("monitor") & {
        "Propose",
        "Approve",
        "CancelAction",
        "GetDetail",
        "ReadOutput",
    }


def test_authorize_executor_can_only_register():
    assert list_allowed_methods("executor") == {"Register"}


def test_authorize_executor_rpcs_only_for_guarded_action():
    assert {"Plan", "Execute", "Cancel"} <= list_allowed_methods("service", "guarded-action")
    for role in ["unspecified", "agent", "reviewer", "monitor", "executor"]:
        assert not list_allowed_methods(role, "guarded-action") & {
            "Plan",
            "Execute",
            "Cancel",
            "Resolve",
            "Publish",
        }
    assert "Execute" not in list_allowed_methods("service", "registry")


@pytest.mark.parametrize(
    ("scope", "expected"),
    [
        ([], {"shop", "shop@fix", "shopping", ""}),
        (["shop"], {"shop", "shop@fix"}),
        (["shop@fix"], {"shop@fix"}),
    ],
)
def test_can_access_workspace_covers_scope_and_its_worktrees(scope, expected):
    caller = Identity(workspaces=scope)
    assert {
        name for name in ["shop", "shop@fix", "shopping", ""] if can_access_workspace(caller, name)
    } == expected
