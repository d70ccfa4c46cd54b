"""Homes that released versions wrote, stored as text in `tests/services/host/released_homes/VERSION-ENGINE`.

To record one for each database engine, in a clone that has the release:

    PYTHONPATH=tests python -m support.released_home VERSION COMMIT
"""

import hashlib
import hmac
import re
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from itertools import takewhile
from pathlib import Path

from google.protobuf import text_format

from interlock.v1.delivery_pb2 import ListDeliveriesResponse
from interlock.v1.guarded_action_pb2 import ListActionsResponse
from interlock.v1.observation_pb2 import WatchResponse
from interlock_common.workflows.archive import pack
from support.deliveries import ASK, make_command_step, write_workflow
from support.locations import REPOSITORY_ROOT
from support.postgres import PostgresServer, find_postgres_bin, run_query
from support.subprocess_server import INTERLOCK, SubprocessServer

FIXTURE_DIRECTORY = REPOSITORY_ROOT / "tests/services/host/released_homes"
LARGE_CONTENT = bytes(range(256)) * 2000  # Its backup is a file in the home, not a database row.
NO_EXPIRY = dict.fromkeys(("actions__pending_for", "backups__max_age", "events__max_age"), "36500d")
DELIVERY_WORKSPACE = "delivered"

# Replaces the server's directory in dumps. Serialized messages contain it too, so the length must be fixed.
_PLACEHOLDER = "/released".ljust(200, "_")
_HOME_FILE_PATTERNS = ("backups*", "deliveries/seal.key", "last-commits", "machine.id", "team.id")
# The members table holds tokens.
_DUMP_OPTIONS = ("--inserts", "--no-owner", "--exclude-table-data=interlock_host.members")
_DELIVERY_ROW = re.compile(
    r"""deliveries"? .*VALUES ?\(\d+, ?'(?P<id>\w+)', ?'[^']*', ?'?(?P<phase>\w+)'?, ?'\w*',"""
    r"(?P<blobs>.*), ?'(?P<seal>\w{64})'\);"
)


def restore_home(name, parent, database_url=""):
    """Returns a server, not yet started, on a copy of the fixture `name`."""
    fixture, server = FIXTURE_DIRECTORY / name, _create_server(parent, database_url)
    _copy_home_files(fixture, server.home)
    for dump_file in fixture.glob("*.sql"):
        script = _replace_directory(dump_file.read_text(), _PLACEHOLDER, str(server.home.parent))
        script = _reseal_deliveries(script, server.home)
        if database_url:
            run_query(database_url, script)
        else:
            with closing(sqlite3.connect(server.home / f"{dump_file.stem}.sqlite")) as database:
                database.executescript(script)
    return server


def read_responses(name):
    """Returns the actions, events and deliveries that the release listed for the fixture `name`."""
    responses = {
        "actions": ListActionsResponse(),
        "events": WatchResponse(),
        "deliveries": ListDeliveriesResponse(),
    }
    for file in (FIXTURE_DIRECTORY / name).glob("*.txtpb"):
        text_format.Parse(file.read_text(), responses[file.stem])
    return [list(getattr(response, field)) for field, response in responses.items()]


def _record_release(version, commit, scratch):
    packages = "services", "clients/python", "clients/cli", "clients/agents"
    archive = subprocess.check_output(["git", "archive", commit, *packages], cwd=REPOSITORY_ROOT)
    (source := scratch / "release").mkdir()
    subprocess.run(["tar", "x"], cwd=source, input=archive, check=True)
    release = "env", f"PYTHONPATH={':'.join(map(str, source.glob('*/*')))}", sys.executable, INTERLOCK
    with PostgresServer() as postgres:
        for engine, database_url in ("sqlite", ""), ("postgres", postgres.create_database()):
            server = _create_server(scratch / engine, database_url, command=release)
            _record_home(server, database_url, FIXTURE_DIRECTORY / f"{version}-{engine}")


def _record_home(server, database_url, fixture):
    with server:
        _start_delivery(server)
        server.write_files({"large": LARGE_CONTENT, "captured": b"before\n"})
        server.approve_action(server.agent.run("rm captured"))
        server.approve_action(server.agent.delete("large"))
        pending = server.agent.write("src/new", "text")
        server.reviewer.grant(pending.id, server.reviewer.draft_grant(pending.id, "always"), "always")
        claim = server.agent.claim("claimed", ttl=5)
        next(event for event in server.monitor.watch() if event.intent.intent.id == claim.id)
        server.reviewer.revoke_tokens("bo")
        events = takewhile(lambda event: not event.HasField("revocation"), server.monitor.watch())
        responses = {
            "events": WatchResponse(events=events),
            "actions": ListActionsResponse(actions=server.reviewer.actions()),
            "deliveries": ListDeliveriesResponse(deliveries=server.reviewer.deliveries()),
        }

    shutil.rmtree(fixture, ignore_errors=True)
    _copy_home_files(server.home, fixture)
    for name, dump in _dump_databases(server.home, database_url):
        (fixture / f"{name}.sql").write_text(_replace_directory(dump, str(server.home.parent), _PLACEHOLDER))
    for name, response in responses.items():
        (fixture / f"{name}.txtpb").write_text(str(response))


def _start_delivery(server):
    """Runs a delivery's command, and leaves the delivery waiting at a person step."""
    (root := server.home.parent / DELIVERY_WORKSPACE).mkdir()
    server.reviewer.add_workspace(root)
    reviewer = server.create_client("rex", "reviewer", workspace=root)
    workflow = write_workflow(server.home.parent / "workflow", [make_command_step("echo built > built"), ASK])
    reviewer.publish_workflow(pack(workflow))
    delivery = reviewer.create_delivery("flow", "Build the file.")
    server.approve_action(next(event.action for event in server.monitor.watch() if event.HasField("action")))
    reviewer.wait_for_delivery(delivery.id)


def _dump_databases(home, database_url):
    if database_url:
        dump_command = [find_postgres_bin() / "pg_dump", *_DUMP_OPTIONS, database_url]
        dump = subprocess.check_output(dump_command, text=True)
        yield "postgres", re.sub(r"^(--|\\(un)?restrict|$).*\n", "", dump, flags=re.M)
    for file in home.glob("*.sqlite"):
        with closing(sqlite3.connect(file)) as database:
            yield file.stem, "".join(f"{statement}\n" for statement in database.iterdump())


def _copy_home_files(source, destination):
    for path in (path for pattern in _HOME_FILE_PATTERNS for path in source.glob(pattern)):
        target = destination / path.relative_to(source)
        target.parent.mkdir(parents=True, exist_ok=True)
        (shutil.copytree if path.is_dir() else shutil.copy)(path, target)


def _create_server(parent, database_url, **options):
    directory = Path(f"{parent.resolve()}/".ljust(len(_PLACEHOLDER), "_"))
    return SubprocessServer(directory, database=database_url, machine="build-1", **NO_EXPIRY, **options)


def _replace_directory(dump, old, new):
    """Replaces `old` as text and as hexadecimal, which is upper case in SQLite's dumps only."""
    old_hex, new_hex = old.encode().hex(), new.encode().hex()
    return dump.replace(old, new).replace(old_hex, new_hex).replace(old_hex.upper(), new_hex.upper())


def _reseal_deliveries(script, home):
    """A delivery's HMAC covers its workspace root, so it is computed again as version 0.2.0 computes it."""

    def reseal_row(row):
        blobs = map(bytes.fromhex, re.findall(r"(?:X'|'\\x)(\w*)'", row["blobs"]))
        digests = b"".join(hashlib.sha256(blob).digest() for blob in blobs)
        key = (home / "deliveries" / "seal.key").read_bytes()
        seal = hmac.new(key, f"{row['id']} {row['phase']}".encode() + digests, "sha256").hexdigest()
        return row[0].replace(row["seal"], seal)

    return _DELIVERY_ROW.sub(reseal_row, script)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch_directory:
        _record_release(sys.argv[1], sys.argv[2], Path(scratch_directory))
