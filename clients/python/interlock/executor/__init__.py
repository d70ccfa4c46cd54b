"""The executor's side of the executor contract, for built-in and outside executors alike."""

from interlock.executor.base import Executor
from interlock.executor.live_run import LiveRun

__all__ = ["Executor", "LiveRun"]
