"""Tests each documented limit at and above its value, with the server's memory and CPU capped.

Needs Linux.
"""

import asyncio
import json
import re
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass
from pathlib import Path

from benchmarks import measurement
from interlock import AsyncClient, InterlockError, proposals
from interlock.v1.action_pb2 import Action
from support.checks import get_state
from support.packages import build_tar
from support.subprocess_server import INTERLOCK, SubprocessServer

KIB, MIB = 2**10, 2**20
CAPPED_COMMAND = ("prlimit", f"--data={2048 * MIB}", "--cpu=60", INTERLOCK)
ATTEMPT_TIMEOUT_SECONDS = 40
REQUEST_OVERHEAD_BYTES = KIB  # Reserved for the request's other fields.
LOWERED_SETTINGS = {
    "limits__calls_per_second": 200,
    "backups__quota": 8 * MIB,
    "capture__workspace_bytes": 8 * MIB,
}

Attempt = Callable[[], Awaitable[object]]  # Returns a falsy value on success, or else the rejection.


@dataclass(frozen=True)
class Limit:
    """A limit under test. `prepare` sets up an attempt of a given size."""

    label: str
    maximum: int
    prepare: Callable[[SubprocessServer, AsyncClient, int], Attempt]
    rejection_pattern: str  # Its first word goes into the table.
    role: str = "agent"
    is_approximate: bool = False  # If set, the second attempt doubles the limit.


def _describe_rejection(action: Action) -> str | None:
    return None if get_state(action) == "EXECUTED" and not action.flags else f"{get_state(action)}: {action}"


def _prepare_proposal(client: AsyncClient, proposal: object, is_applied: Callable[[], bool]) -> Attempt:
    async def run_attempt() -> object:
        if not (rejection := _describe_rejection(await client.propose(proposal))):
            assert is_applied()
        return rejection

    return run_attempt


def _prepare_write(server: SubprocessServer, client: AsyncClient, size: int) -> Attempt:
    path = server.root / f"request-{size}"
    content = _generate_text(size - REQUEST_OVERHEAD_BYTES * (size % 2 == 0))
    return _prepare_proposal(
        client, proposals.write(path.name, content), lambda: path.stat().st_size == len(content)
    )


def _prepare_edit(server: SubprocessServer, client: AsyncClient, size: int) -> Attempt:
    (path := server.root / f"edited-{size}").write_bytes(b"old\n" + _generate_text(size - 4))
    return _prepare_proposal(
        client, proposals.edit(path.name, "old", "new"), lambda: path.read_bytes()[:3] == b"new"
    )


def _prepare_delete(server: SubprocessServer, client: AsyncClient, count: int) -> Attempt:
    server.write_files(
        {f"paths-{count}/{n}": b"%d\n" % n for n in range(count - 1)}
    )  # The directory counts as a path.
    return _prepare_proposal(
        client, proposals.delete(f"paths-{count}"), lambda: not (server.root / f"paths-{count}").exists()
    )


def _prepare_pending_actions(server: SubprocessServer, client: AsyncClient, count: int) -> Attempt:
    async def run_attempt() -> None:
        """Adds to the actions that are still pending from the previous attempt."""
        for n in range((await client.status()).pending, count):
            assert get_state(await client.write(f"{n}/.env", "")) == "PENDING"

    return run_attempt


def _prepare_read(server: SubprocessServer, client: AsyncClient, size: int) -> Attempt:
    server.write_files({f"read-{size}": (content := _generate_text(size))})

    async def run_attempt() -> None:
        assert await client.output((await client.read(f"read-{size}")).id) == content

    return run_attempt


def _prepare_command_output(server: SubprocessServer, client: AsyncClient, size: int) -> Attempt:
    async def run_attempt() -> object:
        stored_bytes = len(await client.output((await client.run(f"yes | head -c {size}")).id))
        return stored_bytes != size and f"Cut to {stored_bytes // MIB} MiB"

    return run_attempt


def _prepare_streams(server: SubprocessServer, client: AsyncClient, count: int) -> Attempt:
    async def run_attempt() -> None:
        async with AsyncExitStack() as exit_stack:
            for _ in range(count):
                await anext(await exit_stack.enter_async_context(aclosing(client.watch())))

    return run_attempt


def _prepare_calls(server: SubprocessServer, client: AsyncClient, count: int) -> Attempt:
    async def run_attempt() -> None:
        for response in await asyncio.gather(
            *(client.status() for _ in range(count)), return_exceptions=True
        ):
            if isinstance(response, Exception):
                raise response

    return run_attempt


def _prepare_capture(server: SubprocessServer, client: AsyncClient, size: int) -> Attempt:
    (path := server.root / f"captured-{size}").write_bytes(content := _generate_text(size))

    async def run_attempt() -> object:
        action = await client.run(f"rm {path.name}")
        if not action.undoable:
            return _describe_rejection(action) or f"Uncovered: {action.run.summary}"
        await client.undo(action.id)
        assert path.read_bytes() == content
        return path.unlink()

    return run_attempt


def _prepare_backup(server: SubprocessServer, client: AsyncClient, size: int) -> Attempt:
    (path := server.root / f"backed-up-{size}").write_bytes(_generate_text(size))
    return _prepare_proposal(client, proposals.delete(path.name), lambda: not path.exists())


def _generate_text(size: int) -> bytes:
    return b"".join(b"%063d\n" % n for n in range(size // 64 + 1))[:size]


def _make_package_limit(
    label: str, maximum: int, message_pattern: str, get_archive_options: Callable[[int], dict[str, object]]
) -> Limit:
    def prepare_publish(server: SubprocessServer, client: AsyncClient, size: int) -> Attempt:
        archive = _build_archive(f"1.0.{time.time_ns() % 10**9}", **get_archive_options(size))

        async def run_attempt() -> None:
            package = await client.publish_workflow(archive)
            assert (await client.fetch_workflow(f"{package.name}@{package.version}")).archive == archive

        return run_attempt

    return Limit(label, maximum, prepare_publish, f"INVALID_PACKAGE.*{message_pattern}", "reviewer")


def _build_archive(
    version,
    name="w",
    header="",
    step="",
    extra_tables="",
    path="p",
    prompt=b"Work.",
    extra_files=(),
    document_size=0,
    size=0,
):
    document = (
        f'name = "{name}"\nversion = "{version}"\n{header}\n[roles.r]\n[[steps]]\nkind = "agent"\nid = "s"\n'
    )
    document += f'role = "r"\nprompt = "{path}"\npaths = []\n{step}\n{extra_tables}\n'
    files = {
        "workflow.toml": document.ljust(document_size, "#").encode(),
        path[:100]: prompt,
    } | dict.fromkeys(extra_files, b"")
    return (build_tar(files).rstrip(b"\0") + bytes(3 * 512)).ljust(size, b"\0")


def _repeat_table(count: int, text: str) -> dict[str, object]:
    return {"extra_tables": "\n".join(text.format(n) for n in range(count))}


_STEP = '[[steps]]\nkind = "action"\nid = "s{}"\ncommand = "true"'
_GOAL = '[[goals]]\nname = "g{}"\nverify_command = "true"'
_CHECKPOINT = '[[steps]]\nkind = "checkpoint"\nid = "c"\nretry = "s"\nattempts = {}'
PACKAGE_LIMITS = [
    _make_package_limit("An archive, 2 MiB", 2 * MIB, "archive_bytes", lambda n: {"size": n}),
    _make_package_limit(
        "Its files, 100", 100, "100 files", lambda n: {"extra_files": map(str, range(n - 2))}
    ),
    _make_package_limit("`workflow.toml`, 256 KiB", 256 * KIB, "file_bytes", lambda n: {"document_size": n}),
    _make_package_limit("A prompt, 256 KiB", 256 * KIB, "file_bytes", lambda n: {"prompt": b"x" * n}),
    _make_package_limit("A path, 100 bytes", 100, "100 bytes", lambda n: {"path": "x" * n}),
    _make_package_limit("Roles, 20", 20, "roles.*20", lambda n: _repeat_table(n - 1, "[roles.r{}]")),
    _make_package_limit("Goals, 50", 50, "goals.*50", lambda n: _repeat_table(n, _GOAL)),
    _make_package_limit("Steps, 50", 50, "steps.*50", lambda n: _repeat_table(n - 1, _STEP)),
    _make_package_limit("A step's timeout, 7d", 7 * 86400, "timeout", lambda n: {"step": f"timeout = {n}"}),
    _make_package_limit("Attempts, 5", 5, "attempts", lambda n: {"extra_tables": _CHECKPOINT.format(n)}),
    _make_package_limit("A workflow's name, 64", 64, "name.*64", lambda n: {"name": "x" * n}),
    _make_package_limit("A role's name, 48", 48, "48", lambda n: {"extra_tables": f"[roles.{'x' * n}]"}),
    _make_package_limit(
        "A description, 200",
        200,
        "description.*200",
        lambda n: {"header": f"description = {json.dumps('x' * n)}"},
    ),
]
DEFAULT_LIMITS = [
    *PACKAGE_LIMITS,
    Limit("`limits.streams`", 1000, _prepare_streams, "LIMIT_EXCEEDED.*streams", "reviewer"),
    Limit("`limits.pending`", 1000, _prepare_pending_actions, "LIMIT_EXCEEDED.*pending"),
    Limit(
        "`limits.output_bytes`, a command",
        16 * MIB,
        _prepare_command_output,
        "Cut to 1[67] MiB",
        is_approximate=True,
    ),
    Limit("`capture.file_bytes`, and undo", 64 * MIB, _prepare_capture, "PENDING.*IRREVERSIBLE"),
    Limit("`limits.output_bytes`, a read", 16 * MIB, _prepare_read, "LIMIT_EXCEEDED.*output_bytes"),
    Limit("`limits.paths`, a delete", 20_000, _prepare_delete, "LIMIT_EXCEEDED.*paths"),
    Limit("`limits.request_bytes`, a write", 64 * MIB, _prepare_write, "LIMIT_EXCEEDED.*request_bytes"),
    Limit("`limits.request_bytes`, an edit", 64 * MIB, _prepare_edit, "LIMIT_EXCEEDED.*request_bytes"),
]
LOWERED_LIMITS = [
    Limit("`capture.workspace_bytes` at 8 MiB", 8 * MIB, _prepare_capture, "Uncovered.*captured-"),
    Limit("`backups.quota` at 8 MiB", 8 * MIB, _prepare_backup, "PENDING.*IRREVERSIBLE"),
    Limit(
        "`limits.calls_per_second` at 200",
        200,
        _prepare_calls,
        "LIMIT_EXCEEDED.*calls_per_second",
        is_approximate=True,
    ),
]


def run_benchmark(directory: Path) -> None:
    """Records the table `limits`."""
    header = ["Limit", "At the limit, s", "Peak MiB", "Over the limit, s", "Peak MiB", "Response"]
    rows = [
        *_iter_rows(directory / "defaults", DEFAULT_LIMITS),
        *_iter_rows(directory / "lowered", LOWERED_LIMITS, **LOWERED_SETTINGS),
    ]
    measurement.record_table("limits", header, rows)


def _iter_rows(directory: Path, limits: list[Limit], **settings: int) -> Iterator[list[str]]:
    with (
        SubprocessServer(directory, "record", command=CAPPED_COMMAND, **settings) as server,
        asyncio.Runner() as loop,
    ):
        for number, limit in enumerate(limits):
            excess_size = limit.maximum * 2 if limit.is_approximate else limit.maximum + 1
            rejection, *at_limit = loop.run(
                _measure_attempt(server, f"caller-{number}", limit, limit.maximum)
            )
            assert not rejection, (limit.label, rejection)
            rejection, *over_limit = loop.run(
                _measure_attempt(server, f"caller-{number}", limit, excess_size)
            )
            assert re.match(limit.rejection_pattern, str(rejection), re.DOTALL), (limit.label, rejection)
            yield [limit.label, *at_limit, *over_limit, re.match(r"\w+", limit.rejection_pattern)[0]]


async def _measure_attempt(
    server: SubprocessServer, caller: str, limit: Limit, size: int
) -> tuple[object, str, str]:
    """Returns the rejection, if any, and the attempt's seconds and peak server memory in MiB."""
    proc_directory = Path(f"/proc/{server.processes['all'].pid}")
    async with AsyncClient(
        server.address, server.issue_token(caller, limit.role), server.root, patience=0
    ) as client:
        attempt = limit.prepare(server, client, size)
        (proc_directory / "clear_refs").write_text("5")  # Resets the peak.
        start = time.monotonic()
        try:
            rejection = await asyncio.wait_for(attempt(), ATTEMPT_TIMEOUT_SECONDS)
        except InterlockError as error:
            rejection = f"{error.reason}: {error.message} {error.metadata}"
        seconds = time.monotonic() - start
    peak = int(re.findall(r"VmHWM:(.*)kB", (proc_directory / "status").read_text())[0]) / KIB
    return rejection, f"{seconds:.3f}", f"{peak:.0f}"
