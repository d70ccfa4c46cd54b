"""Clocks that are wrong, or that jump."""

import glob
import time

import grpc

from interlock.v1.guarded_action_pb2 import RevokeTokensRequest
from interlock.v1.guarded_action_pb2_grpc import GuardedActionServiceStub
from support.checks import require_available


class WallClock:
    """A retention clock that trusts every jump."""

    async def get_time_ns(self):
        return time.time_ns()


class FakeClock:
    """Shifts the wall clock of `server` with libfaketime. Create it before the server starts."""

    def __init__(self, server):
        libraries = glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")
        require_available(libraries, "libfaketime")
        self._path = server.root.parent / "faketime"
        self.set_offset("+0")
        server.env.update(
            LD_PRELOAD=libraries[0],
            FAKETIME_TIMESTAMP_FILE=str(self._path),
            FAKETIME_NO_CACHE="1",
            NO_FAKE_STAT="1",
            FAKETIME_DONT_FAKE_MONOTONIC="1",
            FAKETIME_FORCE_MONOTONIC_FIX="0",
        )

    def set_offset(self, offset):
        staged = self._path.with_suffix(".new")
        staged.write_text(offset)
        staged.rename(self._path)


def revoke_with_future_timestamp(server, name):
    request = RevokeTokensRequest(name=name, issuer_time={"seconds": int(time.time()) + 200})
    with grpc.insecure_channel(server.address) as channel:
        login = [("authorization", f"Bearer {server.issue_token('rex', 'reviewer')}")]
        GuardedActionServiceStub(channel).RevokeTokens(request, metadata=login)
