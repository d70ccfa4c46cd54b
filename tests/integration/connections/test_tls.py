import shutil
import socket
import ssl
import subprocess
import sys
from contextlib import contextmanager
from datetime import timedelta
from http.client import HTTPSConnection

import pytest

from interlock import Client
from interlock.rpc.tls import load_root_certificates
from interlock.v1.registry_pb2 import CAPABILITY_EXECUTOR_READY
from interlock_common.config.settings import Settings, Tls
from interlock_host.admin.certificates import CertificateAuthority, ensure_private_key
from interlock_host.admin.tls import get_local_address, load_certificate
from support import hooks
from support.checks import assert_raises_reason, get_state, require_available, wait_until
from support.deliveries import FIX, IMPLEMENT
from support.locations import REPOSITORY_ROOT


@contextmanager
def use_certificate(server, certificate):
    path = server.secrets / "server.pem"
    before = path.read_bytes()
    path.write_bytes(certificate)
    try:
        yield
    finally:
        path.write_bytes(before)


def issue_certificate(server, names, **options):
    return CertificateAuthority.from_key_file(server.secrets / "ca.key").issue_certificate(
        ensure_private_key(server.secrets / "server.key"), names, **options
    )


def get_tls_failure(server, **options):
    """Returns the cause of a TLS failure.

    The retry timeout is an hour, to show that such failures are not retried.
    """
    with (
        Client(server.address, "token", patience=3600, **options) as client,
        assert_raises_reason("UNAVAILABLE") as caught,
    ):
        client.status()
    return caught.value.metadata["tls"]


def fetch_certificate(server, address):
    host, port = address.removeprefix("https://").split(":")
    context = ssl.create_default_context(cafile=server.ca)
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    context.set_alpn_protocols(["h2"])
    with context.wrap_socket(socket.create_connection((host, int(port))), server_hostname=host) as connection:
        return ssl.DER_cert_to_PEM_cert(connection.getpeercert(binary_form=True)).encode()


def test_local_clients_find_tls_settings_in_home(tls_server):
    tls_server.env, env = {"INTERLOCK_HOME": str(tls_server.home)}, tls_server.env
    try:
        findings = tls_server.run_cli("doctor").stdout.decode()
    finally:
        tls_server.env = env
    assert f"answers on {tls_server.address}" in findings
    assert f"answers on {tls_server.web}" in findings
    assert not (tls_server.home / "signing.key").exists()
    hooks.write_agent_tokens(tls_server, "claude")
    write = {"file_path": str(tls_server.root / "hooked.txt"), "content": "1"}
    session = hooks.HookSession(tls_server)
    assert (session.send_before_event("Write", **write).verdict, len(session.list_actions())) == ("silent", 1)
    with use_certificate(tls_server, issue_certificate(tls_server, ["elsewhere"])):
        response = hooks.HookSession(tls_server).send_before_event("Write", **write)
    assert (response.verdict, "mismatch" in response.message) == ("UNAVAILABLE", True)


@pytest.mark.parametrize(("scheme", "status"), [("https", 200), ("http", 403)])
def test_console_accepts_own_https_origin_under_any_host_name(tls_server, scheme, status):
    context = ssl.create_default_context(cafile=tls_server.ca)
    connection = HTTPSConnection(tls_server.web.removeprefix("https://"), context=context)
    connection.request("GET", "/", headers={"host": "team.example", "origin": f"{scheme}://team.example"})
    assert connection.getresponse().status == status
    connection.close()


def test_handshake_failure_reports_cause(tls_server, plain_server, tmp_path):
    assert get_tls_failure(tls_server) == "plain_client"
    assert get_tls_failure(plain_server, ca=tls_server.ca) == "plain_server"
    assert (
        get_tls_failure(
            tls_server,
            ca=CertificateAuthority.from_key_file(tmp_path / "key").create_root_certificate().decode(),
        )
        == "unknown_ca"
    )
    with use_certificate(tls_server, issue_certificate(tls_server, ["elsewhere"])):
        assert get_tls_failure(tls_server, ca=tls_server.ca) == "wrong_name"
    with use_certificate(
        tls_server, issue_certificate(tls_server, ["127.0.0.2"], lifetime=timedelta(hours=1))
    ):
        assert get_tls_failure(tls_server, ca=tls_server.ca) == "expired"
    for ca in (tmp_path / "missing", tmp_path / "key"):
        with Client(tls_server.address, "token", ca=ca) as client, assert_raises_reason("INVALID_REQUEST"):
            client.status()


def test_both_ports_load_renewed_certificate_and_ignore_invalid_one(tls_server, tmp_path):
    renewed = issue_certificate(tls_server, ["127.0.0.2"])
    of_another_key = CertificateAuthority.from_key_file(tls_server.secrets / "ca.key").issue_certificate(
        ensure_private_key(tmp_path / "k"), ["127.0.0.2"]
    )
    for certificate in (renewed, of_another_key, b""):
        with use_certificate(tls_server, certificate):
            assert (
                fetch_certificate(tls_server, tls_server.address)
                == fetch_certificate(tls_server, tls_server.web)
                == renewed
            )


@pytest.mark.parametrize("address", ["192.0.2.1:1", "0.0.0.0:1", "localhost.example:1", "[2001:db8::1]:1"])
def test_client_uses_tls_for_non_loopback_address(address):
    assert load_root_certificates(address, "") is not None


@pytest.mark.parametrize(
    ("names", "bound", "called"),
    [
        (["box.example", "127.0.0.1"], "0.0.0.0:1", "127.0.0.1:1"),
        (["box.example"], "0.0.0.0:1", "box.example:1"),
        (["box.example", "localhost"], "192.0.2.1:1", "box.example:1"),
        (["*.example", "other.test"], "box.example:1", "box.example:1"),
    ],
)
def test_local_address_uses_name_on_certificate(tls_server, tmp_path, names, bound, called):
    (tmp_path / "pem").write_bytes(issue_certificate(tls_server, names))
    assert get_local_address(bound, Tls(certificate=str(tmp_path / "pem"))) == called


def test_invalid_tls_settings_are_rejected(tls_server):
    certificate, key = str(tls_server.secrets / "server.pem"), str(tls_server.secrets / "server.key")
    for tls in (
        {"certificate": certificate},
        {"certificate": certificate, "key": str(tls_server.secrets / "ca.key")},
        {"certificate": key, "key": key},
        {"certificate": certificate, "key": key, "ca": key},
    ):
        with assert_raises_reason("INVALID_REQUEST"):
            load_certificate(Settings(tls=tls))
    with assert_raises_reason("INVALID_REQUEST"):
        load_certificate(Settings(signing_key="~/signing.key"))


def test_secrets_are_unreachable_from_workspaces_and_commands(tls_server):
    for directory in (tls_server.secrets, tls_server.secrets.parent):
        with assert_raises_reason("INVALID_PATH"):
            tls_server.reviewer.add_workspace(directory)
    require_available(tls_server.reviewer.probe("terminal")[0].confined, "bubblewrap")
    (tls_server.secrets.parent / "note").write_text("visible")
    action = tls_server.reviewer.run(f"cd {tls_server.secrets.parent}; cat note ca.pem secrets/* 2>/dev/null")
    assert tls_server.reviewer.output(action.id) == b"visible"


def test_delivery_and_outside_executor_work_under_tls(tls_server):
    program = REPOSITORY_ROOT / "tests/clients/python/outside_executors/programs/chores.py"
    env = {
        "INTERLOCK_HOME": str(tls_server.directory / "elsewhere"),
        "INTERLOCK_ADDRESS": tls_server.address,
        "INTERLOCK_CA": str(tls_server.ca),
        "INTERLOCK_TOKEN": tls_server.issue_token("worker", "executor", families=["worker"]),
    }
    with subprocess.Popen([sys.executable, program], env=env) as executor:
        try:
            tls_server.switch_workspace().fake_agent.set_script([FIX])
            tls_server.wait_for_state(tls_server.start_delivery(IMPLEMENT), "SUCCEEDED")
            assert tls_server.read_files()["src/answer.txt"] == b"right\n"
            wait_until(
                lambda: tls_server.monitor.entries("worker")[0].capability == CAPABILITY_EXECUTOR_READY
            )
        finally:
            executor.kill()
    assert get_state(tls_server.agent.write("after.txt", "1")) == "EXECUTED"


def test_secrets_create_keeps_existing_files(tls_server, tmp_path, run_json_cli):
    directory = shutil.copytree(tls_server.secrets, tmp_path / "secrets")

    def create_secrets(*names):
        output = run_json_cli("secrets", "create", directory, *names)
        return output.get("reason") or output["made"]

    before = {path: path.read_bytes() for path in directory.iterdir()}
    assert create_secrets("127.0.0.2", "LocalHost") == []
    assert create_secrets("another") == "ALREADY_EXISTS"
    assert create_secrets("https://another:7433") == "INVALID_REQUEST"
    assert {path: path.read_bytes() for path in directory.iterdir()} == before
    (directory / "server.pem").unlink()
    assert create_secrets("another") == ["server.pem"]
    assert {path.name for path in before if path.read_bytes() != before[path]} == {"server.pem"}
    assert {path.stat().st_mode & 0o777 for path in before} == {0o600}
