"""The file executor on a real directory and database, without a server.

It starts quickly and is safe to fork.
"""

import asyncio
import os
import uuid

from interlock import InterlockError
from interlock.executor import LiveRun
from interlock.v1 import executor_pb2 as pb
from interlock.v1.identity_pb2 import ROLE_REVIEWER, Identity
from interlock.v1.workspace_pb2 import Place, Workspace
from interlock_common.config.settings import Settings
from interlock_file_mutation.blobs.store import BlobStore
from interlock_file_mutation.executor import FileExecutor
from interlock_file_mutation.fs.path_locks import PathLocks
from interlock_file_mutation.intents.store import IntentStore
from interlock_file_mutation.journal import history
from interlock_file_mutation.journal.journal import Journal
from interlock_file_mutation.migrations import MIGRATIONS
from interlock_file_mutation.planning.planner import FilePlanner
from interlock_file_mutation.workspaces.store import WorkspaceStore
from support.checks import read_tree
from support.tables import open_tables


class FileExecutorHarness:
    """A context manager around the file executor. Entering it again simulates a restart."""

    def __init__(self, directory, **settings):
        self.root, self.home = directory / "project", directory / "home"
        self.root.mkdir(parents=True, exist_ok=True)
        self._settings = Settings(**settings)

    def __enter__(self):
        self.database = open_tables(self.home, "files")
        self.database.apply_migrations("files", MIGRATIONS)
        insert_workspace = "INSERT INTO workspaces VALUES ('project', ?, 1) ON CONFLICT DO NOTHING"
        self.database.commit(lambda tx: tx.execute(insert_workspace, str(self.root)))
        blobs = BlobStore(self.database, self.home / "backups")
        workspaces = WorkspaceStore(self.database, None, self.home)
        planner = FilePlanner(workspaces, blobs, IntentStore(self.database, None), self._settings)
        self._journal = Journal(blobs)
        self._executor = FileExecutor(planner, self._journal, PathLocks())
        self._loop = asyncio.Runner()
        return self

    def __exit__(self, *_error):
        self._loop.close()
        self.database.close()

    def run_recovery(self):
        """Recovers the unfinished runs, as the service does at start-up, and returns their results."""
        return [self._journal.recover_run(entry, str(self.root)) for entry in self.list_unfinished()]

    def list_unfinished(self):
        with self.database.open_snapshot() as tx:
            return history.select_entries(tx, "result IS NULL")

    def plan(self, proposal):
        """Returns the ExecuteRequest for `proposal`, or None if an earlier action has already done it."""
        job = pb.Job(
            action_id=uuid.uuid4().hex,
            proposal=proposal,
            requester=Identity(name="rex", role=ROLE_REVIEWER),
            place=Place(workspace=Workspace(name="project", root=str(self.root))),
        )
        plan = self._loop.run(self._executor.plan(job))
        request = pb.ExecuteRequest(
            run_id=f"{job.action_id}.1", job=job, digest=plan.digest, facts=plan.facts
        )
        return None if plan.done_by else request

    def execute(self, request):
        """Returns the result of `request`, or None if the executor answers UNAVAILABLE."""

        async def execute_request():
            return await self._executor.execute(LiveRun(request, 2**20))

        try:
            return self._loop.run(execute_request())
        except InterlockError as error:
            if error.reason == "UNAVAILABLE":
                return None
            return pb.Result(outcome=pb.OUTCOME_FAILED, reason=error.reason, summary=error.message)
        except OSError:
            return pb.Result(outcome=pb.OUTCOME_FAILED, reason="STORAGE_FAILED")

    def apply_proposal(self, proposal):
        """Plans and executes `proposal`, and returns the action's id."""
        request = self.plan(proposal)
        result = self.execute(request)
        assert result.outcome == pb.OUTCOME_SUCCEEDED, result
        return request.run_id.partition(".")[0]


def read_tree_with_attributes(root):
    """Like `read_tree`, with the owner and extended attributes of each path."""
    entries = {}
    for name, (mode, body) in read_tree(root).items():
        status, path = os.lstat(root / name), root / name
        keys = os.listxattr(path) if hasattr(os, "listxattr") and mode[0] != "l" else []
        entries[name] = (
            mode,
            body,
            status.st_uid,
            status.st_gid,
            {key: os.getxattr(path, key) for key in keys},
        )
    return entries
