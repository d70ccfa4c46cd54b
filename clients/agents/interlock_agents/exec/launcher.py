"""Prepares an agent's session, forks its supervisor, and reports the result."""

import os
import re
import signal
import socket
import termios
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from interlock.errors import InterlockError, Reason, RequestError
from interlock.home import find_home
from interlock_agents.exec.agent_hooks import connect_hooks
from interlock_agents.exec.bursts import record_remaining_bursts, summarize_session
from interlock_agents.exec.foreground import WAITED_SIGNALS, Foreground, Outcome, raise_with_default_action
from interlock_agents.exec.manifest import Manifest, iter_abandoned_manifests
from interlock_agents.exec.processes import become_subreaper, list_descendants, terminate_descendants
from interlock_agents.exec.rules import RulePoller
from interlock_agents.exec.server import LOG_FILE, ServerClient, ensure_server
from interlock_agents.exec.supervisor import Supervisor
from interlock_agents.exec.workspace import add_workspace, find_workspace
from interlock_agents.hooks import supervisor_link
from interlock_common.auth.agent_tokens import ensure_agent_token
from interlock_common.auth.tokens import check_name, read_unverified_role
from interlock_common.rpc.idempotency import check_session
from interlock_common.tracer.tracer import is_tracing_available

_EXIT_TRACER_FAILED = 125  # As `env` and `timeout` report their own failure.


def run_agent(command: Sequence[str], name: str, session: str, print_notice: Callable[[str], None]) -> int:
    """Runs `command` as the agent `name` in `session`, and returns its exit code.

    A signal that terminated it also terminates this process. Raises InterlockError if it can't be traced.
    """
    if unavailable_reason := is_tracing_available():
        raise RequestError(
            Reason.EXECUTOR_NOT_READY,
            f"{command[0]} was not started, because its writes can't be traced: {unavailable_reason}.",
            hint="To guard an agent without tracing, use `interlock connect`.",
        )
    reviewer_token = os.environ.get("INTERLOCK_TOKEN", "").strip()
    if "INTERLOCK_TOKEN" in os.environ and read_unverified_role(reviewer_token) != "reviewer":
        message = "INTERLOCK_TOKEN is not a reviewer's token, and only a reviewer may start an agent."
        raise RequestError(Reason.PERMISSION_DENIED, message)
    program = re.sub(r"[^A-Za-z0-9_.@+-]", "_", os.path.basename(command[0]))[:64] or "agent"
    name = name or program
    check_name(name)
    check_session(session)

    client = ServerClient(find_home(), reviewer_token)
    workspace = _prepare_workspace(client, print_notice)
    exec_id = os.urandom(16).hex()
    session = session or f"exec-{os.urandom(4).hex()}"
    manifest = Manifest(client.home, exec_id, name, session, workspace["name"], workspace["root"], program)
    outcome = _run_supervised(client, manifest, command, print_notice)
    if outcome.start_failure:
        exit_code, cause = outcome.start_failure
        print_notice(cause)
        return exit_code
    with suppress(OSError):  # The terminal may be gone.
        print_notice(_describe_changes(client, manifest, outcome.unrecorded_reason))
    if outcome.wait_status is None:
        return _EXIT_TRACER_FAILED
    if os.WIFSIGNALED(outcome.wait_status):
        raise_with_default_action(os.WTERMSIG(outcome.wait_status))
        return 128 + os.WTERMSIG(outcome.wait_status)  # A container's init process survives its own signal.
    return os.WEXITSTATUS(outcome.wait_status)


def _prepare_workspace(client: ServerClient, print_notice: Callable[[str], None]) -> dict[str, Any]:
    """Starts the server if needed, records earlier calls' remaining spools, and returns the workspace."""
    if ensure_server(client):
        print_notice(f"Started a server, which keeps running. Its log is {client.home / LOG_FILE}.")
    for abandoned in iter_abandoned_manifests(client.home):
        try:
            record_remaining_bursts(client, abandoned)
        except InterlockError as error:
            print_notice(f"Some changes of session {abandoned.session} are not recorded yet ({error}).")
    if not (workspace := find_workspace(client, Path.cwd())):
        workspace = add_workspace(client, Path.cwd())
        print_notice(f"Guarding {workspace['name']} at {workspace['root']}.")
    return workspace


def _run_supervised(
    client: ServerClient, manifest: Manifest, command: Sequence[str], print_notice: Callable[[str], None]
) -> Outcome:
    agent_token = ensure_agent_token(manifest.home, manifest.agent)
    arguments, has_hooks = connect_hooks(command, manifest.home)
    rules = RulePoller(ServerClient(manifest.home, agent_token), manifest, has_hooks)
    storage = client.call("GetStorage")  # Older backups are evicted for a burst, but baselines are not.
    quota_bytes = int(storage.get("quotaBytes", 0))
    byte_budget = max(quota_bytes - int(storage.get("baselineStoredBytes", 0)), quota_bytes // 2)
    environment = _read_initial_environment() | {
        "INTERLOCK_HOME": str(manifest.home),
        "INTERLOCK_TOKEN": agent_token,  # Otherwise the agent's `interlock` commands would be the operator's.
        supervisor_link.SESSION_VARIABLE: manifest.session,
        supervisor_link.EXEC_ID_VARIABLE: manifest.id,
    }
    manifest.write_locked()
    terminal_attributes = termios.tcgetattr(0) if os.isatty(0) else None
    inherited_pids = list_descendants()
    become_subreaper()  # To find the agent's processes if the supervisor dies.
    channel, supervisor_channel = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    signal_mask = set(map(int, signal.pthread_sigmask(signal.SIG_BLOCK, WAITED_SIGNALS)))
    if not os.fork():
        try:
            channel.close()
            Supervisor(client, manifest, rules, byte_budget, supervisor_channel).run_agent(
                arguments, environment, signal_mask
            )
        except BaseException:
            with (manifest.home / LOG_FILE).open("a") as log:
                traceback.print_exc(file=log)
        finally:
            os._exit(0)
    supervisor_channel.close()
    outcome = Foreground(channel, print_notice).wait_for_outcome()
    if outcome.is_supervisor_dead:
        terminate_descendants(inherited_pids)
        if terminal_attributes:
            with suppress(termios.error, OSError):
                if os.tcgetpgrp(0) == os.getpgrp():
                    termios.tcsetattr(0, termios.TCSANOW, terminal_attributes)
        print_notice(f"The tracer died, so the processes of {manifest.program} were terminated.")
    if outcome.is_supervisor_dead or outcome.start_failure:
        try:
            record_remaining_bursts(client, manifest)
        except InterlockError as error:
            outcome.unrecorded_reason = error.reason
    return outcome


def _read_initial_environment() -> dict[str, str]:
    """Returns the environment that this process was started with. Python and the CLI have added to it."""
    entries = map(os.fsdecode, Path("/proc/self/environ").read_bytes().split(b"\0"))
    return {name: value for name, _, value in (entry.partition("=") for entry in entries) if name}


def _describe_changes(client: ServerClient, manifest: Manifest, unrecorded_reason: str) -> str:
    if unrecorded_reason:
        return (
            f"The last changes of session {manifest.session} are backed up but not recorded yet "
            f"({unrecorded_reason}). The next `interlock exec` records them, at the latest."
        )
    try:
        return summarize_session(client, manifest)
    except InterlockError as error:
        return f"The changes of session {manifest.session} can't be listed now ({error.reason})."
