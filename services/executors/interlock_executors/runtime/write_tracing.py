"""Decides whether runs are traced, and configures the tracer of each."""

import os
from collections.abc import Callable, Iterable
from functools import cache, partial
from pathlib import Path
from typing import Any

from google.protobuf.json_format import MessageToDict

from interlock.errors import InterlockError
from interlock.executor import LiveRun
from interlock.rpc.channel import Channel
from interlock.v1.action_pb2 import FLAG_IRREVERSIBLE
from interlock.v1.executor_pb2 import Job
from interlock.v1.guarded_action_pb2_grpc import GuardedActionServiceStub
from interlock.v1.identity_pb2 import ROLE_REVIEWER
from interlock.v1.write_rule_pb2 import ListWriteRulesRequest, WriteRule
from interlock_common.concurrency import run_in_thread
from interlock_common.config.settings import Capture
from interlock_common.process.runner import TracerOptions
from interlock_common.service.tracer_rules import build_tracer_rules
from interlock_common.tracer.config import TracerConfig
from interlock_common.tracer.tracer import is_tracing_available
from interlock_common.tracer.write_rules import WriteRules
from interlock_common.workspace.paths import get_working_directory

_DISABLED_REASON = "the setting capture.trace is off"


class WriteTracing:
    """The tracing of the runs of the server whose home is `home`."""

    def __init__(self, settings: Capture, home: Path, guarded_action: Channel) -> None:
        self._guarded_action = GuardedActionServiceStub(guarded_action.stub_channel)
        self._settings = settings
        self._home = home
        # Checked once, so that a run is captured as its preview said.
        self.unavailable_reason = is_tracing_available() if settings.trace else _DISABLED_REASON

    def make_skip_predicate(self, root: str) -> Callable[[str], bool]:
        """Returns a function that says whether a tracer in the workspace `root` skips a real path."""

        @cache
        def load_rules() -> WriteRules:
            skip_paths = self._settings.skip_paths
            return WriteRules(build_tracer_rules(skip_paths=skip_paths, home=self._home, root=root))

        return lambda path: not load_rules().is_covered(os.fsencode(path))

    async def build_options(self, run: LiveRun, byte_budget: int) -> TracerOptions:
        """Returns the options of the tracer of `run`, whose images may take `byte_budget` bytes."""
        request, job = run.request, run.request.job
        config = TracerConfig(
            spool_directory=str(self._home / "spools" / request.run_id),
            write_rules=await run_in_thread(self._build_write_rules, job, request.write_rules),
            byte_budget=byte_budget,
            allow_missing_images=FLAG_IRREVERSIBLE in request.facts.flags,
            workspace_roots=(os.fsencode(job.place.workspace.root),),
        )
        return TracerOptions(config, partial(self._fetch_write_rules, job))

    async def _fetch_write_rules(self, job: Job) -> dict[str, Any] | None:
        request = ListWriteRulesRequest(
            workspace=job.place.workspace.name, session=job.proposal.session, on_behalf_of=job.requester
        )
        try:
            response = await self._guarded_action.ListWriteRules(request)
        except InterlockError:
            return None
        return await run_in_thread(self._build_write_rules, job, response.rules)

    def _build_write_rules(self, job: Job, rules: Iterable[WriteRule]) -> dict[str, Any]:
        return build_tracer_rules(
            skip_paths=self._settings.skip_paths,
            home=self._home,
            root=job.place.workspace.root,
            working_directory=str(get_working_directory(job.place)),
            rules=map(MessageToDict, rules),
            is_reviewer=job.requester.role == ROLE_REVIEWER,
        )


def describe_capture_method(untraced_reason: str) -> str:
    """Returns the note for a preview or a probe. `untraced_reason` is empty if the run is traced."""
    if untraced_reason:
        return f"Changes are found by scanning the workspace. Writes are not traced: {untraced_reason}."
    return "Writes are traced and backed up first, except in temporary directories, caches and agents' state."
