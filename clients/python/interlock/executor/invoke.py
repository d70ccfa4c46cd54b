"""Calls a user's sync or async function. Of an unexpected exception, only the type name is reported."""

import asyncio
import inspect
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from interlock.rpc.server import log
from interlock.v1.executor_pb2 import Job


class Failed(Exception):  # noqa: N818
    """Raise it to fail a run or reject a proposal. Its text appears in lists and events, so omit content."""


@dataclass(frozen=True)
class Call:
    """The argument of a kind's function: one approved run."""

    input: dict[str, Any]
    run_id: str  # Unique, so it serves as an idempotency key.
    job: Job
    write: Callable[[str | bytes], None]  # Appends to the output. Thread-safe.
    stopping: threading.Event = field(default_factory=threading.Event)  # Set on cancel or timeout.


@dataclass(frozen=True)
class FunctionOutcome:
    """A function's return `value`, or a `failure` text that is safe to show.

    `deliberate` marks a `Failed`.
    """

    value: Any = None
    failure: str | None = None
    deliberate: bool = False


async def invoke_function(function: Callable[..., Any], *arguments: object) -> FunctionOutcome:
    """Calls `function` with `arguments`, in a thread if it is synchronous.

    Cancellation cancels an async function. A synchronous one can't be cancelled, so it is still awaited.
    """
    try:
        if inspect.iscoroutinefunction(function):
            return FunctionOutcome(await function(*arguments))
        thread = asyncio.wrap_future(_start_in_thread(function, arguments))
        while not thread.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([thread])
        value = thread.result()
        return FunctionOutcome(await value if inspect.isawaitable(value) else value)
    except Failed as failed:
        return FunctionOutcome(failure=str(failed), deliberate=True)
    except asyncio.CancelledError:
        return FunctionOutcome(failure="The function was cancelled.")
    except BaseException as error:  # Includes SystemExit.
        name = type(error).__name__
        log.error("%s at\n%s", name, "".join(traceback.format_tb(error.__traceback__)).rstrip())
        return FunctionOutcome(failure=f"The function raised {name}. The executor's log has the traceback.")


def _start_in_thread(function: Callable[..., Any], arguments: tuple[object, ...]) -> Future[Any]:
    """Runs `function` in a daemon thread. In a pool, a hung function would hold a worker and block exit."""
    future: Future[Any] = Future()

    def run_function() -> None:
        try:
            future.set_result(function(*arguments))
        except StopIteration as error:  # An asyncio future rejects StopIteration, and would never complete.
            future.set_exception(RuntimeError().with_traceback(error.__traceback__))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run_function, daemon=True).start()
    return future
