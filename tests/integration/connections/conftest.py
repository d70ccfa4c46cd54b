import json
import subprocess

import pytest

from interlock_cli.dispatch import run_command
from interlock_cli.render.terminal import err, out
from support.deliveries import DeliveryServer
from support.subprocess_server import INTERLOCK, SubprocessServer


class TlsServer(DeliveryServer):
    """A server under TLS on an alias of loopback.

    Its secrets are inside a directory that commands may write to.
    """

    def __init__(self, directory):
        self.secrets = directory / "open" / "secrets"
        subprocess.run([INTERLOCK, "secrets", "create", self.secrets, "127.0.0.2"], check=True)
        self.ca = self.secrets.parent / "ca.pem"
        self.ca.write_bytes(b"\xef\xbb\xbf" + (self.secrets / "ca.pem").read_bytes().replace(b"\n", b"\r\n"))
        files = {
            "certificate": self.secrets / "server.pem",
            "key": self.secrets / "server.key",
            "ca": self.ca,
        }
        super().__init__(
            directory,
            tls=json.dumps(files, default=str),
            signing_key=self.secrets / "signing.key",
            terminal=json.dumps({"writable": [str(self.secrets.parent)]}),
        )
        self.address, self.web = "127.0.0.2:0", "127.0.0.2:0"

    def create_client(self, name, role, **options):
        return super().create_client(name, role, ca=self.ca, **options)


@pytest.fixture
def run_json_cli(monkeypatch):
    """Runs a CLI command in this process, which is faster than a subprocess, and returns its JSON output."""
    printed = []
    for stream in (out, err):
        monkeypatch.setattr(stream, "write_json", printed.append)

    def run_cli(*arguments):
        run_command([*map(str, arguments), "--json"])
        return printed.pop()

    return run_cli


@pytest.fixture(scope="package")
def tls_server(tmp_path_factory):
    with TlsServer(tmp_path_factory.mktemp("secure")) as server:
        yield server


@pytest.fixture(scope="package")
def plain_server(tmp_path_factory):
    limits = {"limits__calls_per_second": 50, "limits__streams": 2}
    with SubprocessServer(tmp_path_factory.mktemp("plain"), **limits) as server:
        yield server
