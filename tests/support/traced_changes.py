"""Journals change sets as a traced capture does, from a comparison of the files before and after."""

import os
import subprocess
import uuid

from interlock.v1 import executor_pb2 as pb
from interlock.v1.change_set_pb2 import Change, ChangeSet
from interlock.v1.identity_pb2 import ROLE_AGENT, Identity
from interlock.v1.workspace_pb2 import Place, Workspace
from interlock_common.workspace import paths
from interlock_file_mutation.blobs.store import BlobStore
from interlock_file_mutation.change_set import collect_outside_hashes, get_blob_sizes
from interlock_file_mutation.fs.node import ABSENT_NODE, FILE
from interlock_file_mutation.fs.tree import Tree
from interlock_file_mutation.git.state import HEAD, INDEX, is_head_on_branch
from interlock_file_mutation.journal import history


class TracedChanges:
    """Runs scripts in the workspace of `harness`, with HOME set to the outside directory `user`."""

    def __init__(self, harness):
        self.harness, self.root, self.user = harness, harness.root, harness.root.parent / "user"
        self.user.mkdir(exist_ok=True)
        self._contents = {}

    def run_script(self, script):
        """Runs `script` as a person would, with no record, and returns its output."""
        identity = {
            f"GIT_{role}_{field}": "ada" for role in ("AUTHOR", "COMMITTER") for field in ("NAME", "EMAIL")
        }
        environment = {"PATH": os.environ["PATH"], "HOME": str(self.user), **identity}
        return subprocess.check_output(["sh", "-ec", script], cwd=self.root, env=environment, text=True)

    def record_script(self, script, raw_git=("./.git",)):
        """Runs `script`, journals its changes and returns the action's id.

        Git's files are recorded as bytes within `raw_git`. Unless that is all of `.git`, so is its state.
        """
        before = self._read_nodes(raw_git)
        self.run_script(script)
        after = self._read_nodes(raw_git)
        changes = []
        for path in sorted({*before, *after}, key=paths.get_sort_key):
            old, new = before.get(path, ABSENT_NODE), after.get(path, ABSENT_NODE)
            if old.state != new.state:
                change = Change(path=path, before=old.state, after=new.state)
                change.MergeFrom(Change(before_attributes=old.attributes, after_attributes=new.attributes))
                change.checked_out = is_head_on_branch(after.get(HEAD, ABSENT_NODE).state.sha256, path)
                changes.append(change)
        return self.record_changes(changes)

    def record_changes(self, changes):
        """Journals `changes` as an action of the agent ada, and returns its id."""
        change_set, action_id = ChangeSet(changes=changes, traced=True, scan={}), uuid.uuid4().hex
        job = pb.Job(
            requester=Identity(name="ada", role=ROLE_AGENT), place=Place(workspace=Workspace(name="project"))
        )
        database, sizes = self.harness.database, get_blob_sizes(change_set)
        outside_hashes = collect_outside_hashes(changes)
        with BlobStore(database, self.harness.home / "backups").open_batch(sizes) as batch:
            for sha256 in batch.missing_hashes:
                batch.add(sha256, sizes[sha256], [self._contents[sha256]], as_file=sha256 in outside_hashes)

            def insert_rows(tx):
                batch.flush(tx, sizes)
                entry = history.insert_entry(tx, f"{action_id}.1", job, change_set, history.BackupState.KEPT)
                result = pb.Result(outcome=pb.OUTCOME_SUCCEEDED).SerializeToString()
                tx.execute("UPDATE journal SET result = ? WHERE position = ?", result, entry.position)

            database.commit(insert_rows)
        return action_id

    def _read_nodes(self, raw_git):
        files = (file for directory in (self.root, self.user) for file in directory.rglob("*"))
        recorded_paths = [
            path
            for path in (paths.to_recorded_path(str(self.root), bytes(file)) for file in files)
            if not paths.is_raw_git(path) or paths.is_within(path, raw_git)
        ]
        nodes = {}
        with Tree(str(self.root)) as tree:
            if paths.RAW_GIT_DIRECTORY not in raw_git:
                recorded_paths += [INDEX, *tree.git.read_all_except_index()]
            for path in recorded_paths:
                node = nodes[path] = tree.read_node(path)[0]
                if node.kind == FILE:
                    self._contents[node.state.sha256] = b"".join(tree.iter_chunks(path))
        return nodes
