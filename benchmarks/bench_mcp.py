"""What `interlock mcp` adds to one allowed edit of an 8 KB file, and what a search of a large tree takes."""

import asyncio
import statistics
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from pathlib import Path

import mcp

from benchmarks import measurement
from interlock import AsyncClient
from interlock.v1.action_pb2 import ACTION_STATE_EXECUTED
from support.mcp_client import get_text, make_mcp_parameters
from support.subprocess_server import SubprocessServer

ROUNDS = 3
EDIT_COUNT = 200
DIRECTORY_COUNT, FILES_PER_DIRECTORY = 1000, 100
POLICY = 'extends = "flow"\n[[rule]]\nname = "private"\ndecision = "deny"\npaths = ["*.private"]\n'

Edit = Callable[[str, str, str], Awaitable[None]]


def run_benchmark(directory: Path) -> None:
    """Records the tables `mcp` and `mcp-search`."""
    (directory / "policy.toml").write_text(POLICY)
    with SubprocessServer(directory, directory / "policy.toml") as server:
        server.run_git("init", "--quiet")
        asyncio.run(_compare_interfaces(server))


async def _compare_interfaces(server: SubprocessServer) -> None:
    direct = AsyncClient(server.address, server.issue_token("direct", "agent"), server.root)
    async with direct, mcp.Client(make_mcp_parameters(server)) as client:

        async def edit_over_grpc(name: str, old: str, new: str) -> None:
            assert (await direct.edit(name, old, new)).state == ACTION_STATE_EXECUTED

        async def edit_over_mcp(name: str, old: str, new: str) -> None:
            edits = [{"oldText": old, "newText": new}]
            assert f"+{new}" in get_text(await client.call_tool("edit_file", {"path": name, "edits": edits}))

        async def call_noop_tool(*_unused: str) -> None:
            """The SDK's own round trip: this tool makes no RPC."""
            assert not (await client.call_tool("list_allowed_directories")).is_error

        interfaces = {"grpc": edit_over_grpc, "idle": call_noop_tool, "mcp": edit_over_mcp}
        rounds = [await _run_round(server.root, n, interfaces) for n in range(ROUNDS)]
        times_by_label = {
            "An edit over gRPC": [samples[0] for samples in rounds],
            "An edit over MCP": [samples[2] for samples in rounds],
            "What MCP adds": [samples[2] - samples[0] for samples in rounds],
            "An MCP call that does nothing": [samples[1] for samples in rounds],
        }
        measurement.record_table(
            "mcp",
            ["", "p50 ms"],
            (
                [interface, measurement.format_median_and_range(ms)]
                for interface, ms in times_by_label.items()
            ),
        )
        await _time_searches(server, client)


async def _run_round(root: Path, round_index: int, interfaces: dict[str, Edit]) -> list[float]:
    """Returns the median milliseconds of each of `interfaces`, interleaved to spread load spikes."""
    times = defaultdict(list)
    for interface in interfaces:
        (root / f"{interface}{round_index}.py").write_text(
            f"# {interface + str(round_index):61}\n" * 127 + "n = 0\n"
        )
    for number in range(measurement.WARM_UP_STEPS + EDIT_COUNT):
        for interface, edit in interfaces.items():
            start = time.perf_counter()
            await edit(f"{interface}{round_index}.py", f"n = {number}\n", f"n = {number + 1}\n")
            times[interface].append((time.perf_counter() - start) * 1000)
    return [statistics.median(samples[measurement.WARM_UP_STEPS :]) for samples in times.values()]


async def _time_searches(server: SubprocessServer, client: mcp.Client) -> None:
    server.write_files(
        {f"d{a}/f{b}.py": b"" for a in range(DIRECTORY_COUNT) for b in range(FILES_PER_DIRECTORY)}
    )
    calls = {
        "search_files, one match": ("search_files", {"pattern": "**/d999/f99.py"}),
        "search_files, all match": ("search_files", {"pattern": "**/*.py"}),
        "directory_tree": ("directory_tree", {}),
    }
    rows = []
    for title, (name, arguments) in calls.items():
        times = []
        for _ in range(ROUNDS):
            start = time.perf_counter()
            assert "f99.py" in get_text(await client.call_tool(name, {"path": ".", **arguments}))
            times.append((time.perf_counter() - start) * 1000)
        rows.append([title, f"{statistics.median(times):.0f}"])
    measurement.record_table(
        "mcp-search", [f"{DIRECTORY_COUNT * FILES_PER_DIRECTORY:,} files", "Median ms"], rows
    )
