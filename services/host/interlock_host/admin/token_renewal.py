"""Renews the tokens in the home before they expire, and when the signing key changes."""

import math
import time
from datetime import timedelta
from pathlib import Path

from interlock.home import OPERATOR_TOKEN_FILE
from interlock.v1.identity_pb2 import ROLE_REVIEWER, Identity
from interlock_common.auth.agent_tokens import renew_agent_tokens
from interlock_common.auth.tokens import TokenAuthority
from interlock_common.durable_io import write_private_file
from interlock_common.service.context import ServiceContext

OPERATOR = Identity(name="operator", role=ROLE_REVIEWER)
_RENEW_INTERVAL_SECONDS = 3600
_KEY_POLL_SECONDS = 1


def renew_home_tokens(home: Path, tokens: TokenAuthority) -> None:
    """Writes a new operator token in `home`, and renews the agent tokens that are due."""
    write_private_file(
        home / OPERATOR_TOKEN_FILE, f"{tokens.issue_token(OPERATOR, timedelta(days=30))}\n".encode()
    )
    renew_agent_tokens(home, tokens)


async def start_token_renewal(context: ServiceContext) -> None:
    """Renews the home's tokens now, then hourly and on key rotation until `context` stops."""
    last_key_id, due_at = "", -math.inf

    async def renew_if_due() -> None:
        nonlocal last_key_id, due_at
        if (key_id := context.tokens.get_signing_key_id()) != last_key_id or time.time() >= due_at:
            renew_home_tokens(context.home, context.tokens)
            last_key_id, due_at = key_id, time.time() + _RENEW_INTERVAL_SECONDS

    await renew_if_due()
    context.start_periodic_task(renew_if_due, interval=_KEY_POLL_SECONDS)
