"""The assignment of a shared home's ports to its processes, and the advertised address."""

import asyncio

import pytest

from interlock_common.config.settings import Settings
from interlock_common.service.context import ServiceContext
from interlock_host.ports import choose_ports
from support.checks import assert_raises_reason

TEAM_URL = "postgresql://127.0.0.1/never_opened"


@pytest.fixture
def choose_service_ports(tmp_path):
    hosts = []

    def choose_for_service(service, overridden=(), **settings):
        hosts.append(ServiceContext("host", tmp_path, Settings(**settings), None, None, None))
        return choose_ports(hosts[-1], [service], overridden, is_team="database" in settings)

    yield choose_for_service
    for host in hosts:
        asyncio.run(host.exit_stack.aclose())


def test_choose_ports_on_sqlite_gives_home_port_to_guarded_action(choose_service_ports):
    assert choose_service_ports("registry", listen="localhost:7000").listen == "localhost:0"
    assert choose_service_ports("registry", ["listen"], listen="localhost:7001").listen == "localhost:7001"
    assert choose_service_ports("guarded-action", listen="localhost:7000").listen == "localhost:7000"


def test_choose_ports_in_team_gives_home_port_to_first_process(choose_service_ports):
    settings = {"database": TEAM_URL, "listen": "0.0.0.0:7000", "advertise": "box.example:9000"}
    first, second = (
        choose_service_ports("registry", **settings),
        choose_service_ports("guarded-action", **settings),
    )
    assert (first.listen, first.web, first.get_advertised_address("localhost:7000")) == (
        "0.0.0.0:7000",
        None,
        "box.example:9000",
    )
    assert (second.listen, second.get_advertised_address("localhost:41000")) == (
        "0.0.0.0:0",
        "box.example:41000",
    )


@pytest.mark.parametrize("advertise", [None, "0.0.0.0", "[::]:7000"])
def test_choose_ports_in_team_rejects_wildcard_advertisement(choose_service_ports, advertise):
    with assert_raises_reason("INVALID_REQUEST"):
        choose_service_ports("registry", database=TEAM_URL, listen="0.0.0.0:7000", advertise=advertise)
