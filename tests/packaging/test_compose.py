"""docker-compose.yml and the steps of docs/deployment.md, with processes in place of containers."""

import json
from collections import Counter

import pytest

from interlock_host.service_table import PER_MACHINE, SERVICES
from support.checks import wait_until
from support.containers import Containers, load_services, run_compose_config
from support.manual import read_code_blocks

REQUIRED = {"INTERLOCK_HOME": "/state", "WORKSPACE": "/project", "OWNER": "1234:1234"}
HEALTHZ = 'curl --fail --silent --cacert "$INTERLOCK_HOME/secrets/ca.pem" https://127.0.0.1:%s/healthz'
PROPOSE = """python -c 'import interlock
action = interlock.Client(workspace="project").run("echo once >> runs")
print(action.id, action.digest)'"""


def get_option(service, name):
    return next((word.split("=")[1] for word in service["command"] or () if word.startswith(name)), None)


def get_published_ports(service):
    assert all(port["published"] == str(port["target"]) for port in service.get("ports", ()))
    return {port["published"]: port["host_ip"] for port in service.get("ports", ())}


@pytest.mark.cluster
@pytest.mark.timeout(400)
def test_compose_team_starts_adds_machine_and_survives_replica_kill(tmp_path):
    home, root, laptop = tmp_path / "team home", tmp_path / "with spaces", tmp_path / "laptop"
    for directory in (home, root, tmp_path / "project"):
        directory.mkdir(mode=0o700)

    def read_secrets():
        return {path.name: path.read_bytes() for path in (home / "secrets").iterdir()}

    with Containers(tmp_path, ["team.example", "laptop.example"]) as team:

        def run_cli(line, home=home, **variables):
            return [
                *map(json.loads, team.run_on_host(f"interlock --json {line}", home, **variables).splitlines())
            ]

        team.start_all_services(INTERLOCK_HOME=home, WORKSPACE=root)
        team.run_on_host('cd "with spaces" && interlock run "echo once >> runs"', home)
        assert (root / "runs").read_text() == "once\n"
        team.run_on_host(" && ".join(HEALTHZ % port for port in (7434, 7436, 7438)), home)
        first = read_secrets()
        assert {path.stat().st_mode & 0o077 for path in (home / "secrets").iterdir()} == {0}
        assert first["database.password"].strip() not in team.log.read_bytes()

        team.stop_all_services()
        (home / "secrets/server.pem").unlink()
        opened = {"BIND": "0.0.0.0", "TEAM_HOST": "team.example", "GRPC_PORT": 8433, "WEB_PORT": 8434}
        team.start_all_services(INTERLOCK_HOME=home, WORKSPACE=root, **opened)
        assert [name for name, content in read_secrets().items() if content != first[name]] == ["server.pem"]
        [before] = run_cli("log")
        run_cli(f"undo --yes {before['id']}")
        assert not (root / "runs").exists()

        make_secrets, make_home, serve = read_code_blocks("deployment", "Adding a workspace machine")
        team.run_on_host(make_secrets, home)
        team.run_on_host(make_home, laptop)
        team.start_on_host(serve, laptop)
        wait_until((laptop / "server.json").exists)
        assert {workspace["name"] for workspace in run_cli("workspace list", laptop)} == {
            "with-spaces",
            "project",
        }

        make_token, use_token = read_code_blocks("deployment", "Tokens")
        team.run_on_host(f'{make_token}cp "$INTERLOCK_HOME/secrets/ca.pem" .', home)
        team.kill_services("guarded-action-1")
        assert not team.is_healthy("guarded-action-1")
        output = team.run_on_host(use_token.replace("7433", "8433") + PROPOSE, tmp_path / "no home")
        id, digest = output.split()[-2:]
        run_cli(f"approve {id} --digest {digest}", laptop)
        assert (tmp_path / "project/runs").read_text() == "once\n"


def test_each_service_has_least_privilege_container():
    services = load_services(**REQUIRED)
    interlock_services = {
        name: get_option(service, "--only")
        for name, service in services.items()
        if get_option(service, "--only")
    }
    assert Counter(interlock_services.values()) == {
        name: 1 if name in PER_MACHINE else 2 for name in SERVICES
    }
    for name, service in services.items():
        assert (service["user"], service["cap_drop"]) == ("1234:1234", ["ALL"])
        assert ("/project" in [volume["source"] for volume in service["volumes"]]) == (name in PER_MACHINE)


def test_ports_default_to_loopback_and_bind_exposes_only_team_ports():
    closed = load_services("--profile=traces", **REQUIRED)
    assert {host for service in closed.values() for host in get_published_ports(service).values()} == {
        "127.0.0.1"
    }
    assert "jaeger" in closed.keys() - load_services(**REQUIRED).keys()

    opened = load_services("--profile=traces", **REQUIRED, BIND="0.0.0.0", GRPC_PORT=1, WEB_PORT=2)
    assert get_published_ports(opened.pop("jaeger")) == {"16686": "127.0.0.1"}
    assert get_published_ports(opened.pop("postgres")) == {"7432": "0.0.0.0"}
    for service in opened.values():
        addresses = {
            "0.0.0.0": service["environment"].get("INTERLOCK_LISTEN"),
            "127.0.0.1": get_option(service, "--web"),
        }
        assert get_published_ports(service) == {
            address.split(":")[1]: host for host, address in addresses.items() if address
        }


@pytest.mark.parametrize("missing", REQUIRED)
def test_missing_variable_is_reported(missing):
    result = run_compose_config(**{name: value for name, value in REQUIRED.items() if name != missing})
    assert result.returncode != 0
    assert f"required variable {missing}" in result.stderr
