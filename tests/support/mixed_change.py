"""A change that has every kind of step, and the file tree that it starts from."""

import os
import shutil
from contextlib import suppress

from interlock import proposals as p
from interlock.v1.executor_pb2 import Outcome
from interlock_file_mutation.journal import history
from support.checks import compute_sha256
from support.file_executor_harness import FileExecutorHarness, read_tree_with_attributes

FILES = {
    "edited": b"a\nb\n",
    "grows": b"start\n" + b"g" * 5000,
    "shrinks": b"keep\n" + b"s" * 9000,
    "tree/one": b"1" * 300_000,  # Its backup is a file, not a row.
    "tree/inner/two": b"2",
    "from": b"moved",
    "was_file": b"file",
    "was_directory/child": b"child",
    "bystander": b"mine",
}
# Without a file that becomes a directory, a rollback needs no space.
PLAIN = p.together(
    p.write("new/deep/file", b"new"),
    p.edit("edited", "a", "A"),
    p.edit("grows", "start", "x" * 6000),
    p.edit("shrinks", "s" * 9000, "t" * 4500),
    p.delete("tree"),
    p.move("from", "new/to"),
    p.move("link", "new/link"),
)
MIXED = p.together(
    PLAIN,
    p.delete("was_file", compute_sha256(b"file")),
    p.write("was_file/child", b"inside"),
    p.delete("was_directory"),
    p.write("was_directory", b"now a file"),
)


def write_initial_tree(root):
    for name, content in FILES.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    for name in ("grows", "shrinks"):
        os.link(root / name, root / f"{name}.twin")
    (root / "empty").mkdir()
    (root / "link").symlink_to("edited")
    (root / "tree/link").symlink_to("one")
    (root / "edited").chmod(0o751)
    (root / "tree").chmod(0o777)
    with suppress(AttributeError, OSError):
        for name in ("edited", "tree"):
            os.setxattr(root / name, "user.note", b"kept")
    if os.geteuid() == 0:
        (root / "tree/inner").chmod(0o555)
        for name in ("edited", "tree", "tree/link", "."):
            os.chown(root / name, 1234, 1234, follow_symlinks=False)


class ChangeScenario:
    """A planned change, or with `undo` its undo, whose workspace can be reset for each injected fault."""

    def __init__(self, directory, proposal=MIXED, undo=False):
        self._directory, self._proposal, self._undo = directory, proposal, undo
        self.harness = self.reset_workspace()
        self.before = self.read_workspace()
        with self.harness:
            self.harness.execute(self.request)
        self.after = self.read_workspace()
        assert self.after != self.before

    def reset_workspace(self):
        shutil.rmtree(self._directory, ignore_errors=True)
        with FileExecutorHarness(self._directory) as harness:
            write_initial_tree(harness.root)
            self.request = harness.plan(
                p.undo([harness.apply_proposal(self._proposal)]) if self._undo else self._proposal
            )
        return harness

    def read_workspace(self):
        return read_tree_with_attributes(self._directory / "project")

    def assert_atomic(self, result, *, where):
        """Asserts that the change is fully applied or absent, as `result` says, with no file left over."""
        outcome = Outcome.Name(result.outcome)
        assert outcome in ("OUTCOME_SUCCEEDED", "OUTCOME_FAILED"), (where, result)
        expected, actual = (
            self.after if outcome == "OUTCOME_SUCCEEDED" else self.before,
            self.read_workspace(),
        )
        differences = {
            name: actual.get(name) for name in actual | expected if actual.get(name) != expected.get(name)
        }
        assert not differences, (where, outcome, differences)
        assert str(self._directory) not in result.summary
        assert not self.harness.list_unfinished(), where
        with self.harness.database.open_snapshot() as tx:
            entry = history.find_run_entry(tx, self.request.run_id)
        assert bool(entry and entry.change_set.changes) == (outcome == "OUTCOME_SUCCEEDED"), where
        return outcome
