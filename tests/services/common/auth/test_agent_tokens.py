"""Creation and renewal of agents' token files."""

from datetime import timedelta

from interlock.v1.guarded_action_pb2 import Revocation
from interlock.v1.identity_pb2 import ROLE_AGENT, ROLE_REVIEWER, Identity
from interlock_common.auth.agent_tokens import ensure_agent_token, get_agent_token_path, renew_agent_tokens
from interlock_common.auth.tokens import TokenAuthority
from interlock_common.durable_io import write_private_file
from support.checks import assert_raises_reason


def store_token(home, identity, lifetime):
    tokens = TokenAuthority(home)
    tokens.add_revocations([])
    write_private_file(get_agent_token_path(home, "codex"), tokens.issue_token(identity, lifetime).encode())
    return tokens


def test_ensure_agent_token_repeated_returns_same_token(tmp_path):
    token = ensure_agent_token(tmp_path, "codex")
    assert ensure_agent_token(tmp_path, "codex") == token
    assert TokenAuthority(tmp_path).read_identity(token) == Identity(name="codex", role=ROLE_AGENT)


def test_renew_expired_token_keeps_scope(tmp_path):
    identity = Identity(name="codex", role=ROLE_AGENT, workspaces=["one"])
    tokens = store_token(tmp_path, identity, timedelta(seconds=-1))
    renew_agent_tokens(tmp_path)
    assert tokens.verify_token(get_agent_token_path(tmp_path, "codex").read_text().strip()) == identity


def test_renew_revoked_token_stays_revoked(tmp_path):
    tokens = store_token(tmp_path, Identity(name="codex", role=ROLE_AGENT), timedelta(seconds=-1))
    revocation = Revocation(name="codex")
    revocation.revoked_at.GetCurrentTime()
    tokens.add_revocations([revocation])
    with assert_raises_reason("UNAUTHENTICATED"):
        tokens.verify_token(ensure_agent_token(tmp_path, "codex"))
    assert tokens.verify_token(ensure_agent_token(tmp_path, "codex", force_new=True)).name == "codex"


def test_ensure_agent_token_with_reviewer_token_is_denied(tmp_path):
    store_token(tmp_path, Identity(name="codex", role=ROLE_REVIEWER), timedelta(days=30))
    with assert_raises_reason("PERMISSION_DENIED"):
        ensure_agent_token(tmp_path, "codex")
