"""Revocations are correct when the clocks of a team's machines differ."""

import time
from datetime import timedelta

from interlock.v1.guarded_action_pb2 import RevokeTokensRequest
from interlock.v1.guarded_action_pb2_grpc import GuardedActionServiceStub
from interlock.v1.identity_pb2 import ROLE_AGENT, Identity
from support.checks import assert_raises_reason
from support.in_process_server import InProcessServer

BO, HOUR = Identity(name="bo", role=ROLE_AGENT), timedelta(hours=1)


async def test_revoke_with_clock_skew_invalidates_only_earlier_tokens(tmp_path, monkeypatch):
    async with InProcessServer(tmp_path) as server:
        actions = GuardedActionServiceStub(server.get_channel("guarded-action", "delivery", "service"))
        future_time = int(time.time()) + 60
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda: future_time)
            token = server.tokens.issue_token(BO, HOUR)
        for issuer_time in (future_time, future_time - 120, 0):
            assert server.tokens.verify_token(token) == BO
            await actions.RevokeTokens(RevokeTokensRequest(name="bo", issuer_time={"seconds": issuer_time}))
            with assert_raises_reason("UNAUTHENTICATED"):
                server.tokens.verify_token(token)
            token = server.tokens.issue_token(BO, HOUR)


async def test_revoke_with_far_future_issuer_time_is_clamped(tmp_path):
    async with InProcessServer(tmp_path) as server:
        actions = GuardedActionServiceStub(server.get_channel("guarded-action", "rex", "reviewer"))
        response = await actions.RevokeTokens(RevokeTokensRequest(name="bo", issuer_time={"seconds": 2**62}))
        assert response.revocation.revoked_at.seconds <= time.time() + 300
