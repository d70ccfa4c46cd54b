from datetime import timedelta

import jwt
import pytest

from interlock import Client, InterlockError
from interlock.v1.guarded_action_pb2 import Revocation
from interlock.v1.identity_pb2 import ROLE_AGENT, Identity
from interlock_common.auth.agent_tokens import ensure_agent_token, get_agent_token_path
from interlock_common.auth.signing_keys import SigningKeys, compute_key_id
from interlock_common.auth.tokens import TokenAuthority
from support.checks import assert_raises_reason, wait_until
from support.subprocess_server import SubprocessServer

ADA, DAY = Identity(name="ada", role=ROLE_AGENT), timedelta(days=1)


@pytest.fixture
def run_key_command(tmp_path, monkeypatch, run_json_cli):
    """Runs `interlock key` in the home under `tmp_path`, and returns the key states by id, or the error's
    reason.
    """
    monkeypatch.setenv("INTERLOCK_HOME", str(tmp_path / "home"))

    def run_subcommand(*arguments):
        output = run_json_cli("key", *arguments)
        return output.get("reason") or {entry["id"]: entry["state"] for entry in output["keys"]}

    return run_subcommand


def is_token_accepted(server, token):
    with Client(server.address, token) as client:
        try:
            return bool(client.status().version)
        except InterlockError as error:
            return error.reason != "UNAUTHENTICATED"


def test_running_server_applies_key_rotation(tmp_path, run_key_command):
    with SubprocessServer(tmp_path) as server:
        early = server.issue_token("ada", "agent")
        ensure_agent_token(server.home, "claude")
        (old,) = run_key_command("list")
        assert run_key_command("retire", old) == "INVALID_REQUEST"
        assert run_key_command("rotate")[old] == "old"
        assert is_token_accepted(server, early)
        assert is_token_accepted(server, server.issue_token("ada", "agent"))
        assert list(run_key_command("retire", old).values()) == ["signing"]
        wait_until(lambda: not is_token_accepted(server, early))
        own = [server.home / "operator.token", get_agent_token_path(server.home, "claude")]
        assert all(is_token_accepted(server, path.read_text()) for path in own)
        assert run_key_command("retire", old) == "NOT_FOUND"

        before = [path.read_text() for path in own]
        key_path = server.home / "signing.key"
        SigningKeys.read(key_path).promote_next_key().write(key_path)  # Simulates a copied key file.
        wait_until(lambda: all(path.read_text() not in before for path in own))


def test_team_rotation_keeps_tokens_valid_at_each_step(tmp_path, run_key_command):
    local_key, remote_key = tmp_path / "here/key", tmp_path / "there/key"
    SigningKeys.generate_keys().write(local_key)
    (tmp_path / "home").mkdir()
    (tmp_path / "home/settings.toml").write_text(f'signing_key = "{local_key}"')
    (old,) = run_key_command("list")
    for command, states in (
        (["rotate"], ["signing", "next"]),
        (["rotate"], ["signing", "old"]),
        (["retire", old], ["signing"]),
    ):
        SigningKeys.read(local_key).write(remote_key)
        assert list(run_key_command(*command).values()) == states
        first, second = TokenAuthority(tmp_path, local_key), TokenAuthority(tmp_path, remote_key)
        assert first.verify_token(second.get_service_token("registry")) == second.verify_token(
            first.get_service_token("registry")
        )


def test_renewal_under_new_key_keeps_revocation(tmp_path, run_key_command):
    home = tmp_path / "home"
    before, revocation = ensure_agent_token(home, "ada"), Revocation(name="ada")
    revocation.revoked_at.GetCurrentTime()
    run_key_command("rotate")
    tokens, after = TokenAuthority(home), ensure_agent_token(home, "ada")
    tokens.add_revocations([revocation])
    assert after != before
    with assert_raises_reason("UNAUTHENTICATED"):
        tokens.verify_token(after)


def test_rotate_as_agent_is_denied(tmp_path, run_key_command, monkeypatch):
    monkeypatch.setenv("INTERLOCK_TOKEN", TokenAuthority(tmp_path / "home").issue_token(ADA, DAY))
    assert run_key_command("rotate") == "PERMISSION_DENIED"


@pytest.mark.parametrize("form", ["{}", "\ufeff{}\r\n\r\n"])
def test_key_file_and_token_of_released_version_are_accepted(tmp_path, form):
    secret = "5a" * 32
    (tmp_path / "signing.key").write_text(form.format(secret))
    claims = {"aud": "interlock", "sub": "ada", "role": "agent", "iat": 1, "exp": 2**33}
    assert (
        TokenAuthority(tmp_path).read_identity(
            jwt.encode(claims, jwt.Key.load(secret.encode(), "HS256"), "HS256")
        )
        == ADA
    )


def test_damaged_key_file_fails_startup_but_not_running_process(tmp_path):
    path, keys = tmp_path / "team/key", SigningKeys.generate_keys()
    with assert_raises_reason("STORAGE_FAILED"):
        TokenAuthority(tmp_path, path)
    keys.write(path)
    running = TokenAuthority(tmp_path, path)
    for text in ("", "short", f"old {keys.signing}", f"{keys.signing}\n{keys.signing}"):
        path.write_text(text)
        with assert_raises_reason("STORAGE_FAILED"):
            TokenAuthority(tmp_path, path)
        with assert_raises_reason("UNAUTHENTICATED"):
            running.read_identity("an unknown token, which triggers a reload")
        assert running.get_signing_key_id() == compute_key_id(keys.signing)
