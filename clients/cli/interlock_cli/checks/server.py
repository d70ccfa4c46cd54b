"""The server checks of `interlock doctor`."""

import shlex
from collections.abc import Iterator
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from pathlib import Path

from interlock import Client
from interlock.errors import InterlockError, Reason
from interlock.home import SERVER_FILE, find_address, read_bypass_end
from interlock.v1.guarded_action_pb2 import GetStatusResponse
from interlock.version import VERSION
from interlock_agents.hooks.errors import ToolBlockedError
from interlock_agents.hooks.gateway import create_tls_context
from interlock_agents.hooks.home import Home
from interlock_agents.setup.doctor.findings import Finding
from interlock_agents.setup.system_service import find_service
from interlock_cli.checks.settings import check_settings
from interlock_cli.connection import create_client
from interlock_cli.render import labels

_HTTP_TIMEOUT_SECONDS = 10


def check_server(home: Path) -> Iterator[Finding]:
    """Yields a finding for each check of the settings in `home` and of the running server."""
    yield _check_home_settings(home)
    try:
        with create_client() as client:
            status = client.status()
            yield _check_version(status)
            yield _check_gateway(home)
            yield _check_current_workspace(client)
            yield from _check_roots(client)
            yield from _check_policy(status)
            yield from _check_commands(client)
            if status.freeze.frozen:
                age = labels.format_age(status.freeze.changed_at)
                detail = f"{status.freeze.reviewer} froze all agents {age}."
                yield Finding("freeze", "warning", detail, "Run `interlock thaw`.")
    except InterlockError as error:
        yield _diagnose_connection_error(home, error)
    if bypass_end := read_bypass_end(home):
        detail = f"Hooks allow every call, unguarded, until {labels.format_time(bypass_end)}."
        yield Finding("bypass", "warning", detail, "Run `interlock bypass --end`.")


def _check_home_settings(home: Path) -> Finding:
    try:
        check_settings(home)
    except InterlockError as error:
        return Finding("settings", "problem", error.message, "Fix the settings, or the server won't restart.")
    return Finding("settings", "ok", f"The settings in {home} are valid.")


def _diagnose_connection_error(home: Path, error: InterlockError) -> Finding:
    if "tls" in error.metadata:
        return Finding("server", "problem", error.message, "Until then, connected agents are refused.")
    if not error.has_reason(Reason.UNAVAILABLE):
        remedy = "Unset INTERLOCK_TOKEN and INTERLOCK_ADDRESS, to ask this home's server as its operator."
        return Finding("server", "problem", error.message, remedy)
    service = find_service(home)
    remedy = (
        f"`interlock service install` restarts it, and `{service.log_command}` shows why it stopped."
        if service.file.exists()
        else "Run `interlock serve`, or `interlock service install` to have it start at login."
    )
    return Finding("server", "problem", "The server doesn't answer, so connected agents are refused.", remedy)


def _check_version(status: GetStatusResponse) -> Finding:
    detail = f"Interlock {status.version} answers on {find_address()}."
    if status.version != VERSION:
        return Finding("server", "warning", detail, f"Restart it, to run the installed {VERSION}.")
    return Finding("server", "ok", detail)


def _check_gateway(home: Path) -> Finding:
    try:
        web_url, ca = Home(str(home)).read_gateway_address()
        authority = web_url.partition("://")[2]
        connection = (
            HTTPSConnection(authority, timeout=_HTTP_TIMEOUT_SECONDS, context=create_tls_context(ca))
            if ca
            else HTTPConnection(authority, timeout=_HTTP_TIMEOUT_SECONDS)
        )
        connection.request("GET", "/healthz", headers={"connection": "close"})
        with connection.getresponse() as response:
            if response.status == HTTPStatus.OK:
                return Finding("gateway", "ok", f"The gateway answers on {web_url}.")
    except (OSError, ValueError, ToolBlockedError, HTTPException):
        pass
    detail = f"The HTTP port in {home / SERVER_FILE} doesn't answer, and hooks need it."
    return Finding("gateway", "problem", detail, "Restart the server, and read its log.")


def _check_current_workspace(client: Client) -> Finding:
    try:
        workspace = client.locate().workspace
    except InterlockError as error:
        if not error.has_reason(Reason.UNKNOWN_WORKSPACE):
            return Finding("workspace", "problem", error.message, "See `interlock workspace list`.")
        if not client.workspaces():
            return Finding(
                "workspace", "problem", "No directory is guarded.", "Run `interlock workspace add DIR`."
            )
        remedy = f"If agents work here, run `interlock workspace add {shlex.quote(str(Path.cwd()))}`."
        return Finding("workspace", "warning", "This directory is not guarded.", remedy)
    return Finding("workspace", "ok", f"This directory is guarded as {workspace.name}.")


def _check_roots(client: Client) -> Iterator[Finding]:
    for workspace in client.workspaces():
        if workspace.root_missing:
            detail, remedy = labels.describe_missing_root(workspace)
            is_linked_worktree = "@" in workspace.name  # Removing one is routine.
            yield Finding("root", "warning" if is_linked_worktree else "problem", detail, remedy)


def _check_policy(status: GetStatusResponse) -> Iterator[Finding]:
    for problem in status.policy_problems:
        yield Finding(
            "policy", "problem", problem, "Fix the file, and validate it with `interlock policy check FILE`."
        )
    if not status.policy_problems:
        yield Finding("policy", "ok", f"{status.policy} is in force.")


def _check_commands(client: Client) -> Iterator[Finding]:
    entry = next(iter(client.probe("terminal")), None)
    if entry is None or entry.unmet_requirements:
        unmet, guidance = (entry.unmet_requirements, entry.guidance) if entry else ([], "Restart the server.")
        yield Finding("confinement", "problem", " ".join(["Commands can't run.", *unmet]), guidance)
        return
    confinement_detail, tracing_detail = " ".join(entry.notes[:1]), " ".join(entry.notes[1:])
    if entry.confined:
        yield Finding("confinement", "ok", confinement_detail)
    else:
        remedy = "On Linux, install bubblewrap, allow it user namespaces and leave terminal.confine on."
        yield Finding("confinement", "warning", confinement_detail, remedy)
    if entry.traced:
        yield Finding("tracing", "ok", tracing_detail)
    else:
        remedy = "On Linux, leave capture.trace on, and start the server outside `interlock exec`."
        yield Finding("tracing", "warning", tracing_detail, remedy)
