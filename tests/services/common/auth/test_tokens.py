"""Issuing, verifying and revoking tokens."""

import stat
import time
from datetime import timedelta

import jwt
import pytest

from interlock.v1.guarded_action_pb2 import Revocation
from interlock.v1.identity_pb2 import ROLE_AGENT, ROLE_SERVICE, Identity
from interlock_common.auth.tokens import TokenAuthority
from support.checks import assert_raises_reason

ADA = Identity(name="ada", role=ROLE_AGENT, workspaces=["shop"], families=["container"])
HOUR = timedelta(hours=1)


@pytest.fixture
def tokens(tmp_path):
    authority = TokenAuthority(tmp_path)
    authority.add_revocations([])
    return authority


def make_revocation(name, revoked_at):
    revoked = Revocation(name=name)
    revoked.revoked_at.FromNanoseconds(int(revoked_at * 1e9))
    return revoked


def decode_claims(token):
    return jwt.decode(token, options={"verify_signature": False})


def test_verify_token_from_same_home_returns_identity(tokens, tmp_path):
    assert tokens.verify_token(TokenAuthority(tmp_path).issue_token(ADA, HOUR)) == ADA
    assert stat.S_IMODE((tmp_path / "signing.key").stat().st_mode) == 0o600


def test_verify_cached_token_after_expiry_fails(tokens, monkeypatch):
    token = tokens.issue_token(ADA, HOUR)
    tokens.verify_token(token)
    later = time.time() + 3601
    monkeypatch.setattr(time, "time", lambda: later)
    with assert_raises_reason("UNAUTHENTICATED"):
        tokens.verify_token(token)


def test_revocation_affects_only_earlier_tokens_of_name(tokens, monkeypatch):
    now = time.time()
    old, other = (
        tokens.issue_token(ADA, HOUR),
        tokens.issue_token(Identity(name="bob", role=ROLE_AGENT), HOUR),
    )
    tokens.verify_token(old)
    tokens.add_revocations([make_revocation("ada", now + 10)])
    tokens.add_revocations([make_revocation("ada", now - 10)])
    with assert_raises_reason("UNAUTHENTICATED"):
        tokens.verify_token(old)
    monkeypatch.setattr(time, "time", lambda: now + 11)
    assert tokens.verify_token(tokens.issue_token(ADA, HOUR)) == ADA
    assert tokens.verify_token(other).name == "bob"


def test_verify_before_revocations_load_accepts_only_services(tmp_path):
    tokens, service = TokenAuthority(tmp_path), Identity(name="registry", role=ROLE_SERVICE)
    assert tokens.verify_token(tokens.issue_token(service, HOUR)) == service
    with assert_raises_reason("UNAVAILABLE"):
        tokens.verify_token(tokens.issue_token(ADA, HOUR))


def test_verify_token_without_valid_signature_fails(tokens, tmp_path):
    valid = tokens.issue_token(ADA, HOUR)
    unsigned = jwt.encode(decode_claims(valid) | {"role": "reviewer"}, None, "none")
    header, _, signature = valid.split(".")
    altered = f"{header}.{unsigned.split('.')[1]}.{signature}"
    foreign = TokenAuthority(tmp_path / "other").issue_token(ADA, HOUR)
    for token in ["", "junk", "a.b.c", "é.é.é", valid[:-5], unsigned, altered, foreign]:
        with assert_raises_reason("UNAUTHENTICATED"):
            tokens.verify_token(token)


@pytest.mark.parametrize("change", [{"aud": "other"}, {"exp": None}, {"role": "overlord"}])
def test_verify_signed_token_with_invalid_claims_fails(tokens, tmp_path, change):
    claims = decode_claims(tokens.issue_token(ADA, HOUR)) | change
    key = jwt.Key.load((tmp_path / "signing.key").read_bytes(), "HS256")
    with assert_raises_reason("UNAUTHENTICATED"):
        tokens.verify_token(jwt.encode(claims, key, "HS256"))


def test_load_empty_key_file_fails(tmp_path):
    (tmp_path / "signing.key").write_text("\n")
    with assert_raises_reason("STORAGE_FAILED"):
        TokenAuthority(tmp_path)


@pytest.mark.parametrize("name", ["", "two words", "-flag", "ada\n", "a" * 65])
def test_issue_token_with_invalid_name_fails(tokens, name):
    with assert_raises_reason("INVALID_REQUEST"):
        tokens.issue_token(Identity(name=name, role=ROLE_AGENT), HOUR)
