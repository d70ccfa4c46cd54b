"""The hunks between two versions of a file."""

import random

from interlock_common.workspace import diff


def test_compute_hunks_with_trimmed_ends_gives_same_hunks(monkeypatch):
    generator = random.Random(0)
    for _ in range(500):
        old = [b"%d\n" % number for number in range(generator.randrange(120))]
        new = old.copy()
        for change in range(generator.randrange(3)):
            index = generator.randrange(len(new) + 1)
            new[index : index + generator.randrange(3)] = [
                b"@@ -1 +%d @@\r\n" % change
            ] * generator.randrange(2)
        sides = [b"".join(side)[: generator.choice([None, None, -1])] for side in (old, new)]
        expected = diff.compute_hunks(*sides, context := generator.randrange(4))
        with monkeypatch.context() as patch:
            patch.setattr(diff, "_BLOCK_BYTES", generator.choice([4, 16, 64]))
            assert diff.compute_hunks(*sides, context) == expected
