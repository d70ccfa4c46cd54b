"""Probes, settings and roles.toml."""

import os
import re
import tomllib
from pathlib import Path

import pytest

from interlock.v1.provider_pb2 import Binding, Provider
from interlock_common.config.settings import Settings
from interlock_common.config.toml import validate_document
from interlock_common.workflows.schema import Role
from interlock_delivery.providers.role_bindings import UnboundRolesError, read_bindings
from interlock_host.admin.config_template import as_toml
from support.checks import assert_raises_reason
from support.manual import read_code_blocks
from support.providers import create_providers

pytestmark = pytest.mark.delivery

ROLES = {"coder": Role()}
BINDINGS = [Binding(role="coder", provider="fake", version="1.0.0", model="small")]
VALID_ROLES = b'[roles.coder]\nprovider = "fake"\nversion = "1.0.0"\nmodel = "small"\n'


@pytest.fixture
def roles_file(tmp_path):
    (tmp_path / "project/.interlock").mkdir(parents=True, exist_ok=True)
    return tmp_path / "project/.interlock/roles.toml"


async def test_probe_returns_version_models_and_capabilities(providers, tmp_path):
    expected = {"version": "1.0.0", "models": ["small", "large"], "capabilities": ["confined", "resume"]}
    assert await providers.probe_all() == [Provider(name="fake", protocol="acp", available=True, **expected)]
    assert list((tmp_path / "home/probes").iterdir()) == []


async def test_probe_broken_providers_report_causes_independently(fake_agent, tmp_path):
    def respond_with(line):
        return {"command": ["sh", "-c", f"read _; echo '{line}'; cat > /dev/null"]}

    broken = {
        "missing": ({"command": ["no-such-agent"]}, "no-such-agent"),
        "exits": ({"command": ["sh", "-c", "echo Unknown option >&2; exit 2"]}, "Unknown option"),
        "silent": ({"command": ["sleep", "100"], "start_timeout": "1s"}, "start_timeout"),
        "other": (respond_with('{"id": 0, "result": []}'), "protocol"),
        "newer": (respond_with('{"id": 0, "result": {"protocolVersion": 9}}'), "9"),
        "nameless": (respond_with('{"id": 0, "result": {"protocolVersion": 1}}'), "version"),
        "garbled": (respond_with('{"id": 0, "error": "Not today"}') | {"start_timeout": "1s"}, "garbled"),
        "logged-out": ({"shares": [str(tmp_path / "auth.json")]}, "auth.json"),
    }
    tables = {name: fake_agent.render_provider_table(**changes) for name, (changes, _) in broken.items()}
    probed = await create_providers(tmp_path, fake=fake_agent.render_provider_table(), **tables).probe_all()
    assert [provider.name for provider in probed if provider.available] == ["fake"]
    guidance = {provider.name: provider.guidance for provider in probed}
    for name, (_, cause) in broken.items():
        assert cause in guidance[name]
        assert str(tmp_path) not in guidance[name]


async def test_probe_without_models_is_unavailable(providers, fake_agent):
    fake_agent.set_capabilities(models=[])
    assert not (await providers.probe_all())[0].available


@pytest.mark.parametrize(
    "saved",
    [
        VALID_ROLES,
        b"\xef\xbb\xbf\r\n" + VALID_ROLES.replace(b"\n", b"\r\n\r\n"),
        VALID_ROLES + b'[roles.of-another-workflow]\nprovider = "gone"\nversion = "1"\nmodel = "m"',
    ],
)
async def test_bind_valid_file_returns_bindings(providers, roles_file, saved):
    roles_file.write_bytes(saved)
    assert await providers.bind_roles(roles_file.parents[1], ROLES) == BINDINGS


def test_read_bindings_from_directory_leaks_no_descriptor(roles_file):
    roles_file.mkdir()
    with pytest.raises(UnboundRolesError):
        read_bindings(roles_file.parents[1], ["coder"])
    assert roles_file.resolve() not in {entry.resolve() for entry in Path("/dev/fd").iterdir()}


async def test_bind_without_roles_needs_no_file(tmp_path):
    assert await create_providers(tmp_path).bind_roles(tmp_path / "project", {}) == []


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (None, "has no"),
        (os.mkfifo, "regular file"),
        (os.mkdir, "directory"),
        (b"", "coder"),
        (b"[roles.coder", "line 1|end of"),
        (VALID_ROLES.decode().encode("utf-16"), "UTF-8"),
        (VALID_ROLES.replace(b'"1.0.0"', b"1.0"), "version: put it in quotes"),
        (VALID_ROLES.replace(b'model = "small"', b""), "model"),
        (VALID_ROLES.replace(b"small", b" "), "model: it is empty"),
        (VALID_ROLES + b'command = ["sh"]', "command: unknown key"),
    ],
)
async def test_bind_invalid_file_reports_cause_and_valid_example(providers, roles_file, saved, cause):
    if saved is not None:
        saved(roles_file) if callable(saved) else roles_file.write_bytes(saved)
    with assert_raises_reason("INVALID_ROLES") as caught:
        await providers.bind_roles(roles_file.parents[1], ROLES)
    explanation, table, choices = caught.value.message.split("\n\n")
    assert re.search(cause, explanation)
    assert tomllib.loads(table) == tomllib.loads(VALID_ROLES.decode())
    assert "fake 1.0.0: small, large" in choices


@pytest.mark.parametrize(
    ("old", "new", "reason", "offered"),
    [
        (b"fake", b"other", "PROVIDER_UNAVAILABLE", "fake"),
        (b"1.0.0", b"1.0", "PROVIDER_MISMATCH", 'version = "1.0.0"'),
        (b"1.0.0", b"latest", "PROVIDER_MISMATCH", 'version = "1.0.0"'),
        (b"small", b"Small", "PROVIDER_MISMATCH", "small, large"),
    ],
)
async def test_bind_inexact_binding_is_rejected(providers, roles_file, old, new, reason, offered):
    roles_file.write_bytes(VALID_ROLES.replace(old, new))
    with assert_raises_reason(reason) as caught:
        await providers.bind_roles(roles_file.parents[1], ROLES)
    assert offered in caught.value.message


async def test_check_bindings_drift_or_missing_capability_is_rejected(providers, fake_agent):
    required_roles = {"coder": Role(needs=["resume", "confined"])}
    await providers.check_bindings(BINDINGS, required_roles)
    with assert_raises_reason("PROVIDER_MISMATCH"):
        await providers.check_bindings(BINDINGS, {"coder": Role(needs=["no-own-tools"])})
    for drift in ({"resumes": False}, {"resumes": True, "version": "2.0.0"}):
        fake_agent.set_capabilities(**drift)
        with assert_raises_reason("PROVIDER_MISMATCH"):
            await providers.check_bindings(BINDINGS, required_roles)


@pytest.mark.parametrize(
    "invalid_fields",
    [
        {"command": []},
        {"command": "opencode acp"},
        {"command": ["node_modules/.bin/opencode"]},
        {"kind": "other"},
        {"pass_environment": ["INTERLOCK_TOKEN"]},
        {"pass_environment": ["KEY=hunter2"]},
        {"environment": {"A": "hunter2\0"}},
        {"shares": ["~/"]},
        {"shares": ["~/../other"]},
        {"configuration": {"permission": "allow"}},
        {"kind": "codex", "configuration": {"mcp_servers": {}}},
        {"kind": "acp", "configuration": {"model": "m"}},
    ],
    ids=str,
)
def test_settings_invalid_provider_error_names_it(invalid_fields):
    table = {"kind": "opencode", "command": ["opencode", "acp"]} | invalid_fields
    with assert_raises_reason("INVALID_REQUEST") as caught:
        validate_document(Settings, {"providers": {"mine": table}}, "settings.toml")
    assert "providers.mine" in caught.value.message
    assert "hunter2" not in caught.value.message


def test_settings_documented_examples_round_trip():
    tables = read_code_blocks("providers", "Supported agents", "toml")
    settings = validate_document(Settings, tomllib.loads("\n".join(tables)), "providers.md")
    assert {table.kind for table in settings.providers.values()} == {"acp", "codex", "opencode"}
    assert validate_document(Settings, tomllib.loads(as_toml(settings)), "shown") == settings
