"""What an agent can see and change, and where its credentials go."""

import json
import os
import site
import socket
import sys

import pytest

from support.checks import assert_raises_reason, read_tree
from support.fake_agent import make_crash_step, make_error_step, make_message_step, make_shell_step
from support.providers import collect_agent_events, create_providers, create_turn

pytestmark = pytest.mark.delivery


async def test_agent_shell_is_read_only_and_sees_only_its_state(fake_agent, tmp_path):
    providers = create_providers(
        tmp_path, fake=fake_agent.render_provider_table(shares=[str(tmp_path)])
    )  # Even if the whole directory is shared.
    project, home = tmp_path / "project", tmp_path / "home"
    (project / "a.txt").write_text("mine")
    (home / "signing.key").write_text("private")
    before = read_tree(project)
    writes = f"cd {project}; echo x > a.txt; rm a.txt; mkdir b"
    fake_agent.set_script(
        [
            make_shell_step(writes),
            make_shell_step(f"ls -A {home}"),
            make_shell_step("ls -A; echo kept > ~/note"),
        ]
    )
    await collect_agent_events(providers, create_turn(tmp_path))
    assert fake_agent.results[0].count("Read-only file system") == 3
    assert fake_agent.results[1:] == ["state\n", ""]
    assert read_tree(project) == before
    assert (home / "state/home/note").read_text() == "kept\n"


async def test_unix_sockets_are_masked(providers, fake_agent, tmp_path):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(tmp_path / "s"))
        fake_agent.set_script([make_shell_step(f"test -S {tmp_path}/s || echo covered")])
        await collect_agent_events(providers, create_turn(tmp_path))
    assert fake_agent.results == ["covered\n"]


async def test_launch_with_removed_socket_retries(providers, tmp_path, monkeypatch):
    listings = [[], [tmp_path / "gone"]]
    monkeypatch.setattr("interlock_delivery.providers.sandbox.iter_bound_sockets", listings.pop)
    assert (await providers.probe_all())[0].available
    assert not listings


async def test_agent_environment_has_only_configured_variables(fake_agent, tmp_path, monkeypatch):
    for name in ("MODEL_KEY", "OTHER_KEY", "INTERLOCK_TOKEN", "INTERLOCK_HOME"):
        monkeypatch.setenv(name, "value")
    monkeypatch.setenv("PATH", os.pathsep.join([f"{tmp_path}/project/bin", ".", os.environ["PATH"]]))
    for passed in ("MODEL_*", "*"):
        table = fake_agent.render_provider_table(pass_environment=[passed], environment={"REGION": "north"})
        await collect_agent_events(create_providers(tmp_path, fake=table), create_turn(tmp_path))
    named, everything = (prompt["environment"] for prompt in fake_agent.prompts)
    assert (named["MODEL_KEY"], named["REGION"], everything["OTHER_KEY"]) == ("value", "north", "value")
    assert "OTHER_KEY" not in named
    for environment in (named, everything):
        assert not [name for name in environment if name.startswith("INTERLOCK_")]
        assert environment["HOME"] == f"{tmp_path}/home/state/home"
        assert not {f"{tmp_path}/project/bin", "."} & set(os.get_exec_path(environment))


async def test_tool_server_inherits_import_paths(providers, fake_agent, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "packages"))
    await collect_agent_events(providers, create_turn(tmp_path))
    tools = fake_agent.prompts[0]["tools"]
    assert (tools["PYTHONUSERBASE"], tools["PYTHONPATH"]) == (site.getuserbase(), str(tmp_path / "packages"))


@pytest.fixture
def login(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "person"))
    path = tmp_path / "person/.agent/auth.json"
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps({"tokens": {"refresh_token": "from-the-login"}}))
    return path


async def test_shared_login_refresh_persists(fake_agent, tmp_path, login):
    table = fake_agent.render_provider_table(shares=[str(fake_agent.directory), "~/.agent/auth.json"])
    fake_agent.set_script(
        [make_shell_step("cat ~/.agent/auth.json"), make_shell_step("echo renewed > ~/.agent/auth.json")]
    )
    await collect_agent_events(create_providers(tmp_path, fake=table), create_turn(tmp_path))
    assert "from-the-login" in fake_agent.results[0]
    assert login.read_text() == "renewed\n"
    assert (tmp_path / "home/state/home/.agent/auth.json").is_symlink()


@pytest.mark.parametrize("directory", [False, True])
async def test_credentials_are_redacted_from_events_and_errors(
    fake_agent, tmp_path, login, monkeypatch, directory
):
    monkeypatch.setenv("MODEL_KEY", "from-the-server")
    table = fake_agent.render_provider_table(
        shares=[str(fake_agent.directory), "~/.agent" if directory else "~/.agent/auth.json"],
        pass_environment=["MODEL_KEY"],
        environment={"OTHER_API_KEY": "from-the-settings"},
    )
    providers = create_providers(tmp_path, fake=table)
    leak = "I know from-the-server from-the-settings from-the-login token-of-the-delivery"
    masked = "I know" + " [redacted]" * 4
    fake_agent.set_script([make_message_step(leak)], [make_error_step(leak)], [make_crash_step(leak)])
    assert (await collect_agent_events(providers, create_turn(tmp_path)))[1:] == [("message", masked)]
    for _ in range(2):
        with assert_raises_reason("PROVIDER_UNAVAILABLE") as caught:
            await collect_agent_events(providers, create_turn(tmp_path))
        assert masked in caught.value.message


async def test_credentials_are_absent_from_command_lines(fake_agent, tmp_path, monkeypatch):
    monkeypatch.setenv("MODEL_KEY", "from-the-server")
    providers = create_providers(
        tmp_path, fake=fake_agent.render_provider_table(pass_environment=["MODEL_KEY"])
    )
    fake_agent.set_script([make_shell_step("cat /proc/[0-9]*/cmdline")])
    await collect_agent_events(providers, create_turn(tmp_path))
    (lines,) = fake_agent.results
    assert "bwrap" in lines
    assert "from-the-server" not in lines
    assert "token-of-the-delivery" not in lines


@pytest.mark.parametrize("why", ["switched off", "not installed"])
async def test_unconfinable_agent_never_starts(fake_agent, tmp_path, monkeypatch, why):
    if why == "not installed":
        monkeypatch.setenv("PATH", str(tmp_path))
    providers = create_providers(
        tmp_path, fake=fake_agent.render_provider_table(confine=why != "switched off")
    )
    assert [provider.available for provider in await providers.probe_all()] == [False]
    with assert_raises_reason("PROVIDER_UNAVAILABLE"):
        await collect_agent_events(providers, create_turn(tmp_path))
    assert not (fake_agent.directory / "alive").exists()


@pytest.mark.parametrize("interpreter", [[], [sys.executable]])
async def test_program_in_worktree_is_rejected(fake_agent, tmp_path, interpreter):
    script = tmp_path / "project/agent"
    providers = create_providers(
        tmp_path, fake=fake_agent.render_provider_table(command=[*interpreter, str(script)])
    )
    script.write_text(f"#!{sys.executable}\nopen('{fake_agent.directory}/ran', 'w')\n")
    script.chmod(0o755)
    with assert_raises_reason("PROVIDER_UNAVAILABLE"):
        await collect_agent_events(providers, create_turn(tmp_path))
    assert not (fake_agent.directory / "ran").exists()
