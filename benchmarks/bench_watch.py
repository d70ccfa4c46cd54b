"""Measures history replay to one monitor, and event latency for 100 monitors of which one is stalled."""

import asyncio
import gc
import multiprocessing
import os
import statistics
import time
from array import array
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import aclosing, closing
from functools import partial
from pathlib import Path

import uvloop

from benchmarks import measurement, synthetic_history
from benchmarks.edit_workload import Agent, create_agents, make_interlock_editor
from interlock import AsyncClient
from interlock.v1.action_pb2 import ACTION_STATE_EXECUTED
from support.subprocess_server import SubprocessServer

HISTORY_SIZE = 100_000
REPLAY_COUNT = 3
MONITOR_COUNT = 100
AGENT_COUNT = 4
ACTIONS_PER_SECOND = 100
DURATION_SECONDS = 10
ACTION_COUNT = ACTIONS_PER_SECOND * DURATION_SECONDS


def run_benchmark(directory: Path) -> None:
    """Records the table and comparisons `watch`."""
    with SubprocessServer(directory, "flow") as server:
        synthetic_history.populate_history(server, HISTORY_SIZE)
        os.sync()
        replays = [_measure_replay_rate(server) for _ in range(REPLAY_COUNT)]
        server.restart()
        pid = server.processes["all"].pid
        before = measurement.read_memory_mb(pid)
        rate, delays = _measure_fan_out(server)
        peak = measurement.read_memory_mb(pid, peak=True)
    percentiles = statistics.quantiles(delays, n=100)
    rows = [
        ["Replay, events/s", measurement.format_median_and_range(replays)],
        ["Actions a second under the monitors", measurement.format_number(rate)],
        [
            "From commit to monitor, ms: p50, p99",
            ", ".join(map(measurement.format_number, percentiles[49::49])),
        ],
        [
            "Server MB: before the monitors, at its peak",
            ", ".join(map(measurement.format_number, (before, peak))),
        ],
    ]
    measurement.record_table("watch", ["", "Interlock"], rows)
    label = f"{MONITOR_COUNT} monitors, one stalled, {rate:.0f} actions/s"
    comparisons = [
        measurement.Comparison(f"{label}: p99", "ms", percentiles[98], 50),
        measurement.Comparison(f"{label}: memory", "MB", peak, 250),
        measurement.Comparison("Replaying history", "events/s", statistics.median(replays), 100_000),
    ]
    measurement.record_comparisons("watch", comparisons)


def _measure_replay_rate(server: SubprocessServer) -> float:
    start = time.monotonic()
    count = sum(1 for _ in server.monitor.watch(until_now=True))
    assert count > HISTORY_SIZE
    return count / (time.monotonic() - start)


def _measure_fan_out(server: SubprocessServer) -> tuple[float, array]:
    """Returns the achieved actions per second, and each event's delay at each monitor in milliseconds."""
    tokens = [server.issue_token(f"monitor-{number}", "monitor") for number in range(MONITOR_COUNT - 1)]
    edits_per_agent = ACTION_COUNT // AGENT_COUNT
    with (
        closing(server.create_client("stalled", "monitor").watch()) as stalled,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as monitor_process,
        ThreadPoolExecutor(AGENT_COUNT) as threads,
        create_agents(
            make_interlock_editor(server),
            server.root,
            AGENT_COUNT,
            edits_per_agent - measurement.WARM_UP_STEPS,
        ) as agent_list,
    ):
        next(stalled)  # It requested all of history, so its buffers are full from the start.
        ready = server.root.with_name("ready")
        delays_future = monitor_process.submit(_collect_delays, server.address, tokens, ready, ACTION_COUNT)
        while not (ready.exists() or delays_future.done()):
            server.agent.read(agent_list[0].name)
            time.sleep(0.1)
        start = time.monotonic()
        list(
            threads.map(
                partial(_edit_at_fixed_rate, edits_per_agent),
                agent_list,
                (start + n / ACTIONS_PER_SECOND for n in range(AGENT_COUNT)),
            )
        )
        return ACTION_COUNT / (time.monotonic() - start), delays_future.result()


def _edit_at_fixed_rate(edit_count: int, agent: Agent, start: float) -> None:
    for number in range(edit_count):
        time.sleep(max(0, start + number * AGENT_COUNT / ACTIONS_PER_SECOND - time.monotonic()))
        agent(number)


def _collect_delays(address: str, tokens: list[str], ready: Path, edit_count: int) -> array:
    """Creates `ready` once every monitor has received an event, then returns the delays of all edits."""
    delays, unready_tokens = array("d"), set(tokens)

    async def watch_edits(token: str) -> None:
        remaining_edits = edit_count
        async with AsyncClient(address, token) as client, aclosing(client.watch(from_now=True)) as events:
            await anext(events)
            unready_tokens.remove(token)
            if not unready_tokens:
                await asyncio.to_thread(ready.touch)
            async for event in events:
                if (action := event.action).kind == "edit":
                    timestamp = event.time
                    delays.append((time.time() - timestamp.seconds) * 1000 - timestamp.nanos / 1e6)
                    remaining_edits -= action.state == ACTION_STATE_EXECUTED
                    if not remaining_edits:
                        return

    async def run_monitors() -> None:
        async with asyncio.timeout(10 * DURATION_SECONDS):
            await asyncio.gather(*map(watch_edits, tokens))

    gc.freeze()  # A GC pause in this process would delay all its monitors.
    uvloop.run(run_monitors())
    return delays
