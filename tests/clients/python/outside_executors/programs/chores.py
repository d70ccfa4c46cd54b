"""An executor whose functions cover every outcome. Most write a marker file when they start."""

import asyncio
import sys
import time
from pathlib import Path

from interlock.executor.outside import Failed, OutsideExecutor
from interlock.home import find_home

executor = OutsideExecutor("worker", version="1")
ANY_OBJECT = {"type": "object"}


def write_start_marker(call):
    with Path(call.job.place.workspace.root, call.job.action_id).open("a") as file:
        file.write("started\n")


@executor.probe
def probe():
    if (find_home() / "broken").exists():
        raise RuntimeError((find_home() / "broken").read_text())


@executor.kind({"properties": {"path": {"enum": ["/dev/null"]}}}, irreversible=False)
async def echo(call):
    write_start_marker(call)
    call.write("got ")
    return repr(call.input)


def raise_in_preview(data):
    raise (Failed if data["deliberate"] else ValueError)(data["text"])


@executor.kind(ANY_OBJECT, preview=raise_in_preview)
def unplannable(call):
    write_start_marker(call)


@executor.kind(ANY_OBJECT, irreversible=False)
def crash(call):
    errors = {
        "value": ValueError,
        "exit": sys.exit,
        "stop": StopIteration,
        "disk": lambda text: OSError(2, text),
    }
    raise errors[call.input["how"]](call.input["text"])


@executor.kind(ANY_OBJECT, irreversible=False)
@executor.kind(ANY_OBJECT, name="overdue", timeout=0.5, irreversible=False)
async def sleep(call):
    write_start_marker(call)
    await asyncio.sleep(call.input.get("seconds", 60))


@executor.kind(ANY_OBJECT, irreversible=False)
def block(call):
    write_start_marker(call)
    call.stopping.wait()
    if call.input["then"] == "give up":
        raise Failed("Nothing was done.")
    if call.input["then"] == "hang":
        time.sleep(60)


executor.serve(grace=1)
