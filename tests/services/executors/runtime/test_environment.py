"""Filtering of the environment variables that a command inherits."""

from pathlib import Path

import pytest

from interlock_executors.runtime.environment import build_command_environment, to_read_only_environment

CREDENTIALS = {
    "INTERLOCK_HOME": "/state",
    "GITHUB_TOKEN": "a",
    "AWS_SECRET_ACCESS_KEY": "a",
    "AWS_ACCESS_KEY_ID": "a",
    "OPENAI_API_KEY": "a",
    "STRIPE_KEY": "a",
    "PGPASSWORD": "a",
    "MYSQL_PWD": "a",
    "DB_PASS": "a",
    "SSH_AUTH_SOCK": "/run/agent",
    "GOOGLE_APPLICATION_CREDENTIALS": "/key.json",
    "npm_config_//example.com/:_authToken": "a",
    "DATABASE_URL": "postgres://app:hunter2@localhost/app",
    "MINE": "ghp_" + "a1" * 18,
    "HEADERS": "Authorization: Bearer abc123",
    "PEM": "-----BEGIN PRIVATE KEY-----\nAAAA",
}
ORDINARY = {
    "PATH": "/usr/bin:/home/me/token/bin",
    "HOME": "/home/me",
    "GIT_AUTHOR_NAME": "me",
    "TOKENIZERS_PARALLELISM": "false",
    "KEYTIMEOUT": "1",
    "PIP_INDEX_URL": "https://mirror.example.com/simple",
    "HTTPS_PROXY": "http://localhost:3128",
    "SSL_CERT_FILE": "/etc/ssl/ca.pem",
    "COREPACK_INTEGRITY_KEYS": "0",
    "LATIN": "caf\udce9",
}


@pytest.mark.parametrize("name", CREDENTIALS)
def test_credential_is_removed_unless_pass_pattern_matches(name):
    assert name not in build_command_environment(CREDENTIALS, ["OTHER"])
    assert build_command_environment(CREDENTIALS, [name[:-1] + "*"])[name] == CREDENTIALS[name]


def test_ordinary_variables_are_inherited():
    assert build_command_environment(ORDINARY, []).items() >= ORDINARY.items()


@pytest.mark.parametrize("name", ["BASH_ENV", "BASH_FUNC_ls%%", "SHELLOPTS", "CDPATH", "GIT_DIR"])
def test_blocked_variable_is_removed_despite_pass_pattern(name):
    assert name not in build_command_environment({name: "x"}, ["*"])


def test_git_config_variables_are_removed_together():
    settings = {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "http.extraHeader", "GIT_CONFIG_VALUE_0": "X: 1"}
    assert build_command_environment(settings, []).items() >= settings.items()
    settings["GIT_CONFIG_VALUE_0"] = "Authorization: Bearer abc123"
    assert not build_command_environment(settings, []).keys() & settings.keys()


def test_read_only_environment_excludes_workspace_from_path():
    environment = to_read_only_environment({"PATH": ":.:bin:/project/.venv/bin:/usr/bin"}, Path("/project"))
    assert environment["PATH"] == "/usr/bin"
