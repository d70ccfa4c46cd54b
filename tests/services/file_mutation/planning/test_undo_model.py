"""Random sequences of agent changes, user saves, undos and restarts match a reference model.

The model's file is a tuple of cells, one per line, and every value is unique. So an undo must succeed exactly
when each cell that its action changed holds either the action's new value or its old one.
"""

import random
from collections import Counter

from interlock import InterlockError
from interlock import proposals as p
from support.checks import assert_raises_reason, compute_sha256, read_tree
from support.file_executor_harness import FileExecutorHarness

PATHS = ["a", "b", "d/a", "d/e/a", "g/a"]
CELLS = 3


def render_cells(cells):
    return "".join(f"cell {number}\n<{value}>\n" for number, value in enumerate(cells)).encode()


def revert_cells(current, after, before):
    """Returns `current` with the change from `before` to `after` reverted, or False on a conflict."""
    if all(n in (a, b) or a == b for n, a, b in zip(current, after, before, strict=True)):
        return tuple(b if n == a else n for n, a, b in zip(current, after, before, strict=True))
    return False


class ModelChecker:
    """Applies random steps to both the executor and the model, and compares their files."""

    def __init__(self, harness, seed):
        self.harness, self.random, self.outcome_counts = harness, random.Random(seed), Counter()
        self.files = {}
        self.undoable_actions = {}  # By action id: the files before and after, and its moves.
        self.values = iter(range(10**6))

    def generate_cells(self):
        return tuple(next(self.values) for _ in range(CELLS))

    def change_random_cell(self, cells):
        index = self.random.randrange(CELLS)
        return (*cells[:index], next(self.values), *cells[index + 1 :]), index

    def apply_agent_change(self):
        before, steps, moves = dict(self.files), [], {}
        one, other, third = self.random.sample(PATHS, 3)
        if one in before and other not in before and self.random.random() < 0.4:
            steps.append(p.move(one, other))
            self.files[other], moves[other] = self.files.pop(one), one
        else:
            steps.append(self.generate_operation(one))
        if self.random.random() < 0.4:
            steps.append(self.generate_operation(third))
        self.undoable_actions[self.harness.apply_proposal(p.together(*steps))] = (
            before,
            dict(self.files),
            moves,
        )

    def generate_operation(self, path):
        old, kind = self.files.get(path), self.random.choice(["edit", "edit", "edit", "write", "delete"])
        if old and kind == "delete":
            del self.files[path]
            return p.delete(path)
        if old and kind == "edit":
            self.files[path], index = self.change_random_cell(old)
            return p.edit(path, f"<{old[index]}>", f"<{self.files[path][index]}>")
        self.files[path] = self.generate_cells()
        return p.write(path, render_cells(self.files[path]), old and compute_sha256(render_cells(old)))

    def apply_user_save(self):
        path = self.random.choice(PATHS)
        old, file = self.files.pop(path, None), self.harness.root / path
        if old and self.random.random() < 0.2:
            return file.unlink()
        self.files[path] = self.change_random_cell(old)[0] if old else self.generate_cells()
        file.parent.mkdir(parents=True, exist_ok=True)
        return file.write_bytes(render_cells(self.files[path]))

    def undo_random_action(self):
        if not self.undoable_actions:
            return
        action = self.random.choice(list(self.undoable_actions)[-4:])
        outcome = self.predict_undo(*self.undoable_actions[action])
        if outcome is None:
            self.outcome_counts["conflict"] += 1
            with assert_raises_reason("UNDO_CONFLICT"):
                self.harness.plan(p.undo([action]))
            return
        self.outcome_counts[
            "clean" if self.files == self.undoable_actions[action][1] else "after later changes"
        ] += 1
        self.undoable_actions[self.harness.apply_proposal(p.undo([action]))] = (
            self.files,
            dict(outcome[0]),
            outcome[1],
        )
        self.files = outcome[0]
        del self.undoable_actions[action]
        assert self.harness.plan(p.undo([action])) is None

    def predict_undo(self, before, after, moves):
        """Returns the files after an undo and the moves that it makes, or None on a conflict."""
        files, reverse_moves = dict(self.files), {}
        pending_paths = {path for path in PATHS if before.get(path) != after.get(path)}
        for destination, source in moves.items():
            if destination in files and source not in files:
                files[source], reverse_moves[source] = files.pop(destination), destination
                pending_paths -= {source, destination}
        for path in pending_paths:
            current, old, new = files.pop(path, None), before.get(path), after.get(path)
            cells = (
                old
                if current in (old, new)
                else bool(current and old and new) and revert_cells(current, new, old)
            )
            if cells is False:
                return None
            if cells:
                files[path] = cells
        return files, reverse_moves

    def restart_harness(self):
        self.harness.__exit__()
        assert self.harness.__enter__().run_recovery() == []

    def run_step(self):
        self.random.choices(
            [self.apply_agent_change, self.apply_user_save, self.undo_random_action, self.restart_harness],
            [8, 4, 8, 1],
        )[0]()
        actual_files = {
            name: body for name, (_, body) in read_tree(self.harness.root).items() if body is not None
        }
        assert actual_files == {path: render_cells(cells) for path, cells in self.files.items()}


def test_random_histories_match_model(memory_directory):
    outcome_counts = Counter()
    for seed in range(20):
        with FileExecutorHarness(memory_directory / str(seed)) as harness:
            checker = ModelChecker(harness, seed)
            for step in range(60):
                try:
                    checker.run_step()
                except (AssertionError, InterlockError) as error:
                    raise AssertionError(f"Seed {seed}, step {step}") from error
        outcome_counts += checker.outcome_counts
    assert min(outcome_counts[kind] for kind in ("clean", "after later changes", "conflict")) > 30
