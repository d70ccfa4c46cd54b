"""Keeps a supervisor's write rules current."""

import os
import threading
import time
from contextlib import suppress
from typing import Any

from interlock.errors import InterlockError, Reason, RequestError
from interlock_agents.exec.manifest import Manifest
from interlock_agents.exec.server import ServerClient
from interlock_common.service.tracer_rules import build_tracer_rules

_POLL_INTERVAL_SECONDS = 1


class RulePoller:
    """Fetches the session's write rules. While the server is unavailable, the last ones stay in force."""

    def __init__(self, client: ServerClient, manifest: Manifest, has_hooks: bool) -> None:
        self._client = client
        self._manifest = manifest
        self._has_hooks = has_hooks
        self._working_directory = os.getcwd()
        self.write_rules: dict[str, Any] = {}
        if not self._fetch_rules():
            raise RequestError(Reason.EXECUTOR_NOT_READY, "`interlock exec` needs the setting capture.trace.")

    def start_polling(self) -> None:
        """Starts the thread that updates `write_rules`."""
        threading.Thread(target=self._poll_rules, daemon=True).start()

    def _poll_rules(self) -> None:
        while True:
            time.sleep(_POLL_INTERVAL_SECONDS)
            with suppress(InterlockError):
                self._fetch_rules()

    def _fetch_rules(self) -> bool:
        """Updates `write_rules`, and returns whether the server's settings enable tracing."""
        manifest = self._manifest
        response = self._client.call(
            "ListWriteRules",
            workspace=manifest.workspace,
            session=manifest.session,
            withFreeze=not self._has_hooks,
        )
        self.write_rules = build_tracer_rules(
            skip_paths=response.get("skipPaths", ()),
            home=manifest.home,
            root=manifest.root,
            working_directory=self._working_directory,
            rules=response.get("rules", ()),
            is_agent_process=True,
        )
        return bool(response.get("trace"))
