"""Counts the approvals that each preset requires in one coding run, with and without grants.

A real server plans and evaluates each call of `coding_run.txt` in a project that has the run's files. Nothing
is executed. With grants, the reviewer accepts every offered grant for the session.
"""

from contextlib import suppress
from pathlib import Path

from benchmarks.measurement import format_table
from interlock import InterlockError, proposals
from interlock.v1.action_pb2 import ACTION_STATE_PENDING
from interlock.v1.proposal_pb2 import Proposal
from support.subprocess_server import SubprocessServer

_LINES = Path(__file__).with_name("coding_run.txt").read_text().splitlines()
_CALLS = [tuple(line.split(" ", 1)) for line in _LINES if line and not line.startswith("#")]
_OTHER_FILES = ("migrations/0002_orders.py", "web/package.json", ".venv/lib/certifi/cacert.pem")


def run_benchmark(directory: Path) -> None:
    """Prints the approval counts. They are not recorded in results.json."""
    rows = []
    for preset in ("review", "flow", "record"):
        with SubprocessServer(directory / preset, preset) as server:
            _create_project(server)
            rows.append(
                [
                    f"`{preset}`",
                    *(str(len(_list_pending_calls(server, with_grants))) for with_grants in (False, True)),
                ]
            )
    print(format_table([[f"Questions in {len(_CALLS)} calls", "Without grants", "With grants"], *rows]))


def _create_project(server: SubprocessServer) -> None:
    names = {path for verb, path in _CALLS if verb in ("read", "edit", "delete")}.union(_OTHER_FILES)
    server.write_files(dict.fromkeys(names, b"old\n") | {".gitignore": b".env\n.venv/\n"})
    server.run_git("init", "-q")
    server.run_git("add", "-A")
    server.run_git("-c", "user.name=bench", "-c", "user.email=bench@example.com", "commit", "-qm", "first")
    server.write_files({path: b"old\nmore\n" for verb, path in _CALLS if verb == "edit"})


def _list_pending_calls(server: SubprocessServer, with_grants: bool) -> list[str]:
    pending_calls = []
    for verb, subject in _CALLS:
        proposal = _build_proposal(verb, subject)
        if server.agent.preview(proposal).action.state == ACTION_STATE_PENDING:
            pending_calls.append(f"{verb} {subject}")
            if with_grants:
                action_id = server.agent.propose(proposal).id
                with suppress(InterlockError):  # No grant can cover it.
                    server.reviewer.grant(action_id, server.reviewer.draft_grant(action_id), "session")
    return pending_calls


def _build_proposal(verb: str, subject: str) -> Proposal:
    match verb:
        case "$":
            return proposals.run(subject.replace("\\n", "\n"))
        case "read":
            return proposals.read(subject)
        case "edit":
            return proposals.edit(subject, "old", "new")
        case "write":
            return proposals.write(subject, "new\n")
        case _:
            return proposals.delete(subject)
