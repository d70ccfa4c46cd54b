"""The path of an external call through the host."""

import asyncio
from datetime import timedelta
from unittest import mock

import pytest

from interlock.v1 import registry_pb2
from interlock.v1.guarded_action_pb2 import Revocation
from interlock.v1.identity_pb2 import ROLE_MONITOR, Identity
from interlock.v1.registry_pb2_grpc import RegistryServiceStub
from interlock_common.auth.tokens import TokenAuthority
from interlock_common.config.settings import Settings
from interlock_host.rpc import rate_limit
from interlock_host.topology import Topology
from support.checks import assert_raises_reason

CALLER = Identity(name="mo", role=ROLE_MONITOR)
REQUEST = registry_pb2.ListEntriesRequest()


@pytest.fixture
def tokens(tmp_path):
    authority = TokenAuthority(tmp_path)
    authority.add_revocations([])
    return authority


@pytest.fixture
def servicer():
    return mock.AsyncMock()


@pytest.fixture
def stub(tmp_path, tokens, servicer):
    topology = Topology(tmp_path, Settings(), tokens, None)
    topology.contexts["registry"].register_servicer(registry_pb2.DESCRIPTOR, servicer)
    return RegistryServiceStub(
        topology.get_channel(tokens.issue_token(CALLER, timedelta(hours=1))).stub_channel
    )


async def test_unary_call_verifies_token_once(tokens, servicer, stub):
    with mock.patch.object(tokens, "verify_token", wraps=tokens.verify_token) as verify_token:
        await stub.ListEntries(REQUEST)
    verify_token.assert_called_once()
    servicer.ListEntries.assert_awaited_once_with(REQUEST, CALLER)


async def test_queued_call_with_token_revoked_meanwhile_is_rejected(tokens, servicer, stub, monkeypatch):
    async def revoke_caller(*_arguments):
        await asyncio.sleep(0)  # The second call is authenticated and queued here.
        revocation = Revocation(name=CALLER.name)
        revocation.revoked_at.GetCurrentTime()
        tokens.add_revocations([revocation])

    monkeypatch.setattr(rate_limit, "_MAX_CONCURRENT_READS", 1)
    servicer.ListEntries.side_effect = revoke_caller
    with assert_raises_reason("UNAUTHENTICATED"):
        await asyncio.gather(stub.ListEntries(REQUEST), stub.ListEntries(REQUEST))
    servicer.ListEntries.assert_awaited_once()
